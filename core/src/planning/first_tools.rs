//! The tool definitions that a conversation began with, and their order. They are decided at its first request.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::tracked_result::TrackedResult;
use super::{Forms, Inputs, Observed, Plan, Removed, Step, Timeline};
use crate::decision::{Decision, Mode};
use crate::definitions::{self, Definition, Selection, ToolList};
use crate::history::{Form, History, Key, Rewrite};

/// The journal's positions for them. Their keys are part of the stored format.
#[derive(Default)]
pub struct FirstTools {
    /// The conversation's own, which wins.
    pub own: Option<Entry>,
    /// Those by which a fork under another id finds it.
    pub by_history: Vec<Entry>,
    /// Only a first request needs it.
    pub selection: Option<Selection>,
    /// It is read only if [`FirstTools::needs_tool_list`] says so.
    pub tool_list: Option<Arc<ToolList>>,
}

pub struct Entry {
    pub key: Key,
    pub step: Option<Arc<Step>>,
    /// Whether it gets this conversation's step, if it has none. Others are only looked at.
    pub is_kept_up: bool,
}

impl Entry {
    pub fn of_conversation(id: &str) -> Self {
        Self { key: Key::of(["tools of a conversation", id]), step: None, is_kept_up: true }
    }

    /// The surest first. `first_turn` stands for what came of the model's first turn, and `origin` is the conversation
    /// that got that turn as its reply. The keys are the same for everyone, so that they outlast a change of token. A
    /// form only ever applies to the very definition that it was made from.
    pub fn of_history(history: &History, first_turn: Option<u128>, origin: Option<&str>) -> Vec<Self> {
        let mut asked = history.asked();
        let opening = Key::of(["tools of a history", "", &asked.next().unwrap_or_default().1]);
        let entry = |key, is_kept_up| Self { key, step: None, is_kept_up };
        let Some(turn) = first_turn.map(|turn| opening.then(Key(turn.to_le_bytes()))) else {
            return vec![entry(opening, true)];
        };
        let began_with_call = history.results.first().is_some_and(|result| result.turn == 1);
        // Many conversations have the same greeting and the same answer to it.
        let second_words = (!began_with_call).then(|| asked.next()).flatten();
        let entries = [
            second_words.map(|(_, words)| entry(turn.then(Key::of([words])), true)),
            origin.map(|id| entry(Self::of_conversation(id).key, false)),
            Some(entry(turn, true)),
            // Its first request came a moment ago, even if the reply was not recognised or a crash lost it.
            (began_with_call && history.turns == 1).then(|| entry(opening, false)),
        ];
        entries.into_iter().flatten().collect()
    }
}

impl FirstTools {
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.own.iter().chain(&self.by_history)
    }

    pub fn entries_mut(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.own.iter_mut().chain(&mut self.by_history)
    }

    fn known(&self, history: &History) -> Option<&Arc<Step>> {
        // The same first words are no reason to begin the same way.
        let by_history = self.by_history.iter().filter(|_| history.turns > 0);
        self.own.iter().chain(by_history).find_map(|entry| entry.step.as_ref())
    }

    pub fn needs_tool_list(&self, inputs: &Inputs<'_>) -> bool {
        match self.known(inputs.history) {
            Some(step) => step.changes_anything() || !step.observed.is_empty(),
            None => self.is_open(inputs.history) && (self.shortens(inputs) || sorts(inputs)),
        }
    }

    /// A history that is under way and unknown began whole.
    fn is_open(&self, history: &History) -> bool {
        self.own.is_some() && history.turns == 0
    }

    fn shortens(&self, inputs: &Inputs<'_>) -> bool {
        !inputs.is_off(Decision::Tools)
            && self.selection.as_ref().is_some_and(|it| !it.is_empty())
            && inputs.markers.can_recall()
    }
}

fn sorts(inputs: &Inputs<'_>) -> bool {
    inputs.modes.of(Decision::CacheRepair) == Mode::Active
}

/// The forms and the order that hold for this request.
pub(super) struct ToolForms {
    tool_list: Option<Arc<ToolList>>,
    /// By the index of a definition.
    shortened: Vec<(usize, Arc<Form>)>,
    order: Option<Vec<usize>>,
    observed: Vec<Observed>,
    steps: Vec<Arc<Step>>,
}

pub(super) fn settle(inputs: &Inputs<'_>, first_tools: &FirstTools, may_decide: bool, plan: &mut Plan) -> ToolForms {
    let unread = ToolList::default();
    let tool_list = first_tools.tool_list.as_deref().unwrap_or(&unread);
    let (forms, observed) = match first_tools.known(inputs.history) {
        Some(step) => (step.forms.iter().filter(|(_, form)| form.is_some()).cloned().collect(), step.observed.clone()),
        None if may_decide && first_tools.is_open(inputs.history) => decide(inputs, first_tools, tool_list, plan),
        None => Default::default(),
    };
    let is_untried = first_tools.known(inputs.history).is_none_or(|step| step.is_pending);
    let step = |entry: &Entry| {
        // Two requests that race for the position collide on its own subject.
        let forms = [(entry.key, None)].into_iter().chain(forms.iter().cloned()).collect();
        Arc::new(
            Step { observed: observed.clone(), ..Step::new(entry.key, forms, None, inputs.now) }.pending_if(is_untried),
        )
    };
    let steps = first_tools.entries().filter(|entry| entry.is_kept_up && entry.step.is_none()).map(step).collect();

    let forms: HashMap<_, _> = forms.into_iter().filter_map(|(subject, form)| Some((subject, form?))).collect();
    let form = |(index, definition): (usize, &Definition)| Some((index, forms.get(&definition.subject)?.clone()));
    let first_order = forms.values().find(|form| form.decision == Decision::CacheRepair);
    ToolForms {
        shortened: tool_list.definitions.iter().enumerate().filter_map(form).collect(),
        order: first_order.and_then(|form| tool_list.order_of(form.parts.iter().flatten().map(String::as_str))),
        tool_list: first_tools.tool_list.clone(),
        observed,
        steps,
    }
}

fn decide(
    inputs: &Inputs<'_>,
    first_tools: &FirstTools,
    tool_list: &ToolList,
    plan: &mut Plan,
) -> (Forms, Vec<Observed>) {
    let (history, mut forms, mut seen) = (inputs.history, Forms::new(), HashSet::default());
    if sorts(inputs) && tool_list.names().nth(1).is_some() {
        let names = tool_list.names().map(|name| Some(name.to_owned())).collect();
        forms.push((Key::of(["order"]), Some(Form::new(Decision::CacheRepair, names, None).into())));
    }
    let is_chosen = |definition: &&Definition| {
        first_tools.shortens(inputs)
            && first_tools.selection.as_ref().is_some_and(|selection| selection.has(&definition.name))
            && !inputs.tools.is_essential(&definition.name)
            && !history.forced_tool.as_ref().is_some_and(|forced| definition.answers_to(forced))
            && seen.insert(definition.subject)
    };
    let shorten =
        |definition| Some((definition, definitions::shorten(definition, &history.tool_lists, &inputs.markers)?));
    let chosen: Vec<(&Definition, Rewrite)> =
        tool_list.definitions.iter().filter(is_chosen).filter_map(shorten).collect();
    if chosen.is_empty() {
        return (forms, Vec::new());
    }
    if inputs.modes.of(Decision::Tools) == Mode::Observe {
        plan.observed.push(summary(inputs, &chosen));
        let observed = |(definition, rewrite): &(&Definition, Rewrite)| Observed {
            subject: definition.subject,
            decision: Decision::Tools,
            bytes: definition.removed(&rewrite.form),
        };
        return (forms, chosen.iter().map(observed).collect());
    }
    plan.applied.push(summary(inputs, &chosen));
    for (definition, Rewrite { form, original, .. }) in chosen {
        plan.originals.extend(form.recall.clone().map(|id| (id, original)));
        forms.push((definition.subject, Some(form.into())));
    }
    (forms, Vec::new())
}

/// The ledger gets one rewrite for all of the tools.
fn summary(inputs: &Inputs<'_>, chosen: &[(&Definition, Rewrite)]) -> Rewrite {
    let all = |text: fn(&Rewrite) -> &str| chosen.iter().map(|(_, it)| text(it)).collect::<Vec<_>>().join("\n\n");
    let original = all(|rewrite| &rewrite.original);
    Rewrite {
        form: Form::new(Decision::Tools, Vec::new(), Some(inputs.markers.id(&original))),
        original,
        sent: all(|rewrite| &rewrite.sent),
        label: "tool definitions".to_owned(),
        reason: format!("{} named in tools.shorten, or never called", chosen.len()),
    }
}

impl ToolForms {
    fn shortened(&self) -> impl Iterator<Item = (&Definition, &Form)> {
        self.shortened.iter().filter_map(|(index, form)| Some((&self.tool_list.as_ref()?.definitions[*index], &**form)))
    }

    /// Appends a shortened tool's definition to the result at `index`, unless an earlier one shows it. Like a recall,
    /// this does not depend on the mode.
    pub fn disclose(&self, history: &History, timeline: &mut Timeline<'_>, index: usize, plan: &mut Plan) {
        let result = &timeline.results[index];
        let Some((definition, _)) = self.shortened().find(|(definition, _)| result.is_of(definition)) else { return };
        let earlier = timeline.results[..index].iter().filter(|earlier| earlier.is_of(definition));
        if earlier.filter_map(|earlier| earlier.form.as_deref()).any(definitions::has_definition) {
            return;
        }
        let cut = result.form.as_deref();
        let Some(rewrite) = definitions::with_definition(result.original, cut, definition, &history.tool_lists) else {
            return;
        };
        // A result that was cut stays that decision's, with its original and its references.
        let form = cut.map_or_else(|| rewrite.form.clone(), |cut| cut.with_parts(rewrite.form.parts.clone()));
        timeline.results[index].form = Some(form.into());
        plan.applied.push(rewrite);
    }

    /// Adds its steps, its edits and what they take off the prompt.
    pub fn finish(self, history: &History, timeline: &Timeline<'_>, plan: &mut Plan) {
        let shortened: Vec<_> = self.shortened().collect();
        let removed = |(definition, form): &(&Definition, &Form)| (definition.name.clone(), definition.removed(form));
        plan.shortened_tools = shortened.iter().map(removed).collect();
        plan.keeps_order = self.order.is_some();
        // Even a first request's tools may be cached, from another conversation, so they never count as new.
        count(&mut plan.removed, plan.shortened_tools.iter().map(|(_, bytes)| bytes).sum(), false);
        if let Some(tool_list) = &self.tool_list {
            plan.edits.extend(tool_list.edits(&history.tool_lists, &shortened, self.order.as_deref()));
            for observed in &self.observed {
                let Some(definition) = tool_list.definitions.iter().find(|it| it.subject == observed.subject) else {
                    continue;
                };
                count(&mut plan.would_remove, observed.bytes, false);
                if let Some(first) = timeline.results.iter().find(|result| result.is_of(definition)) {
                    let is_new = history.is_new(first.original.turn);
                    count(&mut plan.would_remove, -definitions::appended_bytes(definition), is_new);
                }
            }
        }
        plan.steps.extend(self.steps);
    }
}

impl TrackedResult<'_> {
    fn is_of(&self, definition: &Definition) -> bool {
        definition.answers_to(&self.profile.intent.tool)
    }
}

fn count(counts: &mut BTreeMap<Decision, Removed>, bytes: i64, is_new: bool) {
    if bytes != 0 {
        let removed = counts.entry(Decision::Tools).or_default();
        removed.now += bytes;
        removed.before += if is_new { 0 } else { bytes };
    }
}
