//! A report's groups, for a spreadsheet.

use trommel_core::billing::{By, Counts, Group, Report};
use trommel_core::text::printable;

pub fn csv(report: &Report) -> String {
    let row = |group: &Group| {
        let amounts = [group.dollars, group.saved].into_iter().chain(group.spend.parts());
        let amounts: Vec<_> = amounts.map(|dollars| format!("{:.6}", dollars.0)).collect();
        let Counts { new, written, cached, output, .. } = group.tokens;
        let about = group.conversation.iter().flat_map(|it| [&it.title, &it.project, &it.agent, &it.day]);
        let texts = String::from_iter(group.second_name.iter().chain(about).map(|text| format!(",{}", cell(text))));
        let (name, amounts, tokens) =
            (cell(&group.name), amounts.join(","), [new, written, cached, output].map(|it| it.0.to_string()).join(","));
        format!("{name},{},{amounts},{},{tokens}{texts}\n", group.requests, group.guessed)
    };
    let header = format!(
        "name,requests,dollars,saved,prefix,history,new_input,misses,output,unsplit,guessed,\
         input_tokens,cache_write_tokens,cache_read_tokens,output_tokens{}{}\n",
        report.by.1.map_or("", |_| ",second_name"),
        if report.by.has(By::Conversation) { ",title,project,agent,day" } else { "" },
    );
    std::iter::once(header).chain(report.groups.iter().map(row)).collect()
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
