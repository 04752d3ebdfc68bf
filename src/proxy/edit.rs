//! Reads a request, takes it into its conversation, and makes the edits that the planner gives it.

use actix_web::http::header::HeaderMap;
use bytes::Bytes;
use trommel_actors::isolation::isolated;
use trommel_actors::planner::{Pending, Planned, Purpose, Request, Withdrawal};
use trommel_core::conversation::{Clues, Group, Kind, Snapshot};
use trommel_core::decision::{Decision, Mode};
use trommel_core::history::Key;
use trommel_core::reason::Reason;
use trommel_core::secret::Secret;
use trommel_core::time::Timestamp;

use super::exchange::Exchange;
use super::refusal::Refusal;
use super::relay::{Call, Outgoing};
use super::{SCAN_SPEEDUP, ping, upstreams};
use crate::service::ServerThread;
use crate::settings::Loaded;
use crate::wire::{self, Endpoint, Format, Parsed};

/// With this header, a request's new results go whole.
const SKIP: &str = "x-trommel-skip";

/// A request that trommel understands.
pub struct Editable<'a> {
    pub format: Format,
    call: &'a Call<'a>,
    thread: &'a ServerThread,
    received: Outgoing,
    decoded: Bytes,
    request: Request,
    can_ping: bool,
}

impl<'a> Editable<'a> {
    /// `None` for a request that is to go as it came.
    pub async fn read(
        call: &'a Call<'a>,
        (received, decoded): (Outgoing, Bytes),
        endpoint: Endpoint,
        loaded: &Loaded,
        thread: &'a ServerThread,
        exchange: &mut Exchange,
    ) -> Result<Option<Self>, Refusal> {
        let (headers, target, model) = (call.request.headers(), call.target, endpoint.model(call.request.path()));
        let (source, tools) = (decoded.clone(), loaded.policy.tools.clone());
        let parse = move || endpoint.format.parse(model, &source, &tools);
        let parsed = isolated(decoded.len() / SCAN_SPEEDUP, parse).await;
        let parsed = parsed.inspect_err(|panicked| exchange.fault("rule_panic", panicked));
        let Ok(Some(Parsed { history, mut shape, digest, long_cache, can_ping })) = parsed else { return Ok(None) };

        let is_thread = shape.kind == Kind::HeldNext && endpoint.format == Format::Messages;
        if endpoint.compacts {
            shape.kind = Kind::Compaction;
        }
        let user = Some(exchange.facts.user.clone()).filter(|name| !name.is_empty());
        let clues = Clues::read(|name| text(headers, name), user, &history, &shape, &loaded.harnesses);
        let (host, now) = (target.origin.host_str().unwrap_or_default().to_owned(), Timestamp::now());
        let keys: Vec<_> = upstreams::client_keys(headers).map(Secret::new).collect();
        // A request that only counts tokens joins no conversation.
        let identity = if endpoint.generates || endpoint.compacts {
            exchange.facts.prefix = thread.service.conversations.prefix(&history, &digest, &loaded.harnesses);
            let (turns, model, opening, host) = (history.turns, history.model.clone(), clues.opening, host.clone());
            let snapshot = Snapshot { at: now, turns, host, model, long_cache, opening, digest, ..Snapshot::default() };
            // A side call quotes the prompt of a conversation that may be deleted without it.
            let keeps_words = loaded.settings.store.first_words && clues.kind != Kind::Side;
            let first_words = || {
                let secrets = keeps_words.then(|| [&keys[..], &loaded.policy.secrets].concat())?;
                loaded.harnesses.first_words(&history, &secrets)
            };
            let visit =
                thread.service.conversations.join(&clues, snapshot, loaded.settings.experiment, first_words).await;
            Some(exchange.joined(visit, &clues, &history))
        } else {
            None
        };
        let is_control = identity.as_ref().is_some_and(|identity| identity.group == Some(Group::Control));
        let is_skipped = text(headers, SKIP).is_some_and(|value| !["0", "false"].contains(&value));
        exchange.facts.reason = is_control.then_some(Reason::ControlGroup).or(is_skipped.then_some(Reason::SkipHeader));
        let conversation = identity.as_ref().map(|identity| identity.id.clone()).unwrap_or_default();
        let shortens = || {
            Decision::WITH_MODES
                .into_iter()
                .any(|it| it.needs_history() && loaded.policy.mode(it, &conversation) == Mode::Active)
        };
        if is_thread && endpoint.generates && exchange.facts.reason.is_none() && shortens() {
            return Err(Refusal::of_thread());
        }
        let purpose = match exchange.facts.reason {
            _ if !endpoint.generates || clues.is_read_only => Purpose::Inspect,
            Some(_) => Purpose::Skip,
            None => Purpose::Generate,
        };
        let path = target.path.split('?').next().unwrap_or_default();
        let request = Request {
            route: Key::of([&target.origin.origin().ascii_serialization(), path, &history.model]),
            history: history.into(),
            purpose,
            policy: loaded.policy.clone(),
            host,
            conversation,
            origin: identity.and_then(|identity| identity.origin.clone()),
            takes_breakpoint: clues.kind != Kind::Side
                && (endpoint.format == Format::Messages || target.is_openrouter(&loaded.settings)),
            first_turn: clues.first_turn,
            user: clues.user,
            session: clues.session,
            keys,
            long_cache,
            now,
        };
        Ok(Some(Self { format: endpoint.format, call, thread, received, decoded, request, can_ping }))
    }

    pub async fn plan(&self) -> Result<(Planned, Option<Pending>), Refusal> {
        self.thread.planner.plan(&self.request).await.map_err(Refusal::busy)
    }

    pub async fn plan_without(&self, pending: &Pending) -> (Planned, Withdrawal) {
        self.thread.planner.plan_without(&self.request, pending).await
    }

    /// The body under a plan. That is also what the ledger is told of, and what a ping repeats.
    pub fn outgoing(&self, planned: Planned, exchange: &mut Exchange) -> Outgoing {
        exchange.effect = Some(planned.effect);
        let edited = (!planned.edits.is_empty()).then(|| wire::splice(&self.decoded, planned.edits));
        let may_ping = self.can_ping && self.request.purpose == Purpose::Generate;
        if let Some(visit) = exchange.visit.as_mut().filter(|visit| may_ping && visit.is_next()) {
            let mode = self.request.policy.mode(Decision::KeepWarm, &visit.identity.id);
            // An earlier permit gives its room back first.
            visit.permit = None;
            visit.permit = ping::permit(&self.thread.service, mode, self.call, &self.decoded, edited.as_deref());
        }
        edited.map_or_else(|| self.received.clone(), |body| self.received.rewritten(body))
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
