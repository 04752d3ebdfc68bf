//! `trommel replay`.

use std::path::PathBuf;

use anyhow::ensure;
use serde_json::Value;
use trommel_io::store::Store;

use super::status::decisions;
use super::{print, start};
use crate::report::words::{count, guessed_prices, money, or_unknown, paragraph, percent};
use crate::report::{self, By, Window, heading, table};
use crate::settings::Sources;
use crate::{admin, logs, replay};

#[derive(clap::Args)]
pub struct Arguments {
    /// Log files or folders [default: where Claude Code, Codex and pi keep their logs]
    paths: Vec<PathBuf>,
    /// Estimate as if every conversation had used this model
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Rate text with the remote model (the judge) that your settings name, which may cost money
    #[arg(long)]
    judge: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(mut sources: Sources, arguments: Arguments) -> anyhow::Result<()> {
    sources.flags.extend((!arguments.judge).then(|| ("judge.type", "local".to_owned())));
    let (loaded, model) = (sources.load()?, arguments.model.as_deref().map(str::trim));
    let models = &loaded.policy.models;
    if let Some(name) = model {
        let advice = || format!("did you mean {}? A models.toml can add it", models.nearest(name).join(" or "));
        ensure!(!models.find("", name).is_guessed(), "no price is known for the model {name:?}; {}", advice());
    }
    let files = logs::find(&arguments.paths)?;
    // The replay reads the files again, and warns of their damage then.
    let (logged, _) = logs::read(&files)?;
    let recorded = report::from_logs(&logged, &loaded.policy, model, &Window::parse(None, None)?, By::Model);
    let scratch = tempfile::tempdir()?;
    let store = Store::open(scratch.path(), &loaded.settings.store)?;
    let result = start(loaded, store, async |service| {
        let estimates = tokio::select! {
            estimates = replay::run(&service, &files, &logged, model) => estimates?,
            // Leaving by the usual way deletes the scratch store, which holds tool output.
            _ = tokio::signal::ctrl_c() => anyhow::bail!("interrupted"),
        };
        service.shared.ledger.flush().await;
        Ok(replay::summary(admin::status(&service, None)?, &recorded, &estimates))
    })?;
    print(&if arguments.json { format!("{result:#}") } else { screen(&result, &recorded.guessed_models) });
    Ok(())
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(0.0)
}

fn screen(result: &Value, guessed: &[String]) -> String {
    let (saved, unrecorded) = (number(&result["totals"]["saved"]), number(&result["unrecorded_dollars"]));
    let bill = number(&result["totals"]["cost"]) + saved;
    let mut sentence = format!(
        "trommel would have {} about {}, which is {} of the {} bill of {}.",
        if saved < 0.0 { "added" } else { "saved" },
        money(saved.abs()),
        percent(saved.abs(), bill),
        if unrecorded > 0.0 { "estimated" } else { "recorded" },
        money(bill)
    );
    let recalls = &result["expected_recalls"];
    let mut notes = vec![format!(
        "This is an estimate for {}, at list prices. A compaction counts as a new conversation. What trommel's changes \
         cost is already subtracted: writing the provider's cache again, and {} ({}), in which the model asks for text \
         that was cut.",
        count(number(&result["conversations"]) as u64, "conversation"),
        count(number(&recalls["count"]).round() as u64, "expected recall"),
        money(number(&recalls["dollars"]))
    )];
    let lasting = number(&result["saved_without_forgetting"]);
    if saved - lasting > 0.0 {
        sentence += &format!(
            " {} of that comes from forgetting old tool output. The newest Claude and GPT models do not allow that, \
             since their reasoning depends on an unchanged history. If you move to one of those, expect about {} ({}).",
            money(saved - lasting),
            money(lasting),
            percent(lasting, bill)
        );
    }
    if unrecorded > 0.0 {
        let dollars = money(unrecorded);
        notes.push(format!("{dollars} of the bill is estimated, without output, for files that record no usage."));
    }
    notes.extend((!guessed.is_empty()).then(|| guessed_prices(guessed)));
    notes.push("`trommel report` shows where the rest of the bill goes, and `trommel run` starts saving.".to_owned());
    let notes: Vec<_> = notes.iter().map(|note| paragraph("", note)).collect();
    format!(
        "{}\n\n{}\n\n{}\n\n{}",
        paragraph("", &sentence),
        decisions(result),
        by_model(result, guessed),
        notes.join("\n")
    )
}

fn by_model(result: &Value, guessed: &[String]) -> String {
    let mut totals = result["totals"].clone();
    totals["model"] = "all".into();
    let rows = result["models"].as_array().into_iter().flatten().chain([&totals]).map(|row| {
        let (model, saved) = (row["model"].as_str().unwrap_or_default(), number(&row["saved"]));
        let (bill, mark) =
            (number(&row["cost"]) + saved, if guessed.iter().any(|name| name == model) { " *" } else { "" });
        let name = format!("{}{mark}", or_unknown(model));
        vec![name, number(&row["requests"]).to_string(), money(bill), money(saved), percent(saved, bill)]
    });
    table(heading(&["By model", "requests", "whole bill", "saved", "share"]).chain(rows), 1..5)
}
