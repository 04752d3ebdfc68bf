//! A report's groups, for a spreadsheet.

use trommel_core::billing::{Group, Report};
use trommel_core::text::printable;

pub fn csv(report: &Report) -> String {
    let row = |group: &Group| {
        let amounts = [group.dollars, group.saved].into_iter().chain(group.spend.parts());
        let amounts: Vec<_> = amounts.map(|dollars| format!("{:.6}", dollars.0)).collect();
        format!("{},{},{},{}\n", cell(&group.name), group.requests, amounts.join(","), group.guessed)
    };
    let header = "name,requests,dollars,saved,prefix,history,new_input,misses,output,unsplit,guessed\n";
    std::iter::once(header.to_owned()).chain(report.groups.iter().map(row)).collect()
}

/// Spreadsheets run a cell that starts like a formula, even in quotes, unless an apostrophe comes first.
fn cell(text: &str) -> String {
    let text = printable(text);
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) { "'" } else { "" };
    match text.contains([',', ';', '"']) {
        true => format!("\"{guard}{}\"", text.replace('"', "\"\"")),
        false => format!("{guard}{text}"),
    }
}
