//! What a decision makes of a text.

use serde::{Deserialize, Serialize};

use super::{Key, RecallId};
use crate::decision::Decision;

/// The form in which a text is sent. The journal stores this as JSON: fields may be added with a default, never changed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Form {
    pub decision: Decision,
    /// The new text of each part; `None` leaves a part as it came.
    pub parts: Vec<Option<String>>,
    /// The archived text that this form hides or gives back.
    pub recall: Option<RecallId>,
    /// The earlier results that its back-references point at.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub targets: Vec<Key>,
}

/// A decision's proposal, with what the archive and the ledger need to know of it.
#[derive(Clone, Debug)]
pub struct Rewrite {
    pub form: Form,
    /// The unwrapped text before the rewrite. It is archived under `form.recall`.
    pub original: String,
    /// The unwrapped text after it.
    pub sent: String,
    /// The call, as markers name it.
    pub label: String,
    pub reason: String,
}
