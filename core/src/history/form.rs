//! What a decision makes of a text.

use std::sync::OnceLock;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Fingerprints, Key, RecallId, encode};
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
    /// What the model cannot see in this form. `None` if it can see everything.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hides: Option<Hidden>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<ShortCall>,
    /// The text that stands in for each of the result's images.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub for_images: Option<String>,
    /// The JSON of the images that a recall gives back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<String>,
    /// Set in the form of a person's message that has a sweep: whether all reasoning before it is left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drops_reasoning: Option<bool>,
    /// Set in the same form if that reasoning had lost its validity already, so that leaving it out saves nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_reasoning_void: bool,
    /// Set in the same form if the prompt was larger than a usual window, so that the agent's window is too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_window_large: bool,
    /// Worked out on first use, since a form is resent with every request. It must not be edited after that.
    #[serde(skip)]
    pub(crate) encoded: OnceLock<Vec<Option<Bytes>>>,
    #[serde(skip)]
    pub(crate) lines: OnceLock<Fingerprints>,
}

impl Form {
    pub fn new(decision: Decision, parts: Vec<Option<String>>, recall: Option<RecallId>) -> Self {
        let (targets, hides, call, for_images, images, encoded, lines) = Default::default();
        let (drops_reasoning, is_reasoning_void, is_window_large) = Default::default();
        Self {
            decision,
            parts,
            recall,
            targets,
            hides,
            call,
            for_images,
            images,
            drops_reasoning,
            is_reasoning_void,
            is_window_large,
            encoded,
            lines,
        }
    }

    /// The archived texts that it hides or gives back.
    pub fn originals(&self) -> impl Iterator<Item = &RecallId> {
        self.recall.iter().chain(self.call.iter().map(|call| &call.recall))
    }

    pub fn with_parts(&self, parts: Vec<Option<String>>) -> Self {
        Self { parts, encoded: OnceLock::new(), lines: OnceLock::new(), ..self.clone() }
    }

    /// Each part as a JSON string.
    pub fn encoded(&self) -> &[Option<Bytes>] {
        self.encoded.get_or_init(|| self.parts.iter().map(|part| part.as_deref().map(encode)).collect())
    }
}

/// The arguments of a result's call, without their long values.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShortCall {
    /// Stands for the arguments that it replaces. Providers reuse call ids.
    pub of: Key,
    pub json: String,
    pub recall: RecallId,
}

/// The kinds of hidden text that recalls are counted by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hidden {
    /// Lines that are visible elsewhere, or that a terminal drew over.
    Repeats,
    Log,
    Search,
    Listing,
    /// Any other output that was cut for its length.
    Output,
    Forgotten,
    /// What a sweep forgot. Each sweep counts as one cut.
    Swept,
}

impl Hidden {
    pub const ALL: [Self; 7] =
        [Self::Repeats, Self::Log, Self::Search, Self::Listing, Self::Output, Self::Forgotten, Self::Swept];

    pub fn name(self) -> &'static str {
        ["repeats", "log", "search", "listing", "output", "forgotten", "swept"][self as usize]
    }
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
