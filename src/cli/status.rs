//! `trommel status`.

use comfy_table::{CellAlignment, Table};
use serde_json::Value;
use trommel_actors::ledger::dollars;
use trommel_core::models::HOW_TO_SET_A_PRICE;

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(0.0)
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or("-").to_owned()
}

pub fn decisions(status: &Value) -> Table {
    let mut table = Table::new();
    table.set_header(["decision", "mode", "applied", "observed", "tokens removed", "net saving", "would save"]);
    for row in status["decisions"].as_array().into_iter().flatten() {
        let counts = ["applied", "observed", "tokens"].map(|name| row[name].to_string());
        table.add_row(
            [text(&row["decision"]), text(&row["mode"])]
                .into_iter()
                .chain(counts)
                .chain(["saved", "would_save"].map(|name| dollars(number(&row[name])))),
        );
    }
    table.column_iter_mut().skip(2).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table
}

pub fn report(status: &Value) -> String {
    let (totals, records) = (&status["totals"], &status["records"]);
    let cache = match number(&totals["input_tokens"]) {
        0.0 => "not reported".to_owned(),
        input => format!("{:.0}% of input", 100.0 * number(&totals["cached_tokens"]) / input),
    };
    let mut lines = vec![
        format!(
            "Judge       {}, {}",
            text(&status["judge"]["name"]),
            text(&status["judge"]["health"]).replace('_', " ")
        ),
        format!(
            "Records     {} requests, {} journal entries, {} originals",
            totals["requests"], records["journal_entries"], records["originals"]
        ),
        format!("Cache hits  {cache}"),
        format!(
            "Net saving  {} beside a bill of {} (estimates)",
            dollars(number(&totals["saved"])),
            dollars(number(&totals["cost"]))
        ),
        decisions(status).to_string(),
    ];
    for (model, kinds) in status["recalls"].as_object().into_iter().flatten() {
        let rate = |(kind, count): (&String, &Value)| format!("{kind} {} of {}", count["recalls"], count["cuts"]);
        let rates: Vec<_> = kinds.as_object().into_iter().flatten().map(rate).collect();
        lines.push(format!("Cuts that {model} fetched again: {}", rates.join(", ")));
    }
    for row in status["models"].as_array().into_iter().flatten().filter(|row| number(&row["guessed_cost"]) > 0.0) {
        let (model, guessed) = (text(&row["model"]), dollars(number(&row["guessed_cost"])));
        lines.push(format!("The price of {model:?} is a guess ({guessed} of the bill). {HOW_TO_SET_A_PRICE}"));
    }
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
