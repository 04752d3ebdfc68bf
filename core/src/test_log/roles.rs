//! Decides which lines of a test or build log can be folded away.
//!
//! No runner is parsed. Each line gets a kind from the words and marks that tools share, and failures then claim their
//! neighbourhood. A log loses only its noise, unless it is very long. Then what is less certain to matter (warnings,
//! printouts, mere mentions of trouble) is kept until an allowance runs out.

use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::line::{Kind, Line};
use super::{noise, words};
use crate::shortening::templates;

/// What becomes of a line. Everything but `Keep` is folded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Keep,
    Passing,
    Progress,
    Repeat,
    Frames,
    /// Unclassified bulk, far from any failure.
    Other,
}

/// How many unrecognised lines a line claims before and after itself.
#[derive(Clone, Copy)]
struct Reach(usize, usize);

/// Enough for a message printed ahead of its verdict, and for a source listing or a diff after it.
const FAILURE: Reach = Reach(10, 40);
/// What is left to each failure once the log has very many, and to one that did not stop the job.
const BRIEF: Reach = Reach(1, 4);
const MENTION: Reach = Reach(1, 2);

// Allowances in bytes. Together they are about what an agent reads of a log before it acts.
const FAILURE_BYTES: usize = 24_000;
const MENTION_BYTES: usize = 2_000;
const PRINTOUT_BYTES: usize = 2_000;
/// With and without a failure that explains the run.
const REMAINDER_BYTES: (usize, usize) = (1_200, 3_000);
/// Beside a failure warnings are background. Without one, they may be what the command was run for.
const WARNING_BYTES: (usize, usize) = (500, 5_000);

/// The lines that are not blank, and what has been decided about them so far.
#[derive(Clone)]
pub struct Log<'a> {
    /// How many lines there are, with the blank ones.
    count: usize,
    lines: Vec<Line<'a>>,
    numbers: Vec<usize>,
    sizes: Vec<usize>,
    roles: Vec<Role>,
}

/// Counts the copies of each shape.
#[derive(Default)]
struct Copies(HashMap<u64, usize>);

impl Copies {
    fn add(&mut self, line: &Line) -> usize {
        *self.0.entry(line.shape).and_modify(|count| *count += 1).or_insert(1)
    }
}

impl<'a> Log<'a> {
    /// Lines must be free of terminal escapes.
    pub fn read(texts: &[&'a str]) -> Self {
        let read = texts.iter().map(|text| Line::read(text)).enumerate();
        let (numbers, lines): (Vec<_>, Vec<_>) = read.filter(|(_, line)| line.kind != Kind::Blank).unzip();
        // Very long lines are clipped when shown, so one of them must not use up an allowance.
        let sizes = numbers.iter().map(|&number| texts[number].len().min(1_000) + 1).collect();
        let role = |line: &Line| match line.kind {
            Kind::Pass => Role::Passing,
            Kind::Progress => Role::Progress,
            _ => Role::Other,
        };
        let mut log = Self { count: texts.len(), roles: lines.iter().map(role).collect(), lines, numbers, sizes };
        log.mark_headings();
        log
    }

    /// If it is the log of a CI job, the numbers of the lines that come before the step in which it tests or fails.
    pub fn job_setup(&self) -> Option<Range<usize>> {
        let is_mark = |line: &Line| {
            ["travis_", "##[group]", "::group::", "section_start"].iter().any(|mark| line.body.starts_with(mark))
        };
        let first = self.lines.iter().position(is_mark)?;
        let is_outcome =
            |line: &Line| !line.exits && (line.kind == Kind::Failure || line.kind == Kind::Summary && line.counts);
        let outcome = self.lines.iter().rposition(is_outcome).unwrap_or(first);
        let step = self.lines[..outcome].iter().rposition(|line| line.kind == Kind::Step).unwrap_or(first);
        Some(self.numbers[first]..self.numbers[step.max(first)])
    }

    /// Each line's role, if only sure noise is folded. A line with a `sought` word is none.
    pub fn without_noise(mut self, builds: bool, sought: &[String]) -> Vec<Role> {
        self.keep_failures();
        let mut sure = noise::sure(&self.lines, builds);
        for (sure, line) in sure.iter_mut().zip(&self.lines).filter(|_| !sought.is_empty()) {
            let text = line.text.to_lowercase();
            *sure &= !sought.iter().any(|word| text.contains(word));
        }
        for (role, _) in self.roles.iter_mut().zip(sure).filter(|(_, sure)| !sure) {
            *role = Role::Keep;
        }
        // A line or two among those that stay say whose printout follows.
        let runs = self.roles.chunk_by_mut(|a, b| (*a == Role::Keep) == (*b == Role::Keep));
        runs.filter(|run| run.len() < 3).for_each(|run| run.fill(Role::Keep));
        if sought.is_empty() {
            self.fold_frames(usize::MAX);
            self.fold_repeats(|line| line.text);
        }
        self.finish()
    }

    /// Each line's role, if only what is needed to act on a long log stays. `budget` is for its odd lines.
    pub fn essentials(mut self, budget: usize) -> Vec<Role> {
        self.mark_bulk();
        self.keep_failures();
        self.keep_mentions();
        self.keep_warnings();
        self.keep_printouts();
        let start = self.job_setup().map_or(0, |setup| self.numbers.partition_point(|number| *number < setup.end));
        self.keep_odd_lines(start, budget);
        self.keep_remainder(start);
        self.fold_frames(10);
        self.fold_repeats(|line| line.body);
        self.keep_verdicts();
        self.finish()
    }

    fn all(&self, kind: Kind) -> Vec<usize> {
        (0..self.lines.len()).filter(|&at| self.lines[at].kind == kind).collect()
    }

    fn is_routine(&self, at: usize) -> bool {
        self.lines.get(at).is_some_and(|line| matches!(line.kind, Kind::Pass | Kind::Progress))
    }

    /// Keeps a line, and returns the bytes that this adds.
    fn keep(&mut self, at: usize) -> usize {
        if std::mem::replace(&mut self.roles[at], Role::Keep) == Role::Keep { 0 } else { self.sizes[at] }
    }

    /// The title of a group of passing tests goes with them, whatever words it holds. So do TAP's details of a pass.
    fn mark_headings(&mut self) {
        for at in 1..self.lines.len() {
            let is_detail =
                ["---", "...", "duration_ms:", "type:"].iter().any(|start| self.lines[at].body.starts_with(start));
            if is_detail
                && self.lines[at].indent > 0
                && self.lines[at].kind == Kind::Plain
                && self.lines[at - 1].kind == Kind::Pass
            {
                (self.lines[at].kind, self.roles[at]) = (Kind::Pass, Role::Passing);
            }
        }
        for at in (1..self.lines.len()).rev() {
            let (line, next) = (&self.lines[at - 1], &self.lines[at]);
            let is_title = (line.indent > 0 || !line.body.contains(' ')) && !line.body.contains([':', '=']);
            let is_open = matches!(line.kind, Kind::Plain | Kind::Suspect);
            if is_open && is_title && next.kind == Kind::Pass && next.indent > line.indent {
                (self.lines[at - 1].kind, self.roles[at - 1]) = (Kind::Pass, Role::Passing);
            }
        }
    }

    /// Finds the lines that follow a template, which is how an unknown tool lists its passes and steps.
    fn mark_bulk(&mut self) {
        let repeated = templates::repeated(self.lines.iter().map(|line| line.body));
        let lines =
            self.lines.iter_mut().zip(repeated).filter(|(line, repeated)| *repeated && line.kind == Kind::Plain);
        lines.for_each(|(line, _)| line.kind = Kind::Bulk);
    }

    /// Keeps a line and its neighbourhood, up to where routine output resumes. Returns the bytes added.
    fn keep_block(&mut self, anchor: usize, Reach(before, after): Reach) -> usize {
        self.keep(anchor)
            + self.keep_along(anchor, (0..anchor).rev(), before)
            + self.keep_along(anchor, anchor + 1..self.lines.len(), after)
            + self.keep_parent(anchor)
    }

    fn keep_along(&mut self, anchor: usize, walk: impl Iterator<Item = usize>, reach: usize) -> usize {
        let (mut credit, mut added) = (reach * 2, 0);
        let Line { indent, kind, exits, .. } = self.lines[anchor];
        for at in walk {
            let line = &self.lines[at];
            let is_nested = at > anchor && line.indent > indent;
            let is_alone = !self.is_routine(at + 1) && !self.is_routine(at.wrapping_sub(1));
            let (cost, is_kept) = match line.kind {
                // That line has a block of its own. Stopping also keeps the walks linear in all.
                other if other == kind || other == Kind::Failure => break,
                Kind::Frame => (0, true),
                Kind::Step if at < anchor => (credit, true),
                _ if at > anchor && !is_nested && (exits || line.kind == Kind::Step) => break,
                Kind::Summary if !is_nested => (reach.max(4) / 2, true),
                // A lone routine line may be part of a message that only looks like one.
                Kind::Pass | Kind::Progress if is_alone => (if is_nested { 2 } else { 8 }, true),
                Kind::Progress => (reach.max(4) / 2, is_nested),
                Kind::Pass => (reach.max(4), false),
                Kind::Warning if line.body.starts_with("==") => break,
                Kind::Warning if is_nested => (8, true),
                Kind::Warning => (reach.max(4), is_alone && at > anchor),
                _ if is_nested => (1, true),
                Kind::Bulk => (4, true),
                _ => (2, true),
            };
            let Some(left) = credit.checked_sub(cost) else { break };
            credit = left;
            added += if is_kept { self.keep(at) } else { 0 };
            if credit == 0 {
                break;
            }
        }
        added
    }

    /// Keeps the file or suite under which an indented line is listed.
    fn keep_parent(&mut self, child: usize) -> usize {
        let mut above = (child.saturating_sub(60)..child).rev();
        let parent = above.find(|&at| self.lines[at].indent < self.lines[child].indent);
        parent.map_or(0, |at| self.keep(at))
    }

    /// Keeps the message and the location of every distinct failure, however many there are and however far down.
    fn keep_failure_details(&mut self) {
        let mut copies = HashMap::<&str, usize>::default();
        let failures = self.all(Kind::Failure);
        failures.iter().for_each(|&at| *copies.entry(self.lines[at].body).or_default() += 1);
        let mut seen = HashSet::default();
        let distinct: Vec<_> = failures.into_iter().filter(|&at| seen.insert(self.lines[at].body)).collect();
        for (nth, &anchor) in distinct.iter().enumerate() {
            self.keep(anchor);
            // The next failure that is named only once starts a report of its own.
            let mut later = distinct[nth + 1..].iter().take(20).copied();
            let next = later.find(|&at| copies[self.lines[at].body] == 1).unwrap_or(self.lines.len());
            let is_report =
                |at: &usize| !(self.is_routine(*at) && self.is_routine(at + 1)) && self.lines[*at].kind != Kind::Step;
            let report: Vec<_> = (anchor + 1..next).take(300).take_while(is_report).collect();
            let first = |count: usize, test: &dyn Fn(&Line) -> bool| -> Vec<usize> {
                report.iter().copied().filter(|at| test(&self.lines[*at])).take(count).collect()
            };
            let wanted = [
                first(3, &|line| line.kind != Kind::Frame && line.kind != Kind::Bulk),
                first(3, &|line| line.kind == Kind::Failure),
                first(2, &|line| noise::has_location(line) && !words::is_library(line.body)),
            ];
            for at in wanted.concat() {
                self.keep(at);
            }
        }
    }

    /// For each line, whether the job went on for several more steps before a command failed.
    fn survived(&self) -> Vec<bool> {
        let mut steps = None;
        let mut survived = vec![false; self.lines.len()];
        for (line, survived) in self.lines.iter().zip(&mut survived).rev() {
            match line.kind {
                Kind::Failure if line.exits => steps = Some(0),
                Kind::Step => steps = steps.map(|count| count + 1),
                _ => {}
            }
            *survived = steps >= Some(3);
        }
        survived
    }

    /// Whether a failure says more than an exit status.
    fn is_explained(&self) -> bool {
        self.lines.iter().any(|line| line.kind == Kind::Failure && !line.exits)
    }

    fn keep_failures(&mut self) {
        let failures = self.all(Kind::Failure);
        let survived = self.survived();
        // From both ends inwards: the first failure is often the cause, and the last holds the verdict.
        let order = failures.iter().zip(failures.iter().rev()).flat_map(|(&first, &last)| [last, first]);
        let (mut spent, mut seen) = (0, HashMap::<&str, usize>::default());
        for at in order.take(failures.len()) {
            let line = &self.lines[at];
            let equal = *seen.entry(line.body).and_modify(|count| *count += 1).or_insert(1);
            // A copy with nothing of its own beneath it is a message that the program logs over and over.
            let is_bare = self.is_routine(at + 1) || self.lines.get(at + 1).is_some_and(|next| next.body == line.body);
            if (equal > 50 || equal > 3 && is_bare) && self.roles[at] != Role::Keep {
                self.roles[at] = Role::Repeat;
            } else if equal <= 50 {
                spent += self.keep_block(at, if survived[at] || spent > FAILURE_BYTES { BRIEF } else { FAILURE });
            }
        }
    }

    fn keep_mentions(&mut self) {
        let (mut spent, mut copies) = (0, Copies::default());
        // What follows the last failure is mostly cleaning up.
        let mut mentions = self.all(Kind::Suspect);
        let last_failure = self.lines.iter().rposition(|line| line.kind == Kind::Failure).unwrap_or(usize::MAX);
        let earlier = mentions.partition_point(|&at| at < last_failure);
        mentions[..earlier].reverse();
        let is_explained = self.is_explained();
        for at in mentions {
            if spent < MENTION_BYTES && copies.add(&self.lines[at]) <= 3 {
                let is_far = is_explained && at.abs_diff(last_failure) > 150;
                spent += if is_far { self.keep(at) } else { self.keep_block(at, MENTION) };
            }
        }
    }

    /// Keeps one copy of each warning with its excerpt, then the places of further copies while there is room.
    fn keep_warnings(&mut self) {
        let has_failed = self.is_explained();
        let allowance = if has_failed { WARNING_BYTES.0 } else { WARNING_BYTES.1 };
        let (mut spent, mut copies) = (0, Copies::default());
        let (firsts, others): (Vec<_>, Vec<_>) =
            self.all(Kind::Warning).into_iter().partition(|&at| copies.add(&self.lines[at]) == 1);
        for at in firsts.into_iter().rev() {
            spent += if spent < allowance { self.keep_block(at, Reach(0, 4)) } else { 0 };
        }
        let mut seen = HashSet::default();
        for at in others {
            let place = self.lines.get(at + 1).filter(|next| next.body.starts_with("-->")).map(|next| next.body);
            if !has_failed && spent < allowance && seen.insert((self.lines[at].body, place)) {
                spent += self.keep(at) + self.keep_parent(at) + place.map_or(0, |_| self.keep(at + 1));
                continue;
            }
            let is_excerpt = |line: &&Line| matches!(line.kind, Kind::Plain | Kind::Bulk) && line.indent > 0;
            let excerpt = self.lines[at + 1..].iter().take(12).take_while(is_excerpt).count();
            let roles = self.roles[at..=at + excerpt].iter_mut();
            roles.filter(|role| **role == Role::Other).for_each(|role| *role = Role::Repeat);
        }
    }

    /// Keeps what tests printed between their verdicts. Text that comes with test after test is the runner's own.
    fn keep_printouts(&mut self) {
        let passes = self.all(Kind::Pass);
        if passes.len() < 3 {
            return;
        }
        let lead_in = passes.first().map(|&first| first.saturating_sub(3)..first);
        let gaps = passes.windows(2).map(|pair| pair[0] + 1..pair[1]);
        let gaps: Vec<_> =
            gaps.filter(|gap| gap.len() <= 60 && gap.clone().all(|at| self.lines[at].kind != Kind::Step)).collect();
        let (mut spent, mut copies, mut last) = (0, Copies::default(), (0, 0));
        for at in gaps.into_iter().chain(lead_in).flatten() {
            let line = &self.lines[at];
            if matches!(line.kind, Kind::Plain | Kind::Suspect | Kind::Bulk) && spent < PRINTOUT_BYTES {
                if last == (line.shape, at) || copies.add(line) <= 3 {
                    last = (line.shape, at + 1);
                    spent += self.keep(at);
                } else if self.roles[at] == Role::Other {
                    self.roles[at] = Role::Repeat;
                }
            }
        }
    }

    /// Where a log is mostly one template that no rule knows, it may be in any language, and what differs is what matters.
    fn keep_odd_lines(&mut self, start: usize, budget: usize) {
        if 2 * self.lines[start..].iter().filter(|line| line.kind == Kind::Bulk).count() > self.lines.len() - start {
            let mut spent = 0;
            for at in self.all(Kind::Plain).into_iter().filter(|at| *at >= start) {
                spent += if spent < budget.saturating_mul(3).max(PRINTOUT_BYTES) { self.keep(at) } else { 0 };
            }
        }
    }

    /// Keeps other unrecognised lines, backwards from the last failure or the end: a cause that no rule knows is
    /// most likely there, and not before `start`.
    fn keep_remainder(&mut self, start: usize) {
        let last_failure = self.lines.iter().rposition(|line| line.kind == Kind::Failure);
        let (mut spent, mut copies) = (0, Copies::default());
        let end = last_failure.unwrap_or(self.lines.len());
        let allowance = if self.is_explained() { REMAINDER_BYTES.0 } else { REMAINDER_BYTES.1 };
        if let Some(step) = self.lines[..end].iter().rposition(|line| line.kind == Kind::Step) {
            self.keep(step);
        }
        for at in (start..end).rev().chain(end..self.lines.len()) {
            let is_open = self.roles[at] == Role::Other && matches!(self.lines[at].kind, Kind::Plain | Kind::Frame);
            if is_open && spent < allowance && copies.add(&self.lines[at]) <= 3 {
                spent += self.keep(at);
            }
        }
    }

    /// Thins each stack to its ends and the project's own frames, of which the first `most` stay.
    fn fold_frames(&mut self, most: usize) {
        let frames = self.all(Kind::Frame);
        // Python prints a frame's source, and carets, beneath it.
        let end_of = |at: usize| {
            let is_source = |line: &&Line| line.kind != Kind::Frame && line.indent > self.lines[at].indent;
            at + 1 + self.lines[at + 1..].iter().take(2).take_while(is_source).count()
        };
        for stack in frames.chunk_by(|&a, &b| end_of(a) == b).filter(|stack| stack.len() > 4) {
            let mut own = 0;
            for (depth, &at) in stack.iter().enumerate() {
                if self.roles[at] != Role::Keep {
                    continue;
                }
                let is_own = !words::is_library(self.lines[at].body);
                own += usize::from(is_own);
                let left = stack.len() - depth;
                let is_innermost = depth == 0 || left == 1 && self.lines[at].body.starts_with("File");
                if !(is_innermost || is_own && (own <= most || left <= 6)) {
                    self.roles[at..end_of(at)].fill(Role::Frames);
                }
            }
        }
    }

    /// Folds long stretches that only repeat kept lines. A short one stays, as two failures often share a message.
    fn fold_repeats(&mut self, text: fn(&Line<'a>) -> &'a str) {
        const STRETCH: usize = 6;
        let kept: Vec<_> = (0..self.lines.len()).filter(|&at| self.roles[at] == Role::Keep).collect();
        let mut seen = HashSet::default();
        let mut repeated = Vec::new();
        for window in kept.windows(STRETCH) {
            if !seen.insert(std::array::from_fn::<_, STRETCH, _>(|nth| text(&self.lines[window[nth]]))) {
                repeated.extend_from_slice(window);
            }
        }
        repeated.into_iter().for_each(|at| self.roles[at] = Role::Repeat);
    }

    /// Totals and verdicts stay, but of a total printed for each of many suites only the last few. So do the last words
    /// of a step that ran tests, since a verdict can be worded in any way.
    fn keep_verdicts(&mut self) {
        let mut copies = Copies::default();
        for at in self.all(Kind::Summary).into_iter().rev() {
            match copies.add(&self.lines[at]) {
                ..=4 if !self.lines[at].exits => self.roles[at] = Role::Keep,
                1 => self.roles[at] = Role::Keep,
                _ if self.roles[at] == Role::Other && !self.lines[at].exits => self.roles[at] = Role::Passing,
                _ => {}
            }
        }
        let mut start = 0;
        for end in (0..self.lines.len())
            .filter(|&at| self.lines[at].kind == Kind::Step || self.lines[at].exits)
            .collect::<Vec<_>>()
        {
            let step = std::mem::replace(&mut start, end + 1)..end;
            if self.lines[step.clone()]
                .iter()
                .any(|line| matches!(line.kind, Kind::Pass | Kind::Failure) || line.counts)
            {
                let last: Vec<_> = step.rev().filter(|&at| self.lines[at].kind != Kind::Progress).take(3).collect();
                last.into_iter().for_each(|at| self.roles[at] = Role::Keep);
            }
        }
    }

    /// Harnesses put their own notes at the ends, and an interrupted run shows there how far it came. A blank line joins
    /// a fold that it follows, and otherwise stays.
    fn finish(mut self) -> Vec<Role> {
        self.keep_failure_details();
        let last = self.lines.len();
        for at in (0..last.min(2)).chain(last.saturating_sub(8)..last) {
            if !self.is_routine(at) || at + 1 == last {
                self.keep(at);
            }
        }
        let count = self.count;
        let mut roles = vec![Role::Keep; count];
        let ends = self.numbers.iter().skip(1).copied().chain([count]);
        for ((&start, end), role) in self.numbers.iter().zip(ends).zip(self.roles) {
            roles[start..end].fill(role);
            if role == Role::Keep && end - start > 3 {
                roles[start + 3..end].fill(Role::Repeat);
            }
        }
        roles
    }
}
