//! The actor for `context.forget`.

use std::sync::Arc;

use trommel_core::forgetting::sweep::Forgotten;
use trommel_core::forgetting::{Item, OldResults};
use trommel_core::history::{Rewrite, ToolResult};
use trommel_core::questions;
use trommel_core::text::start_of;

use crate::isolation::{Panicked, isolated};
use crate::judge::{Choice, Inquiry, Judge, JudgeContext};
use crate::worker::Does;

/// About what planning costs for each result, in the bytes of text that a rule reads in that time.
const PLANNING_BYTES: usize = 64;

/// These bound what a sweep asks the judge.
const MESSAGE_BYTES: usize = 4000;
const MOST_ASKED: usize = 100;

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
    pub context: Arc<JudgeContext>,
}

impl Does<Sweep> for Forgetting {
    type Answer = Result<Option<Vec<Forgotten>>, Panicked>;

    async fn run(&self, Sweep { results: old, reasoning_bytes, context }: Sweep) -> Self::Answer {
        let (_, message) = old.history.asked().next_back().unwrap_or_default();
        let (message, size) = (start_of(&message, MESSAGE_BYTES), |chosen: &[(usize, usize)]| {
            chosen.iter().map(|it| it.1).sum::<usize>()
        });
        let pays =
            |chosen: &[_]| old.sweep_pays(size(chosen) + reasoning_bytes, old.costs.size.saturating_sub(size(chosen)));
        let named = old.named_in(message);
        let mut chosen = old.choose_without(named.clone());
        if pays(&chosen) && matches!(context.settings.choose(), Choice::Remote(_)) {
            let needed = needed(&old, &chosen, message, context, &self.0).await;
            chosen = old.choose_without(named.into_iter().chain(needed));
        }
        if !pays(&chosen) {
            return Ok(None);
        }
        isolated(size(&chosen), move || old.sweep(&chosen)).await
    }
}

/// Those of the latest `chosen` results that the judge expects `message` to need, the likeliest first.
async fn needed(
    old: &OldResults,
    chosen: &[(usize, usize)],
    message: &str,
    context: Arc<JudgeContext>,
    judge: &Judge,
) -> Vec<usize> {
    let asked = &chosen[chosen.len().saturating_sub(MOST_ASKED)..];
    let inquiry = Inquiry {
        topic: &questions::NEEDED_RESULT,
        context,
        goal: message.to_owned(),
        activity: String::new(),
        items: asked.iter().map(|(index, _)| excerpt((&old.items[*index], &old.history.results[*index]))).collect(),
        pages: Vec::new(),
        stake: Some(old.costs.lifelong(asked.iter().map(|(_, bytes)| bytes).sum())),
    };
    let ratings = judge.ask(inquiry).await.unwrap_or_default();
    let mut needed =
        Vec::from_iter(asked.iter().zip(ratings.firsts()).filter_map(|((index, _), chance)| Some((*index, chance?))));
    needed.retain(|(_, chance)| *chance >= questions::NEEDED_RESULT.questions[0].threshold);
    needed.sort_by(|a, b| b.1.total_cmp(&a.1));
    needed.into_iter().map(|(index, _)| index).collect()
}

fn excerpt((item, result): (&Item, &ToolResult)) -> String {
    let text = result.decode().unwrap_or_default().concat();
    format!("{}\n{}", item.profile.intent.description(), start_of(&text, 4000))
}

/// Asks the judge about the batch's results that it has not seen. Its answer, or its failure, stays with each.
async fn consult(old: &OldResults, batch: &[(usize, &str)], context: Arc<JudgeContext>, judge: &Judge) {
    let asked = batch.iter().map(|(item, _)| (&old.items[*item], &old.history.results[*item]));
    let (asked, results): (Vec<_>, Vec<_>) = asked.filter(|(item, _)| item.profile.needed.get().is_none()).unzip();
    if asked.is_empty() {
        return;
    }
    let latest = old.items.iter().rev().take(5).rev().map(|item| item.profile.intent.description());
    let inquiry = Inquiry {
        topic: &questions::OLD_RESULT,
        context,
        goal: old.history.task(),
        activity: latest.collect::<Vec<_>>().join("\n"),
        items: asked.iter().copied().zip(results).map(excerpt).collect(),
        pages: Vec::new(),
        stake: Some(old.costs.lifelong(asked.iter().map(|item| item.size).sum())),
    };
    let ratings = judge.ask(inquiry).await.unwrap_or_default();
    for (item, probability) in asked.iter().zip(ratings.firsts().chain(std::iter::repeat(None))) {
        item.profile.needed.set(probability).ok();
    }
}
