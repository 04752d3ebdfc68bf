//! Puts together the readings of all sources, and the conversations that filled each window.

use std::collections::BTreeMap;
use std::path::Path;

use trommel_core::billing::{Conversation, Dollars, Record};
use trommel_core::quota::{Quota, Reading, Subscription};
use trommel_core::time::Timestamp;
use trommel_io::store::{self, Store};

use crate::agents::claude;
use crate::quota_readings::remembered;

/// A period's start and end.
type Ends = [Option<Timestamp>; 2];
/// Titles and costs, by the id that the agent gives a conversation.
type Costs = BTreeMap<String, (String, Dollars)>;

/// `data_dir` and `logged` are for a reader who may know of this account's own work. It blocks on the store.
pub fn gather(
    store: Option<&Store>,
    data_dir: Option<&Path>,
    logged: &[Conversation],
    period: Ends,
) -> store::Result<Vec<Quota>> {
    let mut own = data_dir.map(remembered).unwrap_or_default();
    own.extend(logged.iter().flat_map(|conversation| &conversation.quota));
    let mut all = windows(store, own, period, Timestamp::now())?;
    for quota in &mut all {
        let mut costs = logged_costs(if quota.user.is_none() { logged } else { &[] }, &quota.latest);
        // A log and the ledger have the same requests, so the fuller of the two counts.
        for (id, (title, cost)) in store.map(|store| proxied_costs(store, quota)).transpose()?.unwrap_or_default() {
            let known = costs.entry(id).or_default();
            known.1 = Dollars(known.1.0.max(cost.0));
            if known.0.is_empty() {
                known.0 = title;
            }
        }
        quota.share_out(costs.into_iter().map(|(id, (title, cost))| (id, title, cost)));
    }
    Ok(all)
}

/// Without their conversations. The `own` readings go with the requests that name nobody.
pub fn windows(
    store: Option<&Store>,
    own: Vec<Reading>,
    [since, until]: Ends,
    now: Timestamp,
) -> store::Result<Vec<Quota>> {
    let since = since.unwrap_or_default();
    let mut by_person = store.map(|store| store.quota_readings(since)).transpose()?.unwrap_or_default();
    by_person.entry(String::new()).or_default().extend(own);
    let of_person = |(person, mut readings): (String, Vec<Reading>)| {
        readings.retain(|reading| until.is_none_or(|until| reading.hit_at.unwrap_or(reading.observed_at) < until));
        Quota::all(&person, readings, since, now)
    };
    Ok(by_person.into_iter().flat_map(of_person).collect())
}

fn add(costs: &mut Costs, id: &str, title: &str, cost: Dollars) {
    let known = costs.entry(id.to_owned()).or_default();
    known.1 += cost;
    if known.0.is_empty() {
        title.clone_into(&mut known.0);
    }
}

fn logged_costs(logged: &[Conversation], window: &Reading) -> Costs {
    let (mut costs, span) = (Costs::new(), window.start()..window.resets_at);
    for conversation in logged {
        let counts = |record: &&Record| match window.subscription {
            // Claude Code's logs do not say how a request was paid for.
            Subscription::Claude => conversation.agent == claude::AGENT.name && record.model.starts_with("claude"),
            Subscription::Codex => !conversation.quota.is_empty(),
        };
        let title = if conversation.is_subagent { "" } else { &conversation.title };
        let within = conversation.records.iter().filter(|record| span.contains(&record.at));
        if let Some(cost) = within.filter(counts).map(|record| record.spend.total()).reduce(|sum, it| sum + it) {
            add(&mut costs, &conversation.id, title, cost);
        }
    }
    costs
}

fn proxied_costs(store: &Store, Quota { user, latest, .. }: &Quota) -> store::Result<Costs> {
    let mut costs = Costs::new();
    for row in store.window_costs(user.as_deref().unwrap_or_default(), latest)? {
        add(&mut costs, if row.session.is_empty() { &row.conversation } else { &row.session }, &row.title, row.cost);
    }
    Ok(costs)
}
