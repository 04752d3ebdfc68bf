//! Says what a stretch of omitted lines held, in counts and whole paths.

use foldhash::HashMap;

use super::{Gap, Line};

/// A longer list of paths is no easier to scan than the lines themselves.
const MAX_PATHS_BYTES: usize = 1500;

pub fn of(omitted: &[Line]) -> String {
    let lines = || omitted.iter().filter(|line| !line.text.trim().is_empty());
    let describe = |(unit, count): (&str, usize)| {
        let alike = lines().filter(|line| line.gap().is_some_and(|gap| gap.unit() == unit));
        let room = (alike.clone().map(Line::size).sum::<usize>() / 5).min(MAX_PATHS_BYTES);
        let places = match alike.clone().next().and_then(Line::gap) {
            Some(Gap::Hits) => places(alike.map(Line::path), "file", room),
            Some(Gap::Paths) => places(alike.filter_map(Line::folder), "folder", room),
            _ => String::new(),
        };
        let unit = if count == 1 { format!("{unit} ").replacen("s ", " ", 1) } else { unit.to_owned() };
        format!("{count} {}{places}", unit.trim_end())
    };
    let parts: Vec<_> = counted(lines().filter_map(Line::gap).map(Gap::unit)).into_iter().map(describe).collect();
    if parts.is_empty() { format!("{} blank lines", omitted.len()) } else { parts.join(", ") }
}

/// Such as ` in 3 files: src/a.rs (12), src/b.rs (2) and 1 more`.
fn places<'a>(paths: impl Iterator<Item = &'a str>, noun: &str, mut room: usize) -> String {
    let counts = counted(paths);
    let entries = counts.iter().map(|(path, count)| format!("{path} ({count})"));
    let listed: Vec<_> =
        entries.take_while(|entry| room.checked_sub(entry.len() + 2).map(|left| room = left).is_some()).collect();
    let total = format!(" in {} {noun}{}", counts.len(), if counts.len() == 1 { "" } else { "s" });
    match counts.len() - listed.len() {
        _ if listed.is_empty() => total,
        0 => format!("{total}: {}", listed.join(", ")),
        more => format!("{total}: {} and {more} more", listed.join(", ")),
    }
}

/// Each distinct item and its count, in the order in which they first occur.
fn counted<'a>(items: impl Iterator<Item = &'a str>) -> Vec<(&'a str, usize)> {
    let (mut counts, mut places) = (Vec::new(), HashMap::default());
    for item in items {
        let place = *places.entry(item).or_insert_with(|| {
            counts.push((item, 0));
            counts.len() - 1
        });
        counts[place].1 += 1;
    }
    counts
}

/// The folder in a line that is one path.
pub fn folder_of(text: &str) -> Option<&str> {
    let text = text.trim_end_matches('\r');
    let is_path = text.len() < 300 && !text.contains([' ', '\t']) && text.rfind(':').is_none_or(|colon| colon == 1);
    text.trim_end_matches(['/', '\\']).rfind(['/', '\\']).filter(|_| is_path).map(|slash| &text[..=slash])
}
