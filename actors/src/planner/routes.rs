//! What a process knows about the edits that each route has refused or taken.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use quick_cache::sync::Cache;
use trommel_core::decision::Decision;
use trommel_core::history::Key;
use trommel_core::time::Timestamp;
use trommel_io::store::{HeldBack, Store};

use super::Shared;

/// A replica that has not heard of a refusal yet only meets it once more.
const FRESH_FOR: Duration = Duration::from_secs(2);
const REMEMBERED_ROUTES: usize = 1024;

pub struct Routes {
    held_back: Mutex<Vec<HeldBack>>,
    read_at: Mutex<Option<Instant>>,
    /// Those that have taken a cache breakpoint of trommel's. The journal holds no breakpoints.
    pub(super) taking_breakpoints: Cache<Key, ()>,
}

impl Default for Routes {
    fn default() -> Self {
        Self {
            held_back: Mutex::default(),
            read_at: Mutex::default(),
            taking_breakpoints: Cache::new(REMEMBERED_ROUTES),
        }
    }
}

impl Shared {
    /// The decisions that make no new edits on a route. Only a process's first request waits for the store.
    pub(super) async fn held_back(&self, route: Key, now: Timestamp) -> Vec<Decision> {
        let routes = &self.memory.routes;
        let earlier = {
            let mut read_at = routes.read_at.lock();
            read_at.is_none_or(|at| at.elapsed() > FRESH_FOR).then(|| read_at.replace(Instant::now()))
        };
        if let Some(earlier) = earlier {
            let (store, memory, metrics) = (self.store.clone(), Arc::clone(&self.memory), Arc::clone(&self.metrics));
            let reading = actix::spawn(async move {
                for held in store.ask(move |store: &Store| store.held_back(now)).await.unwrap_or_default() {
                    metrics.held_back(&held);
                    memory.routes.hold_back(held, now);
                }
            });
            if earlier.is_none() {
                reading.await.ok();
            }
        }
        let held_back = routes.held_back.lock();
        held_back.iter().filter(|held| held.route == route && held.until > now).map(|held| held.decision).collect()
    }
}

impl Routes {
    pub(super) fn hold_back(&self, held: HeldBack, now: Timestamp) {
        let mut all = self.held_back.lock();
        all.retain(|other| other.until > now && (other.route, other.decision) != (held.route, held.decision));
        all.push(held);
    }
}
