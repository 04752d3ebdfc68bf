//! The ledger, as a source of billed records.

use std::collections::BTreeMap;

use trommel_core::billing::{Conversation, Dollars, PrefixPart, PrefixSums, Record, Report};
use trommel_core::conversation::{Cause, Role, server_of};
use trommel_core::time::Timestamp;
use trommel_io::store::{DecisionSums, Listing, Period, RequestRow, Store};

use super::Window;

/// A smaller share of an amount is left over from rounding.
const ROUNDING: f64 = 1e-6;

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
        records: rows.iter().map(record).collect(),
        ..Conversation::default()
    }
}

fn record(row: &RequestRow) -> Record {
    let record = Record::from(row);
    let is_rewritten = record.miss.as_ref().is_some_and(|miss| miss.cause == Cause::Compaction);
    Record { follows_compaction: record.follows_compaction || is_rewritten, ..record }
}

/// Adds what only the ledger knows, and returns each decision's sums.
pub(super) fn complete(
    report: &mut Report,
    store: &Store,
    window: &Window,
) -> anyhow::Result<BTreeMap<String, DecisionSums>> {
    let period = Period::new(window.since.unwrap_or_default(), window.until, Timestamp::now());
    report.experiment = store.experiment(period)?;
    let parts = store.prefix_parts(period)?;
    if parts.iter().any(|part| part.calls == Some(0)) {
        find_agents(report, store)?;
    }
    // The parts are kept by whole days, and they are those of the requests that the logs' own parts leave out.
    let listed = parts.iter().filter(|part| part.kind != "server").map(|part| part.dollars).sum::<Dollars>();
    let share = report.whole.spend.prefix.less(report.logged_prefix).share_of(listed).min(1.0);
    let mut sums = PrefixSums::default();
    for part in std::mem::take(&mut report.prefix) {
        let dollars = if part.is_estimate() { part.dollars - listed * share } else { part.dollars };
        if !part.is_estimate() || dollars > part.dollars * ROUNDING {
            sums.add(PrefixPart { dollars, ..part });
        }
    }
    parts
        .into_iter()
        .filter(|_| share > ROUNDING)
        .for_each(|part| sums.add(PrefixPart { dollars: part.dollars * share, ..part }));
    report.prefix = sums.finish();
    Ok(store.decision_sums(period)?)
}

/// The ledger's sums by tool name no agents, but the last requests of the latest conversations do.
fn find_agents(report: &mut Report, store: &Store) -> anyhow::Result<()> {
    for listed in store.conversations(&Listing::default())? {
        let Some((agent, snapshot)) = listed.harness.zip(store.last_snapshot(&listed.conversation)?) else { continue };
        for name in snapshot.digest.tools.iter().map(|tool| server_of(&tool.name).unwrap_or(&tool.name)) {
            report.offered_by.entry(name.to_owned()).or_default().insert(agent.clone());
        }
    }
    Ok(())
}
