//! `trommel statusline`. It reads the conversation's log and the store, and so needs no running proxy.

use std::io::{IsTerminal, Read};
use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Context;
use serde::Deserialize;
use trommel_core::billing::{Aggregator, Conversation, Group, Grouping, Merger, Tokens};
use trommel_core::forgetting::LAPSE_MARGIN;
use trommel_core::models::Models;
use trommel_core::time::Timestamp;
use trommel_io::store::{ListedConversation, Store};

use crate::quota_readings;
use crate::report::{ledger, limits};
use crate::service::spending;
use crate::settings::Sources;
use crate::{agents, logs};

/// Claude Code's input has a few kilobytes.
const MOST_BYTES: u64 = 1 << 20;
/// For a store that is locked or out of reach.
const PATIENCE: Duration = Duration::from_secs(2);
const NOTHING_YET: &str = "trommel: no requests yet";
const NO_FIGURES: &str = "trommel: no figures; see `trommel status`";
const NO_SESSION: &str = "trommel: this command expects Claude Code's status line input";

/// Whatever goes wrong, the outcome is one short line.
pub fn line(sources: Sources) -> String {
    let Some(session) = session() else { return NO_SESSION.to_owned() };
    let (sender, receiver) = mpsc::channel();
    let quota = quota_readings::of_status_line(&session.rate_limits, Timestamp::now());
    let windows = String::from_iter(quota.iter().map(|reading| format!(" · {}", limits::brief(reading))));
    std::thread::spawn(move || {
        sources.data_dir().and_then(|data_dir| quota_readings::remember(&data_dir, &quota)).ok();
        sender.send(figures(&sources, &session).ok())
    });
    receiver.recv_timeout(PATIENCE).ok().flatten().unwrap_or(NO_FIGURES.to_owned()) + &windows
}

#[derive(Deserialize)]
struct Session {
    session_id: String,
    transcript_path: Option<PathBuf>,
    #[serde(default)]
    rate_limits: serde_json::Value,
}

fn session() -> Option<Session> {
    let (input, mut text) = (Some(std::io::stdin()).filter(|input| !input.is_terminal())?, String::new());
    input.take(MOST_BYTES).read_to_string(&mut text).ok()?;
    serde_json::from_str(text.trim_start_matches('\u{feff}')).ok().filter(|it: &Session| !it.session_id.is_empty())
}

/// The session's own log, and its subagents' in the folder of the same name.
fn logged(session: &Session, models: &Models) -> Vec<Conversation> {
    let paths =
        session.transcript_path.iter().flat_map(|file| [file.clone(), file.with_extension("").join("subagents")]);
    let (paths, formats, mut cache) =
        (paths.filter(|path| path.exists()), agents::log_formats(), logs::Cache::default());
    let files = Vec::from_iter(paths.flat_map(|path| logs::find(&[path], &formats).unwrap_or_default()));
    cache.refresh(&files, &formats, false);
    cache.conversations(models)
}

fn figures(sources: &Sources, session: &Session) -> anyhow::Result<String> {
    let (store, models, budgets) = sources.store_and_models()?;
    // Closing it would wait for the disk, and nothing was written.
    let store = ManuallyDrop::new(store);
    let mut aggregator = Aggregator::new([None; 2], Grouping::default(), &models, &|_, _| String::new());
    let (mut merger, mut conversations) = (Merger::new(logged(session, &models)), Vec::new());
    if let Some(store) = &*store {
        conversations = store.conversations_of_session(&session.session_id)?;
        for own in &conversations {
            let proxied = ledger::conversation(&store.rows_of_conversation(&own.conversation)?);
            merger.merge(proxied).inspect(|unlogged| aggregator.add(unlogged));
        }
    }
    merger.finish().for_each(|conversation| aggregator.add(&conversation));
    let whole = aggregator.finish().0.whole;
    let person = conversations.iter().find_map(|own| own.user_name.as_deref());
    let budget = store.as_ref().and_then(|store| spending::budget(store, &budgets, person).ok()).unwrap_or_default();
    let warning =
        budget.reached(person).map(|limit| format!(" · {} budget spent", limit.period.adjective())).unwrap_or_default();
    if whole.all_requests() == 0 {
        return Ok(NOTHING_YET.to_owned() + &warning);
    }
    let Group { dollars, saved, guessed, .. } = whole;
    let mut line = format!("cost {dollars}{} · saved {saved}", if guessed { " (price guessed)" } else { "" });
    if let Some(Ok((left, swept))) = store.as_ref().map(|store| cache_left(&models, store, &conversations)) {
        line += &match left.as_secs() {
            0 => " · cache lapsed".to_owned(),
            seconds @ ..60 => format!(" · cache {seconds}s"),
            seconds => format!(" · cache {}m", seconds / 60),
        };
        line.extend(swept.map(|tokens| format!(" · next message forgets {}k tokens", tokens.0 / 1000)));
    }
    Ok(line + &warning)
}

/// That of the main agent: a subagent's requests do not keep it warm. With it comes what a message would forget now.
fn cache_left(
    models: &Models,
    store: &Store,
    latest_first: &[ListedConversation],
) -> anyhow::Result<(Duration, Option<Tokens>)> {
    let main = latest_first.iter().find(|own| own.role.as_deref() == Some("main")).context("no main agent")?;
    let snapshot = store.last_snapshot(&main.conversation)?.context("no snapshot")?;
    let lifetime = models.find(&snapshot.host, &snapshot.model).lifetime(snapshot.long_cache).context("no lifetime")?;
    let used_at = snapshot.balance.pinged_at.map_or(snapshot.at, |pinged| pinged.max(snapshot.at));
    let (end, now) = (used_at.plus(lifetime), Timestamp::now());
    Ok((end.since(now), snapshot.sweepable.filter(|_| now > end.plus(LAPSE_MARGIN))))
}
