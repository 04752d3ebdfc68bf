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
use trommel_actors::ledger::Ledger;
use trommel_actors::net::{Client, Network};
use trommel_actors::store::Store;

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
}

impl Service {
    pub fn start(loaded: Loaded, store: Store) -> Arc<Self> {
        let shared = Shared { store, memory: Arc::default(), metrics: Arc::default() };
        Arc::new(Self {
            ledger: Ledger::spawn(shared.store.clone(), shared.metrics.clone()),
            room: Room::new(loaded.settings.limits.in_flight_mib as usize * (1 << 20)),
            network: Arc::default(),
            settings: RwLock::new(Arc::new(loaded)),
            shared,
        })
    }

    pub fn settings(&self) -> Arc<Loaded> {
        self.settings.read().clone()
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
        Self {
            service: service.clone(),
            client: Client::new(&service.network),
            conversation: Conversation::spawn(service.shared.clone()),
        }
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
    let ledger = service.ledger.clone();
    let app = move || {
        App::new()
            .app_data(web::Data::new(Worker::start(&service)))
            .service(web::resource("/healthz").wrap(from_fn(access::anyone)).to(async || "ok\n"))
            .service(web::resource("/metrics").wrap(from_fn(access::users)).to(metrics))
            .default_service(web::to(proxy::handle))
    };
    let server = HttpServer::new(app)
        .h1_allow_half_closed(false)
        .tcp_nodelay(true)
        .keep_alive(KEEP_ALIVE)
        .shutdown_timeout(SHUTDOWN_SECONDS)
        .listen(listener)?;
    server.run().await.context("the server failed")?;
    ledger.flush().await;
    Ok(())
}

async fn metrics(worker: web::Data<Worker>) -> HttpResponse {
    worker.service.ledger.flush().await;
    let text = worker.service.shared.metrics.render();
    HttpResponse::Ok().content_type("text/plain; version=0.0.4; charset=utf-8").body(text)
}
