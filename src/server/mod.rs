//! The HTTP server: its routes, and what its threads share.

pub mod access;

use std::net::TcpListener;
use std::sync::Arc;

use actix::Addr;
use actix_web::middleware::from_fn;
use actix_web::{App, HttpResponse, HttpServer, web};
use anyhow::{Context, anyhow};
use parking_lot::RwLock;
use trommel_actors::conversation::{Conversation, Shared};
use trommel_actors::decision::{Decision, Mode};
use trommel_actors::judge::{Bench, Choice, Embeddings, Judge};
use trommel_actors::ledger::{Ledger, Metrics};
use trommel_actors::net::{Client, Network};
use trommel_actors::research::Research;
use trommel_actors::store::Store;

use crate::admin;
use crate::proxy::{self, Room};
use crate::settings::Loaded;

/// A model may take an hour over one answer, and a shutdown waits for it.
const SHUTDOWN_SECONDS: u64 = 3600;
/// Longer than clients keep an idle connection, so that they never send on one that is being closed.
const KEEP_ALIVE: std::time::Duration = std::time::Duration::from_secs(620);

/// What the whole process shares.
pub struct Service {
    settings: RwLock<Arc<Loaded>>,
    pub shared: Shared,
    pub ledger: Ledger,
    pub room: Room,
    pub network: Arc<Network>,
    /// These two serve the MCP tools, on the main thread and so apart from proxied requests.
    pub judge: Addr<Judge>,
    pub research: Addr<Research>,
}

impl Service {
    pub fn start(loaded: Loaded, store: Store) -> Arc<Self> {
        let metrics = Arc::<Metrics>::default();
        let ledger = Ledger::spawn(store.clone(), metrics.clone());
        let bench = Bench::new(&loaded.settings.judge, ledger.clone());
        let shared = Shared { store, memory: Arc::default(), metrics, bench };
        let network = loaded.network.clone();
        let judge = Judge::spawn(shared.bench.clone(), Client::new(&network));
        Arc::new(Self {
            research: Research::spawn(judge.clone(), &network, shared.metrics.clone()),
            judge,
            ledger,
            room: Room::new(loaded.settings.limits.in_flight_mib as usize * (1 << 20)),
            network,
            settings: RwLock::new(Arc::new(loaded)),
            shared,
        })
    }

    /// Fetches the embedding model in the background, if the local judge is in use and lacks it.
    pub fn fetch_model(&self) {
        let (judge, embedder) = (&self.settings().settings.judge, self.shared.bench.embedder.clone());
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
        match (self.settings().settings.judge.choose(), self.shared.bench.embedder.state()) {
            (Choice::Local, Embeddings::Ready) => "local (words and embeddings)".to_owned(),
            (Choice::Local, Embeddings::Missing) => "local (words only, until the embedding model is there)".to_owned(),
            (Choice::Local, Embeddings::Broken(why)) => format!("local (words only: {why})"),
            (remote, _) => remote.to_string(),
        }
    }

    /// The settings as they are now. If what was saved does not load, the earlier ones stay.
    pub fn settings(&self) -> Arc<Loaded> {
        let loaded = self.settings.read().clone();
        if !loaded.is_outdated() {
            return loaded;
        }
        self.reload().inspect_err(|error| self.shared.metrics.fault("settings", error)).unwrap_or(loaded)
    }

    pub fn reload(&self) -> anyhow::Result<Arc<Loaded>> {
        let mut settings = self.settings.write();
        *settings = Arc::new(settings.sources.load()?);
        self.shared.bench.wake();
        Ok(settings.clone())
    }

    /// Sets a decision's mode, everywhere or for one conversation. It blocks on the store.
    pub fn set_mode(&self, decision: Decision, mode: Option<Mode>, conversation: Option<&str>) -> anyhow::Result<()> {
        if let Some(id) = conversation.filter(|_| mode.is_some()) {
            let is_known = self.shared.store.conversation(id)?["requests"][0].is_object();
            anyhow::ensure!(is_known, "no conversation has the id {id:?}; the admin page lists them");
        }
        self.settings().set_mode(decision, mode, conversation)?;
        self.reload().map(drop)
    }
}

/// What each of the server's threads has for itself.
pub struct Worker {
    pub service: Arc<Service>,
    pub client: Client,
    pub conversation: Addr<Conversation>,
}

impl Worker {
    fn start(service: &Arc<Service>) -> Self {
        let client = Client::new(&service.network);
        let judge = Judge::spawn(service.shared.bench.clone(), client.clone());
        Self { service: service.clone(), client, conversation: Conversation::spawn(service.shared.clone(), &judge) }
    }
}

pub fn bind(address: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).map_err(|error| match error.kind() {
        std::io::ErrorKind::AddrInUse => {
            anyhow!("{address} is in use; stop the other program, or choose another port with --listen")
        }
        _ => anyhow!(
            "cannot listen on {address} ({error}); give --listen an address of this machine, such as 127.0.0.1:8750"
        ),
    })
}

/// Serves until a signal, and then until the running requests have ended.
pub async fn serve(service: Arc<Service>, listener: TcpListener) -> anyhow::Result<()> {
    start(service, listener, Signals::Stop)?.await.context("the server failed")
}

/// What a server does on SIGINT and SIGTERM.
pub enum Signals {
    Stop,
    Ignore,
}

/// A server, which runs while it is polled.
pub fn start(service: Arc<Service>, listener: TcpListener, signals: Signals) -> anyhow::Result<actix_web::dev::Server> {
    let mcp = crate::mcp::over_http(&service);
    let app = move || {
        App::new()
            .app_data(web::Data::new(Worker::start(&service)))
            .service(web::resource("/healthz").wrap(from_fn(access::anyone)).to(async || "ok\n"))
            .service(web::resource("/metrics").wrap(from_fn(access::users)).to(metrics))
            .service(web::scope("/mcp").wrap(from_fn(access::users)).service(mcp.clone().scope()))
            .service(web::scope("/admin").wrap(from_fn(access::admins)).wrap(admin::headers()).configure(admin::routes))
            .default_service(web::to(proxy::handle))
    };
    let server = HttpServer::new(app)
        .h1_allow_half_closed(false)
        .tcp_nodelay(true)
        .keep_alive(KEEP_ALIVE)
        .shutdown_timeout(SHUTDOWN_SECONDS)
        .listen(listener)?;
    Ok(match signals {
        Signals::Stop => server.run(),
        Signals::Ignore => server.disable_signals().run(),
    })
}

async fn metrics(worker: web::Data<Worker>) -> HttpResponse {
    worker.service.ledger.flush().await;
    let text = worker.service.shared.metrics.render();
    HttpResponse::Ok().content_type("text/plain; version=0.0.4; charset=utf-8").body(text)
}
