//! `trommel setup`: registers the MCP server with the programs that can host it.

mod host;
mod json;
mod pi;
mod toml;

use anyhow::{Context, bail};
use clap::ValueEnum;

use self::host::Host;
use super::edit::change::{self, Change};
use super::folders;
use super::invocation::Invocation;
use crate::settings::Sources;

/// What hosts call the server. Markers point to `recall` only if its full name holds this word.
const NAME: &str = "trommel";

#[derive(clap::Args)]
#[group(id = "setup")]
pub struct Arguments {
    /// The agents that get the tools [default: those that you have used on this account]
    #[arg(value_name = "AGENT", ignore_case = true)]
    hosts: Vec<Host>,
    /// Say what would change, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Take the tools away again, and leave the agent's other settings
    #[arg(long)]
    remove: bool,
}

/// Returns a report for the user.
pub fn run(sources: &Sources, arguments: Arguments) -> anyhow::Result<String> {
    let Arguments { hosts: named, dry_run, remove } = arguments;
    let home = folders::home()?;
    let is_wanted = |host: &Host| if named.is_empty() { host.is_present(&home) } else { named.contains(host) };
    let hosts: Vec<Host> = Host::value_variants().iter().copied().filter(is_wanted).collect();
    if hosts.is_empty() && remove {
        return Ok("No agent was found, so there is nothing to remove.".to_owned());
    }
    if hosts.is_empty() {
        bail!("no agent was found; name yours, as in `trommel setup claude-code` (or codex, claude-desktop, pi)");
    }

    // Every file is parsed before any is written.
    let launch = (!remove).then(|| Invocation::new("mcp", sources.named_data_dir().as_deref(), sources)).transpose()?;
    let plan = |host: &Host| Change::plan(&host.file(&home), |text| host.edit(text, launch.as_ref()));
    let changes = hosts.iter().map(plan).collect::<anyhow::Result<Vec<_>>>().context("nothing was changed")?;
    if !dry_run {
        change::apply(&changes)?;
    }

    let mut report = Vec::new();
    for (host, change) in hosts.iter().zip(&changes) {
        let outcome = match (change.is_needed(), remove, dry_run) {
            (false, false, _) => "already registered in",
            (false, true, _) => "not registered in",
            (true, false, false) => "registered in",
            (true, false, true) => "would be registered in",
            (true, true, false) => "removed from",
            (true, true, true) => "would be removed from",
        };
        report.push(format!("{}: {outcome} {}", host.title(), host.file(&home).display()));
    }
    report.extend(
        launch.map(|launch| format!("The agent starts the tools with: {} {}", launch.command, launch.args.join(" "))),
    );
    if !dry_run && changes.iter().any(Change::is_needed) {
        report.push("Restart the agent for this to take effect.".to_owned());
    }
    Ok(report.join("\n"))
}

/// An entry with both a URL and a command would stop its host from starting.
fn reached_by_url() -> anyhow::Error {
    anyhow::anyhow!("its server `{NAME}` is reached by URL; to replace it, run this with --remove first")
}
