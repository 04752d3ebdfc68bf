//! What was decided at one position of a history.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};

use serde::{Deserialize, Serialize};

use super::Batch;
use crate::decision::Decision;
use crate::history::{Form, Key};
use crate::time::Timestamp;

/// Subjects and the forms that they take. `None` is whole.
pub type Forms = Vec<(Key, Option<Arc<Form>>)>;

/// Once it is stored and not pending it never changes, so replicas may all cache it.
pub struct Step {
    pub position: Key,
    /// In a new step, the position's own subject comes first. The others are the stubs of a batch.
    pub forms: Forms,
    /// The positions of the batches that hold from here on. Format 1 did not record them.
    pub batches: Option<Arc<[Key]>>,
    /// Set if it has stubs of a new batch.
    pub batch: Option<Batch>,
    pub observed: Vec<Observed>,
    pub decided_at: Timestamp,
    /// Whether it has edits to which no successful reply has begun.
    pub is_pending: bool,
    /// Until it is, it is only this process's memory of what it sent, and a stored step overrules it.
    pub is_stored: AtomicBool,
    /// When the store was last told that this is in use.
    pub touched_at: AtomicI64,
    /// Stands for the person who was last made sure of its originals. Zero is none.
    pub held_by: AtomicU64,
}

impl Step {
    pub fn new(position: Key, forms: Forms, batches: Option<Arc<[Key]>>, decided_at: Timestamp) -> Self {
        let (is_stored, touched_at) = (false.into(), decided_at.0.into());
        Self {
            position,
            forms,
            batches,
            batch: None,
            observed: Vec::new(),
            decided_at,
            is_pending: false,
            is_stored,
            touched_at,
            held_by: 0.into(),
        }
    }

    /// The decisions whose edits it brings. The tools' first order changes nothing where it is decided.
    pub fn editors(&self) -> impl Iterator<Item = Decision> {
        let decisions = self.forms.iter().filter_map(|(_, form)| Some(form.as_ref()?.decision));
        decisions.filter(|decision| *decision != Decision::CacheRepair)
    }

    /// The same step, pending if `is_untried` and it has edits.
    pub(super) fn pending_if(self, is_untried: bool) -> Self {
        let is_pending = is_untried && self.editors().next().is_some();
        Self { is_pending, ..self }
    }

    pub fn confirmed(&self) -> Self {
        Self { batch: self.batch, held_by: self.held_by.load(Relaxed).into(), ..self.with_forms(self.forms.clone()) }
    }

    /// Its own subjects go whole, and those of its batch keep the forms that they had.
    pub fn withdrawn(&self) -> Self {
        let is = |form: &Option<Arc<Form>>, decision| form.as_ref().is_some_and(|form| form.decision == decision);
        let is_message = |form: &Option<Arc<Form>>| form.as_ref().is_some_and(|form| form.drops_reasoning.is_some());
        let own = self.forms.iter().filter(|(_, form)| is_message(form) || !is(form, Decision::Forgetting));
        self.with_forms(
            own.map(|(subject, form)| (*subject, form.clone().filter(|_| is(form, Decision::CacheRepair)))).collect(),
        )
    }

    fn with_forms(&self, forms: Forms) -> Self {
        Self {
            observed: self.observed.clone(),
            ..Self::new(self.position, forms, self.batches.clone(), self.decided_at)
        }
    }

    pub fn changes_anything(&self) -> bool {
        self.forms.iter().any(|(_, form)| form.is_some())
    }
}

/// What a decision in `observe` mode would have taken off a text, in this request and in all that follow it. The
/// journal stores this as JSON.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Observed {
    pub subject: Key,
    pub decision: Decision,
    pub bytes: i64,
}
