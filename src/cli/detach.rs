//! `trommel detach`.

use trommel_core::text::printable;
use trommel_core::time::{Timestamp, days};

use super::print;
use crate::agents::{self, Agent};
use crate::attach;
use crate::settings::Sources;

/// Agents delete older conversations.
const DAYS: u32 = 30;
const NAMED: usize = 10;

pub fn run(sources: &Sources, agent: Option<&Agent>) -> anyhow::Result<()> {
    let (report, outcome) = attach::detach(agent, &crate::files::home()?);
    // Detaching has to work without settings or a store.
    report.iter().chain(&outgrown(sources, agent).unwrap_or_default()).for_each(|line| print(line));
    outcome
}

/// An agent compacts by the size that the provider reports, so its own history may not fit once trommel is gone.
fn outgrown(sources: &Sources, agent: Option<&Agent>) -> anyhow::Result<Vec<String>> {
    let Some(store) = sources.store_and_models()?.0 else { return Ok(Vec::new()) };
    let mut rows = store.forgetful(Timestamp::now().minus(days(DAYS)))?;
    rows.retain(|row| {
        row.user_name.is_empty()
            && row.tokens_before > row.tokens_after
            && agent.is_none_or(|it| it.name == row.harness)
    });
    let mut lines = Vec::from_iter(rows.iter().take(NAMED).map(|row| {
        let title = agents::ALL.iter().find(|it| it.name == row.harness).map_or("An agent", |it| it.title);
        let id = if row.session.is_empty() { &row.conversation } else { &row.session };
        let place = if row.project.is_empty() { String::new() } else { format!(" in {}", row.project) };
        printable(&format!(
            "  {title}, {id}{place}: about {} tokens, of which {} were sent",
            row.tokens_before, row.tokens_after
        ))
    }));
    lines.extend((rows.len() > NAMED).then(|| format!("  and {} smaller ones", rows.len() - NAMED)));
    if !lines.is_empty() {
        lines.insert(
            0,
            "These conversations are larger without trommel, and may not fit the model's window:".to_owned(),
        );
        lines.push(
            "To go on with one, first resume it under `trommel run` and have the agent compact it, as with /compact."
                .to_owned(),
        );
    }
    Ok(lines)
}
