//! Finds the forms of a history that its harness has pruned. The chain of positions is broken then, so each result is
//! looked up by its own key, and names the batches that held when it was first sent.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Forms, Place, Step, Timeline};
use crate::decision::Decision;
use crate::history::{Form, Key};

#[derive(Default)]
pub struct Recovery {
    results: HashMap<Key, Past>,
    /// Each batch's stubs, by its position.
    batches: HashMap<Key, Forms>,
}

/// What the journal has about one result, or about a person's message.
struct Past {
    /// Where it has stood in earlier chains.
    positions: Vec<Key>,
    /// As of its first step. A later one may be another fork's.
    batches: Option<Arc<[Key]>>,
    form: Option<Arc<Form>>,
    stub: Option<Arc<Form>>,
    /// The position of its latest step, if that was a batch.
    batch: Option<Key>,
}

fn is_stub(form: &Option<Arc<Form>>) -> bool {
    form.as_ref().is_some_and(|form| form.decision == Decision::Forgetting)
}

impl Recovery {
    /// The subjects to ask the journal about. None, unless the chain has broken or the conversation has moved from the
    /// shared token to a personal one.
    pub fn subjects(timeline: &Timeline<'_>) -> Vec<Key> {
        let old = || timeline.positions.iter().enumerate().filter(|(_, position)| !position.is_new);
        let lost = || old().filter(|(_, position)| position.step.is_none());
        let mut subjects: Vec<_> = lost().filter_map(|(position, _)| timeline.shared_subject_at(position)).collect();
        let messages = lost().filter(|(_, position)| matches!(position.place, Place::Message { .. }));
        subjects.extend(messages.map(|(position, _)| timeline.subject_at(position)));
        if lost().any(|(_, position)| position.result().is_some()) {
            subjects.extend(old().filter_map(|(_, position)| Some(timeline.results[position.result()?].subject)));
        }
        subjects
    }

    /// From the journal's steps about those subjects.
    pub fn new(mut steps: Vec<Step>) -> Self {
        steps.sort_by_key(|step| step.decided_at);
        let mut results = HashMap::<Key, Past>::default();
        for step in steps {
            for (subject, form) in step.forms {
                let first = || Past {
                    positions: Vec::new(),
                    batches: step.batches.clone(),
                    form: None,
                    stub: None,
                    batch: None,
                };
                let past = results.entry(subject).or_insert_with(first);
                past.batch = is_stub(&form).then_some(step.position);
                if is_stub(&form) {
                    past.stub = form;
                } else {
                    past.form = form;
                    past.positions.push(step.position);
                }
            }
        }
        Self { results, batches: HashMap::default() }
    }

    /// The positions whose steps `add_batches` needs.
    pub fn batch_positions(&self, timeline: &Timeline<'_>) -> Vec<Key> {
        let lost = timeline.positions.iter().enumerate().filter(|(_, at)| !at.is_new && at.step.is_none());
        let all: foldhash::HashSet<_> = lost.flat_map(|(position, _)| self.batches_at(timeline, position)).collect();
        all.into_iter().collect()
    }

    pub fn add_batches(&mut self, steps: Vec<Step>) {
        for mut step in steps {
            step.forms.retain(|(_, form)| is_stub(form));
            self.batches.insert(step.position, step.forms);
        }
    }

    fn past(&self, subject: Key, shared_subject: Option<Key>) -> Option<&Past> {
        self.results.get(&subject).or_else(|| self.results.get(&shared_subject?))
    }

    fn batches_at(&self, timeline: &Timeline<'_>, position: usize) -> Vec<Key> {
        let past = |result: usize| self.past(timeline.results[result].subject, timeline.results[result].shared_subject);
        let batches = match timeline.positions[position].place {
            Place::Result(result) => past(result).and_then(|past| past.batches.as_deref()).map(<[Key]>::to_vec),
            Place::TurnWithoutResult { after, distance } => {
                past(after).map(|past| past.positions.iter().map(|position| position.nth(distance)).collect())
            }
            Place::Message { subject, .. } => self.results.get(&subject).map(|past| Vec::from_iter(past.batch)),
            Place::Skills(_) => None,
        };
        batches.unwrap_or_default()
    }

    /// The forms that an old position without a step must have had. A result that is not known went out whole.
    pub(super) fn forms_at(&self, timeline: &Timeline<'_>, position: usize) -> Forms {
        let subject = timeline.subject_at(position);
        let past = self.past(subject, timeline.shared_subject_at(position));
        let mut forms = vec![(subject, past.and_then(|past| past.form.clone()))];
        let Some(last) = timeline.positions[position].last_result().filter(|_| !self.results.is_empty()) else {
            return forms;
        };
        let mut stubs = HashMap::default();
        if past.is_some_and(|past| past.batches.is_none()) {
            // Format 1 cannot tell whose batch a stub was.
            let stub = |subject: Key| Some((subject, Some(self.results.get(&subject)?.stub.clone()?)));
            stubs.extend(timeline.results[..=last].iter().filter_map(|result| stub(result.subject)));
        }
        let batches = self.batches_at(timeline, position);
        stubs.extend(batches.iter().filter_map(|batch| self.batches.get(batch)).flatten().cloned());
        if let Some(own) = stubs.remove(&subject) {
            forms[0].1 = own;
        }
        let is_due = |result: usize| result <= last && !timeline.results[result].is(Decision::Forgetting);
        forms.extend(stubs.into_iter().filter(|(subject, _)| timeline.index_of(*subject).is_some_and(is_due)));
        forms
    }
}
