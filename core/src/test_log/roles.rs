//! Decides which lines of a test or build log can be folded away.
//!
//! No runner is parsed. Each line gets a kind from the words and marks that tools share, and failures then claim their
//! neighbourhood. A log loses only its noise, unless it is very long. Then what is less certain to matter (warnings,
//! printouts, mere mentions of trouble) is kept until an allowance runs out. No allowance limits what `reports`
//! finds, or the project's own frames.

use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::frames::Project;
use super::line::{Kind, Line};
use super::reports::Reports;
use super::{detect, job, noise};
use crate::output::Work;
use crate::shortening::{END_LINES, templates};

/// What becomes of a line. Everything but `Keep` is folded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Keep,
    Passing,
    Progress,
    Repeat,
    Frames,
    Housekeeping,
    /// Unclassified bulk, far from any failure.
    Other,
}

impl Role {
    fn unless_kept(line: &Line) -> Self {
        match line.kind {
            Kind::Pass => Self::Passing,
            Kind::Progress => Self::Progress,
            _ => Self::Other,
        }
    }
}

/// How many unrecognised lines a line claims before and after itself.
#[derive(Clone, Copy)]
struct Reach(usize, usize);

/// Enough for a message printed ahead of its verdict, and for a source listing or a diff after it.
const FAILURE: Reach = Reach(10, 40);
/// What is left to each failure once the log has very many, and to one that did not stop the job.
const BRIEF: Reach = Reach(1, 4);
const MENTION: Reach = Reach(1, 2);

/// How far from its end a run says that it has failed.
const VERDICT_LINES: usize = 60;
/// In a log that the rules understand, they know more than one line in this many.
const OPAQUE: usize = 10;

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
    project: Project,
    housekeeping: Vec<bool>,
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
        let (roles, project) = (lines.iter().map(Role::unless_kept).collect(), Project::of(&lines));
        let housekeeping = job::housekeeping(&lines);
        let mut log = Self { count: texts.len(), roles, lines, numbers, sizes, project, housekeeping };
        log.mark_headings();
        log
    }

    pub fn is_log(&self, work: Work) -> bool {
        detect::is_log(work != Work::Other, &self.lines)
    }

    /// Whether it ends in failure. What a run that went well prints besides its noise is what it was run for.
    pub fn has_failed(&self) -> bool {
        self.lines.iter().rev().take(VERDICT_LINES).any(|line| line.kind == Kind::Failure)
    }

    /// Whether the rules can tell so little of it that it may be an answer, or a log in another language.
    pub fn is_opaque(&self) -> bool {
        OPAQUE * self.lines.iter().filter(|line| line.kind != Kind::Plain).count() < self.lines.len()
    }

    /// Whether its failures may be lines of one recurring form among others, in words that the rules do not know.
    pub fn may_list_failures(&self) -> bool {
        let is_explained = self.lines.iter().rev().skip(END_LINES).any(|line| line.kind == Kind::Failure);
        let forms = || templates::followed(self.lines.iter().map(|line| line.body)).into_iter().flatten();
        self.is_opaque() && !is_explained && forms().collect::<HashSet<_>>().len() > 1
    }

    /// The numbers of the lines that have to stay when output that is no log is cut for its length.
    pub fn needed(mut self) -> Vec<usize> {
        if self.lines.iter().all(|line| line.kind != Kind::Failure || line.is_bare_diagnostic()) {
            self.all(Kind::Failure).into_iter().for_each(|at| self.lines[at].kind = Kind::Plain);
        }
        self.mark_bulk();
        self.keep_own_frames();
        self.fold_repeats(|line| line.body, |_| true);
        self.keep_reports();
        (0..self.lines.len()).filter(|&at| self.roles[at] == Role::Keep).map(|at| self.numbers[at]).collect()
    }

    /// If it is the log of a CI job, the numbers of the lines that come before the step in which it tests or fails.
    pub fn job_setup(&self) -> Option<Range<usize>> {
        let first = self.lines.iter().position(Line::marks_job)?;
        let is_outcome =
            |line: &Line| !line.exits && (line.kind == Kind::Failure || line.kind == Kind::Summary && line.counts);
        let outcome = self.lines.iter().rposition(is_outcome).unwrap_or(first);
        let step = self.lines[..outcome].iter().rposition(|line| line.kind == Kind::Stage).unwrap_or(first);
        Some(self.numbers[first]..self.numbers[step.max(first)])
    }

    /// Each line's role, if only sure noise is folded. Where it `may_answer` a question, repeated text is no noise.
    pub fn without_noise(mut self, work: Work, may_answer: bool) -> Vec<Role> {
        self.keep_failures();
        let sure = noise::sure(&self.lines, work);
        for (role, _) in self.roles.iter_mut().zip(sure).filter(|(_, sure)| !sure) {
            *role = Role::Keep;
        }
        // A line or two among those that stay say whose printout follows.
        let runs = self.roles.chunk_by_mut(|a, b| (*a == Role::Keep) == (*b == Role::Keep));
        runs.filter(|run| run.len() < 3).for_each(|run| run.fill(Role::Keep));
        self.fold_frames();
        self.fold_repeats(
            |line| line.text,
            |stretch| {
                !may_answer
                    || stretch.iter().any(|line| matches!(line.kind, Kind::Warning | Kind::Frame))
                    || stretch.iter().all(|line| line.text == stretch[0].text)
            },
        );
        self.finish()
    }

    /// Each line's role, if only what is needed to act on a long log stays.
    pub fn essentials(mut self) -> Vec<Role> {
        self.mark_bulk();
        self.keep_failures();
        self.keep_mentions();
        self.keep_warnings();
        self.keep_printouts();
        let start = self.job_setup().map_or(0, |setup| self.numbers.partition_point(|number| *number < setup.end));
        self.keep_odd_lines(start);
        self.keep_remainder(start);
        self.keep_own_frames();
        self.fold_frames();
        self.fold_repeats(|line| line.body, |_| true);
        self.keep_verdicts();
        for at in (0..self.lines.len()).filter(|&at| self.housekeeping[at]) {
            self.roles[at] = Role::Housekeeping;
        }
        self.finish()
    }

    fn all(&self, kind: Kind) -> Vec<usize> {
        (0..self.lines.len()).filter(|&at| self.lines[at].kind == kind).collect()
    }

    fn is_routine(&self, at: usize) -> bool {
        self.lines.get(at).is_some_and(Line::is_routine)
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
        let repeated = templates::followed(self.lines.iter().map(|line| line.body));
        let lines = self
            .lines
            .iter_mut()
            .zip(repeated)
            .filter(|(line, repeated)| repeated.is_some() && line.kind == Kind::Plain);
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
                Kind::Stage if at < anchor => (credit, true),
                _ if at > anchor && !is_nested && (exits || line.kind == Kind::Stage) => break,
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

    fn keep_reports(&mut self) {
        Reports::needed(&self.lines, &self.project, &self.housekeeping)
            .into_iter()
            .for_each(|at| self.roles[at] = Role::Keep);
    }

    /// For each line, whether the job went on for several more steps before a command failed.
    fn survived(&self) -> Vec<bool> {
        let mut steps = None;
        let mut survived = vec![false; self.lines.len()];
        for (line, survived) in self.lines.iter().zip(&mut survived).rev() {
            match line.kind {
                Kind::Failure if line.exits => steps = Some(0),
                Kind::Stage => steps = steps.map(|count| count + 1),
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
            gaps.filter(|gap| gap.len() <= 60 && gap.clone().all(|at| self.lines[at].kind != Kind::Stage)).collect();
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
    fn keep_odd_lines(&mut self, start: usize) {
        if 2 * self.lines[start..].iter().filter(|line| line.kind == Kind::Bulk).count() > self.lines.len() - start {
            let odd = self.all(Kind::Plain).into_iter().filter(|at| *at >= start);
            odd.for_each(|at| self.roles[at] = Role::Keep);
        }
    }

    /// Keeps other unrecognised lines, backwards from the last failure or the end: a cause that no rule knows is
    /// most likely there, and not before `start`.
    fn keep_remainder(&mut self, start: usize) {
        let last_failure = self.lines.iter().rposition(|line| line.kind == Kind::Failure);
        let (mut spent, mut copies) = (0, Copies::default());
        let end = last_failure.unwrap_or(self.lines.len());
        let allowance = if self.is_explained() { REMAINDER_BYTES.0 } else { REMAINDER_BYTES.1 };
        if let Some(step) = self.lines[..end].iter().rposition(|line| line.kind == Kind::Stage) {
            self.keep(step);
        }
        for at in (start..end).rev().chain(end..self.lines.len()) {
            let is_open = self.roles[at] == Role::Other && matches!(self.lines[at].kind, Kind::Plain | Kind::Frame);
            if is_open && spent < allowance && copies.add(&self.lines[at]) <= 3 {
                spent += self.keep(at);
            }
        }
    }

    /// The lines of a frame. Python prints its source, and carets, beneath it.
    fn frame(&self, at: usize) -> Range<usize> {
        let is_source = |line: &&Line| line.kind != Kind::Frame && line.indent > self.lines[at].indent;
        at..at + 1 + self.lines[at + 1..].iter().take(2).take_while(is_source).count()
    }

    fn stacks(&self) -> Vec<Vec<Range<usize>>> {
        let frames: Vec<_> = self.all(Kind::Frame).into_iter().map(|at| self.frame(at)).collect();
        frames.chunk_by(|a, b| a.end == b.start).map(<[_]>::to_vec).collect()
    }

    /// Keeps the project's frames in each distinct stack.
    fn keep_own_frames(&mut self) {
        let mut seen = HashSet::default();
        for mut stack in self.stacks() {
            stack.retain(|frame| self.project.owns(&self.lines[frame.start]));
            if seen.insert(stack.iter().map(|frame| self.lines[frame.start].body).collect::<Vec<_>>()) {
                stack.into_iter().for_each(|frame| self.roles[frame].fill(Role::Keep));
            }
        }
    }

    /// Thins each stack to its innermost frame and the project's own.
    fn fold_frames(&mut self) {
        for stack in self.stacks().into_iter().filter(|stack| stack.len() > 4) {
            for (depth, frame) in stack.iter().enumerate() {
                let line = &self.lines[frame.start];
                let is_innermost = depth == 0 || depth + 1 == stack.len() && line.body.starts_with("File");
                if self.roles[frame.start] == Role::Keep && !is_innermost && !self.project.owns(line) {
                    self.roles[frame.clone()].fill(Role::Frames);
                }
            }
        }
    }

    /// Folds long stretches that only repeat kept lines. A short one stays, as two failures often share a message.
    fn fold_repeats(&mut self, text: fn(&Line<'a>) -> &'a str, may_fold: impl Fn(&[&Line]) -> bool) {
        const STRETCH: usize = 6;
        let kept: Vec<_> = (0..self.lines.len()).filter(|&at| self.roles[at] == Role::Keep).collect();
        let mut seen = HashSet::default();
        let mut repeated = Vec::new();
        for window in kept.windows(STRETCH) {
            let stretch: [_; STRETCH] = std::array::from_fn(|nth| &self.lines[window[nth]]);
            if !seen.insert(stretch.map(text)) && may_fold(&stretch) {
                repeated.extend_from_slice(window);
            }
        }
        repeated.into_iter().for_each(|at| self.roles[at] = Role::Repeat);
    }

    /// Totals and verdicts stay, but of a total printed for each of many suites only the last few.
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
    }

    /// Harnesses put their own notes at the ends, and an interrupted run shows there how far it came. A blank line joins
    /// a fold that it follows, and otherwise stays.
    fn finish(mut self) -> Vec<Role> {
        self.keep_reports();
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
