//! Tells logs from other output. A miss costs some savings, while a false alarm cuts text that the agent asked to read.

use super::line::{Kind, Line, is_diagnostic};

/// Whether output is a test, build or install log. Unless the command `builds`, the lines alone decide. Source code,
/// diffs, search hits, listings, tables, JSON and prose are not logs.
pub fn is_log(builds: bool, lines: &[&str]) -> bool {
    // The end holds the verdict. An odd stride avoids falling in step with output that alternates.
    let (start, end) = lines.split_at(lines.len().saturating_sub(40));
    let sample = start.iter().step_by((start.len() / 80) | 1).chain(end);
    let (mut total, mut routine, mut reports, mut totals, mut foreign) = (0, 0, 0, 0, 0);
    let mut has_verdict = false;
    for text in sample {
        let line = Line::read(text);
        has_verdict |= line.exits && line.kind == Kind::Failure;
        total += usize::from(line.kind != Kind::Blank);
        match line.kind {
            Kind::Blank => {}
            _ if text.starts_with("diff --git") && !builds => return false,
            _ if is_foreign(&line, text) => foreign += 1,
            Kind::Pass | Kind::Progress | Kind::Step => routine += 1,
            Kind::Failure if is_diagnostic(line.body) && !line.body.contains("error") && !builds => {}
            Kind::Failure | Kind::Warning | Kind::Frame => reports += 1,
            Kind::Summary => totals += 1,
            _ => {}
        }
    }
    // A long output that ends in an exit status of failure is a log, however odd its middle.
    let is_job = foreign * 8 < total && routine > 0 && lines.len() > 100 && has_verdict;
    let evidence = routine + reports + totals;
    match builds {
        true => {
            reports > 0 && reports * 20 >= foreign || evidence > 0 && evidence * 20 >= total && evidence * 4 >= foreign
        }
        _ if is_job => true,
        _ => evidence >= 5 && evidence >= foreign * 3 && (routine * 6 >= total || evidence * 4 >= total),
    }
}

/// Whether a line reads like code, JSON, a table or Markdown.
fn is_foreign(line: &Line, text: &str) -> bool {
    const OPENERS: [&str; 12] =
        ["def ", "import ", "return ", "if ", "let ", "const ", "//", "\"", "{", "```", "## ", "- "];
    line.body.ends_with(['{', '}', ';', ',', '\\'])
        || text.starts_with('|')
        || OPENERS.iter().any(|opener| line.body.starts_with(opener))
}
