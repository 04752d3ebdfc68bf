//! The few fields of a log's row that bear on the bill. All others are passed over without being copied.

use serde::Deserialize;
use trommel_core::bill::{Compaction, Tier};
use trommel_core::conversation::Cause;

use super::Counts;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Row {
    #[serde(rename = "type")]
    pub kind: String,
    pub subtype: Option<String>,
    pub timestamp: Option<String>,
    pub id: Option<String>,
    pub cwd: Option<String>,
    pub session_id: Option<String>,
    pub parent_uuid: Option<String>,
    pub request_id: Option<String>,
    pub is_sidechain: Option<bool>,
    pub agent_id: Option<String>,
    pub tool_use_result: Option<serde::de::IgnoredAny>,
    /// Claude Code's and pi's.
    pub message: Option<Message>,
    /// Codex's.
    pub payload: Option<Payload>,
}

#[derive(Deserialize)]
pub struct Message {
    pub id: Option<String>,
    pub role: Option<String>,
    pub model: Option<String>,
    pub usage: Option<MessageUsage>,
    /// An object in Claude Code's logs and a list in pi's.
    diagnostics: Option<serde_json::Value>,
}

impl Message {
    pub fn diagnosis(&self) -> Option<Cause> {
        match self.diagnostics.as_ref()?["cache_miss_reason"]["type"].as_str()? {
            "model_changed" => Some(Cause::Model),
            "tools_changed" => Some(Cause::Tools),
            "system_changed" => Some(Cause::System),
            "messages_changed" => Some(Cause::History),
            _ => None,
        }
    }
}

/// Anthropic's usage, or pi's under the other names. The kinds of input do not overlap.
#[derive(Deserialize)]
pub struct MessageUsage {
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(alias = "input")]
    input_tokens: Option<u32>,
    #[serde(alias = "cacheRead")]
    cache_read_input_tokens: Option<u32>,
    #[serde(alias = "cacheWrite")]
    cache_creation_input_tokens: Option<u32>,
    #[serde(alias = "output")]
    output_tokens: Option<u32>,
    cache_creation: Option<CacheCreation>,
    #[serde(rename = "cacheWrite1h")]
    long_written: Option<u32>,
    speed: Option<String>,
    service_tier: Option<String>,
    iterations: Option<Vec<MessageUsage>>,
}

#[derive(Deserialize)]
struct CacheCreation {
    ephemeral_1h_input_tokens: Option<u32>,
}

impl MessageUsage {
    pub fn counts(&self) -> Counts {
        let mut compaction = Compaction::default();
        for part in self.iterations.iter().flatten().filter(|part| part.kind.as_deref() == Some("compaction")) {
            let counts = part.counts();
            compaction.new += u64::from(counts.new);
            compaction.cached += u64::from(counts.cached.unwrap_or(0));
            compaction.written += u64::from(counts.written);
            compaction.output += u64::from(counts.output);
        }
        let long_written = self.cache_creation.as_ref().and_then(|split| split.ephemeral_1h_input_tokens);
        let tier = [&self.speed, &self.service_tier].into_iter().flatten().find_map(|name| Tier::named(name));
        Counts {
            new: self.input_tokens.unwrap_or(0),
            cached: self.cache_read_input_tokens,
            written: self.cache_creation_input_tokens.unwrap_or(0),
            long_written: long_written.or(self.long_written).unwrap_or(0),
            output: self.output_tokens.unwrap_or(0),
            tier: tier.unwrap_or_default(),
            compaction: (compaction != Compaction::default()).then(|| compaction.into()),
        }
    }
}

#[derive(Deserialize)]
pub struct Payload {
    pub id: Option<String>,
    pub forked_from_id: Option<String>,
    pub turn_id: Option<String>,
    pub cwd: Option<String>,
    pub model: Option<String>,
    pub info: Option<TokenCount>,
}

#[derive(Deserialize)]
pub struct TokenCount {
    pub total_token_usage: Option<CodexUsage>,
    pub last_token_usage: Option<CodexUsage>,
}

/// The input includes the cached and written tokens, and the output includes the reasoning.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct CodexUsage {
    input_tokens: u64,
    cached_input_tokens: Option<u64>,
    cache_write_input_tokens: Option<u64>,
    output_tokens: u64,
}

impl CodexUsage {
    pub fn counts(self) -> Counts {
        let narrow = |count: u64| u32::try_from(count).unwrap_or(u32::MAX);
        let (cached, written) = (self.cached_input_tokens.map(narrow), self.cache_write_input_tokens.map_or(0, narrow));
        let new = narrow(self.input_tokens).saturating_sub(cached.unwrap_or(0)).saturating_sub(written);
        Counts { new, cached, written, output: narrow(self.output_tokens), ..Counts::default() }
    }
}
