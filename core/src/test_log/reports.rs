//! The lines that no fold or cut may take: what each distinct failure says, and how each step ends.
//!
//! A failure's report runs from its line to the next failure, or to where routine output resumes. Two failures are the
//! same only if their whole reports are, since runners open hundreds of reports with the same words.

use std::ops::Range;
use std::sync::LazyLock;

use foldhash::{HashMap, HashSet};
use regex::Regex;

use super::frames::Project;
use super::line::{Kind, Line, is_chatter};
use crate::text::start_of;

/// How many lines after a failure's are its message, and how many if they are indented.
const MESSAGE: (usize, usize) = (3, 12);
/// Some runners print the message first, and others the test's name.
const LEAD_IN: usize = 2;
/// One failure can take this many lines that each read as a failure, with only one of them its own.
const PARTS: usize = 8;
/// After this many lines that tell nothing, a report is over.
const SILENCE: usize = 300;
/// A longer stretch that differs from report to report is a listing, of which the ends stay.
const VALUE_LINES: usize = 8;
/// How many lines after a run's totals are taken for its closing report.
const CLOSING: usize = 40;
/// A verdict, and perhaps a rule or a link beside it.
const LAST_WORDS: usize = 3;
/// A stretch of this many routine lines is a piece of work, and the lines after it say how it went.
const WORK: usize = 20;

struct Patterns {
    expectation: Regex,
    value: Regex,
    totals: Regex,
    verdict: Regex,
}

static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| {
    let pattern = |source: &str| Regex::new(source).expect("a valid pattern");
    Patterns {
        expectation: pattern(
            r"(?i-u)^(expected|want(ed)?)\b|\b(expected|want(ed)?)( ?[:=]|\b[ -~]*\b(got|but|actual)\b)",
        ),
        value: pattern(r"^[-+] *[^-+ ]|(?i-u:\b(expected|received|actual|got|want(ed)?|but was)\b|^(left|right):)"),
        verdict: pattern(r"(?i-u)^[ -9;-~]{0,30}\b(verdict|gate|result|outcome|decision|conclusion)\b[ -9;-~]{0,20}: "),
        totals: pattern(r"(?i-u)pass|fail|test|example|spec|check|scenario"),
    }
});

pub(super) struct Reports<'a> {
    lines: &'a [Line<'a>],
    project: &'a Project,
    stays: Vec<bool>,
}

impl<'a> Reports<'a> {
    /// The positions of the lines that have to stay.
    pub fn needed(lines: &'a [Line<'a>], project: &'a Project, housekeeping: &[bool]) -> Vec<usize> {
        let mut reports = Self { lines, project, stays: vec![false; lines.len()] };
        let mut start = 0;
        for end in (0..lines.len()).filter(|&at| lines[at].kind == Kind::Stage || lines[at].exits).chain([lines.len()])
        {
            reports.keep_ending(std::mem::replace(&mut start, end + 1)..end);
        }
        reports.keep_conclusions();
        // Of a CI system's own work, only what went wrong matters.
        reports.stays.iter_mut().zip(housekeeping).for_each(|(stays, is_chore)| *stays &= !is_chore);
        reports.keep_failures(housekeeping);
        (0..lines.len()).filter(|&at| reports.stays[at]).collect()
    }

    fn is_routine(&self, at: usize) -> bool {
        self.lines.get(at).is_some_and(|line| line.is_routine() && !is_value(line))
    }

    /// Whether a line is a frame, or the source that Python prints beneath one.
    fn is_frame(&self, at: usize) -> bool {
        let is_above = |above: &Line| {
            above.kind == Kind::Frame && above.body.starts_with("File") && above.indent < self.lines[at].indent
        };
        self.lines[at].kind == Kind::Frame || self.lines[at.saturating_sub(2)..at].iter().any(is_above)
    }

    fn keep(&mut self, lines: impl IntoIterator<Item = usize>) {
        lines.into_iter().for_each(|at| self.stays[at] = true);
    }

    fn keep_failures(&mut self, housekeeping: &[bool]) {
        let lines = self.lines;
        let opens = |line: &Line| {
            line.kind == Kind::Failure || !line.is_routine() && PATTERNS.expectation.is_match(start_of(line.body, 400))
        };
        let starts: Vec<_> = (0..lines.len()).filter(|&at| opens(&lines[at])).collect();
        let report = |(&start, next): (&usize, usize)| {
            let ends = |&at: &usize| {
                (lines[start].exits || housekeeping[start]) && lines[at].indent <= lines[start].indent
                    || lines[at].kind == Kind::Stage
                    || self.is_routine(at) && self.is_routine(at + 1)
            };
            start..(start + 1..next).find(ends).unwrap_or(next)
        };
        let reports: Vec<_> =
            starts.iter().zip(starts.iter().copied().skip(1).chain([lines.len()])).map(report).collect();

        let (mut copies, mut siblings) = (HashMap::<&str, usize>::default(), HashMap::<u64, usize>::default());
        reports.iter().cloned().flatten().for_each(|at| *copies.entry(lines[at].body).or_default() += 1);
        starts.iter().for_each(|&at| *siblings.entry(lines[at].shape).or_default() += 1);
        let mut seen = HashSet::default();
        let is_new = |report: &Range<usize>| {
            let text = self.lead_in(report.start).chain(report.clone()).filter(|at| !self.is_routine(*at));
            seen.insert(text.map(|at| lines[at].body).collect::<Vec<_>>())
        };
        let are_new: Vec<_> = reports.iter().map(is_new).collect();

        // The first lines of the parts that have followed the last new one.
        let (mut parts, mut said) = (Vec::new(), HashSet::default());
        for (nth, report) in reports.iter().enumerate() {
            let first = lines[report.start].body;
            if are_new[nth] || nth > 0 && reports[nth - 1].end < report.start {
                parts.clear();
            }
            if are_new[nth] || (1..PARTS).contains(&parts.len()) && !parts.contains(&first) {
                parts.push(first);
                self.keep_report(report.clone(), &mut said);
                // Among failures of one form, what is not in all of them is what tells them apart.
                let count = siblings[&lines[report.start].shape];
                if count > 2 {
                    self.keep_differences(report.clone(), |line| copies[line.body] < count);
                }
            }
        }
    }

    fn lead_in(&self, start: usize) -> impl Iterator<Item = usize> + use<'a> {
        let lines = self.lines;
        let is_text = move |at: &usize| {
            !lines[*at].is_routine() && lines[*at].kind != Kind::Frame && lines[*at].body != lines[start].body
        };
        (start.saturating_sub(LEAD_IN)..start).rev().take_while(is_text)
    }

    /// Keeps a failure's message, the values that it compares and its places. What others have `said` needs no repeating.
    fn keep_report(&mut self, report: Range<usize>, said: &mut HashSet<&'a str>) {
        self.keep(self.lead_in(report.start).chain([report.start]));
        let (mut last, mut places) = (report.start, 0);
        for (nth, at) in report.skip(1).enumerate() {
            let line = &self.lines[at];
            if at > last + SILENCE {
                break;
            }
            let is_place = line.kind != Kind::Warning && self.project.is_located_by(line);
            let goes_on = nth < MESSAGE.1 && line.indent > 0 && last + 1 == at || line.body.starts_with("> ");
            let is_message = nth < MESSAGE.0 && !is_excerpt(line);
            let is_echo = line.body == self.lines[at - 1].body;
            let stays = if is_place {
                places += 1;
                said.insert(line.body) || places <= 2 || is_message
            } else {
                !self.is_frame(at) && (is_message || goes_on && said.insert(line.body) || is_value(line) && !is_echo)
            };
            if stays {
                (self.stays[at], last) = (true, at);
                // Go and Rust name a frame's function on the line above its place.
                let above = &self.lines[at - 1];
                self.stays[at - 1] |= is_place
                    && above.indent < line.indent
                    && !self.is_frame(at - 1)
                    && !is_excerpt(above)
                    && above.kind != Kind::Warning;
            }
        }
    }

    fn keep_differences(&mut self, report: Range<usize>, differs: impl Fn(&Line) -> bool) {
        let differs =
            |at: &usize| !self.is_frame(*at) && self.lines[*at].kind != Kind::Warning && differs(&self.lines[*at]);
        let different: Vec<_> = report.take(SILENCE).filter(differs).collect();
        for stretch in different.chunk_by(|a, b| a + 1 == *b) {
            let ends = if stretch.len() > VALUE_LINES { 2 } else { VALUE_LINES };
            self.keep(stretch.iter().take(ends).chain(stretch.iter().rev().take(ends)).copied());
        }
    }

    /// Keeps a step's last words, since a verdict can be worded in any way, and what it reports after its totals.
    fn keep_ending(&mut self, step: Range<usize>) {
        let lines = self.lines;
        let is_totals = |at: &usize| lines[*at].counts && PATTERNS.totals.is_match(lines[*at].body);
        if let Some(totals) = step.clone().rfind(is_totals) {
            let is_text = |at: &usize| !lines[*at].is_routine() && !matches!(lines[*at].kind, Kind::Frame | Kind::Bulk);
            self.keep((totals..step.end).filter(is_text).take(CLOSING));
            let mut seen = HashSet::default();
            let tells = |at: &usize| {
                let line = &lines[*at];
                !line.is_routine()
                    && !matches!(line.kind, Kind::Frame | Kind::Warning)
                    && self.project.is_located_by(line)
                    && seen.insert(line.body)
            };
            self.keep((totals..step.end).filter(tells).collect::<Vec<_>>());
        }
        if step.end == lines.len() {
            return;
        }
        let is_progress = |at: usize| lines[at].kind == Kind::Progress;
        let speaks =
            |at: &usize| !(is_chatter(lines[*at].body) || is_progress(*at) && is_progress(at.saturating_sub(1)));
        self.keep(step.rev().filter(speaks).take(LAST_WORDS));
    }

    /// Not every script marks its steps.
    fn keep_conclusions(&mut self) {
        let lines = self.lines;
        // Such as `Quality gate: PASSED`, which does not go on as a list of tests would.
        let is_verdict = |at: usize| {
            let is_labelled =
                lines[at].body.rsplit_once(": ").is_some_and(|(_, status)| status.chars().all(char::is_alphabetic));
            let is_last = lines.get(at + 1).is_none_or(|next| next.kind != Kind::Pass);
            lines[at].kind == Kind::Pass && is_last && (is_labelled || at > 0 && lines[at - 1].kind == Kind::Bulk)
        };
        let is_work = |at: usize| (lines[at].is_routine() || lines[at].kind == Kind::Bulk) && !is_verdict(at);
        let (mut work, mut forms) = (0, HashSet::default());
        for at in 0..lines.len() {
            self.stays[at] |= PATTERNS.verdict.is_match(lines[at].body) && forms.insert(lines[at].shape);
            if is_work(at) {
                work += 1;
            } else if std::mem::take(&mut work) >= WORK {
                let concludes = |at: &usize| !is_work(*at) && !matches!(lines[*at].kind, Kind::Stage | Kind::Frame);
                self.keep((at..lines.len()).take(LAST_WORDS).take_while(concludes));
            }
        }
    }
}

/// Whether a line quotes source after its number.
fn is_excerpt(line: &Line) -> bool {
    let rest = line.body.trim_start_matches(|c: char| c.is_ascii_digit() || "> ".contains(c));
    rest.starts_with('|') && line.body.starts_with(|c: char| c.is_ascii_digit() || c == '>')
}

/// Whether a line is one side of a comparison or a diff.
pub(super) fn is_value(line: &Line) -> bool {
    let is_labelled = line.body.split(' ').next().is_some_and(|first| first.ends_with(':') || first.len() == 1);
    line.kind != Kind::Warning
        && (!line.is_routine() || is_labelled && line.body.is_ascii())
        && PATTERNS.value.is_match(start_of(line.body, 400))
}
