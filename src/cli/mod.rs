//! The command line.

mod admin;
mod detach;
mod logging;
#[cfg(test)]
mod manual;
mod mode;
mod replay;
mod report;
mod research;
mod status;
mod statusline;
mod tune;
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

use crate::agents::{self, Agent};
use crate::attach;
use crate::mcp;
use crate::server::{self, Signals, running};
use crate::service::Service;
use crate::settings::{self, Sources};

/// trommel shows where a coding agent's bill goes, and lowers it.
///
/// It is a proxy: a program on your machine that passes the agent's requests on to the model's provider. On the way it
/// takes noise out of tool output, and drops old output when that pays.
#[derive(Parser)]
#[command(version, max_term_width = 110, after_help = FIRST_STEPS)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    sources: Sources,
}

const FIRST_STEPS: &str = "First steps:
  trommel report           see where your bill goes, and what would lower it
  trommel tune             apply the settings that would lower it
  trommel run -- claude    try one session through trommel
  trommel status           see what it has saved

`trommel help COMMAND` says more about a command.";

/// In the order in which a new user meets them.
#[derive(Subcommand)]
enum Command {
    /// Show where your bill goes, and what would lower it
    ///
    /// It needs no set-up, and sends nothing anywhere. It reads the logs that your agents keep on this machine, together
    /// with trommel's own record of the requests that passed through it, and counts each request once.
    #[command(
        after_help = "Examples:\n  trommel report\n  trommel report --since 7d --by day\n  trommel report ~/.codex/sessions --by project --csv"
    )]
    Report(report::Arguments),
    /// Find the settings that would have lowered your bill the most together, and apply them
    ///
    /// It shows what each step saves and gives up, and asks before it changes anything.
    Tune(tune::Arguments),
    /// Estimate what trommel would have saved in your past conversations
    ///
    /// It plays your agents' logs through trommel's rules. It calls no model, and keeps nothing.
    #[command(after_help = "Examples:\n  trommel replay\n  trommel replay ~/.codex/sessions --model gpt-5.5 --json")]
    Replay(replay::Arguments),
    /// Run one session of a coding agent, or a script, through trommel
    ///
    /// The agent keeps its provider and its login, and none of its files is changed. When it ends, one line says what
    /// was saved.
    #[command(
        after_help = "Examples:\n  trommel run -- claude\n  trommel run -- codex exec \"mend the build\"\n  trommel run -- pi --continue\n  trommel run --compact-at 200k -- claude\n  trommel run --label nightly --summary run.json -- ./ci.sh"
    )]
    Run(crate::run::Arguments),
    /// Keep trommel running in the background
    ///
    /// The system starts it at every login, with systemd on Linux and launchd on macOS. `trommel attach` then sends an
    /// agent's requests through it.
    #[command(subcommand)]
    Service(crate::autostart::Action),
    /// Send every session of a coding agent through trommel, from now on
    ///
    /// It writes trommel's address into the agent's own settings. The agent keeps its provider and its login, but cannot
    /// reach its model while trommel is stopped, so install the service first. `trommel detach` undoes it.
    #[command(
        after_help = "Examples:\n  trommel service install\n  trommel attach claude codex\n  trommel attach opencode --server https://trommel.example.com"
    )]
    Attach(attach::Arguments),
    /// Undo `attach`, so that an agent calls its provider directly again
    ///
    /// What you have changed in the agent's settings since then stays. It works even when trommel is stopped.
    Detach {
        /// The agent to detach [default: all of them]
        #[arg(ignore_case = true, value_name = "AGENT", value_parser = agents::parser(attach::PROGRAMS))]
        agent: Option<&'static Agent>,
    },
    /// Check that your agents reach their providers through trommel
    ///
    /// Run it in the folder and the shell in which you start your agent. Each problem comes with what to do about it.
    /// The exit code is 1 if a line says BROKEN.
    Doctor,
    /// Show what trommel has saved so far
    Status {
        /// Count only the last N hours
        #[arg(long, value_name = "N")]
        hours: Option<u32>,
        /// Print JSON, which has more detail
        #[arg(long)]
        json: bool,
    },
    /// Turn one of trommel's ways of saving on or off
    ///
    /// Each way of saving is called a decision, and `trommel status` lists them. The change applies at once, and
    /// survives a restart. What was already sent shortened stays so.
    #[command(after_help = mode::HELP)]
    Mode {
        /// One of the decisions below, or `default` for the first four together
        decision: mode::Subject,
        /// What the decision is to do from now on
        #[arg(ignore_case = true)]
        mode: mode::NewMode,
        /// Change it only in this conversation. The admin page shows each conversation's id
        #[arg(long, value_name = "ID")]
        conversation: Option<String>,
    },
    /// Open the admin page, which shows the bill and every change, in your browser
    ///
    /// It signs you in. A server has to be running: the service, `trommel serve`, `trommel mcp --ui` or a run's own.
    Admin {
        /// Only print the link, which works once
        #[arg(long)]
        print: bool,
        /// Print the admin's token instead, for a script or an MCP client that calls the server over HTTP
        #[arg(long, conflicts_with = "print")]
        token: bool,
    },
    /// Print the original of a tool's output that trommel shortened
    #[command(after_help = "Examples:\n  trommel recall 4k7qz0m2xw9d\n  trommel recall 4k7qz0m2xw9d 120-180")]
    Recall {
        /// The id that follows `trommel:recall` in the shortened output
        id: RecallId,
        /// Print only lines A to B, counted from 1
        #[arg(value_name = "A-B")]
        lines: Option<Lines>,
    },
    /// Show a session's cost and saving under Claude Code's prompt
    ///
    /// Claude Code runs this command for you, once its settings name it. The line also says how long the provider will
    /// keep the conversation in its cache.
    #[command(
        after_help = "Add this to ~/.claude/settings.json:\n  \"statusLine\": {\"type\": \"command\", \"command\": \"trommel statusline\", \"refreshInterval\": 5}"
    )]
    Statusline,
    /// Run trommel in this terminal, until you press Ctrl-C
    ///
    /// An agent uses it once you have attached the agent, or have set its base URL to an address such as
    /// http://127.0.0.1:8750/via/anthropic. The name after /via/ chooses the provider.
    #[command(after_help = "Examples:\n  trommel serve\n  trommel serve --upstream http://localhost:8000/v1")]
    Serve {
        /// The address to listen on [default: 127.0.0.1:8750]
        #[arg(long, value_name = "HOST:PORT")]
        listen: Option<String>,
        /// The provider for requests whose path does not start with /via/NAME [default: https://api.deepseek.com]
        #[arg(long, value_name = "URL")]
        upstream: Option<String>,
    },
    /// Give your agents optional tools: research, evaluate and recall
    ///
    /// `research` searches the web, `evaluate` has a small model answer questions about a text, and `recall` fetches
    /// output that trommel shortened. They come from an MCP server, which is how agents get extra tools. The proxy works
    /// without them.
    #[command(
        after_help = "Examples:\n  trommel setup\n  trommel setup claude-code codex --dry-run\n  trommel setup --remove"
    )]
    Setup(crate::setup::Arguments),
    /// Search the web, and print only the passages that bear on a question
    #[command(
        after_help = "Examples:\n  trommel research \"how do I cancel a tokio task?\"\n  trommel research --compare --json \"…\""
    )]
    Research(research::Arguments),
    /// Run the MCP server behind the tools of `setup`; your agent starts it for you
    Mcp {
        /// Also serve the admin page. Without an address, it takes a free port and logs it
        #[arg(long, value_name = "HOST:PORT", num_args = 0..=1, default_missing_value = "127.0.0.1:0")]
        ui: Option<String>,
    },
    /// Manage the access tokens of people who share one trommel
    #[command(after_help = "Examples:\n  trommel user add ada\n  trommel user list\n  trommel user remove ada")]
    User {
        #[command(subcommand)]
        action: user::Action,
    },
    /// Print every setting with its default and an explanation
    ///
    /// To change one, copy it into trommel.toml in the data directory. `trommel doctor` says where that is.
    Settings,
    /// Download the small model that compares texts by meaning (24 MB)
    ///
    /// trommel runs it on your machine, to choose the skills and the web passages that fit a task. It otherwise fetches
    /// the model in the background, and compares by words until then.
    FetchModel,
    /// Install the latest release of trommel, and restart the service
    ///
    /// No release is published yet, so this works only if the setting update.url names a repository of your own.
    #[command(after_help = "Examples:\n  trommel update --check\n  trommel update")]
    Update(crate::update::Arguments),
    /// Print a script that lets your shell complete trommel's commands
    #[command(after_help = "Example:\n  trommel completions bash > ~/.local/share/bash-completion/completions/trommel")]
    Completions {
        /// The shell that you use
        shell: clap_complete::Shell,
    },
}

pub fn run() -> anyhow::Result<ExitCode> {
    let Arguments { command, mut sources } = Arguments::parse();
    match command {
        Command::Serve { listen, upstream } => {
            let flags = [("listen", listen), ("upstream", upstream)];
            sources.flags.extend(flags.into_iter().filter_map(|(key, value)| Some((key, value?))));
            with_service(&sources, serve)?;
        }
        Command::Run(arguments) => return crate::run::run(sources, arguments),
        Command::Service(action) => print(&crate::autostart::run(&sources, action)?),
        Command::Attach(arguments) => attach::attach(&sources, arguments, print)?,
        Command::Detach { agent } => detach::run(&sources, agent)?,
        Command::Doctor => {
            let findings = crate::doctor::run(&sources)?;
            print(&findings.to_string());
            return Ok(ExitCode::from(u8::from(findings.is_broken())));
        }
        Command::Admin { token: true, .. } => admin::print_token(&sources)?,
        Command::Admin { print, .. } => admin::run(&sources, print)?,
        Command::Statusline => print(&statusline::line(sources)),
        Command::Mcp { ui } => with_service(&sources, async |service| serve_mcp(service, ui).await)?,
        Command::Report(arguments) => report::run(&sources, arguments)?,
        Command::Tune(arguments) => tune::run(&sources, arguments)?,
        Command::Replay(arguments) => replay::run(sources, arguments)?,
        Command::Status { hours, json } => {
            let status = blocking(&sources, move |service| crate::status::status(service, None, hours))?;
            print(&if json { serde_json::to_string_pretty(&status)? } else { status::screen(&status) });
        }
        Command::Mode { decision, mode, conversation } => {
            print(&with_service(&sources, async |service| mode::run(service, decision, mode, conversation).await)?)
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
        Command::Setup(arguments) => print(&crate::setup::run(&sources, arguments)?),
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
    let address = listener.local_addr()?;
    let server = server::start(service.clone(), listener, Signals::Stop)?;
    tracing::info!("the admin page is at http://{address}/admin, and `trommel admin` signs in");
    tokio::select! {
        ended = mcp::serve_stdio(service) => ended,
        ended = server => ended.context("the server failed"),
    }
}

async fn serve(service: Arc<Service>) -> anyhow::Result<()> {
    let loaded = service.settings();
    let listener = server::bind(&loaded.settings.listen, "--listen").map_err(|error| {
        match running::find(&loaded.data_dir).filter(|own| own.to_string() == loaded.settings.listen) {
            Some(own) => anyhow!("{own} is in use by a trommel on the same data, which your agents can use as it is"),
            None => error,
        }
    })?;
    let address = listener.local_addr()?;
    let server = server::start(service.clone(), listener, Signals::Stop)?;
    server::insist(&service, move |service| running::announce(&service.settings().data_dir, address));
    // Each stream takes two descriptors, and many systems start a process with room for 256 or 1,024.
    rlimit::increase_nofile_limit(65_536).ok();
    let (upstream, judge, data) = (&loaded.settings.upstream.0, service.judge_in_use(), loaded.data_dir.display());
    tracing::info!("listening on http://{address}, upstream {upstream}, judge {judge}, data in {data}");
    service.fetch_model();
    service.shared.ledger.start_retention();
    server.await.context("the server failed")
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
