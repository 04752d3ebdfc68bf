//! What pings did for a request that has been answered, and what they can do after it.

use trommel_core::bill::{Split, Usage};
use trommel_core::conversation::{Cause, Circumstances, Miss, Role, Snapshot};
use trommel_core::keep_warm::{Cached, Wait};
use trommel_core::planning::Report;
use trommel_core::time::{Moment, Timestamp};

use super::timer::PingPlan;
use super::{KeepWarm, Offer};
use crate::ledger::{Facts, Kept};

/// Why the model stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    ToolCall,
    /// It had written all that the request allowed.
    Limit,
    Other,
}

/// A step that the provider has answered.
pub struct Outcome<'a> {
    pub previous: Option<&'a Snapshot>,
    pub circumstances: Circumstances,
    pub report: &'a Report,
    pub usage: Usage,
    pub ending: Option<Ending>,
    pub role: Role,
    pub began: Moment,
}

impl KeepWarm {
    /// Notes in `facts` what pings kept for the step, and in `step` how the conversation stands after it.
    pub fn settle(
        &self,
        outcome: &Outcome,
        step: &mut Snapshot,
        facts: &mut Facts,
        offer: Option<Offer>,
    ) -> Option<PingPlan> {
        let Outcome { previous, report, usage, .. } = *outcome;
        let is_active = offer.as_ref().is_some_and(|offer| offer.pinger.is_some());
        let head_sent_at = is_active.then(|| self.note_head(step)).flatten();
        facts.kept = outcome.kept(step, head_sent_at).unwrap_or_default();

        let rates = report.model.rates(report.at, &usage);
        let saved = (facts.kept.tokens + facts.kept.observed_tokens) as f64 * rates.rewrite(report.long_cache) / 1e6;
        let before = previous.map(|previous| previous.standing).unwrap_or_default();
        step.standing = before.after(Split::of(&usage, &rates, 0, 0).total(), saved, outcome.wait());
        step.standing.is_stopped |= outcome.is_harness_ping(step);

        let offer = offer?;
        let lifetimes = [false, true].map(|long| report.model.lifetime(long));
        Some(PingPlan::new(Cached::after(&usage, &rates, lifetimes, report.long_cache)?, offer, outcome, facts))
    }

    /// Returns when the step's head was sent before.
    fn note_head(&self, step: &Snapshot) -> Option<Timestamp> {
        let head = (step.digest.head_hash(), step.model.clone());
        let earlier = self.heads.get(&head);
        self.heads.insert(head, step.at);
        earlier
    }
}

impl Outcome<'_> {
    /// `None` for a side call, and for a subagent that has finished.
    fn wait(&self) -> Option<Wait> {
        match self.ending {
            Some(Ending::ToolCall) if self.role != Role::Side => Some(Wait::Tool),
            _ => (self.role == Role::Main).then_some(Wait::Person),
        }
    }

    fn is_harness_ping(&self, step: &Snapshot) -> bool {
        let is_repeat = || self.previous.is_some_and(|previous| previous.digest.messages == step.digest.messages);
        self.usage.output <= 1 && self.ending.is_some_and(|ending| ending == Ending::Limit || is_repeat())
    }

    fn kept(&self, step: &Snapshot, head_sent_at: Option<Timestamp>) -> Option<Kept> {
        let (previous, lifetime) = (self.previous?, self.circumstances.lifetime?);
        let is_recent = |at: Option<Timestamp>| at.is_some_and(|at| step.at.since(at) <= lifetime);
        if is_recent(Some(previous.at)) || previous.model != step.model {
            None
        } else if is_recent(previous.standing.pinged_at) {
            let sent_bytes = self.report.sent_bytes().max(1) as u64;
            let head = step.input_tokens.saturating_mul(self.report.prefix_bytes as u64) / sent_bytes;
            let cached_anyway = if is_recent(head_sent_at) { head } else { 0 };
            Some(Kept { tokens: self.usage.cached?.saturating_sub(cached_anyway), ..Kept::default() })
        } else if is_recent(previous.standing.would_have_pinged_at) {
            // With the pause left out of account, any other cause shows that the cache would have been missed anyway.
            let miss = Miss::between(previous, step, Circumstances { lifetime: None, ..self.circumstances })?;
            matches!(miss.cause, Cause::Provider | Cause::Trommel)
                .then_some(Kept { observed_tokens: miss.tokens, ..Kept::default() })
        } else {
            None
        }
    }
}
