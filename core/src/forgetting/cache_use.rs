//! Whether the provider is known to have lost a history's cache.

use std::time::Duration;

use crate::history::Key;
use crate::time::Timestamp;

/// Clocks differ, and a provider may keep a cache a little longer than it says.
pub const LAPSE_MARGIN: Duration = Duration::from_mins(1);
/// The store hears at once of a request that comes this long after the last one that it heard of.
pub const TOLD_EVERY: Duration = Duration::from_secs(30);

/// Names what a provider caches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CacheKey {
    /// A history's first result, which its forks and side calls have too.
    pub history: Key,
    /// What comes before that: the host, the model, the tools, the system text and the first messages.
    pub head: Key,
}

/// What is known of the requests that had one key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CacheUse {
    pub at: Timestamp,
    /// When the cache lapses, by the lifetimes that were granted.
    pub granted_until: Timestamp,
    /// The same, by what a request asked for whose reply has not ended.
    pub asked_until: Timestamp,
}

impl CacheUse {
    pub fn and(self, other: Self) -> Self {
        let latest = if other.at >= self.at { other } else { self };
        Self { granted_until: self.granted_until.max(other.granted_until), ..latest }
    }
}

/// `uses` are a history's, by head. `previous` is when its previous request was made.
pub fn is_lost(uses: &[(Key, CacheUse)], head: Key, previous: Timestamp, now: Timestamp) -> bool {
    let is_known = uses.iter().any(|(_, used)| used.at.plus(TOLD_EVERY) >= previous);
    let own = uses.iter().filter(|(own, _)| *own == head).map(|(_, used)| *used).reduce(CacheUse::and);
    let has_lapsed = |used: CacheUse| {
        let untold = previous.since(used.at).min(TOLD_EVERY);
        now > used.granted_until.max(used.asked_until).plus(untold + LAPSE_MARGIN)
    };
    is_known && own.is_none_or(has_lapsed)
}
