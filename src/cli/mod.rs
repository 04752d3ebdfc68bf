//! The command line.

mod logging;

use std::io::Write;
use std::process::ExitCode;

use anyhow::anyhow;
use clap::{Parser, Subcommand};
use indicatif::{ProgressBar, ProgressStyle};
use trommel_actors::history::RecallId;
use trommel_actors::judge::Embedder;
use trommel_actors::net::Client;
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
    /// Fetch the local judge's embedding model (24 MB) now, and not in the background of `serve`
    FetchModel,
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
        Command::FetchModel => fetch_model(&sources)?,
        Command::Settings => print(settings::DEFAULTS),
    }
    Ok(ExitCode::SUCCESS)
}

fn serve(sources: &Sources) -> anyhow::Result<()> {
    let loaded = sources.load()?;
    logging::start(&loaded.settings.log);
    let store = loaded.open_store()?;
    let listener = server::bind(&loaded.settings.listen)?;
    actix::System::new().block_on(async {
        let (upstream, data) = (loaded.settings.upstream.0.clone(), loaded.data_dir.display().to_string());
        let service = Service::start(loaded, store);
        let (address, judge) = (listener.local_addr()?, service.judge());
        tracing::info!("listening on http://{address}, upstream {upstream}, judge {judge}, data in {data}");
        service.fetch_model();
        server::serve(service, listener).await
    })
}

fn fetch_model(sources: &Sources) -> anyhow::Result<()> {
    let embedder = Embedder::new(&sources.load()?.settings.judge);
    let style = ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {eta} left")?;
    let bar = ProgressBar::new(Embedder::DOWNLOAD_BYTES as u64).with_style(style);
    let fetch = async { embedder.fetch(&Client::new(&Default::default()), |bytes| bar.inc(bytes as u64)).await };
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
