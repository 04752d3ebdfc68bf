//! What each decision saved in one request: what that would have cost without it, less what it did. `docs/savings.md`
//! gives the method.

use std::collections::BTreeMap;

use crate::billing::{CACHEABLE_TOKENS, Counts, Dollars, Price, Purpose, Rates, Record, Tokens, recall_trip};
use crate::conversation::CacheOutcome;
use crate::decision::Decision;
use crate::forgetting::sweep::{USUAL_COMPACTION, USUAL_WINDOW};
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

/// What a request's edits take off its prompt, by the tokenizer.
#[derive(Debug, Default)]
pub struct CountedEdits {
    pub edited: Vec<Edited>,
    /// The bytes and tokens of the results, and of the tool definitions, that went whole. An observed edit is like them.
    pub results: (i64, f64),
    pub tools: (i64, f64),
}

/// Those of one decision, in the part of the prompt that is new or in the rest.
#[derive(Debug)]
pub struct Edited {
    pub decision: Decision,
    pub is_new: bool,
    pub bytes: i64,
    pub tokens: f64,
}

impl CountedEdits {
    /// The bytes and the tokens of some of them, if there are any.
    fn sum(&self, is_wanted: impl Fn(&Edited) -> bool) -> Option<(i64, f64)> {
        let wanted = self.edited.iter().filter(|edited| is_wanted(edited));
        wanted.map(|edited| (edited.bytes, edited.tokens)).reduce(|a, b| (a.0 + b.0, a.1 + b.1))
    }
}

impl Saving {
    /// `record` is priced at `rates`. `is_reported` is whether its counts are the provider's.
    pub fn of(
        effect: &Effect,
        edits: &CountedEdits,
        record: &Record,
        rates: Rates,
        cache: &CacheOutcome,
        is_reported: bool,
    ) -> Self {
        let (request, mut saving) = (Request::new(effect, record, rates, cache), Self::default());
        saving.add_cuts(&request, edits);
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

    fn add_cuts(&mut self, request: &Request<'_>, edits: &CountedEdits) {
        let Request { effect, counts, rates, known, .. } = *request;
        for (&decision, &removed) in &effect.removed {
            let [before, now] = request.counted(decision, removed, edits);
            self.shares.insert(decision, Share { tokens: now, saved: request.price_of(decision, [before, now]) });
        }
        // Without trommel the agent would have compacted by now, and so be rid of the swept text too.
        if effect.may_put_off_compaction
            && counts.input() <= USUAL_WINDOW
            && counts.input() + self.tokens() > USUAL_COMPACTION
        {
            self.shares.entry(Decision::Forgetting).or_default().saved = Dollars::ZERO;
        }
        for (&decision, &Removed { before, now }) in &effect.would_remove {
            let whole = match decision {
                Decision::Tools => Some(edits.tools),
                Decision::Disclosure => None,
                _ => Some(edits.results),
            };
            self.would_save
                .insert(decision, request.price_of(decision, [before, now].map(|it| request.like(whole, it))));
        }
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

fn rounded(tokens: f64) -> Tokens {
    Tokens(tokens.round() as i64)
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

    /// Some bytes of a text that is like one whose bytes and tokens are known.
    fn like(&self, known: Option<(i64, f64)>, bytes: i64) -> Tokens {
        match known {
            Some((known, tokens)) if known != 0 => rounded(tokens * bytes as f64 / known as f64),
            _ => self.tokens(bytes),
        }
    }

    /// The tokens that a decision took off the previous request, and off this one.
    fn counted(&self, decision: Decision, Removed { before, now }: Removed, edits: &CountedEdits) -> [Tokens; 2] {
        let is_own = |edited: &Edited| edited.decision == decision;
        let like = |known, bytes| self.like(known, bytes);
        let cuts = edits.sum(|edited| edited.bytes > 0);
        let tokens_now = match edits.sum(is_own) {
            Some((_, tokens)) if decision != Decision::Recall => rounded(tokens),
            // What an agent fetches back by itself is in no edit, and is like what was cut.
            own => own.map_or(like(cuts, now), |(bytes, tokens)| rounded(tokens) + like(cuts, now - bytes)),
        };
        // The old edits are those of the previous request, unless a batch has added to them or taken their place.
        let old = edits.sum(|edited| is_own(edited) && !edited.is_new);
        let tokens_before = if before == now { tokens_now } else { like(old.or(cuts), before) };
        // No provider says what an image or sealed reasoning cost, so forgetting's own estimate stands for it.
        let unseen = if decision == Decision::Forgetting { self.effect.removed_unseen } else { Removed::default() };
        let guess = |bytes: i64| Tokens::of_bytes(bytes.unsigned_abs() as usize) * bytes.signum() as f64;
        [tokens_before + guess(unseen.before), tokens_now + guess(unseen.now)]
    }

    fn price_of(&self, decision: Decision, [before, now]: [Tokens; 2]) -> Dollars {
        // Tools come first in a prompt, so they are read if anything is that no ping kept.
        let is_read = decision == Decision::Tools && self.counts.cached > self.cache.kept;
        before * if is_read { self.rates.cached } else { self.old_price } + (now - before) * self.new_price
    }
}
