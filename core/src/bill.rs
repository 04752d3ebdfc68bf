//! What a provider says that a request used, what that costs, and where the money went.

use std::ops::AddAssign;

/// No provider caches a shorter prompt.
pub const CACHEABLE_TOKENS: u64 = 1024;

/// A provider's token counts. The three kinds of input do not overlap.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    /// `None` if the provider did not say. That is billed as none, but is no evidence of a cache miss.
    pub cached: Option<u64>,
    pub written: u64,
    /// The part of `written` that is kept for the long lifetime, if the provider said.
    pub long_written: Option<u64>,
    pub new: u64,
    pub output: u64,
    pub compaction: Compaction,
    /// The dollars that the provider says it charged.
    pub cost: Option<f64>,
    pub tier: Tier,
}

/// What the provider spent on summarising the history before it answered. It is billed on top of the other counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Compaction {
    pub cached: u64,
    pub written: u64,
    pub new: u64,
    pub output: u64,
}

/// The speed or class of service that a request was billed at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tier {
    #[default]
    Standard,
    Fast,
    Ultrafast,
    Priority,
    Flex,
    Batch,
}

impl Tier {
    /// From a `speed` or a `service_tier`. `None` for the standard one, whatever it is called.
    pub fn named(name: &str) -> Option<Self> {
        [Self::Fast, Self::Ultrafast, Self::Priority, Self::Flex, Self::Batch]
            .into_iter()
            .find(|tier| tier.name() == name)
    }

    /// Empty for the standard tier.
    pub fn name(self) -> &'static str {
        match self {
            Self::Standard => "",
            Self::Fast => "fast",
            Self::Ultrafast => "ultrafast",
            Self::Priority => "priority",
            Self::Flex => "flex",
            Self::Batch => "batch",
        }
    }
}

impl Usage {
    /// The size of the prompt that was answered.
    pub fn input(&self) -> u64 {
        self.cached.unwrap_or(0).saturating_add(self.written).saturating_add(self.new)
    }

    /// Whether the end of the prompt was given the long cache lifetime, if the counts show it. Lifetimes can be mixed,
    /// and the long one comes first.
    pub fn is_kept_long(&self) -> Option<bool> {
        self.long_written.filter(|_| self.written > 0).map(|long| long >= self.written)
    }

    /// The same usage with the compaction's tokens among the others, for totals of what was billed.
    pub fn billed(&self) -> Self {
        let Compaction { cached, written, new, output } = self.compaction;
        Self {
            cached: self.cached.map(|own| own.saturating_add(cached)).or((cached > 0).then_some(cached)),
            written: self.written.saturating_add(written),
            new: self.new.saturating_add(new),
            output: self.output.saturating_add(output),
            compaction: Compaction::default(),
            ..*self
        }
    }
}

/// The prices that apply to one request, in dollars for a million tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rates {
    pub input: f64,
    pub cached: f64,
    pub write: f64,
    pub long_write: f64,
    pub output: f64,
}

impl Rates {
    pub fn times(self, factor: f64) -> Self {
        let Self { input, cached, write, long_write, output } = self;
        let [input, cached, write, long_write, output] = [input, cached, write, long_write, output].map(|r| r * factor);
        Self { input, cached, write, long_write, output }
    }

    /// The mean price of the request's uncached tokens.
    pub fn uncached(&self, usage: &Usage) -> f64 {
        let long = usage.long_written.unwrap_or(0).min(usage.written);
        let [long, short, new] = [long, usage.written - long, usage.new].map(|tokens| tokens as f64);
        match long + short + new {
            0.0 => self.write,
            tokens => (long * self.long_write + short * self.write + new * self.input) / tokens,
        }
    }

    /// What writing a token to the cache again costs beyond reading it.
    pub fn rewrite(&self, is_long: bool) -> f64 {
        (if is_long { self.long_write } else { self.write }) - self.cached
    }

    /// These rates, scaled so that `usage` comes to what the provider says it charged.
    pub fn as_charged(self, usage: &Usage) -> Self {
        let listed = Split::at_list_prices(usage, &self, 0, 0).total();
        usage.cost.filter(|_| listed > 0.0).map_or(self, |cost| self.times(cost / listed))
    }
}

/// Where a request's dollars went.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
pub struct Split {
    /// Tools and system text.
    pub prefix: f64,
    /// Earlier messages, at the price of a read, and the reading that a compaction did.
    pub history: f64,
    pub new_input: f64,
    /// What tokens that the cache had lost cost beyond a read.
    pub misses: f64,
    pub output: f64,
}

impl Split {
    /// `lost_tokens` are those that an earlier request had cached and this one paid for again.
    pub fn of(usage: &Usage, rates: &Rates, prefix_tokens: u64, lost_tokens: u64) -> Self {
        let split = Self::at_list_prices(usage, &rates.as_charged(usage), prefix_tokens, lost_tokens);
        match usage.cost {
            // There is nothing to scale when the list calls the model free.
            Some(cost) if split.total() == 0.0 => Self { new_input: cost, ..split },
            _ => split,
        }
    }

    fn at_list_prices(usage: &Usage, rates: &Rates, prefix_tokens: u64, lost_tokens: u64) -> Self {
        let (read, uncached) = (rates.cached / 1e6, rates.uncached(usage) / 1e6);
        let (input, cached) = (usage.input() as f64, usage.cached.unwrap_or(0) as f64);
        let (prefix, lost) = ((prefix_tokens as f64).min(input), (lost_tokens as f64).min(input - cached).max(0.0));
        let known = cached + lost;
        let Compaction { cached, written, new, output } = usage.compaction;
        let compaction = cached as f64 * rates.cached + written as f64 * rates.write + new as f64 * rates.input;
        Self {
            prefix: prefix.min(known) * read + (prefix - known).max(0.0) * uncached,
            history: (known - prefix).max(0.0) * read + compaction / 1e6,
            new_input: (input - known.max(prefix)) * uncached,
            misses: lost * (uncached - read),
            output: (usage.output as f64 + output as f64) * rates.output / 1e6,
        }
    }

    pub fn total(&self) -> f64 {
        self.prefix + self.history + self.new_input + self.misses + self.output
    }
}

impl AddAssign for Split {
    fn add_assign(&mut self, other: Self) {
        self.prefix += other.prefix;
        self.history += other.history;
        self.new_input += other.new_input;
        self.misses += other.misses;
        self.output += other.output;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const RATES: Rates = Rates { input: 2.0, cached: 0.1, write: 2.5, long_write: 4.0, output: 10.0 };

    #[test]
    fn a_miss_costs_what_its_tokens_cost_beyond_a_read() {
        let usage = Usage { cached: Some(10_000), written: 90_000, output: 1000, ..Usage::default() };
        let Split { prefix, history, new_input, misses, output } = Split::of(&usage, &RATES, 30_000, 70_000);
        let millionths = [prefix, history, new_input, misses, output].map(|dollars| (dollars * 1e6).round());
        assert_eq!(millionths, [3000.0, 5000.0, 50_000.0, 168_000.0, 10_000.0]);
    }

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn the_parts_add_up_to_the_bill(
            [cached, short, long, new, output, summarised, prefix, lost] in prop::array::uniform8(0..50_000u64),
            cost in prop::option::of(0.0..5.0),
        ) {
            let compaction = Compaction { new: summarised, ..Compaction::default() };
            let (written, long_written) = (short + long, Some(long));
            let usage =
                Usage { cached: Some(cached), written, long_written, new, output, compaction, cost, ..Usage::default() };
            let listed = (cached + short * 25 + long * 40 + (new + summarised) * 20 + output * 100) as f64 / 1e7;
            let split = Split::of(&usage, &RATES, prefix * 4, lost * 4);
            prop_assert!((split.total() - cost.unwrap_or(listed)).abs() < 1e-9);
            prop_assert!([split.prefix, split.history, split.new_input, split.misses].iter().all(|part| *part >= 0.0));
        }
    }
}
