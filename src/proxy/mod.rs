//! The proxy route. A request is routed, received, parsed, identified, planned, spliced, delivered, relayed and booked.

mod body;
mod deliver;
mod edit;
mod exchange;
mod identify;
mod ping;
mod refusal;
mod relay;
mod route;
mod tap;
pub mod upstreams;
mod workspace;

use std::time::Instant;

use actix_web::http::Method;
use actix_web::{HttpRequest, HttpResponse, web};
use bytes::Bytes;
use trommel_actors::planner::Pending;
use trommel_core::conversation::Kind;

use self::deliver::deliver;
use self::edit::Editable;
use self::exchange::Exchange;
use self::refusal::Refusal;
use self::relay::{Call, Outgoing};
use crate::service::ServerThread;
use crate::wire::{Endpoint, Format};

/// Scanning JSON is this many times quicker than a rule is at reading text.
const SCAN_SPEEDUP: usize = 32;

pub async fn handle(request: HttpRequest, payload: web::Payload, thread: web::Data<ServerThread>) -> HttpResponse {
    let endpoint = Endpoint::at(request.path()).filter(|_| request.method() == Method::POST);
    let mut exchange = Exchange::begin(&thread.service, endpoint);
    match forward(&request, payload, &thread, endpoint, &mut exchange).await {
        Ok(answer) => {
            exchange.note_unread(&request);
            exchange.learn_past().await;
            relay::respond(answer, exchange)
        }
        Err(refusal) => {
            exchange.refused(&refusal);
            let likely = Format::of_client(|name| request.headers().contains_key(name));
            refusal.respond(endpoint.map_or(likely, |endpoint| endpoint.format))
        }
    }
}

async fn forward(
    request: &HttpRequest,
    payload: web::Payload,
    thread: &ServerThread,
    endpoint: Option<Endpoint>,
    exchange: &mut Exchange,
) -> Result<relay::Answer, Refusal> {
    let (loaded, headers) = (&thread.service.settings(), request.headers());
    let mut target = route::route(request, &thread.service, loaded, exchange).await?;

    let (limit, mut reservation) =
        (loaded.settings.limits.body_mib as usize * (1 << 20), thread.service.memory.reserve());
    let received = body::read(headers, payload, limit, &mut reservation).await?;
    if let Some(Endpoint { format, .. }) = endpoint.filter(|endpoint| endpoint.is_billed())
        && let Some(limit) = thread.service.spending.stop(&thread.service, &exchange.facts.user).await
    {
        return Err(Refusal::of_budget(&limit, format));
    }
    let is_bound = endpoint.is_some() && workspace::is_bound(&loaded.settings, &target, headers);
    if is_bound {
        Box::pin(workspace::follow(&thread.client, &mut target, headers)).await?;
    }
    let arrived = Instant::now();
    let decoded = match endpoint {
        Some(_) => body::decode(headers, received.clone(), limit, &mut reservation).await?,
        None => None,
    };

    let (call, received) =
        (Call { thread, loaded, request, target: &target }, Outgoing::as_received(received, reservation));
    let (outgoing, unconfirmed) = match endpoint.zip(decoded) {
        Some((endpoint, decoded)) => rewrite(&call, endpoint, received, decoded, exchange).await?,
        None => (received, None),
    };
    thread.service.shared.metrics.added_latency(arrived.elapsed());
    let answer = match unconfirmed {
        Some((editable, pending)) => Box::pin(deliver(&call, editable, outgoing, pending, exchange)).await?,
        None => call.send(outgoing).await?,
    };
    if is_bound {
        workspace::check_answer(answer.status())?;
    }
    Ok(answer)
}

/// The body to send. If it has edits that the provider has yet to accept, they come with it.
async fn rewrite(
    call: &Call<'_>,
    endpoint: Endpoint,
    received: Outgoing,
    decoded: Bytes,
    exchange: &mut Exchange,
) -> Result<(Outgoing, Option<(Editable, Pending)>), Refusal> {
    let _turn = call.thread.service.memory.turn_to_plan(decoded.len()).await;
    let Some(parsed) = identify::parse(call, endpoint, &decoded, exchange).await else { return Ok((received, None)) };
    let (format, kind, can_ping) = (endpoint.format, parsed.shape.kind, parsed.can_ping);
    let request = identify::identify(call, endpoint, parsed, exchange).await;
    if kind == Kind::HeldNext && format.has_threads && endpoint.generates {
        identify::refuse_thread(&request, exchange)?;
    }
    let (planned, pending) = call.thread.planner.plan(&request).await.map_err(Refusal::busy)?;
    let editable = Editable { format, received, decoded, request, can_ping, is_held: kind == Kind::HeldNext };
    Ok((editable.splice(planned, call, exchange), pending.map(|pending| (editable, pending))))
}
