//! What would have lowered the bill. Each remedy is priced alone, so their savings overlap.

use std::collections::BTreeMap;

use trommel_core::conversation::{Cause, server_of};
use trommel_core::decision::Decision;
use trommel_core::definitions::{REMOVED_SHARE, is_reserved};
use trommel_core::keep_warm::Wait;
use trommel_core::output::Tools;
use trommel_io::store::PrefixItem;

use super::compaction::{self, Compaction};
use super::steps::Step;
use super::{Remedy, Report, words};

/// A smaller share of the bill is not worth a change of habits.
const LEAST_SHARE: f64 = 0.002;
/// A tool that few conversations were offered may just not have been needed yet.
const LEAST_CONVERSATIONS: i64 = 3;
/// A shorter definition is hardly longer than its short form.
const LEAST_TOKENS: i64 = 200;
const TOOLS_NAMED: usize = 5;

/// A change whose effect can be worked out from the times and the usage of a conversation's requests.
struct Simulation {
    name: &'static str,
    title: &'static str,
    note: &'static str,
    /// By harness. It is not offered for any other.
    commands: &'static [(&'static str, &'static str)],
    /// The dollars that it would have saved in one conversation, which may be negative.
    saving: fn(&[Step]) -> f64,
}

const NEW_CONVERSATION: &[(&str, &str)] =
    &[("claude-code", "/clear"), ("codex", "/new"), ("opencode", "/new"), ("pi", "/new")];

const SIMULATIONS: &[Simulation] = &[
    Simulation {
        name: "cache.long",
        title: "Use the long-lived cache",
        note: "It outlasts your pauses. Writing to it costs more, which is already counted.",
        commands: &[("claude-code", "ENABLE_PROMPT_CACHING_1H=1 claude"), ("pi", "PI_CACHE_RETENTION=long pi")],
        saving: long_cache,
    },
    Simulation {
        name: "cache.short",
        title: "Use the 5-minute cache",
        note: "Writing to it costs less. The misses that your pauses would cause are already counted.",
        commands: &[("claude-code", "FORCE_PROMPT_CACHING_5M=1 claude")],
        saving: short_cache,
    },
    Simulation {
        name: "misses.idle",
        title: "After a long break, start a new conversation",
        note: "You do not pay for the old messages again, but the agent no longer knows them.",
        commands: NEW_CONVERSATION,
        saving: |steps| {
            let is_long = |step: &&Step| step.cause == Some(Cause::Idle) && step.pause > step.lifetimes[1];
            steps.iter().filter(is_long).map(history_missed).sum()
        },
    },
    Simulation {
        name: "misses.model",
        title: "Before you switch models, start a new conversation",
        note: "Each model has its own cache, so after a switch you pay for all earlier messages again.",
        commands: NEW_CONVERSATION,
        saving: |steps| steps.iter().filter(|step| step.cause == Some(Cause::Model)).map(history_missed).sum(),
    },
    Simulation {
        name: "misses.tools",
        title: "Load MCP tools only when they are needed",
        note: "It saves at most this much, and only where the tools changed because an MCP server came or went.",
        commands: &[("claude-code", "ENABLE_TOOL_SEARCH=true claude")],
        saving: |steps| {
            steps.iter().filter(|step| step.cause == Some(Cause::Tools)).map(|step| step.split().misses).sum()
        },
    },
];

/// Whether the pause before a request is one that only the long lifetime outlasts.
fn needs_long_cache(step: &Step) -> bool {
    step.pause > step.lifetimes[0] && step.pause <= step.lifetimes[1]
}

fn long_cache(steps: &[Step]) -> f64 {
    let saving = |step @ Step { usage, rates, .. }: &Step| {
        let is_kept = step.cause == Some(Cause::Idle) && needs_long_cache(step);
        let kept = if is_kept { step.lost_tokens as f64 * (1.0 - Wait::Person.lost_anyway()) } else { 0.0 };
        kept * (rates.long_write - rates.cached) - usage.written as f64 * (rates.long_write - rates.write)
    };
    // Where the long lifetime has no price of its own, it is not known to be free.
    let is_offered = |step: &&Step| !step.is_long && step.rates.long_write > step.rates.write;
    steps.iter().filter(is_offered).map(saving).sum::<f64>() / 1e6
}

fn short_cache(steps: &[Step]) -> f64 {
    let saving = |step @ Step { usage, rates, .. }: &Step| {
        let lost = usage.cached.filter(|_| needs_long_cache(step)).unwrap_or(0) as f64;
        usage.long_written.unwrap_or(0) as f64 * (rates.long_write - rates.write) - lost * (rates.write - rates.cached)
    };
    steps.iter().filter(|step| step.is_long).map(saving).sum::<f64>() / 1e6
}

/// What a miss cost beyond the prefix, which a new conversation would have written too.
fn history_missed(step: &Step) -> f64 {
    let lost_prefix = step.prefix_tokens.saturating_sub(step.usage.cached.unwrap_or(0));
    step.split().misses * step.lost_tokens.saturating_sub(lost_prefix) as f64 / step.lost_tokens.max(1) as f64
}

/// The harnesses for which `trommel run` has `--compact-at`, and their programs.
const COMPACTING: [(&str, &str); 2] = [("claude-code", "claude"), ("codex", "codex")];

#[derive(Default)]
pub struct Simulations {
    /// The savings so far, by simulation and by its command.
    savings: BTreeMap<(usize, usize), f64>,
    /// By program.
    compactions: BTreeMap<&'static str, [Compaction; compaction::SIZES.len()]>,
}

impl Simulations {
    pub fn add(&mut self, harness: &str, steps: &[Step]) {
        for (number, simulation) in SIMULATIONS.iter().enumerate() {
            if let Some(command) = simulation.commands.iter().position(|(own, _)| *own == harness) {
                *self.savings.entry((number, command)).or_default() += (simulation.saving)(steps);
            }
        }
        if let Some((harness, program)) = COMPACTING.into_iter().find(|(own, _)| *own == harness) {
            let sizes = compaction::SIZES.map(|tokens| Compaction { harness, tokens, dollars: 0.0, summaries: 0 });
            self.compactions.entry(program).or_insert(sizes).iter_mut().for_each(|size| size.add(steps));
        }
    }

    pub fn enter(self, report: &mut Report) {
        report.remedies.extend(self.savings.into_iter().map(|((number, command), dollars)| {
            let Simulation { name, title, note, commands, .. } = SIMULATIONS[number];
            let (harness, command) = commands[command];
            remedy(
                format!("{name}.{harness}"),
                format!("{title} in {}", agent(harness)),
                dollars,
                command.to_owned(),
                note,
            )
        }));
        for (program, sizes) in self.compactions {
            report.remedies.extend(Compaction::recommended(&sizes).map(|size| compact(program, size)));
            report.compaction.extend(sizes);
        }
    }
}

/// A harness as its users know it.
fn agent(harness: &str) -> &str {
    match harness {
        "claude-code" => "Claude Code",
        "codex" => "Codex",
        "opencode" => "OpenCode",
        other => other,
    }
}

fn compact(program: &str, &Compaction { harness, tokens, dollars, summaries }: &Compaction) -> Remedy {
    let note = format!(
        "The agent replaces its history with a summary sooner, which loses detail. The price of {} is counted, but not \
         what the agent then has to read again. The command lasts for one run; docs/run.md says how to keep the size.",
        words::count(summaries, "more compaction")
    );
    let title = format!("Compact at {} tokens in {}", words::number(tokens), agent(harness));
    let command = format!("trommel run --compact-at {}k -- {program}", tokens / 1000);
    remedy(format!("compaction.{harness}"), title, dollars, command, &note)
}

pub fn activate(decision: Decision, dollars: f64) -> Remedy {
    let note = "So far it only observes. This is what it would have saved if it had been on.";
    remedy(
        decision.id().to_owned(),
        format!("Turn on {decision}"),
        dollars,
        format!("trommel mode {decision} active"),
        note,
    )
}

/// Whether it was never called, and its name can go into a command: that must need no quoting in any shell, and must not
/// read as an option.
fn is_unused(PrefixItem { name, calls, conversations, .. }: &PrefixItem) -> bool {
    *calls == 0
        && *conversations >= LEAST_CONVERSATIONS
        && name.starts_with(char::is_alphanumeric)
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
}

/// For as long as `tools.disclosure` has no tools to observe.
pub fn shorten_unused(items: &[PrefixItem], tools: &Tools) -> Remedy {
    let is_server = |name: &str| items.iter().any(|it| it.kind == "server" && it.name == name && is_unused(it));
    let gains = |item: &&PrefixItem| match item.kind.as_str() {
        "tool" if is_reserved(&item.name) => false,
        "tool" if tools.is_essential(&item.name) || server_of(&item.name).is_some_and(is_server) => false,
        kind => matches!(kind, "tool" | "server") && item.tokens >= LEAST_TOKENS && is_unused(item),
    };
    let mut chosen: Vec<_> = items.iter().filter(gains).collect();
    chosen.sort_by(|a, b| b.cost.total_cmp(&a.cost));
    let (names, costs): (Vec<_>, Vec<f64>) =
        chosen.iter().take(TOOLS_NAMED).map(|it| (it.name.as_str(), it.cost)).unzip();
    remedy(
        "tools.shorten".to_owned(),
        "Shorten the definitions of tools that were never called".to_owned(),
        costs.iter().sum::<f64>() * REMOVED_SHARE,
        "trommel mode tools.disclosure active".to_owned(),
        &format!(
            "First put shorten = {names:?} under [tools] in trommel.toml, in the data directory that `trommel doctor` \
             names, and restart trommel. The agent can still call them. The saving is a guess, at half of their cost."
        ),
    )
}

/// For the MCP servers and the tools that were never called. `harness` is the one that cost the most.
pub fn remove_unused(items: &[PrefixItem], harness: &str) -> Vec<Remedy> {
    let unused = |kind: &'static str| items.iter().filter(move |item| item.kind == kind && is_unused(item));
    let program = match harness {
        "claude-code" => "claude",
        "codex" => "codex",
        "qwen-code" => "qwen",
        _ => return Vec::new(),
    };
    let server = |PrefixItem { name, cost, conversations, .. }: &PrefixItem| {
        let note = format!("It was offered in {conversations} conversations and never called.");
        let (title, command) = (format!("Remove the MCP server {name}"), format!("{program} mcp remove {name}"));
        remedy(format!("prefix.server.{name}"), title, *cost, command, &note)
    };
    let mut remedies: Vec<_> = unused("server").map(server).collect();
    // Claude Code's own tools, and no other harness's, start with a capital.
    let own = unused("tool").filter(|item| item.name.starts_with(char::is_uppercase));
    let (names, costs): (Vec<_>, Vec<f64>) = own.take(TOOLS_NAMED).map(|item| (item.name.as_str(), item.cost)).unzip();
    if program == "claude" && !names.is_empty() {
        let command = format!("claude --disallowedTools={}", names.join(","));
        let note = "Keep any that you may want: the agent cannot use a tool that is left out.";
        let title = "Leave out the costliest tools that were never called".to_owned();
        remedies.push(remedy("prefix.tools".to_owned(), title, costs.iter().sum(), command, note));
    }
    remedies
}

fn remedy(name: String, title: String, dollars: f64, command: String, note: &str) -> Remedy {
    Remedy { name, title, dollars, share: 0.0, command, note: note.to_owned() }
}

/// Keeps those that matter beside a `bill`, the best first.
pub fn rank(remedies: &mut Vec<Remedy>, bill: f64) {
    remedies.iter_mut().for_each(|remedy| remedy.share = remedy.dollars / bill);
    remedies.retain(|remedy| bill > 0.0 && remedy.share >= LEAST_SHARE);
    remedies.sort_by(|a, b| b.dollars.total_cmp(&a.dollars));
}
