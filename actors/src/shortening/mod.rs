//! What the decisions about a new result share: the case before them, back-references, and the judge's review.

mod repeats;
mod review;

use std::sync::{Arc, LazyLock};

use regex::Regex;

pub use self::repeats::{Fingerprints, Visible, refer_back};
pub use self::review::review;
use crate::judge::Docket;
use crate::output::{Draft, Intent, Output, Signpost, Tools};
use crate::text::start_of;

/// A shorter result costs less than a marker and the doubt that it raises.
pub const MIN_BYTES: usize = 500;
/// Harnesses cut output far below this. Above it a result is sent whole, which bounds a decision's time and memory.
pub const MAX_BYTES: usize = 8 << 20;
/// The last lines hold totals and exit status, so no rule cuts them.
pub const END_LINES: usize = 3;

/// A new result, and everything that a decision about it may depend on.
pub struct Case {
    pub parts: Vec<String>,
    pub intent: Arc<Intent>,
    /// The earlier results of the request, as they are sent.
    pub earlier: Vec<Visible>,
    pub signpost: Signpost,
    pub tools: Arc<Tools>,
    pub keep_bytes: usize,
    /// What the person asked for.
    pub task: String,
    /// The dollars that one byte of this result is expected to cost over the rest of the run.
    pub byte_value: f64,
    pub docket: Arc<Docket>,
}

impl Case {
    pub fn size(&self) -> usize {
        self.parts.iter().map(String::len).sum()
    }

    pub fn draft(&self) -> Draft {
        Draft::new(Output::unwrap(self.parts.clone(), &self.tools), &self.tools)
    }
}

pub fn is_error(line: &str) -> bool {
    static ERROR: LazyLock<Regex> = LazyLock::new(|| {
        let words =
            r"(?i-u:error|exception|fatal|panic(ked)?|failed|failure|denied)(?-u:\b)[:!\] ]|ERROR|FAIL|Traceback";
        Regex::new(words).expect("a valid pattern")
    });
    ERROR.is_match(start_of(line, 400))
}
