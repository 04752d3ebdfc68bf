//! Makes one history of logs and a ledger. A request that is in both counts once, as the ledger has it.

use super::{Conversation, Purpose, Record, Tokens};
use crate::time::Timestamp;

/// Clocks differ, and an agent may log a request only when the tool that it called has ended.
const LOGGED_AFTER_MILLISECONDS: std::ops::Range<i64> = -120_000..3_600_000;
/// Some gateways give every reply the same id, so only this many on either side are compared.
const NEIGHBOURS: usize = 16;

/// What the two sources agree on. Output is not part of it, since some logs have only its start.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mark {
    Reply(i64),
    Size(i64),
}

fn size(record: &Record) -> Mark {
    let counts = record.usage.billed();
    Mark::Size(counts.input().0 << 32 ^ counts.cached.0)
}

fn marks(record: &Record) -> impl Iterator<Item = Mark> + use<> {
    record.usage.reply.map(|id| Mark::Reply(id.0.get())).into_iter().chain([size(record)])
}

/// A logged conversation's number, and a record's in it.
type Place = (u32, u32);

pub struct Merger {
    logged: Vec<Conversation>,
    index: Vec<(Mark, Timestamp, Place)>,
}

impl Merger {
    pub fn new(logged: Vec<Conversation>) -> Self {
        Self { logged, index: Vec::new() }
    }

    /// Takes in a conversation of the ledger's, or gives it back if no log has any of its requests.
    pub fn merge(&mut self, mut proxied: Conversation) -> Option<Conversation> {
        if self.index.is_empty() {
            for (number, conversation) in (0..).zip(&self.logged) {
                for (place, record) in (0..).zip(&conversation.records) {
                    self.index.extend(marks(record).map(|mark| (mark, record.at, (number, place))));
                }
            }
            self.index.sort_unstable();
        }
        let (mut home, mut rest) = (None, Vec::new());
        for record in std::mem::take(&mut proxied.records) {
            let Some((number, place)) = self.find(&record) else {
                rest.push(record);
                continue;
            };
            let conversation = &mut self.logged[*home.insert(number as usize)];
            let logged = &mut conversation.records[place as usize];
            *logged = Record { follows_compaction: logged.follows_compaction, ..record };
            conversation.person.clone_from(&proxied.person);
            conversation.host.clone_from(&proxied.host);
        }
        let Some(home) = home else { return Some(Conversation { records: rest, ..proxied }) };
        self.logged[home].records.extend(rest);
        None
    }

    fn find(&self, proxied: &Record) -> Option<Place> {
        if proxied.purpose == Purpose::Ping || proxied.usage.billed().input() == Tokens::ZERO {
            return None;
        }
        let record = |(number, place): Place| &self.logged[number as usize].records[place as usize];
        marks(proxied).find_map(|mark| {
            let middle = self.index.partition_point(|(own, at, _)| (*own, *at) < (mark, proxied.at));
            let near = &self.index[middle.saturating_sub(NEIGHBOURS)..self.index.len().min(middle + NEIGHBOURS)];
            let marked = near.iter().filter(|(own, ..)| *own == mark);
            let is_unique = marked.clone().count() == 1;
            let is_same = |logged: &Record| match mark {
                Mark::Reply(_) => is_unique || size(logged) == size(proxied),
                Mark::Size(_) => {
                    logged.usage.reply.zip(proxied.usage.reply).is_none()
                        && LOGGED_AFTER_MILLISECONDS.contains(&(logged.at.0 - proxied.at.0))
                }
            };
            let same = marked.filter(|(.., place)| !record(*place).is_proxied && is_same(record(*place)));
            same.min_by_key(|(_, at, _)| (*at < proxied.at, at.0.abs_diff(proxied.at.0))).map(|(.., place)| *place)
        })
    }

    /// The logged conversations, with what the ledger knows of them.
    pub fn finish(self) -> impl Iterator<Item = Conversation> {
        self.logged.into_iter().map(|mut conversation| {
            if conversation.records.iter().any(|record| record.is_proxied) {
                conversation.drop_proxied_sums();
                conversation.records.sort_by_key(|record| record.at);
            }
            conversation
        })
    }
}
