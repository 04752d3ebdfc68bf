//! What the ledger is told about a request's decisions.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::billing::{Counts, Tokens, Usage};
use crate::decision::Decision;
use crate::forgetting::CacheKey;
use crate::history::{Hidden, Key, Rewrite};
use crate::models::{Cache, Model, Models};
use crate::pricing::RecallCount;
use crate::reason::Reason;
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
    pub models: Arc<Models>,
    /// Whether it asks for the long cache lifetime.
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
    pub reason: Option<Reason>,
    /// The forms that no earlier request of its history had.
    pub cuts: Vec<Cut>,
    /// Whether the request exists only because the model had to recall something.
    pub is_recall_trip: bool,
    pub fetched: Fetched,
    /// Whether the provider counts more than text in it, such as images or sealed reasoning.
    pub has_opaque: bool,
    /// Stands for the address that it goes to, and its model.
    pub route: Key,
    pub cache_key: Option<CacheKey>,
    /// What a sweep would take off it, if that is enough for one.
    pub sweepable: Option<Tokens>,
    /// What forgetting takes off it that is no text, as the bytes of text that would cost the same, less the
    /// reasoning that would have gone anyway.
    pub removed_unseen: Removed,
    /// Whether it has had a sweep, and nothing shows that its window is larger than usual.
    pub may_put_off_compaction: bool,
}

/// How often the model got hidden text back in a request.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fetched {
    /// It asked for the text by its id.
    pub recalls: u32,
    /// It made a call again.
    pub repeats: u32,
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

#[derive(Clone, Copy, Debug)]
pub struct Cut {
    pub decision: Decision,
    pub hides: Option<Hidden>,
    /// What it takes off a result.
    pub bytes: usize,
}

/// What forgetting expected of the cache. The journal stores this as JSON.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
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
    /// Some bytes of text that no tokenizer has seen, in a prompt that had `input` tokens as it was sent.
    pub fn tokens(&self, bytes: i64, input: Tokens) -> Tokens {
        let of_text = if self.has_opaque { input.min(Tokens::of_bytes(self.sent_bytes())) } else { input };
        of_text * (bytes as f64 / self.sent_bytes().max(1) as f64)
    }

    /// The previous request, as it was sent.
    pub fn known_bytes(&self) -> usize {
        let removed: i64 = self.removed.values().map(|removed| removed.before).sum();
        (self.size as i64 - self.new_size as i64 - removed).max(0) as usize
    }

    /// Stands in for counts that the provider did not give. The cache is taken to hold the previous request.
    pub fn likely_usage(&self, reported: Usage) -> Usage {
        let lost = self.batch.map_or(0, |batch| if batch.cache == Cache::Warm { batch.spoiled } else { usize::MAX });
        let input = Tokens::of_bytes(self.sent_bytes());
        let cached = Tokens::of_bytes(self.known_bytes().saturating_sub(lost)).min(input);
        let counts = Counts { cached, written: input - cached, output: reported.counts.output, ..Counts::default() };
        Usage { counts, tells_reads: true, tells_lifetime: false, ..reported }.as_asked(self.long_cache)
    }

    /// That of a ping, which sends the same prompt again and decides nothing.
    pub fn repeated(&self) -> Self {
        Self {
            size: self.sent_bytes(),
            new_size: 0,
            removed: BTreeMap::new(),
            batch: None,
            would_remove: BTreeMap::new(),
            observed_batch: None,
            repair: Repair::default(),
            cuts: Vec::new(),
            is_recall_trip: false,
            fetched: Fetched::default(),
            removed_unseen: Removed::default(),
            may_put_off_compaction: false,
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
