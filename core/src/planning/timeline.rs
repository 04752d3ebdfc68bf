//! A history as the journal sees it: a chain of positions, and the form that each result has at the end of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};

use super::tracked_result::TrackedResult;
use super::whole_history::WholeHistory;
use super::{FirstTools, Observed, SkillPassage, Step};
use crate::decision::Decision;
use crate::history::{Edit, Fingerprints, Form, Hidden, History, Key, Reasoning, RecallId};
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
    /// The model's turns up to this one go without their reasoning.
    pub(super) reasoning_gone: usize,
    /// Up to this turn it would have gone without trommel too.
    pub(super) reasoning_void: usize,
    pub(super) is_window_large: bool,
    /// Stands for the results and turns before the latest sweep.
    pub(super) last_sweep: Option<Key>,
    pub(super) history: &'a History,
    by_subject: HashMap<Key, usize>,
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
    TurnWithoutResult {
        after: usize,
        distance: usize,
    },
    /// A person's message after that many turns. Its key stands for all that came before, words included.
    Message {
        after: usize,
        turn: usize,
        before: Key,
        subject: Key,
    },
    Skills(usize),
}

impl Position {
    pub fn is_on_chain(&self) -> bool {
        matches!(self.place, Place::Result(_) | Place::TurnWithoutResult { .. })
    }

    pub(super) fn result(&self) -> Option<usize> {
        if let Place::Result(result) = self.place { Some(result) } else { None }
    }

    /// The result at it, or the last one before it.
    pub(super) fn last_result(&self) -> Option<usize> {
        match self.place {
            Place::Result(result)
            | Place::TurnWithoutResult { after: result, .. }
            | Place::Message { after: result, .. } => Some(result),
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
        let (mut chain, mut whole) = (Key::default(), WholeHistory::new(history));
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
                forgotten_before: 0,
            });
            add(chain, Place::Result(index), result.turn);
            whole.add_result(profile.identity);

            // These branch off the chain, so that a harness which drops or merges turns does not break it.
            let next_turn = history.results.get(index + 1).map_or(history.turns + 1, |next| next.turn);
            for turn in result.turn + 1..next_turn {
                let distance = turn - result.turn;
                add(chain.nth(distance), Place::TurnWithoutResult { after: index, distance }, turn);
                if let Some((key, subject)) = whole.up_to_message(turn, result) {
                    add(key, Place::Message { after: index, turn, before: chain.nth(distance), subject }, turn);
                }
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
            reasoning_gone: 0,
            reasoning_void: 0,
            is_window_large: false,
            last_sweep: None,
            history,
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
        match position.place {
            Place::Result(result) => self.results[result].subject,
            Place::Message { subject, .. } => subject,
            Place::TurnWithoutResult { .. } | Place::Skills(_) => position.key,
        }
    }

    /// What a position was about before its conversation moved to a personal token, if that is another subject.
    pub(super) fn shared_subject_at(&self, position: usize) -> Option<Key> {
        match self.positions[position].place {
            Place::Result(result) => self.results[result].shared_subject,
            Place::Skills(passage) => self.skills[passage].shared_key,
            Place::TurnWithoutResult { .. } | Place::Message { .. } => None,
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
        let call = |(subject, _): &(Key, _)| Some(&self.results[self.index_of(*subject)?].short_call()?.1.recall);
        let own = move |(subject, form): &'s (Key, Option<Arc<Form>>)| {
            form.as_deref().filter(|form| has_text(subject, form))?.recall.as_ref()
        };
        step.forms.iter().filter_map(own).chain(step.forms.iter().filter_map(call))
    }

    /// Gives effect to forms that were decided at `position`.
    pub(super) fn apply(&mut self, position: usize, forms: &[(Key, Option<Arc<Form>>)]) {
        let (position, mut is_batch) = (&self.positions[position], false);
        let next = position.last_result().map_or(0, |result| result + 1);
        for (subject, form) in forms {
            if let Some(result) = self.by_subject.get(subject).map(|index| &mut self.results[*index]) {
                result.form.clone_from(form);
                result.forgotten_before = next;
                is_batch |= result.is(Decision::Forgetting);
            } else if let (Place::Message { turn, before, .. }, Some(drops_reasoning)) =
                (position.place, form.as_ref().and_then(|form| form.drops_reasoning))
            {
                self.last_sweep = Some(before);
                self.reasoning_gone = if drops_reasoning { turn } else { self.reasoning_gone };
                self.is_window_large |= form.as_ref().is_some_and(|form| form.is_window_large);
                if form.as_ref().is_some_and(|form| form.is_reasoning_void) {
                    self.reasoning_void = turn;
                }
            } else if let Place::Skills(_) = position.place {
                self.skill_forms.extend(form.clone().map(|form| (*subject, form)));
            }
        }
        if is_batch {
            self.batches = self.batches.iter().copied().chain([position.key]).collect();
            self.after_last_batch = next;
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
        let forms = self.results.iter().filter_map(|source| source.form.as_deref());
        forms.filter(|form| form.originals().any(|own| own == id)).find_map(|form| form.hides)
    }

    /// The JSON of the images that a result of this history hides under `id`.
    pub(super) fn images_under(&self, id: &RecallId) -> Vec<String> {
        let source = self.results.iter().find(|source| source.recall_id() == Some(id) && source.removed_images() > 0);
        let images = source.into_iter().flat_map(|source| &source.original.images);
        images.map(|image| String::from_utf8_lossy(image.raw()).into_owned()).collect()
    }

    /// The results that fetch, by the agent's own tools, what had been forgotten. Each has the kind of that text.
    pub(super) fn rereads(&self) -> Vec<(usize, Hidden)> {
        let (mut latest, mut rereads) = (HashMap::<Result<&str, Key>, &TrackedResult<'_>>::new(), Vec::new());
        for (index, result) in self.results.iter().enumerate().filter(|_| !self.batches.is_empty()) {
            let intent = &result.profile.intent;
            let has_file = intent.kind == Kind::Read || result.short_call().is_some();
            let files = intent.file_names().filter(|_| has_file).map(Ok);
            let earlier =
                Vec::from_iter(files.chain([Err(intent.signature)]).filter_map(|name| latest.insert(name, result)));
            let is_fetched = |lost: &&TrackedResult<'_>| {
                lost.is(Decision::Forgetting)
                    && lost.forgotten_before <= index
                    // A test that runs again may well have been due.
                    && (intent.kind == Kind::Read || intent.kind != Kind::Edit && lost.original.size() == result.original.size())
            };
            let hidden = earlier.into_iter().find(is_fetched).and_then(|lost| lost.form.as_ref()?.hides);
            rereads.extend(hidden.filter(|_| !result.is(Decision::Recall)).map(|hidden| (index, hidden)));
        }
        rereads
    }

    /// The reasoning that is left out.
    pub(super) fn dropped_reasoning(&self) -> &'a [Reasoning] {
        let all = &self.history.reasoning;
        &all[..all.partition_point(|reasoning| reasoning.turn <= self.reasoning_gone)]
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
        let results = edited.flat_map(|(result, decision)| {
            let texts = result.replacements().map(|(span, new)| (span, new.clone()));
            texts.chain(result.image_edits(self.history.text_type)).map(move |(span, replacement)| Edit {
                span,
                replacement,
                decision,
            })
        });
        // A call may have several results.
        let calls = self.results.iter().filter_map(TrackedResult::short_call).map(|call| (call.0.span().start, call));
        let calls = BTreeMap::from_iter(calls).into_values().map(|(old, new)| (old.span(), new.json.clone().into()));
        let reasoning = self.dropped_reasoning().iter().map(|reasoning| (reasoning.span.clone(), bytes::Bytes::new()));
        results.chain(calls.chain(reasoning).map(|(span, replacement)| Edit {
            span,
            replacement,
            decision: Decision::Forgetting,
        }))
    }
}

/// The lines that a form shows. They are read from the text itself, whichever version's rules wrote it.
fn shown_lines<'a>(form: &'a Form, tools: &Tools) -> &'a Fingerprints {
    form.lines.get_or_init(|| fingerprints(&Output::unwrap(form.parts.iter().flatten().cloned().collect(), tools)))
}
