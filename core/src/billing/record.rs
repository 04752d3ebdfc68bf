//! The one record of a billed request, which the ledger and every agent's log are sources of.

use std::sync::Arc;

use super::{Dollars, Offer, Priced, Rates, Spend, Tokens, Usage};
use crate::conversation::{Cause, Circumstances, Miss, Snapshot, span};
use crate::history::Key;
use crate::keep_warm::Wait;
use crate::models::{Model, Models};
use crate::quota::Reading;
use crate::time::Timestamp;

/// One agent's requests, in order. A subagent's stand apart, under the id of the conversation that started it.
#[derive(Clone, Debug, Default)]
pub struct Conversation {
    /// Like the other names, it is empty if it is not known.
    pub id: String,
    /// Its name in the agent, or the start of what the person first asked.
    pub title: String,
    pub agent: String,
    pub project: String,
    pub person: String,
    pub host: String,
    pub is_subagent: bool,
    /// Whether it is a copy of some rows, which another log may have in full.
    pub is_excerpt: bool,
    pub records: Vec<Record>,
    /// The prefixes that a log shows.
    pub offers: Vec<Offer>,
    /// The tools that were called where the prefix is shown, each with the id of the record.
    pub calls: Vec<(u64, Box<str>)>,
    /// What a log says of its subscription's quota.
    pub quota: Vec<Reading>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub enum Purpose {
    /// It takes the conversation further.
    #[default]
    Work,
    /// A call beside the work, such as for a title or a summary.
    Side,
    Ping,
    Failure,
    /// No request, but what a judge charged.
    Fee,
}

/// A gigabyte of logs can hold a million, so this is kept small.
#[derive(Clone, Debug, Default)]
pub struct Record {
    /// The same in every log that has the request.
    pub id: u64,
    /// Zero if its source has no times.
    pub at: Timestamp,
    pub purpose: Purpose,
    /// For how many more requests it stands, of which only the totals are left.
    pub others: u32,
    /// As the request names it.
    pub model: Arc<str>,
    pub usage: Usage,
    /// Its tools and system text.
    pub prefix: Tokens,
    /// Which of the conversation's offers that is.
    pub offer: Option<u16>,
    pub miss: Option<Box<Miss>>,
    /// The cause that the provider named, in case that it missed.
    pub diagnosis: Option<Cause>,
    pub follows_compaction: bool,
    /// Whether it waited for a tool, and not for the person.
    pub follows_tool: bool,
    pub is_proxied: bool,
    /// Whether its output was counted before the reply had ended.
    pub is_output_early: bool,
    /// Whether a log may have added up several requests in it.
    pub is_sum: bool,
    pub spend: Spend,
    /// Whether its prices are a guess.
    pub is_guessed: bool,
    /// Net, and not part of `spend`.
    pub saved: Dollars,
}

impl Record {
    pub fn lost(&self) -> Tokens {
        self.miss.as_ref().map_or(Tokens::ZERO, |miss| miss.tokens)
    }

    /// Works out its spend, and returns the rates at which it was charged. `find` gives the model of a pass.
    pub fn price(&mut self, model: &Model, find: impl Fn(&str) -> Model) -> Rates {
        let Self { at, ref usage, .. } = *self;
        let rates = model.rates(at, usage.tier, usage.counts.input());
        (self.spend, self.is_guessed) =
            (Spend::of(&usage.counts, &rates, self.prefix, self.lost()), model.guesses(usage));
        for pass in &usage.passes {
            let model = pass.model.as_deref().map_or_else(|| model.clone(), &find);
            let rates = model.rates(at, usage.tier, pass.counts.input());
            self.spend.history += rates.input_cost(&pass.counts);
            self.spend.output += pass.counts.output * rates.output;
            self.is_guessed |= model.guesses(usage);
        }
        let (Some(charged), listed) = (usage.cost, self.spend.total()) else { return rates };
        // There is nothing to scale when the list calls the model free.
        self.spend = self.spend.times(charged.share_of(listed));
        self.spend.new_input += if listed == Dollars::ZERO { charged } else { Dollars::ZERO };
        rates.times(charged.share_of(listed))
    }

    /// The proxy's own rule, on what a log shows.
    fn miss_after(&self, previous: &Self, lifetime: Option<std::time::Duration>) -> Option<Miss> {
        let tokens = Miss::size(previous.usage.counts.input(), self.usage.counts.input(), self.usage.cached()?)?;
        let snapshot = |record: &Self, is_summary: bool| Snapshot {
            at: record.at,
            model: record.model.to_string(),
            opening: Key([is_summary.into(); 16]),
            ..Snapshot::default()
        };
        let circumstances = Circumstances { lifetime, ..Circumstances::default() };
        let miss =
            Miss::of(tokens, &snapshot(previous, false), &snapshot(self, self.follows_compaction), circumstances);
        let (cause, detail) = match (miss.cause, self.diagnosis) {
            (Cause::Provider, Some(cause)) => (cause, format!("the provider says that the {} changed", cause.name())),
            (Cause::Provider, None) => {
                (Cause::Unknown, format!("{} passed, and the log shows no reason", span(self.at.since(previous.at))))
            }
            _ => return Some(miss),
        };
        Some(Miss { cause, detail, tokens })
    }
}

impl Conversation {
    /// Works out what a log does not say of its records: their prefix, their misses and their cost.
    pub fn price(&mut self, models: &Models) {
        // A first request holds little but the prefix.
        let first = self.work().next().map(|first| first.usage.counts.input()).unwrap_or_default();
        let (mut find, mut previous, mut is_long) = (models.by_name(&self.host), None, false);
        for index in 0..self.records.len() {
            let (earlier, [record, ..]) = self.records.split_at_mut(index) else { break };
            let model = find(&record.model);
            if record.purpose == Purpose::Work {
                let before = previous.replace(index).map(|previous| &earlier[previous]);
                record.miss = before.and_then(|it| record.miss_after(it, model.lifetime(is_long))).map(Box::new);
                is_long = record.usage.is_kept_long().unwrap_or(is_long);
            }
            record.prefix = if record.prefix == Tokens::ZERO { first } else { record.prefix };
            record.price(&model, |name| models.find("", name));
        }
    }

    /// A log's sum matches none of the ledger's requests. If the work before it went through the proxy, so did its parts.
    pub fn drop_proxied_sums(&mut self) {
        let mut is_proxied = false;
        self.records.retain(|record| {
            is_proxied = if record.purpose == Purpose::Work { record.is_proxied } else { is_proxied };
            !(record.is_sum && is_proxied)
        });
    }

    fn work(&self) -> impl Iterator<Item = &Record> {
        self.records.iter().filter(|record| record.purpose == Purpose::Work && record.others == 0)
    }

    /// Its work, as the simulator takes it.
    pub fn priced(&self, models: &Models) -> Vec<Priced> {
        let (mut find, mut is_long) = (models.by_name(&self.host), false);
        let waits = self.work().skip(1).map(|next| next.follows_tool).chain([false]);
        let priced = |(record, waits_for_tool): (&Record, bool)| {
            let (model, Usage { counts, tier, .. }) = (find(&record.model), &record.usage);
            is_long = record.usage.is_kept_long().unwrap_or(is_long);
            Priced {
                at: record.at,
                counts: *counts,
                rates: model.rates(record.at, *tier, counts.input()),
                lifetimes: [false, true].map(|long| model.lifetime(long)),
                is_long,
                prefix: record.prefix,
                lost: record.lost(),
                cause: record.miss.as_ref().map(|miss| miss.cause),
                follows_compaction: record.follows_compaction,
                waits_for: if waits_for_tool { Some(Wait::Tool) } else { (!self.is_subagent).then_some(Wait::Person) },
                ..Priced::default()
            }
        };
        self.work().zip(waits).map(priced).collect()
    }
}
