//! The state of things, for the overview page and for `trommel status`.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};
use trommel_core::decision::{Decision, Mode, Modes};
use trommel_core::time::Timestamp;
use trommel_io::store::{JudgmentSums, Overview, Sums};

use crate::service::Service;

/// For the last `hours`, or for all that the ledger holds. It blocks on the store.
pub fn status(service: &Service, hours: Option<u32>) -> anyhow::Result<Value> {
    let (now, loaded) = (Timestamp::now(), service.settings());
    let since = hours.map_or(Timestamp(0), |hours| now.minus(Duration::from_hours(hours.into())));
    let overview = service.shared.store.overview(since, now)?;

    let latest = overview.judgments.iter().max_by_key(|(_, sums)| sums.last_at.0).map(|(outcome, _)| outcome.as_str());
    let health = if service.shared.judge_state.is_resting() { "resting" } else { latest.unwrap_or("not_asked") };
    let decision = |decision: Decision| {
        let mut row = row("decision", decision, overview.decisions.get(decision.id()).cloned().unwrap_or_default());
        row["mode"] = json!((decision != Decision::Recall).then(|| loaded.policy.modes.of(decision)));
        row
    };
    let judgment = |(outcome, sums): (&String, &JudgmentSums)| {
        row("outcome", outcome, JudgmentSums { milliseconds: sums.milliseconds / sums.count as f64, ..sums.clone() })
    };
    let counts = |key: &str, sums: &BTreeMap<String, Sums>| -> Value {
        sums.iter().map(|(name, sums)| json!({key: name, "count": sums.requests})).collect()
    };
    let explanation = explain(&overview, &loaded.policy.modes);
    Ok(json!({
        "totals": overview.totals,
        "outcomes": counts("outcome", &overview.outcomes),
        "reasons": counts("reason", &overview.reasons),
        "decisions": Value::from_iter(Decision::WITH_MODES.into_iter().chain([Decision::Recall]).map(decision)),
        "models": Value::from_iter(overview.models.iter().map(|(model, sums)| row("model", model, sums))),
        "timeline": Value::from_iter(overview.timeline.iter().map(|(at, sums)| row("at", at, sums))),
        "judgments": Value::from_iter(overview.judgments.iter().map(judgment)),
        "recalls": overview.recalls,
        "records": overview.records,
        "judge": {"name": service.judge_in_use(), "health": health},
        "explanation": explanation.map(|(code, message)| json!({"code": code, "message": message})),
        "version": env!("CARGO_PKG_VERSION"),
    }))
}

/// The fields of `sums`, and one more that says what they are the sums of.
fn row(key: &str, name: impl Serialize, sums: impl Serialize) -> Value {
    let mut row = json!(sums);
    row[key] = json!(name);
    row
}

/// Why nothing is saved, if that is so.
fn explain(overview: &Overview, modes: &Modes) -> Option<(&'static str, &'static str)> {
    let has = |outcome: &str| overview.outcomes.contains_key(outcome);
    let (totals, saved) = (&overview.totals, overview.totals.saved.unwrap_or(0.0));
    Some(if saved > 0.0 {
        return None;
    } else if totals.requests == 0 {
        (
            "no_traffic",
            "No request has arrived for Chat Completions, Messages or Responses. Check the agent's base URL: its \
            settings file can override the shell's.",
        )
    } else if saved < 0.0 {
        ("net_loss", "So far, recalls, cache rewrites and the judge's fees have cost more than the cuts have saved.")
    } else if totals.failures == totals.requests {
        ("upstream_refuses", "Every request failed: the upstream refused it or did not answer.")
    } else if modes.0.values().all(|mode| *mode != Mode::Active) {
        ("not_active", "No decision is active, so requests go as they came.")
    } else if has("shortened") {
        ("upstream_refuses", "Requests were shortened, but the upstream refused them or did not answer.")
    } else if has("nothing_to_cut") {
        ("nothing_to_cut", "Tool output has arrived, but all of it was short, or text that the agent asked to read.")
    } else if has("no_tool_output") {
        ("no_tool_output", "Requests have arrived, but none has held tool output yet.")
    } else {
        (
            "unknown_format",
            "Requests have arrived, but not as Chat Completions, Messages or Responses, so they pass unchanged.",
        )
    })
}
