//! What was decided at a point of a history, as it is kept in memory.

use std::sync::atomic::{AtomicBool, AtomicI64};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use trommel_core::history::{Form, Key, Text, encode};
use trommel_core::output::{Output, Tools};
use trommel_core::shortening::Fingerprints;
use trommel_core::time::Timestamp;

/// Subjects and the forms that they take. `None` is whole.
pub type Forms = Vec<(Key, Option<Arc<Sent>>)>;

/// What was decided at one point of a history. It never changes afterwards, so replicas may all cache it.
pub struct Step {
    pub forms: Forms,
    pub decided_at: Timestamp,
    pub is_stored: AtomicBool,
    /// When the store was last told that this is in use.
    pub touched_at: AtomicI64,
}

/// A form, ready to be spliced in.
pub struct Sent {
    pub form: Form,
    pub encoded: Vec<Option<Bytes>>,
    lines: OnceLock<Fingerprints>,
}

impl Sent {
    pub fn new(form: Form) -> Arc<Self> {
        let encoded = form.parts.iter().map(|part| part.as_deref().map(encode)).collect();
        Arc::new(Self { form, encoded, lines: OnceLock::new() })
    }

    /// The lines that this form shows. They are read from the text itself, whichever version's rules wrote it.
    pub fn lines(&self, tools: &Tools) -> &Fingerprints {
        self.lines.get_or_init(|| {
            Fingerprints::of_output(&Output::unwrap(self.form.parts.iter().flatten().cloned().collect(), tools))
        })
    }

    /// Bytes that this form takes off `parts`. Negative if it adds to them.
    pub fn removes(&self, parts: &[Text]) -> i64 {
        parts
            .iter()
            .zip(&self.encoded)
            .filter_map(|(old, new)| Some(old.size() as i64 - new.as_ref()?.len() as i64))
            .sum()
    }
}
