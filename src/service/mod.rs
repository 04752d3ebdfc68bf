//! The state of a running process, whichever command started it.

pub mod memory;
pub mod people;
pub mod runs;
pub mod spending;

use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use trommel_actors::conversation::Conversations;
use trommel_actors::judge::{Choice, Embeddings, Judge, JudgeState};
use trommel_actors::ledger::{Ledger, Metrics};
use trommel_actors::planner::{Planner, Shared, UnusedTools};
use trommel_actors::research::Research;
use trommel_actors::worker::Worker;
use trommel_core::decision::{Decision, Mode};
use trommel_io::net::{Client, Network};
use trommel_io::store::Store;

use self::memory::Memory;
use self::people::People;
use self::runs::Runs;
use self::spending::Spending;
use crate::settings::{Loaded, Setter, Stamp};

/// Saved settings that were refused are tried again after this long, since the file may only have been unreadable.
const RETRY_REFUSED: Duration = Duration::from_secs(60);

/// A version of the saved settings that did not load.
struct Refused {
    stamp: Stamp,
    at: Instant,
    why: String,
}

/// What the whole process shares.
pub struct Service {
    settings: RwLock<Arc<Loaded>>,
    /// Reloads take turns on it.
    refused: Mutex<Option<Refused>>,
    pub shared: Shared,
    pub conversations: Arc<Conversations>,
    pub people: Arc<People>,
    pub runs: Runs,
    pub spending: Spending,
    pub memory: Memory,
    /// For the requests that are held to keep their caches warm.
    pub ping_memory: Memory,
    pub network: Arc<Network>,
    /// These two serve the MCP tools, on the main thread and so apart from proxied requests.
    pub judge: Judge,
    pub research: Worker<Research>,
}

impl Service {
    /// Runs `job` with the actors started, and closes the books after it.
    pub fn run<T>(loaded: Loaded, store: Store, job: impl AsyncFnOnce(Arc<Self>) -> T) -> T {
        // Dropping the runtime would wait for a download, or for a read of stdin that may never return.
        let system = std::mem::ManuallyDrop::new(actix::System::new());
        system.block_on(async {
            let service = Self::start(loaded, store);
            let outcome = job(service.clone()).await;
            service.conversations.save().await;
            if let lost @ 1.. = service.shared.ledger.close().await {
                // Not every command has a log.
                writeln!(std::io::stderr(), "trommel: the store cannot be written, so the ledger lacks {lost} records")
                    .ok();
            }
            outcome
        })
    }

    fn start(loaded: Loaded, store: Store) -> Arc<Self> {
        let metrics = Arc::<Metrics>::default();
        let ledger = Ledger::spawn(store.clone(), metrics.clone());
        let judge_state = JudgeState::new(&loaded.settings.judge, ledger.clone());
        let unused_tools = UnusedTools::load(&store);
        let shared = Shared { store, memory: Arc::default(), unused_tools, metrics, ledger, judge_state };
        let network = loaded.network.clone();
        let judge = Judge::start(shared.judge_state.clone(), Client::new(&network));
        Arc::new(Self {
            conversations: Conversations::start(
                shared.store.clone(),
                shared.metrics.clone(),
                shared.ledger.clone(),
                shared.memory.clone(),
            ),
            people: People::new(shared.store.clone()),
            research: Research::start(judge.clone(), &network, shared.metrics.clone()),
            judge,
            runs: Runs::new(),
            spending: Spending::default(),
            memory: Memory::new(loaded.settings.limits.in_flight_mib as usize * (1 << 20)),
            ping_memory: Memory::new(loaded.settings.keep_warm.memory_mib as usize * (1 << 20)),
            network,
            settings: RwLock::new(Arc::new(loaded)),
            refused: Mutex::default(),
            shared,
        })
    }

    /// Fetches the embedding model in the background, if the local judge is in use and lacks it.
    pub fn fetch_model(&self) {
        let (judge, embedder) = (&self.settings().settings.judge, self.shared.judge_state.embedder.clone());
        let is_wanted = judge.download && judge.model_dir.is_empty() && matches!(judge.choose(), Choice::Local);
        if is_wanted && embedder.state() == Embeddings::Missing {
            let client = Client::new(&self.network);
            actix::spawn(async move {
                match embedder.fetch(&client, drop).await {
                    Ok(()) => tracing::info!("fetched the embedding model into {}", embedder.directory.display()),
                    Err(problem) => tracing::warn!("{problem}; the local judge goes by words alone"),
                }
            });
        }
    }

    /// The judge in use, in a few words.
    pub fn judge_in_use(&self) -> String {
        match (self.settings().settings.judge.choose(), self.shared.judge_state.embedder.state()) {
            (Choice::Local, Embeddings::Ready) => "local (words and embeddings)".to_owned(),
            (Choice::Local, Embeddings::Missing) => "local (words only, until the embedding model is there)".to_owned(),
            (Choice::Local, Embeddings::Broken(why)) => format!("local (words only: {why})"),
            (remote, _) => remote.to_string(),
        }
    }

    /// The settings as they are now. If what was saved does not load, the earlier ones stay.
    pub fn settings(&self) -> Arc<Loaded> {
        let loaded = self.settings.read().clone();
        if loaded.stamp == loaded.stamp_now() {
            return loaded;
        }
        let mut refused = self.refused.lock();
        // Another thread may have dealt with it meanwhile.
        let (loaded, stamp) = (self.settings.read().clone(), loaded.stamp_now());
        let is_refused = refused.as_ref().is_some_and(|own| own.stamp == stamp && own.at.elapsed() < RETRY_REFUSED);
        if loaded.stamp == stamp || is_refused {
            return loaded;
        }
        self.replace_settings(&mut refused).unwrap_or(loaded)
    }

    /// Why the settings that were saved last are not in force, if they are not.
    pub fn refusal(&self) -> Option<String> {
        let stamp = self.settings().stamp_now();
        self.refused.lock().as_ref().filter(|refused| refused.stamp == stamp).map(|refused| refused.why.clone())
    }

    pub fn reload(&self) -> anyhow::Result<Arc<Loaded>> {
        self.replace_settings(&mut self.refused.lock())
    }

    fn replace_settings(&self, refused: &mut Option<Refused>) -> anyhow::Result<Arc<Loaded>> {
        let earlier = self.settings.read().clone();
        let stamp = earlier.stamp_now();
        let loaded = Arc::new(earlier.reloaded().inspect_err(|error| {
            let why = format!("{error:#}");
            self.shared.metrics.fault("settings", &format!("the earlier settings stay: {why}"));
            *refused = Some(Refused { stamp, at: Instant::now(), why });
        })?);
        *refused = None;
        *self.settings.write() = loaded.clone();
        self.shared.judge_state.wake();
        self.conversations.reconsider_pings();
        Ok(loaded)
    }

    /// Makes the admin's token if there is none. Until that has worked, no token opens the admin's routes.
    pub fn ensure_token(&self) -> anyhow::Result<()> {
        let loaded = self.settings();
        if loaded.settings.access.admin_token.get().is_none() {
            loaded.make_token()?;
            self.reload()?;
        }
        Ok(())
    }

    /// Sets a decision's mode, everywhere or for one conversation. It blocks on the store.
    pub fn set_mode(
        &self,
        decision: Decision,
        mode: Option<Mode>,
        conversation: Option<&str>,
        setter: Setter,
    ) -> anyhow::Result<()> {
        let conversation = conversation.map(|id| self.shared.store.ledger_id(id)).transpose()?;
        let conversation = conversation.as_deref();
        if let Some(id) = conversation.filter(|_| mode.is_some()) {
            let is_known = self.shared.store.conversation(id)?.is_some();
            anyhow::ensure!(is_known, "no conversation has the id {id:?}; the admin page lists them");
        }
        self.settings().set_mode(decision, mode, conversation, setter)?;
        self.reload().map(drop)
    }
}

/// What each of the server's threads has for itself.
pub struct ServerThread {
    pub service: Arc<Service>,
    pub client: Client,
    pub planner: Planner,
}

impl ServerThread {
    pub fn start(service: &Arc<Service>) -> Self {
        let client = Client::new(&service.network);
        let judge = Judge::start(service.shared.judge_state.clone(), client.clone());
        Self { service: service.clone(), client, planner: Planner::start(service.shared.clone(), &judge) }
    }
}
