//! The logs of Claude Code, Codex and pi, and the usage that they record.

mod files;
mod parser;
mod rows;

use std::cmp::Reverse;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use indicatif::{ProgressBar, ProgressStyle};
use trommel_core::bill::{Compaction, Tier, Usage};
use trommel_core::conversation::Cause;
use trommel_core::time::Timestamp;

pub use self::files::{Problems, find, is_json, open};
use self::parser::Parser;

/// Each holds a line in memory, and more of them would wait for the disk.
const MOST_THREADS: usize = 6;

/// One agent's requests in one file, in order. A subagent's are a conversation of their own.
#[derive(Default)]
pub struct Conversation {
    pub name: String,
    pub harness: &'static str,
    pub project: String,
    pub is_subagent: bool,
    /// Its place in the list of files.
    pub file: usize,
    pub requests: Vec<Request>,
}

/// A request that was billed. A gigabyte of logs can hold a million, so this is kept small.
pub struct Request {
    /// The same in every log that has it.
    id: u64,
    /// When its reply was logged, or 0 if the log has no times.
    pub at: Timestamp,
    /// The first line that gave its usage, counted from 1.
    pub line: usize,
    pub model: Arc<str>,
    counts: Counts,
    pub follows_compaction: bool,
    /// Whether it waited for a tool, and not for the person. It is not read from Codex's logs.
    pub follows_tool: bool,
    /// Why the provider says that it missed the cache.
    pub diagnosis: Option<Cause>,
    /// Whether it is counted elsewhere. A resumed or forked log repeats the requests that came before it.
    pub is_repeat: bool,
}

#[derive(Clone, Default)]
struct Counts {
    new: u32,
    cached: Option<u32>,
    written: u32,
    long_written: u32,
    output: u32,
    tier: Tier,
    compaction: Option<Box<Compaction>>,
}

impl Request {
    pub fn usage(&self) -> Usage {
        let counts = &self.counts;
        Usage {
            cached: counts.cached.map(u64::from),
            written: counts.written.into(),
            long_written: Some(counts.long_written.into()),
            new: counts.new.into(),
            output: counts.output.into(),
            compaction: counts.compaction.as_deref().copied().unwrap_or_default(),
            cost: None,
            tier: counts.tier,
        }
    }
}

impl Conversation {
    /// Each request, with whether it was given the long cache lifetime. One that wrote nothing is like the one before.
    pub fn with_lifetimes(&self) -> impl Iterator<Item = (&Request, bool)> {
        self.requests.iter().scan(false, |is_long, request| {
            *is_long = request.usage().is_kept_long().unwrap_or(*is_long);
            Some((request, *is_long))
        })
    }
}

/// The conversations in `files`, the oldest first, and for each file what could not be read.
pub fn read(files: &[PathBuf]) -> anyhow::Result<(Vec<Conversation>, Vec<Problems>)> {
    let size = |file: usize| files[file].metadata().map_or(0, |metadata| metadata.len());
    let style = ProgressStyle::with_template("Reading logs {wide_bar} {bytes} of {total_bytes}")?;
    let bar = ProgressBar::new((0..files.len()).map(size).sum()).with_style(style);
    // The largest go first, so that no thread is left alone with one at the end.
    let (mut queue, next) = (Vec::from_iter(0..files.len()), AtomicUsize::new(0));
    queue.sort_by_cached_key(|file| Reverse(size(*file)));
    let work = || {
        let taken = std::iter::from_fn(|| queue.get(next.fetch_add(1, Ordering::Relaxed)));
        let read = |&file: &usize| {
            let mut parser = Parser::new(file, &files[file]);
            let problems = files::each_line(&files[file], &bar, |number, line| parser.add(number, line));
            (file, parser.finish(), problems)
        };
        taken.map(read).collect::<Vec<_>>()
    };
    let mut read: Vec<_> = std::thread::scope(|scope| {
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
        let threads: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        threads.into_iter().flat_map(|thread| thread.join().expect("reading a log does not panic")).collect()
    });
    bar.finish_and_clear();
    read.sort_by_key(|(file, ..)| *file);
    let (conversations, problems): (Vec<_>, _) = read.into_iter().map(|(_, own, problems)| (own, problems)).unzip();
    let mut conversations: Vec<_> = conversations.into_iter().flatten().collect();
    // A log goes before its copies, which start at the same time and are longer.
    conversations.sort_by_key(|own| (own.requests[0].at, own.requests.len()));
    mark_repeats(&mut conversations);
    Ok((conversations, problems))
}

/// Leaves each request to the first conversation that has it, with the fullest count that any log gives.
fn mark_repeats(conversations: &mut [Conversation]) {
    let mut places = Vec::new();
    for (number, conversation) in conversations.iter().enumerate() {
        places.extend(conversation.requests.iter().enumerate().map(|(index, request)| (request.id, number, index)));
    }
    places.sort_unstable();
    for same in places.chunk_by(|a, b| a.0 == b.0) {
        let (_, owner, place) = same[0];
        for &(_, number, index) in &same[1..] {
            let repeat = &mut conversations[number].requests[index];
            repeat.is_repeat = true;
            let counts = repeat.counts.clone();
            conversations[owner].requests[place].counts.complete(counts);
        }
    }
}

impl Counts {
    /// Takes another row's counts for the same request. Rows that were logged as it streamed have less output.
    fn complete(&mut self, other: Self) {
        if other.output >= self.output {
            *self = other;
        }
    }

    fn is_empty(&self) -> bool {
        [self.new, self.cached.unwrap_or(0), self.written, self.output] == [0; 4] && self.compaction.is_none()
    }
}
