//! Searches and listings: output whose lines start with a path.

use crate::output::{Line, Treatment, folder_of};
use crate::text::start_of;

/// Whether output is a list of paths, as a read tool gives for a directory.
pub fn is_listing(lines: &[&str]) -> bool {
    let is_entry = |line: &&&str| folder_of(line).is_some() || (line.ends_with('/') && !line.contains(' '));
    10 * lines.iter().filter(is_entry).count() > 9 * lines.len()
}

/// Marks the file that each search hit starts with. A listing's paths stay whole, because the model copies them.
pub fn mark_hits(lines: &mut [Line]) {
    for line in lines.iter_mut().filter(|line| line.treatment != Treatment::Protected) {
        line.heading = numbered_hit(&line.text).unwrap_or(0);
    }
    // `path-12-text` cannot be split on its own, as paths hold dashes. It takes the path of a match next to it.
    let pairs = (1..lines.len()).map(|at| (at - 1, at));
    for (known, next) in pairs.clone().chain(pairs.rev().map(|(before, after)| (after, before))) {
        let path = lines[known].path();
        let is_context = |rest: &str| starts_with_number(rest, '-');
        if !path.is_empty() && lines[next].text.strip_prefix(path).is_some_and(is_context) {
            lines[next].heading = path.len();
        }
    }
}

fn starts_with_number(text: &str, separator: char) -> bool {
    let Some(digits) = text.strip_prefix(separator) else { return false };
    let rest = digits.trim_start_matches(|c: char| c.is_ascii_digit());
    rest.len() < digits.len() && rest.starts_with(separator)
}

/// The length of the path in `path:12:text`. The search starts past a drive letter.
fn numbered_hit(text: &str) -> Option<usize> {
    let (end, _) = start_of(text, 300).match_indices(':').find(|(at, _)| *at > 1)?;
    let path = &text[..end];
    let is_path =
        path.contains(['.', '/', '\\']) && !path.starts_with(char::is_whitespace) && !path.ends_with(['/', '\\']);
    (is_path && starts_with_number(&text[end..], ':')).then_some(end)
}
