//! What is read from a provider's reply.

use crate::billing::{Counts, Usage};
use crate::history::Key;
use crate::text::start_of;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reply {
    pub usage: Option<Usage>,
    /// Whether it says at which tier it was served.
    pub names_tier: bool,
    pub ending: Option<Ending>,
    /// Whether the provider found the history changed, and refused it or withheld reasoning.
    pub lost_reasoning: bool,
    /// The error that it holds.
    pub failure: Option<Failure>,
    /// Read in a history's first reply only.
    pub said: FirstReply,
    pub unreported: Unreported,
}

impl Reply {
    /// Whether it holds an error and no sign that a model ran. A gateway may send that under a status of 200.
    pub fn is_only_failure(&self) -> bool {
        let billed = self.usage.as_ref().map(Usage::billed).unwrap_or_default();
        self.failure.is_some() && billed == Counts::default() && self.unreported.bytes == 0
    }
}

/// What the model wrote after the provider's last count, as in a stream that the agent hung up on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Unreported {
    /// Enough of it to show how many tokens its bytes make.
    pub start: String,
    pub bytes: usize,
}

impl Unreported {
    const START_BYTES: usize = 4096;

    pub fn add(&mut self, text: &str) {
        self.start += start_of(text, Self::START_BYTES.saturating_sub(self.bytes));
        self.bytes += text.len();
    }
}

/// Why the model stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    ToolCall,
    /// It had written all that the request allowed.
    Limit,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The same request would fail again.
    Invalid,
    Other,
}

impl Failure {
    pub fn of_status(status: u16) -> Self {
        if [400, 413, 422].contains(&status) { Self::Invalid } else { Self::Other }
    }
}

/// Enough to tell replies apart. Agents trim a reply, so white space does not count.
const LETTERS: usize = 64;

/// A model's first reply, by which a conversation's second request is matched with its first.
/// It comes out the same from a response, however that is split, and from the history that repeats it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FirstReply {
    /// The least of its calls' ids, since results come back in any order.
    call: Option<String>,
    letters: Vec<char>,
}

impl FirstReply {
    pub fn call(&mut self, id: String) {
        if !id.is_empty() && self.call.as_ref().is_none_or(|least| id < *least) {
            self.call = Some(id);
        }
    }

    pub fn say(&mut self, text: &str) {
        let room = LETTERS - self.letters.len();
        self.letters.extend(text.chars().filter(|letter| !letter.is_whitespace()).take(room));
    }

    /// Stands for this reply to `words`. `None` if it has neither a call nor a text.
    pub fn key(&self, words: Key) -> Option<Key> {
        let mark = self.call.clone().unwrap_or_else(|| self.letters.iter().collect());
        (!mark.is_empty()).then(|| words.then(Key::of([mark])))
    }
}
