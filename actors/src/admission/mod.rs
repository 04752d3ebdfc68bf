//! `tool.admission`: shortens a new result before it is first sent.

mod bulk;
mod paths;

use std::sync::Arc;

use actix::{Actor, Addr, Context, Handler, Message, ResponseFuture};
use serde::Deserialize;

use crate::decision::Decision;
use crate::history::Rewrite;
use crate::judge::{Judge, questions};
use crate::output::{Draft, Fate, Gap, Kind, Line, Style};
use crate::shortening::{Case, END_LINES, refer_back, review};
use crate::work::{Panicked, isolated};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub exempt_tools: Vec<String>,
    pub keep_bytes: usize,
}

pub struct Admission(pub Addr<Judge>);

impl Actor for Admission {
    type Context = Context<Self>;
}

#[derive(Message)]
#[rtype(result = "Result<Option<Rewrite>, Panicked>")]
pub struct Admit(pub Arc<Case>);

impl Handler<Admit> for Admission {
    type Result = ResponseFuture<Result<Option<Rewrite>, Panicked>>;

    fn handle(&mut self, Admit(case): Admit, _: &mut Context<Self>) -> Self::Result {
        let judge = self.0.clone();
        Box::pin(async move {
            let (mut draft, case) = isolated(case.size(), move || (plan(&case), case)).await?;
            review(
                &mut draft.lines,
                &[Gap::Hits, Gap::Entries, Gap::Bulk, Gap::Errors],
                &questions::OUTPUT,
                &case,
                &judge,
            )
            .await;
            isolated(case.size(), move || finish(&draft, &case)).await
        })
    }
}

fn plan(case: &Case) -> Draft {
    let (mut draft, intent) = (case.draft(), &case.intent);
    let opens_directory = intent.may_open_directory() && paths::is_listing(&draft.texts());
    let kind = if opens_directory { Kind::Listing } else { intent.kind };
    let is_exact =
        kind >= Kind::Edit || (kind >= Kind::Run && bulk::is_written_text(&draft.texts(), kind, intent.searches));
    let may_lose = !is_exact && case.signpost.can_recall();
    if !is_exact {
        draft.strip_terminal_noise(may_lose);
    }
    refer_back(&mut draft, &case.earlier, if is_exact { 0 } else { END_LINES });
    if intent.searches {
        paths::find(&mut draft.lines);
    }
    if may_lose {
        trim(&mut draft.lines, kind, case.keep_bytes);
    }
    draft
}

/// Output of moderate size is usually all wanted. Long output is skimmed, so little of it needs to stay.
fn trim(lines: &mut [Line], kind: Kind, keep_bytes: usize) {
    // In recorded runs, cut listings are recalled most often and cut searches least.
    let (moderate, keep) = match kind {
        Kind::Search => (2, 1),
        Kind::Listing => (4, 1),
        Kind::Unknown => (4, 2),
        _ => (3, 1),
    };
    let open = lines.iter().filter(|line| line.fate == Fate::Keep).map(|line| line.size() - line.heading);
    if open.sum::<usize>() > keep_bytes.saturating_mul(moderate) {
        match kind {
            Kind::Search => paths::trim(lines, keep * keep_bytes, Gap::Hits),
            Kind::Listing => paths::trim(lines, keep * keep_bytes, Gap::Entries),
            _ => bulk::trim(lines, keep * keep_bytes),
        }
    }
}

fn finish(draft: &Draft, case: &Case) -> Option<Rewrite> {
    // A listing is nothing but names.
    let style = Style { min_saving: 60, names_percent: if case.intent.kind == Kind::Listing { 30 } else { 20 } };
    draft.finish(Decision::Admission, &case.intent.label, &case.signpost, style)
}
