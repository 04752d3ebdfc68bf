//! Totals outlive the requests that they sum. This finds what they hold beyond the records that are left.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Conversation, Dollars, Group, Purpose, Record, Tokens, Usage};
use crate::time::Timestamp;

const DAY: i64 = 86_400_000;
const HOUR: i64 = 3_600_000;

/// Sums by day in UTC, and within it by hour and by model.
#[derive(Default)]
pub struct Slots(BTreeMap<i64, Day>);

type Day = BTreeMap<(Timestamp, Arc<str>), Group>;

impl Slots {
    pub fn at(&mut self, at: Timestamp, model: Arc<str>) -> &mut Group {
        self.0.entry(at.0 / DAY).or_default().entry((Timestamp(at.0 / HOUR * HOUR), model)).or_default()
    }

    pub fn add(&mut self, conversation: &Conversation) {
        conversation.records.iter().for_each(|record| self.at(record.at, record.model.clone()).add(record));
    }

    /// Records for what these totals have and `left` lacks. Two sources may put one request into different slots, or
    /// give its model another name, so a day gets no more than it lacks as a whole.
    pub fn beyond(&self, left: &Self) -> Vec<Record> {
        let (nothing, mut records) = (Day::new(), Vec::new());
        for (day, slots) in &self.0 {
            let left = left.0.get(day).unwrap_or(&nothing);
            let lacking = |(key, all): (_, &Group)| difference(all, left.get(key).unwrap_or(&Group::default()));
            let differences = Vec::from_iter(slots.iter().map(lacking));
            let whole = size(slots.values()).less(size(left.values()));
            let share = whole.share_of(size(differences.iter())).min(1.0);
            for (((at, model), all), group) in slots.iter().zip(differences) {
                if all.all_requests() == 0 && group.saved != Dollars::ZERO {
                    let (at, model, saved) = (*at, model.clone(), group.saved);
                    records.push(Record { at, model, saved, purpose: Purpose::Fee, ..Record::default() });
                }
                records.extend(as_records(*at, model, &group, share));
            }
        }
        records
    }
}

/// Prices may have changed since a total was kept, and tokens have not. A request without any counts for one.
fn size<'a>(groups: impl Iterator<Item = &'a Group>) -> Tokens {
    groups.map(|group| group.tokens.input() + group.tokens.output + Tokens(group.all_requests() as i64)).sum()
}

fn difference(all: &Group, left: &Group) -> Group {
    Group {
        requests: (all.requests + all.side_calls).saturating_sub(left.requests + left.side_calls),
        pings: all.pings.saturating_sub(left.pings),
        failures: all.failures.saturating_sub(left.failures),
        saved: all.saved - left.saved,
        tokens: all.tokens.zip(left.tokens, Tokens::less),
        spend: all.spend.zip(left.spend, Dollars::less),
        ..all.clone()
    }
}

/// One for each purpose that has requests. The first has all of the money.
fn as_records(at: Timestamp, model: &Arc<str>, group: &Group, share: f64) -> Vec<Record> {
    let counts = [(Purpose::Work, group.requests), (Purpose::Ping, group.pings), (Purpose::Failure, group.failures)];
    let record = |(purpose, count): (Purpose, u64)| {
        let others = ((count as f64 * share).round() as u32).checked_sub(1)?;
        Some(Record { at, purpose, others, model: model.clone(), ..Record::default() })
    };
    let mut records = Vec::from_iter(counts.into_iter().filter_map(record));
    if let Some(first) = records.first_mut() {
        first.usage = Usage { counts: group.tokens.zip(group.tokens, |tokens, _| tokens * share), ..Usage::default() };
        (first.spend, first.saved, first.is_guessed) = (group.spend.times(share), group.saved * share, group.guessed);
    }
    records
}
