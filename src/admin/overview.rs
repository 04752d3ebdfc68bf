//! All that the overview page shows, in one answer, so that no card can be older than another.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use trommel_core::billing::{By, Group, Grouping};
use trommel_core::decision::Decision;
use trommel_core::time::Timestamp;

use crate::report::{History, Scope, Window, report};
use crate::service::Service;
use crate::status::status;

/// It blocks on the store.
pub fn overview(
    service: &Service,
    person: Option<&str>,
    hours: Option<u32>,
    window: Window,
    history: History,
) -> anyhow::Result<Value> {
    let loaded = service.settings();
    let scope = Scope { by: Grouping(By::Project, Some(By::Day)), ..Scope::of(window) };
    let mut report = report(history, &loaded.policy, &scope)?;
    let groups = std::mem::take(&mut report.groups);

    let [spent, latest] = service.shared.store.pings_of_day(Timestamp::now())?;
    let cap = loaded.settings.keep_warm.daily_dollars;
    // The cap holds a ping back before it is passed.
    let is_reached = spent.0 >= cap || (spent + latest).0 > cap;
    let is_admin = person.is_none();
    Ok(json!({
        "status": status(service, person, hours)?,
        "report": report,
        "projects": sums(groups.iter().map(|group| (group.name.as_str(), group))),
        "days": sums(groups.iter().map(|group| (group.second_name.as_deref().unwrap_or_default(), group))),
        "agents": sums(report.agents.iter().map(|(name, group)| (name.as_str(), group))),
        "models": sums(report.models.iter().map(|((name, _), (group, _))| (&**name, group))),
        "pings": {"spent": is_admin.then_some(spent), "cap": cap, "is_reached": is_reached},
        "settings": if is_admin { loaded.describe() } else { json!([]) },
        "followers": Vec::from_iter(Decision::WITH_MODES.into_iter().filter(|it| it.follows_default())),
        "has_own_upstream": loaded.is_set("upstream"),
        "needs_token": !is_admin || loaded.settings.access.protect_proxy,
    }))
}

/// One group for each name, in the order of the names.
fn sums<'a>(groups: impl Iterator<Item = (&'a str, &'a Group)>) -> Vec<Group> {
    let mut all = BTreeMap::new();
    for (name, group) in groups {
        all.entry(name).or_insert_with(|| Group { name: name.to_owned(), ..Group::default() }).absorb(group);
    }
    all.into_values().collect()
}
