//! The state of things, for the overview page and for `trommel status`.

use std::time::Duration;

use serde_json::{Value, json};
use trommel_core::decision::{Decision, Mode, Modes};
use trommel_core::time::Timestamp;

use crate::service::Service;

/// For the last `hours`, or for all that the ledger holds. It blocks on the store.
pub fn status(service: &Service, hours: Option<u32>) -> anyhow::Result<Value> {
    let (now, loaded) = (Timestamp::now(), service.settings());
    let since = hours.map_or(Timestamp(0), |hours| now.minus(Duration::from_hours(hours.into())));
    let mut status = service.shared.store.overview(since, now)?;

    let rows = |name: &str| status[name].as_array().cloned().unwrap_or_default();
    let judgments = rows("judgments");
    let latest = judgments.iter().max_by_key(|row| row["last_at"].as_i64()).and_then(|row| row["outcome"].as_str());
    let health = if service.shared.judge_state.is_resting() { "resting" } else { latest.unwrap_or("not_asked") };
    let decisions = rows("decisions");
    let decision = |decision: Decision| {
        let mode = (decision != Decision::Recall).then(|| loaded.policy.modes.of(decision));
        let mut row = json!({"decision": decision, "mode": mode, "applied": 0, "observed": 0, "observed_tokens": 0, "tokens": 0, "saved": 0.0});
        let known = decisions.iter().filter(|row| row["decision"] == decision.id()).filter_map(Value::as_object);
        known.flatten().for_each(|(name, value)| row[name] = value.clone());
        row
    };
    let explanation =
        explain(&status, &loaded.policy.modes).map(|(code, message)| json!({"code": code, "message": message}));
    status["decisions"] = Decision::WITH_MODES.into_iter().chain([Decision::Recall]).map(decision).collect();
    status["judge"] = json!({"name": service.judge_in_use(), "health": health});
    status["explanation"] = explanation.into();
    status["version"] = env!("CARGO_PKG_VERSION").into();
    Ok(status)
}

/// Why nothing is saved, if that is so.
fn explain(status: &Value, modes: &Modes) -> Option<(&'static str, &'static str)> {
    let has = |outcome: &str| {
        status["outcomes"].as_array().is_some_and(|rows| rows.iter().any(|row| row["outcome"] == outcome))
    };
    let saved = status["totals"]["saved"].as_f64().unwrap_or(0.0);
    Some(if saved > 0.0 {
        return None;
    } else if status["totals"]["requests"] == 0 {
        (
            "no_traffic",
            "No request has arrived for Chat Completions, Messages or Responses. Check the agent's base URL: its \
            settings file can override the shell's.",
        )
    } else if saved < 0.0 {
        ("net_loss", "So far, recalls, cache rewrites and the judge's fees have cost more than the cuts have saved.")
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
