//! Hashes of the parts of a request that a provider's cache depends on.

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

/// Agents put their rules and skills into the first few messages.
const OPENING_MESSAGES: usize = 4;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest {
    pub tools: Vec<Part>,
    /// One for each line of the system text.
    pub system: Vec<u32>,
    pub settings: Vec<Part>,
    /// One for each message after the system text.
    pub messages: Vec<u32>,
}

/// A tool's definition, or a setting.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    pub name: String,
    pub hash: u32,
    /// What it takes in the prompt: nothing, for a tool whose loading is deferred.
    pub bytes: u32,
}

impl Digest {
    /// Equal for requests that have the same tools and system text.
    pub fn head_hash(&self) -> u64 {
        self.hash_with(0)
    }

    /// Equal for requests that have the same tools, system text and first messages.
    pub fn prefix_hash(&self) -> u64 {
        self.hash_with(OPENING_MESSAGES)
    }

    /// Stands for what a provider's cache of a history begins with. It covers the messages that every history with a
    /// result has, and leaves out the tools' order, which trommel may mend.
    pub fn cache_hash(&self) -> u64 {
        let loaded = self.tools.iter().filter(|tool| tool.bytes > 0).map(|tool| tool.hash);
        let hashes = [loaded.fold(0, u32::wrapping_add)]
            .into_iter()
            .chain(self.system.iter().chain(self.messages.iter().take(3)).copied());
        XxHash3_64::oneshot(&hashes.flat_map(u32::to_le_bytes).collect::<Vec<_>>())
    }

    fn hash_with(&self, messages: usize) -> u64 {
        let tools = self.tools.iter().map(|tool| &tool.hash);
        let hashes = tools.chain(&self.system).chain(self.messages.iter().take(messages));
        XxHash3_64::oneshot(&hashes.flat_map(|hash| hash.to_le_bytes()).collect::<Vec<_>>())
    }
}

/// Each of these says, in words, where `self` first departs from an earlier digest.
impl Digest {
    pub(super) fn tools_since(&self, earlier: &Self, keeps_order: bool) -> Option<String> {
        let is_reordered = !keeps_order && self.tools != earlier.tools;
        let reordered = || is_reordered.then(|| "the tools came in another order".to_owned());
        changed_part(&earlier.tools, &self.tools).map(|change| format!("the tool {change}")).or_else(reordered)
    }

    pub(super) fn settings_since(&self, earlier: &Self) -> Option<String> {
        changed_part(&earlier.settings, &self.settings).map(|change| format!("the setting {change}"))
    }

    pub(super) fn system_since(&self, earlier: &Self) -> Option<String> {
        let line = 1 + shared_length(&earlier.system, &self.system);
        (self.system != earlier.system).then(|| format!("the system text differs from line {line} on"))
    }

    pub(super) fn messages_since(&self, earlier: &Self) -> Option<String> {
        let (shared, had) = (shared_length(&earlier.messages, &self.messages), earlier.messages.len());
        let change = if shared == self.messages.len() { "is gone" } else { "changed" };
        (shared < had).then(|| format!("message {} of {had} {change}", shared + 1))
    }
}

fn shared_length(one: &[u32], other: &[u32]) -> usize {
    one.iter().zip(other).take_while(|(one, other)| one == other).count()
}

fn changed_part(before: &[Part], now: &[Part]) -> Option<String> {
    let has_name = |parts: &[Part], part: &Part| parts.iter().any(|other| other.name == part.name);
    let new = now.iter().filter(|part| !before.contains(part));
    let mut changes = new
        .map(|part| (part, if has_name(before, part) { "changed" } else { "was added" }))
        .chain(before.iter().filter(|part| !has_name(now, part)).map(|part| (part, "was removed")));
    let (part, change) = changes.next()?;
    Some(match changes.count() {
        0 => format!("{} {change}", part.name),
        more => format!("{} {change}, and {more} more differ", part.name),
    })
}
