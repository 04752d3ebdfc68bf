//! The actor for `tool.admission`.

use std::sync::Arc;

use actix::{Actor, Addr, Context, Handler, Message, ResponseFuture};
use trommel_core::history::Rewrite;
use trommel_core::questions::Ratings;
use trommel_core::shortening::{self, NewResult, Proposal};

use crate::isolation::{Panicked, isolated};
use crate::judge::{Inquiry, Judge, JudgeContext};

pub struct Admission(pub Addr<Judge>);

impl Actor for Admission {
    type Context = Context<Self>;
}

#[derive(Message)]
#[rtype(result = "Result<Option<Rewrite>, Panicked>")]
pub struct Admit(pub Arc<NewResult>, pub String, pub Arc<JudgeContext>);

impl Handler<Admit> for Admission {
    type Result = ResponseFuture<Result<Option<Rewrite>, Panicked>>;

    fn handle(&mut self, Admit(result, task, context): Admit, _: &mut Context<Self>) -> Self::Result {
        let judge = self.0.clone();
        Box::pin(async move {
            let (proposal, result) = isolated(result.size(), move || (shortening::propose(&result), result)).await?;
            review(proposal, result, task, context, &judge).await
        })
    }
}

/// Lets the judge look at what the rules cut for length. If it fails, their result stands.
pub async fn review(
    proposal: Proposal,
    result: Arc<NewResult>,
    goal: String,
    context: Arc<JudgeContext>,
    judge: &Addr<Judge>,
) -> Result<Option<Rewrite>, Panicked> {
    let (items, mut ratings) = (proposal.doubtful_blocks(), Ratings::default());
    if !items.is_empty() {
        let stake = Some(result.costs.dollars(items.iter().map(String::len).sum()));
        let activity = result.intent.description().to_owned();
        let inquiry = Inquiry { topic: proposal.topic(), context, goal, activity, items, stake };
        ratings = Judge::ask(judge, inquiry).await.unwrap_or_default();
    }
    isolated(result.size(), move || proposal.finish(&result, &ratings)).await
}
