//! The actor for `skills.disclosure`.

use std::sync::Arc;

use trommel_core::billing::Dollars;
use trommel_core::disclosure::catalog::Skill;
use trommel_core::disclosure::{NewCatalog, announce, as_items, hide};
use trommel_core::history::Rewrite;
use trommel_core::questions::{Ratings, SKILL};

use crate::isolation::{Panicked, isolated};
use crate::judge::{Inquiry, Judge, JudgeContext};
use crate::worker::Does;

pub struct Disclosure(pub Judge);

/// Hides descriptions in a new catalog. The rewrite's one part takes the catalog's place.
pub struct Hide(pub NewCatalog, pub Arc<JudgeContext>);

impl Does<Hide> for Disclosure {
    type Answer = Result<Option<Rewrite>, Panicked>;

    async fn run(&self, Hide(new, context): Hide) -> Self::Answer {
        let Some(stake) = new.stake() else { return Ok(None) };
        let Some(ratings) = rate(&self.0, &new.catalog.skills, &new.task, Some(stake), &context).await else {
            return Ok(None);
        };
        isolated(new.catalog.text.len(), move || hide(&new, &ratings)).await
    }
}

/// Describes the hidden skills that a new turn calls for. The rewrite's one part is appended to that turn.
pub struct Announce {
    pub hidden: Vec<Skill>,
    pub said: String,
    pub context: Arc<JudgeContext>,
}

impl Does<Announce> for Disclosure {
    type Answer = Result<Option<Rewrite>, Panicked>;

    async fn run(&self, Announce { hidden, said, context }: Announce) -> Self::Answer {
        let ratings = rate(&self.0, &hidden, &said, None, &context).await.unwrap_or_default();
        isolated(said.len(), move || announce(&hidden, &said, &ratings)).await
    }
}

async fn rate(
    judge: &Judge,
    skills: &[Skill],
    goal: &str,
    stake: Option<Dollars>,
    context: &Arc<JudgeContext>,
) -> Option<Ratings> {
    let items = as_items(skills);
    let inquiry = Inquiry {
        topic: &SKILL,
        context: context.clone(),
        goal: goal.to_owned(),
        activity: String::new(),
        items,
        pages: Vec::new(),
        stake,
    };
    judge.ask(inquiry).await.ok()
}
