//! The format of `models.toml`, whose comments explain each field.

use std::time::Duration;

use serde::Deserialize;

use super::schedule::{Band, OffPeak, Schedule};
use crate::text::Pattern;

/// In each list, the first entry that fits is used.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Table {
    #[serde(default)]
    pub model: Vec<OwnModel>,
    pub alias: Vec<Alias>,
    pub guess: Vec<Alias>,
    pub newest: Vec<Alias>,
    pub cache: Vec<CacheRules>,
    pub unknown: OwnModel,
}

/// A model with prices and cache rules of its own.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OwnModel {
    pub name: String,
    matches: Option<Pattern>,
    host: Option<Pattern>,
    input: f64,
    cached: f64,
    write: Option<f64>,
    long_write: Option<f64>,
    output: f64,
    off_peak: Option<OffPeak>,
    lifetime_minutes: Option<Minutes>,
    long_lifetime_minutes: Option<Minutes>,
    lookback: Option<usize>,
    lookback_blocks: Option<usize>,
    binds_history: Option<bool>,
}

/// Names that take the prices of a listed model.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Alias {
    matches: Pattern,
    host: Option<Pattern>,
    pub priced_as: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CacheRules {
    pub matches: Option<Pattern>,
    pub lifetime_minutes: Option<Minutes>,
    pub long_lifetime_minutes: Option<Minutes>,
    pub long_write_factor: Option<f64>,
    pub lookback: Option<usize>,
    pub lookback_blocks: Option<usize>,
    pub binds_history: Option<bool>,
    pub reasoning_may_go: Option<bool>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "f64")]
pub struct Minutes(pub Duration);

impl TryFrom<f64> for Minutes {
    type Error = &'static str;

    fn try_from(minutes: f64) -> Result<Self, Self::Error> {
        Duration::try_from_secs_f64(minutes * 60.0).map(Self).or(Err("expected a number of minutes from 0 up"))
    }
}

/// An absent pattern fits anything.
pub fn fits(pattern: Option<&Pattern>, text: &str) -> bool {
    pattern.is_none_or(|pattern| pattern.is_match(text))
}

impl Alias {
    pub fn fits(&self, host: &str, name: &str) -> bool {
        fits(self.host.as_ref(), host) && self.matches.is_match(name)
    }
}

impl OwnModel {
    pub fn fits(&self, host: &str, name: &str) -> bool {
        fits(self.host.as_ref(), host) && fits(self.matches.as_ref(), name)
    }

    pub fn schedule(&self) -> Schedule {
        let Self { input, cached, write, long_write, output, .. } = *self;
        Schedule::flat(
            Band { above: Default::default(), input, cached: Some(cached), write, long_write, output },
            self.off_peak.clone(),
        )
    }

    pub fn rules(&self) -> CacheRules {
        let Self { lifetime_minutes, long_lifetime_minutes, lookback, lookback_blocks, binds_history, .. } = *self;
        CacheRules {
            lifetime_minutes,
            long_lifetime_minutes,
            lookback,
            lookback_blocks,
            binds_history,
            ..CacheRules::default()
        }
    }
}
