//! The state of things, for the overview page and for `trommel status`.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use trommel_core::billing::Dollars;
use trommel_core::budget::Budget;
use trommel_core::conversation::span;
use trommel_core::decision::{Decision, Mode, Modes};
use trommel_core::pricing::RecallCounts;
use trommel_core::quota::Quota;
use trommel_core::reason::Reason;
use trommel_core::text::printable;
use trommel_core::time::Timestamp;
use trommel_io::store::{DecisionSums, HeldBack, JudgmentSums, Overview, Size, Sums};

use crate::report::quota;
use crate::service::Service;
use crate::service::spending;

#[derive(Serialize)]
pub struct Status {
    pub totals: Sums,
    outcomes: Vec<Named<Count>>,
    pub reasons: Vec<Explained>,
    pub not_understood: Vec<Named<Count>>,
    pub decisions: Vec<DecisionRow>,
    pub models: Vec<Named<Sums>>,
    users: Vec<Named<Sums>>,
    timeline: Vec<Named<Sums, Timestamp>>,
    judgments: Vec<Named<JudgmentSums>>,
    pub held_back: Vec<Named<HeldBack>>,
    pub quota: Vec<Quota>,
    pub budget: Budget,
    pub recalls: RecallCounts,
    pub records: Option<Size>,
    pub judge: JudgeHealth,
    /// Why nothing was saved, if that is so.
    pub explanation: Option<Explained>,
    data_dir: Option<String>,
    version: &'static str,
}

/// The fields of `sums`, and one more that says what they are the sums of.
#[derive(Serialize)]
pub struct Named<T, N: Serialize = String> {
    #[serde(flatten)]
    name: BTreeMap<&'static str, N>,
    #[serde(flatten)]
    pub sums: T,
}

impl<T> Named<T> {
    pub fn name(&self) -> &str {
        self.name.values().next().map_or("", String::as_str)
    }
}

fn named<N: Serialize, S, T>(
    key: &'static str,
    rows: impl IntoIterator<Item = (N, S)>,
    sums: impl Fn(S) -> T,
) -> Vec<Named<T, N>> {
    rows.into_iter().map(|(name, own)| Named { name: [(key, name)].into(), sums: sums(own) }).collect()
}

#[derive(Serialize)]
pub struct Count {
    pub count: i64,
}

#[derive(Serialize)]
pub struct Explained {
    pub reason: Reason,
    pub message: String,
    count: i64,
    pub failures: i64,
}

#[derive(Serialize)]
pub struct JudgeHealth {
    pub name: String,
    pub health: String,
    latest: Option<String>,
}

/// What a decision does, the mode that it has wherever a conversation has none of its own, and what came of it.
#[derive(Serialize)]
pub struct DecisionRow {
    pub decision: Decision,
    pub title: &'static str,
    help: &'static str,
    pub mode: Option<Mode>,
    setting: Option<String>,
    #[serde(flatten)]
    pub sums: DecisionSums,
}

impl DecisionRow {
    pub fn all(modes: &Modes, sums: impl Fn(Decision) -> Option<DecisionSums>) -> Vec<Self> {
        let row = |decision: Decision| {
            let mode = (decision != Decision::Recall).then(|| modes.of(decision));
            let (setting, sums) =
                (mode.map(|_| format!("modes.{}", decision.setting())), sums(decision).unwrap_or_default());
            Self { decision, title: decision.title(), help: decision.help(), mode, setting, sums }
        };
        Decision::WITH_MODES.into_iter().chain([Decision::Recall]).map(row).collect()
    }
}

/// Of one person's requests or of everyone's, for the last `hours` or for all time. It blocks on the store.
pub fn status(service: &Service, person: Option<&str>, hours: Option<u32>) -> anyhow::Result<Status> {
    let (now, loaded, store) = (Timestamp::now(), service.settings(), service.shared.store.seen_by(person));
    let since = hours.map_or(Timestamp(0), |hours| now.minus(Duration::from_hours(hours.into())));
    let overview = store.overview(since, now)?;

    let latest = store.latest_outcome(&loaded.settings.judge.choose().id())?;
    let health =
        if service.shared.judge_state.is_resting() { "resting" } else { latest.as_deref().unwrap_or("not_asked") };
    let explanation = match overview.totals.requests {
        0 if !overview.unread.is_empty() => Some(Reason::NotUnderstood),
        0 if hours.is_some() && store.overview(Timestamp(0), now)?.totals.requests > 0 => Some(Reason::EmptyPeriod),
        0 => Some(Reason::NoTraffic),
        _ => explain(&overview),
    };
    let explained = |reason: Reason| {
        let Sums { requests, failures, .. } = overview.reasons.get(reason.name()).cloned().unwrap_or_default();
        let losses = if Some(reason) == explanation { losses(&overview) } else { String::new() };
        Explained { reason, message: format!("{}{losses}", reason.message()), count: requests, failures }
    };
    let mean = |sums: JudgmentSums| JudgmentSums { milliseconds: sums.milliseconds / sums.count as f64, ..sums };
    let data_dir = loaded.sources.named_data_dir().filter(|_| person.is_none()).map(std::path::absolute).transpose()?;
    let sums_of = |decision: Decision| {
        let sums = overview.decisions.get(decision.id()).cloned().unwrap_or_default();
        // Neither every recall nor any ping is an edit.
        let times = match decision {
            Decision::Recall => overview.totals.recalls,
            Decision::KeepWarm => Some(overview.totals.pings),
            _ => None,
        };
        Some(DecisionSums { applied: times.unwrap_or(sums.applied), ..sums })
    };
    Ok(Status {
        reasons: overview.reasons.keys().filter_map(|name| Reason::named(name)).map(explained).collect(),
        explanation: explanation.map(explained),
        decisions: DecisionRow::all(&loaded.policy.modes, sums_of),
        totals: overview.totals,
        outcomes: named("outcome", overview.outcomes, |sums| Count { count: sums.requests }),
        not_understood: named("kind", overview.unread, |sums| Count { count: sums.requests }),
        models: named("model", overview.models, Sums::from),
        users: named("user", overview.users, Sums::from),
        timeline: named("at", overview.timeline, Sums::from),
        judgments: named("outcome", overview.judgments, mean),
        held_back: named(
            "message",
            store.held_back(now)?.into_iter().map(|held| (describe(&held, now), held)),
            HeldBack::from,
        ),
        quota: quota::gather(Some(&store), person.is_none().then_some(&*loaded.data_dir), &[], [Some(since), None])?,
        budget: spending::budget(&store, &loaded.settings.budget, person)?,
        recalls: overview.recalls,
        records: overview.records,
        judge: JudgeHealth { name: service.judge_in_use(), health: health.to_owned(), latest },
        data_dir: data_dir.map(|path| path.display().to_string()),
        version: env!("CARGO_PKG_VERSION"),
    })
}

fn describe(HeldBack { decision, host, model, until, .. }: &HeldBack, now: Timestamp) -> String {
    let (model, rest) = (printable(model), span(until.since(now)));
    format!(
        "{host} refused an edit by {decision} for {model}. The request went on without it, and that decision is held \
         back there for {rest} more."
    )
}

/// A sentence for each decision that has lost money.
fn losses(overview: &Overview) -> String {
    let loss = |decision: Decision| {
        let saved = Some(overview.decisions.get(decision.id())?.saved).filter(|saved| *saved < Dollars::ZERO)?;
        Some(format!(" \"{}\" lost {}.", decision.title(), -saved))
    };
    Decision::WITH_MODES.into_iter().chain([Decision::Recall]).filter_map(loss).collect()
}

/// Why a period's requests saved nothing, if that is so.
fn explain(Overview { totals, reasons, .. }: &Overview) -> Option<Reason> {
    if let Some(saved) = totals.saved.filter(|saved| *saved != Dollars::ZERO) {
        return (saved < Dollars::ZERO).then_some(Reason::NetLoss);
    }
    // What stood in the way explains more than what was merely absent, but a stray failure explains nothing.
    let weight = |reason, sums: &Sums| match reason {
        _ if sums.failures == sums.requests => 4 * i32::from(2 * totals.failures >= totals.requests),
        Reason::NoToolOutput | Reason::ReadOnly | Reason::NotUnderstood => 1,
        Reason::NothingToCut => 2,
        _ => 3,
    };
    let found = Reason::all().rev().filter_map(|reason| Some((reason, reasons.get(reason.name())?)));
    found.max_by_key(|(reason, sums)| (weight(*reason, sums), sums.requests)).map(|(reason, _)| reason)
}
