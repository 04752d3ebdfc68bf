//! Sets a replay's savings against the recorded bill.

use serde_json::{Value, json};
use trommel_core::decision::Decision;

use super::estimates::{Estimates, Recalls};
use crate::report::Report;

/// `status` is that of the replay's ledger, and `recorded` is grouped by model. In each row of the result, `saved` is
/// net of expected recalls, and `cost` is what would have been left of the bill.
pub fn summary(mut status: Value, recorded: &Report, estimates: &Estimates) -> Value {
    let number = |value: &Value| value.as_f64().unwrap_or(0.0);
    let settle = |row: &mut Value, bill: f64, recalls: f64| {
        let saved = number(&row["saved"]) - recalls;
        (row["saved"], row["cost"]) = (saved.into(), (bill - saved).into());
    };
    for row in status["models"].as_array_mut().into_iter().flatten() {
        let model = row["model"].as_str().unwrap_or_default();
        let bill = recorded.groups.iter().find(|group| group.name == model).map_or(0.0, |group| group.dollars)
            + estimates.unrecorded.get(model).unwrap_or(&0.0);
        let recalls = estimates.recalls.get(model).map_or(0.0, |recalls| recalls.dollars);
        settle(row, bill, recalls);
    }
    let mut recalls = Recalls::default();
    for own in estimates.recalls.values() {
        (recalls.count, recalls.dollars) = (recalls.count + own.count, recalls.dollars + own.dollars);
    }
    let unrecorded = estimates.unrecorded.values().fold(0.0, |sum, dollars| sum + dollars);
    settle(&mut status["totals"], recorded.dollars + unrecorded, recalls.dollars);
    let mut forgetting = -estimates.forgetting_recalls;
    for row in status["decisions"].as_array_mut().into_iter().flatten() {
        if row["decision"] == Decision::Recall.id() {
            row["saved"] = (number(&row["saved"]) - recalls.dollars).into();
        } else if row["decision"] == Decision::Forgetting.id() {
            forgetting += number(&row["saved"]);
        }
    }
    json!({
        "conversations": estimates.conversations,
        "totals": status["totals"],
        "decisions": status["decisions"],
        "models": status["models"],
        "recorded": {"requests": recorded.requests, "dollars": recorded.dollars, "tokens": recorded.tokens},
        "unrecorded_dollars": unrecorded,
        "expected_recalls": recalls,
        "saved_without_forgetting": number(&status["totals"]["saved"]) - forgetting,
        "guessed_models": recorded.guessed_models,
    })
}
