//! Tells the store when each history uses a provider's cache, so that every replica knows when that has lapsed.

use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use trommel_core::forgetting::{CacheKey, CacheUse, TOLD_EVERY};
use trommel_core::history::Key;
use trommel_core::planning::Effect;
use trommel_core::time::Timestamp;
use trommel_io::store::{self, Store};

const REMEMBERED: usize = 4096;
/// The lifetime of a cache that is not known to lapse.
const FOR_GOOD: Duration = Duration::from_hours(24 * 365 * 100);

pub struct CacheUses {
    /// When the store was last told of a request's start.
    told: Cache<CacheKey, Timestamp>,
    unsaved: Mutex<HashMap<CacheKey, CacheUse>>,
}

impl Default for CacheUses {
    fn default() -> Self {
        Self { told: Cache::new(REMEMBERED), unsaved: Mutex::default() }
    }
}

fn end(effect: &Effect, at: Timestamp, is_long: bool) -> Timestamp {
    at.plus(effect.model.lifetime(is_long).unwrap_or(FOR_GOOD))
}

impl CacheUses {
    /// A request is about to be sent. It waits for the store only after a pause.
    pub(super) async fn begin(&self, effect: &Effect, store: &Store) -> store::Result<()> {
        let Some(key) =
            effect.cache_key.filter(|key| self.told.get(key).is_none_or(|at| effect.at.since(at) >= TOLD_EVERY))
        else {
            return Ok(());
        };
        let used =
            CacheUse { at: effect.at, asked_until: end(effect, effect.at, effect.long_cache), ..CacheUse::default() };
        self.told.insert(key, effect.at);
        store.ask(move |store| store.add_cache_uses(vec![(key, used)])).await
    }

    /// A request has ended. `is_long` is the lifetime that it was granted, if the provider took it.
    pub fn end(&self, effect: &Effect, is_long: Option<bool>) {
        let at = Timestamp::now();
        let granted_until = is_long.map(|is_long| end(effect, at, is_long)).unwrap_or_default();
        let (used, mut unsaved) = (CacheUse { at, granted_until, ..CacheUse::default() }, self.unsaved.lock());
        if let Some(key) = effect.cache_key.filter(|key| unsaved.len() < REMEMBERED || unsaved.contains_key(key)) {
            unsaved.entry(key).and_modify(|known| *known = known.and(used)).or_insert(used);
        }
    }

    /// What the store does not take waits for the next time.
    pub async fn save(&self, store: &Store) -> store::Result<()> {
        let uses = Vec::from_iter(self.unsaved.lock().iter().map(|(key, used)| (*key, *used)));
        if !uses.is_empty() {
            let written = uses.clone();
            store.ask(move |store| store.add_cache_uses(written)).await?;
        }
        let mut unsaved = self.unsaved.lock();
        for (key, used) in uses {
            if unsaved.get(&key) == Some(&used) {
                unsaved.remove(&key);
            }
        }
        Ok(())
    }

    /// A history's, by head.
    pub(crate) async fn of(&self, history: Key, store: &Store) -> store::Result<Vec<(Key, CacheUse)>> {
        let own = Vec::from_iter(
            self.unsaved.lock().iter().filter(|(key, _)| key.history == history).map(|(key, used)| (key.head, *used)),
        );
        Ok([store.ask(move |store| store.cache_uses(history)).await?, own].concat())
    }
}
