//! `trommel report`.

use std::path::PathBuf;

use anyhow::{anyhow, bail, ensure};
use trommel_core::billing::{By, Grouping, Report};
use trommel_io::store::Store;

use super::print;
use crate::report::{self, History, Scope, Window};
use crate::service::people;
use crate::settings::{Loaded, Sources};
use crate::{agents, logs};

#[derive(Default, clap::Args)]
pub struct Arguments {
    /// Agents' log files, or folders of them, to read instead
    paths: Vec<PathBuf>,
    /// Read only the agents' logs, and not what went through trommel
    #[arg(long)]
    logs: bool,
    /// Start at a local month, date or time (2026-06, 2026-06-01, 2026-06-01T14:00, today), or a span back from now (12h, 7d, 2w)
    #[arg(long, value_name = "WHEN")]
    since: Option<String>,
    /// End at such a date or time. A date includes its whole day
    #[arg(long, value_name = "WHEN")]
    until: Option<String>,
    /// Break the bill down in this way, or in two, such as month,agent
    #[arg(long, value_name = "day|week|month|project|agent|model|conversation|user")]
    by: Vec<String>,
    /// Count only this project: its folder, or the last part of that
    #[arg(long, value_name = "FOLDER")]
    project: Option<String>,
    /// Count only the conversation whose id starts like this
    #[arg(long, value_name = "ID")]
    conversation: Option<String>,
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
    let by = if arguments.by.is_empty() {
        Grouping::default()
    } else {
        arguments.by.join(",").parse().map_err(|why| anyhow!("--by: {why}"))?
    };
    let loaded = sources.load()?;
    let history = history(&arguments, &loaded, &window)?;
    // A bare name stands for the last part of a folder.
    let in_full = |folder: &String| {
        let full = folder.contains(['/', '.']).then(|| std::fs::canonicalize(folder).ok()).flatten();
        full.map_or(folder.trim_end_matches('/').to_owned(), |full| full.to_string_lossy().into_owned())
    };
    let scope =
        Scope { window, by, project: arguments.project.as_ref().map(in_full), conversation: arguments.conversation };
    let report = report::report(history, &loaded.policy, &scope)?;
    let report = on_own_data(report, sources);
    print(&match (arguments.json, arguments.csv) {
        (true, _) => serde_json::to_string_pretty(&report)?,
        (_, true) => report::csv(&report),
        _ => report::screen(&report, &scope.window, !arguments.by.is_empty()),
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

pub(super) fn history(arguments: &Arguments, loaded: &Loaded, window: &Window) -> anyhow::Result<History> {
    let Arguments { paths, user, .. } = arguments;
    let only_logs = arguments.logs || !paths.is_empty();
    let store = if only_logs { None } else { used_store(loaded)?.map(|store| store.seen_by(user.as_deref())) };
    ensure!(
        store.is_some()
            || (!arguments.by.iter().any(|by| by.parse().is_ok_and(|by: Grouping| by.has(By::User))) && user.is_none()),
        "agents' logs name no people; only requests that went through trommel do"
    );
    if user.is_some() {
        return Ok(History { store, ..History::default() });
    }
    let (formats, mut cache) = (agents::log_formats(), logs::Cache::default());
    let mut files = logs::find(paths, &formats)?;
    files.retain(|file| paths.contains(file) || !logs::is_json(file));
    cache.refresh(&files, &formats, true);
    let warning = logs::Damage::warning(cache.damage(), [window.since, window.until]);
    warning.iter().for_each(|warning| eprintln!("trommel: {warning}"));
    // A program that reads the JSON may not see the warning.
    let notes = Vec::from_iter(warning.filter(|_| arguments.json));
    let (logged, kept) =
        (cache.conversations(&loaded.policy.models), (!only_logs).then(|| report::kept_file(&loaded.data_dir)));
    if logged.is_empty() && store.is_none() && !kept.as_ref().is_some_and(|file| file.exists()) {
        let why = if files.is_empty() { logs::NO_LOGS } else { "found no recorded usage in these logs" };
        bail!("{}{why}", if only_logs { "" } else { "there is nothing to report yet: " });
    }
    Ok(History { store, logged, kept, home: crate::files::home().ok(), notes })
}
