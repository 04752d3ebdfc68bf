//! The judge that needs no key: shared words, and where it helps, a small embedding model.

mod download;
mod embedder;
mod passages;
mod vector;
mod words;

use std::sync::Arc;

use self::embedder::Grain;
pub use self::embedder::{Embedder, Embeddings};
use super::settings::Kind;
use super::{Failure, Inquiry, Ratings, Settings};
use crate::isolation::isolated;
use trommel_core::questions::{Local, PAGE_BLOCK};

/// The word score of an item that shares one rare word with the goal is about twice this.
const WORDS_MIDPOINT: f32 = 1.75;
/// What the item that shares most words gets on top of its cosine similarity.
const WORDS_WEIGHT: f32 = 0.15;
/// How much similarity it takes to go from a probability of 0.5 to 0.73.
const SIMILARITY_SCALE: f32 = 0.08;

pub async fn rate(inquiry: Inquiry, embedder: &Arc<Embedder>) -> Result<Ratings, Failure> {
    let embedder = embedder.clone();
    let size = match inquiry.topic.local {
        Local::Meaning { .. } | Local::Passages { .. } => usize::MAX,
        _ => inquiry.items.iter().map(String::len).sum(),
    };
    let rated = isolated(size, move || {
        let mut ratings = Ratings::none(inquiry.topic, inquiry.items.len());
        let scores = word_scores(&inquiry);
        let by_meaning = by_meaning(&inquiry, &scores, &embedder);
        ratings.by_words_alone = by_meaning.is_none();
        let by_words = || scores.iter().map(|score| Some(word_probability(*score))).collect();
        for (answers, probability) in ratings.items.iter_mut().zip(by_meaning.unwrap_or_else(by_words)) {
            answers[0] = probability;
        }
        ratings
    });
    rated.await.map_err(|error| Failure::Local(error.to_string()))
}

impl Settings {
    /// The same settings with the local judge, for when another has failed.
    pub fn with_local_judge(&self) -> Self {
        Self { kind: Kind::Local, ..self.clone() }
    }
}

/// What keywords alone make of the items, with no judge asked.
pub fn rate_by_words(goal: &str, items: &[String]) -> Ratings {
    let items = words::scores(goal, items).into_iter().map(|score| vec![Some(word_probability(score))]).collect();
    Ratings { items, by_words_alone: true, ..Ratings::default() }
}

fn word_probability(score: f32) -> f32 {
    0.75 * score / (score + WORDS_MIDPOINT)
}

fn word_scores(inquiry: &Inquiry) -> Vec<f32> {
    words::scores(&format!("{}\n{}", inquiry.goal, inquiry.activity), &inquiry.items)
}

fn ranked(scores: &[f32]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..scores.len()).collect();
    order.sort_by(|a, b| scores[*b].total_cmp(&scores[*a]));
    order
}

/// The items, from the one that shares most words with the goal.
pub fn by_shared_words(inquiry: &Inquiry) -> Vec<usize> {
    ranked(&word_scores(inquiry))
}

/// `None` without the model. An item that was not embedded has no probability.
fn by_meaning(inquiry: &Inquiry, scores: &[f32], embedder: &Arc<Embedder>) -> Option<Vec<Option<f32>>> {
    let best = scores.iter().copied().fold(WORDS_MIDPOINT * 4.0, f32::max);
    let shares: Vec<_> = scores.iter().map(|score| score / best).collect();
    let (midpoint, similarities) = match inquiry.topic.local {
        Local::Meaning { midpoint } => (midpoint, similarities(inquiry, &shares, embedder)?),
        Local::Passages { midpoint } => (midpoint, passages::similarities(inquiry, &shares, embedder)?),
        Local::Abstains | Local::Words => return None,
    };
    let probability = |similarity: f32| 1.0 / (1.0 + ((midpoint - similarity) / SIMILARITY_SCALE).exp());
    Some(similarities.into_iter().map(|similarity| similarity.map(probability)).collect())
}

/// `shares` has each item's word score, from 0 to 1.
fn similarities(inquiry: &Inquiry, shares: &[f32], embedder: &Arc<Embedder>) -> Option<Vec<Option<f32>>> {
    let order = ranked(shares);
    let goals = embedder::windows(&inquiry.goal);
    let texts = goals.iter().copied().chain(order.iter().map(|item| inquiry.items[*item].as_str()));
    // Research goes on to need the finer grain, and so loads the model only once.
    let grain = if inquiry.topic.asker == PAGE_BLOCK.asker { Grain::Token } else { Grain::Text };
    let embeddings = embedder.embed(texts.map(str::to_owned).collect(), grain, inquiry.context.deadline);
    let (goals, items) = embeddings.split_at(goals.len());
    let goals: Vec<_> = goals.iter().flatten().collect();
    goals.first()?;

    let mut similarities = vec![None; shares.len()];
    for (item, embedding) in order.into_iter().zip(items) {
        similarities[item] = embedding.as_ref().map(|embedding| {
            let cosines = goals.iter().map(|goal| vector::dot(&goal.mean, &embedding.mean));
            cosines.fold(0.0, f32::max) + WORDS_WEIGHT * shares[item]
        });
    }
    Some(similarities)
}
