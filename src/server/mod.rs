//! The HTTP server and its routes.

pub mod peers;
pub mod running;
mod socket;

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use actix_http::HttpService;
use actix_service::{Service as _, ServiceFactoryExt, fn_service, map_config};
use actix_web::dev::{AppConfig, Server};
use actix_web::middleware::from_fn;
use actix_web::{App, HttpResponse, web};
use anyhow::anyhow;
use tokio::net::TcpStream;

use self::peers::Peer;
use self::socket::Socket;
use crate::access::{self, Audience, sign_in};
use crate::quota_readings;
use crate::report::{AccountLogs, quota};
use crate::service::spending::PATIENCE;
use crate::service::{ServerThread, Service};
use crate::{admin, proxy};
use trommel_actors::ledger::render_limits;
use trommel_core::time::Timestamp;

/// A model may take an hour over one answer, and a shutdown waits for it.
const SHUTDOWN_SECONDS: u64 = 3600;
/// Longer than clients keep an idle connection, so that they never send on one that is being closed.
const KEEP_ALIVE: Duration = Duration::from_secs(620);
/// How long a client that was refused may go on sending, so that it reads the answer and not a reset.
const LINGER: Duration = Duration::from_secs(1);
/// Connections that wait to be accepted. The usual 128 is too few when a team reconnects after a restart.
const BACKLOG: i32 = 4096;
/// Between tries to write what a server leaves in the data directory.
const RETRY: Duration = Duration::from_secs(1);

/// `flag` is the one with which the user chooses the address.
pub fn bind(address: &str, flag: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).map_err(|error| match error.kind() {
        std::io::ErrorKind::AddrInUse => {
            anyhow!("{address} is in use; stop the other program, or choose another port with {flag}")
        }
        _ => anyhow!(
            "cannot listen on {address} ({error}); give {flag} an address of this machine, such as 127.0.0.1:8750"
        ),
    })
}

/// Runs `write` now, and again until it gives something, which is kept for as long as the process lives. Agents depend
/// on the server, so a full disk must not stop it from starting.
pub fn insist<T: 'static>(service: &Arc<Service>, write: impl Fn(&Service) -> anyhow::Result<Option<T>> + 'static) {
    let service = service.clone();
    let attempt = move || {
        write(&service).unwrap_or_else(|error| {
            let data = service.settings().data_dir.display().to_string();
            let why = format!("commands may not reach this server until it can write to {data}: {error:#}");
            service.shared.metrics.fault("data_dir", &why);
            None
        })
    };
    let mut kept = attempt();
    actix::spawn(async move {
        while kept.is_none() {
            tokio::time::sleep(RETRY).await;
            kept = attempt();
        }
        std::future::pending::<()>().await;
    });
}

/// What a server does on SIGINT and SIGTERM.
pub enum Signals {
    Stop,
    Ignore,
}

/// A server, which runs while it is polled. When it is stopped, it ends once the running requests have.
pub fn start(service: Arc<Service>, listener: TcpListener, signals: Signals) -> anyhow::Result<Server> {
    service.settings().check_server(listener.local_addr()?)?;
    let peer = Peer::new(listener.local_addr()?);
    insist(&service, |service| service.ensure_token().map(Some));
    let listed = peer.clone();
    insist(&service, move |service| listed.register(&service.settings().data_dir).map(Some));
    let mcp = crate::mcp::over_http(&service);
    actix::spawn(service.people.clone().watch(service.shared.metrics.clone()));
    let logs = web::Data::new(AccountLogs::default());
    actix::spawn(logs.clone().into_inner().upkeep(service.clone()));
    let app = move || {
        let user_header = service.settings().settings.access.user_header.clone();
        let only = |audience| from_fn(move |request, next| access::guard(audience, request, next));
        App::new()
            .wrap_fn(move |mut request, routes| {
                access::take_user_header(&user_header, &mut request);
                sign_in::admit(&mut request);
                routes.call(request)
            })
            .app_data(web::Data::new(ServerThread::start(&service)))
            .app_data(web::Data::new(peer.clone()))
            .app_data(logs.clone())
            .service(web::resource(peers::ROUTE).wrap(only(Audience::Anyone)).get(peers::answer))
            .service(web::resource(peers::RUN_ROUTE).wrap(only(Audience::Anyone)).post(peers::progress))
            .service(
                web::resource(sign_in::ROUTE)
                    .wrap(only(Audience::Anyone))
                    .wrap(admin::headers())
                    .get(sign_in::exchange),
            )
            .service(web::resource(sign_in::SIGN_OUT).wrap(only(Audience::Anyone)).post(sign_in::sign_out))
            .service(web::resource(sign_in::SIGNED_OUT).wrap(admin::headers()).to(sign_in::signed_out))
            .service(web::resource("/healthz").wrap(only(Audience::Anyone)).to(async || "ok\n"))
            .service(web::resource("/metrics").wrap(only(Audience::Monitors)).to(metrics))
            .service(web::scope("/mcp").wrap(only(Audience::Users)).service(mcp.clone().scope()))
            .service(
                web::scope("/admin")
                    .wrap(from_fn(admin::name_viewer))
                    .wrap(from_fn(|request, next| access::guard(Audience::Viewers, request, next)))
                    .wrap(admin::headers())
                    .configure(admin::routes),
            )
            .default_service(web::to(proxy::handle))
    };
    socket2::SockRef::from(&listener).listen(BACKLOG)?;
    let server = Server::build().shutdown_timeout(SHUTDOWN_SECONDS);
    let stopping = server.graceful_shutdown_signal();
    let server = server.listen("trommel", listener, move || {
        let stopping = stopping.clone();
        let http = HttpService::build()
            .graceful_shutdown_signal(move || {
                let stopping = stopping.clone();
                async move { stopping.notified().await }
            })
            .h1_allow_half_closed(false)
            .keep_alive(KEEP_ALIVE)
            .client_disconnect_timeout(LINGER)
            .h1(map_config(app(), |()| AppConfig::default()));
        let accept = async |stream: TcpStream| {
            let peer = stream.peer_addr().ok();
            Ok((Socket::new(stream), peer))
        };
        fn_service(accept).and_then(http)
    })?;
    Ok(if let Signals::Stop = signals { server } else { server.disable_signals() }.run())
}

async fn metrics(thread: web::Data<ServerThread>) -> HttpResponse {
    thread.service.shared.ledger.flush().await;
    let limits = limit_metrics(&thread.service).await;
    let text = thread.service.shared.metrics.render() + &limits;
    HttpResponse::Ok().content_type("text/plain; version=0.0.4; charset=utf-8").body(text)
}

/// The quota and the budgets. What cannot be read is left out.
async fn limit_metrics(service: &Service) -> String {
    let (loaded, now) = (service.settings(), Timestamp::now());
    let budget = service.spending.budget(service, None, Duration::ZERO).await;
    let read = service.shared.store.ask(move |store| {
        let own = quota_readings::remembered(&loaded.data_dir);
        quota::windows(Some(store), own, [Some(now), None], now)
    });
    let quota = tokio::time::timeout(PATIENCE, read).await.ok().and_then(Result::ok);
    render_limits(&quota.unwrap_or_default(), &budget)
}
