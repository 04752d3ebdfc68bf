//! `trommel replay`: runs the real pipeline over recorded conversations, offline and on a store of its own.

mod recording;

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use indicatif::{ProgressBar, ProgressStyle};
use trommel_actors::ledger::Record;
use trommel_actors::planner::{Planner, Purpose, Request};
use trommel_core::time::Timestamp;

use self::recording::Recording;
use crate::hosts::folders;
use crate::service::Service;
use crate::wire::Format;

/// Months of one conversation come to less. It bounds what a compressed file can inflate to.
const MAX_FILE_BYTES: u64 = 1 << 30;
const MAX_FOLDER_DEPTH: usize = 12;
/// A file of the wrong kind has a warning for every line.
const WARNINGS_PER_FILE: usize = 5;

/// The logs under `paths` or, without any, in the folders where Claude Code, Codex and pi keep theirs.
pub fn find(paths: &[PathBuf]) -> anyhow::Result<Vec<PathBuf>> {
    let home = etcetera::home_dir().unwrap_or_default();
    let usual = [
        folders::claude(&home).join("projects"),
        folders::codex(&home).join("sessions"),
        folders::pi(&home).join("sessions"),
    ];
    let mut files = Vec::new();
    for path in if paths.is_empty() { &usual[..] } else { paths } {
        match path.is_file() {
            true => files.push(path.clone()),
            false if path.is_dir() => walk(path, MAX_FOLDER_DEPTH, &mut files),
            false if paths.is_empty() => {}
            false => bail!("there is no file or folder {}", path.display()),
        }
    }
    files.sort();
    files.dedup();
    ensure!(
        !files.is_empty(),
        "found no logs of Claude Code, Codex or pi; name a .jsonl file or a folder that holds some"
    );
    Ok(files)
}

fn walk(folder: &Path, depth: usize, files: &mut Vec<PathBuf>) {
    for path in folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
        let name = path.to_string_lossy().to_lowercase();
        if path.is_dir() && depth > 0 {
            walk(&path, depth - 1, files);
        } else if name.ends_with(".jsonl")
            || name.ends_with(".jsonl.gz")
            || (name.ends_with(".json") && !name.ends_with(".meta.json"))
        {
            files.push(path);
        }
    }
}

/// Enters every request of the files in the service's ledger, and returns how many conversations they held.
pub async fn run(service: &Service, files: &[PathBuf], model: Option<&str>) -> anyhow::Result<usize> {
    let bar = ProgressBar::new(files.len() as u64)
        .with_style(ProgressStyle::with_template("{wide_bar} {pos} of {len} files")?);
    let warn = |file: &Path, problem: String| bar.suspend(|| eprintln!("trommel: {}: {problem}", file.display()));
    let planner = Planner::start(service.shared.clone(), &service.judge);
    let mut conversations = 0;
    for file in files {
        let bytes = read(file).inspect_err(|error| warn(file, format!("skipped: {error:#}"))).unwrap_or_default();
        let mut damaged = Vec::new();
        for recording in recording::read(&bytes, |line| damaged.push(line)) {
            conversations += 1;
            play(service, &planner, &recording, model, conversations).await?;
        }
        damaged
            .iter()
            .take(WARNINGS_PER_FILE)
            .for_each(|line| warn(file, format!("skipped line {line}, which is not JSON in UTF-8")));
        if damaged.len() > WARNINGS_PER_FILE {
            warn(file, format!("skipped {} more lines", damaged.len() - WARNINGS_PER_FILE));
        }
        bar.inc(1);
    }
    bar.finish_and_clear();
    ensure!(
        conversations > 0,
        "no conversation was found; replay reads Claude Code, Codex and pi logs, and Chat Completions messages"
    );
    Ok(conversations)
}

fn read(file: &Path) -> anyhow::Result<Vec<u8>> {
    let mut reader: Box<dyn Read> = Box::new(std::fs::File::open(file)?);
    if file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz")) {
        reader = Box::new(flate2::read::MultiGzDecoder::new(reader));
    }
    let mut bytes = Vec::new();
    ensure!(reader.take(MAX_FILE_BYTES).read_to_end(&mut bytes)? < MAX_FILE_BYTES as usize, "it is larger than 1 GiB");
    Ok(bytes)
}

/// Makes the request that came before each of the model's turns.
async fn play(
    service: &Service,
    planner: &Planner,
    recording: &Recording,
    model: Option<&str>,
    number: usize,
) -> anyhow::Result<()> {
    let policy = service.settings().policy.clone();
    let members = recording
        .frame
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(name, _)| ["system", "tools"].contains(&name.as_str()));
    let frame: String = members.map(|(name, value)| format!("\"{name}\":{value},")).collect();
    let list = if recording.format == Format::Responses { "input" } else { "messages" };
    let (mut messages, mut in_turn, mut requests) = (String::new(), true, 0);
    for entry in &recording.entries {
        if let Some(own_model) = entry.model.as_deref().filter(|_| !in_turn) {
            let body = Bytes::from(format!("{{{frame}\"{list}\":[{}]}}", &messages[1..]));
            let mut history =
                recording.format.parse(&body, &policy.tools).context("a recording does not parse")?.history;
            history.model = model.unwrap_or(own_model).to_owned();
            let plan = planner.plan(Request {
                history: history.into(),
                purpose: Purpose::Generate,
                policy: policy.clone(),
                host: String::new(),
                conversation: number.to_string(),
                user: None,
                session: number.to_string(),
                keys: Vec::new(),
                long_cache: false,
                now: entry.at.unwrap_or_else(Timestamp::now),
            });
            let record = Record {
                at: Timestamp::now(),
                report: Some(plan.await?.report),
                status: 200,
                usage: None,
                facts: Default::default(),
            };
            service.shared.ledger.record(record);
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
