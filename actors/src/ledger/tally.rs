//! The totals of one `trommel run`, apart from whatever else its proxy serves.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};

const MOST_CONVERSATIONS: usize = 20_000;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    pub requests: u64,
    /// Those in a format that trommel reads.
    pub known_requests: u64,
    pub successes: u64,
    pub upstream_failures: u64,
    pub observed_rewrites: u64,
    pub tokens_removed: f64,
    pub cost: f64,
    pub saved: f64,
}

pub type Tally = Arc<Mutex<Totals>>;

/// Each conversation's tally. Pings and judges' fees know their conversation, and no request of the run.
pub struct Tallies(Cache<String, Weak<Mutex<Totals>>>);

impl Default for Tallies {
    fn default() -> Self {
        Self(Cache::new(MOST_CONVERSATIONS))
    }
}

impl Tallies {
    /// From now on, the conversation's money counts towards `tally`, or towards none.
    pub fn assign(&self, conversation: &str, tally: Option<&Tally>) {
        match tally {
            Some(tally) => self.0.insert(conversation.to_owned(), Arc::downgrade(tally)),
            None => drop(self.0.remove(conversation)),
        }
    }

    pub(super) fn count(&self, conversation: &str, change: impl FnOnce(&mut Totals)) {
        if let Some(tally) = self.0.get(conversation).and_then(|tally| tally.upgrade()) {
            change(&mut tally.lock());
        }
    }
}
