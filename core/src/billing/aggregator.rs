//! Sums records into a report, one conversation at a time.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    About, By, Conversation, DearMiss, Group, Grouping, Misses, Outcome, Policy, PrefixPart, PrefixSums, Purpose,
    Record, Report, Source, Tokens, learn_gaps, simulate,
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
    /// Names the local day, week or month of a time.
    period: &'a dyn Fn(Timestamp, By) -> String,
    /// Whether the proxy's requests had their pings already.
    pub has_pinged: bool,
    gaps: Gaps,
    groups: BTreeMap<(String, Option<String>), Group>,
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
        by: Grouping,
        models: &'a Models,
        period: &'a dyn Fn(Timestamp, By) -> String,
    ) -> Self {
        let (trials, groups, misses, conversations, guessed, prefix, unshown, has_logged, has_proxied) =
            Default::default();
        let report = Report { since, until, by, ..Report::default() };
        Self {
            trials,
            report,
            models,
            period,
            has_pinged: false,
            gaps: Gaps::default(),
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
        self.report.unproxied.extend((!is_proxied).then(|| conversation.agent.clone()));
        let priced = if self.trials.is_empty() { Vec::new() } else { conversation.priced(self.models) };
        // The proxy has observed what pings would do for its own requests, and knows whether they could be sent.
        let applies = |trial: &&mut Trial| {
            trial.agent.map_or(!(trial.policy.pings && is_proxied), |agent| agent == conversation.agent)
        };
        let (simplified, mut known) = (Policy::for_requests(&priced), vec![(Policy::NONE, Outcome::default())]);
        for Trial { policy, outcome, .. } in self.trials.iter_mut().filter(applies) {
            // What the proxy has done is part of its records.
            let (sweeps, pings) = (policy.sweeps && !is_proxied, policy.pings && !(is_proxied && self.has_pinged));
            let policy = simplified(Policy { sweeps, pings, ..*policy });
            let own = known.iter().find(|(other, _)| *other == policy).map(|(_, own)| *own).unwrap_or_else(|| {
                let own = simulate(&priced, policy, &self.gaps, counted);
                known.push((policy, own));
                own
            });
            (outcome.saved, outcome.summaries) = (outcome.saved + own.saved, outcome.summaries + own.summaries);
        }
        learn_gaps(&priced, &mut self.gaps);
    }

    fn add_record(&mut self, conversation: &Conversation, record: &Record) {
        let (report, at) = (&mut self.report, record.at);
        let name = |by| match by {
            By::Day | By::Week | By::Month => (self.period)(at, by),
            By::Project => conversation.project.clone(),
            By::Agent => conversation.agent.clone(),
            By::User => conversation.person.clone(),
            By::Model => record.model.to_string(),
            By::Conversation => conversation.id.clone(),
        };
        let group = self.groups.entry((name(report.by.0), report.by.1.map(name))).or_default();
        if report.by.has(By::Conversation) && group.conversation.as_ref().is_none_or(|it| it.title.is_empty()) {
            // A subagent's title is its errand.
            let title = if conversation.is_subagent { String::new() } else { conversation.title.clone() };
            let about = || {
                About { project: name(By::Project), agent: name(By::Agent), day: name(By::Day), title: String::new() }
                    .into()
            };
            group.conversation.get_or_insert_with(about).title = title;
        }
        group.add(record);
        report.whole.add(record);
        let (of_model, used_at) = report.models.entry((record.model.clone(), record.usage.tier)).or_default();
        of_model.add(record);
        *used_at = at.max(*used_at);
        match report.agents.get_mut(&conversation.agent) {
            Some(group) => group.add(record),
            None => report.agents.entry(conversation.agent.clone()).or_default().add(record),
        }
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
        if dollars >= sums.dearest.0 {
            (sums.detail, sums.dearest) = (miss.detail.clone(), (dollars, conversation.agent.clone()));
        }
        let place = report.dearest_misses.partition_point(|other| other.dollars >= dollars);
        if place < DEAREST_MISSES {
            let (conversation, detail) = (conversation.id.clone(), miss.detail.clone());
            report.dearest_misses.insert(place, DearMiss { at, conversation, cause, detail, tokens, dollars });
            report.dearest_misses.truncate(DEAREST_MISSES);
        }
    }

    /// The report, without words or remedies, and the trials with their outcomes.
    pub fn finish(mut self) -> (Report, Vec<Trial>) {
        let mut groups = Vec::from_iter(self.groups.into_iter().map(|((name, second_name), group)| Group {
            name,
            second_name,
            ..group
        }));
        // Times go in their order, and all else from the costliest, with the rows of one first name together.
        let (Grouping(first, second), mut sums) = (self.report.by, BTreeMap::<String, f64>::new());
        groups
            .iter()
            .filter(|_| !first.is_time())
            .for_each(|it| *sums.entry(it.name.clone()).or_default() += it.dollars.0);
        let own = |group: &Group| if second.is_some_and(By::is_time) { 0.0 } else { group.dollars.0 };
        let sum = |group: &Group| sums.get(&group.name).copied().unwrap_or_default();
        groups.sort_by(|a, b| sum(b).total_cmp(&sum(a)).then(a.name.cmp(&b.name)).then(own(b).total_cmp(&own(a))));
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
