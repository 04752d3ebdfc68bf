//! The whole bill of Claude Code's conversations: direct, by default and with each lever, beside trommel's own
//! estimates. `cargo bench --bench bill -- --help`; `docs/figures.md` gives the method.

mod agent;
mod generated;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/e2e/support/http.rs"]
mod http;
mod prompt;
mod provider;
mod proxy;
mod recorded;
mod script;
mod workload;

use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use clap::Parser;
use serde_json::Value;

use self::agent::{Agent, Habits, WORKING};
use self::provider::{Bill, Provider};
use self::proxy::Proxy;
use self::script::Script;
use self::workload::Material;

/// How long a connection may be silent.
const PATIENCE: Duration = Duration::from_secs(3600);
/// An estimate may be off by this share of the true difference, or by `NEGLIGIBLE` of the bill.
const TOLERANCE: f64 = 0.05;
const NEGLIGIBLE: f64 = 0.0002;
const LEVERS: &[&str] = &["tools", "keep_warm", "cache_repair"];
/// The sizes at which the agent compacts, in tokens. Each is one that the report tries.
const COMPACT_AT: [u64; 2] = [200_000, 100_000];

#[derive(Parser)]
struct Arguments {
    /// A folder of recordings, with usage.jsonl.gz (times and token counts) and trajectories/claude-code.jsonl.gz (tool
    /// calls and results). Without it, the workload is generated
    data: Option<PathBuf>,
    /// Requests of Claude Code, each with its `body` as a string, for the tools, the system text and the skills
    #[arg(long, value_name = "FILE.jsonl.gz")]
    capture: Option<PathBuf>,
    /// How many are generated, or drawn from the recordings
    #[arg(long, default_value_t = 60)]
    conversations: usize,
    /// The tools whose definitions are shortened
    #[arg(long, default_value = "Workflow,ScheduleWakeup,ReportFindings,ListAgents")]
    shorten: String,
    /// The seconds that stand for a cache's lifetime. Below 8, pings come earlier than in life
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u64).range(1..))]
    lifetime: u64,
    /// Another build of trommel to measure
    #[arg(long, value_name = "FILE", default_value = env!("CARGO_BIN_EXE_trommel"), hide_default_value = true)]
    binary: PathBuf,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

/// One way to send the conversations, with a provider and a proxy of its own.
struct Arm {
    habits: Habits,
    provider: Provider,
    proxy: Option<Proxy>,
    waits: bool,
}

struct Outcome {
    bill: Bill,
    /// `Null` without a proxy.
    report: Value,
}

impl Arm {
    fn outcome(&self) -> anyhow::Result<Outcome> {
        let mut bill = Bill::default();
        for own in self.provider.accounts.iter().map(|account| account.lock().bill) {
            bill.dollars += own.dollars;
            bill.pings += own.pings;
            bill.late_pings += own.late_pings;
            bill.refusals += own.refusals;
        }
        anyhow::ensure!(bill.refusals == 0, "the provider refused {} requests", bill.refusals);
        Ok(Outcome { bill, report: self.proxy.as_ref().map(Proxy::report).transpose()?.unwrap_or_default() })
    }
}

impl Outcome {
    fn saved(&self) -> f64 {
        self.report["saved"].as_f64().unwrap_or(0.0)
    }

    fn compaction_would_save(&self, tokens: u64) -> f64 {
        let sizes = self.report["compaction"].as_array().into_iter().flatten();
        sizes.filter(|size| size["tokens"] == tokens).find_map(|size| size["dollars"].as_f64()).unwrap_or(f64::NAN)
    }
}

/// Conversations wait side by side. A new one starts only while a core is free, so that pings are not held up.
fn play(scripts: &[Script], arms: &[Arm]) -> anyhow::Result<()> {
    let cores = std::thread::available_parallelism()?.get();
    std::thread::scope(|scope| {
        let mut agents = Vec::new();
        for (number, script) in scripts.iter().enumerate() {
            for Arm { habits, provider, proxy, waits } in arms {
                while WORKING.load(SeqCst) >= cores {
                    std::thread::sleep(Duration::from_millis(10));
                }
                WORKING.fetch_add(1, SeqCst);
                let proxy = proxy.as_ref().map(|it| it.address);
                let agent = Agent { number, script, habits: *habits, provider, proxy, waits: *waits };
                agents.push(scope.spawn(move || {
                    let played = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| agent.play()));
                    WORKING.fetch_sub(1, SeqCst);
                    played.unwrap_or_else(|_| Err(anyhow::anyhow!("a connection failed")))
                }));
            }
        }
        agents.into_iter().try_for_each(|agent| agent.join().expect("its panic was caught"))
    })
}

/// Prints what `outcome` saves against `base`, in percent of the `direct` bill, and says whether the estimate holds.
fn row(name: &str, outcome: &Outcome, base: &Outcome, direct: &Outcome, estimate: f64) -> bool {
    let (Bill { dollars, pings, late_pings, .. }, whole) = (outcome.bill, direct.bill.dollars);
    let truth = base.bill.dollars - dollars;
    let holds = (estimate - truth).abs() <= (TOLERANCE * truth.abs()).max(NEGLIGIBLE * whole);
    let [truth, estimate] = [truth, estimate].map(|dollars| 100.0 * dollars / whole);
    let verdict = if holds { "" } else { "  the estimate is off" };
    println!("{name:<34}{dollars:>9.2}{truth:>8.2}%{estimate:>9.2}%{pings:>7}{late_pings:>6}{verdict}");
    holds
}

fn scripts(arguments: &Arguments) -> anyhow::Result<Vec<Script>> {
    let (mut all, calls) = match &arguments.data {
        Some(folder) => (
            recorded::conversations(&folder.join("usage.jsonl.gz"))?,
            recorded::calls(&folder.join("trajectories/claude-code.jsonl.gz"))?,
        ),
        None => (generated::conversations(arguments.conversations), generated::calls()),
    };
    let opening = arguments.capture.as_deref().map_or_else(|| Ok(generated::opening()), recorded::opening)?;
    let (population, sample) = (all.len(), workload::sample(&mut all, arguments.conversations));
    anyhow::ensure!(!sample.is_empty(), "there is no conversation of Claude Code to draw");
    let requests = sample.iter().map(|conversation| conversation.requests.len()).sum::<usize>();
    let dollars = sample.iter().map(|conversation| conversation.dollars()).sum::<f64>();
    let kind = if arguments.data.is_some() { "recorded" } else { "generated" };
    let count = sample.len();
    println!("{count} of {population} {kind} conversations, {requests} requests, ${dollars:.2} by their token counts");
    let material = Material { calls, opening };
    Ok(sample.iter().enumerate().map(|(number, it)| Script::new(number, it, &material)).collect())
}

fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    let scripts = scripts(&arguments)?;
    rlimit::increase_nofile_limit(65_536)?;
    let usual = Habits { sets_markers: true, compact_at: None };
    let [late, early] = COMPACT_AT.map(|tokens| Habits { compact_at: Some(tokens), ..usual });
    let unmarked = Habits { sets_markers: false, ..usual };
    let arm = |habits, modes: Option<&[&str]>| -> anyhow::Result<Arm> {
        let provider = Provider::start(scripts.len(), Duration::from_secs(arguments.lifetime))?;
        let proxy = modes.map(|modes| Proxy::start(&provider, modes, &arguments)).transpose()?;
        Ok(Arm { habits, provider, proxy, waits: modes.is_some_and(|modes| modes.contains(&"keep_warm")) })
    };
    let arms = [
        arm(usual, Some(LEVERS))?,
        arm(late, Some(LEVERS))?,
        arm(early, Some(LEVERS))?,
        arm(usual, Some(&["keep_warm"]))?,
        arm(usual, Some(&["tools"]))?,
        arm(usual, Some(&["cache_repair"]))?,
        arm(late, Some(&[]))?,
        arm(early, Some(&[]))?,
        arm(usual, Some(&[]))?,
        arm(usual, None)?,
        arm(unmarked, Some(&["cache_repair"]))?,
        arm(unmarked, None)?,
    ];
    play(&scripts, &arms)?;
    let outcomes = arms.iter().map(Arm::outcome).collect::<anyhow::Result<Vec<_>>>()?;
    let [three, all_late, all_early, warm, tools, repair, late, early, default, direct, repaired, uncached] =
        &outcomes[..]
    else {
        unreachable!("each arm has an outcome")
    };

    println!("\n{:<34}{:>9}{:>9}{:>10}{:>7}{:>6}", "", "dollars", "saved", "estimate", "pings", "late");
    let mut holds = row("direct", direct, direct, direct, 0.0);
    holds &= row("by default", default, direct, direct, default.saved());
    for (name, outcome) in [("tools", tools), ("keep-warm", warm), ("repair", repair)] {
        holds &= row(&format!("  and {name}"), outcome, default, direct, outcome.saved() - default.saved());
    }
    for (size, outcome) in COMPACT_AT.into_iter().zip([late, early]) {
        let name = format!("  and compaction at {}k", size / 1000);
        holds &= row(&name, outcome, default, direct, default.compaction_would_save(size));
    }
    holds &= row("all but compaction", three, direct, direct, three.saved());
    for (size, outcome) in COMPACT_AT.into_iter().zip([all_late, all_early]) {
        let name = format!("everything, compacting at {}k", size / 1000);
        holds &= row(&name, outcome, direct, direct, three.saved() + three.compaction_would_save(size));
    }
    row("without cache markers, direct", uncached, uncached, uncached, 0.0);
    holds &= row("without cache markers, repaired", repaired, uncached, uncached, repaired.saved());
    println!("\nAn indented row is that lever alone, and gives what it saves beyond the default.");
    let mut remedies = default.report["remedies"].as_array().into_iter().flatten();
    let advice = remedies.find(|remedy| remedy["name"] == "compaction.claude-code").and_then(|it| it["title"].as_str());
    println!("The report's advice: {}.", advice.unwrap_or("Compact as before"));
    anyhow::ensure!(holds, "an estimate is more than 5% off");
    Ok(())
}
