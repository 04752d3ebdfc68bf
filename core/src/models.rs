//! What is known about models: prices, how their cache works, and whether they bind history.

use std::time::Duration;

use serde::Deserialize;

use crate::bill::{Rates, Usage};
use crate::text::Pattern;
use crate::time::Timestamp;

/// Agents' histories of code and JSON run at about this. It serves where a provider reports no usage.
pub const BYTES_PER_TOKEN: f64 = 3.8;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Models {
    /// Tried in order.
    #[serde(rename = "model")]
    known: Vec<Model>,
    unknown: Model,
}

/// Prices are in dollars for a million tokens.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Model {
    /// The model's name in metrics and reports.
    pub name: String,
    matches: Option<Pattern>,
    host: Option<Pattern>,
    pub input: f64,
    pub cached: f64,
    write: Option<f64>,
    long_write: Option<f64>,
    pub output: f64,
    off_peak: Option<OffPeak>,
    lifetime_minutes: Option<u32>,
    long_lifetime_minutes: Option<u32>,
    /// How many steps back the cache is searched for a matching prefix; all of them if absent.
    pub lookback: Option<usize>,
    binds_history: Option<bool>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct OffPeak {
    factor: f64,
    peak_hours: Vec<i64>,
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

impl Models {
    pub fn find(&self, host: &str, name: &str) -> &Model {
        let fits = |pattern: &Option<Pattern>, text| pattern.as_ref().is_none_or(|pattern| pattern.is_match(text));
        self.known.iter().find(|model| fits(&model.host, host) && fits(&model.matches, name)).unwrap_or(&self.unknown)
    }

    /// Up to three known names that are spelt most like `name`.
    pub fn nearest(&self, name: &str) -> Vec<String> {
        let shared = |known: &&str| {
            known.as_bytes().windows(2).filter(|pair| name.as_bytes().windows(2).any(|own| own == *pair)).count()
        };
        let mut names: Vec<_> = self.known.iter().map(|model| model.name.as_str()).collect();
        names.sort_by_key(|known| std::cmp::Reverse(shared(known)));
        names.into_iter().take(3).map(str::to_owned).collect()
    }

    /// Names the first price that cannot be right.
    pub fn check(&self) -> Result<(), String> {
        for model in self.known.iter().chain([&self.unknown]) {
            let prices = [
                model.input,
                model.cached,
                model.write(false),
                model.write(true),
                model.output,
                model.off_peak.as_ref().map_or(1.0, |off_peak| off_peak.factor),
            ];
            if prices.iter().any(|price| !price.is_finite() || *price < 0.0) {
                return Err(format!("the prices of {:?} must be numbers from 0 up", model.name));
            }
        }
        Ok(())
    }
}

impl Model {
    /// Whether no price is known for the model, so that its dollars are a guess.
    pub fn is_guessed(&self) -> bool {
        self.name == "unknown"
    }

    /// The prices of a request that was made `at` a time.
    pub fn rates(&self, at: Timestamp, _usage: &Usage) -> Rates {
        let model = self.at(at);
        let Self { input, cached, output, .. } = model;
        Rates { input, cached, write: model.write(false), long_write: model.write(true), output }
    }

    /// The model at the prices of one moment.
    pub fn at(&self, now: Timestamp) -> Self {
        let is_off = |off_peak: &&OffPeak| !now.weekday_hour().is_some_and(|hour| off_peak.peak_hours.contains(&hour));
        let factor = self.off_peak.as_ref().filter(is_off).map_or(1.0, |off_peak| off_peak.factor);
        let [input, cached, output] = [self.input, self.cached, self.output].map(|price| price * factor);
        let [write, long_write] = [false, true].map(|long| Some(self.write(long) * factor));
        Self { input, cached, output, write, long_write, ..self.clone() }
    }

    /// The price of a token that is not yet cached. `long` is whether the request asks for the long cache lifetime.
    pub fn write(&self, long: bool) -> f64 {
        self.long_write.filter(|_| long).or(self.write).unwrap_or(self.input)
    }

    /// The idle time after which the cache has surely lapsed, if there is one.
    pub fn lifetime(&self, long: bool) -> Option<Duration> {
        let minutes = self.long_lifetime_minutes.filter(|_| long).or(self.lifetime_minutes)?;
        Some(Duration::from_mins(minutes.into()))
    }

    /// The dollars that one more byte of prompt costs: written once, and read on each of `later` requests.
    pub fn byte_value(&self, long: bool, later: f64) -> f64 {
        (self.write(long) + later * self.cached) / BYTES_PER_TOKEN / 1e6
    }

    pub fn binds_history(&self, signed_reasoning: bool) -> bool {
        self.binds_history.unwrap_or(signed_reasoning)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn built_in() -> Models {
        toml::from_str(include_str!("../../config/models.toml")).unwrap()
    }

    #[test]
    fn deepseeks_own_host_is_cheaper_off_peak() {
        // Friday 25 December 2026, at midnight.
        let price = |host, hours: i64| {
            built_in().find(host, "deepseek-flash").at(Timestamp((1_798_156_800 + hours * 3600) * 1000)).input
        };
        assert_eq!([2, 5, 26].map(|hours| price("api.deepseek.com", hours)), [0.3, 0.15, 0.15]);
        assert_eq!(price("gateway.test", 5), 0.3);
    }

    #[test]
    fn a_version_may_be_spelt_with_a_dash() {
        let binds = |name| built_in().find("gateway.test", name).binds_history(false);
        assert_eq!(["gpt-6-sol", "gpt-6-1-sol", "gpt-6-2-sol", "gpt-6.3-astra"].map(binds), [false, false, true, true]);
    }
}
