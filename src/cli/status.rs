//! `trommel status`.

use serde_json::Value;
use trommel_actors::ledger::dollars;
use trommel_core::models::HOW_TO_SET_A_PRICE;

use crate::report::words::{self, count, paragraph, percent};
use crate::report::{heading, table};

const LEGEND: &str = "A decision is one way of saving. In the mode `observe` it changes nothing and counts what it would \
    save, and `trommel mode DECISION active` turns it on. The judge is the small model that rates which text matters.";

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(0.0)
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or("-").to_owned()
}

pub fn decisions(status: &Value) -> String {
    let rows = status["decisions"].as_array().into_iter().flatten().map(|row| {
        let names = ["decision", "title", "mode"].map(|name| text(&row[name]));
        let counts = ["applied", "tokens"].map(|name| words::number(number(&row[name]) as u64));
        let amounts = ["saved", "would_save"].map(|name| dollars(number(&row[name])));
        names.into_iter().chain(counts).chain(amounts).collect()
    });
    let names = ["Decision", "what it does", "mode", "times", "tokens cut", "saved", "would save"];
    table(heading(&names).chain(rows), 3..names.len())
}

pub fn report(status: &Value) -> String {
    let (totals, judge) = (&status["totals"], &status["judge"]);
    let (saved, cost) = (number(&totals["saved"]), number(&totals["cost"]));
    let share = match cost {
        0.0 => String::new(),
        _ => format!(", which is {} of what the bill would have been", percent(saved, cost + saved)),
    };
    let cache = match number(&totals["input_tokens"]) {
        0.0 => "the provider has reported no token counts".to_owned(),
        input => {
            format!("{} of the input came from the provider's cache", percent(number(&totals["cached_tokens"]), input))
        }
    };
    let counted = |value: &Value, noun| count(number(value) as u64, noun);
    let mut lines = vec![
        format!("Net saving  {}{share}", dollars(saved)),
        format!(
            "Bill        {} for {}, estimated at list prices",
            dollars(cost),
            counted(&totals["requests"], "request")
        ),
        format!("Cache       {cache}"),
        format!("Archive     {} of shortened text", counted(&status["records"]["originals"], "original")),
        format!("Judge       {}, {}", text(&judge["name"]), text(&judge["health"]).replace('_', " ")),
        format!("\n{}\n", decisions(status)),
        paragraph("", LEGEND),
    ];
    for (model, kinds) in status["recalls"].as_object().into_iter().flatten() {
        let rate = |(kind, count): (&String, &Value)| format!("{kind} {} of {}", count["recalls"], count["cuts"]);
        let rates: Vec<_> = kinds.as_object().into_iter().flatten().map(rate).collect();
        lines.push(format!("Shortened output that {model} asked to see again: {}", rates.join(", ")));
    }
    for row in status["models"].as_array().into_iter().flatten().filter(|row| number(&row["guessed_cost"]) > 0.0) {
        let (model, guessed) = (text(&row["model"]), dollars(number(&row["guessed_cost"])));
        lines.push(format!("The price of {model:?} is a guess ({guessed} of the bill). {HOW_TO_SET_A_PRICE}"));
    }
    lines.extend(status["held_back"].as_array().into_iter().flatten().map(|held| text(&held["message"])));
    for row in status["not_understood"].as_array().into_iter().flatten() {
        lines.push(format!("Passed on without being understood: {} × {}", row["count"], text(&row["kind"])));
    }
    let failed = status["reasons"].as_array().into_iter().flatten().filter(|row| number(&row["failures"]) > 0.0);
    let mut explanation = status["explanation"]["message"].as_str();
    for row in failed {
        lines.push(format!("{} of {} requests failed. {}", row["failures"], totals["requests"], text(&row["message"])));
        explanation = explanation.filter(|message| row["message"] != *message);
    }
    lines.extend(explanation.map(str::to_owned));
    lines.join("\n")
}
