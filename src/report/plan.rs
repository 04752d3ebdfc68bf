//! The best combination of what trommel and the agents' own settings can do, for this person's work.

use std::collections::BTreeMap;
use std::path::Path;

use trommel_actors::planner;
use trommel_core::billing::{Change, Dollars, Outcome, Plan, Policy, Report, Step, Trial};
use trommel_core::decision::{Decision, Mode};
use trommel_io::store::DecisionSums;

use super::remedies::{Tried, compactions, gentle_saving, never_called};
use super::words::number;
use crate::agents::{self, Agent, Login};

/// A step has to save this share of its agent's bill.
const LEAST_SHARE: f64 = 0.005;

/// How each agent that did any work is paid for.
pub type Logins = BTreeMap<&'static str, Login>;
type Observed<'a> = Option<&'a BTreeMap<String, DecisionSums>>;

/// Every combination that an agent's settings allow.
fn combinations(agent: &Agent, settings: &planner::Policy) -> Vec<Policy> {
    let sweeps = settings.modes.of(Decision::Forgetting) == Mode::Active;
    let lifetimes = [None, Some(true), Some(false)]
        .into_iter()
        .take(if agent.tuning.as_ref().is_some_and(|it| it.sets_lifetime) { 3 } else { 1 });
    let sizes = || compactions(agent).map(|it| it.compact_at).filter(|_| agent.tuning.is_some()).chain([None]);
    let with =
        |is_long, pings| sizes().map(move |compact_at| Policy { is_long, pings, sweeps, compact_at, ..Policy::NONE });
    lifetimes.flat_map(|is_long| with(is_long, false).chain(with(is_long, true))).collect()
}

fn without_prefix(policy: Policy) -> Policy {
    Policy { prefix_cut: 1.0, compact_at: None, ..policy }
}

pub fn trials(settings: &planner::Policy) -> impl Iterator<Item = Trial> {
    agents::ALL.iter().flat_map(|agent| {
        let all = combinations(agent, settings);
        let cut =
            all.iter().filter(|it| it.compact_at.is_none() && agent.tuning.is_some()).map(|it| without_prefix(*it));
        Vec::from_iter(all.iter().copied().chain(cut).map(|policy| Trial::new(Some(agent.name), policy)))
    })
}

/// Where an agent's own files do not say, its requests do: a subscription gets the long-lived cache.
pub fn logins(report: &Report, observed: Observed<'_>, home: Option<&Path>) -> Logins {
    let pings = observed.and_then(|all| all.get(Decision::KeepWarm.id()));
    let has_seen_key = pings.is_some_and(|sums| sums.would_save != Dollars::ZERO || sums.saved != Dollars::ZERO);
    let login = |agent: &'static Agent| {
        let tokens = report.agents.get(agent.name)?.tokens;
        let likely =
            if has_seen_key || tokens.long_written * 2.0 <= tokens.written { Login::Key } else { Login::Unknown };
        Some((agent.name, home.map(agent.login).filter(|login| *login != Login::Unknown).unwrap_or(likely)))
    };
    agents::ALL.iter().filter_map(login).collect()
}

pub fn best(
    report: &Report,
    tried: Tried<'_>,
    observed: Observed<'_>,
    settings: &planner::Policy,
    logins: &Logins,
) -> Plan {
    let mut steps = Vec::<Step>::new();
    for agent in agents::ALL.iter().filter(|agent| logins.contains_key(agent.name)) {
        for step in of_agent(report, agent, tried, settings, logins[agent.name]) {
            match steps.iter_mut().find(|known| known.agent.is_none() && known.change == step.change) {
                Some(known) => known.dollars += step.dollars,
                None => steps.push(step),
            }
        }
    }
    let leaves_out = steps.iter().any(|step| matches!(step.change, Change::LeaveOut { .. }));
    for decision in Decision::WITH_MODES.into_iter().filter(|it| settings.modes.of(*it) == Mode::Observe) {
        let dollars = observed.and_then(|all| all.get(decision.id())).map(|sums| sums.would_save).unwrap_or_default();
        let is_covered = steps.iter().any(|step| step.change == Change::Activate(decision))
            || (decision == Decision::Tools && leaves_out);
        if !is_covered && dollars.share_of(report.whole.dollars) >= LEAST_SHARE {
            steps.push(activate(decision, Dollars(dollars.0.min(report.whole.dollars.0))));
        }
    }
    let sum = |is_wanted: fn(&Change) -> bool| {
        steps.iter().filter(|it| is_wanted(&it.change)).map(|it| it.dollars).sum::<Dollars>()
    };
    let (dollars, by_trommel) = (sum(|_| true), sum(|change| matches!(change, Change::Attach | Change::Activate(_))));
    Plan { dollars, share: dollars.share_of(report.whole.dollars), by_trommel, steps }
}

fn of_agent(
    report: &Report,
    agent: &'static Agent,
    tried: Tried<'_>,
    settings: &planner::Policy,
    login: Login,
) -> Vec<Step> {
    let (bill, outcome) = (&report.agents[agent.name], |policy| tried.outcome(Some(agent.name), policy));
    let least = bill.dollars * LEAST_SHARE;
    let pings_mode = settings.modes.of(Decision::KeepWarm);
    let can_ping = login == Login::Key && pings_mode != Mode::Off;
    // A subscription's requests are not pinged, and what a lifetime weighs on its quota is not known.
    let is_possible = |it: &Policy| (can_ping || !it.pings) && (login != Login::Subscription || it.is_long.is_none());
    let worth = |it: &Policy| {
        let changes = [it.pings, it.is_long.is_some(), it.compact_at.is_some()].map(f64::from);
        (gentle_saving(outcome(*it), bill) - least * changes.iter().sum()).0
    };
    let best =
        combinations(agent, settings).into_iter().filter(is_possible).max_by(|a, b| worth(a).total_cmp(&worth(b)));
    let Some(best) = best else { return Vec::new() };

    let (mut steps, mut so_far, title) = (Vec::new(), Outcome::default(), agent.title);
    let mut gain = |policy| {
        let before = std::mem::replace(&mut so_far, outcome(policy));
        (so_far.saved - before.saved, so_far.summaries)
    };
    let step = |title, dollars, gives_up: &str, change| Step {
        title,
        dollars,
        gives_up: gives_up.to_owned(),
        agent: Some(agent.name),
        change,
    };
    let has_pings = best.pings && pings_mode == Mode::Active;
    let (swept, _) = gain(Policy { sweeps: best.sweeps, pings: has_pings, ..Policy::NONE });
    if swept > Dollars::ZERO || (best.pings && report.unproxied.contains(agent.name)) {
        let gives_up = "After a long break, trommel forgets old tool output, which the model can recall, and old reasoning, which it cannot.";
        steps.push(step(format!("Send {title} through trommel"), swept, gives_up, Change::Attach));
    }
    if let Some(is_long) = best.is_long {
        let (name, gives_up) =
            if is_long { ("1-hour", "Each write costs more.") } else { ("5-minute", "It lapses in shorter pauses.") };
        let (dollars, _) = gain(Policy { pings: has_pings, compact_at: None, ..best });
        steps.push(step(
            format!("Use the {name} cache in {title}"),
            dollars,
            &format!("{gives_up} That is counted."),
            Change::LongCache(is_long),
        ));
    }
    let (dollars, _) = gain(Policy { compact_at: None, ..best });
    steps.extend((best.pings && !has_pings).then(|| activate(Decision::KeepWarm, dollars)));
    if let Some(size) = best.compact_at {
        let (dollars, summaries) = gain(best);
        let gives_up = format!(
            "A summary loses detail, and there would have been {} more. What the agent reads again is counted.",
            number(summaries)
        );
        steps.push(step(format!("Compact at {size} tokens in {title}"), dollars, &gives_up, Change::CompactAt(size)));
    }
    let (tools, servers, cost) = never_called(report, agent, &settings.tools);
    let whole_prefix = outcome(without_prefix(best)).saved - outcome(Policy { compact_at: None, ..best }).saved;
    let dollars = whole_prefix * cost.share_of(bill.spend.prefix).min(1.0);
    if agent.tuning.is_some() && dollars >= least && dollars > Dollars::ZERO {
        let names =
            Vec::from_iter(servers.iter().map(|name| format!("the MCP server {name}")).chain(tools.iter().cloned()));
        let gives_up = format!("The agent can no longer use {}.", names.join(", "));
        steps.push(step(
            format!("Leave out what {title} never called"),
            dollars,
            &gives_up,
            Change::LeaveOut { tools, servers },
        ));
    }
    steps
}

fn activate(decision: Decision, dollars: Dollars) -> Step {
    let gives_up = match decision {
        Decision::KeepWarm => {
            "trommel sends small paid requests in your pauses, up to a daily cap. Their price is counted."
        }
        _ => decision.help(),
    };
    Step {
        title: format!("Turn on {decision}"),
        dollars,
        gives_up: gives_up.to_owned(),
        agent: None,
        change: Change::Activate(decision),
    }
}
