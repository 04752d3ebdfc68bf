//! What is worked out once about a result, and holds for every request that carries it.

use std::sync::{Arc, OnceLock};

use crate::forgetting::Arguments;
use crate::history::{Fingerprints, Key, Text, ToolResult};
use crate::output::{Intent, Kind, Output, Tools};
use crate::shortening;

/// The lines that one request's results may be indexed by, which bounds their memory. Results past them go whole.
const MAX_INDEXED_LINES: usize = 1_000_000;

pub struct Profile {
    /// Of the call's id and the decoded text, so that it does not depend on how a client escapes.
    pub identity: Key,
    /// Of the call's arguments, however a client writes their JSON.
    pub arguments: Key,
    /// What a sweep would take off them.
    pub long_argument_bytes: usize,
    pub intent: Arc<Intent>,
    /// Empty for a result that no rule may touch.
    pub lines: Fingerprints,
    pub wrapper_bytes: usize,
    /// Whether it is a harness's notice that a file has not changed.
    pub says_unchanged: bool,
    pub is_successful_edit: bool,
    /// The judge's probability that it is still needed, once the judge has been asked.
    pub needed: OnceLock<Option<f32>>,
}

impl Profile {
    /// The profiles of one request's results.
    pub fn of_all(results: &[ToolResult], tools: &Tools) -> Vec<Self> {
        let mut lines = 0;
        let profile = |result| {
            let profile = if lines < MAX_INDEXED_LINES { Self::of(result, tools) } else { Self::opaque(result, tools) };
            lines += profile.lines.count();
            profile
        };
        results.iter().map(profile).collect()
    }

    pub fn of(result: &ToolResult, tools: &Tools) -> Self {
        let intent = Arc::new(Intent::of(result.call.as_ref(), tools));
        let Some(parts) = (result.size() <= shortening::MAX_BYTES).then(|| result.decode()).flatten() else {
            return Self::without_lines(result, intent);
        };
        let size: usize = parts.iter().map(String::len).sum();
        // Most harnesses set no error flag, and say in words that an edit has failed.
        let has_failed = result.is_error || parts.iter().any(|part| tools.says_failed(part));
        let output = Output::unwrap(parts, tools);
        Self {
            is_successful_edit: intent.kind == Kind::Edit && !has_failed,
            lines: fingerprints(&output),
            wrapper_bytes: size.saturating_sub(output.bodies().map(str::len).sum()),
            says_unchanged: !intent.files.is_empty() && output.bodies().any(|body| tools.says_unchanged(body)),
            ..Self::without_lines(result, intent)
        }
    }

    /// For a result that the rules cannot take. It keeps its place in the chain and its form, and gets no new one.
    pub fn opaque(result: &ToolResult, tools: &Tools) -> Self {
        Self::without_lines(result, Arc::new(Intent::of(None, tools)))
    }

    fn without_lines(result: &ToolResult, intent: Arc<Intent>) -> Self {
        let arguments = result.call.as_ref().and_then(Arguments::of);
        Self {
            arguments: arguments.as_ref().map(Arguments::key).unwrap_or_default(),
            long_argument_bytes: arguments.map_or(0, Arguments::long_bytes),
            identity: identity(result),
            intent,
            lines: Fingerprints::default(),
            wrapper_bytes: 0,
            says_unchanged: false,
            is_successful_edit: false,
            needed: OnceLock::new(),
        }
    }
}

/// None for an output of more lines than the rules take.
pub(crate) fn fingerprints(output: &Output) -> Fingerprints {
    let breaks = |body: &str| memchr::memchr_iter(b'\n', body.as_bytes()).count();
    if output.bodies().map(breaks).sum::<usize>() > shortening::MAX_LINES {
        return Fingerprints::default();
    }
    Fingerprints::of(&output.bodies().flat_map(|body| body.split('\n')).collect::<Vec<_>>())
}

/// Part of the stored format.
fn identity(result: &ToolResult) -> Key {
    let decoded = |text: &Text| text.decode().map_or_else(|| text.raw().to_vec(), String::into_bytes);
    Key::of([&result.call_id].into_iter().chain(&result.parts).map(decoded))
}
