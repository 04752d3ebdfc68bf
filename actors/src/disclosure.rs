//! The actor for `skills.disclosure`.

use std::sync::Arc;

use actix::{Actor, Addr, Context, Handler, Message, ResponseFuture};
use trommel_core::disclosure::catalog::Skill;
use trommel_core::disclosure::{NewCatalog, announce, as_items, hide};
use trommel_core::history::Rewrite;
use trommel_core::questions::{Ratings, SKILL};

use crate::isolation::{Panicked, isolated};
use crate::judge::{Inquiry, Judge, JudgeContext};

pub struct Disclosure(pub Addr<Judge>);

impl Actor for Disclosure {
    type Context = Context<Self>;
}

/// Hides descriptions in a new catalog. The rewrite's one part takes the catalog's place.
#[derive(Message)]
#[rtype(result = "Result<Option<Rewrite>, Panicked>")]
pub struct Filter(pub NewCatalog, pub Arc<JudgeContext>);

impl Handler<Filter> for Disclosure {
    type Result = ResponseFuture<Result<Option<Rewrite>, Panicked>>;

    fn handle(&mut self, Filter(filter, context): Filter, _: &mut Context<Self>) -> Self::Result {
        let judge = self.0.clone();
        Box::pin(async move {
            let Some(stake) = filter.stake() else { return Ok(None) };
            let Some(ratings) = rate(&judge, &filter.catalog.skills, &filter.task, Some(stake), &context).await else {
                return Ok(None);
            };
            isolated(filter.catalog.text.len(), move || hide(&filter, &ratings)).await
        })
    }
}

/// Describes the hidden skills that a new turn calls for. The rewrite's one part is appended to that turn.
#[derive(Message)]
#[rtype(result = "Option<Rewrite>")]
pub struct Announce {
    pub hidden: Vec<Skill>,
    pub said: String,
    pub context: Arc<JudgeContext>,
}

impl Handler<Announce> for Disclosure {
    type Result = ResponseFuture<Option<Rewrite>>;

    fn handle(&mut self, Announce { hidden, said, context }: Announce, _: &mut Context<Self>) -> Self::Result {
        let judge = self.0.clone();
        Box::pin(async move {
            announce(&hidden, &said, &rate(&judge, &hidden, &said, None, &context).await.unwrap_or_default())
        })
    }
}

async fn rate(
    judge: &Addr<Judge>,
    skills: &[Skill],
    goal: &str,
    stake: Option<f64>,
    context: &Arc<JudgeContext>,
) -> Option<Ratings> {
    let items = as_items(skills);
    let inquiry = Inquiry {
        topic: &SKILL,
        context: context.clone(),
        goal: goal.to_owned(),
        activity: String::new(),
        items,
        stake,
    };
    Judge::ask(judge, inquiry).await.ok()
}
