//! The proxy route: recognise, parse, rewrite, forward, relay, record.

mod body;
pub mod budget;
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
use bytes::Bytes;
use trommel_actors::isolation::isolated;
use trommel_actors::planner::{Purpose, Request};
use trommel_core::conversation::{Clues, Group, Kind, Snapshot};
use trommel_core::decision::{Decision, Mode};
use trommel_core::secret::Secret;
use trommel_core::time::Timestamp;

use self::exchange::Exchange;
use self::refusal::Refusal;
use self::relay::Outgoing;
use self::route::Sender;
use self::upstreams::Target;
use crate::service::ServerThread;
use crate::settings::Loaded;
use crate::wire::{self, Endpoint, Format, Parsed};

/// With this header, a request's new results go whole.
const SKIP: &str = "x-trommel-skip";
/// The decisions that need the whole history in each request.
const SHORTENING: [Decision; 5] =
    [Decision::Admission, Decision::TestLog, Decision::Forgetting, Decision::Disclosure, Decision::Tools];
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
    (exchange.facts.user, exchange.tally) = (sender.person.unwrap_or_default(), sender.tally);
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

    let mut outgoing = Outgoing { body: vec![received.clone()], is_rewritten: false };
    if let Some(endpoint) = endpoint
        && let Some(decoded) = body::decode(request.headers(), received, limit, &mut reservation).await?
        && let Some(body) = rewrite(request, decoded, endpoint, &target, &loaded, thread, exchange).await?
    {
        outgoing = Outgoing { body, is_rewritten: true };
    }
    thread.service.shared.metrics.added_latency(arrived.elapsed());
    let answer = relay::send(&thread.client, request, &target, outgoing, reservation).await?;
    if is_bound {
        workspace::check_answer(answer.status())?;
    }
    Ok(answer)
}

/// The body with its edits, or `None` if it is to go as it came.
async fn rewrite(
    request: &HttpRequest,
    body: Bytes,
    endpoint: Endpoint,
    target: &Target,
    loaded: &Loaded,
    thread: &ServerThread,
    exchange: &mut Exchange,
) -> Result<Option<Vec<Bytes>>, Refusal> {
    let _turn = thread.service.budget.turn_to_plan(body.len()).await;
    let (headers, model) = (request.headers(), endpoint.model(request.path()));
    let (source, tools) = (body.clone(), loaded.policy.tools.clone());
    let parsed = isolated(body.len() / SCAN_SPEEDUP, move || endpoint.format.parse(model, &source, &tools)).await;
    let parsed = parsed.inspect_err(|panicked| exchange.fault("rule_panic", panicked));
    let Ok(Some(Parsed { history, mut shape, digest, long_cache, can_ping })) = parsed else { return Ok(None) };

    let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let is_skipped = text(SKIP).is_some_and(|value| !["0", "false"].contains(&value));
    let is_thread = shape.kind == Kind::HeldStep && endpoint.format == Format::Messages && endpoint.generates;
    if is_thread && !is_skipped && SHORTENING.iter().any(|decision| loaded.policy.modes.of(*decision) == Mode::Active) {
        return Err(Refusal::of_thread());
    }
    if endpoint.compacts {
        shape.kind = Kind::Compaction;
    }
    let user = Some(exchange.facts.user.clone()).filter(|name| !name.is_empty());
    let clues = Clues::read(text, user, &history, &shape, &loaded.harnesses);
    let (host, now) = (target.origin.host_str().unwrap_or_default().to_owned(), Timestamp::now());
    let keys: Vec<_> = upstreams::client_keys(headers).map(Secret::new).collect();
    // A request that only counts tokens joins no conversation.
    let identity = if endpoint.generates || endpoint.compacts {
        exchange.facts.prefix = thread.service.conversations.prefix(&history, &digest, &loaded.harnesses);
        let (turns, model, opening) = (history.turns, history.model.clone(), clues.opening);
        let step =
            Snapshot { at: now, turns, host: host.clone(), model, long_cache, opening, digest, ..Snapshot::default() };
        let first_words = || {
            let secrets = loaded.settings.store.first_words.then(|| [&keys[..], &loaded.policy.secrets].concat())?;
            loaded.harnesses.first_words(&history, &secrets)
        };
        let visit = thread.service.conversations.join(&clues, step, loaded.settings.experiment, first_words).await;
        Some(exchange.joined(visit, &clues, &history))
    } else {
        None
    };
    let is_control = identity.as_ref().is_some_and(|identity| identity.group == Some(Group::Control));
    exchange.facts.reason = is_control.then_some("control_group").or(is_skipped.then_some("skip_header"));
    let purpose = match exchange.facts.reason {
        _ if !endpoint.generates || clues.is_read_only => Purpose::Inspect,
        Some(_) => Purpose::Skip,
        None => Purpose::Generate,
    };
    let asked = thread.planner.plan(Request {
        history: history.into(),
        purpose,
        policy: loaded.policy.clone(),
        host,
        conversation: identity.map(|identity| identity.id.clone()).unwrap_or_default(),
        takes_marker: clues.kind != Kind::Side
            && (endpoint.format == Format::Messages || target.is_openrouter(&loaded.settings)),
        first_turn: clues.first_turn,
        user: clues.user,
        session: clues.session,
        keys,
        long_cache,
        now,
    });
    let plan = asked.await.map_err(Refusal::busy)?;
    exchange.report = Some(plan.report);
    let edited = (!plan.edits.is_empty()).then(|| wire::splice(&body, plan.edits));
    if let Some(visit) =
        exchange.visit.as_mut().filter(|visit| can_ping && purpose == Purpose::Generate && visit.is_step())
    {
        let mode = loaded.policy.mode(Decision::KeepWarm, &visit.identity.id);
        visit.offer = ping::offer(&thread.service, mode, target, headers, &body, edited.as_deref());
    }
    Ok(edited)
}
