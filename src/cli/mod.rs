//! The command line.

mod logging;

use std::io::Write;
use std::process::ExitCode;

use anyhow::anyhow;
use clap::{Parser, Subcommand};
use trommel_actors::history::RecallId;
use trommel_actors::recall::{self, Lines};

use crate::server::{self, Service};
use crate::settings::{self, Sources};

/// A reverse proxy that lowers a coding agent's cached input bill, and loses nothing.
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
    /// Print the original of a shortened result
    #[command(after_help = "Examples:\n  trommel recall 4k7qz0m2xw9d\n  trommel recall 4k7qz0m2xw9d 120-180")]
    Recall {
        /// The id that follows `trommel:recall` in the marker
        id: RecallId,
        /// Only these lines, counted from 1
        #[arg(value_name = "A-B")]
        lines: Option<Lines>,
    },
    /// Print every setting with its default and its explanation, as a trommel.toml
    Settings,
}

pub fn run() -> anyhow::Result<ExitCode> {
    let Arguments { command, mut sources } = Arguments::parse();
    match command {
        Command::Serve { listen, upstream } => {
            let flags = [("listen", listen), ("upstream", upstream)];
            sources.flags.extend(flags.into_iter().filter_map(|(key, value)| Some((key, value?))));
            serve(&sources)?;
        }
        Command::Recall { id, lines } => {
            let store = sources.load()?.open_store()?;
            print(&recall::read(&store, &id, lines.unwrap_or(Lines::ALL)).map_err(|problem| anyhow!(problem))?);
        }
        Command::Settings => print(settings::DEFAULTS),
    }
    Ok(ExitCode::SUCCESS)
}

fn serve(sources: &Sources) -> anyhow::Result<()> {
    let loaded = sources.load()?;
    logging::start(&loaded.settings.log);
    let store = loaded.open_store()?;
    let listener = server::bind(&loaded.settings.listen)?;
    let (upstream, data) = (&loaded.settings.upstream.0, loaded.data_dir.display());
    tracing::info!("listening on http://{}, upstream {upstream}, data in {data}", listener.local_addr()?);
    actix::System::new().block_on(async { server::serve(Service::start(loaded, store), listener).await })
}

/// Prints a text as whole lines. A reader that has left, such as `head`, is no error.
fn print(text: &str) {
    writeln!(std::io::stdout(), "{}", text.strip_suffix('\n').unwrap_or(text)).ok();
}
