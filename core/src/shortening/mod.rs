//! `tool.admission`: shortens a new result before it is first sent. Output stays unless it is recognised as noise, is
//! still visible earlier, or is so long that a cut pays.

mod long_output;
mod meters;
mod paths;
mod repeats;
mod review;
pub(crate) mod templates;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use regex::Regex;
use serde::Deserialize;

pub(crate) use self::meters::fold_meters;
pub use self::repeats::Visible;
pub use self::review::Proposal;
use crate::decision::Decision;
use crate::history::Hidden;
use crate::output::{Draft, Gap, Intent, Kind, Line, Output, RecallMarkers, Tools};
use crate::pricing::{CostModel, RecallCount};
use crate::test_log;
use crate::text::start_of;

/// A shorter result costs less than a marker and the doubt that it raises.
pub const MIN_BYTES: usize = 500;
/// Harnesses cut output far below this. Above it a result is sent whole, which bounds a decision's time and memory.
pub const MAX_BYTES: usize = 8 << 20;
pub const MAX_LINES: usize = 100_000;
/// The last lines hold totals and exit status, so no rule cuts them.
pub const END_LINES: usize = 3;
/// A model that misses part of a long output fetches about as much as its shell shows at once.
pub const FETCHED_BYTES: usize = 32 * 1024;
/// The chance of that. A real model fetched nine of nine cut answers again, and none of 16 logs and repeats.
pub const ANSWER_RECALL_CHANCE: f64 = 0.9;
pub const LOG_RECALL_CHANCE: f64 = 0.1;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub exempt_tools: Vec<String>,
    pub keep_bytes: usize,
    pub always_cut: bool,
}

impl Settings {
    /// The size up to which output is never cut for its length.
    pub fn whole_bytes(&self) -> usize {
        self.keep_bytes.saturating_mul(3)
    }
}

/// A new result, and everything that a decision about it may depend on.
pub struct NewResult {
    pub parts: Vec<String>,
    pub intent: Arc<Intent>,
    /// The earlier results of the request, as they are sent.
    pub earlier: Vec<Visible>,
    pub markers: RecallMarkers,
    pub tools: Arc<Tools>,
    pub settings: Arc<Settings>,
    pub costs: CostModel,
    /// What the model has asked back in this conversation.
    pub recalled: BTreeSet<Hidden>,
    pub recall_counts: BTreeMap<Hidden, RecallCount>,
}

impl NewResult {
    pub fn size(&self) -> usize {
        self.parts.iter().map(String::len).sum()
    }

    pub(crate) fn draft(&self) -> Draft {
        Draft::new(Output::unwrap(self.parts.clone(), &self.tools), &self.tools)
    }

    pub(crate) fn may_hide(&self, hidden: Hidden) -> bool {
        self.markers.can_recall() && !self.recalled.contains(&hidden)
    }

    /// Whether a cut for length alone is worth the risk of a recall.
    pub(crate) fn cut_pays(&self, hidden: Hidden, removed: usize) -> bool {
        let seen = self.recall_counts.get(&hidden).copied().unwrap_or_default();
        let chance = seen.chance(if hidden == Hidden::Log { LOG_RECALL_CHANCE } else { ANSWER_RECALL_CHANCE });
        self.settings.always_cut
            || self.costs.gain(removed, chance, seen.fetched(removed.min(FETCHED_BYTES)))
                > crate::billing::Dollars::ZERO
    }

    pub(crate) fn refer_back(&self, draft: &mut Draft, spared: usize) {
        if !self.recalled.contains(&Hidden::Repeats) {
            repeats::refer_back(draft, &self.earlier, spared);
        }
    }

    /// Cuts what is left of an output, if that is too long and the cut pays.
    pub(crate) fn cut_if_long(&self, draft: &mut Draft, hidden: Hidden) {
        let Some(lines) = self.cut(draft, hidden) else { return };
        draft.hides = hidden;
        let mut downloads = draft.lines.iter_mut().filter(|line| long_output::is_download(&line.text)).peekable();
        if downloads.peek().is_none() {
            draft.lines = lines;
            return;
        }
        // Without them, the rest may be short enough to go whole.
        downloads.for_each(|line| line.omit(Gap::Progress));
        if let Some(lines) = self.cut(draft, hidden) {
            draft.lines = lines;
        }
    }

    fn cut(&self, draft: &Draft, hidden: Hidden) -> Option<Vec<Line>> {
        let size = open_bytes(&draft.lines);
        if size <= self.settings.whole_bytes() || !self.may_hide(hidden) {
            return None;
        }
        // What a search finds is no failure of the search.
        let texts = draft.texts().into_iter().zip(&draft.lines);
        let texts: Vec<_> = texts.map(|(text, line)| if line.heading > 0 { "" } else { text }).collect();
        let mut needed = self.intent.named_in(&texts);
        if matches!(self.intent.kind, Kind::Run | Kind::Unknown) {
            needed.extend(test_log::needed(&texts));
        }
        let mut lines = draft.lines.clone();
        long_output::cut(&mut lines, self.settings.keep_bytes, &needed);
        self.cut_pays(hidden, size - open_bytes(&lines)).then_some(lines)
    }
}

fn open_bytes(lines: &[Line]) -> usize {
    lines.iter().filter(|line| line.gap().is_none()).map(|line| line.size() - line.heading).sum()
}

/// What the rules make of a result that is no log.
pub fn propose(result: &NewResult) -> Proposal {
    let (mut draft, intent) = (result.draft(), &result.intent);
    let opens_directory = intent.may_open_directory() && paths::is_listing(&draft.texts());
    let kind = if opens_directory { Kind::Listing } else { intent.kind };
    let hidden = match kind {
        Kind::Search => Hidden::Search,
        Kind::Listing => Hidden::Listing,
        _ => Hidden::Output,
    };
    let is_exact = kind >= Kind::Edit || (kind >= Kind::Query && long_output::is_written_text(&draft.texts(), intent));
    if !is_exact {
        draft.strip_terminal_noise(kind >= Kind::Run && result.may_hide(Hidden::Repeats));
    }
    result.refer_back(&mut draft, if is_exact { 0 } else { END_LINES });
    if intent.searches() {
        paths::mark_hits(&mut draft.lines);
    }
    if !is_exact {
        if kind >= Kind::Run && result.may_hide(Hidden::Repeats) {
            repeats::fold_equal_lines(&mut draft.lines);
            fold_meters(&mut draft);
        }
        result.cut_if_long(&mut draft, hidden);
    }
    Proposal::new(Decision::Admission, draft)
}

pub(crate) fn is_error(line: &str) -> bool {
    static ERROR: LazyLock<Regex> = LazyLock::new(|| {
        let words =
            r"(?i-u:error|exception|fatal|panic(ked)?|failed|failure|denied)(?-u:\b)[:!\] ]|ERROR|FAIL|Traceback";
        Regex::new(words).expect("a valid pattern")
    });
    ERROR.is_match(start_of(line, 400))
}
