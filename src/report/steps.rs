//! A conversation's requests with their prices, in the one form that both the ledger and the logs can give.

use std::time::Duration;

use trommel_core::bill::{Rates, Split, Usage};
use trommel_core::conversation::Cause;
use trommel_core::models::Model;
use trommel_core::time::Timestamp;

pub struct Step {
    pub at: Timestamp,
    pub usage: Usage,
    pub rates: Rates,
    /// How long the model's cache lasts, by default and when the long lifetime is asked for.
    pub lifetimes: [Option<Duration>; 2],
    /// Whether it asked for the long one.
    pub is_long: bool,
    /// The time since the conversation's previous request.
    pub pause: Option<Duration>,
    /// Whether that time went to a tool. It is known from logs only.
    pub follows_tool: bool,
    pub prefix_tokens: u64,
    /// What the cache should have held and did not, and why if that is known.
    pub lost_tokens: u64,
    pub cause: Option<Cause>,
}

impl Step {
    /// A conversation's first request, with no miss.
    pub fn new(at: Timestamp, usage: Usage, model: &Model, is_long: bool) -> Self {
        Self {
            at,
            usage,
            rates: model.rates(at, &usage),
            lifetimes: [false, true].map(|long| model.lifetime(long)),
            is_long,
            pause: None,
            follows_tool: false,
            prefix_tokens: 0,
            lost_tokens: 0,
            cause: None,
        }
    }

    pub fn split(&self) -> Split {
        Split::of(&self.usage, &self.rates, self.prefix_tokens, self.lost_tokens)
    }
}
