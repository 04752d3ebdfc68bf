//! `trommel run`: one harness, through a proxy that lives as long as it does.
//!
//! Each run has its own proxy over the shared data directory, so that no session depends on another's process.

mod child;
mod claude;
mod clouds;
mod codex;
mod compaction;
mod dsh;
pub mod files;
mod launch;
mod mini;
mod opencode;
mod pi;
mod qwen;
mod summary;
pub mod survey;

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, anyhow};

use self::launch::Launch;
use crate::server::{self, Signals};
use crate::service::Service;
use crate::settings::Sources;

type Redirect = fn(&mut Launch) -> anyhow::Result<()>;

const HARNESSES: [(&str, Redirect); 7] = [
    ("claude", claude::redirect),
    ("codex", codex::redirect),
    ("opencode", opencode::redirect),
    ("pi", pi::redirect),
    ("dsh", dsh::redirect),
    ("qwen", qwen::redirect),
    ("mini", mini::redirect),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// Have Claude Code or Codex summarise its history at this many tokens, such as 200k. A summary loses detail
    #[arg(long, value_name = "TOKENS", value_parser = compaction::parse_size)]
    compact_at: Option<u64>,
    /// claude, codex, opencode, pi, dsh, qwen or mini, or a path to one of them
    harness: OsString,
    /// The harness's own arguments
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

pub fn run(mut sources: Sources, Arguments { compact_at, harness, arguments }: Arguments) -> anyhow::Result<ExitCode> {
    let (name, redirect) = recognise(&harness)?;
    let listener = std::net::TcpListener::bind("127.0.0.1:0").context("cannot listen on loopback")?;
    let mut launch = Launch::new(listener.local_addr()?, arguments)?;
    launch.compact_at = compact_at;
    redirect(&mut launch).with_context(|| format!("cannot run {name} through trommel"))?;
    anyhow::ensure!(
        launch.compact_at.is_none(),
        "{name} has no setting for the size at which it compacts, so --compact-at works only for claude and codex; \
         docs/run.md names the nearest setting of its own"
    );
    // The keys are made once, and are needed until the process ends.
    sources.flags.extend(launch.settings().map(|(key, url)| (&*key.leak(), url)));
    // The harness has no token to send, and this proxy listens on loopback only.
    sources.flags.push(("access.protect_proxy", "false".to_owned()));
    let loaded = sources.load()?;
    let store = loaded.open_store()?;
    launch.notes.iter().for_each(|note| say(note));

    // Logging stays off: a line in the middle of the harness's screen would garble it.
    Service::run(loaded, store, async |service| {
        service.fetch_model();
        service.shared.ledger.start_retention();
        let server = server::start(service.clone(), listener, Signals::Ignore)?;
        let handle = server.handle();
        actix::spawn(server);
        let code = child::run(launch.command(&harness)).await;
        handle.stop(false).await;
        service.shared.ledger.flush().await;
        let code = code?;
        say(&summary::line(service.shared.metrics.totals()));
        Ok(code)
    })
}

fn recognise(program: &OsStr) -> anyhow::Result<(&'static str, Redirect)> {
    let stem = Path::new(program).file_stem().unwrap_or_default();
    HARNESSES.into_iter().find(|(name, _)| stem.eq_ignore_ascii_case(name)).ok_or_else(|| {
        let known = HARNESSES.map(|(name, _)| name).join(", ");
        anyhow!("{program:?} is not one of {known}; for another agent, point its base URL at `trommel serve`")
    })
}

/// A terminal that has closed is no reason to lose the exit code.
fn say(line: &str) {
    writeln!(std::io::stderr(), "trommel: {line}").ok();
}
