//! Totals outlive the requests that they sum. This finds what they hold beyond the records that are left.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Conversation, Dollars, Group, Purpose, Record, Tokens, Usage};
use crate::models::plain_name;
use crate::time::Timestamp;

const DAY: i64 = 86_400_000;
const HOUR: i64 = 3_600_000;
/// Every time zone's midnight falls on one.
const QUARTER_HOUR: i64 = HOUR / 4;
/// Less than this is left over from rounding.
const LEAST_DOLLARS: f64 = 1e-9;

/// Sums by day in UTC, and within it by quarter of an hour, agent and model.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Vec<(Slot, Group)>", into = "Vec<(Slot, Group)>")]
pub struct Totals {
    days: BTreeMap<i64, Day>,
    /// The ledger's go by whole hours, know no agents, and have the last word on what was saved.
    is_ledgers: bool,
}

type Slot = (Timestamp, Arc<str>, Arc<str>);
type Day = BTreeMap<Slot, Group>;

impl Totals {
    pub fn of_ledger() -> Self {
        Self { is_ledgers: true, ..Self::default() }
    }

    pub fn at(&mut self, at: Timestamp, agent: Arc<str>, model: Arc<str>) -> &mut Group {
        let (span, agent) = (self.span(), if self.is_ledgers { Arc::default() } else { agent });
        self.days.entry(at.0 / DAY).or_default().entry((Timestamp(at.0 / span * span), agent, model)).or_default()
    }

    fn span(&self) -> i64 {
        if self.is_ledgers { HOUR } else { QUARTER_HOUR }
    }

    fn slots(&self) -> impl Iterator<Item = (&Slot, &Group)> {
        self.days.values().flatten()
    }

    fn get(&self, slot: &Slot) -> Option<&Group> {
        self.days.get(&(slot.0.0 / DAY))?.get(slot)
    }

    pub fn add(&mut self, conversation: &Conversation) {
        let agent = Arc::<str>::from(&*conversation.agent);
        conversation
            .records
            .iter()
            .for_each(|record| self.at(record.at, agent.clone(), record.model.clone()).add(record));
    }

    /// Takes out the days that a stretch of time touches.
    pub fn take_days(&mut self, since: Option<Timestamp>, until: Option<Timestamp>) -> Self {
        let [first, last] = [since.map_or(0, |at| at.0), until.map_or(i64::MAX, |at| at.0 - 1)].map(|at| at / DAY);
        let mut days = self.days.split_off(&first);
        self.days.append(&mut days.split_off(&(last + 1)));
        Self { days, ..*self }
    }

    /// Takes the days of `other` in place of its own.
    pub fn replace_days(&mut self, other: Self) {
        self.days.extend(other.days);
    }

    /// Records for what these totals have and `left` lacks, by agent. A ledger dates a request by its start and a log by
    /// its end, and they may spell its model differently. So what `left` has too much of nearby makes up for a lack.
    pub fn beyond(&self, left: &Self) -> Vec<Conversation> {
        let mut alike = Self { days: BTreeMap::new(), ..*self };
        left.slots().for_each(|((at, agent, model), group)| alike.at(*at, agent.clone(), model.clone()).absorb(group));
        let (none, mut surplus) = (Group::default(), BTreeMap::<_, Tokens>::new());
        for (slot @ (at, _, model), group) in alike.slots() {
            *surplus.entry((at.0, plain_name(model))).or_default() +=
                size(&difference(group, self.get(slot).unwrap_or(&none)));
        }
        let mut records = BTreeMap::<&str, Vec<Record>>::new();
        for (slot @ (at, agent, model), all) in self.slots() {
            let left = alike.get(slot).unwrap_or(&none);
            let mut group = difference(all, left);
            let mut lacking = size(&group);
            for near in [0, self.span(), -self.span()] {
                if let Some(spare) = surplus.get_mut(&(at.0 + near, plain_name(model))) {
                    (lacking, *spare) = (lacking.less(*spare), spare.less(lacking));
                }
            }
            if !self.is_ledgers && left.saved != Dollars::ZERO {
                group.saved = Dollars::ZERO;
            }
            records.entry(agent).or_default().extend(as_records(*at, model, &group, lacking.share_of(size(&group))));
        }
        let of_agent =
            |(agent, records): (&str, _)| Conversation { agent: agent.to_owned(), records, ..Conversation::default() };
        records.into_iter().map(of_agent).collect()
    }
}

impl From<Vec<(Slot, Group)>> for Totals {
    fn from(slots: Vec<(Slot, Group)>) -> Self {
        let mut totals = Self::default();
        slots.into_iter().for_each(|((at, agent, model), group)| *totals.at(at, agent, model) = group);
        totals
    }
}

impl From<Totals> for Vec<(Slot, Group)> {
    fn from(totals: Totals) -> Self {
        totals.days.into_values().flatten().collect()
    }
}

/// Prices may have changed since a total was kept, and tokens have not. A request without any counts for one.
fn size(group: &Group) -> Tokens {
    group.tokens.input() + group.tokens.output + Tokens(group.all_requests() as i64)
}

fn difference(all: &Group, left: &Group) -> Group {
    // The ledger's totals count side calls as requests.
    let side_calls = all.side_calls.saturating_sub(left.side_calls);
    Group {
        requests: (all.requests + all.side_calls).saturating_sub(left.requests + left.side_calls + side_calls),
        side_calls,
        pings: all.pings.saturating_sub(left.pings),
        failures: all.failures.saturating_sub(left.failures),
        saved: all.saved - left.saved,
        tokens: all.tokens.zip(left.tokens, Tokens::less),
        spend: all.spend.zip(left.spend, Dollars::less),
        ..all.clone()
    }
}

/// One for each purpose that has requests. The first has all of the money. No log has failures or savings, so those
/// are not scaled to `share`.
fn as_records(at: Timestamp, model: &Arc<str>, group: &Group, share: f64) -> Vec<Record> {
    let scaled = |count: u64| (count as f64 * share).round() as u32;
    let record = |(purpose, count): (Purpose, u32)| {
        Some(Record { at, purpose, others: count.checked_sub(1)?, model: model.clone(), ..Record::default() })
    };
    let counts = [
        (Purpose::Work, scaled(group.requests)),
        (Purpose::Side, scaled(group.side_calls)),
        (Purpose::Ping, scaled(group.pings)),
        (Purpose::Failure, group.failures as u32),
        (Purpose::Fee, u32::from(group.saved.0.abs() > LEAST_DOLLARS)),
    ];
    let mut records = Vec::from_iter(counts.into_iter().filter_map(record));
    if let Some(first) = records.first_mut() {
        first.usage = Usage { counts: group.tokens.zip(group.tokens, |tokens, _| tokens * share), ..Usage::default() };
        (first.spend, first.saved, first.is_guessed) = (group.spend.times(share), group.saved, group.guessed);
    }
    records
}
