//! Finds the passages that answer a question, though they use other words.
//!
//! Each token of the question is matched with the token of a passage that is nearest in meaning, and rare tokens count
//! most. This is done twice: for all passages with the tokens' vectors out of context, which is quick, and then for
//! the best of them with the vectors that the model gives in context. `docs/figures.md` has what each step adds.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::embedder::{self, Embedder, Embedding, Embeddings, Grain};
use super::vector::{self, Compact};
use super::{Inquiry, ranked};

/// The tokens that the model reads for one question, which take two cores under two seconds.
const READ_TOKENS: usize = 9000;
/// Bounds the time spent on huge pages. Ten ordinary ones have about 1,200 passages.
const MAX_SKIMMED: usize = 3000;
/// What the passage that shares most words gains. The model is weak on identifiers and on other languages than English.
const WORDS_WEIGHT: f32 = 0.025;
/// The similarity that a passage loses each time its page's rank grows by a factor of e.
const RANK_COST: f32 = 0.025;

/// `shares` has each item's word score, from 0 to 1. The answer is `None` without the model.
pub fn similarities(inquiry: &Inquiry, shares: &[f32], embedder: &Arc<Embedder>) -> Option<Vec<Option<f32>>> {
    if embedder.state() != Embeddings::Ready {
        return None;
    }
    let rank = |item: usize| inquiry.ranks.get(item).map_or(0.0, |rank| (*rank as f32).ln_1p());
    let priors: Vec<_> = (0..shares.len()).map(|item| WORDS_WEIGHT * shares[item] - RANK_COST * rank(item)).collect();
    let mut skimmed = ranked(&priors);
    skimmed.truncate(MAX_SKIMMED);

    let goals = embedder::windows(&inquiry.goal);
    let text = |item: &usize| inquiry.items[*item].as_str();
    let tokens = embedder.tokenize(goals.iter().copied().chain(skimmed.iter().map(text)))?;
    let (goal_tokens, item_tokens) = tokens.split_at(goals.len());
    let vocabulary: Vec<_> = tokens.iter().flatten().copied().collect::<HashSet<_>>().into_iter().collect();
    let vectors = vocabulary.iter().copied().zip(embedder.look_up(&vocabulary).unwrap_or_default()).collect();
    let weights: Vec<_> = goal_tokens.iter().map(|goal| weights(goal, item_tokens)).collect();

    // A glance is less sure than a reading, so the priors count double.
    let mut glances = vec![f32::MIN; skimmed.len()];
    for (goal, weights) in goal_tokens.iter().zip(&weights) {
        for (at, coverage) in skim(goal, weights, item_tokens, &vectors).into_iter().enumerate() {
            glances[at] = glances[at].max(coverage + 2.0 * priors[skimmed[at]]);
        }
    }
    let read: Vec<_> = best_within(&glances, item_tokens, READ_TOKENS).map(|at| skimmed[at]).collect();

    let texts = goals.iter().copied().chain(read.iter().map(text)).map(str::to_owned).collect();
    let embeddings = embedder.embed(texts, Grain::Token, inquiry.context.deadline);
    let (goals, items) = embeddings.split_at(goals.len());
    let goals: Vec<_> =
        goals.iter().zip(&weights).filter_map(|(goal, weights)| Some(Goal::new(goal.as_deref()?, weights))).collect();
    goals.first()?;
    let mut similarities = vec![None; shares.len()];
    for (item, embedding) in read.into_iter().zip(items) {
        let best = |embedding| goals.iter().map(|goal| goal.similarity(embedding)).fold(0.0, f32::max);
        similarities[item] = embedding.as_deref().map(|embedding| best(embedding) + priors[item]);
    }
    Some(similarities)
}

/// Each token's share of the goal, by how few items have it. The marks at both ends get none.
fn weights(goal: &[i32], items: &[Vec<i32>]) -> Vec<f32> {
    let rarity = |(at, token): (usize, &i32)| {
        let holders = items.iter().filter(|item| item.contains(token)).count();
        // The 3 keeps a token that no item has from outweighing all the others.
        if at == 0 || at + 1 == goal.len() { 0.0 } else { (items.len() as f32 / (holders + 3) as f32).ln_1p() }
    };
    let rarities: Vec<_> = goal.iter().enumerate().map(rarity).collect();
    let total = rarities.iter().sum::<f32>().max(f32::EPSILON);
    rarities.iter().map(|rarity| rarity / total).collect()
}

/// How much of the goal each item covers, by vectors out of context. A token without one matches only itself.
fn skim(goal: &[i32], weights: &[f32], items: &[Vec<i32>], vectors: &HashMap<i32, Compact>) -> Vec<f32> {
    let mut coverages = vec![0.0; items.len()];
    for (token, weight) in goal.iter().zip(weights) {
        let near =
            vectors.get(token).into_iter().flat_map(|own| vectors.iter().map(|(id, other)| (*id, own.cosine(other))));
        let cosines: HashMap<_, _> = near.chain([(*token, 1.0)]).collect();
        for (coverage, item) in coverages.iter_mut().zip(items) {
            *coverage += weight * item.iter().filter_map(|id| cosines.get(id)).copied().fold(0.0, f32::max);
        }
    }
    coverages
}

/// The items, from the best, for as long as their tokens last.
fn best_within(scores: &[f32], items: &[Vec<i32>], tokens: usize) -> impl Iterator<Item = usize> {
    ranked(scores).into_iter().scan(tokens, |left, at| {
        *left = left.checked_sub(items[at].len())?;
        Some(at)
    })
}

struct Goal<'a> {
    tokens: &'a [Compact],
    weights: &'a [f32],
    /// The weighted mean of the tokens, at unit length.
    gist: Vec<f32>,
}

impl<'a> Goal<'a> {
    fn new(Embedding { mean, tokens }: &'a Embedding, weights: &'a [f32]) -> Self {
        let mut gist = vec![0.0; mean.len()];
        for (token, weight) in tokens.iter().zip(weights) {
            gist.iter_mut().zip(token.values()).for_each(|(sum, value)| *sum += weight * value);
        }
        Self { tokens, weights, gist: vector::unit(gist) }
    }

    /// Half is how well the item covers the goal's tokens, and half how near it is as a whole.
    fn similarity(&self, item: &Embedding) -> f32 {
        let nearest = |token: &Compact| item.tokens.iter().map(|other| token.cosine(other)).fold(0.0, f32::max);
        let coverage: f32 = self.tokens.iter().zip(self.weights).map(|(token, weight)| weight * nearest(token)).sum();
        (coverage + vector::dot(&self.gist, &item.mean)) / 2.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MARK: i32 = 0;
    const COMMON: i32 = 1;
    const RARE: i32 = 2;
    const SYNONYM: i32 = 3;
    const OTHER: i32 = 4;

    fn coverages(vectors: &HashMap<i32, Compact>) -> Vec<f32> {
        let mut items = vec![vec![MARK, RARE, MARK], vec![MARK, SYNONYM, MARK], vec![MARK, OTHER, MARK]];
        items.extend(vec![vec![MARK, COMMON, MARK]; 20]);
        let goal = [MARK, COMMON, RARE, MARK];
        skim(&goal, &weights(&goal, &items), &items, vectors)
    }

    #[test]
    fn a_synonym_of_a_rare_token_counts_for_more_than_a_common_token() {
        let vectors =
            [(COMMON, [1.0, 0.0, 0.0]), (RARE, [0.0, 1.0, 0.0]), (SYNONYM, [0.0, 0.8, 0.6]), (OTHER, [0.0, 0.0, 1.0])];
        let coverages = coverages(&vectors.iter().map(|(id, vector)| (*id, Compact::new(vector))).collect());
        assert_eq!(ranked(&coverages[..4]), [0, 1, 3, 2]);
    }

    #[test]
    fn without_vectors_tokens_match_themselves() {
        assert_eq!(ranked(&coverages(&HashMap::default())[..4]), [0, 3, 1, 2]);
    }

    #[test]
    fn reading_stops_when_the_tokens_run_out() {
        let items = [vec![OTHER; 4], vec![OTHER; 5], vec![OTHER; 6]];
        assert_eq!(best_within(&[0.1, 0.9, 0.5], &items, 12).collect::<Vec<_>>(), [1, 2]);
    }
}
