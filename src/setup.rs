//! `trommel setup`: registers the MCP server with the programs that can host it.

use anyhow::{Context, bail};
use serde_json::json;

use crate::agents::mcp::{Mcp, Server};
use crate::agents::{self, Agent, Words};
use crate::edit::change::{self, Change};
use crate::files;
use crate::invocation::Invocation;
use crate::mcp::catalog;
use crate::settings::Sources;

const WORDS: Words = |agent| agent.mcp.as_ref().map(|_| agent.name);

#[derive(clap::Args)]
#[group(id = "setup")]
pub struct Arguments {
    /// The agents that get the tools [default: those that you have used on this account]
    #[arg(value_name = "AGENT", ignore_case = true, value_parser = agents::parser(WORDS))]
    agents: Vec<&'static Agent>,
    /// Say what would change, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Take the tools away again, and leave the agent's other settings
    #[arg(long)]
    remove: bool,
}

/// Returns a report for the user.
pub fn run(sources: &Sources, arguments: Arguments) -> anyhow::Result<String> {
    let Arguments { agents: named, dry_run, remove } = arguments;
    let home = files::home()?;
    // `PATH` would miss applications and aliases.
    let is_wanted = |(agent, mcp): &(&Agent, &Mcp)| match named.is_empty() {
        true => (agent.folder)(&home).is_dir() || (mcp.file)(&home).exists(),
        false => named.iter().any(|named| named.name == agent.name),
    };
    let hosts = agents::ALL.iter().filter_map(|agent| Some((agent, agent.mcp.as_ref()?)));
    let hosts = Vec::from_iter(hosts.filter(is_wanted));
    if hosts.is_empty() && remove {
        return Ok("No agent was found, so there is nothing to remove.".to_owned());
    }
    if hosts.is_empty() {
        let names = agents::list(WORDS, ", ");
        let (first, others) = names.split_once(", ").unwrap_or_default();
        bail!("no agent was found; name yours, as in `trommel setup {first}` (or {others})");
    }

    // Every file is parsed before any is written.
    let server = (!remove).then(|| server(sources)).transpose()?;
    let plan = |(_, mcp): &(_, &Mcp)| {
        Change::plan(&(mcp.file)(&home), |text| match text {
            None if remove => Ok(None),
            text => (mcp.edit)(text, server.as_ref()),
        })
    };
    let changes = hosts.iter().map(plan).collect::<anyhow::Result<Vec<_>>>().context("nothing was changed")?;
    if !dry_run {
        change::apply(&changes)?;
    }

    let mut report = Vec::new();
    for ((agent, mcp), change) in hosts.iter().zip(&changes) {
        let outcome = match (change.is_needed(), remove, dry_run) {
            (false, false, _) => "already registered in",
            (false, true, _) => "not registered in",
            (true, false, false) => "registered in",
            (true, false, true) => "would be registered in",
            (true, true, false) => "removed from",
            (true, true, true) => "would be removed from",
        };
        report.push(format!("{}: {outcome} {}", agent.title, (mcp.file)(&home).display()));
    }
    report.extend(
        server.map(|server| format!("The agent starts the tools with: {} {}", server.command, server.args.join(" "))),
    );
    if !dry_run && changes.iter().any(Change::is_needed) {
        report.push("Restart the agent for this to take effect.".to_owned());
    }
    Ok(report.join("\n"))
}

fn server(sources: &Sources) -> anyhow::Result<Server> {
    let Invocation { command, args } = Invocation::new("mcp", sources.named_data_dir().as_deref(), sources)?;
    let tools = catalog::tools(sources.load().is_ok_and(|loaded| loaded.evaluator.is_some())).into_iter();
    let tools =
        tools.map(|tool| json!({"name": tool.name, "description": tool.description, "parameters": tool.input_schema}));
    Ok(Server { command, args, version: env!("CARGO_PKG_VERSION"), tools: tools.collect() })
}
