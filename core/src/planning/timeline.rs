//! A history as the journal sees it: a chain of positions, and the form that each result has at the end of it.

use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};

use super::{FirstTools, Observed, SkillPassage, Step};
use crate::decision::Decision;
use crate::history::{Edit, Fingerprints, Form, Hidden, History, Key, RecallId, ToolResult, encode};
use crate::output::{Kind, Output, Tools};
use crate::profile::{Profile, fingerprints};
use crate::shortening::Visible;

pub struct Timeline<'a> {
    /// The old ones first, and each part in order. The last one is where the request stands.
    pub positions: Vec<Position>,
    pub first_tools: FirstTools,
    pub(super) results: Vec<TrackedResult<'a>>,
    pub(super) skills: &'a [SkillPassage],
    pub(super) skill_forms: HashMap<Key, Arc<Form>>,
    /// By subject.
    pub(super) observed: HashMap<Key, Observed>,
    /// The positions of the batches so far.
    pub(super) batches: Arc<[Key]>,
    /// The first result that came after the latest batch.
    pub(super) after_last_batch: usize,
    by_subject: HashMap<Key, usize>,
}

pub(super) struct TrackedResult<'a> {
    pub original: &'a ToolResult,
    pub profile: Arc<Profile>,
    /// The result's key apart from the chain, by which it is still found when a harness has pruned its history.
    pub subject: Key,
    /// The subject that it had under the shared token, if a person's is another.
    pub shared_subject: Option<Key>,
    /// `None` while it goes whole.
    pub form: Option<Arc<Form>>,
}

impl TrackedResult<'_> {
    pub fn is(&self, decision: Decision) -> bool {
        self.form.as_ref().is_some_and(|form| form.decision == decision)
    }

    pub fn recall_id(&self) -> Option<&RecallId> {
        self.form.as_ref()?.recall.as_ref()
    }

    /// Bytes that its form takes off it. Negative if it adds to them.
    pub fn removed(&self) -> i64 {
        self.replacements().map(|(old, new)| old.len() as i64 - new.len() as i64).sum()
    }

    /// The further bytes that `form` would take off it.
    pub fn would_remove(&self, form: &Form) -> i64 {
        let parts = self.original.parts.iter().zip(&form.parts);
        let removed = parts.filter_map(|(old, new)| Some(old.size() as i64 - encode(new.as_ref()?).len() as i64));
        removed.sum::<i64>() - self.removed()
    }

    fn replacements(&self) -> impl Iterator<Item = (std::ops::Range<usize>, &bytes::Bytes)> {
        let encoded = self.form.as_deref().map_or(&[][..], Form::encoded);
        self.original.parts.iter().zip(encoded).filter_map(|(old, new)| Some((old.span(), new.as_ref()?)))
    }
}

/// A place in a history at which something is decided.
pub struct Position {
    pub key: Key,
    pub place: Place,
    /// Whether the model has yet to answer it.
    pub is_new: bool,
    pub step: Option<Arc<Step>>,
}

/// The numbers are indices into the timeline's results or skill passages.
#[derive(Clone, Copy)]
pub enum Place {
    Result(usize),
    TurnWithoutResult { after: usize, distance: usize },
    Skills(usize),
}

impl Position {
    pub fn is_on_chain(&self) -> bool {
        !matches!(self.place, Place::Skills(_))
    }

    pub(super) fn result(&self) -> Option<usize> {
        if let Place::Result(result) = self.place { Some(result) } else { None }
    }

    /// The result at it, or the last one before it.
    pub(super) fn last_result(&self) -> Option<usize> {
        match self.place {
            Place::Result(result) | Place::TurnWithoutResult { after: result, .. } => Some(result),
            Place::Skills(_) => None,
        }
    }
}

impl<'a> Timeline<'a> {
    /// `user` is the person whose request it is, where people have tokens of their own.
    pub fn new(
        history: &'a History,
        profiles: &[Arc<Profile>],
        skills: &'a [SkillPassage],
        user: Option<&str>,
    ) -> Self {
        let count = history.results.len();
        let (mut results, mut by_subject) = (Vec::with_capacity(count), HashMap::with_capacity(count));
        let mut positions = Vec::with_capacity(count + skills.len() + 1);
        let mut add =
            |key, place, turn| positions.push(Position { key, place, is_new: history.is_new(turn), step: None });
        for (index, passage) in skills.iter().enumerate() {
            add(passage.key, Place::Skills(index), passage.turn);
        }
        let mut occurrences: HashMap<Key, usize> = HashMap::with_capacity(count);
        let mut chain = Key::default();
        for (index, (result, profile)) in history.results.iter().zip(profiles).enumerate() {
            // These results gain text that they did not bring, which another person must not get by sending the same.
            let identity = match user.filter(|_| profile.intent.directives.is_some() || profile.says_unchanged) {
                Some(user) => profile.identity.then(Key::of([user])),
                None => profile.identity,
            };
            chain = chain.then(identity);
            // Providers reuse call ids, so one history can hold the same id and text twice, in different forms.
            let occurrence = occurrences.entry(identity).and_modify(|count| *count += 1).or_insert(0);
            let subject = if *occurrence == 0 { identity } else { identity.nth(*occurrence) };
            let shared_subject = (identity != profile.identity)
                .then(|| if *occurrence == 0 { profile.identity } else { profile.identity.nth(*occurrence) });
            by_subject.insert(subject, index);
            results.push(TrackedResult {
                original: result,
                profile: profile.clone(),
                subject,
                shared_subject,
                form: None,
            });
            add(chain, Place::Result(index), result.turn);

            // These branch off the chain, so that a harness which drops or merges turns does not break it.
            let next_turn = history.results.get(index + 1).map_or(history.turns + 1, |next| next.turn);
            for turn in result.turn + 1..next_turn {
                let distance = turn - result.turn;
                add(chain.nth(distance), Place::TurnWithoutResult { after: index, distance }, turn);
            }
        }
        positions.sort_by_key(|position| position.is_new);
        let (first_tools, skill_forms, observed, batches) = Default::default();
        Self {
            positions,
            first_tools,
            results,
            skills,
            skill_forms,
            observed,
            batches,
            after_last_batch: 0,
            by_subject,
        }
    }

    /// The journal's steps that it has.
    pub fn steps(&self) -> impl Iterator<Item = &Arc<Step>> {
        let first_tools = self.first_tools.entries().map(|entry| &entry.step);
        first_tools.chain(self.positions.iter().map(|position| &position.step)).flatten()
    }

    pub fn steps_mut(&mut self) -> impl Iterator<Item = &mut Arc<Step>> {
        let first_tools = self.first_tools.entries_mut().map(|entry| &mut entry.step);
        first_tools.chain(self.positions.iter_mut().map(|position| &mut position.step)).flatten()
    }

    pub(super) fn index_of(&self, subject: Key) -> Option<usize> {
        self.by_subject.get(&subject).copied()
    }

    /// What a position's own journal entry is about. Two requests that race for the position collide on it.
    pub(super) fn subject_at(&self, position: usize) -> Key {
        let position = &self.positions[position];
        position.result().map_or(position.key, |result| self.results[result].subject)
    }

    /// What a position was about before its conversation moved to a personal token, if that is another subject.
    pub(super) fn shared_subject_at(&self, position: usize) -> Option<Key> {
        match self.positions[position].place {
            Place::Result(result) => self.results[result].shared_subject,
            Place::Skills(passage) => self.skills[passage].shared_key,
            Place::TurnWithoutResult { .. } => None,
        }
    }

    /// The originals of a step whose texts this request has itself, whoever archived them. An id that the model merely
    /// asked for is not among them.
    pub fn originals_in<'s>(&'s self, step: &'s Step) -> impl Iterator<Item = &'s RecallId> {
        let has_text = move |subject: &Key, form: &Form| match form.decision {
            Decision::Recall => false,
            Decision::Tools => self
                .first_tools
                .tool_list
                .iter()
                .flat_map(|tool_list| &tool_list.definitions)
                .any(|it| it.subject == *subject),
            Decision::Disclosure => self.skills.iter().any(|place| place.is_catalog() && place.key == *subject),
            _ => self.by_subject.contains_key(subject),
        };
        step.forms
            .iter()
            .filter_map(move |(subject, form)| form.as_deref().filter(|form| has_text(subject, form))?.recall.as_ref())
    }

    /// Gives effect to forms that were decided at `position`.
    pub(super) fn apply(&mut self, position: usize, forms: &[(Key, Option<Arc<Form>>)]) {
        let (position, mut is_batch) = (&self.positions[position], false);
        for (subject, form) in forms {
            if let Some(result) = self.by_subject.get(subject).map(|index| &mut self.results[*index]) {
                result.form.clone_from(form);
                is_batch |= result.is(Decision::Forgetting);
            } else if !position.is_on_chain() {
                self.skill_forms.extend(form.clone().map(|form| (*subject, form)));
            }
        }
        if is_batch {
            self.batches = self.batches.iter().copied().chain([position.key]).collect();
            self.after_last_batch = position.last_result().map_or(0, |result| result + 1);
        }
    }

    /// Applies the step that is known at `position`, and says whether there is one.
    pub(super) fn replay(&mut self, position: usize) -> bool {
        let Some(step) = self.positions[position].step.clone() else { return false };
        self.apply(position, &step.forms);
        self.observe(&step.observed);
        true
    }

    pub(super) fn observe(&mut self, observed: &[Observed]) {
        self.observed.extend(observed.iter().map(|observed| (observed.subject, *observed)));
    }

    /// The earlier read that a result points at, if the harness says there that a file is unchanged.
    pub(super) fn read_meant_by(&self, index: usize) -> Option<&TrackedResult<'a>> {
        let notice = Some(&self.results[index].profile).filter(|profile| profile.says_unchanged)?;
        let reads_it = |result: &&TrackedResult<'_>| {
            let intent = &result.profile.intent;
            intent.kind != Kind::Edit
                && intent.files == notice.intent.files
                && (!result.profile.says_unchanged || result.form.is_some())
        };
        let mut reads = self.results[..index].iter().rev().filter(reads_it);
        reads.clone().find(|read| read.profile.intent.signature == notice.intent.signature).or_else(|| reads.next())
    }

    /// The shortened result of the turn before, if a result's call repeats that one.
    pub(super) fn repeated_by(&self, index: usize) -> Option<&TrackedResult<'a>> {
        let (turn, signature) = (self.results[index].original.turn, self.results[index].profile.intent.signature);
        let earlier = &self.results[..self.results[..index].partition_point(|earlier| earlier.original.turn < turn)];
        let mut latest = earlier.iter().rev().take_while(|earlier| earlier.original.turn + 1 == turn);
        let is_shortened = |earlier: &TrackedResult<'_>| earlier.form.is_some() && !earlier.is(Decision::Tools);
        latest.find(|earlier| is_shortened(earlier) && earlier.profile.intent.signature == signature)
    }

    /// Whether a result is there only because text was hidden, though no form put it there: the MCP tool's answer, or
    /// a call that was made again for the same output.
    pub(super) fn is_fetched_back(&self, index: usize) -> bool {
        let result = &self.results[index];
        result.profile.intent.is_recall_tool()
            || self.repeated_by(index).is_some_and(|earlier| earlier.original.size() == result.original.size())
    }

    /// The kind of text that a result of this history hides under `id`.
    pub(super) fn hidden_under(&self, id: &RecallId) -> Option<Hidden> {
        let mut sources = self.results.iter().filter(|source| source.recall_id() == Some(id));
        sources.find_map(|source| source.form.as_ref()?.hides)
    }

    /// The results that bring back hidden text at the model's wish, each with the kind of that text.
    pub(super) fn recalls(&self) -> impl Iterator<Item = (&TrackedResult<'a>, Hidden)> {
        self.results.iter().filter_map(|result| {
            let by_shell = result.recall_id().filter(|_| result.is(Decision::Recall) && !result.profile.says_unchanged);
            Some((result, self.hidden_under(by_shell.or(result.profile.intent.recalled.as_ref())?)?))
        })
    }

    /// Some results, as the model sees them.
    pub(super) fn visible(&self, results: impl Iterator<Item = usize>, tools: &Tools) -> Vec<Visible> {
        let visible = |result: &TrackedResult<'_>| {
            let lines = result.form.as_ref().map_or(&result.profile.lines, |form| shown_lines(form, tools));
            Visible { key: result.subject, intent: result.profile.intent.clone(), lines: lines.clone() }
        };
        results.map(|index| visible(&self.results[index])).collect()
    }

    pub(super) fn edits(&self) -> impl Iterator<Item = Edit> {
        let edited = self.results.iter().filter_map(|result| Some((result, result.form.as_ref()?.decision)));
        edited.flat_map(|(result, decision)| {
            result.replacements().map(move |(span, new)| Edit { span, replacement: new.clone(), decision })
        })
    }
}

/// The lines that a form shows. They are read from the text itself, whichever version's rules wrote it.
fn shown_lines<'a>(form: &'a Form, tools: &Tools) -> &'a Fingerprints {
    form.lines.get_or_init(|| fingerprints(&Output::unwrap(form.parts.iter().flatten().cloned().collect(), tools)))
}
