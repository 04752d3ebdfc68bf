//! `trommel run`: one agent, through the running server, or else through a proxy that lives as long as it does.
//!
//! No run uses another run's proxy, so sessions can end in any order.

mod child;
mod folder;
mod session;
mod summary;

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use trommel_core::text::printable;
use trommel_core::time::Timestamp;

use self::session::Session;
use self::summary::{Outcome, Summary};
use crate::agents::{self, Agent, Words, launch};
use crate::attach::Attachable;
use crate::files;
use crate::server::peers::Progress;
use crate::server::{self, Signals, running};
use crate::service::Service;
use crate::settings::{Loaded, Sources};

const PROGRAMS: Words = |agent| agent.launch.map(|_| agent.program);
const COMPACTING: Words = |agent| agent.compacts.then_some(agent.program);

#[derive(clap::Args)]
pub struct Arguments {
    /// Have Claude Code or Codex summarise its history at this many tokens, such as 200k. A summary loses detail
    #[arg(long, value_name = "TOKENS", value_parser = parse_size)]
    compact_at: Option<u64>,
    /// A name for this run, which its last line and its summary repeat
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,
    /// Write the run's requests, cost, saving and exit code to this file, as JSON
    #[arg(long, value_name = "FILE")]
    summary: Option<PathBuf>,
    #[arg(value_name = "COMMAND", help = format!("An agent ({}), or any command that heeds the usual base-URL variables", agents::list(PROGRAMS, ", ")))]
    program: OsString,
    /// Arguments to pass on to the agent
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

pub fn run(sources: Sources, arguments: Arguments) -> anyhow::Result<ExitCode> {
    let summary = arguments.summary.as_deref().map(Summary::create).transpose()?;
    let outcome = carry_out(sources, &arguments)?;
    if let Some(Err(error)) = summary.map(|summary| summary.write(&arguments, &outcome)) {
        say(&format!("{error:#}"));
    }
    Ok(outcome.code.into())
}

impl Arguments {
    fn conclude(&self, line: &str) {
        say(&self.label.as_ref().map_or(line.to_owned(), |label| format!("{}: {line}", printable(label))));
    }

    fn run_bare(&self) -> anyhow::Result<Outcome> {
        let mut command = launch::bare(&self.program);
        command.args(&self.arguments);
        Ok(Outcome { code: actix::System::new().block_on(child::run(command))?, totals: None })
    }
}

fn carry_out(sources: Sources, arguments: &Arguments) -> anyhow::Result<Outcome> {
    let agent = recognise(&arguments.program);
    let flags = agent.jobs.as_ref().map_or(&[][..], |jobs| jobs.flags);
    let is_flag = |argument: &OsString| flags.iter().any(|flag| argument == flag);
    let is_background = arguments.arguments.iter().take_while(|argument| *argument != "--").any(is_flag);
    let loaded = sources.load()?;
    let attachable = Attachable::new(agent, &files::home()?);
    // A proxy on the way would take the token out, and shorten each request twice.
    if let Some(team) = attachable.as_ref().and_then(Attachable::team) {
        anyhow::ensure!(
            arguments.compact_at.is_none(),
            "--compact-at does not work while {} is attached to {team}",
            agent.title
        );
        say(&format!("{} is attached to {team}, which has this run's figures", agent.title));
        return arguments.run_bare();
    }
    if let Some(advice) = attachable.and_then(|agent| agent.advice_if_outdated()) {
        say(&advice);
    }
    if let Some(server) = running::accepting(&loaded.data_dir) {
        let mut session = Session::prepare(&loaded, server, arguments)?;
        let needs_server = session.is_attached || is_background;
        match actix::System::new().block_on(session.progress(&loaded)).map(|progress| progress.differing.join(", ")) {
            Ok(differing) if differing.is_empty() || needs_server => {
                if !differing.is_empty() {
                    say(&format!("the server's own settings apply, and not this run's {differing}"));
                }
                if is_background {
                    session.folder.is_kept = true;
                    // The settings file is enough. An agent's daemon would inherit the variables, and then refuse
                    // the jobs of a shell that names a gateway.
                    session.launch.environment.clear();
                }
                return through_server(&loaded, session, arguments);
            }
            Ok(differing) => say(&format!("this run has a proxy of its own, as the server differs in {differing}")),
            Err(error) => say(&format!("the server on {server} is not used, as it gave no proper answer ({error})")),
        }
    }
    if is_background {
        say("a background job would outlive this run's proxy, so it starts without trommel, and saves nothing; \
             after `trommel service install` such jobs go through the service");
        return arguments.run_bare();
    }
    through_own_proxy(sources, arguments)
}

fn through_server(loaded: &Loaded, mut session: Session, arguments: &Arguments) -> anyhow::Result<Outcome> {
    session.launch.notes.iter().chain(&running::restart_advice(loaded)).for_each(|note| say(note));
    say(&format!(
        "using the running server; its admin page is http://{}/admin (`trommel admin` signs in)",
        session.launch.proxy
    ));
    let started_at = Timestamp::now();
    actix::System::new().block_on(async {
        let code = child::run(session.launch.command(&arguments.program)).await;
        session.folder.is_kept |= !folder::jobs(&session.launch.name).is_empty();
        let code = code?;
        let progress = session.progress(loaded).await;
        match &progress {
            Ok(progress) if session.folder.is_kept && progress.totals.requests == 0 => {}
            Ok(progress) if progress.since > started_at => {
                arguments.conclude(&format!("since the server restarted, {}", summary::line(progress.totals)))
            }
            Ok(progress) => arguments.conclude(&summary::line(progress.totals)),
            Err(_) => say("the server has stopped answering, so this run's saving is only in `trommel status`"),
        }
        if session.folder.is_kept && code == 0 {
            say("background jobs go on through the server, and `trommel status` will have their saving");
        }
        // Part of a run would pass for all of it.
        let is_whole = |progress: &Progress| progress.since <= started_at && !session.folder.is_kept;
        Ok(Outcome { code, totals: progress.ok().filter(is_whole).map(|progress| progress.totals) })
    })
}

fn through_own_proxy(mut sources: Sources, arguments: &Arguments) -> anyhow::Result<Outcome> {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").context("cannot listen on loopback")?;
    let address = listener.local_addr()?;
    // A request that has lost its /via/ is refused, and does not take its key to the default upstream.
    sources.flags.push(("upstream", format!("http://{address}/via/nowhere")));
    let loaded = sources.load()?;
    let store = loaded.open_store()?;
    let mut session = Session::prepare(&loaded, address, arguments)?;
    session.launch.notes.iter().for_each(|note| say(note));
    say(&format!("this run's admin page is http://{address}/admin (`trommel admin` signs in)"));

    // Logging stays off: a line in the middle of the agent's screen would garble it.
    Service::run(loaded, store, async |service| {
        service.fetch_model();
        service.shared.ledger.start_retention();
        let server = server::start(service.clone(), listener, Signals::Ignore)?;
        let handle = server.handle();
        actix::spawn(server);
        let code = child::run(session.launch.command(&arguments.program)).await;
        handle.stop(false).await;
        service.shared.ledger.flush().await;
        let code = code?;
        for (job, restart) in folder::jobs(&session.launch.name) {
            session.folder.is_kept = true;
            let remedy = match session.bypass() {
                Ok(()) => format!("`{restart} {job}` continues it without trommel"),
                Err(error) => format!("{error:#}"),
            };
            say(&format!(
                "the background job {job} has lost this run's proxy; {remedy}. A service would outlive the run"
            ));
        }
        let totals = service.runs.totals(&session.launch.name);
        arguments.conclude(&summary::line(totals));
        Ok(Outcome { code, totals: Some(totals) })
    })
}

fn recognise(program: &OsStr) -> &'static Agent {
    let stem = Path::new(program).file_stem().unwrap_or_default();
    let is_it = |agent: &&Agent| PROGRAMS(agent).is_some_and(|own| stem.eq_ignore_ascii_case(own));
    agents::ALL.iter().find(is_it).unwrap_or(&agents::command::AGENT)
}

/// A terminal that has closed is no reason to lose the exit code.
fn say(line: &str) {
    writeln!(std::io::stderr(), "trommel: {line}").ok();
}

fn parse_size(text: &str) -> Result<u64, String> {
    let text = text.trim().to_lowercase();
    let scaled = |suffix, factor| Some((text.strip_suffix(suffix)?, factor));
    let (number, factor) = scaled('k', 1e3).or_else(|| scaled('m', 1e6)).unwrap_or((&text, 1.0));
    match number.parse::<f64>().map(|number| (number * factor).round()) {
        // Below this an agent's own prefix leaves no room, and no model's window is larger.
        Ok(tokens) if (20e3..=10e6).contains(&tokens) => Ok(tokens as u64),
        Ok(_) => Err("expected from 20k to 10m tokens, such as 200k".to_owned()),
        Err(_) => Err("expected a number of tokens, such as 200k, 200000 or 0.2m".to_owned()),
    }
}
