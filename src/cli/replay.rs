//! `trommel replay`.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::ensure;
use trommel_core::billing::Dollars;
use trommel_io::store::Store;

use super::status::decisions;
use super::{print, start};
use crate::replay::{self, Row, Summary};
use crate::report::words::{count, guessed_prices, or_unknown, paragraph, percent};
use crate::report::{heading, table};
use crate::settings::Sources;
use crate::{agents, logs};

#[derive(clap::Args)]
pub struct Arguments {
    /// Log files or folders [default: where your agents keep their logs]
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
    let (files, model) = (logs::find(&arguments.paths, &agents::log_formats())?, model.map(str::to_owned));
    anyhow::ensure!(!files.is_empty(), logs::NO_LOGS);
    let bar = logs::progress("Replaying", &files);
    let scratch = tempfile::tempdir()?;
    let store = Store::open(scratch.path(), &loaded.settings.store)?;
    let summary = start(loaded, store, async |service| {
        let is_stopped = Arc::<AtomicBool>::default();
        let stopper = is_stopped.clone();
        // Leaving by the usual way deletes the scratch store, which holds tool output.
        actix::spawn(async move { stopper.store(tokio::signal::ctrl_c().await.is_ok(), Relaxed) });
        tokio::task::spawn_blocking(move || replay::run(&service, &files, model.as_deref(), &is_stopped, &bar)).await?
    })?;
    print(&if arguments.json { serde_json::to_string_pretty(&summary)? } else { screen(&summary) });
    Ok(())
}

fn screen(summary @ Summary { totals, expected_recalls: recalls, guessed_models: guessed, .. }: &Summary) -> String {
    let (saved, bill, unrecorded) = (totals.saved, totals.cost + totals.saved, summary.unrecorded_dollars);
    let (verb, amount) = if saved < Dollars::ZERO { ("added", -saved) } else { ("saved", saved) };
    let (share, kind) = (percent(amount, bill), if unrecorded > Dollars::ZERO { "estimated" } else { "recorded" });
    let mut sentence =
        format!("trommel would have {verb} about {amount}, which is {share} of the {kind} bill of {bill}.");
    let mut notes = vec![format!(
        "This is an estimate for {}, at list prices. What trommel's changes cost is already subtracted: writing the \
         provider's cache again, and {} ({}), in which the model asks for text that was cut.",
        count(summary.conversations, "conversation"),
        count(recalls.count.ceil() as u64, "expected recall"),
        recalls.dollars
    )];
    if summary.repeated_calls.count > 0.0 {
        notes.push(format!(
            "The row for recall also has {} ({}), which the agent made after output that would have been cut.",
            count(summary.repeated_calls.count as u64, "repeated call"),
            summary.repeated_calls.dollars
        ));
    }
    let lasting = summary.saved_without_forgetting;
    if saved - lasting > bill * 1e-9 {
        sentence += &format!(
            " {} of that comes from forgetting old tool output. The newest Claude and GPT models do not allow that, \
             since their reasoning depends on an unchanged history. If you move to one of those, expect about {lasting} ({}).",
            saved - lasting,
            percent(lasting, bill)
        );
    }
    if unrecorded > Dollars::ZERO {
        notes.push(format!("{unrecorded} of the bill is estimated, without output, for files that record no usage."));
    }
    notes.extend((!guessed.is_empty()).then(|| guessed_prices(guessed)));
    notes.push("`trommel report` shows where the rest of the bill goes, and `trommel run` starts saving.".to_owned());
    let rows = summary.models.iter().chain([totals]).map(|&Row { ref model, requests, saved, cost, .. }| {
        let name = format!("{}{}", or_unknown(model), if guessed.contains(model) { " *" } else { "" });
        vec![name, requests.to_string(), (cost + saved).to_string(), saved.to_string(), percent(saved, cost + saved)]
    });
    let by_model = table(heading(&["By model", "requests", "whole bill", "saved", "share"]).chain(rows), 1..5);
    let notes = Vec::from_iter(notes.iter().map(|note| paragraph("", note))).join("\n");
    [paragraph("", &sentence), decisions(&summary.decisions), by_model, notes].join("\n\n")
}
