//! Whether a request missed the provider's cache, and why.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Digest;
use crate::billing::{CACHEABLE_TOKENS, Tokens};
use crate::history::Key;
use crate::keep_warm::PingBalance;
use crate::repair::Change;
use crate::time::Timestamp;

/// Providers cache in blocks, so about this many tokens at a prompt's end may go unread with nothing amiss.
const SLACK_TOKENS: Tokens = Tokens(2048);

/// What a conversation remembers of a request. The store keeps this as JSON: fields may be added with a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub at: Timestamp,
    /// How many turns the model had had.
    pub turns: usize,
    pub host: String,
    pub model: String,
    pub long_cache: bool,
    /// Within a conversation, this changes only when a summary takes the place of the first words.
    pub opening: Key,
    pub digest: Digest,
    /// The whole prompt by the provider's count, or 0 if it gave none.
    pub input_tokens: Tokens,
    #[serde(default, rename = "standing")]
    pub balance: PingBalance,
    /// What a sweep would take off its history, if that is enough for one.
    #[serde(default)]
    pub sweepable: Option<Tokens>,
}

/// What else is known about a request.
#[derive(Clone, Copy, Debug, Default)]
pub struct Circumstances {
    /// `None` if the provider did not say.
    pub cached_tokens: Option<Tokens>,
    /// How long the previous request's cache lasts.
    pub lifetime: Option<Duration>,
    /// Whether a summary was asked for since the previous request.
    pub follows_compaction: bool,
    /// Whether the history holds a summary.
    pub is_summary: bool,
    /// Whether a forgetting batch changed text that had been sent.
    pub has_batch: bool,
    /// Whether the tools were sent in the conversation's first order, whichever they came in.
    pub keeps_order: bool,
    /// Whether the request went without a cache breakpoint, to a model that caches nothing without one.
    pub lacks_breakpoint: bool,
}

/// In the order in which they are blamed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Model,
    Idle,
    Compaction,
    Tools,
    System,
    Settings,
    History,
    Trommel,
    Provider,
    /// A log does not show it.
    Unknown,
}

impl Cause {
    pub fn named(name: &str) -> Option<Self> {
        use Cause::*;
        [Model, Idle, Compaction, Tools, System, Settings, History, Trommel, Provider, Unknown]
            .into_iter()
            .find(|cause| cause.name() == name)
    }

    pub fn name(self) -> &'static str {
        ["model", "idle", "compaction", "tools", "system", "settings", "history", "trommel", "provider", "unknown"]
            [self as usize]
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Miss {
    pub cause: Cause,
    pub detail: String,
    /// How much of the prompt a warm cache would have held, and did not.
    pub tokens: Tokens,
}

impl Miss {
    pub fn between(previous: &Snapshot, current: &Snapshot, circumstances: Circumstances) -> Option<Self> {
        let tokens = Self::size(previous.input_tokens, current.input_tokens, circumstances.cached_tokens?)?;
        Some(Self::of(tokens, previous, current, circumstances))
    }

    /// From the sizes of two prompts, and what was read of the second.
    pub(crate) fn size(previous: Tokens, current: Tokens, cached: Tokens) -> Option<Tokens> {
        let tokens = previous.min(current).less(cached);
        (tokens > SLACK_TOKENS || (cached == Tokens::ZERO && tokens >= CACHEABLE_TOKENS)).then_some(tokens)
    }

    pub(crate) fn of(tokens: Tokens, previous: &Snapshot, current: &Snapshot, circumstances: Circumstances) -> Self {
        let (cause, detail) = explain(previous, current, circumstances);
        Self { cause, detail, tokens }
    }
}

/// How a request fared with the provider's cache.
#[derive(Clone, Debug, Default)]
pub struct CacheOutcome {
    /// Whether the history was given the long lifetime.
    pub is_long: bool,
    pub miss: Option<Miss>,
    pub change: Change,
    /// The tokens that pings spared a rewrite, and those that they would have spared if they had been sent.
    pub kept: Tokens,
    pub would_keep: Tokens,
}

impl Change {
    pub fn between(previous: &Snapshot, current: &Snapshot, circumstances: Circumstances) -> Self {
        match explain(previous, current, Circumstances { keeps_order: true, lacks_breakpoint: false, ..circumstances })
            .0
        {
            Cause::Provider if previous.digest.tools == current.digest.tools => Self::Nothing,
            Cause::Provider => Self::ToolOrder,
            _ => Self::Other,
        }
    }
}

fn explain(previous: &Snapshot, current: &Snapshot, circumstances: Circumstances) -> (Cause, String) {
    let (before, now) = (&previous.digest, &current.digest);
    let switched = |what, old: &str, new: &str| (old != new).then(|| format!("the {what} changed from {old} to {new}"));
    let pause = current.at.since(previous.balance.pinged_at.unwrap_or(previous.at));
    let lapsed = circumstances.lifetime.filter(|lifetime| pause > *lifetime);
    let edited = now.messages_since(before);
    let has_shrunk = now.messages.len() < before.messages.len();
    let is_compacted = previous.opening != current.opening
        || (edited.is_some() && (circumstances.follows_compaction || (circumstances.is_summary && has_shrunk)));
    let causes = [
        (Cause::Model, switched("model", &previous.model, &current.model)),
        (Cause::Model, switched("host", &previous.host, &current.host)),
        (Cause::Idle, lapsed.map(|lifetime| format!("{} passed, and the cache lasts {}", span(pause), span(lifetime)))),
        (Cause::Compaction, is_compacted.then(|| "a summary took the place of the history".to_owned())),
        (Cause::Tools, now.tools_since(before, circumstances.keeps_order)),
        (Cause::System, now.system_since(before)),
        (Cause::Settings, now.settings_since(before)),
        (Cause::History, edited),
        (Cause::Trommel, circumstances.has_batch.then(|| "old results were forgotten".to_owned())),
        (Cause::Settings, circumstances.lacks_breakpoint.then(|| "the request has no cache breakpoint".to_owned())),
    ];
    let found = causes.into_iter().find_map(|(cause, detail)| Some((cause, detail?)));
    found.unwrap_or_else(|| (Cause::Provider, format!("nothing changed, and {} passed", span(pause))))
}

/// A length of time, in the unit that suits it.
pub fn span(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds => format!("{} h", seconds / 3600),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::conversation::Part;

    fn part(name: &str, hash: u32) -> Part {
        Part { name: name.into(), hash, bytes: 1 }
    }

    fn snapshot(input_tokens: i64) -> Snapshot {
        let (tools, settings) = (vec![part("bash", 1), part("read", 2)], vec![part("thinking", 1)]);
        let digest = Digest { tools, system: vec![1, 2, 3], settings, messages: vec![1, 2, 3] };
        Snapshot { model: "small".into(), digest, input_tokens: Tokens(input_tokens), ..Snapshot::default() }
    }

    #[test]
    fn a_miss_is_what_the_previous_prompt_should_have_left_in_the_cache() {
        for (previous, input, cached_tokens, expected) in [
            (50_000, 60_000, Some(50_000), None),
            (50_000, 60_000, Some(47_952), None),
            (50_000, 60_000, Some(47_951), Some(2049)),
            (50_000, 9_000, Some(4_000), Some(5000)),
            (1_024, 2_000, Some(0), Some(1024)),
            (1_023, 2_000, Some(0), None),
            (50_000, 60_000, None, None),
        ] {
            let circumstances = Circumstances { cached_tokens: cached_tokens.map(Tokens), ..Circumstances::default() };
            assert_eq!(
                Miss::between(&snapshot(previous), &snapshot(input), circumstances).map(|miss| miss.tokens.0),
                expected
            );
        }
    }

    #[test]
    fn each_change_outranks_those_before_it() {
        type Change = fn(&mut Snapshot, &mut Circumstances);
        let changes: [(Change, Cause, &str); 13] = [
            (|now, _| now.digest.messages.push(4), Cause::Provider, "nothing changed, and 0 s passed"),
            (|_, known| known.has_batch = true, Cause::Trommel, "old results were forgotten"),
            (|now, _| now.digest.messages.truncate(2), Cause::History, "message 3 of 3 is gone"),
            (|now, _| now.digest.messages[1] = 9, Cause::History, "message 2 of 3 changed"),
            (|now, _| now.digest.settings.clear(), Cause::Settings, "the setting thinking was removed"),
            (|now, _| now.digest.system[2] = 9, Cause::System, "the system text differs from line 3 on"),
            (|now, _| now.digest.tools.reverse(), Cause::Tools, "the tools came in another order"),
            (|now, _| now.digest.tools.push(part("web", 3)), Cause::Tools, "the tool web was added"),
            (|now, _| now.digest.tools[0].hash = 9, Cause::Tools, "the tool read changed, and 1 more differ"),
            (|_, known| known.is_summary = true, Cause::Compaction, "a summary took the place of the history"),
            (|now, _| now.at = Timestamp(420_000), Cause::Idle, "7 min passed, and the cache lasts 5 min"),
            (|now, _| now.host = "b.test".into(), Cause::Model, "the host changed from a.test to b.test"),
            (|now, _| now.model = "large".into(), Cause::Model, "the model changed from small to large"),
        ];
        let previous = Snapshot { host: "a.test".into(), ..snapshot(9000) };
        let mut current = previous.clone();
        let mut known = Circumstances {
            cached_tokens: Some(Tokens(0)),
            lifetime: Some(Duration::from_mins(5)),
            ..Default::default()
        };
        for (change, cause, detail) in changes {
            change(&mut current, &mut known);
            let expected = Miss { cause, detail: detail.into(), tokens: Tokens(9000) };
            assert_eq!(Miss::between(&previous, &current, known), Some(expected));
        }
    }
}
