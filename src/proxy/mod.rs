//! The proxy route: recognise, parse, rewrite, forward, relay, record.

mod body;
mod deliver;
mod edit;
mod exchange;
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

use self::deliver::deliver;
use self::edit::Editable;
use self::exchange::Exchange;
use self::refusal::Refusal;
use self::relay::{Call, Outgoing};
use self::route::Sender;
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
            let likely =
                if request.headers().contains_key("anthropic-version") { Format::Messages } else { Format::Chat };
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
    let loaded = thread.service.settings();
    let mut sender = Sender::default();
    let routed = route::route(request, &thread.service, &loaded, &mut sender).await;
    (exchange.facts.user, exchange.run_totals) = (sender.person.unwrap_or_default(), sender.run_totals);
    let mut target = routed?;
    exchange.facts.host = target.origin.host_str().unwrap_or_default().to_owned();
    let limit = loaded.settings.limits.body_mib as usize * (1 << 20);
    let mut reservation = thread.service.budget.reserve();
    let received = body::read(request.headers(), payload, limit, &mut reservation).await?;
    let is_bound = endpoint.is_some() && workspace::is_bound(&loaded.settings, &target, request.headers());
    if is_bound {
        Box::pin(workspace::follow(&thread.client, &mut target, request.headers())).await?;
    }
    let arrived = Instant::now();
    let decoded = match endpoint {
        Some(_) => body::decode(request.headers(), received.clone(), limit, &mut reservation).await?,
        None => None,
    };
    let (call, mut outgoing) =
        (Call { client: &thread.client, request, target: &target }, Outgoing::as_received(received, reservation));
    let mut unconfirmed = None;
    if let Some((endpoint, decoded)) = endpoint.zip(decoded) {
        let _turn = thread.service.budget.turn_to_plan(decoded.len()).await;
        let body = (outgoing.clone(), decoded);
        if let Some(editable) = Editable::read(&call, body, endpoint, &loaded, thread, exchange).await? {
            let (planned, pending) = editable.plan().await?;
            outgoing = editable.outgoing(planned, exchange);
            unconfirmed = pending.map(|pending| (editable, pending));
        }
    }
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
