//! Output that is too long to go whole: its ends, its errors and its odd lines stay.

use super::{END_LINES, is_error, templates};
use crate::output::{Gap, Intent, Kind, Line, Treatment};
use crate::test_log;
use crate::text::start_of;

/// Room for distinct errors with the lines around them, and again for odd lines, as a multiple of the budget.
const ALLOWANCE: usize = 2;
/// Enough of a line to judge it by. Longer ones are minified code or data.
const LINE_BYTES: usize = 240;

/// Whether output is source, a diff or a document, however it came to be printed. The agent may quote or obey it.
pub fn is_written_text(lines: &[&str], intent: &Intent) -> bool {
    const OPENERS: [&str; 14] = [
        "def ", "class ", "import ", "from ", "return ", "if ", "for ", "fn ", "pub ", "func ", "const ", "let ", "//",
        "# ",
    ];
    let is_code = |line: &str| {
        let line = line.trim_start_matches(|c: char| c.is_ascii_digit() || " \t:|".contains(c)).trim_end();
        let is_data = line.starts_with('"') || line.len() < 4;
        !is_data
            && (line.ends_with([';', '{', '('])
                || line.ends_with("):")
                || OPENERS.iter().any(|word| line.starts_with(word)))
    };
    let count = |test: &dyn Fn(&str) -> bool| lines.iter().filter(|line| test(line)).count();
    let is_diff = count(&|line| line.starts_with("@@ -")) > 0;
    let is_source = 4 * count(&is_code) > count(&|line| line.trim().len() >= 4);
    let is_document = lines[..lines.len().min(5)].iter().any(|line| line.starts_with("# "))
        || (intent.kind == Kind::Unknown && count(&|line| line.starts_with("## ") || line.starts_with("### ")) >= 2);
    is_diff || (!intent.searches() && (is_source || is_document))
}

/// Cuts to about `budget` bytes, besides errors, odd lines and those that are `needed`.
pub fn cut(lines: &mut [Line], budget: usize, needed: &[usize]) {
    let limit = (budget / lines.iter().filter(|line| !line.text.is_empty()).count().max(1)).max(LINE_BYTES);
    lines.iter_mut().for_each(|line| line.limit = line.heading + limit);
    for &at in needed {
        let line = &mut lines[at];
        line.limit = if test_log::is_evidence(&line.text) { usize::MAX } else { line.limit.max(test_log::LINE_BYTES) };
    }

    let mut stays = vec![false; lines.len()];
    let mut keep = |order: &mut dyn Iterator<Item = usize>, mut room: usize| {
        for at in order {
            if !std::mem::replace(&mut stays[at], true) && lines[at].treatment == Treatment::Keep {
                room = room.saturating_sub(lines[at].size() - lines[at].heading);
            }
            if room == 0 {
                break;
            }
        }
    };
    keep(&mut (0..lines.len()), budget * 3 / 5);
    keep(&mut (0..lines.len()).rev(), budget * 2 / 5);
    keep(&mut (0..lines.len()).rev().take(END_LINES), usize::MAX);
    keep(&mut needed.iter().copied(), usize::MAX);
    // One conflict that goes unseen ends up in a commit.
    keep(&mut (0..lines.len()).filter(|at| is_conflict(&lines[*at].text)), usize::MAX);
    // What a search finds is no error of the search.
    let reports_error = |line: &Line| line.heading == 0 && is_error(&line.text);
    let mut seen = foldhash::HashSet::default();
    let errors = (0..lines.len()).filter(|at| reports_error(&lines[*at]) && seen.insert(shape(&lines[*at].text)));
    keep(&mut errors.flat_map(|at| at.saturating_sub(1)..lines.len().min(at + 3)), ALLOWANCE * budget);
    let repeated = templates::followed(lines.iter().map(|line| if line.heading > 0 { "" } else { &line.text }));
    let odd: Vec<_> = (0..lines.len()).filter(|at| repeated[*at].is_none()).collect();
    if odd.len() < lines.len() / 4 {
        keep(&mut odd.into_iter(), ALLOWANCE * budget);
    }

    for (line, _) in lines.iter_mut().zip(stays).filter(|(_, stays)| !stays) {
        line.omit(match line.heading {
            1.. => Gap::Hits,
            _ if reports_error(line) => Gap::Errors,
            _ if line.folder().is_some() => Gap::Paths,
            _ => Gap::Rows,
        });
    }
}

/// Whether a line says that a build tool fetches something, as it may at length before it answers.
pub fn is_download(line: &str) -> bool {
    line.trim_start_matches("[INFO]").trim_start().starts_with("Download") && line.contains("://")
}

fn is_conflict(line: &str) -> bool {
    let starts = ["CONFLICT (", "UU ", "AA ", "DU ", "UD ", "both modified:", "both added:", "deleted by "];
    starts.iter().any(|start| line.trim_start().starts_with(start))
}

/// Equal for lines that differ only in their numbers, so that one recurring error cannot crowd out the others.
fn shape(line: &str) -> String {
    start_of(line, 200).replace(|c: char| c.is_ascii_digit(), "")
}
