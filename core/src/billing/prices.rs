//! What tokens cost, and where the money went.

use std::ops::Add;

use serde::{Deserialize, Serialize};

use super::{Counts, Dollars, Price, Tokens};

/// The shell call with which a model recalls, and a sentence before it.
const RECALL_CALL: Tokens = Tokens(40);

/// What the extra request of a recall costs, if sending its prompt costs `prompt`.
pub fn recall_trip(prompt: Dollars, output: Price) -> Dollars {
    prompt + RECALL_CALL * output
}

/// The prices that apply to one request.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rates {
    pub input: Price,
    pub cached: Price,
    pub write: Price,
    pub long_write: Price,
    pub output: Price,
}

impl Rates {
    /// In the order of the fields.
    pub const fn of([input, cached, write, long_write, output]: [f64; 5]) -> Self {
        let (input, cached, output) = (Price(input), Price(cached), Price(output));
        Self { input, cached, write: Price(write), long_write: Price(long_write), output }
    }

    pub fn all(self) -> [f64; 5] {
        [self.input, self.cached, self.write, self.long_write, self.output].map(|price| price.0)
    }

    pub fn times(self, factor: f64) -> Self {
        Self::of(self.all().map(|price| price * factor))
    }

    pub fn write(&self, is_long: bool) -> Price {
        if is_long { self.long_write } else { self.write }
    }

    /// What writing a token to the cache again costs beyond reading it.
    pub fn rewrite(&self, is_long: bool) -> Price {
        self.write(is_long) - self.cached
    }

    /// The mean price of the tokens that were not read from the cache.
    pub fn uncached(&self, counts: &Counts) -> Price {
        let (all, long) = (counts.written + counts.new, counts.long_written.min(counts.written));
        self.write
            + (self.long_write - self.write) * long.share_of(all)
            + (self.input - self.write) * counts.new.share_of(all)
    }

    pub fn input_cost(&self, counts: &Counts) -> Dollars {
        counts.cached * self.cached + (counts.written + counts.new) * self.uncached(counts)
    }

    pub fn cost(&self, counts: &Counts) -> Dollars {
        self.input_cost(counts) + counts.output * self.output
    }
}

/// Where dollars went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spend {
    /// Tools and system text.
    pub prefix: Dollars,
    /// Earlier messages, at the price of a read, and the reading that a provider's own passes did.
    pub history: Dollars,
    pub new_input: Dollars,
    /// What tokens that the cache had lost cost beyond a read.
    pub misses: Dollars,
    pub output: Dollars,
    /// The cost of requests whose parts are not known.
    pub unsplit: Dollars,
}

impl Spend {
    /// `lost` are the tokens that an earlier request had cached and this one paid for again.
    pub fn of(counts: &Counts, rates: &Rates, prefix: Tokens, lost: Tokens) -> Self {
        let (input, uncached) = (counts.input(), rates.uncached(counts));
        let (prefix, lost) = (prefix.min(input), lost.min(input - counts.cached));
        let known = counts.cached + lost;
        Self {
            prefix: prefix.min(known) * rates.cached + prefix.less(known) * uncached,
            history: known.less(prefix) * rates.cached,
            new_input: (input - known.max(prefix)) * uncached,
            misses: lost * (uncached - rates.cached),
            output: counts.output * rates.output,
            unsplit: Dollars::ZERO,
        }
    }

    /// In the order of the fields.
    pub fn parts(self) -> [Dollars; 6] {
        [self.prefix, self.history, self.new_input, self.misses, self.output, self.unsplit]
    }

    pub fn total(self) -> Dollars {
        self.parts().into_iter().sum()
    }

    /// Combines each part with the same part of `other`.
    pub fn zip(self, other: Self, combine: impl Fn(Dollars, Dollars) -> Dollars) -> Self {
        let [prefix, history, new_input, misses, output, unsplit] =
            std::array::from_fn(|part| combine(self.parts()[part], other.parts()[part]));
        Self { prefix, history, new_input, misses, output, unsplit }
    }

    pub fn times(self, factor: f64) -> Self {
        self.zip(self, |part, _| part * factor)
    }
}

impl Add for Spend {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, Dollars::add)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const RATES: Rates = Rates::of([2.0, 0.1, 2.5, 4.0, 10.0]);

    #[test]
    fn a_miss_costs_what_its_tokens_cost_beyond_a_read() {
        let counts =
            Counts { cached: Tokens(10_000), written: Tokens(90_000), output: Tokens(1000), ..Counts::default() };
        let millionths =
            Spend::of(&counts, &RATES, Tokens(30_000), Tokens(70_000)).parts().map(|it| (it.0 * 1e6).round());
        assert_eq!(millionths, [3000.0, 5000.0, 50_000.0, 168_000.0, 10_000.0, 0.0]);
    }

    #[test]
    fn amounts_read_well() {
        let shown = [0.0, -1e-9, 0.0077, -0.018, 1234567.891].map(|amount| Dollars(amount).to_string());
        assert_eq!(shown, ["$0.00", "$0.00", "$0.0077", "-$0.02", "$1,234,567.89"]);
        assert_eq!(Tokens(-12_005).to_string(), "-12,005");
    }

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn the_parts_add_up_to_the_bill(tokens in prop::array::uniform7(0..50_000i64)) {
            let [cached, short, long, new, output, prefix, lost] = tokens.map(Tokens);
            let counts = Counts { cached, written: short + long, long_written: long, new, output };
            let listed = (cached.0 + short.0 * 25 + long.0 * 40 + new.0 * 20 + output.0 * 100) as f64 / 1e7;
            let spend = Spend::of(&counts, &RATES, prefix * 4.0, lost * 4.0);
            prop_assert!((spend.total().0 - listed).abs() < 1e-9 && (RATES.cost(&counts).0 - listed).abs() < 1e-9);
            prop_assert!(spend.parts().iter().all(|part| part.0 >= 0.0));
        }
    }
}
