//! The actor for `context.forget`.

use std::sync::Arc;

use trommel_core::forgetting::sweep::{self, Forgotten};
use trommel_core::forgetting::{Item, OldResults};
use trommel_core::history::{Rewrite, ToolResult};
use trommel_core::questions;
use trommel_core::text::start_of;

use crate::isolation::{Panicked, isolated};
use crate::judge::{Choice, Inquiry, Judge, JudgeContext};
use crate::worker::Does;

/// About what planning costs for each result, in the bytes of text that a rule reads in that time.
const PLANNING_BYTES: usize = 64;

pub struct Forgetting(pub Judge);

pub struct Forget(pub OldResults, pub Arc<JudgeContext>);

impl Does<Forget> for Forgetting {
    type Answer = Result<Vec<(usize, Rewrite)>, Panicked>;

    async fn run(&self, Forget(old, context): Forget) -> Self::Answer {
        let weight = old.items.len() * PLANNING_BYTES;
        let (mut batch, mut old) = isolated(weight, move || (old.choose(), old)).await?;
        if !batch.is_empty() && matches!(context.settings.choose(), Choice::Remote(_)) {
            consult(&old, &batch, context, &self.0).await;
            (batch, old) = isolated(weight, move || (old.choose(), old)).await?;
        }
        let size = batch.iter().map(|(item, _)| old.items[*item].original_size).sum();
        isolated(size, move || old.stubs(&batch)).await
    }
}

pub struct Sweep {
    pub results: OldResults,
    pub reasoning_bytes: usize,
}

impl Does<Sweep> for Forgetting {
    type Answer = Result<Option<Vec<Forgotten>>, Panicked>;

    async fn run(&self, Sweep { results: old, reasoning_bytes }: Sweep) -> Self::Answer {
        let chosen = sweep::choose(&old.items, old.history.turns, old.settings.keep_turns, &[]);
        let bytes: usize = chosen.iter().map(|(_, bytes)| bytes).sum();
        if !old.sweep_pays(bytes + reasoning_bytes, old.costs.size.saturating_sub(bytes)) {
            return Ok(None);
        }
        isolated(bytes, move || old.sweep(&chosen)).await
    }
}

/// Asks the judge about the batch's results that it has not seen. Its answer, or its failure, stays with each.
async fn consult(old: &OldResults, batch: &[(usize, &str)], context: Arc<JudgeContext>, judge: &Judge) {
    let asked = batch.iter().map(|(item, _)| (&old.items[*item], &old.history.results[*item]));
    let (asked, results): (Vec<_>, Vec<_>) = asked.filter(|(item, _)| item.profile.needed.get().is_none()).unzip();
    if asked.is_empty() {
        return;
    }
    let excerpt = |(item, result): (&&Item, &ToolResult)| {
        let text = result.decode().unwrap_or_default().concat();
        format!("{}\n{}", item.profile.intent.description(), start_of(&text, 4000))
    };
    let latest = old.items.iter().rev().take(5).rev().map(|item| item.profile.intent.description());
    let inquiry = Inquiry {
        topic: &questions::OLD_RESULT,
        context,
        goal: old.history.task(),
        activity: latest.collect::<Vec<_>>().join("\n"),
        items: asked.iter().zip(results).map(excerpt).collect(),
        pages: Vec::new(),
        stake: Some(old.costs.lifelong(asked.iter().map(|item| item.size).sum())),
    };
    let ratings = judge.ask(inquiry).await.unwrap_or_default();
    for (item, probability) in asked.iter().zip(ratings.firsts().chain(std::iter::repeat(None))) {
        item.profile.needed.set(probability).ok();
    }
}
