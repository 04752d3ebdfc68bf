//! `trommel report`.

use std::path::PathBuf;

use anyhow::Context;
use trommel_core::billing::{By, Report};
use trommel_io::store::Store;

use super::print;
use crate::report::{self, Window};
use crate::service::people;
use crate::settings::{Loaded, Sources};
use crate::{agents, logs};

/// A folder of other files would otherwise bury the report in warnings.
const FILES_WARNED_OF: usize = 10;

#[derive(clap::Args)]
pub struct Arguments {
    /// Agents' log files, or folders of them, to read instead
    paths: Vec<PathBuf>,
    /// Read the agents' logs even if requests have gone through trommel
    #[arg(long)]
    logs: bool,
    /// Start at a local date or time (2026-06-01, 2026-06-01T14:00, today), or a span back from now (12h, 7d, 2w)
    #[arg(long, value_name = "WHEN")]
    since: Option<String>,
    /// End at such a date or time. A date includes its whole day
    #[arg(long, value_name = "WHEN")]
    until: Option<String>,
    /// Break the bill down in this way
    #[arg(long, value_name = "day|project|model|conversation|user")]
    by: Option<By>,
    /// Count only the requests of this person, as `trommel user list` names them
    #[arg(long, value_name = "NAME", value_parser = people::name, conflicts_with_all = ["logs", "paths"])]
    user: Option<String>,
    /// Print the whole report as JSON
    #[arg(long)]
    json: bool,
    /// Print the breakdown of --by as CSV, for a spreadsheet
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

pub fn run(sources: &Sources, arguments: Arguments) -> anyhow::Result<()> {
    let window = Window::parse(arguments.since.as_deref(), arguments.until.as_deref())?;
    let (loaded, by) = (sources.load()?, arguments.by.unwrap_or_default());
    let wants_logs = arguments.logs || !arguments.paths.is_empty();
    let report = match if wants_logs { None } else { used_store(&loaded)? } {
        Some(store) => {
            let store = store.seen_by(arguments.user.as_deref());
            report::report(Some(&store), &[], &loaded.policy, &window, by)?
        }
        None if by == By::User || arguments.user.is_some() => {
            anyhow::bail!("agents' logs name no people; only requests that went through trommel do")
        }
        None if wants_logs => from_logs(&arguments.paths, &loaded, &window, by)?,
        None => from_logs(&[], &loaded, &window, by).context("there is nothing to report yet")?,
    };
    let report = on_own_data(report, sources);
    print(&match (arguments.json, arguments.csv) {
        (true, _) => serde_json::to_string_pretty(&report)?,
        (_, true) => report::csv(&report),
        _ => report::screen(&report, &window, arguments.by.is_some()),
    });
    Ok(())
}

/// Points trommel's own commands at the data directory that the report was asked for.
fn on_own_data(mut report: Report, sources: &Sources) -> Report {
    let Some(folder) = &sources.data_dir else { return report };
    for remedy in report.remedies.iter_mut().filter(|remedy| remedy.command.contains("trommel ")) {
        // What follows `--` goes to the agent.
        let end = remedy.command.find(" -- ").unwrap_or(remedy.command.len());
        remedy.command.insert_str(end, &format!(" --data-dir '{}'", folder.to_string_lossy().replace('\'', r"'\''")));
    }
    report
}

/// The store, if it has booked a request. None is created for a report.
fn used_store(loaded: &Loaded) -> anyhow::Result<Option<Store>> {
    if loaded.settings.store.url.get().is_none() && !Store::file_in(&loaded.data_dir).exists() {
        return Ok(None);
    }
    let store = loaded.open_store()?;
    Ok(store.has_requests()?.then_some(store))
}

fn from_logs(paths: &[PathBuf], loaded: &Loaded, window: &Window, by: By) -> anyhow::Result<Report> {
    let formats = agents::log_formats();
    let mut files = logs::find(paths, &formats)?;
    files.retain(|file| paths.contains(file) || !logs::is_json(file));
    let (logged, problems): (Vec<_>, Vec<_>) =
        logs::each_file(&files, || |file: &_, bar: &_| logs::read(file, &formats, false, bar)).into_iter().unzip();
    let damaged: Vec<_> = files.iter().zip(problems).filter(|(_, problems)| !problems.is_empty()).collect();
    damaged.iter().take(FILES_WARNED_OF).for_each(|(file, problems)| problems.warn(file));
    let mut conversations = logged.into_iter().flatten().map(|logged| logged.conversation).collect();
    logs::settle(&mut conversations, &loaded.policy.models);
    anyhow::ensure!(!conversations.is_empty(), "found no recorded usage in these logs");
    let mut report = report::report(None, &conversations, &loaded.policy, window, by)?;
    if !damaged.is_empty() {
        let files = report::words::count(damaged.len() as u64, "file");
        report.notes.push(format!("Parts of {files} could not be read, so the bill may be higher."));
    }
    Ok(report)
}
