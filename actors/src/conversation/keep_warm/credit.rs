//! What pings did for a request that has been answered, and what they can do after it.

use trommel_core::bill::{Split, Usage};
use trommel_core::conversation::{Cause, Circumstances, Miss, Role, Snapshot};
use trommel_core::keep_warm::{Cached, Wait};
use trommel_core::planning::Effect;
use trommel_core::time::{Moment, Timestamp};

use super::timer::PingPlan;
use super::{KeepWarm, PingPermit};
use crate::ledger::{Facts, Kept};

/// Why the model stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    ToolCall,
    /// It had written all that the request allowed.
    Limit,
    Other,
}

/// A request that the provider has answered.
pub struct Outcome<'a> {
    pub previous: Option<&'a Snapshot>,
    pub circumstances: Circumstances,
    pub effect: &'a Effect,
    pub usage: Usage,
    pub ending: Option<Ending>,
    pub role: Role,
    pub began: Moment,
}

impl KeepWarm {
    /// Notes in `facts` what pings kept for the request, and in `snapshot` how the conversation stands after it.
    pub fn settle(
        &self,
        outcome: &Outcome,
        snapshot: &mut Snapshot,
        facts: &mut Facts,
        permit: Option<PingPermit>,
    ) -> Option<PingPlan> {
        let Outcome { previous, effect, usage, .. } = *outcome;
        let is_active = permit.as_ref().is_some_and(|permit| permit.pinger.is_some());
        let head_sent_at = is_active.then(|| self.note_head(snapshot)).flatten();
        facts.kept = outcome.kept(snapshot, head_sent_at).unwrap_or_default();

        let rates = effect.model.rates(effect.at, &usage);
        let saved = (facts.kept.tokens + facts.kept.observed_tokens) as f64 * rates.rewrite(effect.long_cache) / 1e6;
        let before = previous.map(|previous| previous.balance).unwrap_or_default();
        snapshot.balance = before.after(Split::of(&usage, &rates, 0, 0).total(), saved, outcome.wait());
        snapshot.balance.is_stopped |= outcome.is_harness_ping(snapshot);

        let permit = permit?;
        let lifetimes = [false, true].map(|long| effect.model.lifetime(long));
        Some(PingPlan::new(Cached::after(&usage, &rates, lifetimes, effect.long_cache)?, permit, outcome, facts))
    }

    /// Returns when the request's head was sent before.
    fn note_head(&self, snapshot: &Snapshot) -> Option<Timestamp> {
        let head = (snapshot.digest.head_hash(), snapshot.model.clone());
        let earlier = self.heads.get(&head);
        self.heads.insert(head, snapshot.at);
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

    fn is_harness_ping(&self, snapshot: &Snapshot) -> bool {
        let is_repeat = || self.previous.is_some_and(|previous| previous.digest.messages == snapshot.digest.messages);
        self.usage.output <= 1 && self.ending.is_some_and(|ending| ending == Ending::Limit || is_repeat())
    }

    fn kept(&self, snapshot: &Snapshot, head_sent_at: Option<Timestamp>) -> Option<Kept> {
        let (previous, lifetime) = (self.previous?, self.circumstances.lifetime?);
        let is_recent = |at: Option<Timestamp>| at.is_some_and(|at| snapshot.at.since(at) <= lifetime);
        if is_recent(Some(previous.at)) || previous.model != snapshot.model {
            None
        } else if is_recent(previous.balance.pinged_at) {
            let sent_bytes = self.effect.sent_bytes().max(1) as u64;
            let head = snapshot.input_tokens.saturating_mul(self.effect.prefix_bytes as u64) / sent_bytes;
            let cached_anyway = if is_recent(head_sent_at) { head } else { 0 };
            Some(Kept { tokens: self.usage.cached?.saturating_sub(cached_anyway), ..Kept::default() })
        } else if is_recent(previous.balance.would_have_pinged_at) {
            // With the pause left out of account, any other cause shows that the cache would have been missed anyway.
            let miss = Miss::between(previous, snapshot, Circumstances { lifetime: None, ..self.circumstances })?;
            matches!(miss.cause, Cause::Provider | Cause::Trommel)
                .then_some(Kept { observed_tokens: miss.tokens, ..Kept::default() })
        } else {
            None
        }
    }
}
