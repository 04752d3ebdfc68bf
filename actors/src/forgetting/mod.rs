//! `context.forget`: replaces old results with stubs, in batches, when that is expected to pay.

mod pricing;
mod risk;
mod stub;

use std::sync::Arc;

use actix::{Actor, Addr, Context, Handler, Message, ResponseFuture};
use serde::Deserialize;

pub use self::pricing::Market;
pub use self::stub::{restore, stub_bytes};
use crate::history::{History, Key, Rewrite, ToolResult};
use crate::judge::{Choice, Docket, Inquiry, Judge, questions};
use crate::output::{Signpost, Tools};
use crate::profile::Profile;
use crate::text::start_of;
use crate::work::{Panicked, isolated};

/// About what planning costs for each result, in the bytes of text that a rule reads in that time.
const PLANNING_BYTES: usize = 64;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub objective: Objective,
    pub keep_turns: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Objective {
    Bill,
    Context,
}

/// A result of the request, as it would be sent without a batch.
pub struct Item {
    pub key: Key,
    pub turn: usize,
    pub is_error: bool,
    pub profile: Arc<Profile>,
    pub size: usize,
    pub original_size: usize,
    /// The bytes from its start to the end of the prompt.
    pub depth: usize,
    /// The earlier results that it refers back to.
    pub targets: Vec<Key>,
    pub state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Open,
    Spared,
    Forgotten,
}

#[derive(Message)]
#[rtype(result = "Result<Vec<(usize, Rewrite)>, Panicked>")]
pub struct Review {
    pub history: Arc<History>,
    /// One for each of the history's results.
    pub items: Vec<Item>,
    pub market: Market,
    pub settings: Settings,
    pub signpost: Signpost,
    pub tools: Arc<Tools>,
    pub docket: Arc<Docket>,
}

pub struct Forgetting(pub Addr<Judge>);

impl Actor for Forgetting {
    type Context = Context<Self>;
}

impl Handler<Review> for Forgetting {
    type Result = ResponseFuture<Result<Vec<(usize, Rewrite)>, Panicked>>;

    fn handle(&mut self, review: Review, _: &mut Context<Self>) -> Self::Result {
        let judge = self.0.clone();
        Box::pin(async move {
            let weight = review.items.len() * PLANNING_BYTES;
            let (mut batch, mut review) = isolated(weight, move || (plan(&review), review)).await?;
            if !batch.is_empty() && matches!(review.docket.settings.choose(), Choice::Remote(_)) {
                consult(&review, &batch, &judge).await;
                (batch, review) = isolated(weight, move || (plan(&review), review)).await?;
            }
            let size = batch.iter().map(|(item, _)| review.items[*item].original_size).sum();
            let stub = move |(item, reason): (usize, &str)| Some((item, stub::of(item, reason, &review)?));
            // A batch is whole or nothing: a stub that is left out could leave a reference without its target.
            isolated(size, move || batch.into_iter().map(stub).collect::<Option<_>>().unwrap_or_default()).await
        })
    }
}

/// The items to forget now, each with the reason. Nearly always none.
fn plan(review: &Review) -> Vec<(usize, &'static str)> {
    let risks = risk::assess(&review.items, review.market.turn, review.settings.keep_turns);
    let batch = pricing::choose(&review.items, &risks, &review.market, review.settings.objective);
    batch.into_iter().filter_map(|item| Some((item, risks[item]?.reason))).collect()
}

/// Asks the judge about the batch's results that it has not seen. Its answer, or its failure, stays with each.
async fn consult(review: &Review, batch: &[(usize, &str)], judge: &Addr<Judge>) {
    let asked = batch.iter().map(|(item, _)| (&review.items[*item], &review.history.results[*item]));
    let (asked, results): (Vec<_>, Vec<_>) = asked.filter(|(item, _)| item.profile.needed.get().is_none()).unzip();
    if asked.is_empty() {
        return;
    }
    let excerpt = |(item, result): (&&Item, &ToolResult)| {
        let text = result.decode().unwrap_or_default().concat();
        format!("{}\n{}", item.profile.intent.description(), start_of(&text, 4000))
    };
    let latest = review.items.iter().rev().take(5).rev().map(|item| item.profile.intent.description());
    let inquiry = Inquiry {
        topic: &questions::OLD_RESULT,
        docket: review.docket.clone(),
        goal: review.history.task(),
        activity: latest.collect::<Vec<_>>().join("\n"),
        items: asked.iter().zip(results).map(excerpt).collect(),
        stake: Some(review.market.dollars(asked.iter().map(|item| item.size).sum())),
    };
    let ratings = Judge::ask(judge, inquiry).await.unwrap_or_default();
    for (item, probability) in asked.iter().zip(ratings.firsts().chain(std::iter::repeat(None))) {
        item.profile.needed.set(probability).ok();
    }
}
