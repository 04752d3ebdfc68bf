//! `trommel replay`: runs the real pipeline over recorded conversations, offline and on a store of its own.

mod estimates;
mod recording;
mod summary;

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use bytes::Bytes;
use indicatif::{ProgressBar, ProgressStyle};
use trommel_actors::ledger::Record;
use trommel_actors::planner::{Planned, Planner, Purpose, Request};
use trommel_core::bill::Usage;
use trommel_core::models::BYTES_PER_TOKEN;
use trommel_core::time::Timestamp;

use self::estimates::Estimates;
use self::recording::Recording;
pub use self::summary::summary;
use crate::logs::{self, Conversation, Problems};
use crate::service::Service;
use crate::wire::Format;

/// Months of one conversation come to less. It bounds what a compressed file can inflate to.
const MAX_FILE_BYTES: u64 = 1 << 30;

/// The requests whose usage a file records, by line, each with whether it asked for the long cache lifetime.
type Billed<'a> = Vec<(&'a logs::Request, bool)>;

/// Enters every request of the files in the service's ledger. `logged` is the usage that those files record.
pub async fn run(
    service: &Service,
    files: &[PathBuf],
    logged: &[Conversation],
    model: Option<&str>,
) -> anyhow::Result<Estimates> {
    let bar = ProgressBar::new(files.len() as u64)
        .with_style(ProgressStyle::with_template("Replaying {wide_bar} {pos} of {len} files")?);
    let planner = Planner::start(service.shared.clone(), &service.judge);
    let (mut estimates, mut billed) = (Estimates::default(), vec![Billed::new(); files.len()]);
    logged.iter().for_each(|conversation| billed[conversation.file].extend(conversation.with_lifetimes()));
    let mut files: Vec<_> = files.iter().zip(billed).collect();
    // A log goes before those that repeat it.
    files.sort_by_cached_key(|(_, billed)| billed.iter().filter(|(request, _)| request.is_repeat).count());
    for (file, mut billed) in files {
        billed.sort_by_key(|(request, _)| request.line);
        let mut problems = Problems::default();
        let bytes = read(file).inspect_err(|error| problems.add(format!("skipped: {error:#}"))).unwrap_or_default();
        for recording in recording::read(&bytes, |line| problems.skip_line(line, "is not JSON in UTF-8")) {
            estimates.start_conversation();
            play(service, &planner, &recording, &billed, model, &mut estimates).await?;
        }
        bar.suspend(|| problems.warn(file));
        bar.inc(1);
    }
    bar.finish_and_clear();
    ensure!(
        estimates.conversations > 0 || !logged.is_empty(),
        "no conversation was found; replay reads Claude Code, Codex and pi logs, and Chat Completions messages"
    );
    Ok(estimates)
}

fn read(file: &Path) -> anyhow::Result<Vec<u8>> {
    let (reader, mut bytes) = (logs::open(file, &ProgressBar::hidden())?, Vec::new());
    ensure!(reader.take(MAX_FILE_BYTES).read_to_end(&mut bytes)? < MAX_FILE_BYTES as usize, "it is larger than 1 GiB");
    Ok(bytes)
}

/// Makes the request that came before each of the model's turns.
async fn play(
    service: &Service,
    planner: &Planner,
    recording: &Recording,
    billed: &Billed<'_>,
    model: Option<&str>,
    estimates: &mut Estimates,
) -> anyhow::Result<()> {
    let number = estimates.conversations;
    let policy = service.settings().policy.clone();
    let members = recording
        .frame
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(name, _)| ["system", "tools"].contains(&name.as_str()));
    let frame: String = members.map(|(name, value)| format!("\"{name}\":{value},")).collect();
    let list = if recording.format == Format::Responses { "input" } else { "messages" };
    let (mut messages, mut in_turn, mut requests, mut played_line) = (String::new(), true, 0, 0);
    for entry in &recording.entries {
        // A reply's usage is on its first line or, in Codex's logs, after it. A turn without any was not billed.
        let own = billed.get(billed.partition_point(|(request, _)| request.line < entry.line));
        let is_billed = billed.is_empty() || own.is_some_and(|(request, _)| request.line > played_line);
        if let Some(own_model) = entry.model.as_deref().filter(|_| !in_turn && is_billed) {
            played_line = own.map_or(0, |(request, _)| request.line);
            let now = entry.at.unwrap_or_else(Timestamp::now);
            let body = Bytes::from(format!("{{{frame}\"{list}\":[{}]}}", &messages[1..]));
            let mut history =
                recording.format.parse(None, &body, &policy.tools).context("a recording does not parse")?.history;
            history.model = model.unwrap_or(own_model).to_owned();
            let request = Request {
                route: Default::default(),
                origin: None,
                history: history.into(),
                purpose: Purpose::Generate,
                policy: policy.clone(),
                host: String::new(),
                conversation: number.to_string(),
                user: None,
                session: number.to_string(),
                keys: Vec::new(),
                takes_breakpoint: false,
                first_turn: None,
                long_cache: own.is_some_and(|(_, is_long)| *is_long),
                now,
            };
            let (planned, pending) = planner.plan(&request).await?;
            if let Some(pending) = pending {
                pending.confirm().await;
            }
            if own.is_none_or(|(request, _)| !request.is_repeat) {
                book(service, planned, own.map(|(request, _)| request.usage()), now, estimates);
            }
            // The ledger drops rewrites that it cannot keep up with, and a replay has time to wait.
            requests += 1;
            if requests % 32 == 1 {
                service.shared.ledger.flush().await;
            }
        }
        in_turn = entry.model.is_some();
        messages.extend([",", &entry.message.to_string()]);
    }
    Ok(())
}

fn book(service: &Service, planned: Planned, recorded: Option<Usage>, at: Timestamp, estimates: &mut Estimates) {
    let effect = &planned.effect;
    let rates = effect.model.rates(at, &recorded.unwrap_or_default());
    let sent = (effect.size as i64 - effect.removed_now()).max(1) as f64 / BYTES_PER_TOKEN;
    let removed = effect.removed_now() as f64 / BYTES_PER_TOKEN;
    estimates.charge_recalls(
        &planned,
        &rates,
        recorded.map_or(sent, |usage| (usage.input() as f64 - removed).max(0.0)),
    );
    if recorded.is_none() {
        estimates.add_unrecorded(&planned, &rates);
    }
    // The recorded counts include tools and system text that no log has, so they cannot size what was cut. They do say
    // when the cache was cold, which makes a cut worth more. Without usage, the ledger takes it to be warm.
    let is_cold = |usage: &Usage| effect.batch.is_none() && usage.cached == Some(0);
    let usage = recorded.filter(is_cold).map(|usage| {
        let [written, new] = if usage.written > 0 { [sent as u64, 0] } else { [0, sent as u64] };
        Usage { cached: Some(0), written, new, tier: usage.tier, ..Usage::default() }
    });
    let record =
        Record { at: Timestamp::now(), effect: Some(planned.effect), status: 200, usage, facts: Default::default() };
    service.shared.ledger.record(record);
}
