//! What a request cost, and what it would have cost without trommel. `docs/savings.md` gives the method.

use std::collections::BTreeMap;

use trommel_core::bill::{CACHEABLE_TOKENS, Split, Usage};
use trommel_core::decision::Decision;
use trommel_core::models::{BYTES_PER_TOKEN, Cache};
use trommel_core::planning::{Effect, Removed};
use trommel_core::repair::{Breakpoint, Change};

use super::Facts;

/// The shell call with which a model recalls, and a sentence before it.
const RECALL_CALL_TOKENS: f64 = 40.0;

#[derive(Debug, Default)]
pub struct Account {
    pub tokens_before: f64,
    pub tokens_after: f64,
    /// Dollars, input and output.
    pub cost: f64,
    /// Where the cost went, if the provider reported usage.
    pub split: Option<Split>,
    /// Each decision's tokens removed and dollars saved. Either can be negative.
    pub shares: BTreeMap<Decision, (f64, f64)>,
    /// The dollars that each decision in `observe` mode would have saved.
    pub would_save: BTreeMap<Decision, f64>,
}

impl Account {
    pub fn saved(&self) -> f64 {
        self.shares.values().map(|(_, dollars)| dollars).sum()
    }

    pub fn of(effect: &Effect, reported: Option<Usage>, facts: &Facts) -> Self {
        let missed_tokens = facts.miss.as_ref().map_or(0, |miss| miss.tokens);
        let usage = reported.filter(|usage| usage.billed().input() > 0).map(|usage| effect.with_lifetime(usage));
        let sent_bytes = effect.sent_bytes().max(1) as f64;
        let tokens_after = usage.map_or(sent_bytes / BYTES_PER_TOKEN, |usage| usage.input() as f64);
        let tokens = |bytes: i64| bytes as f64 * tokens_after / sent_bytes;

        // The previous request, as it was sent: what the cache would hold if it had kept all of it.
        let removed_before = effect.removed.values().map(|removed| removed.before).sum::<i64>();
        let known = tokens(effect.size as i64 - effect.new_size as i64 - removed_before).max(0.0);
        let lost = effect
            .batch
            .map_or(0.0, |batch| if batch.cache == Cache::Warm { tokens(batch.spoiled as i64) } else { known });
        // Without a effect, the cache is taken to hold the previous request.
        let billed = usage.unwrap_or_else(|| {
            let cached = (known - lost).clamp(0.0, tokens_after) as u64;
            let written = (tokens_after as u64).saturating_sub(cached);
            effect.with_lifetime(Usage { cached: Some(cached), written, ..reported.unwrap_or_default() })
        });
        let rates = effect.model.rates(effect.at, &billed).as_charged(&billed);
        let prefix = tokens(effect.prefix_bytes as i64);
        let split = Split::of(&billed, &rates, prefix as u64, missed_tokens);
        let cached = billed.cached.unwrap_or(0) as f64;
        // The prefix alone shows nothing, as other conversations keep it cached too.
        let has_history = cached > known / 2.0 && missed_tokens as f64 <= (known - prefix).max(0.0) / 2.0;
        // Whether the same request without trommel would have found the previous one cached.
        let is_warm = billed.cached.is_some()
            && facts.kept.tokens == 0
            && effect.batch.map_or(has_history, |batch| batch.cache == Cache::Warm);
        let miss_price = rates.uncached(&billed);
        let old_price = if is_warm { rates.cached } else { miss_price };
        // The provider did not have to write the new part, so this request repeats one that it has seen.
        let is_repeat = is_warm && tokens_after - cached < (tokens_after - known.max(prefix)) / 4.0;
        let new_price = if is_repeat { rates.cached } else { miss_price };
        let input_cost = cached * rates.cached + (tokens_after - cached) * miss_price;

        let saving = |decision, Removed { before, now }| {
            // Tools come first in a prompt, so they are read if anything is that no ping kept.
            let is_read = decision == Decision::Tools && cached > facts.kept.tokens as f64;
            let old_price = if is_read { rates.cached } else { old_price };
            (tokens(before) * old_price + tokens(now - before) * new_price) / 1e6
        };
        let mut shares: BTreeMap<_, _> =
            effect.removed.iter().map(|(decision, it)| (*decision, (tokens(it.now), saving(*decision, *it)))).collect();
        let mut would_save: BTreeMap<_, _> =
            effect.would_remove.iter().map(|(decision, removed)| (*decision, saving(*decision, *removed))).collect();
        if let Some((batch, removed)) = effect.observed_batch.zip(effect.would_remove.get(&Decision::Forgetting)) {
            // What the batch removes was cached, and the rest of what it reaches would have been written again.
            let (gone, spoiled) = (tokens(removed.now - removed.before), tokens(batch.spoiled as i64));
            *would_save.entry(Decision::Forgetting).or_default() -= spoiled.max(gone) * (miss_price - old_price) / 1e6;
        }
        if effect.batch.is_some() && is_warm {
            shares.entry(Decision::Forgetting).or_default().1 -=
                (known - cached).max(0.0) * (miss_price - rates.cached) / 1e6;
        }
        if effect.is_recall_trip {
            // Without trommel there would have been no such request, so it saved nothing and all of it is a cost.
            shares.values_mut().for_each(|(_, saved)| *saved = 0.0);
            shares.entry(Decision::Recall).or_default().1 = -(input_cost + RECALL_CALL_TOKENS * rates.output) / 1e6;
        }
        let rewrite = |tokens: u64| tokens as f64 * rates.rewrite(effect.long_cache) / 1e6;
        if facts.is_ping {
            shares.insert(Decision::KeepWarm, (0.0, -split.total()));
        } else if facts.kept.tokens > 0 {
            shares.insert(Decision::KeepWarm, (0.0, rewrite(facts.kept.tokens)));
        } else if facts.kept.observed_tokens > 0 {
            would_save.insert(Decision::KeepWarm, rewrite(facts.kept.observed_tokens));
        }
        let tokens_before = tokens_after + tokens(effect.removed_now());
        let (repair, uses_cache) = (effect.repair, cached > 0.0 || billed.written > 0);
        let readable = if repair.change == Change::Other { 0.0 } else { missed_tokens as f64 };
        match repair.breakpoint {
            _ if usage.is_none() || effect.is_recall_trip => {}
            Breakpoint::Added if uses_cache => {
                // Without the breakpoint, all of the prompt would have been plain input.
                let others: f64 = shares.values().map(|(_, saved)| saved).sum();
                shares.insert(Decision::CacheRepair, (0.0, (tokens_before * rates.input - input_cost) / 1e6 - others));
            }
            Breakpoint::Missing if repair.is_observing && !uses_cache && tokens_after >= CACHEABLE_TOKENS as f64 => {
                let marked = readable * rates.cached + (tokens_after - readable) * rates.write;
                would_save.insert(Decision::CacheRepair, (input_cost - marked) / 1e6);
            }
            _ if repair.change != Change::ToolOrder => {}
            _ if repair.keeps_order => {
                // What pings kept has been credited to them.
                let spared = (cached as u64).saturating_sub(facts.kept.tokens);
                shares.insert(Decision::CacheRepair, (0.0, rewrite(spared)));
            }
            _ if repair.is_observing => _ = would_save.insert(Decision::CacheRepair, rewrite(readable as u64)),
            _ => {}
        }
        Self { tokens_before, tokens_after, cost: split.total(), split: usage.map(|_| split), shares, would_save }
    }
}

/// An amount as people read it. Single runs save cents or less, so small amounts get more digits.
pub fn dollars(amount: f64) -> String {
    let digits = if amount.abs() < 1.0 && amount != 0.0 { 4 } else { 2 };
    format!("{}${:.digits$}", if amount < 0.0 { "-" } else { "" }, amount.abs())
}
