//! One request's entry in the books.

use std::fmt::Display;
use std::sync::Arc;

use actix_web::HttpRequest;
use actix_web::http::header::HeaderMap;
use actix_web::http::{Method, StatusCode};
use trommel_actors::conversation::Visit;
use trommel_actors::ledger::{Facts, Proxied, RunTotals};
use trommel_core::billing::Tier;
use trommel_core::conversation::{Clues, Group, Kind, Reply, Role};
use trommel_core::decision::Decision;
use trommel_core::history::History;
use trommel_core::planning::Effect;
use trommel_core::reason::Reason;
use trommel_core::time::Timestamp;

use super::refusal::Refusal;
use super::tap::Tap;
use crate::quota_readings;
use crate::service::Service;
use crate::wire::{Endpoint, unread};

/// nginx's status for a client that hung up before the answer.
const CLIENT_LEFT: u16 = 499;

/// A success that holds only an error is booked as the failure that it is. The client gets it as it came.
pub fn booked_status(status: u16, reply: &Reply) -> u16 {
    if (200..300).contains(&status) && reply.is_only_failure() { StatusCode::BAD_GATEWAY.as_u16() } else { status }
}

/// The entry is made when this is dropped, so every way out reaches it.
pub struct Exchange {
    service: Arc<Service>,
    endpoint: Option<Endpoint>,
    at: Timestamp,
    status: u16,
    pub effect: Option<Effect>,
    pub facts: Facts,
    /// It is billed unless the reply names a tier.
    pub asked_tier: Tier,
    pub visit: Option<Visit>,
    /// That of the run whose request this is.
    pub run_totals: Option<RunTotals>,
    tap: Option<Tap>,
}

impl Exchange {
    pub fn begin(service: &Arc<Service>, endpoint: Option<Endpoint>) -> Self {
        Self {
            service: service.clone(),
            endpoint,
            at: Timestamp::now(),
            status: CLIENT_LEFT,
            effect: None,
            facts: Facts::default(),
            asked_tier: Tier::default(),
            visit: None,
            run_totals: None,
            tap: None,
        }
    }

    pub fn joined(&mut self, visit: Visit, clues: &Clues, history: &History) {
        let (facts, identity) = (&mut self.facts, visit.identity.clone());
        let new_results = history.results.iter().rev().take_while(|result| history.is_new(result.turn));
        // A summary takes the work no further, and agents' logs count it apart too.
        facts.role = Some(if clues.kind == Kind::Compaction { Role::Side } else { visit.role });
        facts.harness = identity.harness.clone().unwrap_or_default();
        facts.project = identity.project.clone().unwrap_or_default();
        facts.experiment_group = identity.group.map(Group::name).unwrap_or_default().into();
        facts.is_first = history.turns == 0;
        let called = new_results.clone().filter_map(|result| result.call.as_ref()?.tool.as_ref()?.decode());
        facts.called = called.map(|name| history.offered_as(&name).to_owned()).collect();
        facts.tool_errors = new_results.filter(|result| result.is_error).count();
        facts.from_person = clues.is_prompted && visit.role == Role::Main;
        self.service.shared.metrics.runs.assign(&identity.id, self.run_totals.as_ref());
        self.visit = Some(visit);
    }

    pub async fn learn_past(&mut self) {
        if let Some(visit) = &mut self.visit {
            visit.learn_past().await;
        }
    }

    pub fn refused(&mut self, refusal: &Refusal) {
        self.status = refusal.status.as_u16();
        if refusal.code.is_some() {
            // The request comes again in another form, and is booked then.
            self.endpoint = None;
            return;
        }
        self.facts.reason = Some(match refusal.status {
            StatusCode::BAD_GATEWAY => Reason::Unreachable,
            StatusCode::NOT_FOUND => Reason::UnknownUpstream,
            _ => Reason::Refused,
        });
        match refusal.status {
            _ if refusal.is_over_budget => self.service.shared.metrics.budget_stop(),
            // Codex tries a WebSocket first, as a matter of course.
            StatusCode::UPGRADE_REQUIRED => {}
            StatusCode::BAD_GATEWAY => self.fault("upstream_unreachable", &refusal.message),
            _ => self.fault("refused", &refusal.message),
        }
    }

    pub fn answered(&mut self, status: StatusCode, headers: &HeaderMap) {
        self.status = status.as_u16();
        if !status.is_success() {
            self.facts.reason =
                Some(if matches!(self.status, 401 | 403) { Reason::Unauthorized } else { Reason::Failed });
        }
        self.facts.quota = quota_readings::of_reply(headers, Timestamp::now());
        self.tap = self.endpoint.and_then(|endpoint| Tap::new(endpoint.format, headers, self.facts.is_first));
    }

    /// Counts a request that the upstream has answered, if it may have called a model and trommel could not read it.
    pub fn note_unread(&self, request: &HttpRequest) {
        if self.effect.is_some() || request.method() != Method::POST {
            return;
        }
        let kind = match self.endpoint {
            Some(endpoint) if !endpoint.generates => None,
            Some(endpoint) if !endpoint.names_model => Some(endpoint.format.unread_kind()),
            _ => unread::kind(request.path()),
        };
        if let Some(kind) = kind {
            self.service.shared.ledger.unread(self.at, kind);
        }
    }

    pub fn read_along(&mut self, chunk: &[u8]) {
        self.tap.take_if(|tap| tap.read(chunk).is_err());
    }

    pub fn fault(&self, kind: &'static str, cause: &dyn Display) {
        self.service.shared.metrics.fault(kind, cause);
    }

    /// Tells the conversation and the planner what came of the request, and gives it to the ledger.
    fn book(&mut self, reply: Reply) {
        let conversation = self.effect.as_ref().map(|effect| effect.conversation.as_str());
        tracing::debug!(status = self.status, conversation, "request ended");
        let (at, status, effect, service) = (self.at, self.status, self.effect.take(), &self.service);
        let facts = Facts { duration: Timestamp::now().since(at), ..std::mem::take(&mut self.facts) };
        // A request that failed left nothing in the provider's cache.
        let answered = self.visit.take().zip(effect.as_ref()).filter(|_| (200..300).contains(&status));
        let cache = answered.map(|(visit, effect)| visit.finish(&service.conversations, effect, &reply, &facts));
        if let Some((effect, cached)) = effect.as_ref().zip(reply.usage.as_ref().and_then(|usage| usage.cached())) {
            service.shared.memory.note_cached(effect, cached);
        }
        if let Some(effect) = &effect {
            // The provider may have cached the prompt of a client that left.
            let granted =
                cache.as_ref().map(|cache| cache.is_long).or((status == CLIENT_LEFT).then_some(effect.long_cache));
            service.shared.memory.cache_uses.end(effect, granted);
            if reply.lost_reasoning && cache.is_some() && effect.removed.contains_key(&Decision::Forgetting) {
                service.shared.hold_back_forgetting(effect);
            }
        }
        let (usage, cache) = (reply.usage, cache.unwrap_or_default());
        let facts = Facts { unreported: reply.unreported, ..facts };
        service.shared.ledger.record(Proxied { at, effect, status, usage, cache, facts });
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let mut reply = self.tap.take().map(Tap::finish).unwrap_or_default();
        if let Some(usage) = reply.usage.as_mut().filter(|_| !reply.names_tier) {
            usage.tier = self.asked_tier;
        }
        let status = booked_status(self.status, &reply);
        if status != self.status {
            (self.status, self.facts.reason) = (status, Some(Reason::Failed));
        }
        let format = self.endpoint.map_or("other", |endpoint| endpoint.format.name());
        self.service.shared.metrics.request(format, self.status);
        if let Some(mut totals) = self.run_totals.as_ref().map(|totals| totals.lock()) {
            totals.requests += 1;
            totals.known_requests += u64::from(self.endpoint.is_some());
            totals.successes += u64::from(self.status / 100 == 2);
            totals.upstream_failures += u64::from(self.facts.reason == Some(Reason::Unreachable));
        }
        if reply.lost_reasoning {
            let cause = "the provider found an earlier part of a history changed, and refused it or dropped reasoning";
            self.fault("history_mismatch", &cause);
        }
        if self.endpoint.is_some_and(Endpoint::is_billed) {
            self.book(reply);
        }
    }
}
