//! What `cache.keep-warm` would have saved in logged conversations. The ledger has what it observed instead.

use std::time::Duration;

use trommel_core::conversation::Cause;
use trommel_core::decision::Decision;
use trommel_core::keep_warm::{Gaps, Recorded, Wait, simulate};

use super::steps::Step;
use super::{Remedy, remedies};
use crate::logs::Conversation;

/// Pings are sent in the Messages format only. A log does not name the format, but only those models' caches are so
/// short-lived.
const MESSAGES_LIFETIME: Duration = Duration::from_mins(5);

#[derive(Default)]
pub struct KeepWarm {
    gaps: Gaps,
    dollars: f64,
}

impl KeepWarm {
    /// Conversations are added in the order in which they began, so that each knows only the gaps before it.
    pub fn add(&mut self, conversation: &Conversation, steps: &[Step]) {
        let recorded = steps.iter().enumerate().map(|(index, step)| {
            let next = steps.get(index + 1);
            let wait = match next {
                Some(next) if next.follows_tool => Some(Wait::Tool),
                _ => (!conversation.is_subagent).then_some(Wait::Person),
            };
            let can_ping = step.lifetimes[0].is_some_and(|lifetime| lifetime <= MESSAGES_LIFETIME);
            Recorded {
                at: step.at,
                duration: Duration::ZERO,
                usage: step.usage,
                rates: step.rates,
                lifetimes: step.lifetimes,
                is_long: step.is_long,
                lapsed_tokens: if step.cause == Some(Cause::Idle) { step.lost_tokens } else { 0 },
                waits_for: wait.filter(|_| can_ping),
            }
        });
        self.dollars += simulate(recorded, &mut self.gaps);
    }

    pub fn remedy(self) -> Remedy {
        let note = "In a pause, trommel sends small requests that keep the provider's cache alive. Their price is \
            counted. It needs an API key, and an agent that goes through trommel.";
        Remedy { note: note.to_owned(), ..remedies::activate(Decision::KeepWarm, self.dollars) }
    }
}
