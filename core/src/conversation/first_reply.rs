//! A model's first reply, by which a conversation's second request is matched with its first.

use crate::history::Key;

/// Enough to tell replies apart. Agents trim a reply, so white space does not count.
const LETTERS: usize = 64;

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
