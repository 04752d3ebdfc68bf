//! One model: its prices, how its cache works, and whether it binds history.

use std::sync::Arc;
use std::time::Duration;

use super::schedule::Schedule;
use super::table::CacheRules;
use crate::bill::{Rates, Tier, Usage};
use crate::history::History;
use crate::time::Timestamp;

/// Where the list has no price for a read there may still be a cache, so decisions take it to be a valuable one.
const UNLISTED_READ_SHARE: f64 = 0.02;

/// The fields hold the prices that decisions weigh, in dollars for a million tokens. A bill takes [`Model::rates`].
#[derive(Clone, Debug)]
pub struct Model {
    /// What it is priced as: a name from the price list or from `models.toml`, and never from a request.
    pub name: String,
    pub input: f64,
    pub cached: f64,
    write: f64,
    long_write: f64,
    pub output: f64,
    is_guessed: bool,
    schedule: Arc<Schedule>,
    rules: Arc<CacheRules>,
}

/// The state of the provider's prompt cache when a request arrives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
        let [input, cached, write, long_write, output] = [0.0; 5];
        Self { name, input, cached, write, long_write, output, is_guessed, schedule, rules }.at(Timestamp(0))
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
    pub fn rates(&self, at: Timestamp, usage: &Usage) -> Rates {
        let summarised = usage.billed().input() - usage.input();
        self.schedule.rates(at, usage.tier, usage.input().max(summarised))
    }

    /// The model at the prices of one moment.
    pub fn at(self, now: Timestamp) -> Self {
        let Rates { input, cached, write, long_write, output } = self.schedule.rates(now, Tier::Standard, 0);
        let cached = if self.schedule.prices_reads() { cached } else { input * UNLISTED_READ_SHARE };
        Self { input, cached, write, long_write, output, ..self }
    }

    /// The price of a token that is not yet cached. `long` is whether the request asks for the long cache lifetime.
    pub fn write(&self, long: bool) -> f64 {
        if long { self.long_write } else { self.write }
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

    pub fn binds_history(&self, signed_reasoning: bool) -> bool {
        self.rules.binds_history.unwrap_or(signed_reasoning)
    }
}
