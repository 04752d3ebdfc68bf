//! Whether a batch pays, and how far back it should reach.

use foldhash::HashSet;

use super::risk::Risk;
use super::{Item, Objective, stub};
use crate::billing::{Dollars, Tokens};
use crate::history::Key;
use crate::models::Cache;
use crate::pricing::CostModel;

/// A batch spends the chance of a larger one a little later, so it has to win by a share of the expected bill. On a warm
/// cache most of the margin is what the next batch will write again: about the latest turns' bytes.
const COLD_MARGIN: f64 = 0.05;
const WARM_MARGIN: f64 = 0.005;
const WARM_MARGIN_BYTES: usize = 22_000;
/// When buying room: the bytes that a certain recall is worth, and the share and the bytes that a batch has to free.
const RECALL_BYTES: f64 = 1500.0;
const CONTEXT_SHARE: f64 = 0.18;
const CONTEXT_BYTES: f64 = 12_000.0;
/// A stub has to be this much shorter than its result to be worth having.
const MIN_SAVING_BYTES: usize = 200;

fn margin(costs: &CostModel) -> Dollars {
    let bill = Tokens::of_bytes(costs.size) * costs.carrying();
    match costs.cache {
        Cache::Warm => bill * WARM_MARGIN + Tokens::of_bytes(WARM_MARGIN_BYTES) * costs.write,
        _ => bill * COLD_MARGIN,
    }
}

/// The bytes that were cached, and that a batch which starts at `item` makes the provider write again.
pub fn spoiled(costs: &CostModel, item: &Item) -> usize {
    let is_found = costs.lookback.is_none_or(|steps| costs.turn - item.turn < steps);
    let depth = if is_found { item.depth } else { costs.size };
    if costs.cache == Cache::Warm { depth.saturating_sub(costs.new_size) } else { 0 }
}

/// The items of the best batch, or none if no batch is worth it now.
pub fn choose(items: &[Item], risks: &[Option<Risk>], costs: &CostModel, objective: Objective) -> Vec<usize> {
    let (mut chosen, mut referred_to) = (Vec::new(), HashSet::<Key>::default());
    let (mut gain, mut removed) = (0.0, 0);
    let mut best = (0.0, 0);
    for (index, (item, risk)) in items.iter().zip(risks).enumerate().rev() {
        let saving = item.size.saturating_sub(stub::bytes(item, stub::NAMES));
        let worth = risk.map_or(0.0, |risk| match objective {
            Objective::Bill => costs.gain(saving, risk.probability, item.original_size).0,
            Objective::Context => saving as f64 - RECALL_BYTES * risk.probability,
        });
        if worth <= 0.0 || saving < MIN_SAVING_BYTES || referred_to.contains(&item.key) {
            referred_to.extend(&item.targets);
            continue;
        }
        chosen.push(index);
        (gain, removed) = (gain + worth, removed + saving);
        let net = match objective {
            Objective::Bill => {
                gain - (Tokens::of_bytes(spoiled(costs, item)) * (costs.write - costs.cached) + margin(costs)).0
            }
            Objective::Context => removed as f64 - (costs.size as f64 * CONTEXT_SHARE).max(CONTEXT_BYTES),
        };
        if net > best.0 {
            best = (net, chosen.len());
        }
    }
    chosen.truncate(best.1);
    chosen.reverse();
    chosen
}
