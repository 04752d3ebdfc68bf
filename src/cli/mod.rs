//! The command line.

mod admin;
mod logging;
mod mode;
mod replay;
mod report;
mod research;
mod status;
mod statusline;
mod user;

use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use clap::{CommandFactory, Parser, Subcommand};
use indicatif::{ProgressBar, ProgressStyle};
use trommel_actors::judge::Embedder;
use trommel_core::history::RecallId;
use trommel_core::recall::{self, Lines};
use trommel_io::net::Client;

use crate::hosts::attach;
use crate::server;
use crate::service::Service;
use crate::settings::{self, Sources};
use crate::{mcp, running};

/// A reverse proxy that takes noise out of what a coding agent sends to its model.
///
/// On recorded runs it lowers the input bill by about 9% (Claude) to 24% (GPT-5.5). Those figures leave output out, and
/// come from the runs that the rules were tuned on. In 13 short tasks with a real model, a simulated bill fell by 7%,
/// nearly all of it in the four that printed long logs.
#[derive(Parser)]
#[command(version, max_term_width = 110)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    sources: Sources,
}

#[derive(Subcommand)]
enum Command {
    /// Run the proxy
    #[command(after_help = "Examples:\n  trommel serve\n  trommel serve --upstream http://localhost:8000/v1")]
    Serve {
        /// The address to listen on [default: 127.0.0.1:8750]
        #[arg(long, value_name = "HOST:PORT")]
        listen: Option<String>,
        /// Where requests without /via/NAME go [default: https://api.deepseek.com]
        #[arg(long, value_name = "URL")]
        upstream: Option<String>,
    },
    /// Run a coding agent through trommel, with its usual upstream and login
    #[command(
        after_help = "Examples:\n  trommel run -- claude\n  trommel run -- codex exec \"mend the build\"\n  trommel run -- pi --continue\n  trommel run --compact-at 200k -- claude"
    )]
    Run(crate::hosts::run::Arguments),
    /// Keep the proxy running in the background, with systemd or launchd
    #[command(subcommand)]
    Service(crate::hosts::service::Action),
    /// Point a coding agent at the running server for good, editors included. It keeps its upstream and login
    #[command(after_help = "Examples:\n  trommel service install\n  trommel attach claude")]
    Attach {
        #[arg(ignore_case = true)]
        harness: attach::Harness,
    },
    /// Undo `attach`, and keep your later edits. It needs no server and no settings
    Detach {
        /// [default: all of them]
        #[arg(ignore_case = true)]
        harness: Option<attach::Harness>,
    },
    /// Check each link from your agents to their upstreams, and say what to do. It fails if one is broken
    Doctor,
    /// Open the running server's admin page, signed in
    Admin {
        /// Only print the link, which works once
        #[arg(long)]
        print: bool,
    },
    /// Give Claude Code's status line the conversation's cost, the saving, and the time until the cache lapses
    #[command(
        after_help = "In ~/.claude/settings.json:\n  \"statusLine\": {\"type\": \"command\", \"command\": \"trommel statusline\", \"refreshInterval\": 5}"
    )]
    Statusline,
    /// Serve the MCP tools research, evaluate and recall on stdin and stdout
    Mcp {
        /// Also serve the admin page, by default on a free port that is logged
        #[arg(long, value_name = "HOST:PORT", num_args = 0..=1, default_missing_value = "127.0.0.1:0")]
        ui: Option<String>,
    },
    /// Register the MCP server with Claude Code, Codex, Claude Desktop and pi
    #[command(
        after_help = "Examples:\n  trommel setup\n  trommel setup claude-code codex --dry-run\n  trommel setup --remove"
    )]
    Setup(crate::hosts::setup::Arguments),
    /// Show where the bill goes, why the cache missed, and what would lower it. It needs no set-up
    #[command(
        after_help = "Examples:\n  trommel report\n  trommel report --since 7d --by day\n  trommel report ~/.codex/sessions --by project --csv"
    )]
    Report(report::Arguments),
    /// Estimate from your agents' logs what trommel would have saved. It is offline, and stores nothing
    #[command(after_help = "Examples:\n  trommel replay\n  trommel replay ~/.codex/sessions --model gpt-5.5 --json")]
    Replay(replay::Arguments),
    /// Show the judge, the modes, and what each decision has saved
    Status {
        /// Count only this many of the latest hours
        #[arg(long, value_name = "N")]
        hours: Option<u32>,
        /// Print JSON, as the admin API gives it
        #[arg(long)]
        json: bool,
    },
    /// Set a decision's mode. It applies at once, and survives a restart
    #[command(
        after_help = "Examples:\n  trommel mode default off\n  trommel mode context.forget observe\n  trommel mode tool.admission off --conversation 3f9c01d2a7be"
    )]
    Mode {
        /// tool.admission, tool.admission.test-log, context.forget, skills.disclosure, tools.disclosure,
        /// cache.keep-warm or cache.repair; or `default`, which the first four follow
        decision: mode::Subject,
        /// `reset` goes back to the settings file's mode
        #[arg(ignore_case = true)]
        mode: mode::NewMode,
        /// Only for this conversation, as the admin page names it
        #[arg(long, value_name = "ID")]
        conversation: Option<String>,
    },
    /// Search the web, and print only the passages that bear on a question
    #[command(
        after_help = "Examples:\n  trommel research \"how do I cancel a tokio task?\"\n  trommel research --compare --json \"…\""
    )]
    Research(research::Arguments),
    /// Print the original of a shortened result
    #[command(after_help = "Examples:\n  trommel recall 4k7qz0m2xw9d\n  trommel recall 4k7qz0m2xw9d 120-180")]
    Recall {
        /// The id that follows `trommel:recall` in the marker
        id: RecallId,
        /// Only these lines, counted from 1
        #[arg(value_name = "A-B")]
        lines: Option<Lines>,
    },
    /// Give each person of a team a token of their own
    #[command(after_help = "Examples:\n  trommel user add ada\n  trommel user list\n  trommel user remove ada")]
    User {
        #[command(subcommand)]
        action: user::Action,
    },
    /// Fetch the local judge's embedding model (24 MB) now, and not in the background of `serve`
    FetchModel,
    /// Replace this program with the latest release at update.url, and restart the service
    #[command(after_help = "Examples:\n  trommel update --check\n  trommel update")]
    Update(crate::update::Arguments),
    /// Print every setting with its default and its explanation, as a trommel.toml
    Settings,
    /// Print a script of shell completions
    #[command(after_help = "Example:\n  trommel completions bash > ~/.local/share/bash-completion/completions/trommel")]
    Completions { shell: clap_complete::Shell },
}

pub fn run() -> anyhow::Result<ExitCode> {
    let Arguments { command, mut sources } = Arguments::parse();
    match command {
        Command::Serve { listen, upstream } => {
            let flags = [("listen", listen), ("upstream", upstream)];
            sources.flags.extend(flags.into_iter().filter_map(|(key, value)| Some((key, value?))));
            with_service(&sources, serve)?;
        }
        Command::Run(arguments) => return crate::hosts::run::run(sources, arguments),
        Command::Service(action) => print(&crate::hosts::service::run(&sources, action)?),
        Command::Attach { harness } => print(&attach::attach(&sources, harness)?),
        Command::Detach { harness } => {
            let (report, outcome) = attach::detach(harness);
            report.iter().for_each(|line| print(line));
            outcome?;
        }
        Command::Doctor => {
            let findings = crate::doctor::run(&sources)?;
            print(&findings.to_string());
            return Ok(ExitCode::from(u8::from(findings.is_broken())));
        }
        Command::Admin { print } => admin::run(&sources, print)?,
        Command::Statusline => print(&statusline::line(sources)),
        Command::Mcp { ui } => with_service(&sources, async |service| serve_mcp(service, ui).await)?,
        Command::Report(arguments) => report::run(&sources, arguments)?,
        Command::Replay(arguments) => replay::run(sources, arguments)?,
        Command::Status { hours, json } => {
            let status = blocking(&sources, move |service| crate::admin::status(service, hours))?;
            print(&if json { format!("{status:#}") } else { status::report(&status) });
        }
        Command::Mode { decision, mode, conversation } => {
            print(&blocking(&sources, move |service| mode::set(service, decision, mode, conversation))?)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "trommel", &mut script);
            print(&String::from_utf8(script)?);
        }
        Command::Research(arguments) => {
            return with_service(&sources, async |service| research::run(&service, arguments).await);
        }
        Command::Recall { id, lines } => {
            let store = sources.load()?.open_store()?;
            let original = store.original(id.as_str(), trommel_io::store::Reader::Admin)?;
            print(&recall::read(&id, original, lines.unwrap_or(Lines::ALL)).map_err(|problem| anyhow!(problem))?);
        }
        Command::Setup(arguments) => print(&crate::hosts::setup::run(&sources, arguments)?),
        Command::User { action } => user::run(&sources, action)?,
        Command::FetchModel => fetch_model(&sources)?,
        Command::Update(arguments) => print(&crate::update::run(&sources, arguments)?),
        Command::Settings => print(settings::DEFAULTS),
    }
    Ok(ExitCode::SUCCESS)
}

fn with_service<T>(sources: &Sources, job: impl AsyncFnOnce(Arc<Service>) -> anyhow::Result<T>) -> anyhow::Result<T> {
    let loaded = sources.load()?;
    let store = loaded.open_store()?;
    start(loaded, store, job)
}

fn start<T>(
    loaded: settings::Loaded,
    store: trommel_io::store::Store,
    job: impl AsyncFnOnce(Arc<Service>) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    logging::start(&loaded.settings.log);
    Service::run(loaded, store, job)
}

/// Like `with_service`, for a job that blocks on the store.
fn blocking<T: Send + 'static>(
    sources: &Sources,
    job: impl FnOnce(&Service) -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    with_service(sources, async |service| tokio::task::spawn_blocking(move || job(&service)).await?)
}

async fn serve_mcp(service: Arc<Service>, ui: Option<String>) -> anyhow::Result<()> {
    tracing::info!("serving MCP on stdio, judge {}", service.judge_in_use());
    service.fetch_model();
    let Some(listener) = ui.as_deref().map(|address| server::bind(address, "--ui")).transpose()? else {
        return mcp::serve_stdio(service).await;
    };
    service.settings().settings.access.check(listener.local_addr()?)?;
    tracing::info!("the admin page is at http://{}/admin", listener.local_addr()?);
    tokio::select! {
        ended = mcp::serve_stdio(service.clone()) => ended,
        ended = server::serve(service, listener) => ended,
    }
}

async fn serve(service: Arc<Service>) -> anyhow::Result<()> {
    let loaded = service.settings();
    let listener = server::bind(&loaded.settings.listen, "--listen")?;
    loaded.settings.access.check(listener.local_addr()?)?;
    let _announced = running::announce(&loaded.data_dir, listener.local_addr()?)
        .with_context(|| format!("cannot write to {}", loaded.data_dir.display()))?;
    // Each stream takes two descriptors, and many systems start a process with room for 256 or 1,024.
    rlimit::increase_nofile_limit(65_536).ok();
    let (upstream, judge, data) = (&loaded.settings.upstream.0, service.judge_in_use(), loaded.data_dir.display());
    tracing::info!(
        "listening on http://{}, upstream {upstream}, judge {judge}, data in {data}",
        listener.local_addr()?
    );
    service.fetch_model();
    service.shared.ledger.start_retention();
    server::serve(service, listener).await
}

fn fetch_model(sources: &Sources) -> anyhow::Result<()> {
    let loaded = sources.load()?;
    let embedder = Embedder::new(&loaded.settings.judge);
    let style = ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {eta} left")?;
    let bar = ProgressBar::new(Embedder::DOWNLOAD_BYTES as u64).with_style(style);
    let fetch = async { embedder.fetch(&Client::new(&loaded.network), |bytes| bar.inc(bytes as u64)).await };
    let fetched = actix::System::new().block_on(fetch);
    bar.finish_and_clear();
    fetched.map_err(|problem| anyhow!(problem))?;
    print(&format!("The embedding model is in {}", embedder.directory.display()));
    Ok(())
}

/// Prints a text as whole lines. A reader that has left, such as `head`, is no error.
fn print(text: &str) {
    writeln!(std::io::stdout(), "{}", text.strip_suffix('\n').unwrap_or(text)).ok();
}
