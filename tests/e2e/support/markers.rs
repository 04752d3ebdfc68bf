//! Reads a shortened result as a model would. Only [`parse`] knows how markers are worded.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use regex::Regex;

#[derive(Debug, PartialEq)]
pub enum Line<'a> {
    Text(&'a str),
    /// Stands for these lines of the original. A back-reference names the call that shows them.
    Gap {
        lines: RangeInclusive<usize>,
        same_as: Option<&'a str>,
    },
    /// A line without its middle.
    Clipped {
        start: &'a str,
        end: &'a str,
    },
    /// Says how to recall.
    Footer {
        id: &'a str,
        says_source_is_intact: bool,
    },
    /// Stands before recalled lines.
    Recalled,
    /// Answers the recall of an unknown id, and points to running the call again.
    Miss,
}

pub fn parse(line: &str) -> Line<'_> {
    static PATTERNS: LazyLock<[Regex; 6]> = LazyLock::new(|| {
        [
            r"^\[.*trommel:recall (\w{12}).*\]$",
            r"^\[lines \d+-\d+ of \w{12}\]$",
            r"^\[(?:.*output )?lines (\d+)-(\d+)\b.*\]$",
            r"same as in (.*) above",
            r"^(.*)\[… \d+ characters .* …\](.*)$",
            r"^\[\w{12} is not in the archive.*run again\]$",
        ]
        .map(|pattern| Regex::new(pattern).unwrap())
    });
    let [footer, recalled, gap, reference, clipped, miss] = &*PATTERNS;
    if !line.contains('[') {
        Line::Text(line)
    } else if let Some((_, [id])) = footer.captures(line).map(|found| found.extract()) {
        Line::Footer { id, says_source_is_intact: line.contains("intact") }
    } else if recalled.is_match(line) {
        Line::Recalled
    } else if let Some((_, [first, last])) = gap.captures(line).map(|found| found.extract()) {
        let same_as = reference.captures(line).map(|found| found.get(1).unwrap().as_str());
        Line::Gap { lines: first.parse().unwrap()..=last.parse().unwrap(), same_as }
    } else if let Some((_, [start, end])) = clipped.captures(line).map(|found| found.extract()) {
        Line::Clipped { start, end }
    } else if miss.is_match(line) {
        Line::Miss
    } else {
        Line::Text(line)
    }
}

pub fn lines(sent: &str) -> impl Iterator<Item = Line<'_>> {
    sent.split('\n').map(parse)
}

/// The recall id of a result that must have been shortened.
#[track_caller]
pub fn id(sent: &str) -> String {
    let id = lines(sent).find_map(|line| if let Line::Footer { id, .. } = line { Some(id) } else { None });
    id.unwrap_or_else(|| panic!("not shortened: {sent:.300}")).to_owned()
}

/// Each gap's lines, and the call that it refers back to.
pub fn gaps(sent: &str) -> Vec<(RangeInclusive<usize>, Option<&str>)> {
    lines(sent)
        .filter_map(|line| if let Line::Gap { lines, same_as } = line { Some((lines, same_as)) } else { None })
        .collect()
}

/// Checks that `sent` accounts for each line of `original`, in order: as it is, under its path, clipped, or in a gap.
#[track_caller]
pub fn assert_extractive(original: &str, sent: &str) {
    let original: Vec<_> = original.split('\n').collect();
    let (mut next, mut heading) = (0, "");
    for line in lines(sent) {
        let expected = original.get(next).copied().unwrap_or_default();
        let grouped = expected
            .strip_prefix(heading)
            .or_else(|| expected.strip_prefix(heading.strip_suffix(':')?)?.strip_prefix('-'));
        match line {
            Line::Footer { .. } => {}
            Line::Gap { lines, .. } => {
                assert_eq!(*lines.start(), next + 1, "a marker names the wrong lines in:\n{sent}");
                next = *lines.end();
            }
            Line::Clipped { start, end } => {
                assert!(expected.contains(start) && expected.ends_with(end), "line {} is garbled", next + 1);
                next += 1;
            }
            Line::Text(text) if text == expected || Some(text.trim_start_matches(' ')) == grouped => next += 1,
            Line::Text(text) if text.ends_with([':', '/', '\\']) && expected.starts_with(text) => heading = text,
            other => panic!("{other:?} stands where the original has {expected:?}"),
        }
    }
    assert!(original.iter().skip(next).all(|line| line.is_empty()), "the lines after {next} are gone without a marker");
}
