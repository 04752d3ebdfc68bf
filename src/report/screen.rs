//! A report on one screen.

use comfy_table::{CellAlignment, Table, presets};
use trommel_core::billing::{About, By, Dollars, Group, Grouping, Report, Source, Step, Tokens};
use trommel_core::conversation::server_of;
use trommel_core::experiment::Comparison;
use trommel_core::text::{end_of, printable, start_of};

use super::Window;
use super::words::{number, or_unknown, paragraph, percent};

const BAR_WIDTH: f64 = 25.0;
const NAME_BYTES: usize = 56;
/// Enough to find a log by, and all of an id in the ledger.
const ID_BYTES: usize = 13;
/// How many rows of a list the screen has room for, by default and when that list was asked for.
const ROWS: usize = 5;
const ASKED_ROWS: usize = 31;
const TITLE_BYTES: usize = 32;
const MISSES: usize = 3;
const UNUSED: usize = 10;

/// With `is_grouped`, the groups take the place of the details.
pub fn screen(report: &Report, window: &Window, is_grouped: bool) -> String {
    let mut sections = vec![paragraph("", &report.sentence)];
    if report.whole.all_requests() > 0 {
        sections.extend([spend(report), groups(report, if is_grouped { ASKED_ROWS } else { ROWS })]);
        if !is_grouped {
            sections.extend([
                super::limits::quota(&report.quota),
                prefix(report),
                misses(report, window),
                plan(report),
                remedies(report),
                experiment(report),
            ]);
        }
        let source = match report.source {
            Source::Logs => {
                "This is from your agents' logs, at list prices. On a subscription you do not pay these amounts, but they show what uses up your limits."
            }
            Source::Ledger => "This is from the requests that went through trommel, at list prices.",
            Source::Both => {
                "This is from your agents' logs and the requests that went through trommel, at list prices. A request that is in both counts once."
            }
        };
        let notes = std::iter::once(source).chain(report.notes.iter().map(String::as_str));
        sections.push(notes.map(|note| paragraph("", note)).collect::<Vec<_>>().join("\n"));
    } else {
        sections.extend(report.notes.iter().map(|note| paragraph("", note)));
    }
    sections.retain(|section| !section.is_empty());
    sections.join("\n\n")
}

/// The first row is the heading. The columns in `numbers` are aligned to the right.
pub fn table(rows: impl IntoIterator<Item = Vec<String>>, numbers: std::ops::Range<usize>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    for (number, mut row) in rows.into_iter().enumerate() {
        row[0].insert_str(0, if number == 0 { "" } else { "  " });
        table.add_row(row.iter().map(|cell| printable(cell)));
    }
    for (number, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        column.set_cell_alignment(if numbers.contains(&number) { CellAlignment::Right } else { CellAlignment::Left });
    }
    table.trim_fmt()
}

pub fn heading(names: &[&str]) -> std::iter::Once<Vec<String>> {
    std::iter::once(names.iter().map(|name| (*name).to_owned()).collect())
}

fn name(text: &str) -> String {
    if text.len() > NAME_BYTES { format!("…{}", end_of(text, NAME_BYTES)) } else { or_unknown(text).to_owned() }
}

fn spend(report: &Report) -> String {
    let prefix = match report.prefix.first().filter(|part| part.is_estimate()) {
        Some(estimate) => format!("tools and rules, sent every time (about {} tokens)", estimate.tokens),
        None => "tools and rules, sent with every request".to_owned(),
    };
    let meanings = [
        prefix.as_str(),
        "earlier messages, read again at every step",
        "your words and tool output, the first time",
        "paying again for what the provider's cache lost",
        "replies and reasoning",
        "requests for which these parts are not known",
    ];
    let parts = ["prefix", "history", "new input", "cache misses", "output", "not split"]
        .into_iter()
        .zip(report.whole.spend.parts());
    let parts = parts.zip(meanings).filter(|((_, dollars), _)| *dollars > Dollars::ZERO);
    let rows = parts.map(|((part, dollars), meaning)| {
        let bar = "█".repeat((BAR_WIDTH * dollars.share_of(report.whole.dollars)).round().min(BAR_WIDTH) as usize);
        vec![part.to_owned(), dollars.to_string(), percent(dollars, report.whole.dollars), bar, meaning.to_owned()]
    });
    table(heading(&["Where it went", "cost", "share"]).chain(rows), 1..3)
}

fn groups(report: &Report, most: usize) -> String {
    let (Grouping(first, second), left_out) = (report.by, report.groups.len().saturating_sub(most));
    let shown = report.groups.iter().skip(if first.is_time() { left_out } else { 0 }).take(most);
    let word = |by: By| by.name().replace("user", "person");
    let mut names = Vec::from_iter([format!("By {}", word(first))].into_iter().chain(second.map(word)));
    names
        .extend(["day", "project", "title"].map(str::to_owned).into_iter().filter(|_| report.by.has(By::Conversation)));
    let numbers = names.len()..names.len() + if report.source == Source::Logs { 6 } else { 7 };
    names.extend(["cost", "share", "requests", "input", "output", "misses", "saved"].map(str::to_owned));
    let label = |by, text: &str| {
        if by == By::Conversation { or_unknown(start_of(text, ID_BYTES)).to_owned() } else { name(text) }
    };
    let row = |group: &Group| {
        let mut cells = vec![format!("{}{}", label(first, &group.name), if group.guessed { " *" } else { "" })];
        cells.extend(second.zip(group.second_name.as_ref()).map(|(by, text)| label(by, text)));
        if let Some(About { title, project, day, .. }) = group.conversation.as_deref() {
            let project = project.rsplit(['/', '\\']).next().unwrap_or_default();
            cells.extend([day, start_of(project, TITLE_BYTES), start_of(title, TITLE_BYTES)].map(str::to_owned));
        }
        cells.extend([group.dollars.to_string(), percent(group.dollars, report.whole.dollars), number(group.requests)]);
        cells.extend([group.tokens.input(), group.tokens.output].map(rounded));
        cells.extend([group.spend.misses, group.saved].map(|dollars| dollars.to_string()));
        cells
    };
    let rows = [names].into_iter().chain(shown.map(row)).map(|cells| cells[..numbers.end].to_vec());
    let (table, hidden) = (table(rows, numbers.clone()), if first.is_time() { "earlier" } else { "more" });
    match left_out {
        0 => table,
        _ => format!("{table}\n  and {} {hidden}; --csv lists all", number(left_out as u64)),
    }
}

fn rounded(Tokens(count): Tokens) -> String {
    match count {
        ..10_000 => Tokens(count).to_string(),
        10_000..1_000_000 => format!("{}k", count / 1000),
        1_000_000..1_000_000_000 => format!("{:.1}M", count as f64 / 1e6),
        _ => format!("{:.1}B", count as f64 / 1e9),
    }
}

/// The plan's steps, each with what it saves and what it gives up.
pub fn steps(report: &Report) -> String {
    let step = |(rank, step): (usize, &Step)| {
        let (share, title) = (percent(step.dollars, report.whole.dollars), printable(&step.title));
        format!("  {}. {} ({share})  {title}\n{}", rank + 1, step.dollars, paragraph("     ", &step.gives_up))
    };
    Vec::from_iter(report.plan.steps.iter().enumerate().map(step)).join("\n")
}

fn plan(report: &Report) -> String {
    let line =
        |step: &Step| vec![step.title.clone(), step.dollars.to_string(), percent(step.dollars, report.whole.dollars)];
    let rows =
        heading(&["What `trommel tune` would change", "saves", "share"]).chain(report.plan.steps.iter().map(line));
    if report.plan.steps.is_empty() { String::new() } else { table(rows, 1..3) }
}

fn prefix(report: &Report) -> String {
    if report.prefix.iter().all(|part| part.is_estimate()) {
        return String::new();
    }
    // A server's row stands for its tools.
    let parts = report.prefix.iter().filter(|part| part.kind != "tool" || server_of(&part.name).is_none());
    let rows = parts.clone().filter(|part| !part.is_estimate()).take(ROWS).map(|part| {
        let title = if part.name.is_empty() { part.kind.clone() } else { format!("{} {}", part.kind, part.name) };
        let (share, calls) = (percent(part.dollars, report.whole.dollars), part.calls.map(number).unwrap_or_default());
        vec![name(&title), part.dollars.to_string(), share, part.tokens.to_string(), calls]
    });
    let mut lines =
        vec![table(heading(&["Costliest in the prefix", "cost", "share", "tokens", "calls"]).chain(rows), 1..5)];
    let unused = Vec::from_iter(parts.filter(|part| part.calls == Some(0)));
    if !unused.is_empty() {
        let mut names = Vec::from_iter(unused.iter().take(UNUSED).map(|part| printable(&name(&part.name)).to_string()));
        names.extend((unused.len() > UNUSED).then(|| format!("and {} more", unused.len() - UNUSED)));
        let cost = unused.iter().map(|part| part.dollars).sum::<Dollars>();
        lines.push(paragraph("  ", &format!("Never called ({cost}): {}", names.join(", "))));
    }
    if let Some(rest) = report.prefix.last().filter(|part| part.is_estimate()) {
        lines.push(format!("  {} more went to {}.", rest.dollars, rest.name));
    }
    lines.join("\n")
}

fn misses(report: &Report, window: &Window) -> String {
    if report.misses.is_empty() {
        return String::new();
    }
    let meaning = |cause: &str| match cause {
        "idle" => "a pause outlasted the cache",
        "model" => "the model or its host changed",
        "tools" => "the tools changed",
        "system" => "the system text changed",
        "settings" => "a setting such as thinking changed",
        "history" => "earlier messages changed",
        "compaction" => "a summary replaced the history",
        "trommel" => "trommel forgot old results",
        "provider" => "nothing changed on your side",
        _ => "the log shows no reason",
    };
    let rows = report.misses.iter().map(|misses| {
        let (share, meaning) = (percent(misses.dollars, report.whole.dollars), meaning(misses.cause).to_owned());
        vec![misses.cause.to_owned(), misses.dollars.to_string(), share, number(misses.count), meaning]
    });
    let causes = table(heading(&["Why the cache missed", "cost", "share", "count"]).chain(rows), 1..4);
    let rows = report.dearest_misses.iter().take(MISSES).map(|miss| {
        let conversation = start_of(&miss.conversation, ID_BYTES).to_owned();
        vec![window.minute(miss.at), miss.dollars.to_string(), conversation, miss.detail.clone()]
    });
    format!("{causes}\n\n{}", table(heading(&["Costliest misses", "cost", "conversation"]).chain(rows), 1..2))
}

fn remedies(report: &Report) -> String {
    let mut lines = vec![
        match report.remedies.len() {
            0 => "trommel found no change that would have saved much.",
            1 => "What would have saved the most",
            _ => "What would have saved the most (these overlap, so do not add them up)",
        }
        .to_owned(),
    ];
    for (rank, remedy) in (1..).zip(report.remedies.iter().take(ROWS)) {
        let (dollars, share) = (remedy.dollars.to_string(), percent(remedy.dollars, report.whole.dollars));
        lines.push(format!("  {rank}. {dollars} ({share})  {}", printable(&remedy.title)));
        lines.push(paragraph("     ", &remedy.note));
        lines.push(format!("     > {}", printable(&remedy.command)));
    }
    if report.remedies.len() > ROWS {
        lines.push(format!("  and {} more; --json lists all", report.remedies.len() - ROWS));
    }
    lines.join("\n")
}

fn experiment(report: &Report) -> String {
    let Some(Comparison { sentence, control, treated, measures, .. }) = &report.experiment else {
        return String::new();
    };
    let change = |fraction: Option<f64>| fraction.map(|fraction| format!("{:+.0}%", 100.0 * fraction));
    let rows = measures.iter().map(|measure| {
        let show = |amount| if measure.name == "cost" { Dollars(amount).to_string() } else { format!("{amount:.1}") };
        let [control, treated] = [measure.control, measure.treated].map(|amount| amount.map(show).unwrap_or_default());
        let range = change(measure.low).zip(change(measure.high)).map(|(low, high)| format!("{low} to {high}"));
        vec![measure.name.replace('_', " "), control, treated, range.unwrap_or_default()]
    });
    let sizes = format!("{} conversations without trommel, {} with it.", control.conversations, treated.conversations);
    let table = table(heading(&["For each message", "without", "with", "likely change"]).chain(rows), 1..4);
    format!("{}\n{table}", paragraph("", &format!("The experiment has {sizes} {sentence}")))
}
