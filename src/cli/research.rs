//! `trommel research`.

use std::fmt::Write;
use std::process::ExitCode;

use anyhow::anyhow;
use comfy_table::Table;
use indicatif::ProgressBar;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::print;
use crate::mcp::{self, Question};
use crate::service::Service;

const FUNNEL: [&str; 7] = [
    "search_results",
    "selected_results",
    "documents_fetched",
    "blocks_seen",
    "blocks_selected",
    "tokens_before",
    "tokens_after",
];

#[derive(clap::Args)]
pub struct Arguments {
    /// Your question, in quotes
    query: String,
    /// Quote at most this many pages
    #[arg(long, value_name = "N")]
    max_sources: Option<usize>,
    /// Print at most this many tokens of passages
    #[arg(long, value_name = "N")]
    max_evidence_tokens: Option<usize>,
    /// Choose passages with and without the judge (the model that rates them), and print what each way kept
    #[arg(long)]
    compare: bool,
    /// Print JSON: the tool's result or, with --compare, one under `jev` and one under `baseline`
    #[arg(long)]
    json: bool,
}

pub async fn run(service: &Service, arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { query, max_sources, max_evidence_tokens, compare, json } = arguments;
    let (progress, mut stages) = mpsc::unbounded_channel();
    let spinner = ProgressBar::new_spinner();
    let show = async {
        while let Some(stage) = stages.recv().await {
            spinner.set_message(stage);
        }
    };
    let question = Question { query, max_sources, max_evidence_tokens, mode: None };
    let (findings, ()) = tokio::join!(mcp::research(service, question, compare, progress), show);
    spinner.finish_and_clear();

    let findings = serde_json::to_value(findings.map_err(|problem| anyhow!(problem))?)?;
    let problem = findings[0]["error"]["message"].as_str();
    match (json, problem) {
        (true, _) if compare => print(&format!("{:#}", json!({"jev": findings[0], "baseline": findings[1]}))),
        (true, _) => print(&format!("{:#}", findings[0])),
        (false, Some(problem)) => return Err(anyhow!("{problem}")),
        (false, None) => print(&report(&findings)?),
    }
    Ok(if problem.is_some() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn report(findings: &Value) -> Result<String, std::fmt::Error> {
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    // Pages are not to move the cursor or recolour the terminal.
    let text =
        |value: &Value| value.as_str().unwrap_or_default().replace(|c: char| c.is_control() && !"\n\t".contains(c), "");
    let mut report = String::new();
    for source in list(&findings[0]["sources"]) {
        writeln!(report, "# {}\n{}\n", text(&source["title"]), text(&source["url"]))?;
        for block in list(&source["evidence"]) {
            let heading = Some(text(&block["parent_heading"])).filter(|heading| !heading.is_empty());
            writeln!(
                report,
                "{}{}\n",
                heading.map(|heading| format!("[{heading}]\n")).unwrap_or_default(),
                text(&block["text"])
            )?;
        }
    }
    if let Some(explanation) = findings[0]["explanation"].as_str() {
        writeln!(report, "{explanation}\n")?;
    }
    for note in list(&findings[0]["metadata"]["diagnostics"]) {
        writeln!(report, "{}: {} {}", text(&note["code"]), text(&note["message"]), text(&note["url"]))?;
    }
    let mut table = Table::new();
    let row = |name: &str, cell: &dyn Fn(&Value) -> String| {
        [name.replace('_', " ")]
            .into_iter()
            .chain(list(findings).iter().map(|run| cell(&run["metadata"])))
            .collect::<Vec<_>>()
    };
    table.set_header(row("", &|metadata| text(&metadata["mode"])));
    table.add_rows(FUNNEL.map(|stage| row(stage, &|metadata| metadata[stage].as_u64().unwrap_or(0).to_string())));
    table.add_row(row("milliseconds", &|metadata| metadata["timings"]["total_ms"].to_string()));
    Ok(format!("{report}{table}"))
}
