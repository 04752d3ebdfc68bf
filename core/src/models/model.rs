//! One model: its prices, how its cache works, and whether it binds history.

use std::sync::Arc;
use std::time::Duration;

use super::schedule::Schedule;
use super::table::CacheRules;
use crate::billing::{Rates, Tier, Tokens, Usage};
use crate::history::History;
use crate::time::Timestamp;

/// Where the list has no price for a read there may still be a cache, so decisions take it to be a valuable one.
const UNLISTED_READ_SHARE: f64 = 0.02;

#[derive(Clone, Debug)]
pub struct Model {
    /// What it is priced as: a name from the price list or from `models.toml`, and never from a request.
    pub name: String,
    /// The prices that decisions weigh. A bill takes [`Model::rates`].
    pub weighed: Rates,
    is_guessed: bool,
    schedule: Arc<Schedule>,
    rules: Arc<CacheRules>,
}

/// The state of the provider's prompt cache when a request arrives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Cache {
    Warm,
    /// This request writes everything anew in any case.
    Lapsed,
    /// The provider keeps reporting that nothing was cached.
    Absent,
}

impl Model {
    pub(super) fn new(name: &str, schedule: Schedule, rules: CacheRules, is_guessed: bool) -> Self {
        let schedule = Arc::new(schedule.with_long_write(rules.long_write_factor));
        let (name, rules) = (name.to_owned(), rules.into());
        Self { name, weighed: Rates::default(), is_guessed, schedule, rules }.at(Timestamp(0))
    }

    /// Whether no price is known for the model, so that its dollars are a guess.
    pub fn is_guessed(&self) -> bool {
        self.is_guessed
    }

    /// Whether the cost of `usage` is a guess: the provider named none, and the model or its tier has no known price.
    pub fn guesses(&self, usage: &Usage) -> bool {
        usage.cost.is_none() && (self.is_guessed || !self.schedule.has(usage.tier))
    }

    /// The prices of a request that was made `at` a time.
    pub fn rates(&self, at: Timestamp, tier: Tier, prompt: Tokens) -> Rates {
        self.schedule.rates(at, tier, prompt)
    }

    /// The model at the prices of one moment.
    pub fn at(self, now: Timestamp) -> Self {
        let rates = self.schedule.rates(now, Tier::Standard, Tokens::ZERO);
        let cached = if self.schedule.prices_reads() { rates.cached } else { rates.input * UNLISTED_READ_SHARE };
        Self { weighed: Rates { cached, ..rates }, ..self }
    }

    /// The idle time after which the cache has surely lapsed, if there is one.
    pub fn lifetime(&self, long: bool) -> Option<Duration> {
        Some(self.rules.long_lifetime_minutes.filter(|_| long).or(self.rules.lifetime_minutes)?.0)
    }

    /// Whether the cache holds only prompts that end at a breakpoint, and not every prefix.
    pub fn has_breakpoints(&self) -> bool {
        self.rules.lookback.or(self.rules.lookback_blocks).is_some()
    }

    /// How many turns back from the end of `history` the provider looks for a cached prefix, if not all of them.
    pub fn lookback(&self, history: &History) -> Option<usize> {
        let by_blocks = self.rules.lookback_blocks.map(|blocks| history.turns_within(blocks));
        self.rules.lookback.into_iter().chain(by_blocks).min()
    }

    /// Whether earlier turns' reasoning is part of the prompt, and may be left out.
    pub fn lets_reasoning_go(&self, signed_reasoning: bool) -> bool {
        self.rules.reasoning_may_go.unwrap_or(self.binds_history(signed_reasoning))
    }

    pub fn binds_history(&self, signed_reasoning: bool) -> bool {
        self.rules.binds_history.unwrap_or(signed_reasoning)
    }
}
