//! The actor for `tool.admission.test-log`.

use std::sync::Arc;

use actix::{Actor, Addr, Context, Handler, Message, ResponseFuture};
use trommel_core::history::Rewrite;
use trommel_core::shortening::NewResult;
use trommel_core::test_log;

use crate::admission::review;
use crate::isolation::{Panicked, isolated};
use crate::judge::{Judge, JudgeContext};

pub struct TestLog(pub Addr<Judge>);

impl Actor for TestLog {
    type Context = Context<Self>;
}

#[derive(Message)]
#[rtype(result = "Result<Folding, Panicked>")]
pub struct Fold {
    pub result: Arc<NewResult>,
    pub task: String,
    pub context: Arc<JudgeContext>,
    /// A log is still told from other output when folding is off, so that it goes whole.
    pub is_off: bool,
}

pub enum Folding {
    NotALog,
    Log(Option<Rewrite>),
}

impl Handler<Fold> for TestLog {
    type Result = ResponseFuture<Result<Folding, Panicked>>;

    fn handle(&mut self, Fold { result, task, context, is_off }: Fold, _: &mut Context<Self>) -> Self::Result {
        let judge = self.0.clone();
        Box::pin(async move {
            Ok(match isolated(result.size(), move || (test_log::propose(&result), result)).await? {
                (None, _) => Folding::NotALog,
                _ if is_off => Folding::Log(None),
                (Some(proposal), result) => Folding::Log(review(proposal, result, task, context, &judge).await?),
            })
        })
    }
}
