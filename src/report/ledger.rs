//! The ledger, as a source of billed records.

use std::collections::BTreeMap;

use trommel_core::billing::{By, Conversation, Dollars, PrefixPart, Record, Report, Slots, Source};
use trommel_core::conversation::Role;
use trommel_core::time::Timestamp;
use trommel_io::store::{DecisionSums, Period, RequestRow, Store};

use super::Window;

/// The rows of one conversation.
pub fn conversation(rows: &[RequestRow]) -> Conversation {
    // A side call is booked to the conversation, under a role of its own.
    let Some(last) = rows.iter().rfind(|row| row.role != Role::Side.name()).or(rows.last()) else {
        return Conversation::default();
    };
    Conversation {
        id: last.conversation.clone(),
        agent: last.harness.clone(),
        project: last.project.clone(),
        person: last.user_name.clone(),
        host: last.host.clone(),
        is_subagent: last.role == Role::Subagent.name(),
        records: rows.iter().map(Record::from).collect(),
    }
}

/// Gives `take` every conversation of the days that the window touches, and then what the totals have beyond those:
/// requests that were refused, deleted or have expired.
pub(super) fn each_conversation(
    store: &Store,
    window: &Window,
    by: By,
    mut take: impl FnMut(&Conversation),
) -> anyhow::Result<()> {
    let days = Period::whole_days(window.since, window.until);
    let people = if by == By::User { store.people(days)? } else { Vec::new() };
    let mut left = BTreeMap::from_iter(people.into_iter().chain([String::new()]).map(|name| (name, Slots::default())));
    store.each_conversation(days, |rows| {
        let conversation = conversation(rows);
        let is_for = |(name, _): &(&String, &mut Slots)| name.is_empty() || **name == conversation.person;
        left.iter_mut().filter(is_for).for_each(|(_, slots)| slots.add(&conversation));
        take(&conversation);
    })?;
    // Everyone's totals come last, when each person's part of them is accounted for.
    while let Some((person, slots)) = left.pop_last() {
        let totals = if person.is_empty() { store.slots(days)? } else { store.seen_by(Some(&person)).slots(days)? };
        let rest = Conversation { person, records: totals.beyond(&slots), ..Conversation::default() };
        left.get_mut("").into_iter().for_each(|everyone| everyone.add(&rest));
        take(&rest);
    }
    Ok(())
}

/// Adds what only the ledger knows, and returns each decision's sums.
pub(super) fn complete(
    report: &mut Report,
    store: &Store,
    window: &Window,
) -> anyhow::Result<BTreeMap<String, DecisionSums>> {
    let period = Period::new(window.since.unwrap_or_default(), window.until, Timestamp::now());
    (report.source, report.experiment, report.prefix) =
        (Source::Ledger, store.experiment(period)?, store.prefix_parts(period)?);
    // The parts are kept by whole days.
    let is_own = |part: &&PrefixPart| part.kind != "server";
    let share =
        report.whole.spend.prefix.share_of(report.prefix.iter().filter(is_own).map(|it| it.dollars).sum::<Dollars>());
    report.prefix.iter_mut().for_each(|part| part.dollars = part.dollars * share.min(1.0));
    Ok(store.decision_sums(period)?)
}
