//! Keeps a file's earlier bytes without keeping a copy of it, since an agent's settings may hold keys.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

/// An earlier text, as pieces of a later one. It spells out only the words that the later one lacks.
#[derive(Serialize, Deserialize)]
pub struct Layout {
    later: String,
    pieces: Vec<Piece>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Piece {
    Kept(Range<usize>),
    Gone(String),
}

impl Layout {
    pub fn new(earlier: &str, later: &str) -> Self {
        let (mut pieces, mut cursor, mut rest) = (Vec::new(), 0, earlier);
        while let Some(first) = rest.chars().next() {
            let word;
            let length = rest.find(|c: char| !c.is_alphanumeric()).unwrap_or(rest.len());
            (word, rest) = rest.split_at(length.max(first.len_utf8()));
            let Some(start) = later[cursor..].find(word).map(|at| cursor + at).or_else(|| later.find(word)) else {
                pieces.push(Piece::Gone(word.to_owned()));
                continue;
            };
            cursor = start + word.len();
            match pieces.last_mut() {
                Some(Piece::Kept(range)) if range.end == start => range.end = cursor,
                _ => pieces.push(Piece::Kept(start..cursor)),
            }
        }
        Self { later: hash(later), pieces }
    }

    /// The earlier text, unless the later one has changed since.
    pub fn restore(&self, later: &str) -> Option<String> {
        (hash(later) == self.later).then_some(())?;
        let texts = self.pieces.iter().map(|piece| match piece {
            Piece::Kept(range) => later.get(range.clone()),
            Piece::Gone(word) => Some(word.as_str()),
        });
        texts.collect()
    }
}

fn hash(text: &str) -> String {
    format!("{:016x}", XxHash3_64::oneshot(text.as_bytes()))
}
