//! Holds a request, with its key, so that its conversation can send it again to keep the cache warm.

use std::sync::Arc;
use std::time::Duration;

use actix_web::http::header::HeaderMap;
use actix_web::http::{Method, StatusCode};
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use trommel_actors::conversation::{PingPermit, PingSettings, Pinger};
use trommel_actors::isolation::isolated;
use trommel_core::billing::Usage;
use trommel_core::budget::Action;
use trommel_core::decision::{Decision, Mode};
use trommel_core::history::Key;
use trommel_core::secret::Secret;
use trommel_io::net::{Client, Network};
use trommel_io::store::{self, TOKEN_PREFIX, User};

use super::exchange::booked_status;
use super::relay::{self, Call};
use super::tap::Tap;
use super::upstreams::{Target, client_keys};
use crate::service::Service;
use crate::service::memory::Reservation;
use crate::service::spending;
use crate::wire::Format;

const PATIENCE: Duration = Duration::from_secs(60);

/// What a conversation needs to keep this request's cache warm, if it may. `edited` is what is sent in place of `body`.
pub fn permit(
    call: &Call<'_>,
    mode: Mode,
    format: Format,
    body: &Bytes,
    edited: Option<&[Bytes]>,
) -> Option<PingPermit> {
    let (service, target, headers) = (&call.thread.service, call.target, call.request.headers());
    let pinger: Option<Arc<dyn Pinger>> = match mode {
        Mode::Off => return None,
        _ if !has_api_key(headers) => return None,
        Mode::Observe => None,
        Mode::Active => {
            let pieces = edited.unwrap_or(std::slice::from_ref(body));
            // The pieces keep the whole of the client's body alive.
            let added = pieces.iter().filter(|piece| !body.as_ptr_range().contains(&piece.as_ptr()));
            let Some(room) = service.ping_memory.reserve_exactly(body.len() + added.map(Bytes::len).sum::<usize>())
            else {
                service.shared.metrics.ping("no_memory");
                return None;
            };
            let headers = relay::passed_on(headers, true).map(|(name, value)| (name.clone(), value.clone())).collect();
            let (network, target) = (service.network.clone(), target.clone());
            Some(Arc::new(HeldRequest { format, network, target, headers, body: pieces.to_vec(), _room: room }))
        }
    };
    Some(PingPermit { settings: service.clone(), pinger, token: personal_token(service, headers) })
}

/// The hash of the personal token with which a request came, if it came with one.
fn personal_token(service: &Service, headers: &HeaderMap) -> Option<Key> {
    let token = headers.get("x-trommel-token")?.to_str().ok()?.split_whitespace().last()?;
    let access = &service.settings().settings.access;
    let is_shared =
        [&access.user_token, &access.admin_token, &access.gateway_token].map(Secret::get).contains(&Some(token));
    (token.starts_with(TOKEN_PREFIX) && !is_shared).then(|| User::hash(token))
}

/// A subscription is not billed by the token, and its login is for the harness's own requests. Logins come as bearer
/// tokens of many shapes, so such a token counts only if it has the shape of a key.
fn has_api_key(headers: &HeaderMap) -> bool {
    let is_login = |key: &str| ["sk-ant-oat", "sk-ant-sid", "eyJ"].iter().any(|start| key.starts_with(start));
    let is_named_key = |key: &str| headers.get("x-api-key").is_some_and(|named| named == key);
    let is_key = |key: &str| (key.starts_with("sk-") || is_named_key(key)) && !is_login(key);
    let asks_for_oauth =
        headers.get_all("anthropic-beta").any(|betas| betas.to_str().is_ok_and(|it| it.contains("oauth")));
    client_keys(headers).next().is_some() && client_keys(headers).all(is_key) && !asks_for_oauth
}

impl PingSettings for Service {
    fn mode(&self, conversation: &str) -> Mode {
        self.settings().policy.mode(Decision::KeepWarm, conversation)
    }

    fn daily_dollars(&self) -> f64 {
        self.settings().settings.keep_warm.daily_dollars
    }

    fn is_over_budget(&self, person: Option<&str>) -> store::Result<bool> {
        let settings = self.settings().settings.budget;
        Ok(settings.action == Action::Stop
            && spending::budget(&self.shared.store, &settings, person)?.reached(person).is_some())
    }
}

struct HeldRequest {
    format: Format,
    network: Arc<Network>,
    target: Target,
    headers: HeaderMap,
    body: Vec<Bytes>,
    _room: Reservation,
}

impl Pinger for HeldRequest {
    fn ping(&self) -> LocalBoxFuture<'static, (u16, Option<Usage>)> {
        // There is no second try, so it takes no connection that may have gone stale in a pool.
        let mut request = Client::new(&self.network).request_path(Method::POST, &self.target.origin, &self.target.path);
        self.headers.iter().for_each(|(name, value)| request.headers_mut().append(name.clone(), value.clone()));
        let answer = tokio::time::timeout(PATIENCE, send(request, self.format, self.body.clone()));
        answer.map(|answer| answer.ok().flatten().unwrap_or((StatusCode::BAD_GATEWAY.as_u16(), None))).boxed_local()
    }
}

async fn send(request: awc::ClientRequest, format: Format, pieces: Vec<Bytes>) -> Option<(u16, Option<Usage>)> {
    let size = pieces.iter().map(Bytes::len).sum::<usize>();
    let rewrite = move || (format.without_output)(&pieces.concat().into()).map(|pieces| pieces.concat());
    let mut answer = request.send_body(isolated(size / super::SCAN_SPEEDUP, rewrite).await.ok()??).await.ok()?;
    let mut tap = Tap::new(format, answer.headers(), false)?;
    tap.read(&answer.body().await.ok()?).ok()?;
    let reply = tap.finish();
    Some((booked_status(answer.status().as_u16(), &reply), reply.usage))
}
