//! What could not be read, and when it was written.

use std::path::{Path, PathBuf};

use memchr::memmem;
use trommel_core::text::printable;
use trommel_core::time::Timestamp;

/// That of one file.
#[derive(Clone, Default)]
pub struct Damage {
    file: PathBuf,
    holes: Vec<Hole>,
}

/// Lines that were skipped at one time.
#[derive(Clone)]
struct Hole {
    /// What is wrong with the first.
    why: String,
    lines: usize,
    from: Timestamp,
    /// `None` until a later row has a time.
    to: Option<Timestamp>,
}

impl Damage {
    pub(super) fn of(file: &Path) -> Self {
        Self { file: file.to_owned(), holes: Vec::new() }
    }

    /// `latest` is the time of the row before it, which serves if the line does not show its own.
    pub(super) fn skip(&mut self, number: usize, line: &[u8], why: &str, latest: Timestamp) {
        let own = time_in(line);
        let from = own.unwrap_or(latest);
        match self.holes.last_mut().filter(|hole| (hole.from, hole.to) == (from, own)) {
            Some(hole) => hole.lines += 1,
            None => self.holes.push(Hole { why: format!("line {number} {why}"), lines: 1, from, to: own }),
        }
    }

    /// A row of that time was read.
    pub(super) fn reach(&mut self, at: Timestamp) {
        if let Some(hole) = self.holes.last_mut().filter(|hole| hole.to.is_none() && hole.from < at) {
            (hole.from, hole.to) = (if hole.from.0 == 0 { at } else { hole.from }, Some(at));
        }
    }

    /// `failure` is why the rest of the file could not be read, if that is so.
    pub(super) fn end(&mut self, failure: Option<std::io::Error>, latest: Timestamp) {
        self.holes.extend(failure.map(|error| Hole {
            why: format!("the rest is lost: {error}"),
            lines: 1,
            from: latest,
            to: Some(changed_at(&self.file).max(latest)),
        }));
        for hole in self.holes.iter_mut().filter(|hole| hole.to.is_none() && hole.from.0 == 0) {
            hole.to = Some(changed_at(&self.file));
        }
    }

    /// One line about all that may have been written from `since` to just before `until`.
    pub fn warning<'a>(
        all: impl IntoIterator<Item = &'a Self>,
        [since, until]: [Option<Timestamp>; 2],
    ) -> Option<String> {
        let touches = |hole: &&Hole| {
            since.is_none_or(|since| since <= hole.to.unwrap_or(hole.from))
                && until.is_none_or(|until| hole.from < until)
        };
        let mut holes = all.into_iter().flat_map(|own| own.holes.iter().filter(touches).map(|hole| (&own.file, hole)));
        let (file, first) = holes.next()?;
        let (lines, which) = match first.lines + holes.map(|(_, hole)| hole.lines).sum::<usize>() {
            1 => ("A line".to_owned(), "In"),
            lines => (format!("{lines} lines"), "The first: in"),
        };
        let place = format!("{which} {}, {}.", file.display(), first.why);
        Some(format!("{lines} of the logs could not be read, so the bill may be higher. {}", printable(&place)))
    }
}

/// Every agent gives a row's time in the same way.
fn time_in(line: &[u8]) -> Option<Timestamp> {
    const KEY: &[u8] = b"\"timestamp\":\"";
    let text = line[memmem::find(line, KEY)? + KEY.len()..].split(|byte| *byte == b'"').next()?;
    Some(Timestamp(str::from_utf8(text).ok()?.parse::<jiff::Timestamp>().ok()?.as_millisecond()))
}

fn changed_at(file: &Path) -> Timestamp {
    let at = file.metadata().and_then(|metadata| metadata.modified()).ok().and_then(|at| at.try_into().ok());
    at.map_or_else(Timestamp::now, |at: jiff::Timestamp| Timestamp(at.as_millisecond()))
}
