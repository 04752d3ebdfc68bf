//! What each decision saved in one request: what that would have cost without it, less what it did. `docs/savings.md`
//! gives the method.

use std::collections::BTreeMap;

use crate::billing::{CACHEABLE_TOKENS, Counts, Dollars, Price, Purpose, Rates, Record, Tokens, recall_trip};
use crate::conversation::CacheOutcome;
use crate::decision::Decision;
use crate::models::Cache;
use crate::planning::{Effect, Removed};
use crate::repair::{Breakpoint, Change};

#[derive(Clone, Copy, Debug, Default)]
pub struct Share {
    /// Either can be negative.
    pub tokens: Tokens,
    pub saved: Dollars,
}

#[derive(Debug, Default)]
pub struct Saving {
    pub shares: BTreeMap<Decision, Share>,
    /// What each decision in `observe` mode would have saved.
    pub would_save: BTreeMap<Decision, Dollars>,
}

impl Saving {
    /// `record` is priced at `rates`. `is_reported` is whether its counts are the provider's.
    pub fn of(effect: &Effect, record: &Record, rates: Rates, cache: &CacheOutcome, is_reported: bool) -> Self {
        let (request, mut saving) = (Request::new(effect, record, rates, cache), Self::default());
        saving.add_cuts(&request);
        if effect.is_recall_trip {
            // Without trommel there would have been no such request, so it saved nothing and all of it is a cost.
            saving.shares.values_mut().for_each(|share| share.saved = Dollars::ZERO);
            saving.credit(Decision::Recall, -recall_trip(rates.input_cost(&request.counts), rates.output));
        }
        saving.add_pings(&request, record);
        if is_reported && !effect.is_recall_trip {
            saving.add_repair(&request);
        }
        saving
    }

    pub fn total(&self) -> Dollars {
        self.shares.values().map(|share| share.saved).sum()
    }

    pub fn tokens(&self) -> Tokens {
        self.shares.values().map(|share| share.tokens).sum()
    }

    fn credit(&mut self, decision: Decision, saved: Dollars) {
        self.shares.entry(decision).or_default().saved += saved;
    }

    fn add_cuts(&mut self, request: &Request<'_>) {
        let Request { effect, counts, rates, known, .. } = *request;
        for (&decision, &removed) in &effect.removed {
            let share = Share { tokens: request.tokens(removed.now), saved: request.price_of(decision, removed) };
            self.shares.insert(decision, share);
        }
        self.would_save.extend(effect.would_remove.iter().map(|(it, removed)| (*it, request.price_of(*it, *removed))));
        let rewrite = rates.uncached(&counts) - request.old_price;
        if effect.batch.is_some() {
            self.credit(Decision::Forgetting, -(known.less(counts.cached) * rewrite));
        }
        if let Some((batch, removed)) = effect.observed_batch.zip(effect.would_remove.get(&Decision::Forgetting)) {
            // What the batch removes was cached, and the rest of what it reaches would have been written again.
            let spoiled = request.tokens((removed.now - removed.before).max(batch.spoiled as i64));
            *self.would_save.entry(Decision::Forgetting).or_default() -= spoiled * rewrite;
        }
    }

    fn add_pings(&mut self, &Request { cache, rates, .. }: &Request<'_>, record: &Record) {
        let rewrite = rates.rewrite(cache.is_long);
        if record.purpose == Purpose::Ping {
            self.credit(Decision::KeepWarm, -record.spend.total());
        } else if cache.kept > Tokens::ZERO {
            self.credit(Decision::KeepWarm, cache.kept * rewrite);
        } else if cache.would_keep > Tokens::ZERO {
            self.would_save.insert(Decision::KeepWarm, cache.would_keep * rewrite);
        }
    }

    fn add_repair(&mut self, &Request { effect, cache, counts, rates, lost, .. }: &Request<'_>) {
        let (repair, paid, uses_cache) = (effect.repair, rates.input_cost(&counts), counts.new < counts.input());
        let readable = if cache.change == Change::Other { Tokens::ZERO } else { lost };
        match repair.breakpoint {
            // Without the breakpoint, all of the prompt would have been plain input.
            Breakpoint::Added if uses_cache => {
                self.credit(
                    Decision::CacheRepair,
                    (counts.input() + self.tokens()) * rates.input - paid - self.total(),
                );
            }
            Breakpoint::Missing if repair.is_observing && !uses_cache && counts.new >= CACHEABLE_TOKENS => {
                let marked = readable * rates.cached + (counts.new - readable) * rates.write;
                self.would_save.insert(Decision::CacheRepair, paid - marked);
            }
            _ if cache.change != Change::ToolOrder => {}
            // What pings kept has been credited to them.
            _ if repair.keeps_order => {
                self.credit(Decision::CacheRepair, counts.cached.less(cache.kept) * rates.rewrite(cache.is_long));
            }
            _ if repair.is_observing => {
                self.would_save.insert(Decision::CacheRepair, readable * rates.rewrite(cache.is_long));
            }
            _ => {}
        }
    }
}

/// A request, and the prices that its text would have had without trommel.
struct Request<'a> {
    effect: &'a Effect,
    cache: &'a CacheOutcome,
    counts: Counts,
    rates: Rates,
    lost: Tokens,
    /// The previous request, as it was sent: what the cache would hold if it had kept all of it.
    known: Tokens,
    /// Of text that the previous request had too, and of text that it lacked.
    old_price: Price,
    new_price: Price,
}

impl<'a> Request<'a> {
    fn new(effect: &'a Effect, record: &Record, rates: Rates, cache: &'a CacheOutcome) -> Self {
        let (counts, lost, prefix) = (record.usage.counts, record.lost(), record.prefix);
        let known = counts.input() * (effect.known_bytes() as f64 / effect.sent_bytes().max(1) as f64);
        // The prefix alone shows nothing, as other conversations keep it cached too.
        let has_history = counts.cached > known * 0.5 && lost <= known.less(prefix) * 0.5;
        // Whether the same request without trommel would have found the previous one cached.
        let is_warm = record.usage.tells_reads
            && cache.kept == Tokens::ZERO
            && effect.batch.map_or(has_history, |batch| batch.cache == Cache::Warm);
        // The provider did not have to write the new part, so this request repeats one that it has seen.
        let is_repeat = is_warm && counts.input() - counts.cached < (counts.input() - known.max(prefix)) * 0.25;
        let [old_price, new_price] =
            [is_warm, is_repeat].map(|is_read| if is_read { rates.cached } else { rates.uncached(&counts) });
        Self { effect, cache, counts, rates, lost, known, old_price, new_price }
    }

    fn tokens(&self, bytes: i64) -> Tokens {
        self.effect.tokens(bytes, self.counts.input())
    }

    fn price_of(&self, decision: Decision, Removed { before, now }: Removed) -> Dollars {
        // Tools come first in a prompt, so they are read if anything is that no ping kept.
        let is_read = decision == Decision::Tools && self.counts.cached > self.cache.kept;
        self.tokens(before) * if is_read { self.rates.cached } else { self.old_price }
            + self.tokens(now - before) * self.new_price
    }
}
