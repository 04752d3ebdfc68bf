//! The whole bill of Claude Code's conversations: direct, by default and with each remedy, beside trommel's own
//! estimates. `cargo bench --bench bill -- --help`; `docs/figures.md` gives the method.

mod agent;
mod arms;
mod clock;
mod generated;
mod history;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/e2e/support/http.rs"]
mod http;
mod lane;
mod prompt;
mod provider;
mod proxy;
mod recorded;
mod script;
mod seal;
mod tables;
mod workload;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Parser;
use clap::builder::PossibleValuesParser;

use self::agent::Agent;
use self::arms::{ARMS, Arm};
use self::lane::Lane;
use self::proxy::Proxy;
use self::script::Script;
use self::tables::{Outcome, Tables};
use self::workload::Material;

/// How long a connection may be silent.
const PATIENCE: Duration = Duration::from_secs(3600);
const GENERATED: usize = 60;

#[derive(Parser)]
struct Arguments {
    /// A folder of recordings, with usage.jsonl.gz (times and token counts) and trajectories/claude-code.jsonl.gz (tool
    /// calls and results). Without it, the workload is generated
    data: Option<PathBuf>,
    /// Requests of Claude Code, each with its `body` as a string, for the tools, the system text and the skills
    #[arg(long, value_name = "FILE.jsonl.gz")]
    capture: Option<PathBuf>,
    /// How many are drawn from the recordings [default: all], or generated [default: 60]
    #[arg(long)]
    conversations: Option<usize>,
    /// Only the conversations of these repositories
    #[arg(long, value_delimiter = ',')]
    repositories: Vec<String>,
    /// The ways to send them [default: every one]. "all" is tools, pings and repair together
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(ARMS.iter().map(|arm| arm.name)))]
    arms: Vec<String>,
    /// Play the recorded changes of a request as misses that nobody can foresee
    #[arg(long)]
    hide_changes: bool,
    /// The tools whose definitions are shortened
    #[arg(long, default_value = "Workflow,ScheduleWakeup,ReportFindings,ListAgents")]
    shorten: String,
    /// Another build of trommel to measure
    #[arg(long, value_name = "FILE", default_value = env!("CARGO_BIN_EXE_trommel"), hide_default_value = true)]
    binary: PathBuf,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn scripts(arguments: &Arguments) -> anyhow::Result<Vec<Script>> {
    let (mut all, calls) = match &arguments.data {
        Some(folder) => (
            recorded::conversations(&folder.join("usage.jsonl.gz"))?,
            recorded::calls(&folder.join("trajectories/claude-code.jsonl.gz"))?,
        ),
        None => (generated::conversations(arguments.conversations.unwrap_or(GENERATED)), generated::calls()),
    };
    if let Some(name) = arguments.repositories.iter().find(|name| all.iter().all(|it| it.repository != **name)) {
        anyhow::bail!("no conversation is from the repository {name}");
    }
    all.retain(|it| arguments.repositories.is_empty() || arguments.repositories.contains(&it.repository));
    if arguments.hide_changes {
        all.iter_mut().flat_map(|it| &mut it.requests).for_each(|request| request.change = None);
    }
    let opening = arguments.capture.as_deref().map_or_else(|| Ok(generated::opening()), recorded::opening)?;
    let population = all.len();
    let mut sample = workload::sample(&mut all, arguments.conversations.unwrap_or(population));
    ensure!(!sample.is_empty(), "there is no conversation of Claude Code to draw");
    sample.sort_by_key(|conversation| (&conversation.repository, conversation.number));
    let requests = sample.iter().map(|conversation| conversation.requests.len()).sum::<usize>();
    let dollars = sample.iter().map(|conversation| conversation.dollars()).sum::<f64>();
    let kind = if arguments.data.is_some() { "recorded" } else { "generated" };
    let count = sample.len();
    println!("{count} of {population} {kind} conversations, {requests} requests, ${dollars:.2} by their token counts");
    let material = Material { calls, opening };
    Ok(sample.iter().map(|conversation| Script::new(conversation, &material)).collect())
}

/// Does the work for all items side by side.
fn each<T: Send, R: Send>(
    items: impl Iterator<Item = T>,
    work: impl Fn(T) -> anyhow::Result<R> + Sync,
) -> anyhow::Result<Vec<R>> {
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(items.map(|item| scope.spawn(|| work(item))));
        threads.into_iter().map(|thread| thread.join().ok().context("a connection failed")?).collect()
    })
}

fn play(arm: &'static Arm, scripts: &[Script], arguments: &Arguments) -> anyhow::Result<Outcome> {
    let lanes = each(scripts.chunk_by(|a, b| a.repository == b.repository), |scripts| {
        let lane = Lane::start(arm, arguments)?;
        let played = scripts.iter().map(|script| Agent::play(script, arm.habits, &lane).context(arm.name));
        let (played, proxy) = (played.collect::<anyhow::Result<Vec<_>>>()?, lane.proxy.as_ref());
        let report = proxy.map(Proxy::report).transpose()?.unwrap_or_default();
        let late_pings = proxy.filter(|_| lane.pings).map_or(Ok(0), Proxy::late_pings)?;
        Ok((played, report, lane.provider.pings(), late_pings))
    })?;
    let mut outcome = Outcome { arm, played: Vec::new(), reports: Vec::new(), pings: 0, late_pings: 0 };
    for (played, report, pings, late_pings) in lanes {
        outcome.played.extend(played);
        outcome.reports.push(report);
        outcome.pings += pings;
        outcome.late_pings += late_pings;
    }
    Ok(outcome)
}

fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    let scripts = scripts(&arguments)?;
    tables::shares("In all histories", scripts.iter().map(|script| script.shares));
    tables::shares("From May 2026", scripts.iter().filter(|script| script.is_recent).map(|script| script.shares));

    let is_named = |arm: &Arm| arguments.arms.is_empty() || arguments.arms.iter().any(|name| name == arm.name);
    let is_needed = |arm: &&Arm| is_named(arm) || ARMS.iter().any(|other| is_named(other) && other.direct == arm.name);
    let outcomes = each(ARMS.iter().filter(is_needed), |arm| play(arm, &scripts, &arguments))?;

    let tables = Tables { scripts: &scripts, outcomes: &outcomes };
    let holds = tables.arms();
    tables.sweeps();
    for Outcome { arm, played, .. } in &outcomes {
        let refusals = played.iter().map(|played| played.refusals).sum::<usize>();
        ensure!(refusals == 0, "{}: {refusals} requests had a signature that did not hold", arm.name);
    }
    ensure!(holds, "an estimate is more than a fifth off");
    Ok(())
}
