//! The whole bill: where it went, why the cache missed, and what would lower it. `docs/report.md` describes its JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Counts, Dollars, Grouping, Purpose, Record, Spend, Tier, Tokens};
use crate::decision::Decision;
use crate::experiment::Comparison;
use crate::quota::Quota;
use crate::time::Timestamp;

#[derive(Default, Serialize)]
pub struct Report {
    pub source: Source,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// The times of the first and the last request.
    #[serde(skip)]
    pub ends: Option<(Timestamp, Timestamp)>,
    pub sentence: String,
    #[serde(flatten)]
    pub whole: Group,
    pub conversations: u64,
    pub guessed_models: Vec<String>,
    pub by: Grouping,
    pub groups: Vec<Group>,
    pub prefix: Vec<PrefixPart>,
    /// The agents that are known to offer a tool or a server, by its name.
    #[serde(skip)]
    pub offered_by: BTreeMap<String, BTreeSet<String>>,
    /// What the prefix cost in the requests that only a log has.
    #[serde(skip)]
    pub logged_prefix: Dollars,
    /// The requests whose output was counted before the reply had ended.
    #[serde(skip)]
    pub early_outputs: u64,
    /// The agents that have requests which did not go through trommel.
    #[serde(skip)]
    pub unproxied: BTreeSet<String>,
    /// The sums by agent, and by model and tier with the time of their last use.
    #[serde(skip)]
    pub agents: BTreeMap<String, Group>,
    #[serde(skip)]
    pub models: BTreeMap<(Arc<str>, Tier), (Group, Timestamp)>,
    pub misses: Vec<Misses>,
    pub dearest_misses: Vec<DearMiss>,
    pub quota: Vec<Quota>,
    pub plan: Plan,
    pub remedies: Vec<Remedy>,
    /// Every size that was tried, whether it pays or not.
    pub compaction: Vec<Compaction>,
    /// What the figures cannot say.
    pub notes: Vec<String>,
    pub experiment: Option<Comparison>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    #[default]
    Ledger,
    Logs,
    Both,
}

/// The sums of some records.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Group {
    pub name: String,
    /// Its name in the second way of grouping, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub second_name: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conversation: Option<Box<About>>,
    /// Those that did the work. The next three are counted apart, and are part of the dollars.
    pub requests: u64,
    pub side_calls: u64,
    pub pings: u64,
    pub failures: u64,
    pub dollars: Dollars,
    /// Net, and not part of `dollars`.
    pub saved: Dollars,
    pub tokens: Counts,
    pub spend: Spend,
    /// Whether any of its prices is a guess.
    pub guessed: bool,
}

/// What tells a conversation from others.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct About {
    pub title: String,
    pub project: String,
    pub agent: String,
    /// The local day of its first request in the period.
    pub day: String,
}

impl Group {
    pub fn add(&mut self, record: &Record) {
        let count = 1 + u64::from(record.others);
        match record.purpose {
            Purpose::Work => self.requests += count,
            Purpose::Side => self.side_calls += count,
            Purpose::Ping => self.pings += count,
            Purpose::Failure => self.failures += count,
            Purpose::Fee => {}
        }
        (self.tokens, self.spend) = (self.tokens + record.usage.billed(), self.spend + record.spend);
        self.dollars += record.spend.total();
        self.saved += record.saved;
        self.guessed |= record.is_guessed;
    }

    pub fn absorb(&mut self, other: &Self) {
        (self.requests, self.side_calls) = (self.requests + other.requests, self.side_calls + other.side_calls);
        (self.pings, self.failures) = (self.pings + other.pings, self.failures + other.failures);
        (self.dollars, self.saved) = (self.dollars + other.dollars, self.saved + other.saved);
        (self.tokens, self.spend) = (self.tokens + other.tokens, self.spend + other.spend);
        self.guessed |= other.guessed;
    }

    /// Of every purpose.
    pub fn all_requests(&self) -> u64 {
        self.requests + self.side_calls + self.pings + self.failures
    }
}

#[derive(Default, Serialize)]
pub struct PrefixPart {
    /// `tool`, `system`, `rules` or `skills`; `server`, which sums an MCP server's tools a second time; or `estimate`
    /// for a prefix whose parts are not known.
    pub kind: String,
    pub name: String,
    /// In an average request.
    pub tokens: Tokens,
    pub dollars: Dollars,
    /// `None` for what cannot be called.
    pub calls: Option<u64>,
    /// Those that offered it.
    #[serde(skip)]
    pub requests: u64,
    pub conversations: u64,
}

impl PrefixPart {
    pub fn is_estimate(&self) -> bool {
        self.kind == "estimate"
    }
}

#[derive(Default, Serialize)]
pub struct Misses {
    pub cause: &'static str,
    /// What the costliest of them says, and whose that was.
    pub detail: String,
    #[serde(skip)]
    pub dearest: (Dollars, String),
    pub count: u64,
    pub tokens: Tokens,
    pub dollars: Dollars,
}

#[derive(Serialize)]
pub struct DearMiss {
    pub at: Timestamp,
    pub conversation: String,
    pub cause: &'static str,
    pub detail: String,
    pub tokens: Tokens,
    pub dollars: Dollars,
}

#[derive(Default, Serialize)]
pub struct Remedy {
    pub name: String,
    pub title: String,
    /// What it would have saved.
    pub dollars: Dollars,
    /// Of the whole bill, from 0 to 1.
    pub share: f64,
    pub command: String,
    pub note: String,
}

/// The combination of changes that `trommel tune` makes.
#[derive(Default, Serialize)]
pub struct Plan {
    /// What all steps would have saved together, its share of the bill, and the part that trommel's own work has in it.
    pub dollars: Dollars,
    pub share: f64,
    pub by_trommel: Dollars,
    pub steps: Vec<Step>,
}

#[derive(Serialize)]
pub struct Step {
    pub title: String,
    /// What it adds to the steps before it.
    pub dollars: Dollars,
    pub gives_up: String,
    /// The agent whose settings it changes.
    pub agent: Option<&'static str>,
    pub change: Change,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// The agent's requests go through trommel.
    Attach,
    Activate(Decision),
    LongCache(bool),
    CompactAt(Tokens),
    LeaveOut {
        tools: Vec<String>,
        servers: Vec<String>,
    },
}

/// What compacting at one size would have saved in all of an agent's conversations.
#[derive(Serialize)]
pub struct Compaction {
    pub harness: String,
    pub tokens: Tokens,
    pub dollars: Dollars,
    pub summaries: u64,
}
