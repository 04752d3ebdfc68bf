//! Searches and listings: output whose lines start with a path.

use std::ops::Range;

use crate::output::{Fate, Gap, Line, is_foreign};
use crate::text::start_of;

/// Enough of a match to judge it by. Longer lines are minified code or data.
const HIT_BYTES: usize = 160;

/// Whether output is a list of paths, as a read tool gives for a directory.
pub fn is_listing(lines: &[&str]) -> bool {
    let is_entry = |line: &&&str| directory(line).is_some() || (line.ends_with('/') && !line.contains(' '));
    10 * lines.iter().filter(is_entry).count() > 9 * lines.len()
}

/// Marks the file that each search hit starts with. A listing's paths stay whole, because the model copies them.
pub fn find(lines: &mut [Line]) {
    for line in lines.iter_mut().filter(|line| line.fate != Fate::Pinned) {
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

/// The length of the path in `path:text`. The search starts past a drive letter.
fn hit(text: &str) -> Option<usize> {
    let (end, _) = start_of(text, 300).match_indices(':').find(|(at, _)| *at > 1)?;
    let path = &text[..end];
    let is_path =
        path.contains(['.', '/', '\\']) && !path.starts_with(char::is_whitespace) && !path.ends_with(['/', '\\']);
    is_path.then_some(end)
}

fn numbered_hit(text: &str) -> Option<usize> {
    hit(text).filter(|end| starts_with_number(&text[*end..], ':'))
}

/// The length of the directory in a line that is one path.
fn directory(text: &str) -> Option<usize> {
    let text = text.trim_end_matches('\r');
    let is_path = text.len() < 300 && !text.contains([' ', '\t']) && text.rfind(':').is_none_or(|colon| colon == 1);
    text.trim_end_matches(['/', '\\']).rfind(['/', '\\']).filter(|_| is_path).map(|slash| slash + 1)
}

/// Cuts to about `budget` bytes, so that as many files as possible keep their first lines.
pub fn trim(lines: &mut [Line], budget: usize, gap: Gap) {
    // The last line may be a total.
    let end = lines.iter().rposition(|line| !line.text.trim().is_empty() && line.fate != Fate::Pinned).unwrap_or(0);
    for line in lines.iter_mut() {
        line.limit = line.heading + HIT_BYTES;
    }
    let mut groups = groups(&lines[..end]);
    groups.sort_by_key(|group| is_foreign(&lines[group.start].text));

    let fits =
        |quota: &usize| groups.iter().map(|group| within(&lines[group.clone()], *quota).1).sum::<usize>() <= budget;
    let quotas = std::iter::successors(Some(budget), |quota| Some(quota * 4 / 5).filter(|quota| *quota > HIT_BYTES));
    let quota = quotas.into_iter().find(fits).unwrap_or(HIT_BYTES);
    let mut spent = 0;
    for group in groups {
        let (mut kept, cost) = within(&lines[group.clone()], quota);
        spent += cost;
        if spent > budget + Line::MARKER_BYTES && spent > cost {
            kept = 0;
        }
        // The last line may be a bare match, which needs its file's name above it.
        let names_last_line = group.end == end && lines[group.start].text.trim_end().ends_with(':');
        let (kept, cut) = lines[group].split_at_mut(kept.max(names_last_line.into()));
        // A listing's first entries show its layout, and trading them for others led to more recalls.
        kept.iter_mut().skip(names_last_line.into()).filter(|_| gap == Gap::Hits).for_each(|line| line.fill(gap));
        cut.iter_mut().for_each(|line| line.cut(gap));
    }
}

/// Runs of lines about one file or directory. Titles and the tool's own complaints are in none, and so stay.
fn groups(lines: &[Line]) -> Vec<Range<usize>> {
    let mut groups: Vec<Range<usize>> = Vec::new();
    let (mut current, mut titles) = (None, 0);
    for (at, line) in lines.iter().enumerate() {
        let path = if line.heading > 0 {
            Some(line.path())
        } else {
            hit(&line.text).or_else(|| directory(&line.text)).map(|end| &line.text[..end])
        };
        if line.heading == 0 && titles < 20 && is_title_or_complaint(&line.text) {
            titles += 1;
            continue;
        }
        match groups.last_mut() {
            Some(group) if group.end == at && (path.is_none() || path == current) => group.end += 1,
            _ => groups.push(at..at + 1),
        }
        current = path.or(current);
    }
    groups
}

fn is_title_or_complaint(text: &str) -> bool {
    ["==", "---", "## ", "Found ", "grep: ", "rg: ", "find: ", "ls: ", "fatal: "]
        .iter()
        .any(|start| text.starts_with(start))
}

/// How many of a group's lines fit in `quota` bytes, at least one, and what the group then costs.
fn within(group: &[Line], quota: usize) -> (usize, usize) {
    let mut cost = 0;
    for (count, line) in group.iter().enumerate().filter(|(_, line)| line.gap().is_none()) {
        let size = line.size() - line.heading;
        if count > usize::from(group[0].text.trim_end().ends_with(':')) && cost + size > quota {
            return (count, cost + group[0].heading + Line::MARKER_BYTES);
        }
        cost += size;
    }
    (group.len(), cost + group[0].heading)
}
