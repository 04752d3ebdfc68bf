//! What is known about models: prices, how their cache works, and whether they bind history.

use std::time::Duration;

use serde::Deserialize;

use crate::output::Pattern;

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
    lifetime_minutes: Option<u32>,
    long_lifetime_minutes: Option<u32>,
    /// How many steps back the cache is searched for a matching prefix; all of them if absent.
    pub lookback: Option<usize>,
    binds_history: Option<bool>,
}

impl Models {
    pub fn find(&self, host: &str, name: &str) -> &Model {
        let fits = |pattern: &Option<Pattern>, text| pattern.as_ref().is_none_or(|pattern| pattern.is_match(text));
        self.known.iter().find(|model| fits(&model.host, host) && fits(&model.matches, name)).unwrap_or(&self.unknown)
    }

    /// Names the first price that cannot be right.
    pub fn check(&self) -> Result<(), String> {
        for model in self.known.iter().chain([&self.unknown]) {
            let prices = [model.input, model.cached, model.write(false), model.write(true), model.output];
            if prices.iter().any(|price| !price.is_finite() || *price < 0.0) {
                return Err(format!("the prices of {:?} must be numbers from 0 up", model.name));
            }
        }
        Ok(())
    }
}

impl Model {
    /// The price of a token that is not yet cached. `long` is whether the request asks for the long cache lifetime.
    pub fn write(&self, long: bool) -> f64 {
        self.long_write.filter(|_| long).or(self.write).unwrap_or(self.input)
    }

    /// The idle time after which the cache has surely lapsed, if there is one.
    pub fn lifetime(&self, long: bool) -> Option<Duration> {
        let minutes = self.long_lifetime_minutes.filter(|_| long).or(self.lifetime_minutes)?;
        Some(Duration::from_secs(u64::from(minutes) * 60))
    }

    /// The dollars that one more byte of prompt costs: written once, and read on each of `later` requests.
    pub fn byte_value(&self, long: bool, later: f64) -> f64 {
        (self.write(long) + later * self.cached) / BYTES_PER_TOKEN / 1e6
    }

    pub fn binds_history(&self, signed_reasoning: bool) -> bool {
        self.binds_history.unwrap_or(signed_reasoning)
    }
}
