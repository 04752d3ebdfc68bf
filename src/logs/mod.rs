//! Agents' logs, as a source of billed records. Each agent has a [`Reader`] for its own rows.

mod builder;
mod cache;
mod chat;
mod damage;
mod database;
mod files;
mod messages;
mod prefix;
mod title;

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use memchr::memmem;
use serde_json::Value;
use trommel_core::billing::Conversation;
use trommel_core::models::Models;

pub use self::builder::{Log, Logged, Transcript, hash};
pub use self::cache::Cache;
pub use self::chat::Turn;
pub use self::damage::Damage;
pub use self::database::Database;
pub use self::files::{NO_LOGS, find, is_json};
pub use self::title::Origin;

/// How one agent logs.
pub struct LogFormat {
    /// Where it keeps its logs, given the home folder.
    pub folders: fn(&Path) -> Vec<PathBuf>,
    /// Whether a row is one of its own. The first such row decides for a file.
    pub recognises: fn(&Value) -> bool,
    pub reader: fn() -> Box<dyn Reader>,
    /// Set if its rows are not lines of a file.
    pub database: Option<Database>,
}

/// Reads one file, a row at a time.
pub trait Reader {
    fn read(&mut self, row: &[u8], log: &mut Log) -> serde_json::Result<()>;
}

/// The formats, each with its agent's name.
pub type Formats<'a> = &'a [(&'static str, &'static LogFormat)];

/// One file's conversations, with their transcripts if `keeps_text`.
pub fn read(file: &Path, formats: Formats<'_>, keeps_text: bool, bar: &ProgressBar) -> (Vec<Logged>, Damage) {
    let (mut log, mut reader, mut damage) = (Log::new(file, keeps_text), None, Damage::of(file));
    let mut take = |row: &[u8], log: &mut Log| {
        if reader.is_none() {
            let first = serde_json::from_slice(row).map_err(|_| "is not JSON in UTF-8")?;
            // Later agents have taken over the fields of earlier ones, and added their own.
            let known =
                formats.iter().rev().chain([&("", &messages::FORMAT)]).find(|(_, format)| (format.recognises)(&first));
            let Some((agent, format)) = known else { return Ok(()) };
            (log.agent, reader) = (agent, Some((format.reader)()));
        }
        match reader.as_mut().map(|reader| reader.read(row, log)) {
            _ if std::mem::take(&mut log.is_absurd) => Err("has token counts that cannot be right"),
            Some(Err(error)) if !error.is_data() => Err("is not JSON in UTF-8"),
            Some(Err(_)) if memmem::find(row, b"usage\":").is_some() => Err("has usage that cannot be right"),
            // Other kinds of row use these fields' names for other things.
            _ => Ok(()),
        }
    };
    let outcome = files::each_row(file, formats, bar, |line, row, is_whole| {
        log.line = line;
        match if is_whole { take(row, &mut log) } else { Err("is longer than 16 MiB") } {
            Ok(()) => damage.reach(log.at),
            Err(why) => damage.skip(line, row, why, log.at),
        }
    });
    damage.end(outcome.err(), log.at);
    (log.finish(), damage)
}

/// Its size on the disk.
pub fn size(file: &Path) -> u64 {
    file.metadata().map_or(0, |metadata| metadata.len())
}

/// A bar for the bytes of `files`, which a terminal shows at once.
pub fn progress(doing: &'static str, files: &[PathBuf]) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {bytes} of {total_bytes}").expect("it is valid");
    let bar = ProgressBar::new(files.iter().map(|file| size(file)).sum()).with_style(style).with_prefix(doing);
    bar.tick();
    bar.with_finish(ProgressFinish::AndClear)
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Works through `files` on every core. The outcomes are in the files' order.
fn each_file<T: Send>(files: &[PathBuf], work: impl Fn(&Path) -> T + Sync) -> Vec<T> {
    // The largest go first, so that no thread is left alone with one at the end.
    let (mut queue, next) = (Vec::from_iter(0..files.len()), AtomicUsize::new(0));
    queue.sort_by_cached_key(|file| Reverse(size(&files[*file])));
    let work = || {
        let taken = std::iter::from_fn(|| queue.get(next.fetch_add(1, Ordering::Relaxed)));
        Vec::from_iter(taken.map(|&file| (file, work(&files[file]))))
    };
    let mut done: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..cores().min(files.len())).map(|_| scope.spawn(work)).collect();
        threads.into_iter().flat_map(|thread| thread.join().expect("reading a log does not panic")).collect()
    });
    done.sort_by_key(|(file, _)| *file);
    done.into_iter().map(|(_, outcome)| outcome).collect()
}

/// Sorts the conversations and prices them. A resumed or forked log repeats earlier requests, so each
/// is left to the first conversation that has it, with the fullest count that any log gives.
pub fn settle(conversations: &mut Vec<Conversation>, models: &Models) {
    conversations.retain(|conversation| !conversation.records.is_empty());
    // A log goes before its copies, which start at the same time and are longer.
    conversations.sort_by_key(|own| (own.is_excerpt, own.records[0].at, own.records.len()));
    let mut places = Vec::new();
    for (number, conversation) in (0_u32..).zip(conversations.iter()) {
        places.extend((0_u32..).zip(&conversation.records).map(|(index, record)| (record.id, number, index)));
    }
    places.sort_unstable();
    for same in places.chunk_by(|a, b| a.0 == b.0) {
        let (_, owner, place) = same[0];
        for &(_, number, index) in &same[1..] {
            let repeat = &mut conversations[number as usize].records[index as usize];
            repeat.id = REPEAT;
            let repeat = repeat.clone();
            builder::complete(&mut conversations[owner as usize].records[place as usize], &repeat);
        }
    }
    for conversation in conversations {
        // A repeat still shows what the cache should have held.
        conversation.price(models);
        conversation.records.retain(|record| record.id != REPEAT);
    }
}

/// No request has this id.
const REPEAT: u64 = 0;
