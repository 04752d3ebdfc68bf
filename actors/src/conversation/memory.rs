//! What a process remembers between requests. All of it can be rebuilt from a request and the journal, except the steps
//! that the store failed to take.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use dashmap::DashMap;
use parking_lot::Mutex;
use twox_hash::XxHash3_128;

use super::Report;
use crate::admission::{self, Fingerprints};
use crate::history::{Form, Key, Text, ToolResult, encode};
use crate::output::{Intent, Output, Tools};
use crate::recent::Recent;
use crate::time::Timestamp;

/// Each cache's bound. It holds about fifty long conversations; one that has dropped out costs a few milliseconds once.
const CACHE_BYTES: usize = 16 << 20;
/// About what an entry takes besides its text and lines.
const ENTRY_BYTES: usize = 400;

/// A cache misses now and then, and a batch makes it miss. This many misses in a row mean that there is none.
const MISSES_IN_A_ROW: u32 = 4;
/// No provider caches a prompt below about 4,096 tokens for certain.
const CACHEABLE_BYTES: usize = 16 * 1024;

pub struct Memory {
    seed: u64,
    profiles: Mutex<Recent<u128, Arc<Profile>>>,
    steps: Mutex<Recent<Key, Arc<Step>>>,
    /// By upstream host and model: how many requests in a row found nothing cached.
    misses: DashMap<(String, String), u32>,
}

impl Default for Memory {
    fn default() -> Self {
        let seed = std::hash::RandomState::new().hash_one(());
        Self {
            seed,
            misses: DashMap::new(),
            profiles: Mutex::new(Recent::new(CACHE_BYTES)),
            steps: Mutex::new(Recent::new(CACHE_BYTES)),
        }
    }
}

impl Memory {
    /// Learns from a provider's count of cached tokens whether it caches at all.
    pub fn note_cached(&self, report: &Report, tokens: u64) {
        if tokens > 0 || (report.batch.is_none() && report.size.saturating_sub(report.new_size) >= CACHEABLE_BYTES) {
            let mut misses = self.misses.entry((report.host.clone(), report.model.name.clone())).or_default();
            *misses = if tokens > 0 { 0 } else { misses.saturating_add(1) };
        }
    }

    pub(super) fn is_uncached(&self, host: &str, model: &str) -> bool {
        self.misses.get(&(host.to_owned(), model.to_owned())).is_some_and(|misses| *misses >= MISSES_IN_A_ROW)
    }

    /// A quick hash of texts as the client encoded them. It spares the old part of a history from being decoded.
    pub(super) fn fingerprint<'a>(&self, texts: impl Iterator<Item = &'a Text>) -> u128 {
        texts.fold(u128::from(self.seed), |hash, text| {
            hash.rotate_left(64) ^ XxHash3_128::oneshot_with_seed(hash as u64 ^ self.seed.rotate_left(17), text.raw())
        })
    }

    pub(super) fn profiles(&self, fingerprints: &[u128]) -> Vec<Option<Arc<Profile>>> {
        let mut profiles = self.profiles.lock();
        fingerprints.iter().map(|fingerprint| profiles.get(fingerprint)).collect()
    }

    pub(super) fn keep_profile(&self, fingerprint: u128, profile: Arc<Profile>) {
        let weight = ENTRY_BYTES + 16 * profile.lines.count() + profile.intent.command.as_ref().map_or(0, String::len);
        self.profiles.lock().insert(fingerprint, profile, weight);
    }

    pub(super) fn steps(&self, points: impl Iterator<Item = Key>) -> Vec<Option<Arc<Step>>> {
        let mut steps = self.steps.lock();
        points.map(|point| steps.get(&point)).collect()
    }

    pub(super) fn keep_step(&self, point: Key, step: Arc<Step>) {
        let texts =
            step.forms.iter().filter_map(|(_, sent)| sent.as_ref()).flat_map(|sent| sent.encoded.iter().flatten());
        let weight = ENTRY_BYTES * step.forms.len() + 2 * texts.map(Bytes::len).sum::<usize>();
        self.steps.lock().insert(point, step, weight);
    }
}

/// What is worked out once about a result.
pub struct Profile {
    /// Of the call's id and the decoded text, so that it does not depend on how a client escapes.
    pub identity: Key,
    pub intent: Arc<Intent>,
    /// Empty for a result that no rule may touch.
    pub lines: Fingerprints,
    pub wrapper_bytes: usize,
    /// Whether it is a harness's notice that a file has not changed.
    pub says_unchanged: bool,
    /// The judge's probability that it is still needed, once the judge has been asked.
    pub needed: OnceLock<Option<f32>>,
    /// Whether forgetting in `observe` mode has already reported it.
    pub is_observed: AtomicBool,
}

impl Profile {
    pub fn of(result: &ToolResult, tools: &Tools) -> Self {
        let intent = Arc::new(Intent::of(result.call.as_ref(), tools));
        let Some(parts) = (result.size() <= admission::MAX_BYTES).then(|| result.decode()).flatten() else {
            return Self { intent, ..Self::opaque(result, tools) };
        };
        let size: usize = parts.iter().map(String::len).sum();
        let output = Output::unwrap(parts, tools);
        Self {
            lines: fingerprints(&output),
            wrapper_bytes: size.saturating_sub(output.bodies().map(str::len).sum()),
            says_unchanged: !intent.files.is_empty() && output.bodies().any(|body| tools.says_unchanged(body)),
            intent,
            ..Self::opaque(result, tools)
        }
    }

    /// For a result that is too large or not text, or on which a rule panicked. It keeps its place in the chain and its form, and gets no new one.
    pub fn opaque(result: &ToolResult, tools: &Tools) -> Self {
        Self {
            identity: identity(result),
            intent: Arc::new(Intent::of(None, tools)),
            lines: Fingerprints::default(),
            wrapper_bytes: 0,
            says_unchanged: false,
            needed: OnceLock::new(),
            is_observed: false.into(),
        }
    }
}

/// Part of the stored format.
fn identity(result: &ToolResult) -> Key {
    let decoded = |text: &Text| text.decode().map_or_else(|| text.raw().to_vec(), String::into_bytes);
    Key::of([&result.call_id].into_iter().chain(&result.parts).map(decoded))
}

fn fingerprints(output: &Output) -> Fingerprints {
    Fingerprints::of(&output.bodies().flat_map(|body| body.split('\n')).collect::<Vec<_>>())
}

/// Subjects and the forms that they take. `None` is whole.
pub type Forms = Vec<(Key, Option<Arc<Sent>>)>;

/// What was decided at one point of a history. It never changes afterwards, so replicas may all cache it.
pub struct Step {
    pub forms: Forms,
    pub decided_at: Timestamp,
    pub is_stored: AtomicBool,
    /// When the store was last told that this is in use.
    pub touched_at: AtomicI64,
}

/// A form, ready to be spliced in.
pub struct Sent {
    pub form: Form,
    pub encoded: Vec<Option<Bytes>>,
    lines: OnceLock<Fingerprints>,
}

impl Sent {
    pub fn new(form: Form) -> Arc<Self> {
        let encoded = form.parts.iter().map(|part| part.as_deref().map(encode)).collect();
        Arc::new(Self { form, encoded, lines: OnceLock::new() })
    }

    /// The lines that this form shows. They are read from the text itself, whichever version's rules wrote it.
    pub fn lines(&self, tools: &Tools) -> &Fingerprints {
        self.lines
            .get_or_init(|| fingerprints(&Output::unwrap(self.form.parts.iter().flatten().cloned().collect(), tools)))
    }

    /// Bytes that this form takes off `parts`. Negative if it adds to them.
    pub fn removes(&self, parts: &[Text]) -> i64 {
        parts
            .iter()
            .zip(&self.encoded)
            .filter_map(|(old, new)| Some(old.size() as i64 - new.as_ref()?.len() as i64))
            .sum()
    }
}
