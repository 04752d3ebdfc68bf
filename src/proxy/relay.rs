//! Sends a request upstream, and passes the response back as it arrives.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use actix_web::body::{BodySize, MessageBody};
use actix_web::error::PayloadError;
use actix_web::http::StatusCode;
use actix_web::http::header::{self, HeaderMap, HeaderName};
use actix_web::{HttpRequest, HttpResponse};
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use trommel_core::conversation::Failure;
use trommel_io::net::{Client, StaleConnection};

use super::exchange::Exchange;
use super::refusal::{BUDGET_HEADER, Refusal};
use super::tap::Tap;
use super::upstreams::Target;
use super::workspace::ROUTING_HEADER;
use crate::service::ServerThread;
use crate::service::memory::Reservation;
use crate::settings::Loaded;
use crate::wire::Format;

/// The body goes to awc in pieces of this size, because it copies each into a buffer that lives as long as the response.
const PIECE_BYTES: usize = 64 * 1024;
/// How long a body is kept for a second try. A connection that went stale in the pool fails at once. One that fails
/// later had reached a model, which may bill the request.
const RETRY_WINDOW: Duration = Duration::from_secs(5);
const HOP_BY_HOP: [&str; 10] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "proxy-authorization",
    "proxy-authenticate",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "content-length",
];
/// A reply's head waits at most this long for its first bytes, which may show that it is no success after all.
const FIRST_BYTES_WAIT: Duration = Duration::from_millis(500);

/// A client's request, and where it is to go.
pub struct Call<'a> {
    pub thread: &'a ServerThread,
    pub loaded: &'a Loaded,
    pub request: &'a HttpRequest,
    pub target: &'a Target,
}

/// A body, whose room in the budget is free again once its last copy has gone.
#[derive(Clone)]
pub struct Outgoing {
    pub body: Vec<Bytes>,
    /// A rewritten body is not compressed, whatever the client's was.
    is_rewritten: bool,
    reservation: Rc<Reservation>,
}

impl Outgoing {
    pub fn as_received(body: Bytes, reservation: Reservation) -> Self {
        Self { body: vec![body], is_rewritten: false, reservation: Rc::new(reservation) }
    }

    pub fn rewritten(&self, body: Vec<Bytes>) -> Self {
        Self { body, is_rewritten: true, reservation: self.reservation.clone() }
    }
}

pub struct Answer {
    response: awc::ClientResponse,
    /// What the body gave first, if that has been looked at.
    first: Option<Option<Result<Bytes, PayloadError>>>,
}

impl Answer {
    pub fn status(&self) -> StatusCode {
        self.response.status()
    }

    /// `None` if a successful reply has begun. A gateway may send a 200 before it has heard from the provider.
    pub async fn failure(&mut self, format: Format) -> Option<Failure> {
        if self.response.headers().contains_key(BUDGET_HEADER) {
            return Some(Failure::Other);
        }
        if !self.status().is_success() {
            return Some(Failure::of_status(self.status().as_u16()));
        }
        self.first = tokio::time::timeout(FIRST_BYTES_WAIT, self.response.next()).await.ok();
        let Ok(first) = self.first.as_ref()?.as_ref()? else { return Some(Failure::Other) };
        let mut tap = Tap::new(format, self.response.headers(), false)?;
        tap.read(first).ok()?;
        let reply = tap.finish();
        reply.failure.filter(|_| reply.is_only_failure())
    }
}

impl Call<'_> {
    pub async fn send(&self, Outgoing { body, is_rewritten, reservation }: Outgoing) -> Result<Answer, Refusal> {
        let Self { thread: ServerThread { client, .. }, request, target, .. } = *self;
        let attempt = |client: &Client, body: Upload| {
            let mut upstream = client.request_path(request.method().clone(), &target.origin, &target.path);
            for (name, value) in passed_on(request.headers(), is_rewritten) {
                upstream.headers_mut().append(name.clone(), value.clone());
            }
            if let Some(routing) = &target.routing {
                upstream.headers_mut().insert(HeaderName::from_static(ROUTING_HEADER), routing.clone());
            }
            let has_body =
                request.headers().contains_key(header::CONTENT_LENGTH) || !body.rest.iter().all(Bytes::is_empty);
            if has_body { upstream.send_body(body) } else { upstream.send() }
        };
        let spare = Upload { rest: body.into(), reservation: Some(reservation) };
        let mut first = pin!(attempt(client, spare.clone()));
        let sent = match tokio::time::timeout(RETRY_WINDOW, &mut first).await {
            Ok(Err(error)) if StaleConnection::caused(&error) => attempt(&client.with_new_pool(), spare).await,
            Ok(sent) => sent,
            Err(_) => {
                drop(spare);
                first.await
            }
        };
        sent.map(|response| Answer { response, first: None }).map_err(|error| {
            let message = format!("trommel could not reach {}: {error}", target.origin.origin().ascii_serialization());
            Refusal::new(StatusCode::BAD_GATEWAY, message)
        })
    }
}

/// The client's headers that go upstream.
pub fn passed_on(headers: &HeaderMap, is_rewritten: bool) -> impl Iterator<Item = (&HeaderName, &header::HeaderValue)> {
    end_to_end(headers).filter(move |(name, _)| is_passed_on(name, is_rewritten))
}

fn is_passed_on(name: &HeaderName, is_rewritten: bool) -> bool {
    let is_outdated = is_rewritten && ["content-encoding", "content-md5", "content-digest"].contains(&name.as_str());
    !is_outdated && name != header::HOST && name != header::EXPECT && !name.as_str().starts_with("x-trommel-")
}

fn end_to_end(headers: &HeaderMap) -> impl Iterator<Item = (&HeaderName, &header::HeaderValue)> {
    let named =
        headers.get_all(header::CONNECTION).filter_map(|names| names.to_str().ok()).flat_map(|names| names.split(','));
    let named: Vec<_> = named.map(str::trim).collect();
    let is_named = move |name: &str| named.iter().any(|own| own.eq_ignore_ascii_case(name));
    headers.iter().filter(move |(name, _)| !HOP_BY_HOP.contains(&name.as_str()) && !is_named(name.as_str()))
}

/// A body that frees its memory and its reservation once it is sent, and not when the model has answered.
#[derive(Clone)]
struct Upload {
    rest: VecDeque<Bytes>,
    reservation: Option<Rc<Reservation>>,
}

impl MessageBody for Upload {
    type Error = Infallible;

    fn size(&self) -> BodySize {
        BodySize::Sized(self.rest.iter().map(|piece| piece.len() as u64).sum())
    }

    fn poll_next(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Result<Bytes, Infallible>>> {
        if let Some(long) = self.rest.front_mut().filter(|piece| piece.len() >= PIECE_BYTES) {
            return Poll::Ready(Some(Ok(long.split_to(PIECE_BYTES))));
        }
        // awc would make a system call for each of many short pieces.
        let mut joined = Vec::with_capacity(PIECE_BYTES);
        while let Some(mut piece) = self.rest.pop_front() {
            joined.extend_from_slice(&piece.split_to(piece.len().min(PIECE_BYTES - joined.len())));
            if !piece.is_empty() {
                self.rest.push_front(piece);
                break;
            }
        }
        if joined.is_empty() {
            self.reservation = None;
            return Poll::Ready(None);
        }
        Poll::Ready(Some(Ok(joined.into())))
    }
}

pub fn respond(Answer { response: answer, first }: Answer, mut exchange: Exchange) -> HttpResponse {
    exchange.answered(answer.status(), answer.headers());
    let mut response = HttpResponse::build(answer.status());
    for (name, value) in end_to_end(answer.headers()) {
        response.append_header((name.clone(), value.clone()));
    }
    let is_chunked = answer.headers().contains_key(header::TRANSFER_ENCODING);
    let length = answer.headers().get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    let size = match answer.status() {
        // The server would end even these with a last chunk, which the client takes for its next response.
        StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED => BodySize::None,
        _ => length.filter(|_| !is_chunked).map_or(BodySize::Stream, BodySize::Sized),
    };
    response.body(Download { answer, first, size, failure: None, exchange })
}

/// The response's body. Dropping it, as the server does when the client hangs up, closes the upstream's connection.
struct Download {
    answer: awc::ClientResponse,
    first: Option<Option<Result<Bytes, PayloadError>>>,
    size: BodySize,
    failure: Option<PayloadError>,
    exchange: Exchange,
}

impl MessageBody for Download {
    type Error = PayloadError;

    fn size(&self) -> BodySize {
        self.size
    }

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Bytes, PayloadError>>> {
        if let Some(failure) = self.failure.take() {
            return Poll::Ready(Some(Err(failure)));
        }
        let next = match self.first.take() {
            Some(first) => first,
            None => ready!(Pin::new(&mut self.answer).poll_next(context)),
        };
        match next {
            Some(Ok(chunk)) => {
                self.exchange.read_along(&chunk);
                Poll::Ready(Some(Ok(chunk)))
            }
            // The server discards what it has buffered when a body fails, so it gets a turn to send that first.
            Some(Err(failure)) => {
                self.exchange.fault("upstream_broke_off", &failure);
                self.failure = Some(failure);
                context.waker().wake_by_ref();
                Poll::Pending
            }
            None => Poll::Ready(None),
        }
    }
}
