//! The report from agents' logs.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use trommel_actors::planner::Policy;
use trommel_core::bill::Split;
use trommel_core::conversation::{Cause, Circumstances, Miss, Snapshot, span};
use trommel_core::decision::{Decision, Mode};
use trommel_core::history::Key;
use trommel_core::models::Model;
use trommel_core::time::Timestamp;

use super::keep_warm::KeepWarm;
use super::remedies::Simulations;
use super::steps::Step;
use super::words::{between, money};
use super::{By, DEAREST_MISSES, DearMiss, Group, Misses, PrefixPart, Report, Source, Window};
use crate::logs::{Conversation, Request};

/// A longer conversation is simulated in pieces, which bounds the memory that it takes.
const MOST_STEPS: usize = 50_000;
/// The least that a provider keeps a cache for.
const SHORTEST_LIFETIME: Duration = Duration::from_mins(5);

/// With `priced_as`, every request gets that model's prices.
pub fn from_logs(
    conversations: &[Conversation],
    policy: &Policy,
    priced_as: Option<&str>,
    window: &Window,
    by: By,
) -> Report {
    let mut tally = Tally { report: Report::new(Source::Logs, window, by), ..Tally::default() };
    let (mut known, mut simulations) = (HashMap::<&str, Model>::new(), Simulations::default());
    let mut keep_warm = KeepWarm::default();
    for conversation in conversations {
        // No log has the tools and the system text, but a first request holds little else.
        let prefix_tokens = conversation.requests.first().map_or(0, |first| first.usage().input());
        let (mut previous, mut steps) = (None::<(&Request, bool)>, Vec::new());
        for (request, is_long) in conversation.with_lifetimes() {
            let before = previous.replace((request, is_long));
            if request.is_repeat || !window.contains(request.at) {
                continue;
            }
            let name = priced_as.unwrap_or(&request.model);
            let model = known.entry(name).or_insert_with(|| policy.models.find("", name));
            let miss = before.and_then(|(before, was_long)| miss(before, request, model.lifetime(was_long)));
            let step = Step {
                pause: before.map(|(before, _)| request.at.since(before.at)),
                follows_tool: request.follows_tool,
                prefix_tokens,
                lost_tokens: miss.as_ref().map_or(0, |miss| miss.tokens),
                cause: miss.as_ref().map(|miss| miss.cause),
                ..Step::new(request.at, request.usage(), model, is_long)
            };
            let group = match by {
                By::Day => &window.day(request.at),
                By::Project => &conversation.project,
                By::User => "",
                By::Model => name,
                By::Conversation => &conversation.name,
            };
            let split = tally.add(conversation, &step, group, model.guesses(&step.usage).then_some(name));
            if let Some(miss) = miss {
                tally.add_miss(conversation, &step, miss, split.misses);
            }
            steps.push(step);
            if steps.len() == MOST_STEPS {
                keep_warm.add(conversation, &steps);
                simulations.add(conversation.harness, &std::mem::take(&mut steps));
            }
        }
        keep_warm.add(conversation, &steps);
        simulations.add(conversation.harness, &steps);
    }
    let period = match tally.ends.filter(|_| window.since.is_none() && window.until.is_none()) {
        Some((first, last)) => between(Some(window.day(first)), Some(window.day(last))),
        None => window.in_words(),
    };
    let mut report = tally.into_report();
    simulations.enter(&mut report);
    report.remedies.extend((policy.modes.of(Decision::KeepWarm) != Mode::Active).then(|| keep_warm.remedy()));
    report.finish(&period)
}

/// The proxy's own rule, on what a log shows. `Cause::Provider` stands for every cause that it does not.
fn miss(previous: &Request, current: &Request, lifetime: Option<Duration>) -> Option<Miss> {
    let snapshot = |request: &Request, opening| Snapshot {
        at: request.at,
        model: request.model.to_string(),
        input_tokens: request.usage().input(),
        opening,
        ..Snapshot::default()
    };
    let opening = if current.follows_compaction { Key::of([b"summary".as_slice()]) } else { Key::default() };
    let circumstances = Circumstances { cached_tokens: current.usage().cached, lifetime, ..Circumstances::default() };
    let miss = Miss::between(&snapshot(previous, Key::default()), &snapshot(current, opening), circumstances)?;
    Some(match (miss.cause, current.diagnosis) {
        (Cause::Provider, Some(cause)) => {
            Miss { cause, detail: format!("the provider says that the {} changed", cause.name()), ..miss }
        }
        (Cause::Provider, None) => {
            let pause = span(current.at.since(previous.at));
            Miss { detail: format!("{pause} passed, and the log shows no reason"), ..miss }
        }
        _ => miss,
    })
}

#[derive(Default)]
struct Tally<'a> {
    report: Report,
    conversations: BTreeSet<&'a str>,
    guessed: BTreeSet<&'a str>,
    groups: BTreeMap<String, Group>,
    misses: BTreeMap<&'static str, Misses>,
    prefix_tokens: u64,
    /// The times of the first and the last request.
    ends: Option<(Timestamp, Timestamp)>,
    /// The dollars of the misses that have no known cause and followed a pause.
    after_pauses: f64,
}

impl<'a> Tally<'a> {
    /// `guessed` is the model's name, if its prices are a guess.
    fn add(&mut self, conversation: &'a Conversation, step: &Step, group: &str, guessed: Option<&'a str>) -> Split {
        let (report, split, billed) = (&mut self.report, step.split(), step.usage.billed());
        report.requests += 1;
        report.dollars += split.total();
        report.spend.split += split;
        report.tokens.input += billed.new;
        report.tokens.cache_write += billed.written;
        report.tokens.cache_read += billed.cached.unwrap_or(0);
        report.tokens.output += billed.output;
        let group = self.groups.entry(group.to_owned()).or_default();
        group.requests += 1;
        group.dollars += split.total();
        group.spend.split += split;
        group.guessed |= guessed.is_some();
        self.guessed.extend(guessed);
        self.conversations.insert(&conversation.name);
        self.prefix_tokens += step.prefix_tokens.min(step.usage.input());
        if step.at.0 > 0 {
            let (first, last) = self.ends.unwrap_or((step.at, step.at));
            self.ends = Some((first.min(step.at), last.max(step.at)));
        }
        split
    }

    fn add_miss(&mut self, conversation: &Conversation, step: &Step, miss: Miss, dollars: f64) {
        let Miss { cause, detail, tokens } = miss;
        if cause == Cause::Provider && step.pause > Some(SHORTEST_LIFETIME) {
            self.after_pauses += dollars;
        }
        let cause = if cause == Cause::Provider { "unknown" } else { cause.name() };
        let sums = self.misses.entry(cause).or_default();
        (sums.count, sums.tokens, sums.dollars) = (sums.count + 1, sums.tokens + tokens, sums.dollars + dollars);
        let (dearest, conversation) = (&mut self.report.dearest_misses, conversation.name.clone());
        let place = dearest.partition_point(|other| other.dollars >= dollars);
        dearest.insert(place, DearMiss { at: step.at, conversation, cause: cause.to_owned(), detail, tokens, dollars });
        dearest.truncate(DEAREST_MISSES);
    }

    fn into_report(self) -> Report {
        let estimate = self.prefix_tokens.checked_div(self.report.requests).map(|tokens| PrefixPart {
            kind: "estimate".to_owned(),
            name: "each conversation's first request".to_owned(),
            tokens,
            dollars: self.report.spend.split.prefix,
            calls: None,
        });
        let note = "Logs do not show what each tool costs, or the cause of every miss. To see those, start your agent \
            with `trommel run`. `trommel replay` estimates what shortening tool output would have saved.";
        let pauses = (self.after_pauses > 0.0).then(|| {
            let dollars = money(self.after_pauses);
            format!("Of the unknown misses, {dollars} followed a pause of over five minutes, so the cache may have lapsed early.")
        });
        Report {
            conversations: self.conversations.len() as u64,
            guessed_models: self.guessed.into_iter().map(str::to_owned).collect(),
            groups: self.groups.into_iter().map(|(name, group)| Group { name, ..group }).collect(),
            misses: self.misses.into_iter().map(|(cause, sums)| Misses { cause: cause.to_owned(), ..sums }).collect(),
            notes: pauses.into_iter().chain(estimate.as_ref().map(|_| note.to_owned())).collect(),
            prefix: estimate.into_iter().collect(),
            ..self.report
        }
    }
}
