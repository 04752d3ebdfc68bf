//! `tool.admission.test-log`: folds the passing tests and the progress of a test or build log.

#[cfg(test)]
mod fuzz;
mod rules;

use std::sync::Arc;

use actix::{Actor, Addr, Context, Handler, Message, ResponseFuture};

use self::rules::Role;
use crate::decision::Decision;
use crate::history::Rewrite;
use crate::judge::{Judge, questions};
use crate::output::{Draft, Fate, Gap, Style, without_marker};
use crate::shortening::{Case, END_LINES, is_error, refer_back, review};
use crate::work::{Panicked, isolated};

/// Room for a long assertion message or compiler invocation, and not for a dumped payload.
const LINE_BYTES: usize = 1000;

pub struct TestLog(pub Addr<Judge>);

impl Actor for TestLog {
    type Context = Context<Self>;
}

#[derive(Message)]
#[rtype(result = "Result<Folding, Panicked>")]
pub struct Fold {
    pub case: Arc<Case>,
    /// A log is still told from other output when folding is off, so that it goes whole.
    pub is_off: bool,
}

pub enum Folding {
    NotALog,
    Log(Option<Rewrite>),
}

impl Handler<Fold> for TestLog {
    type Result = ResponseFuture<Result<Folding, Panicked>>;

    fn handle(&mut self, Fold { case, is_off }: Fold, _: &mut Context<Self>) -> Self::Result {
        let judge = self.0.clone();
        Box::pin(async move {
            let (Some(mut draft), case) = isolated(case.size(), move || (plan(&case), case)).await? else {
                return Ok(Folding::NotALog);
            };
            if is_off {
                return Ok(Folding::Log(None));
            }
            review(&mut draft.lines, &[Gap::Bulk], &questions::LOG, &case, &judge).await;
            isolated(case.size(), move || Folding::Log(finish(&draft, &case))).await
        })
    }
}

fn plan(case: &Case) -> Option<Draft> {
    let mut draft = case.draft();
    draft.strip_terminal_noise(case.signpost.can_recall());
    let texts: Vec<_> = draft.texts().into_iter().map(without_marker).collect();
    if !rules::is_log(case.intent.command.as_deref().unwrap_or_default(), &texts) {
        return None;
    }
    let roles = if case.signpost.can_recall() { rules::classify(&texts) } else { Vec::new() };
    for (line, role) in draft.lines.iter_mut().zip(roles) {
        line.limit = LINE_BYTES;
        match role {
            Role::Keep => {}
            Role::Passing => line.cut(Gap::Passing),
            Role::Progress => line.cut(Gap::Progress),
            Role::Repeat => line.cut(Gap::Duplicates),
            Role::Frames => line.cut(Gap::Frames),
            Role::Other => line.cut(Gap::Bulk),
        }
    }
    // A rerun's failures are named again in full. Only the context between them may point back at the earlier run.
    for line in draft.lines.iter_mut().filter(|line| line.fate == Fate::Keep && is_error(&line.text)) {
        line.fate = Fate::Pinned;
    }
    refer_back(&mut draft, &case.earlier, END_LINES);
    Some(draft)
}

fn finish(draft: &Draft, case: &Case) -> Option<Rewrite> {
    draft.finish(Decision::TestLog, &case.intent.label, &case.signpost, Style { min_saving: 200, names_percent: 0 })
}
