//! `trommel statusline`. It reads the store, and so works with any proxy on this data directory.

use std::io::{IsTerminal, Read};
use std::mem::ManuallyDrop;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Context;
use serde_json::Value;
use trommel_core::billing::{Aggregator, By, Group};
use trommel_core::models::Models;
use trommel_core::time::Timestamp;
use trommel_io::store::{ListedConversation, Store};

use crate::report::ledger;
use crate::settings::Sources;

/// Claude Code's input has a few kilobytes.
const MOST_BYTES: u64 = 1 << 20;
/// For a store that is locked or out of reach.
const PATIENCE: Duration = Duration::from_secs(2);
const NOTHING_YET: &str = "trommel: no requests yet";
const NO_SESSION: &str = "trommel: this command expects Claude Code's status line input";

/// Whatever goes wrong, the outcome is one short line.
pub fn line(sources: Sources) -> String {
    let Some(session) = session() else { return NO_SESSION.to_owned() };
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || sender.send(figures(&sources, &session).ok()));
    receiver.recv_timeout(PATIENCE).ok().flatten().unwrap_or("trommel: no figures; see `trommel status`".to_owned())
}

fn session() -> Option<String> {
    let (input, mut text) = (Some(std::io::stdin()).filter(|input| !input.is_terminal())?, String::new());
    input.take(MOST_BYTES).read_to_string(&mut text).ok()?;
    let input: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).ok()?;
    input["session_id"].as_str().filter(|id| !id.is_empty()).map(str::to_owned)
}

fn figures(sources: &Sources, session: &str) -> anyhow::Result<String> {
    let Some((store, models)) = sources.store_and_models()? else { return Ok(NOTHING_YET.to_owned()) };
    // Closing it would wait for the disk, and nothing was written.
    let store = ManuallyDrop::new(store);
    let conversations = store.conversations_of_session(session)?;
    if conversations.is_empty() {
        return Ok(NOTHING_YET.to_owned());
    }
    let mut aggregator = Aggregator::new([None; 2], By::Model, &models, &|_| String::new());
    for own in &conversations {
        aggregator.add(&ledger::conversation(&store.rows_of_conversation(&own.conversation)?));
    }
    let Group { dollars, saved, guessed, .. } = aggregator.finish().0.whole;
    let mut line = format!("cost {dollars}{} · saved {saved}", if guessed { " (price guessed)" } else { "" });
    if let Ok(left) = cache_left(&models, &store, &conversations) {
        line += &match left.as_secs() {
            0 => " · cache lapsed".to_owned(),
            seconds @ ..60 => format!(" · cache {seconds}s"),
            seconds => format!(" · cache {}m", seconds / 60),
        };
    }
    Ok(line)
}

/// That of the main agent: a subagent's requests do not keep it warm.
fn cache_left(models: &Models, store: &Store, latest_first: &[ListedConversation]) -> anyhow::Result<Duration> {
    let main = latest_first.iter().find(|own| own.role.as_deref() == Some("main")).context("no main agent")?;
    let snapshot = store.last_snapshot(&main.conversation)?.context("no snapshot")?;
    let lifetime = models.find(&snapshot.host, &snapshot.model).lifetime(snapshot.long_cache).context("no lifetime")?;
    let used_at = snapshot.balance.pinged_at.map_or(snapshot.at, |pinged| pinged.max(snapshot.at));
    Ok(used_at.plus(lifetime).since(Timestamp::now()))
}
