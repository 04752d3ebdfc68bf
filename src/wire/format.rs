//! The registry of formats, and what each one's module says about it.

use std::ops::Deref;

use bytes::Bytes;
use trommel_core::billing::Usage;
use trommel_core::conversation::{Ending, FirstReply};
use trommel_core::json::Value;

use super::reader::Reader;

macro_rules! formats {
    ($($name:ident => $module:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Format { $($name),* }

        pub const FORMATS: &[Format] = &[$(Format::$name),*];
        const SPECS: &[Spec] = &[$(super::$module::SPEC),*];
    };
}

// The first is assumed of a client that shows no other.
formats! {
    Chat => chat,
    Messages => messages,
    Responses => responses,
}

impl Deref for Format {
    type Target = Spec;

    fn deref(&self) -> &Spec {
        &SPECS[*self as usize]
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Generate,
    Count,
    Compact,
}

type Words = &'static [&'static [u8]];
type Pieces = Vec<Bytes>;

pub struct Spec {
    pub(super) name: &'static str,
    pub(super) unread_kind: &'static str,
    /// How its paths end.
    pub(super) paths: &'static [(&'static str, Purpose)],
    /// Reads a cloud's path, which names the model.
    pub(super) cloud_path: fn(&str) -> Option<(String, Purpose)>,
    /// A header that only its clients send.
    pub(super) header: Option<&'static str>,
    /// Whether a history that the provider holds is a thread, which the client sends again whole if it is refused.
    pub has_threads: bool,
    /// Whether every host takes a cache breakpoint, and not only some gateways.
    pub takes_breakpoints: bool,

    pub history_key: &'static str,
    pub(super) system_key: Option<&'static str>,
    /// The type of an item of the history that offers tools.
    pub(super) tools_item: Option<&'static [u8]>,
    /// The keys under which a tool may hold its definition.
    pub(super) tool_wrappers: &'static [&'static str],
    /// The types of the content parts that are text, and of those that are not billed by their length.
    pub(super) text_parts: Words,
    pub(super) opaque_parts: Words,
    /// How many bytes of text are billed like a hundred of its sealed reasoning.
    pub(super) reasoning_percent: usize,
    /// The fields beside the prompt that are known to start a new cache when they change.
    pub(super) cache_settings: Words,
    /// Walks a request, or gives `None` for one that is not of this format.
    pub(super) read: for<'a> fn(Value<'a>, &mut Reader<'a>) -> Option<()>,
    /// Turns a request into one that only reads its cache, with every other byte as it was.
    pub without_output: fn(&Bytes) -> Option<Pieces>,

    /// The key under which an event of a stream holds the response.
    pub(super) envelope: Option<&'static str>,
    /// Adds a response's `usage` to what earlier events have told.
    pub(super) usage: fn(Value<'_>, Usage) -> Usage,
    /// Why the model stopped, from an event and the response in it. Only pings need it.
    pub(super) ending: fn(Value<'_>, Value<'_>) -> Option<Ending>,
    /// Notes the calls and the text in an event, or in a whole response.
    pub(super) listen: fn(Value<'_>, &mut FirstReply),
    /// One of trommel's own errors, from its status and its message.
    pub(super) error: fn(u16, &str) -> serde_json::Value,
}

impl Spec {
    pub(super) fn definition<'a>(&self, tool: Value<'a>) -> Value<'a> {
        self.tool_wrappers.iter().find_map(|key| tool.get(key)).unwrap_or(tool)
    }
}

/// Whether any format has `word` in this list. Gateways pass one format's parts and settings on within another.
pub fn any_lists(list: impl Fn(&Spec) -> Words, word: &[u8]) -> bool {
    SPECS.iter().any(|spec| list(spec).contains(&word))
}
