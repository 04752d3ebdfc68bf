//! `trommel replay`.

use std::path::PathBuf;

use comfy_table::{CellAlignment, Table};
use serde_json::{Value, json};
use trommel_actors::ledger::dollars;
use trommel_io::store::Store;

use super::status::decisions;
use super::{print, start};
use crate::settings::Sources;
use crate::{admin, replay};

#[derive(clap::Args)]
pub struct Arguments {
    /// Log files or folders [default: where Claude Code, Codex and pi keep their logs]
    paths: Vec<PathBuf>,
    /// Price every conversation as this model
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Ask the configured judge, which may cost money, and not the local one
    #[arg(long)]
    judge: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(mut sources: Sources, arguments: Arguments) -> anyhow::Result<()> {
    sources.flags.extend((!arguments.judge).then(|| ("judge.type", "local".to_owned())));
    let (loaded, files) = (sources.load()?, replay::find(&arguments.paths)?);
    let scratch = tempfile::tempdir()?;
    let store = Store::open(scratch.path(), &loaded.settings.store)?;
    let result = start(loaded, store, async |service| {
        let conversations = tokio::select! {
            conversations = replay::run(&service, &files, arguments.model.as_deref()) => conversations?,
            // Leaving by the usual way deletes the scratch store, which holds tool output.
            _ = tokio::signal::ctrl_c() => anyhow::bail!("interrupted"),
        };
        service.shared.ledger.flush().await;
        let status = admin::status(&service, None)?;
        Ok(
            json!({"conversations": conversations, "totals": status["totals"], "decisions": status["decisions"], "models": status["models"]}),
        )
    })?;
    print(&if arguments.json { format!("{result:#}") } else { report(&result) });
    Ok(())
}

fn report(result: &Value) -> String {
    let mut table = Table::new();
    table.set_header(["model", "requests", "fewer tokens", "input bill", "saving", "share"]);
    let mut totals = result["totals"].clone();
    totals["model"] = "all".into();
    for row in result["models"].as_array().into_iter().flatten().chain([&totals]) {
        let number = |name: &str| row[name].as_f64().unwrap_or(0.0);
        let percent =
            |part: f64, whole: f64| if whole > 0.0 { format!("{:.1}%", 100.0 * part / whole) } else { "-".to_owned() };
        let bill = number("cost") + number("saved");
        table.add_row([
            row["model"].as_str().unwrap_or_default().to_owned(),
            number("requests").to_string(),
            percent(number("tokens_before") - number("tokens_after"), number("tokens_before")),
            dollars(bill),
            dollars(number("saved")),
            percent(number("saved"), bill),
        ]);
    }
    table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    format!(
        "{}\n{table}\n{} conversations. These are estimates at list prices, net of cache rewrites. The recorded models saw everything and\n\
         never had to recall, so a real saving is somewhat lower.",
        decisions(result),
        result["conversations"],
    )
}
