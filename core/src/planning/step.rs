//! What was decided at one position of a history.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};

use serde::{Deserialize, Serialize};

use crate::decision::Decision;
use crate::history::{Form, Key};
use crate::time::Timestamp;

/// Subjects and the forms that they take. `None` is whole.
pub type Forms = Vec<(Key, Option<Arc<Form>>)>;

/// Once it is stored it never changes, so replicas may all cache it.
pub struct Step {
    pub position: Key,
    /// In a new step, the position's own subject comes first. The others are the stubs of a batch.
    pub forms: Forms,
    /// The positions of the batches that hold from here on. Format 1 did not record them.
    pub batches: Option<Arc<[Key]>>,
    pub observed: Vec<Observed>,
    pub decided_at: Timestamp,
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
        Self { position, forms, batches, observed: Vec::new(), decided_at, is_stored, touched_at, held_by: 0.into() }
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
