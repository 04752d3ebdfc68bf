//! Has search results and blocks rated: by the judge, by the local judge if that one fails, or by keywords.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};

use super::Ask;
use super::findings::{JudgeUsage, Metadata, Mode};
use crate::isolation::isolated;
use crate::judge::{self, Choice, Failure, Inquiry, Judge, JudgeContext, Page, Ratings};
use trommel_core::questions::Topic;

const SIDE_BY_SIDE: usize = 6;

#[derive(Clone, Copy, PartialEq)]
pub enum Basis {
    Judge,
    Meaning,
    Words,
}

/// The blocks of one page, or the results of the search.
pub struct Group {
    pub title: String,
    pub items: Vec<String>,
}

pub struct Rated {
    pub basis: Basis,
    pub items: Vec<Vec<Option<f32>>>,
}

impl Rated {
    /// The lower of the first two answers, since an item has to pass both.
    pub fn score(&self, item: usize) -> Option<f32> {
        self.items.get(item)?.iter().take(2).flatten().copied().reduce(f32::min)
    }
}

pub struct Rater<'a> {
    judge: &'a Judge,
    ask: &'a Ask,
    mode: Mode,
    /// A judge that failed in the first round is not waited for in the second.
    has_failed: bool,
}

impl<'a> Rater<'a> {
    pub fn new(judge: &'a Judge, ask: &'a Ask, mode: Mode) -> Self {
        Self { judge, ask, mode, has_failed: false }
    }

    /// Rates the items of all groups, which come from the likeliest. No request to a remote judge mixes groups.
    pub async fn rate(
        &mut self,
        topic: &'static Topic,
        groups: Vec<Group>,
        batch: usize,
        metadata: &mut Metadata,
    ) -> Rated {
        if self.mode == Mode::Jev {
            let started = Instant::now();
            let rated = self.judged(topic, &groups, batch, metadata).await;
            metadata.timings.judge_ms += started.elapsed().as_millis() as u64;
            if let Some(rated) = rated {
                return rated;
            }
        }
        let query = self.ask.query.clone();
        let ratings = isolated(usize::MAX, move || judge::rate_by_words(&query, &all_items(&groups))).await;
        Rated { basis: Basis::Words, items: ratings.unwrap_or_default().items }
    }

    async fn judged(
        &mut self,
        topic: &'static Topic,
        groups: &[Group],
        batch: usize,
        metadata: &mut Metadata,
    ) -> Option<Rated> {
        if let (Choice::Remote(endpoint), false) = (self.ask.judge.choose(), self.has_failed) {
            let usage = metadata.judge.get_or_insert_default();
            let side_by_side = if endpoint.model.is_some() { SIDE_BY_SIDE } else { 1 };
            usage.name = endpoint.model.unwrap_or_else(|| "laya".to_owned());
            let context = self.context(self.ask.judge.clone());
            let batches = groups.iter().flat_map(|group| group.items.chunks(batch));
            let answers = stream::iter(batches).map(|items| self.inquire(topic, &context, items.to_vec(), Vec::new()));
            match answers.buffered(side_by_side).map_ok(|ratings| book(usage, ratings)).try_concat().await {
                Ok(items) => return Some(Rated { basis: Basis::Judge, items }),
                Err(failure) => {
                    self.has_failed = true;
                    // A refusal's body may quote the input, so only the outcome is given.
                    metadata.note(
                        "",
                        "judge_failed",
                        format!("the judge failed ({}); ranked locally", failure.outcome()),
                    );
                }
            }
        }
        // In one inquiry, the local judge spends its embeddings on the best items of all pages.
        let context = self.context(Arc::new(self.ask.judge.with_local_judge()));
        let pages = groups.iter().map(|group| Page { title: group.title.clone(), items: group.items.len() }).collect();
        let Ok(ratings) = self.inquire(topic, &context, all_items(groups), pages).await else {
            metadata.note("", "judge_failed", "the local judge failed; ranked by keywords");
            return None;
        };
        let (basis, name) = if ratings.by_words_alone { (Basis::Words, "keywords") } else { (Basis::Meaning, "local") };
        let usage = metadata.judge.get_or_insert_default();
        usage.name = name.to_owned();
        Some(Rated { basis, items: book(usage, ratings) })
    }

    fn context(&self, settings: Arc<judge::Settings>) -> Arc<JudgeContext> {
        let deadline = Instant::now() + Duration::from_millis(self.ask.settings.judge_deadline_ms.into());
        Arc::new(JudgeContext { settings, deadline, conversation: String::new(), secrets: self.ask.secrets.clone() })
    }

    async fn inquire(
        &self,
        topic: &'static Topic,
        context: &Arc<JudgeContext>,
        items: Vec<String>,
        pages: Vec<Page>,
    ) -> Result<Ratings, Failure> {
        let (context, goal) = (context.clone(), self.ask.query.clone());
        self.judge.ask(Inquiry { topic, context, goal, activity: String::new(), items, pages, stake: None }).await
    }
}

fn all_items(groups: &[Group]) -> Vec<String> {
    groups.iter().flat_map(|group| group.items.clone()).collect()
}

fn book(usage: &mut JudgeUsage, ratings: Ratings) -> Vec<Vec<Option<f32>>> {
    usage.inquiries += 1;
    usage.tokens += ratings.tokens;
    usage.dollars += ratings.cost;
    ratings.items
}
