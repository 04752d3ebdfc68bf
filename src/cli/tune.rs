//! `trommel tune`.

use std::io::{IsTerminal, Write};

use trommel_core::billing::Report;
use trommel_core::text::printable;

use super::print;
use crate::report::words::{paragraph, percent};
use crate::report::{self, Scope, Window};
use crate::settings::Sources;
use crate::tune::{self, Changes};

#[derive(clap::Args)]
pub struct Arguments {
    /// Apply the plan without asking
    #[arg(long, short)]
    yes: bool,
    /// Put back the settings that it has changed
    #[arg(long, conflicts_with_all = ["yes", "since", "json"])]
    undo: bool,
    /// Judge by the work since this month, date or span
    #[arg(long, value_name = "WHEN", default_value = "30d")]
    since: String,
    /// Print the plan as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(sources: &Sources, arguments: Arguments) -> anyhow::Result<()> {
    let loaded = sources.load()?;
    if arguments.undo {
        let names = tune::undo(&loaded)?;
        print(&if names.is_empty() {
            "There is nothing to undo.".to_owned()
        } else {
            format!("Restored {}. Restart your agents.", names.join(", "))
        });
        return Ok(());
    }
    let scope = Scope::of(Window::parse(Some(&arguments.since), None)?);
    let history = super::report::history(&Default::default(), &loaded, &scope.window)?;
    let report = report::report(history, &loaded.policy, &scope)?;
    let changes = Changes::of(&report.plan, &crate::files::home()?)?;
    if arguments.json {
        print(&serde_json::to_string_pretty(&report.plan)?);
        return if arguments.yes && !changes.is_empty() { changes.apply(&loaded) } else { Ok(()) };
    }
    print(&describe(&report, &scope.window, &changes));
    if changes.is_empty() {
        return Ok(());
    }
    if !(arguments.yes || agrees()?) {
        print("Nothing was changed. `trommel tune --yes` applies it.");
        return Ok(());
    }
    // The files may have changed while the question stood.
    Changes::of(&report.plan, &crate::files::home()?)?.apply(&loaded)?;
    print("Applied. Restart your agents. `trommel tune --undo` puts everything back.");
    Ok(())
}

fn describe(report: &Report, window: &Window, changes: &Changes) -> String {
    let (plan, bill, period) = (&report.plan, report.whole.dollars, window.in_words());
    if report.whole.requests == 0 {
        return format!(
            "There is no work{period} to judge by. An earlier `--since`, such as a month of the report, looks further back."
        );
    } else if plan.steps.is_empty() {
        return format!("No setting would have saved much of the {bill} that you spent{period}.");
    }
    let saving = format!("{} ({})", plan.dollars, percent(plan.dollars, bill));
    let lead =
        format!("Your work{period} cost {bill} at list prices. Together, these steps would have saved about {saving}.");
    let mut lines = vec![paragraph("", &lead), String::new(), report::steps(report), String::new()];
    for (file, settings) in &changes.files {
        lines.push(format!("In {}:", file.display()));
        lines.extend(settings.iter().map(|(key, value)| printable(&format!("  {} = {value}", key.join(".")))));
    }
    lines.extend((!changes.modes.is_empty()).then(|| "In trommel's settings:".to_owned()));
    lines.extend(changes.modes.iter().map(|key| format!("  {key} = \"active\"")));
    for agent in &changes.to_attach {
        let (title, program) = (agent.title, agent.program);
        let how = match agent.attach {
            Some(_) => format!("run `trommel service install` and `trommel attach {program}`"),
            None => format!("start it with `trommel run -- {program}`"),
        };
        lines.push(paragraph("", &format!("To send {title} through trommel, {how}.")));
    }
    lines.extend(changes.is_empty().then(|| "No setting is left to change.".to_owned()));
    lines.join("\n")
}

/// An answer may be piped in too. Without one, it is no.
fn agrees() -> anyhow::Result<bool> {
    let mut answer = String::new();
    write!(std::io::stdout(), "Apply these settings? [y/N] ").and_then(|()| std::io::stdout().flush())?;
    std::io::stdin().read_line(&mut answer)?;
    if !std::io::stdin().is_terminal() {
        print("");
    }
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}
