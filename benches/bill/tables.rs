//! Prints what came of the arms.

use serde_json::Value;

use crate::agent::Played;
use crate::arms::Arm;
use crate::script::{Script, Shares};

/// An estimate may be off by this share of the true saving, or by `NEGLIGIBLE` of the bill.
const TOLERANCE: f64 = 0.2;
const NEGLIGIBLE: f64 = 0.0002;
/// A conversation counts as dearer from this factor.
const DEARER: f64 = 1.02;

pub struct Outcome {
    pub arm: &'static Arm,
    /// One for each script.
    pub played: Vec<Played>,
    /// One for each repository. They are `Null` without a proxy.
    pub reports: Vec<Value>,
    pub pings: u64,
    pub late_pings: u64,
}

pub struct Tables<'a> {
    /// Those of one repository are together.
    pub scripts: &'a [Script],
    pub outcomes: &'a [Outcome],
}

type Filter<'a> = &'a dyn Fn(&Script) -> bool;

fn dollars(played: &Played) -> f64 {
    played.dollars.iter().sum()
}

fn percent(part: Option<f64>, whole: f64) -> String {
    part.map_or_else(String::new, |part| format!("{:.2}%", 100.0 * part / whole + 0.0))
}

impl Tables<'_> {
    fn find(&self, name: &str) -> Option<&Outcome> {
        self.outcomes.iter().find(|outcome| outcome.arm.name == name)
    }

    fn among<'a>(&'a self, outcome: &'a Outcome, filter: Filter<'a>) -> impl Iterator<Item = &'a Played> {
        self.scripts.iter().zip(&outcome.played).filter(move |(script, _)| filter(script)).map(|(_, played)| played)
    }

    fn bill(&self, outcome: &Outcome, filter: Filter) -> f64 {
        self.among(outcome, filter).map(dollars).sum()
    }

    fn dearer(&self, outcome: &Outcome, base: &Outcome, filter: Filter) -> String {
        let pairs = self.among(outcome, filter).zip(self.among(base, filter));
        let count = pairs.filter(|(own, base)| dollars(own) > DEARER * dollars(base)).count();
        percent(Some(count as f64), self.among(base, filter).count() as f64)
    }

    /// `None` unless the filter takes whole repositories, and the arm that estimates was played.
    fn estimate(&self, arm: &Arm, filter: Filter) -> Option<f64> {
        let mut sum = 0.0;
        let lanes = self.scripts.chunk_by(|a, b| a.repository == b.repository);
        for (lane, report) in lanes.zip(&self.find(arm.estimated_by)?.reports) {
            if lane.iter().any(filter) {
                let mut sizes = report["compaction"].as_array().into_iter().flatten();
                let size = arm.habits.compact_at.and_then(|tokens| sizes.find(|size| size["tokens"] == tokens));
                sum += report["saved"].as_f64().filter(|_| lane.iter().all(filter))?;
                sum += size.and_then(|size| size["dollars"].as_f64()).unwrap_or(0.0);
            }
        }
        Some(sum)
    }

    /// Says whether every estimate holds.
    pub fn arms(&self) -> bool {
        let row = |[name, bill, saved, estimate, dearer, compactions, pings, late]: [&str; 8], note| {
            println!(
                "{name:<17}{bill:>9}{saved:>9}{estimate:>10}{dearer:>9}{compactions:>13}{pings:>7}{late:>6}{note}"
            );
        };
        println!();
        row(["", "dollars", "saved", "estimate", "dearer", "compactions", "pings", "late"], "");
        let (all, mut holds): (Filter, _) = (&|_| true, true);
        for outcome in self.outcomes {
            let direct = self.find(outcome.arm.direct).expect("it is always played");
            let (bill, whole, estimate) =
                (self.bill(outcome, all), self.bill(direct, all), self.estimate(outcome.arm, all));
            let leeway = (TOLERANCE * (whole - bill).abs()).max(NEGLIGIBLE * whole);
            let is_off = estimate.is_some_and(|estimate| (estimate - (whole - bill)).abs() > leeway);
            let cells = [
                outcome.arm.name.to_owned(),
                format!("{bill:.2}"),
                percent(Some(whole - bill), whole),
                percent(estimate, whole),
                self.dearer(outcome, direct, all),
                outcome.played.iter().map(|played| played.compactions).sum::<usize>().to_string(),
                outcome.pings.to_string(),
                outcome.late_pings.to_string(),
            ];
            row(cells.each_ref().map(String::as_str), if is_off { "  the estimate is off" } else { "" });
            holds &= !is_off;
        }
        println!("Savings are shares of the direct bill. Dearer is the share of conversations that cost over 2% more.");
        holds
    }

    pub fn sweeps(&self) {
        let [Some(direct), Some(without), Some(with)] = ["direct", "no-sweeps", "default"].map(|it| self.find(it))
        else {
            return;
        };
        let row =
            |name: &str, cells: [&str; 10]| println!("{name:<27}{}", cells.map(|it| format!("{it:>10}")).concat());
        println!();
        row(
            "",
            ["dollars", "no-sweeps", "estimate", "default", "estimate", "dearer", "lapses", "gain", "changes", "gain"],
        );
        let group = |name: &str, filter: Filter| {
            let whole = self.bill(direct, filter);
            let saved = |outcome| percent(Some(whole - self.bill(outcome, filter)), whole);
            let estimate = |outcome: &Outcome| percent(self.estimate(outcome.arm, filter), whole);
            let [lapses, changes] = self.gains(without, with, filter);
            let cells = [
                format!("{whole:.2}"),
                saved(without),
                estimate(without),
                saved(with),
                estimate(with),
                self.dearer(with, direct, filter),
                lapses.0.to_string(),
                percent(Some(lapses.1), whole),
                changes.0.to_string(),
                percent(Some(changes.1), whole),
            ];
            if whole > 0.0 {
                row(name, cells.each_ref().map(String::as_str));
            }
        };
        group("all", &|_| true);
        group("from May 2026", &|script| script.is_recent);
        group("earlier", &|script| !script.is_recent);
        for lane in self.scripts.chunk_by(|a, b| a.repository == b.repository) {
            group(&lane[0].repository, &|script| script.repository == lane[0].repository);
        }
        let lost = with.played.iter().flat_map(|played| &played.losses).map(|(_, tokens)| tokens).sum::<u64>();
        println!("Sweeps are counted by their occasion, and each is credited with the gain until the next one.");
        println!(
            "They removed {lost} tokens, and made {} of conversations over 2% dearer.",
            self.dearer(with, without, &|_| true)
        );
    }

    /// The number of sweeps and what they gained: after a lapse, and after a change of the request.
    fn gains(&self, without: &Outcome, with: &Outcome, filter: Filter) -> [(usize, f64); 2] {
        let mut gains = [(0, 0.0); 2];
        let all = self.scripts.iter().zip(without.played.iter().zip(&with.played));
        for (script, (without, with)) in all.filter(|(script, _)| filter(script)) {
            let ends = with.losses.iter().skip(1).map(|(at, _)| *at).chain([script.steps.len()]);
            for (&(start, _), end) in with.losses.iter().zip(ends) {
                let (count, gain) = &mut gains[usize::from(!script.has_lapsed(start))];
                *count += 1;
                *gain += (start..end).map(|at| without.dollars[at] - with.dollars[at]).sum::<f64>();
            }
        }
        gains
    }
}

pub fn shares(name: &str, scripts: impl Iterator<Item = Shares>) {
    let all = Vec::from_iter(scripts);
    let sum = |pick: fn(&Shares) -> i64| all.iter().map(pick).sum::<i64>() as f64;
    let share = |pick| 100.0 * sum(pick) / sum(|it| it.all);
    if !all.is_empty() {
        println!(
            "{name}: long results {:.0}%, reasoning {:.0}%, attachments {:.0}%, long arguments {:.0}%",
            share(|it| it.long_results),
            share(|it| it.reasoning),
            share(|it| it.attachments),
            share(|it| it.long_arguments),
        );
    }
}
