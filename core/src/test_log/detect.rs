//! Tells logs from other output. A miss costs some savings, while a false alarm cuts text that the agent asked to read.

use super::line::{Kind, Line};

/// The last lines hold the verdict, so together they weigh half as much as all that comes before them.
const END: usize = 40;

/// Whether output is a test, build or install log. Unless the command `builds`, the lines alone decide. Source code,
/// diffs, search hits, listings, tables, JSON and prose are not logs.
pub fn is_log(builds: bool, lines: &[Line]) -> bool {
    let end = lines.len().saturating_sub(END);
    let (mut total, mut routine, mut reports, mut totals, mut foreign) = (0, 0, 0, 0, 0);
    let (mut failures, mut has_verdict, mut counts_failures, mut has_diff) = (0, false, false, false);
    for (at, line) in lines.iter().enumerate() {
        let weight = if at < end { 1 } else { (end / (2 * END)).max(1) };
        has_verdict |= line.exits && line.kind == Kind::Failure;
        has_diff |= line.text.starts_with("diff --git");
        total += weight;
        match line.kind {
            _ if is_foreign(line) => foreign += weight,
            Kind::Pass | Kind::Progress | Kind::Stage => routine += weight,
            _ if line.is_bare_diagnostic() && !builds => {}
            Kind::Failure => {
                (reports, failures) = (reports + weight, failures + 1);
                counts_failures |= at >= end && line.counts;
            }
            Kind::Warning | Kind::Frame => reports += weight,
            Kind::Summary => totals += weight,
            _ => {}
        }
    }
    // A long output with an exit status of failure is a log, however odd its middle.
    let is_job = foreign * 8 < total && routine > 0 && lines.len() > 100 && has_verdict;
    // So are failures that a run sums up, however much source each one quotes.
    let has_failed = failures > 2 && (builds || counts_failures);
    let evidence = routine + reports + totals;
    match builds {
        false if has_diff && !(is_job && lines.iter().any(Line::marks_job)) => false,
        _ if has_failed => true,
        true => {
            reports > 0 && reports * 20 >= foreign || evidence > 0 && evidence * 20 >= total && evidence * 4 >= foreign
        }
        _ if is_job => true,
        _ => evidence >= 5 && evidence >= foreign * 3 && (routine * 6 >= total || evidence * 4 >= total),
    }
}

/// Whether a line reads like code, JSON, a table or Markdown.
fn is_foreign(line: &Line) -> bool {
    const OPENERS: [&str; 12] =
        ["def ", "import ", "return ", "if ", "let ", "const ", "//", "\"", "{", "```", "## ", "- "];
    line.body.ends_with(['{', '}', ';', ',', '\\'])
        || line.text.starts_with('|')
        || OPENERS.iter().any(|opener| line.body.starts_with(opener))
}
