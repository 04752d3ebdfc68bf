//! The key of a person's message. How it is derived is part of the stored format.

use twox_hash::XxHash3_128;

use crate::history::{History, Key, Passage};

/// Hashes a history from its start. Reasoning is left out, since agents drop it, and so is what agents add to messages.
pub struct WholeHistory<'a> {
    hasher: XxHash3_128,
    passages: &'a [Passage],
    replies: &'a [u64],
    turns: usize,
}

impl<'a> WholeHistory<'a> {
    pub fn new(history: &'a History) -> Self {
        Self { hasher: XxHash3_128::new(), passages: &history.passages, replies: &history.replies, turns: 0 }
    }

    pub fn add_result(&mut self, identity: Key) {
        self.hasher.write(&identity.0);
    }

    /// `None` if the person said nothing after that many turns.
    pub fn up_to_message(&mut self, turn: usize) -> Option<Key> {
        let (said, later) = self.passages.split_at(self.passages.partition_point(|passage| passage.turn <= turn));
        let words = Vec::from_iter(said.iter().filter_map(|passage| Some((passage.turn, passage.words()?))));
        for reply in self.replies.iter().take(turn).skip(self.turns) {
            self.hasher.write(&reply.to_le_bytes());
        }
        words.iter().for_each(|(_, words)| self.hasher.write(&Key::of([words]).0));
        (self.passages, self.turns) = (later, turn);
        words.last().filter(|(last, _)| *last == turn).map(|_| Key(self.hasher.finish_128().to_le_bytes()).nth(turn))
    }
}
