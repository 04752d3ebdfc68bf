//! What would have lowered the bill, in words and commands. Each remedy is priced alone, so their savings overlap.

use std::collections::BTreeMap;

use trommel_actors::planner;
use trommel_core::billing::{Compaction, Dollars, Group, Outcome, Policy, PrefixPart, Remedy, Report, Tokens, Trial};
use trommel_core::conversation::{Cause, server_of};
use trommel_core::decision::{Decision, Mode};
use trommel_core::definitions::{REMOVED_SHARE, is_reserved};
use trommel_core::output::Tools;
use trommel_io::store::DecisionSums;

use super::advice;
use super::plan::Logins;
use super::words::count;
use crate::agents::{self, Advice, Agent, Login};

/// A smaller share of the bill is not worth a change of habits.
const LEAST_SHARE: f64 = 0.002;
/// A tool that few conversations were offered may just not have been needed yet.
const LEAST_CONVERSATIONS: u64 = 3;
/// A shorter definition is hardly longer than its short form.
const LEAST_TOKENS: Tokens = Tokens(200);
const TOOLS_NAMED: usize = 5;
const COMPACTION_SIZES: [i64; 5] = [100_000, 150_000, 200_000, 300_000, 400_000];
/// Each summary loses detail, so it has to save as much as this many of the agent's requests cost.
const REQUESTS_PER_SUMMARY: f64 = 5.0;

#[derive(Clone, Copy)]
pub struct Tried<'a>(pub &'a [Trial]);

impl Tried<'_> {
    pub fn outcome(self, agent: Option<&str>, policy: Policy) -> Outcome {
        self.0.iter().find(|it| (it.agent, it.policy) == (agent, policy)).map(|it| it.outcome).unwrap_or_default()
    }
}

/// A saving, less what its summaries are felt to cost.
pub fn gentle_saving(Outcome { saved, summaries }: Outcome, bill: &Group) -> Dollars {
    saved - bill.dollars * (REQUESTS_PER_SUMMARY * summaries as f64 / bill.requests.max(1) as f64)
}

/// Something that a person can do in their agent.
struct Habit {
    name: &'static str,
    title: &'static str,
    note: &'static str,
    command: fn(&Advice) -> Option<&'static str>,
    policy: Policy,
}

const HABITS: [Habit; 5] = [
    Habit {
        name: "cache.long",
        title: "Use the long-lived cache",
        note: "It outlasts your pauses. Writing to it costs more, which is already counted.",
        command: |advice| advice.long_cache,
        policy: Policy { is_long: Some(true), ..Policy::NONE },
    },
    Habit {
        name: "cache.short",
        title: "Use the 5-minute cache",
        note: "Writing to it costs less. The misses that your pauses would cause are already counted.",
        command: |advice| advice.short_cache,
        policy: Policy { is_long: Some(false), ..Policy::NONE },
    },
    Habit {
        name: "misses.idle",
        title: "After a long break, start a new conversation",
        note: "You do not pay for the old messages again, but the agent no longer knows them.",
        command: |advice| advice.new_conversation,
        policy: Policy { avoids: Some(Cause::Idle), ..Policy::NONE },
    },
    Habit {
        name: "misses.model",
        title: "Before you switch models, start a new conversation",
        note: "Each model has its own cache, so after a switch you pay for all earlier messages again.",
        command: |advice| advice.new_conversation,
        policy: Policy { avoids: Some(Cause::Model), ..Policy::NONE },
    },
    Habit {
        name: "misses.tools",
        title: "Load MCP tools only when they are needed",
        note: "It saves at most this much, and only where the tools changed because an MCP server came or went.",
        command: |advice| advice.tool_search,
        policy: Policy { avoids: Some(Cause::Tools), ..Policy::NONE },
    },
];
const PINGS: Policy = Policy { pings: true, ..Policy::NONE };
/// Leaving out a part of the prefix saves its share of this.
const NO_PREFIX: Policy = Policy { prefix_cut: 1.0, ..Policy::NONE };

pub fn compactions(agent: &Agent) -> impl Iterator<Item = Policy> {
    let sizes = COMPACTION_SIZES.into_iter().filter(|_| agent.compacts);
    sizes.map(|size| Policy { compact_at: Some(Tokens(size)), ..Policy::NONE })
}

pub fn trials() -> Vec<Trial> {
    let mut trials = vec![Trial::new(None, PINGS)];
    for agent in agents::ALL {
        let habits = HABITS.iter().filter(|habit| (habit.command)(&agent.advice).is_some()).map(|habit| habit.policy);
        trials.extend(habits.chain(compactions(agent)).chain([NO_PREFIX]).map(|it| Trial::new(Some(agent.name), it)));
    }
    trials.push(Trial::new(None, NO_PREFIX));
    trials
}

/// `observed` is what the ledger has of each decision, if there is a ledger.
pub fn advise(
    report: &mut Report,
    trials: Tried<'_>,
    observed: Option<&BTreeMap<String, DecisionSums>>,
    settings: &planner::Policy,
    logins: &Logins,
) {
    let tried = |agent, policy| trials.outcome(agent, policy);
    let mut remedies = advice::all(report, &settings.models);
    for agent in agents::ALL.iter().filter(|agent| tried(Some(agent.name), NO_PREFIX).saved > Dollars::ZERO) {
        remedies.extend(HABITS.iter().filter_map(|Habit { name, title, note, command, policy }| {
            let (name, title) = (format!("{name}.{}", agent.name), format!("{title} in {}", agent.title));
            Some(remedy(name, title, tried(Some(agent.name), *policy).saved, command(&agent.advice)?.to_owned(), note))
        }));
        let sizes = Vec::from_iter(compactions(agent).filter_map(|policy| {
            let (outcome, harness) = (tried(Some(agent.name), policy), agent.name.to_owned());
            Some(Compaction {
                harness,
                tokens: policy.compact_at?,
                dollars: outcome.saved,
                summaries: outcome.summaries,
            })
        }));
        let worth = |it: &Compaction| {
            gentle_saving(Outcome { saved: it.dollars, summaries: it.summaries }, &report.agents[agent.name]).0
        };
        let best =
            sizes.iter().filter(|size| size.dollars > Dollars::ZERO).max_by(|a, b| worth(a).total_cmp(&worth(b)));
        remedies.extend(best.map(|size| compact(agent, size)));
        report.compaction.extend(sizes);
    }

    let worth = tried(None, NO_PREFIX).saved.share_of(report.whole.spend.prefix);
    let mut of_prefix = remove_unused(report, &settings.tools);
    let sums = |decision: Decision| observed.and_then(|all| all.get(decision.id())).cloned().unwrap_or_default();
    if sums(Decision::Tools).saved == Dollars::ZERO && sums(Decision::Tools).would_save == Dollars::ZERO {
        of_prefix.push(shorten_unused(&report.prefix, &settings.tools));
    }
    remedies.extend(of_prefix.into_iter().map(|remedy| Remedy { dollars: remedy.dollars * worth, ..remedy }));

    let has_key = !logins.values().any(|login| *login == Login::Subscription);
    for decision in Decision::WITH_MODES.into_iter().filter(|decision| settings.modes.of(*decision) != Mode::Active) {
        let simulated =
            if decision == Decision::KeepWarm && has_key { tried(None, PINGS).saved } else { Dollars::ZERO };
        if sums(decision).would_save + simulated > Dollars::ZERO {
            remedies.push(activate(decision, sums(decision).would_save + simulated));
        } else if observed.is_some() && settings.modes.of(decision) == Mode::Off {
            report
                .notes
                .push(format!("{decision} is off. To see what it would save, run `trommel mode {decision} observe`."));
        }
    }
    for remedy in &mut remedies {
        // What the proxy observed may include a gain whose cost fell before the period.
        remedy.dollars -= remedy.dollars.less(report.whole.dollars);
        remedy.share = remedy.dollars.share_of(report.whole.dollars);
    }
    remedies.retain(|remedy| remedy.share >= LEAST_SHARE);
    remedies.sort_by(|a, b| b.share.total_cmp(&a.share));
    report.remedies = remedies;
}

fn compact(agent: &Agent, &Compaction { tokens, dollars, summaries, .. }: &Compaction) -> Remedy {
    let note = format!(
        "The agent replaces its history with a summary sooner, which loses detail. The price of {} is counted, and so is \
         what the agent then has to read again. The command lasts for one run, and `trommel tune` sets a size for good.",
        count(summaries, "more compaction")
    );
    let command = format!("trommel run --compact-at {}k -- {}", tokens.0 / 1000, agent.program);
    remedy(
        format!("compaction.{}", agent.name),
        format!("Compact at {tokens} tokens in {}", agent.title),
        dollars,
        command,
        &note,
    )
}

fn activate(decision: Decision, dollars: Dollars) -> Remedy {
    let note = match decision {
        Decision::KeepWarm => {
            "In a pause, trommel sends small requests that keep the provider's cache alive. Their price is counted. It \
             needs an API key, and an agent that goes through trommel."
        }
        _ => "So far it only observes. This is what it would have saved if it had been on.",
    };
    remedy(
        decision.id().to_owned(),
        format!("Turn on {decision}"),
        dollars,
        format!("trommel mode {decision} active"),
        note,
    )
}

/// Those of a kind that were never called, and whose names can go into a command: that must need no quoting in any shell,
/// and must not read as an option.
fn unused<'a>(parts: &'a [PrefixPart], kind: &'a str) -> impl Iterator<Item = &'a PrefixPart> {
    parts.iter().filter(move |PrefixPart { kind: own, name, calls, conversations, .. }| {
        (own.as_str(), *calls) == (kind, Some(0))
            && *conversations >= LEAST_CONVERSATIONS
            && name.starts_with(char::is_alphanumeric)
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
    })
}

fn dearest<'a>(parts: impl Iterator<Item = &'a PrefixPart>) -> (Vec<&'a str>, Dollars) {
    let mut parts = Vec::from_iter(parts);
    parts.sort_by(|a, b| b.dollars.0.total_cmp(&a.dollars.0));
    parts.truncate(TOOLS_NAMED);
    (parts.iter().map(|part| part.name.as_str()).collect(), parts.iter().map(|part| part.dollars).sum())
}

/// For as long as `tools.disclosure` has no tools to observe.
fn shorten_unused(parts: &[PrefixPart], tools: &Tools) -> Remedy {
    let is_apart = |tool: &&PrefixPart| {
        let is_in_unused_server = unused(parts, "server").any(|it| server_of(&tool.name) == Some(&it.name));
        !(is_reserved(&tool.name) || tools.is_essential(&tool.name) || is_in_unused_server)
    };
    let candidates = unused(parts, "tool").filter(is_apart).chain(unused(parts, "server"));
    let (names, cost) = dearest(candidates.filter(|part| part.tokens >= LEAST_TOKENS));
    let note = format!(
        "First set tools.shorten = {names:?}, on the admin page or in trommel.toml. \
         The agent can still call them. The saving is a guess, at half of their cost."
    );
    let (title, command) =
        ("Shorten the definitions of tools that were never called", "trommel mode tools.disclosure active");
    remedy("tools.shorten".to_owned(), title.to_owned(), cost * REMOVED_SHARE, command.to_owned(), &note)
}

fn offers(report: &Report, agent: &Agent, name: &str) -> bool {
    report.offered_by.get(name).is_some_and(|agents| agents.contains(agent.name))
}

/// No agent does without its shell and file tools.
fn unused_tools<'a>(report: &'a Report, agent: &Agent, tools: &Tools) -> (Vec<&'a str>, Dollars) {
    let is_spare = |it: &&PrefixPart| {
        server_of(&it.name).is_none() && !tools.is_essential(&it.name) && offers(report, agent, &it.name)
    };
    dearest(unused(&report.prefix, "tool").filter(is_spare).filter(|_| agent.advice.leave_out_tools.is_some()))
}

/// An agent's tools and MCP servers that were never called, and what they cost.
pub fn never_called(report: &Report, agent: &Agent, tools: &Tools) -> (Vec<String>, Vec<String>, Dollars) {
    let (tools, of_tools) = unused_tools(report, agent, tools);
    let (servers, of_servers) = dearest(unused(&report.prefix, "server").filter(|it| offers(report, agent, &it.name)));
    let [tools, servers] = [tools, servers].map(|names| names.into_iter().map(str::to_owned).collect());
    (tools, servers, of_tools + of_servers)
}

fn remove_unused(report: &Report, tools: &Tools) -> Vec<Remedy> {
    let server = |PrefixPart { name, dollars, conversations, .. }: &PrefixPart| {
        let starts = agents::ALL
            .iter()
            .filter(|agent| offers(report, agent, name))
            .filter_map(|agent| agent.advice.remove_server);
        let command = starts.map(|start| format!("{start} {name}")).reduce(|all, next| format!("{all}; {next}"))?;
        let note = format!("It was offered in {conversations} conversations and never called.");
        Some(remedy(format!("prefix.server.{name}"), format!("Remove the MCP server {name}"), *dollars, command, &note))
    };
    let tools = agents::ALL.iter().filter_map(|agent| {
        let (names, cost) = unused_tools(report, agent, tools);
        let note = "Keep any that you may want: the agent cannot use a tool that is left out.";
        let title = "Leave out the costliest tools that were never called".to_owned();
        let command = format!("{}{}", agent.advice.leave_out_tools?, names.join(","));
        Some(remedy("prefix.tools".to_owned(), title, cost, command, note))
    });
    unused(&report.prefix, "server").filter_map(server).chain(tools).collect()
}

pub fn remedy(name: String, title: String, dollars: Dollars, command: String, note: &str) -> Remedy {
    Remedy { name, title, dollars, share: 0.0, command, note: note.to_owned() }
}
