//! Reads a request, takes it into its conversation, and says what the planner is to do with it.

use actix_web::http::header::HeaderMap;
use bytes::Bytes;
use trommel_actors::isolation::isolated;
use trommel_actors::planner::{Purpose, Request};
use trommel_core::conversation::{Clues, Group, Kind, Role, Snapshot};
use trommel_core::decision::{Decision, Mode};
use trommel_core::history::Key;
use trommel_core::models::plain_name;
use trommel_core::reason::Reason;
use trommel_core::secret::Secret;
use trommel_core::time::Timestamp;

use super::exchange::Exchange;
use super::refusal::Refusal;
use super::relay::Call;
use super::{SCAN_SPEEDUP, upstreams};
use crate::wire::{Endpoint, Parsed};

/// With this header, a request's new results go whole.
const SKIP: &str = "x-trommel-skip";

/// `None` for a request that is to go as it came.
pub async fn parse(call: &Call<'_>, endpoint: Endpoint, body: &Bytes, exchange: &Exchange) -> Option<Parsed> {
    let (model, source, tools) = (endpoint.model(call.request.path()), body.clone(), call.loaded.policy.tools.clone());
    let mut parsed = isolated(body.len() / SCAN_SPEEDUP, move || endpoint.format.parse(model, &source, &tools))
        .await
        .inspect_err(|panicked| exchange.fault("rule_panic", panicked))
        .ok()??;
    if endpoint.compacts {
        parsed.shape.kind = Kind::Compaction;
    }
    Some(parsed)
}

pub async fn identify(call: &Call<'_>, endpoint: Endpoint, parsed: Parsed, exchange: &mut Exchange) -> Request {
    let Parsed { history, shape, digest, head, long_cache, tier, .. } = parsed;
    exchange.asked_tier = tier;
    let (&Call { target, loaded, thread, .. }, headers, now) = (call, call.request.headers(), Timestamp::now());
    let user = Some(exchange.facts.user.clone()).filter(|name| !name.is_empty());
    let clues = Clues::read(|name| text(headers, name), user, &history, &shape, &loaded.harnesses);
    let (host, keys) = (exchange.facts.host.clone(), Vec::from_iter(upstreams::client_keys(headers).map(Secret::new)));

    let head = head
        .filter(|_| endpoint.is_billed())
        .map(|head| Key::of([host.as_bytes(), plain_name(&history.model).as_bytes(), &head.to_le_bytes()]));
    // A request that only counts tokens joins no conversation.
    if endpoint.is_billed() {
        let conversations = &thread.service.conversations;
        exchange.facts.prefix = conversations.prefix(&history, &digest, &loaded.harnesses);
        let (turns, model, opening, host) = (history.turns, history.model.clone(), clues.opening, host.clone());
        let snapshot = Snapshot { at: now, turns, host, model, long_cache, opening, digest, ..Snapshot::default() };
        // A side call quotes the prompt of a conversation that may be deleted without it.
        let keeps_words = loaded.settings.store.first_words && clues.kind != Kind::Side;
        let first_words = || {
            let secrets = keeps_words.then(|| [&keys[..], &loaded.policy.secrets].concat())?;
            loaded.harnesses.first_words(&history, &secrets)
        };
        let visit = conversations.join(&clues, snapshot, loaded.settings.experiment, first_words).await;
        exchange.joined(visit, &clues, &history);
    }
    let identity = exchange.visit.as_ref().map(|visit| &visit.identity);
    let is_control = identity.is_some_and(|identity| identity.group == Some(Group::Control));
    let is_skipped = text(headers, SKIP).is_some_and(|value| !["0", "false"].contains(&value));
    exchange.facts.reason = is_control.then_some(Reason::ControlGroup).or(is_skipped.then_some(Reason::SkipHeader));
    let path = target.path.split('?').next().unwrap_or_default();
    Request {
        route: Key::of([&target.origin.origin().ascii_serialization(), path, &history.model]),
        history: history.into(),
        purpose: match exchange.facts.reason {
            _ if !endpoint.generates || clues.is_read_only => Purpose::Inspect,
            Some(_) => Purpose::Skip,
            None => Purpose::Generate,
        },
        policy: loaded.policy.clone(),
        host,
        conversation: identity.map(|identity| identity.id.clone()).unwrap_or_default(),
        origin: identity.and_then(|identity| identity.origin.clone()),
        takes_breakpoint: clues.kind != Kind::Side
            && (endpoint.format.takes_breakpoints || target.is_openrouter(&loaded.settings)),
        first_turn: clues.first_turn,
        head,
        starts_task: clues.starts_task && exchange.facts.role == Some(Role::Main),
        user: clues.user,
        session: clues.session,
        keys,
        long_cache,
        now,
    }
}

/// A thread's history is with the provider. If a decision needs it, a refusal makes the client send it whole.
pub fn refuse_thread(request: &Request, exchange: &Exchange) -> Result<(), Refusal> {
    let needs_it = |it: Decision| it.needs_history() && request.policy.mode(it, &request.conversation) == Mode::Active;
    let is_needed = exchange.facts.reason.is_none() && Decision::WITH_MODES.into_iter().any(needs_it);
    if is_needed { Err(Refusal::of_thread()) } else { Ok(()) }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
