//! Gives the model back the lines that it asks for with `echo trommel:recall ID A-B`.

use std::str::FromStr;
use std::sync::LazyLock;

use foldhash::HashMap;
use regex::{Captures, Regex};

use crate::decision::Decision;
use crate::history::{Form, RecallId, Rewrite, ToolResult};
use crate::output::{Intent, Output, Tools};

const DIRECTIVE: &str = RecallId::DIRECTIVE;
/// More than any model asks for in one call.
const MAX_RANGES: usize = 32;
/// What recalls may add to one request. No model's context holds as much.
const MAX_BYTES: usize = 16 << 20;
const MISSING: &str = "is not in the archive; the call that produced it can be run again";

/// Lines of an original, counted from 1. Both ends are included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lines {
    first: usize,
    last: usize,
}

impl Lines {
    pub const ALL: Self = Self { first: 1, last: usize::MAX };

    /// The lines and the numbers of the first and the last, or why there are none.
    fn of(self, original: &str) -> Result<(String, usize, usize), String> {
        let lines: Vec<_> = original.split('\n').take(self.last).skip(self.first - 1).collect();
        if lines.is_empty() {
            return Err(format!("has only {} lines", original.split('\n').count()));
        }
        Ok((lines.join("\n"), self.first, self.first + lines.len() - 1))
    }

    /// The parts of these lines that come before `other`, and after it.
    fn without(self, other: Self) -> impl Iterator<Item = Self> {
        let before = Self { last: self.last.min(other.first - 1), ..self };
        let after = other.last.checked_add(1).map(|first| Self { first: first.max(self.first), ..self });
        [Some(before), after].into_iter().flatten().filter(|lines| lines.first <= lines.last)
    }
}

impl FromStr for Lines {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (first, last) = text.split_once(['-', '–']).unwrap_or((text, text));
        let last = if last.trim().is_empty() { Ok(usize::MAX) } else { last.trim().parse() };
        match (first.trim().parse::<usize>(), last) {
            (Ok(first), Ok(last)) if first.max(1) <= last => Ok(Self { first: first.max(1), last }),
            _ => Err(format!("{text:?} is not a range of lines, such as 120-180")),
        }
    }
}

/// The archive cannot be read just now.
pub struct Unreadable;

/// Answers the recalls of one request, so that none of them returns a line that another has.
#[derive(Default)]
pub struct Recalls {
    given: HashMap<String, Vec<Lines>>,
    bytes: usize,
}

impl Recalls {
    /// Appends to a result the lines that its call asked for. `None` if it asked for none.
    pub async fn answer(
        &mut self,
        result: &ToolResult,
        intent: &Intent,
        tools: &Tools,
        original_of: impl AsyncFn(&RecallId) -> Result<Option<String>, Unreadable>,
    ) -> Option<Rewrite> {
        let output = Output::unwrap(result.decode()?, tools);
        let wanted = directives(intent.directives.as_deref()?, &output.text());
        let mut texts: Vec<String> = output.bodies().map(str::to_owned).collect();
        let appended = texts.last_mut()?;
        for asked in wanted.chunk_by(|a, b| a.0 == b.0) {
            let id = &asked[0].0;
            let original = match id.parse() {
                Ok(id) => original_of(&id).await,
                Err(_) => Ok(None),
            };
            let sections = match original {
                Ok(Some(original)) => self.sections(id, &original, asked.iter().map(|(_, lines)| *lines)),
                Ok(None) => vec![format!("[{id} {MISSING}]")],
                Err(Unreadable) => vec![format!("[{id} cannot be read from the archive just now]")],
            };
            for section in sections {
                appended.push_str(if appended.ends_with('\n') { "" } else { "\n" });
                appended.push_str(&section);
            }
        }
        let recalled = wanted.into_iter().find_map(|(id, _)| id.parse().ok());
        let sent = texts.join("\n");
        let parts = output.rewrap(texts);
        parts.iter().any(Option::is_some).then(|| Rewrite {
            form: Form::new(Decision::Recall, parts, recalled),
            original: output.text(),
            sent,
            label: intent.label.clone(),
            reason: "the model asked for these lines".to_owned(),
        })
    }

    fn sections(&mut self, id: &str, original: &str, asked: impl Iterator<Item = Lines>) -> Vec<String> {
        let (given, mut sections) = (self.given.entry(id.to_owned()).or_default(), Vec::new());
        for lines in asked {
            let less = |left: Vec<Lines>, given: &Lines| left.iter().flat_map(|left| left.without(*given)).collect();
            for left in given.iter().fold(vec![lines], less) {
                match left.of(original) {
                    Ok((text, ..)) if self.bytes + text.len() > MAX_BYTES => {
                        sections.push(format!("[{id}: one step can recall at most {} MiB]", MAX_BYTES >> 20));
                        return sections;
                    }
                    Ok((text, first, last)) => {
                        self.bytes += text.len();
                        given.push(left);
                        sections.push(format!("[lines {first}-{last} of {id}]\n{text}"));
                    }
                    Err(why) if left == lines => sections.push(format!("[{id} {why}]")),
                    Err(_) => {}
                }
            }
        }
        if sections.is_empty() {
            sections.push(format!("[those lines of {id} are given above]"));
        }
        sections
    }
}

/// What the command asks for, as far as the output shows that it ran: a refusal quotes a directive, but not at the
/// start of a line.
fn directives(command: &str, output: &str) -> Vec<(String, Lines)> {
    // PowerShell echoes each word on a line of its own.
    static SPREAD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&format!(r"(?m)^{DIRECTIVE}\r?\n[0-9A-Za-z]+(\r?\n[0-9]+-[0-9]*)*")).expect("a valid pattern")
    });
    let output = SPREAD.replace_all(output, |found: &Captures<'_>| found[0].replace(['\r', '\n'], " "));
    let echoed =
        output.lines().map(|line| line.trim_matches([' ', '"', '\''])).filter(|line| line.starts_with(DIRECTIVE));
    let mut wanted = Vec::new();
    for directive in echoed.flat_map(|line| line.split(DIRECTIVE).skip(1)).take(MAX_RANGES) {
        let mut words = directive.split([' ', '\t', ',']).filter(|word| !word.is_empty());
        let is_id = |id: &&str| command.contains(id) && id.len() < 64 && id.chars().all(char::is_alphanumeric);
        let Some(id) = words.next().filter(is_id) else { continue };
        let ranges: Vec<Lines> = words.map_while(|word| word.parse().ok()).take(MAX_RANGES).collect();
        for lines in if ranges.is_empty() { vec![Lines::ALL] } else { ranges } {
            let request = (id.to_lowercase(), lines);
            if wanted.len() < MAX_RANGES && !wanted.contains(&request) {
                wanted.push(request);
            }
        }
    }
    wanted
}

/// Lines of what the archive has under `id`, for people and for the MCP tool.
pub fn read(id: &RecallId, original: Option<String>, lines: Lines) -> Result<String, String> {
    let found = original.ok_or_else(|| MISSING.to_owned()).and_then(|original| lines.of(&original));
    found.map(|(text, ..)| text).map_err(|why| format!("{id} {why}"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(300))]

        #[test]
        fn every_line_that_is_asked_for_comes_exactly_once(
            calls in prop::collection::vec(prop::collection::vec((1..40usize, prop::option::of(0..15usize)), 1..6), 1..4),
        ) {
            let original = (1..=30).map(|number| number.to_string()).collect::<Vec<_>>().join("\n");
            let range = |&(first, more): &(usize, Option<usize>)| Lines {
                first,
                last: more.map_or(usize::MAX, |more| first + more),
            };
            let mut recalls = Recalls::default();
            let sections: Vec<_> =
                calls.iter().flat_map(|call| recalls.sections("id", &original, call.iter().map(range))).collect();
            let mut given: Vec<usize> = sections.join("\n").lines().filter_map(|line| line.parse().ok()).collect();
            given.sort_unstable();
            let is_asked =
                |line: &usize| calls.iter().flatten().map(range).any(|lines| (lines.first..=lines.last).contains(line));
            prop_assert_eq!(given, (1..=30).filter(is_asked).collect::<Vec<_>>());
        }
    }

    #[test]
    fn one_request_recalls_a_bounded_amount() {
        let (mut recalls, original) = (Recalls::default(), "x".repeat(7 << 20));
        let sizes = ["a", "b", "c"].map(|id| recalls.sections(id, &original, [Lines::ALL].into_iter())[0].len() >> 20);
        assert_eq!(sizes, [7, 7, 0]);
    }
}
