//! Lines as hashes, by which a text is compared with those before it.

use std::hash::BuildHasher;
use std::sync::{Arc, LazyLock};

use foldhash::quality::RandomState;

/// A hash of each line's content, without the line number that a read puts before it.
#[derive(Clone, Debug, Default)]
pub struct Fingerprints(pub(crate) Arc<[Fingerprint]>);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Fingerprint {
    pub hash: u64,
    pub number: Option<u32>,
}

impl Fingerprints {
    pub fn of(lines: &[&str]) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);
        let split: Vec<_> = lines.iter().map(|line| split_number(line)).collect();
        let counts_up = |pair: &&[Option<(u32, &str)>]| matches!(pair, [Some((a, _)), Some((b, _))] if *b == a + 1);
        // A number counts only next to its successor or predecessor: a table's first column is content.
        let numbered =
            |at: usize| split[at.saturating_sub(1)..lines.len().min(at + 2)].windows(2).any(|pair| counts_up(&pair));
        let spaced =
            split.iter().flatten().all(|(_, rest)| !rest.starts_with(':') || rest.starts_with(": ") || rest.len() == 1);
        let fingerprint = |(at, line): (usize, &&str)| {
            let (number, content) = match split[at].filter(|_| numbered(at)) {
                Some((number, rest)) => {
                    let after_space = rest.strip_prefix(": ").filter(|_| spaced);
                    (Some(number), after_space.unwrap_or(&rest[rest.ceil_char_boundary(1)..]))
                }
                None => (None, *line),
            };
            Fingerprint { hash: HASHER.hash_one(content.trim_end_matches('\r')), number }
        };
        Self(lines.iter().enumerate().map(fingerprint).collect())
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }
}

/// A line's number, and the rest from the separator on.
fn split_number(line: &str) -> Option<(u32, &str)> {
    let line = line.trim_start_matches(' ');
    let digits = line.bytes().take_while(u8::is_ascii_digit).count();
    let rest = &line[digits..];
    ((1..9).contains(&digits) && rest.starts_with(['\t', ':', '|', '→']))
        .then(|| Some((line[..digits].parse().ok()?, rest)))?
}
