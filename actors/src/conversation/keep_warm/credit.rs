//! What pings did for a request that has been answered, and what they can do after it.

use trommel_core::billing::{Tokens, Usage};
use trommel_core::conversation::{CacheOutcome, Cause, Circumstances, Ending, Miss, Role, Snapshot};
use trommel_core::keep_warm::{Cached, Wait};
use trommel_core::planning::Effect;
use trommel_core::time::Timestamp;

use super::KeepWarm;

/// A request that the provider has answered.
pub struct Answered<'a> {
    pub previous: Option<&'a Snapshot>,
    pub circumstances: Circumstances,
    pub effect: &'a Effect,
    pub usage: &'a Usage,
    pub ending: Option<Ending>,
    pub role: Role,
}

impl KeepWarm {
    /// The tokens that pings spared the request a rewrite of, and those that observed ones would have.
    pub fn kept(&self, answered: &Answered, snapshot: &Snapshot, is_active: bool) -> [Tokens; 2] {
        let head = (snapshot.digest.head_hash(), snapshot.model.clone());
        let head_sent_at = is_active.then(|| self.heads.get(&head)).flatten();
        if is_active {
            self.heads.insert(head, snapshot.at);
        }
        answered.kept(snapshot, head_sent_at).unwrap_or_default()
    }
}

impl Answered<'_> {
    /// Notes in `snapshot` how the conversation stands after the request, and returns the cache that it left.
    pub fn settle(&self, snapshot: &mut Snapshot, cache: &CacheOutcome) -> Option<Cached> {
        let Self { effect, usage: Usage { counts, tier, .. }, .. } = *self;
        let rates = effect.model.rates(effect.at, *tier, counts.input());
        let saved = (cache.kept + cache.would_keep) * rates.rewrite(cache.is_long);
        let before = self.previous.map(|previous| previous.balance).unwrap_or_default();
        snapshot.balance = before.after(rates.cost(counts), saved, self.wait());
        snapshot.balance.is_stopped |= self.is_harness_ping(snapshot);
        Cached::after(counts, &rates, [false, true].map(|long| effect.model.lifetime(long)), cache.is_long)
    }

    /// `None` for a side call, and for a subagent that has finished.
    fn wait(&self) -> Option<Wait> {
        match self.ending {
            Some(Ending::ToolCall) if self.role != Role::Side => Some(Wait::Tool),
            _ => (self.role == Role::Main).then_some(Wait::Person),
        }
    }

    fn is_harness_ping(&self, snapshot: &Snapshot) -> bool {
        let is_repeat = || self.previous.is_some_and(|previous| previous.digest.messages == snapshot.digest.messages);
        self.usage.counts.output.0 <= 1 && self.ending.is_some_and(|ending| ending == Ending::Limit || is_repeat())
    }

    fn kept(&self, snapshot: &Snapshot, head_sent_at: Option<Timestamp>) -> Option<[Tokens; 2]> {
        let (previous, lifetime) = (self.previous?, self.circumstances.lifetime?);
        let is_recent = |at: Option<Timestamp>| at.is_some_and(|at| snapshot.at.since(at) <= lifetime);
        if is_recent(Some(previous.at)) || previous.model != snapshot.model {
            None
        } else if is_recent(previous.balance.pinged_at) {
            let cached_anyway = if is_recent(head_sent_at) { self.effect.prefix_bytes } else { 0 };
            Some([
                self.usage.cached()?.less(self.effect.tokens(cached_anyway as i64, snapshot.input_tokens)),
                Tokens::ZERO,
            ])
        } else if is_recent(previous.balance.would_have_pinged_at) {
            // With the pause left out of account, any other cause shows that the cache would have been missed anyway.
            let miss = Miss::between(previous, snapshot, Circumstances { lifetime: None, ..self.circumstances })?;
            matches!(miss.cause, Cause::Provider | Cause::Trommel).then_some([Tokens::ZERO, miss.tokens])
        } else {
            None
        }
    }
}
