//! Sums records into a report, one conversation at a time.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    By, Conversation, DearMiss, Group, Misses, Outcome, Policy, PrefixPart, PrefixSums, Purpose, Record, Report,
    Source, Tokens, simulate,
};
use crate::keep_warm::Gaps;
use crate::models::Models;
use crate::time::Timestamp;

const DEAREST_MISSES: usize = 10;

/// A policy to try on the conversations of one agent, or of all.
#[derive(Default)]
pub struct Trial {
    pub agent: Option<&'static str>,
    pub policy: Policy,
    pub outcome: Outcome,
    /// Each conversation knows only the gaps of those before it.
    gaps: Gaps,
}

impl Trial {
    pub fn new(agent: Option<&'static str>, policy: Policy) -> Self {
        Self { agent, policy, ..Self::default() }
    }
}

pub struct Aggregator<'a> {
    pub trials: Vec<Trial>,
    report: Report,
    models: &'a Models,
    /// Names the local day of a time.
    day: &'a dyn Fn(Timestamp) -> String,
    groups: BTreeMap<String, Group>,
    misses: BTreeMap<&'static str, Misses>,
    conversations: BTreeSet<String>,
    guessed: BTreeSet<String>,
    prefix: PrefixSums,
    /// The sums of the requests whose prefix no log shows.
    unshown: PrefixPart,
    has_logged: bool,
    has_proxied: bool,
}

impl<'a> Aggregator<'a> {
    /// It counts the records from `since` to just before `until`.
    pub fn new(
        [since, until]: [Option<Timestamp>; 2],
        by: By,
        models: &'a Models,
        day: &'a dyn Fn(Timestamp) -> String,
    ) -> Self {
        let (trials, groups, misses, conversations, guessed, prefix, unshown, has_logged, has_proxied) =
            Default::default();
        let report = Report { since, until, by, ..Report::default() };
        Self {
            trials,
            report,
            models,
            day,
            groups,
            misses,
            conversations,
            guessed,
            prefix,
            unshown,
            has_logged,
            has_proxied,
        }
    }

    pub fn add(&mut self, conversation: &Conversation) {
        let Report { since, until, .. } = self.report;
        let counted = |at| since.is_none_or(|since| since <= at) && until.is_none_or(|until| at < until);
        let (before, mut is_proxied) = (self.report.whole.requests, false);
        for record in conversation.records.iter().filter(|record| counted(record.at)) {
            self.add_record(conversation, record);
            is_proxied |= record.is_proxied;
            self.has_logged |= !record.is_proxied && !conversation.id.is_empty();
        }
        self.has_proxied |= is_proxied;
        if !conversation.offers.is_empty() {
            let shown = Vec::from_iter(conversation.records.iter().filter(|it| counted(it.at) && it.offer.is_some()));
            self.prefix.add_logged(conversation, &shown, &mut self.report.offered_by);
        }
        if self.report.whole.requests == before || conversation.id.is_empty() {
            return;
        }
        self.conversations.insert(conversation.id.clone());
        let priced = if self.trials.is_empty() { Vec::new() } else { conversation.priced(self.models) };
        // The proxy has observed what pings would do for its own requests, and knows whether they could be sent.
        let applies = |trial: &&mut Trial| {
            trial.agent.map_or(!(trial.policy.pings && is_proxied), |agent| agent == conversation.agent)
        };
        for Trial { policy, outcome, gaps, .. } in self.trials.iter_mut().filter(applies) {
            let own = simulate(&priced, *policy, gaps, counted);
            (outcome.saved, outcome.summaries) = (outcome.saved + own.saved, outcome.summaries + own.summaries);
        }
    }

    fn add_record(&mut self, conversation: &Conversation, record: &Record) {
        let (report, at) = (&mut self.report, record.at);
        let name = match report.by {
            By::Day => &(self.day)(at),
            By::Project => &conversation.project,
            By::User => &conversation.person,
            By::Model => &*record.model,
            By::Conversation => &conversation.id,
        };
        match self.groups.get_mut(name) {
            Some(group) => group.add(record),
            None => self.groups.entry(name.to_owned()).or_default().add(record),
        }
        report.whole.add(record);
        self.guessed.extend(record.is_guessed.then(|| record.model.to_string()));
        report.early_outputs += u64::from(record.is_output_early);
        if !record.is_proxied && !conversation.id.is_empty() {
            report.logged_prefix += record.spend.prefix;
        }
        if record.offer.is_none() {
            self.unshown.dollars += record.spend.prefix;
        }
        if record.offer.is_none() && record.purpose == Purpose::Work && record.others == 0 {
            self.unshown.requests += 1;
            self.unshown.tokens += record.prefix.min(record.usage.counts.input());
        }
        if at.0 > 0 {
            report.ends = Some(report.ends.map_or((at, at), |(first, last)| (first.min(at), last.max(at))));
        }
        let Some(miss) = &record.miss else { return };
        let (cause, tokens, dollars) = (miss.cause.name(), miss.tokens, record.spend.misses);
        let sums = self.misses.entry(cause).or_insert(Misses { cause, ..Misses::default() });
        (sums.count, sums.tokens, sums.dollars) = (sums.count + 1, sums.tokens + tokens, sums.dollars + dollars);
        let place = report.dearest_misses.partition_point(|other| other.dollars >= dollars);
        if place < DEAREST_MISSES {
            let (conversation, detail) = (conversation.id.clone(), miss.detail.clone());
            report.dearest_misses.insert(place, DearMiss { at, conversation, cause, detail, tokens, dollars });
            report.dearest_misses.truncate(DEAREST_MISSES);
        }
    }

    /// The report, without words or remedies, and the trials with their outcomes.
    pub fn finish(mut self) -> (Report, Vec<Trial>) {
        let mut groups = Vec::from_iter(self.groups.into_iter().map(|(name, group)| Group { name, ..group }));
        if self.report.by != By::Day {
            groups.sort_by(|a, b| b.dollars.0.total_cmp(&a.dollars.0));
        }
        let mut misses = Vec::from_iter(self.misses.into_values());
        misses.sort_by(|a, b| b.dollars.0.total_cmp(&a.dollars.0));
        if self.unshown.dollars.0 > 0.0 {
            let (kind, name) = ("estimate".to_owned(), "requests whose parts are not known".to_owned());
            let tokens = Tokens(self.unshown.tokens.0 / self.unshown.requests.max(1) as i64);
            self.prefix.add(PrefixPart { kind, name, tokens, ..self.unshown });
        }
        let (guessed_models, prefix) = (Vec::from_iter(self.guessed), self.prefix.finish());
        let conversations = self.conversations.len() as u64;
        let source = match (self.has_logged, self.has_proxied) {
            (true, true) => Source::Both,
            (false, true) => Source::Ledger,
            _ => Source::Logs,
        };
        (Report { source, conversations, guessed_models, groups, misses, prefix, ..self.report }, self.trials)
    }
}
