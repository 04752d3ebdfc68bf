//! The totals of one `trommel run`, apart from whatever else its proxy serves.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};
use trommel_core::billing::{Dollars, Tokens};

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
    pub tokens_removed: Tokens,
    pub cost: Dollars,
    pub saved: Dollars,
}

pub type RunTotals = Arc<Mutex<Totals>>;

/// Each conversation's run. Pings and judges' fees know their conversation, and no request of the run.
pub struct RunsByConversation(Cache<String, Weak<Mutex<Totals>>>);

impl Default for RunsByConversation {
    fn default() -> Self {
        Self(Cache::new(MOST_CONVERSATIONS))
    }
}

impl RunsByConversation {
    /// From now on, the conversation's money counts towards `run_totals`, or towards none.
    pub fn assign(&self, conversation: &str, run_totals: Option<&RunTotals>) {
        match run_totals {
            Some(run_totals) => self.0.insert(conversation.to_owned(), Arc::downgrade(run_totals)),
            None => drop(self.0.remove(conversation)),
        }
    }

    pub(super) fn count(&self, conversation: &str, change: impl FnOnce(&mut Totals)) {
        if let Some(run_totals) = self.0.get(conversation).and_then(|run_totals| run_totals.upgrade()) {
            change(&mut run_totals.lock());
        }
    }
}
