//! Finds each request's conversation, and keeps one actor for each conversation that is live.

mod actor;
mod keep_warm;
mod visit;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Addr, Supervisor};
use dashmap::DashMap;
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use trommel_core::conversation::{
    Clues, Digest, Experiment, Harnesses, Identity, InMemory, Kind, Newcomer, PrefixPart, Snapshot, prefix_parts,
};
use trommel_core::history::{History, Key};
use trommel_core::time::Timestamp;
use trommel_io::store::{Progress, Store};

use self::actor::Conversation;
use self::keep_warm::KeepWarm;
pub use self::keep_warm::{PingPermit, PingSettings, Pinger};
pub use self::visit::Visit;
use crate::ledger::{Ledger, Metrics};
use crate::planner::Memory;

/// Past this many live conversations, a request goes on without an actor, and its cache miss goes unexplained.
const MAX_LIVE: usize = 20_000;
const PREFIXES: usize = 500;
/// Steps are saved together this often, which keeps them out of the way of requests. A killed process loses this much.
const SAVE_INTERVAL: Duration = Duration::from_millis(500);
/// An identity that was made up while the store failed holds this long. Then the store is asked again.
const PROVISIONAL_FOR: Duration = Duration::from_secs(30);

/// All of a process's conversations.
pub struct Conversations {
    store: Store,
    metrics: Arc<Metrics>,
    /// By thread key, with the end of a provisional one.
    identities: Cache<Key, (Arc<Identity>, Option<Instant>)>,
    /// By the prefix's hash. Requests share them, also while they wait for the ledger.
    prefixes: Cache<u64, Arc<[PrefixPart]>>,
    /// By id. Each actor runs on the thread that first needed it.
    live: DashMap<String, Addr<Conversation>>,
    /// By id.
    unsaved: Mutex<BTreeMap<String, Progress>>,
    saving: tokio::sync::Mutex<()>,
    keep_warm: KeepWarm,
}

impl Conversations {
    pub fn start(store: Store, metrics: Arc<Metrics>, ledger: Ledger, memory: Arc<Memory>) -> Arc<Self> {
        let all = Arc::new(Self {
            store,
            metrics,
            identities: Cache::new(MAX_LIVE),
            prefixes: Cache::new(PREFIXES),
            live: DashMap::new(),
            unsaved: Mutex::default(),
            saving: tokio::sync::Mutex::default(),
            keep_warm: KeepWarm::new(ledger, memory),
        });
        let saver = all.clone();
        actix::spawn(async move {
            let mut looked_at = Timestamp::now();
            loop {
                tokio::time::sleep(SAVE_INTERVAL).await;
                // Timers stand still while a machine sleeps, and a cache's time runs on.
                let before = std::mem::replace(&mut looked_at, Timestamp::now());
                if looked_at.since(before) > 4 * SAVE_INTERVAL {
                    saver.reconsider_pings();
                }
                saver.save().await;
            }
        });
        all
    }

    /// Takes a request into its conversation. It waits for the store only for a history that is new to this process.
    pub async fn join(
        self: &Arc<Self>,
        clues: &Clues,
        snapshot: Snapshot,
        experiment: Experiment,
        first_words: impl FnOnce() -> Option<String>,
    ) -> Visit {
        let thread = clues.thread();
        // The store has to learn of a compaction, since the summary may come back through another replica.
        let known = thread.filter(|_| clues.kind != Kind::Compaction).and_then(|thread| self.identities.get(&thread));
        let identity = match known.filter(|(_, end)| end.is_none_or(|end| Instant::now() < end)) {
            Some((identity, _)) => identity,
            None => {
                let mut random = Key::default();
                getrandom::fill(&mut random.0).expect("the system has randomness");
                let (clues, messages) = (clues.clone(), snapshot.digest.messages.clone());
                let newcomer = Newcomer { clues, first_words: first_words(), messages, random, experiment };
                self.identify(newcomer.into(), &snapshot).await
            }
        };
        let actor = matches!(clues.kind, Kind::Next | Kind::Compaction).then(|| self.actor(&identity.id)).flatten();
        Visit::begin(identity, actor, clues, snapshot)
    }

    pub fn prefix(&self, history: &History, digest: &Digest, harnesses: &Harnesses) -> Arc<[PrefixPart]> {
        let measure = || Ok::<_, Infallible>(prefix_parts(history, digest, harnesses).into());
        let Ok(parts) = self.prefixes.get_or_insert_with(&digest.prefix_hash(), measure);
        parts
    }

    async fn identify(&self, newcomer: Arc<Newcomer>, snapshot: &Snapshot) -> Arc<Identity> {
        if newcomer.clues.answered.is_some() || (newcomer.clues.is_summary && newcomer.clues.session.is_empty()) {
            // It is recognised by the end of a request that may not be saved yet.
            self.save().await;
        }
        let (asked, now) = (newcomer.clone(), snapshot.at);
        let (identity, end) = match self.store.ask(move |store| store.identify(&asked, now)).await {
            Ok(identity) => (Arc::new(identity), None),
            Err(error) => {
                self.metrics.fault("conversation_store", &error);
                let earlier = newcomer.clues.thread().and_then(|thread| self.identities.get(&thread));
                let Ok(made_up) = newcomer.resolve(&mut InMemory::default());
                (earlier.map_or(made_up.into(), |(identity, _)| identity), Some(Instant::now() + PROVISIONAL_FOR))
            }
        };
        if let Some(thread) = newcomer.clues.thread() {
            self.identities.insert(thread, (identity.clone(), end));
        }
        identity
    }

    fn actor(self: &Arc<Self>, id: &str) -> Option<Addr<Conversation>> {
        if let Some(actor) = self.live.get(id).filter(|actor| actor.connected()) {
            return Some(actor.clone());
        }
        // A panic ends an actor for good, and leaves its address behind.
        self.live.remove_if(id, |_, actor| !actor.connected());
        if self.live.len() >= MAX_LIVE {
            self.metrics.fault("conversations_full", &"too many conversations are live to explain every cache miss");
            return None;
        }
        let conversation = Conversation::new(id, self.clone());
        Some(self.live.entry(id.to_owned()).or_insert_with(|| Supervisor::start(|_| conversation)).clone())
    }

    /// Writes the requests that have finished. What the store does not take waits for the next time.
    pub async fn save(&self) {
        let _turn = self.saving.lock().await;
        if let Err(error) = self.keep_warm.memory.cache_uses.save(&self.store).await {
            self.metrics.fault("conversation_store", &error);
        }
        let list: Arc<[Progress]> = self.unsaved.lock().values().cloned().collect();
        if list.is_empty() {
            return;
        }
        let written = list.clone();
        if let Err(error) = self.store.ask(move |store| store.save_progress(&written)).await {
            return self.metrics.fault("conversation_store", &error);
        }
        let mut unsaved = self.unsaved.lock();
        for Progress { identity, snapshot, .. } in list.iter() {
            if unsaved.get(&identity.id).is_some_and(|latest| Arc::ptr_eq(&latest.snapshot, snapshot)) {
                unsaved.remove(&identity.id);
            }
        }
    }

    fn save_soon(&self, progress: Progress) {
        let mut unsaved = self.unsaved.lock();
        if unsaved.len() < MAX_LIVE || unsaved.contains_key(&progress.identity.id) {
            unsaved.insert(progress.identity.id.clone(), progress);
        }
    }
}
