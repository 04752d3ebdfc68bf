//! The key of a person's message. How it is derived is part of the stored format.

use twox_hash::XxHash3_128;

use crate::history::{History, Key, Passage, ToolResult};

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

    /// The position and the subject of what the person said after that many turns, if anything. The subject stands only
    /// for those words and what came just before, so it lasts when the agent changes something older.
    pub fn up_to_message(&mut self, turn: usize, last_result: &ToolResult) -> Option<(Key, Key)> {
        let (said, later) = self.passages.split_at(self.passages.partition_point(|passage| passage.turn <= turn));
        let words = Vec::from_iter(said.iter().filter_map(|passage| Some((passage.turn, passage.words()?))));
        for reply in self.replies.iter().take(turn).skip(self.turns) {
            self.hasher.write(&reply.to_le_bytes());
        }
        words.iter().for_each(|(_, words)| self.hasher.write(&Key::of([words]).0));
        (self.passages, self.turns) = (later, turn);
        let own = Vec::from_iter(words.iter().filter(|(own, _)| *own == turn).map(|(_, words)| words));
        let before =
            Key::of([last_result.call_id.hash(), *self.replies.get(turn - 1).unwrap_or(&0)].map(u64::to_le_bytes));
        (!own.is_empty()).then(|| (Key(self.hasher.finish_128().to_le_bytes()).nth(turn), before.then(Key::of(own))))
    }
}
