//! What the ledger is told about a request's decisions.

use std::collections::BTreeMap;

use crate::bill::Usage;
use crate::decision::Decision;
use crate::history::{Hidden, Rewrite};
use crate::models::{Cache, Model};
use crate::pricing::RecallCount;
use crate::repair::Repair;
use crate::secret::Secret;
use crate::time::Timestamp;

/// Sizes are bytes of the request's text.
#[derive(Clone)]
pub struct Effect {
    pub at: Timestamp,
    pub conversation: String,
    pub session: String,
    pub host: String,
    /// As the request names it.
    pub model_name: String,
    pub model: Model,
    pub long_cache: bool,
    pub has_results: bool,
    /// The prompt as it would be without trommel.
    pub size: usize,
    /// Its tools and opening system text, as they were sent.
    pub prefix_bytes: usize,
    /// Each tool whose definition was shortened, and by how much.
    pub shortened_tools: Vec<(String, i64)>,
    /// The end of the prompt that the previous request did not have.
    pub new_size: usize,
    pub removed: BTreeMap<Decision, Removed>,
    pub batch: Option<Batch>,
    /// The same two, as they would be if the decisions that observe were active.
    pub would_remove: BTreeMap<Decision, Removed>,
    pub observed_batch: Option<Batch>,
    pub repair: Repair,
    /// What kept the decisions from shortening anything, if something did.
    pub hindrance: Option<&'static str>,
    /// How many of its new results were given hidden text back.
    pub recalls: usize,
    /// Whether the request exists only because the model had to recall something.
    pub is_recall_trip: bool,
}

/// The texts that a request changed. They are booked at once, so that a long stream does not hold them.
pub struct Rewrites {
    pub at: Timestamp,
    pub conversation: String,
    /// Values that must not reach the ledger.
    pub secrets: Vec<Secret>,
    pub model: String,
    pub priced_as: String,
    pub recall_counts: BTreeMap<Hidden, RecallCount>,
    /// Those that this request was the first to carry.
    pub applied: Vec<Rewrite>,
    /// Those that decisions in `observe` mode would have made.
    pub observed: Vec<Rewrite>,
}

/// A forgetting batch that landed in this request.
#[derive(Clone, Copy, Debug)]
pub struct Batch {
    /// The bytes of the previous request that it was expected to take out of the cache.
    pub spoiled: usize,
    pub cache: Cache,
}

/// What a decision's forms take off the prompt.
#[derive(Clone, Copy, Debug, Default)]
pub struct Removed {
    /// In the previous request.
    pub before: i64,
    pub now: i64,
}

impl Effect {
    /// Where the provider does not say how long it keeps what was written, that is as long as the request asked.
    pub fn with_lifetime(&self, usage: Usage) -> Usage {
        Usage { long_written: usage.long_written.or(Some(if self.long_cache { usage.written } else { 0 })), ..usage }
    }

    /// The report of a ping, which sends the same prompt again and decides nothing.
    pub fn repeated(&self) -> Self {
        Self {
            size: self.sent_bytes(),
            new_size: 0,
            removed: BTreeMap::new(),
            batch: None,
            would_remove: BTreeMap::new(),
            observed_batch: None,
            repair: Repair::default(),
            recalls: 0,
            is_recall_trip: false,
            ..self.clone()
        }
    }

    pub fn sent_bytes(&self) -> usize {
        (self.size as i64 - self.removed_now()).max(0) as usize
    }

    pub fn removed_now(&self) -> i64 {
        self.removed.values().map(|removed| removed.now).sum()
    }
}
