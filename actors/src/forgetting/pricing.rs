//! Whether a batch pays, and how far back it should reach.

use foldhash::HashSet;

use super::risk::Risk;
use super::{Item, Objective, stub_bytes};
use crate::history::Key;
use crate::models::{BYTES_PER_TOKEN, Cache};

/// Recorded runs have about 45 requests to go at any point. A young run is given fewer, as a batch that it does not
/// live to repay is what makes a run dearer.
const FIRST_HORIZON: f64 = 8.0;
const HORIZON_GROWTH: f64 = 0.6;
const LONGEST_HORIZON: f64 = 60.0;
/// A recall also costs time and attention, so it weighs a little more than its price.
const RECALL_AVERSION: f64 = 1.2;
/// A batch spends the chance of a larger one a little later, so it has to win by a share of the expected bill. On a warm
/// cache most of the margin is what the next batch will write again: about the latest turns' bytes.
const COLD_MARGIN: f64 = 0.05;
const WARM_MARGIN: f64 = 0.005;
const WARM_MARGIN_BYTES: f64 = 22_000.0;
/// When buying room: the bytes that a certain recall is worth, and the share and the bytes that a batch has to free.
const RECALL_BYTES: f64 = 1500.0;
const CONTEXT_SHARE: f64 = 0.18;
const CONTEXT_BYTES: f64 = 12_000.0;
/// A stub has to be this much shorter than its result to be worth having.
const MIN_SAVING_BYTES: usize = 200;

/// The prices and the state of the cache that a request meets.
#[derive(Clone, Copy)]
pub struct Market {
    /// Dollars for a million tokens read from the cache, and written to it.
    pub cached: f64,
    pub write: f64,
    pub cache: Cache,
    /// How many turns back the provider looks for a cached prefix, if not all of them.
    pub lookback: Option<usize>,
    pub turn: usize,
    /// The prompt's bytes, and how many at its end no earlier request had.
    pub size: usize,
    pub new_size: usize,
}

impl Market {
    /// The requests that are expected to follow. Runs that have lasted long tend to go on for longer.
    fn horizon(&self) -> f64 {
        (FIRST_HORIZON + HORIZON_GROWTH * self.turn as f64).min(LONGEST_HORIZON)
    }

    /// What each later request pays for a token.
    fn carry(&self) -> f64 {
        if self.cache == Cache::Absent { self.write } else { self.cached }
    }

    fn margin(&self) -> f64 {
        let bill = self.size as f64 * self.carry() * self.horizon();
        match self.cache {
            Cache::Warm => WARM_MARGIN * bill + WARM_MARGIN_BYTES * self.write,
            _ => COLD_MARGIN * bill,
        }
    }

    /// What carrying `bytes` to the end of the run is expected to cost.
    pub fn dollars(&self, bytes: usize) -> f64 {
        bytes as f64 / BYTES_PER_TOKEN * self.horizon() * self.carry() / 1e6
    }

    /// The bytes that were cached, and that a batch which starts at `item` makes the provider write again.
    pub fn spoiled(&self, item: &Item) -> usize {
        let is_found = self.lookback.is_none_or(|steps| self.turn - item.turn < steps);
        let depth = if is_found { item.depth } else { self.size };
        if self.cache == Cache::Warm { depth.saturating_sub(self.new_size) } else { 0 }
    }
}

/// The items of the best batch, or none if no batch is worth it now.
pub fn choose(items: &[Item], risks: &[Option<Risk>], market: &Market, objective: Objective) -> Vec<usize> {
    let lifelong = market.write + market.horizon() * market.carry();
    let (mut chosen, mut referred_to) = (Vec::new(), HashSet::<Key>::default());
    let (mut gain, mut removed) = (0.0, 0);
    let mut best = (0.0, 0);
    for (index, (item, risk)) in items.iter().zip(risks).enumerate().rev() {
        let saving = item.size.saturating_sub(stub_bytes(item));
        // A recall is one more request, and brings the whole original back for good.
        let recall = market.size as f64 * market.carry() + item.original_size as f64 * lifelong;
        let worth = risk.map_or(0.0, |risk| match objective {
            Objective::Bill => saving as f64 * lifelong - RECALL_AVERSION * risk.probability * recall,
            Objective::Context => saving as f64 - RECALL_BYTES * risk.probability,
        });
        if worth <= 0.0 || saving < MIN_SAVING_BYTES || referred_to.contains(&item.key) {
            referred_to.extend(&item.targets);
            continue;
        }
        chosen.push(index);
        (gain, removed) = (gain + worth, removed + saving);
        let net = match objective {
            Objective::Bill => gain - market.spoiled(item) as f64 * (market.write - market.cached) - market.margin(),
            Objective::Context => removed as f64 - (market.size as f64 * CONTEXT_SHARE).max(CONTEXT_BYTES),
        };
        if net > best.0 {
            best = (net, chosen.len());
        }
    }
    chosen.truncate(best.1);
    chosen.reverse();
    chosen
}
