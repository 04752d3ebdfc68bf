//! How a model's prices depend on the date, the hour, the tier and the size of the prompt.

use serde::Deserialize;

use crate::billing::{Rates, Tier, Tokens};
use crate::time::Timestamp;

/// Each tier's periods, oldest first. The standard tier has at least one.
#[derive(Debug, Deserialize)]
pub struct Schedule(Vec<Period>);

#[derive(Debug, Deserialize)]
struct Period {
    #[serde(default)]
    tier: Tier,
    #[serde(default)]
    from: Timestamp,
    /// Smallest first.
    bands: Vec<Band>,
    off_peak: Option<OffPeak>,
}

/// The prices of a whole request whose prompt has more than `above` tokens.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Band {
    pub above: Tokens,
    pub input: f64,
    pub cached: Option<f64>,
    pub write: Option<f64>,
    pub long_write: Option<f64>,
    pub output: f64,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OffPeak {
    factor: f64,
    peak_hours: Vec<i64>,
}

impl Band {
    fn rates(&self) -> Rates {
        let write = self.write.unwrap_or(self.input);
        Rates::of([self.input, self.cached.unwrap_or(self.input), write, self.long_write.unwrap_or(write), self.output])
    }
}

impl Schedule {
    pub fn flat(band: Band, off_peak: Option<OffPeak>) -> Self {
        Self(vec![Period { tier: Tier::Standard, from: Timestamp(0), bands: vec![band], off_peak }])
    }

    pub fn without_off_peak(mut self) -> Self {
        self.0.iter_mut().for_each(|period| period.off_peak = None);
        self
    }

    /// Prices a long write at `factor` times the input, where there is a write fee and no price for the long one.
    pub fn with_long_write(mut self, factor: Option<f64>) -> Self {
        for band in self.0.iter_mut().flat_map(|period| &mut period.bands).filter(|band| band.write.is_some()) {
            band.long_write = band.long_write.or(factor.map(|factor| factor * band.input));
        }
        self
    }

    pub fn has(&self, tier: Tier) -> bool {
        self.0.iter().any(|period| period.tier == tier)
    }

    pub fn prices_reads(&self) -> bool {
        self.0.iter().flat_map(|period| &period.bands).any(|band| band.cached.is_some())
    }

    /// A tier without prices gets the standard ones, and a time before the first period gets that period's.
    pub fn rates(&self, at: Timestamp, tier: Tier, prompt: Tokens) -> Rates {
        let tier = if self.has(tier) { tier } else { Tier::Standard };
        let periods = self.0.iter().filter(|period| period.tier == tier);
        let Some(period) = periods.reduce(|old, new| if new.from <= at { new } else { old }) else {
            return Rates::default();
        };
        let band = period.bands.iter().reduce(|small, large| if prompt > large.above { large } else { small });
        let is_off = |off_peak: &&OffPeak| !at.weekday_hour().is_some_and(|hour| off_peak.peak_hours.contains(&hour));
        let factor = period.off_peak.as_ref().filter(is_off).map_or(1.0, |off_peak| off_peak.factor);
        band.map(Band::rates).unwrap_or_default().times(factor)
    }

    /// Whether there are standard prices, and every price is a number from 0 up.
    pub fn is_sound(&self) -> bool {
        let is_price = |price: f64| price.is_finite() && price >= 0.0;
        let has_prices = |band: &Band| band.rates().all().into_iter().all(is_price);
        self.has(Tier::Standard)
            && self.0.iter().all(|period| {
                !period.bands.is_empty()
                    && period.bands.iter().all(has_prices)
                    && period.off_peak.as_ref().is_none_or(|off_peak| is_price(off_peak.factor))
            })
    }
}
