//! The ledger, as a source of billed records.

use std::collections::BTreeMap;

use trommel_core::billing::{Conversation, Dollars, PrefixPart, Record, Report};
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
        id: if last.session.is_empty() { &last.conversation } else { &last.session }.clone(),
        agent: last.harness.clone(),
        project: last.project.clone(),
        person: last.user_name.clone(),
        host: last.host.clone(),
        is_subagent: last.role == Role::Subagent.name(),
        records: rows.iter().map(Record::from).collect(),
    }
}

/// Adds what only the ledger knows, and returns each decision's sums.
pub(super) fn complete(
    report: &mut Report,
    store: &Store,
    window: &Window,
) -> anyhow::Result<BTreeMap<String, DecisionSums>> {
    let period = Period::new(window.since.unwrap_or_default(), window.until, Timestamp::now());
    report.experiment = store.experiment(period)?;
    let mut parts = store.prefix_parts(period)?;
    // The parts are kept by whole days.
    let is_own = |part: &&PrefixPart| part.kind != "server";
    let share = report.whole.spend.prefix.share_of(parts.iter().filter(is_own).map(|it| it.dollars).sum::<Dollars>());
    parts.iter_mut().for_each(|part| part.dollars = part.dollars * share.min(1.0));
    if !parts.is_empty() {
        report.prefix = parts;
    }
    Ok(store.decision_sums(period)?)
}
