//! One list of the ledger's conversations and of those that only a log has.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Value, json};
use trommel_io::store::{ListedConversation, Listing};

use super::logged::Logged;
use crate::report::Projects;

/// `all` are the ledger's, the latest first.
pub fn page(
    mut all: Vec<ListedConversation>,
    logged: &BTreeMap<String, Logged>,
    mut projects: Projects,
    listing: &Listing,
) -> Value {
    // An agent's id leads to the latest main conversation that has it.
    let (mut sessions, mut named) = (HashSet::new(), HashSet::new());
    for own in all.iter().filter(|own| own.role.as_deref() == Some("main") && !own.totals.session.is_empty()) {
        named.extend(sessions.insert(own.totals.session.clone()).then(|| own.conversation.clone()));
    }
    let unproxied = logged.iter().filter(|(id, own)| !own.is_proxied && !sessions.contains(*id));
    all.extend(unproxied.map(|(id, own)| own.summary(id)));
    // Each gets the project under which the report has it.
    for own in &mut all {
        let folder = logged.get(&own.totals.session).map(|logged| &logged.project).or(own.project.as_ref());
        own.project = folder.map(|folder| projects.of(folder));
    }
    let row = |own: ListedConversation| {
        let mut row = json!(own);
        row["id"] = json!(if named.contains(&own.conversation) { &own.totals.session } else { &own.conversation });
        row["only_logged"] = logged.contains_key(&own.conversation).into();
        row
    };
    listing.page(all).into_iter().map(row).collect()
}
