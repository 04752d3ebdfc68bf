//! A result's lines, each kept or omitted, and the text that comes of them.
//!
//! Rules only mark lines. All text of a shortened result is put together here, from original lines and markers,
//! which is what keeps every rewrite extractive.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;

use super::{Output, RecallMarkers, Tools, folder_of, summary, terminal};
use crate::decision::Decision;
use crate::history::{Form, Hidden, Key, Rewrite};
use crate::text::{end_of, start_of};

/// A marker has to save at least this much to be worth the interruption.
const MIN_GAP_SAVING: usize = 40;
/// A note in a longer line is a harness's cut through minified text, and no reason to keep all of that.
const NOTE_LINE_BYTES: usize = 2000;
/// A rewrite has to save this much to be worth having, also where it carries the explanation of markers.
const MIN_SAVING: usize = 60;

pub struct Draft {
    output: Output,
    pub lines: Vec<Line>,
    /// How many lines each of the output's bodies has.
    body_lines: Vec<usize>,
    /// The earlier results that `Gap::Repeat` counts through.
    pub sources: Vec<(Key, String)>,
    /// What its gaps stand for, if it has any.
    pub hides: Hidden,
    has_redrawn_lines: bool,
}

#[derive(Clone)]
pub struct Line {
    pub text: String,
    pub treatment: Treatment,
    /// The length of the file name before a search hit, which is written once for all neighbours that share it.
    pub heading: usize,
    /// The length to which the line is clipped, if it is longer.
    pub limit: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    Keep,
    /// No later rule may cut it: the harness's own words, or a failure.
    Protected,
    Omit(Gap),
}

/// What a cut line was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gap {
    /// Still visible in `Draft::sources[source]`. Lines that have numbers stand `shift` further down than there.
    Repeat {
        source: usize,
        numbers: Option<(u32, u32)>,
        shift: i64,
    },
    Hits,
    Paths,
    Rows,
    Errors,
    /// Part of a long log, in which no rule saw a failure or a verdict.
    LogLines,
    Passing,
    Skipped,
    /// What a CI system does before and after the project's own commands.
    Housekeeping,
    Progress,
    Duplicates,
    Frames,
}

impl Gap {
    /// What a count of such lines is a count of.
    pub(super) fn unit(self) -> &'static str {
        match self {
            Self::Repeat { .. } => "lines shown earlier",
            Self::Hits => "lines of matches",
            Self::Paths => "paths",
            Self::Rows => "rows",
            Self::Errors => "lines with errors",
            Self::LogLines => "unclassified log lines",
            Self::Passing => "lines of passing tests",
            Self::Skipped => "lines of skipped tests",
            Self::Housekeeping => "lines of CI housekeeping",
            Self::Progress => "lines of progress without warnings",
            Self::Duplicates => "repeats of lines above",
            Self::Frames => "lines of stack frames",
        }
    }

    /// Whether such lines are left out for the output's length, and not for what they are.
    pub fn is_for_length(self) -> bool {
        matches!(self, Self::Hits | Self::Paths | Self::Rows | Self::Errors | Self::LogLines)
    }
}

impl Line {
    pub fn omit(&mut self, gap: Gap) {
        if self.treatment == Treatment::Keep {
            self.treatment = Treatment::Omit(gap);
        }
    }

    /// The folder, if the line is one path.
    pub fn folder(&self) -> Option<&str> {
        folder_of(&self.text)
    }

    /// Bytes that the line takes if it is sent.
    pub fn size(&self) -> usize {
        self.text.len().min(self.limit) + 1
    }

    pub fn path(&self) -> &str {
        &self.text[..self.heading]
    }

    pub fn gap(&self) -> Option<Gap> {
        if let Treatment::Omit(gap) = self.treatment { Some(gap) } else { None }
    }
}

impl Draft {
    pub fn new(output: Output, tools: &Tools) -> Self {
        let (mut lines, mut body_lines) = (Vec::new(), Vec::new());
        for body in output.bodies() {
            let mut notes = tools.output.notes.find_iter(body).peekable();
            let (first, mut start) = (lines.len(), 0);
            for text in body.split('\n') {
                while notes.next_if(|note| note.end() <= start).is_some() {}
                start += text.len() + 1;
                let treatment = if notes
                    .peek()
                    .is_some_and(|note| note.start() < start && text.len() < note.len() + NOTE_LINE_BYTES)
                {
                    Treatment::Protected
                } else {
                    Treatment::Keep
                };
                lines.push(Line { text: text.to_owned(), treatment, heading: 0, limit: usize::MAX });
            }
            body_lines.push(lines.len() - first);
        }
        Self { output, lines, body_lines, sources: Vec::new(), hides: Hidden::Repeats, has_redrawn_lines: false }
    }

    pub fn strip_terminal_noise(&mut self, drops_redrawn: bool) {
        for line in &mut self.lines {
            if let Cow::Owned(displayed) = terminal::as_displayed(&line.text, drops_redrawn) {
                self.has_redrawn_lines |= drops_redrawn && line.text.trim_end().contains('\r');
                line.text = displayed;
            }
        }
    }

    pub fn texts(&self) -> Vec<&str> {
        self.lines.iter().map(|line| line.text.trim_end_matches('\r')).collect()
    }

    /// The rewrite, if it saves enough.
    pub fn finish(&self, decision: Decision, label: &str, markers: &RecallMarkers) -> Option<Rewrite> {
        let mut renderer =
            Renderer { draft: self, hides: self.has_redrawn_lines, reasons: BTreeSet::new(), targets: Vec::new() };
        let mut start = 0;
        let mut texts: Vec<String> = Vec::new();
        for count in &self.body_lines {
            texts.push(renderer.body(start..start + count));
            start += count;
        }

        let original = self.output.text();
        let id = markers.id(&original);
        if let Some(footer) = markers.footer(&id).filter(|_| renderer.hides) {
            let last = texts.last_mut()?;
            last.push_str(if last.ends_with('\n') { "" } else { "\n" });
            last.push_str(&footer);
        }
        if texts.iter().map(String::len).sum::<usize>() + MIN_SAVING > original.len() {
            return None;
        }
        let reasons: Vec<_> = renderer.reasons.into_iter().collect();
        let reason = if reasons.is_empty() { "terminal noise".to_owned() } else { reasons.join(", ") };
        let sent = texts.join("\n");
        let hides = renderer.hides.then_some(self.hides);
        let form =
            Form { targets: renderer.targets, hides, ..Form::new(decision, self.output.rewrap(texts), Some(id)) };
        Some(Rewrite { form, original, sent, label: label.to_owned(), reason })
    }
}

/// Writes a draft's text, and notes what it leaves out.
struct Renderer<'a> {
    draft: &'a Draft,
    hides: bool,
    reasons: BTreeSet<&'static str>,
    targets: Vec<Key>,
}

impl<'a> Renderer<'a> {
    fn body(&mut self, range: Range<usize>) -> String {
        let lines = &self.draft.lines;
        let same_gap = |a: &Line, b: &Line| match (a.gap(), b.gap()) {
            (Some(Gap::Repeat { .. }), _) | (_, Some(Gap::Repeat { .. })) => a.treatment == b.treatment,
            (a, b) => a.is_some() == b.is_some(),
        };
        let mut written: Vec<Cow<'a, str>> = Vec::new();
        let mut start = range.start;
        for run in lines[range].chunk_by(same_gap) {
            match run[0].gap().and_then(|gap| self.marker(gap, run, start)) {
                Some(marker) => written.push(marker.into()),
                None => self.keep(run, start, &mut written),
            }
            start += run.len();
        }
        written.join("\n")
    }

    fn keep(&mut self, mut run: &'a [Line], mut start: usize, written: &mut Vec<Cow<'a, str>>) {
        while let Some(file) = run.first().map(Line::path) {
            let belongs = |line: &&Line| line.path() == file || line.text == "--";
            let group;
            (group, run) = run.split_at(run.iter().take_while(belongs).count());
            let grouped = file.len() * (group.len() - 1) > 2 * group.len() + 8;
            if grouped {
                self.reasons.insert("grouped by file");
                written.push(format!("{file}:").into());
            }
            for line in group {
                start += 1;
                // What follows a file's name is `:12:text` for a match and `-12-text` for its context.
                let skipped = if grouped && line.heading > 0 { line.heading + 1 } else { 0 };
                written.push(self.clipped(&line.text[skipped..], line, start));
            }
        }
    }

    fn clipped(&mut self, text: &'a str, line: &Line, number: usize) -> Cow<'a, str> {
        if text.len() <= line.limit.saturating_add(3 * MIN_GAP_SAVING) {
            return text.into();
        }
        self.hides = true;
        self.reasons.insert("long lines");
        let (start, end) = (start_of(text, line.limit / 4 * 3), end_of(text, line.limit / 4));
        let omitted = text[start.len()..text.len() - end.len()].chars().count();
        format!("{start}[… {omitted} characters of output line {number} omitted …]{end}").into()
    }

    fn marker(&mut self, gap: Gap, run: &'a [Line], start: usize) -> Option<String> {
        let size: usize = run.iter().map(Line::size).sum();
        let lines = format!("lines {}-{}", start + 1, start + run.len());
        // Reads and matches carry their files' line numbers. The ones to recall by are "output lines" where they differ.
        let marker = match gap {
            Gap::Repeat { source, numbers: None, .. } => {
                format!("[output {lines}: same as in {} above", self.draft.sources[source].1)
            }
            Gap::Repeat { source, numbers: Some((from, to)), shift } => {
                let there = if shift == 0 { String::new() } else { format!(" from line {}", i64::from(from) - shift) };
                let here = if from as usize == start + 1 { String::new() } else { format!("; output {lines}") };
                format!("[lines {from}-{to}: same as in {} above{there}{here}", self.draft.sources[source].1)
            }
            _ if run.iter().any(|line| line.heading > 0) => {
                format!("[output {lines} omitted: {}", summary::of(run))
            }
            _ => format!("[{lines} omitted: {}", summary::of(run)),
        };
        if size < marker.len() + MIN_GAP_SAVING {
            return None;
        }
        if let Gap::Repeat { source, .. } = gap {
            let target = self.draft.sources[source].0;
            self.targets.extend((!self.targets.contains(&target)).then_some(target));
        }
        self.hides = true;
        self.reasons.extend(run.iter().filter_map(Line::gap).map(Gap::unit));
        Some(marker + "]")
    }
}
