//! What waits for the ledger, and how much may.

use trommel_core::time::Timestamp;
use trommel_io::store::SavingRow;

use super::prompt::Prompt;
use super::{Judgment, Proxied, Rewrites};

/// The bounds on what has been entered and is not yet stored. Past them, an item is dropped and counted. They are
/// separate, so that rewrites, which are large and slow to count, never crowd out what money is reckoned from.
const MOST: Backlog =
    Backlog { money_records: 100_000, side_records: 100_000, rewrite_kib: 16 * 1024, prompt_kib: 16 * 1024 };

pub enum Item {
    Request(Box<Proxied>),
    Prompt(Box<Prompt>),
    Rewrites(Rewrites),
    Judgment(Judgment),
    Saving(SavingRow),
    Unread(Timestamp, &'static str),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Backlog {
    /// Requests and judgments.
    pub money_records: usize,
    /// What only adds to a total. A request can have one of these besides its own record.
    side_records: usize,
    rewrite_kib: usize,
    prompt_kib: usize,
}

impl Backlog {
    pub fn add(&mut self, item: &Item) {
        match item {
            Item::Request(_) | Item::Judgment(_) => self.money_records += 1,
            Item::Saving(_) | Item::Unread(..) => self.side_records += 1,
            Item::Prompt(prompt) => self.prompt_kib += prompt.kib(),
            Item::Rewrites(rewrites) => {
                let texts = rewrites.applied.iter().chain(&rewrites.observed);
                self.rewrite_kib +=
                    rewrites.recall_counts.len() + texts.map(|rewrite| 1 + rewrite.original.len() / 512).sum::<usize>();
            }
        }
    }
}

#[derive(Default)]
pub struct Inbox {
    items: Vec<Item>,
    pub backlog: Backlog,
}

impl Inbox {
    /// Whether there was room for it.
    pub fn push(&mut self, item: Item) -> bool {
        let has_room = match item {
            Item::Request(_) | Item::Judgment(_) => self.backlog.money_records < MOST.money_records,
            Item::Saving(_) | Item::Unread(..) => self.backlog.side_records < MOST.side_records,
            Item::Prompt(_) => self.has_room_for_prompt(),
            Item::Rewrites(_) => self.backlog.rewrite_kib < MOST.rewrite_kib,
        };
        if has_room {
            self.backlog.add(&item);
            self.items.push(item);
        }
        has_room
    }

    pub fn has_room_for_prompt(&self) -> bool {
        self.backlog.prompt_kib < MOST.prompt_kib
    }

    /// The items keep their room until it is released.
    pub fn take(&mut self) -> Vec<Item> {
        std::mem::take(&mut self.items)
    }

    pub fn release(&mut self, stored: Backlog) {
        self.backlog.money_records -= stored.money_records;
        self.backlog.side_records -= stored.side_records;
        self.backlog.rewrite_kib -= stored.rewrite_kib;
        self.backlog.prompt_kib -= stored.prompt_kib;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_item_keeps_its_room_until_it_is_stored() {
        let (mut inbox, item) = (Inbox::default(), || Item::Judgment(Judgment::default()));
        assert!((0..MOST.money_records).all(|_| inbox.push(item())));
        let mut stored = Backlog::default();
        stored.add(&inbox.take()[0]);
        assert!(!inbox.push(item()));
        inbox.release(stored);
        assert_eq!([inbox.push(item()), inbox.push(item())], [true, false]);
    }
}
