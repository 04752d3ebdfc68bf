//! Output of no known structure: its ends and its errors stay, and its middle goes.

use crate::output::{Fate, Gap, Kind, Line};
use crate::shortening::{END_LINES, is_error};
use crate::text::start_of;

/// Room for distinct errors and the lines around them, as a multiple of the budget.
const ERRORS_ALLOWANCE: usize = 2;

/// Whether output is source, a diff or a document, however it came to be printed. The agent may quote or obey it.
pub fn is_written_text(lines: &[&str], kind: Kind, searches: bool) -> bool {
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
        || (kind == Kind::Unknown && count(&|line| line.starts_with("## ") || line.starts_with("### ")) >= 2);
    is_diff || (!searches && (is_source || is_document))
}

/// Cuts to about `budget` bytes.
pub fn trim(lines: &mut [Line], budget: usize) {
    let open = |line: &Line| if line.fate == Fate::Keep { line.size() } else { 0 };
    let limit = (budget / lines.iter().filter(|line| !line.text.is_empty()).count().max(1)).max(400);
    lines.iter_mut().for_each(|line| line.limit = limit);

    let mut fates = vec![Fate::Cut(Gap::Bulk); lines.len()];
    let mut give = |fate: Fate, order: &mut dyn Iterator<Item = usize>, mut room: usize| {
        for at in order {
            if matches!(std::mem::replace(&mut fates[at], fate), Fate::Cut(_)) {
                room = room.saturating_sub(open(&lines[at]));
            }
            if room == 0 {
                break;
            }
        }
    };
    give(Fate::Filler(Gap::Bulk), &mut (0..lines.len()), budget * 3 / 5);
    give(Fate::Filler(Gap::Bulk), &mut (0..lines.len()).rev(), budget * 2 / 5);
    give(Fate::Keep, &mut (0..lines.len()).rev().take(END_LINES).chain([0]), usize::MAX);
    let mut seen = foldhash::HashSet::default();
    let errors = (0..lines.len()).filter(|at| is_error(&lines[*at].text) && seen.insert(shape(&lines[*at].text)));
    give(
        Fate::Keep,
        &mut errors.flat_map(|at| at.saturating_sub(1)..lines.len().min(at + 3)),
        ERRORS_ALLOWANCE * budget,
    );

    for (line, fate) in lines.iter_mut().zip(fates).filter(|(line, _)| line.fate == Fate::Keep) {
        line.fate = match fate {
            // One conflict that goes unseen ends up in a commit.
            _ if is_conflict(&line.text) => Fate::Keep,
            Fate::Cut(_) if is_error(&line.text) => Fate::Cut(Gap::Errors),
            _ => fate,
        };
    }
}

fn is_conflict(line: &str) -> bool {
    let starts = ["CONFLICT (", "UU ", "AA ", "DU ", "UD ", "both modified:", "both added:", "deleted by "];
    starts.iter().any(|start| line.trim_start().starts_with(start))
}

/// Equal for lines that differ only in their numbers, so that one recurring error cannot crowd out the others.
fn shape(line: &str) -> String {
    start_of(line, 200).replace(|c: char| c.is_ascii_digit(), "")
}
