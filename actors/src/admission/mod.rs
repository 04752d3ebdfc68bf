//! `tool.admission`: shortens a new result before it is first sent.

mod bulk;
mod paths;
mod repeats;

use std::sync::Arc;

use actix::{Actor, Context, Handler, Message, ResponseFuture};
use serde::Deserialize;

pub use self::repeats::{Fingerprints, Visible};
use crate::decision::Decision;
use crate::history::Rewrite;
use crate::output::{Draft, Intent, Kind, Output, Signpost, Style, Tools};
use crate::work::{Panicked, isolated};

/// A shorter result costs less than a marker and the doubt that it raises.
pub const MIN_BYTES: usize = 500;
/// Harnesses cut output far below this. Above it a result is sent whole, which bounds a decision's time and memory.
pub const MAX_BYTES: usize = 8 << 20;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub exempt_tools: Vec<String>,
    pub keep_bytes: usize,
}

/// A new result, and everything that a decision about it may depend on.
pub struct Case {
    pub parts: Vec<String>,
    pub intent: Arc<Intent>,
    /// The earlier results of the request, as they are sent.
    pub earlier: Vec<Visible>,
    pub signpost: Signpost,
    pub tools: Arc<Tools>,
    pub keep_bytes: usize,
}

impl Case {
    pub fn size(&self) -> usize {
        self.parts.iter().map(String::len).sum()
    }

    pub fn draft(&self) -> Draft {
        Draft::new(Output::unwrap(self.parts.clone(), &self.tools), &self.tools)
    }
}

pub struct Admission;

impl Actor for Admission {
    type Context = Context<Self>;
}

#[derive(Message)]
#[rtype(result = "Result<Option<Rewrite>, Panicked>")]
pub struct Admit(pub Arc<Case>);

impl Handler<Admit> for Admission {
    type Result = ResponseFuture<Result<Option<Rewrite>, Panicked>>;

    fn handle(&mut self, Admit(case): Admit, _: &mut Context<Self>) -> Self::Result {
        Box::pin(isolated(case.size(), move || finish(&plan(&case), &case)))
    }
}

fn plan(case: &Case) -> Draft {
    let mut draft = case.draft();
    let kind = case.intent.kind;
    if kind >= Kind::Edit || (kind >= Kind::Run && bulk::is_written_text(&draft.texts(), kind)) {
        repeats::refer_back(&mut draft, &case.earlier, 0);
        return draft;
    }
    draft.strip_terminal_noise();
    repeats::refer_back(&mut draft, &case.earlier, bulk::END_LINES);
    if kind <= Kind::Search || paths::are_most_of(&draft.lines) {
        paths::find(&mut draft.lines);
    }
    if case.signpost.can_recall() {
        match kind {
            Kind::Listing | Kind::Search => paths::trim(&mut draft.lines, case.keep_bytes),
            // Nothing is known of what an unlisted tool's output is for, so more of it stays.
            Kind::Unknown => bulk::trim(&mut draft.lines, 2 * case.keep_bytes),
            _ => bulk::trim(&mut draft.lines, case.keep_bytes),
        }
    }
    draft
}

fn finish(draft: &Draft, case: &Case) -> Option<Rewrite> {
    let style = Style { min_saving: 100, names_percent: 12 };
    draft.finish(Decision::Admission, &case.intent.label, &case.signpost, style)
}
