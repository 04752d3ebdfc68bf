//! Makes the edits that the planner gives a request.

use bytes::Bytes;
use trommel_actors::ledger::Measurement;
use trommel_actors::planner::{Planned, Purpose, Request};
use trommel_core::decision::Decision;

use super::exchange::Exchange;
use super::ping;
use super::relay::{Call, Outgoing};
use crate::wire::{self, Format};

/// A request that trommel understands.
pub struct Editable {
    pub format: Format,
    pub received: Outgoing,
    pub decoded: Bytes,
    pub request: Request,
    pub can_ping: bool,
    /// Whether the provider holds the earlier part of the history.
    pub is_held: bool,
}

impl Editable {
    /// The body under a plan. That is also what the ledger is told of, and what a ping repeats.
    pub fn splice(&self, planned: Planned, call: &Call<'_>, exchange: &mut Exchange) -> Outgoing {
        // A first request is seldom more than text, so it shows how the provider counts.
        let is_telling =
            exchange.facts.is_first || !planned.effect.removed.is_empty() || !planned.effect.would_remove.is_empty();
        exchange.facts.prompt = Measurement::default();
        if is_telling && exchange.visit.is_some() && !self.is_held {
            let (ledger, result) = (call.thread.service.shared.ledger.clone(), exchange.facts.prompt.clone());
            let (body, history, edits) = (self.decoded.clone(), self.request.history.clone(), planned.edits.clone());
            // This runs once the request waits for the provider.
            actix_web::rt::spawn(async move { ledger.measure(&body, &history, &edits, result) });
        }
        exchange.effect = Some(planned.effect);
        let edited = (!planned.edits.is_empty()).then(|| wire::splice(&self.decoded, planned.edits));
        let may_ping = self.can_ping && self.request.purpose == Purpose::Generate;
        if let Some(visit) = exchange.visit.as_mut().filter(|visit| may_ping && visit.is_next()) {
            let mode = self.request.policy.mode(Decision::KeepWarm, &visit.identity.id);
            // An earlier permit gives its room back first.
            visit.permit = None;
            visit.permit = ping::permit(call, mode, self.format, &self.decoded, edited.as_deref());
        }
        edited.map_or_else(|| self.received.clone(), |body| self.received.rewritten(body))
    }
}
