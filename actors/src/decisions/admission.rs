//! The actor for `tool.admission`.

use std::sync::Arc;

use trommel_core::history::{History, Rewrite};
use trommel_core::questions::Ratings;
use trommel_core::shortening::{self, NewResult, Proposal};

use crate::isolation::{Panicked, isolated};
use crate::judge::{Inquiry, Judge, JudgeContext};
use crate::worker::Does;

pub struct Admission(pub Judge);

pub struct Shorten {
    pub result: Arc<NewResult>,
    pub history: Arc<History>,
    pub context: Arc<JudgeContext>,
}

impl Does<Shorten> for Admission {
    type Answer = Result<Option<Rewrite>, Panicked>;

    async fn run(&self, job: Shorten) -> Self::Answer {
        let result = job.result.clone();
        review(isolated(result.size(), move || shortening::propose(&result)).await?, job, &self.0).await
    }
}

/// Lets the judge look at what the rules cut for length. If it fails, their result stands.
pub async fn review(proposal: Proposal, job: Shorten, judge: &Judge) -> Result<Option<Rewrite>, Panicked> {
    let Shorten { result, history, context } = job;
    let (items, mut ratings) = (proposal.doubtful_blocks(), Ratings::default());
    if !items.is_empty() {
        let stake = Some(result.costs.lifelong(items.iter().map(String::len).sum()));
        let activity = result.intent.description().to_owned();
        let (topic, goal) = (proposal.topic(), history.task());
        let inquiry = Inquiry { topic, context, goal, activity, items, pages: Vec::new(), stake };
        ratings = judge.ask(inquiry).await.unwrap_or_default();
    }
    isolated(result.size(), move || proposal.finish(&result, &ratings)).await
}
