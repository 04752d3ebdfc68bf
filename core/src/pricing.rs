//! What it saves to leave text out of a conversation, and what it costs when the model asks for it after all.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::billing::{Dollars, Price, Tokens, recall_trip};
use crate::history::Hidden;
use crate::models::Cache;

/// Recorded runs have about 45 requests to go at any point. A young run is given fewer, as a batch that it does not
/// live to repay is what makes a run dearer.
const FIRST_HORIZON: f64 = 4.0;
const HORIZON_GROWTH: f64 = 0.6;
const LONGEST_HORIZON: f64 = 60.0;
/// A recall also costs time and attention, so it weighs a little more than its price.
const RECALL_AVERSION: f64 = 1.2;
/// How many cuts the built-in chance of a recall counts for, beside those that the ledger has seen.
const PRIOR_CUTS: f64 = 10.0;

/// The prices and the state of the cache that a request meets.
#[derive(Clone, Copy)]
pub struct CostModel {
    pub cached: Price,
    pub write: Price,
    pub output: Price,
    pub cache: Cache,
    /// How many turns back the provider looks for a cached prefix, if not all of them.
    pub lookback: Option<usize>,
    pub turn: usize,
    /// The prompt's bytes, and how many at its end no earlier request had.
    pub size: usize,
    pub new_size: usize,
}

impl CostModel {
    /// The price of carrying text through the requests that are expected to follow. Long runs tend to go on.
    pub fn carrying(&self) -> Price {
        self.rereading() * (FIRST_HORIZON + HORIZON_GROWTH * self.turn as f64).min(LONGEST_HORIZON)
    }

    fn rereading(&self) -> Price {
        if self.cache == Cache::Absent { self.write } else { self.cached }
    }

    /// What sending `bytes` now, and carrying them to the end of the run, is expected to cost.
    pub fn lifelong(&self, bytes: usize) -> Dollars {
        Tokens::of_bytes(bytes) * (self.write + self.carrying())
    }

    /// What leaving out `removed` bytes gains, if the model takes a whole extra request for `fetched` bytes with `chance`.
    pub fn gain(&self, removed: usize, chance: f64, fetched: usize) -> Dollars {
        let recall = recall_trip(Tokens::of_bytes(self.size) * self.rereading(), self.output) + self.lifelong(fetched);
        self.lifelong(removed) - recall * (RECALL_AVERSION * chance)
    }
}

/// How one model has taken one kind of cut.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct RecallCount {
    pub cuts: u64,
    pub recalls: u64,
    pub recalled_bytes: u64,
}

/// By model, and by what was hidden.
pub type RecallCounts = BTreeMap<String, BTreeMap<Hidden, RecallCount>>;

impl RecallCount {
    /// The chance of a recall, starting from `prior`. It stays above half of that, since a model that runs a narrower
    /// command takes the same extra step and is not counted.
    pub fn chance(self, prior: f64) -> f64 {
        ((self.recalls as f64 + prior * PRIOR_CUTS) / (self.cuts as f64 + PRIOR_CUTS)).clamp(prior / 2.0, 1.0)
    }

    /// The bytes that a recall fetches, starting from `prior`.
    pub fn fetched(self, prior: usize) -> usize {
        (self.recalled_bytes as usize + prior) / (self.recalls as usize + 1)
    }
}

impl std::ops::AddAssign for RecallCount {
    fn add_assign(&mut self, other: Self) {
        self.cuts += other.cuts;
        self.recalls += other.recalls;
        self.recalled_bytes += other.recalled_bytes;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chance_of_a_recall_moves_from_the_prior_to_what_was_seen() {
        let chance = |cuts, recalls| RecallCount { cuts, recalls, recalled_bytes: 0 }.chance(0.2);
        assert_eq!([chance(0, 0), chance(90, 78), chance(990, 0), chance(1, 50)], [0.2, 0.8, 0.1, 1.0]);
    }
}
