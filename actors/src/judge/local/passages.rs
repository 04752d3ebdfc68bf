//! Finds the passages that answer a question, though they use other words.
//!
//! Each token of the question is matched with the token of a passage that is nearest in meaning, and those that are rare
//! on the passage's page count most. This is done twice: for all passages with the tokens' vectors out of context, which
//! is quick, and then for the best of them with the vectors that the model gives in context. The constants were fitted
//! to the tuning questions in `benches/research`.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::embedder::{self, Embedder, Embedding, Embeddings, Grain};
use super::vector::{self, Compact};
use super::{Inquiry, ranked, words};

/// The tokens that the model reads for one question, which take two cores about two seconds.
const READ_TOKENS: usize = 11_000;
/// Bounds the time spent on huge pages. Ten ordinary ones have about 1,200 passages.
const MAX_SKIMMED: usize = 3000;
/// The cosines from which a token counts as found, out of context and in it. Without such a ceiling, a passage that
/// repeats a few of the question's words beats one that says all of it in other words.
const FOUND_IN_SKIM: f32 = 0.4;
const FOUND_IN_READING: f32 = 0.5;
/// What nearness as a whole adds to a passage's fit.
const GIST_WEIGHT: f32 = 0.25;
/// What nearness to the question's general subject takes away, since introductions have that and no answer.
const SUBJECT_COST: f32 = 0.4;
/// What the passage that shares most words gains if the question is one word. A short question is a name to look up, at
/// which the model is weak, so this falls with the square of the number of words.
const WORDS_WEIGHT: f32 = 0.5;
/// What a page gains for each point of its title's word score, and the most points that count.
const TITLE_WEIGHT: f32 = 0.024;
const TITLE_POINTS: f32 = 7.0;
/// What a page loses each time its rank, or its number of passages, grows by a factor of e. A long page has more
/// passages that fit by chance.
const RANK_COST: f32 = 0.01;
const LENGTH_COST: f32 = 0.02;
/// A skim's coverages lie closer together than a reading's fits, so the priors are scaled down for it.
const SKIM_PRIOR: f32 = 0.7;
/// The similarity that a passage loses for each unit by which it fits worse than the best.
const SPREAD: f32 = 1.5;

/// `shares` has each item's word score, from 0 to 1. The answer is `None` without the model.
pub fn similarities(inquiry: &Inquiry, shares: &[f32], embedder: &Arc<Embedder>) -> Option<Vec<Option<f32>>> {
    if embedder.state() != Embeddings::Ready {
        return None;
    }
    let mut skimmed = ranked(shares);
    skimmed.truncate(MAX_SKIMMED);
    skimmed.sort_unstable();
    let goals = embedder::windows(&inquiry.goal);
    let text = |item: &usize| inquiry.items[*item].as_str();
    let tokens = embedder.tokenize(goals.iter().copied().chain(skimmed.iter().map(text)))?;
    let (goal_tokens, item_tokens) = tokens.split_at(goals.len());
    let vocabulary: Vec<_> = tokens.iter().flatten().copied().collect::<HashSet<_>>().into_iter().collect();
    let vectors = vocabulary.iter().copied().zip(embedder.look_up(&vocabulary).unwrap_or_default()).collect();

    // From here on, an index counts the skimmed items.
    let all_pages = Vec::from_iter(inquiry.pages.iter().enumerate().flat_map(|(at, page)| vec![at; page.items]));
    let pages = Vec::from_iter(skimmed.iter().map(|item| all_pages[*item]));
    let goals_weights = Vec::from_iter(goal_tokens.iter().map(|goal| Weights::new(goal, item_tokens, &pages)));
    let words_weight = WORDS_WEIGHT / (inquiry.goal.split_whitespace().count().max(1) as f32).powi(2);
    let (page_priors, by_words) = (page_priors(inquiry), |at: usize| words_weight * shares[skimmed[at]]);
    let prior = |at: usize| page_priors[pages[at]] + by_words(at);

    let mut glances = vec![f32::MIN; skimmed.len()];
    for (goal, weights) in goal_tokens.iter().zip(&goals_weights) {
        for (at, coverage) in skim(goal, weights, item_tokens, &pages, &vectors).into_iter().enumerate() {
            glances[at] = glances[at].max(coverage + SKIM_PRIOR * prior(at));
        }
    }
    let read: Vec<_> = best_within(&glances, item_tokens, READ_TOKENS).collect();

    let texts = goals.iter().copied().chain(read.iter().map(|at| text(&skimmed[*at]))).map(str::to_owned).collect();
    let embeddings = embedder.embed(texts, Grain::Token, inquiry.context.deadline);
    let (goals, items) = embeddings.split_at(goals.len());
    let goals =
        goals.iter().zip(&goals_weights).filter_map(|(goal, weights)| Some(Goal::new(goal.as_deref()?, weights)));
    let goals: Vec<_> = goals.collect();
    goals.first()?;

    // A fit only compares passages. Whether any of them bears on the question shows in the nearest gist.
    let (mut fits, mut best_fit, mut nearest) = (vec![None; shares.len()], f32::MIN, 0.0f32);
    for (at, item) in read.into_iter().zip(items).filter_map(|(at, item)| Some((at, item.as_deref()?))) {
        let fit = goals.iter().map(|goal| goal.fit(item, pages[at])).fold(f32::MIN, f32::max) + prior(at);
        (fits[skimmed[at]], best_fit) = (Some(fit), best_fit.max(fit));
        nearest = goals.iter().map(|goal| goal.nearness(item) + by_words(at)).fold(nearest, f32::max);
    }
    Some(fits.into_iter().map(|fit| Some(nearest - SPREAD * (best_fit - fit?))).collect())
}

/// What each page's passages gain or lose before they are read.
fn page_priors(inquiry: &Inquiry) -> Vec<f32> {
    let titles = Vec::from_iter(inquiry.pages.iter().map(|page| page.title.clone()));
    let pages = inquiry.pages.iter().zip(words::scores(&inquiry.goal, &titles)).enumerate();
    // The 10 keeps a page of two lines from winning by its brevity.
    let length = |items: usize| (items as f32 + 10.0).ln();
    pages
        .map(|(rank, (page, title))| {
            TITLE_WEIGHT * title.min(TITLE_POINTS)
                - RANK_COST * (rank as f32).ln_1p()
                - LENGTH_COST * length(page.items)
        })
        .collect()
}

/// Each token's share of a goal, among all items and among those of each page.
struct Weights {
    overall: Vec<f32>,
    by_page: Vec<Vec<f32>>,
}

impl Weights {
    /// `pages` has each item's page, in rising order.
    fn new(goal: &[i32], items: &[Vec<i32>], pages: &[usize]) -> Self {
        let start = |page| pages.partition_point(|own| *own < page);
        let of_page = |page| weights(goal, &items[start(page)..start(page + 1)]);
        Self { overall: weights(goal, items), by_page: (0..=*pages.last().unwrap_or(&0)).map(of_page).collect() }
    }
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
fn skim(
    goal: &[i32],
    weights: &Weights,
    items: &[Vec<i32>],
    pages: &[usize],
    vectors: &HashMap<i32, Compact>,
) -> Vec<f32> {
    let mut coverages = vec![0.0; items.len()];
    for (at, token) in goal.iter().enumerate() {
        let near =
            vectors.get(token).into_iter().flat_map(|own| vectors.iter().map(|(id, other)| (*id, own.cosine(other))));
        let cosines: HashMap<_, _> = near.chain([(*token, 1.0)]).collect();
        for ((coverage, item), page) in coverages.iter_mut().zip(items).zip(pages) {
            let nearest = item.iter().filter_map(|id| cosines.get(id)).copied().fold(0.0, f32::max);
            *coverage += weights.by_page[*page][at] * nearest.min(FOUND_IN_SKIM);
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
    weights: &'a Weights,
    /// The weighted mean of the tokens, at unit length.
    gist: Vec<f32>,
}

impl<'a> Goal<'a> {
    fn new(Embedding { mean, tokens }: &'a Embedding, weights: &'a Weights) -> Self {
        let mut gist = vec![0.0; mean.len()];
        for (token, weight) in tokens.iter().zip(&weights.overall) {
            gist.iter_mut().zip(token.values()).for_each(|(sum, value)| *sum += weight * value);
        }
        Self { tokens, weights, gist: vector::unit(gist) }
    }

    fn nearness(&self, item: &Embedding) -> f32 {
        vector::dot(&self.gist, &item.mean)
    }

    fn fit(&self, item: &Embedding, page: usize) -> f32 {
        let nearest = |token: &Compact| item.tokens.iter().map(|other| token.cosine(other)).fold(0.0, f32::max);
        let tokens = self.tokens.iter().zip(&self.weights.by_page[page]);
        let coverage: f32 = tokens.map(|(token, weight)| weight * nearest(token).min(FOUND_IN_READING)).sum();
        // The mark at the start takes on the sense of the whole question.
        let subject = self.tokens.first().map_or(0.0, nearest);
        coverage + GIST_WEIGHT * self.nearness(item) - SUBJECT_COST * subject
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
        let pages = vec![0; items.len()];
        skim(&goal, &Weights::new(&goal, &items, &pages), &items, &pages, vectors)
    }

    #[test]
    fn a_synonym_of_a_rare_token_counts_for_more_than_a_common_token() {
        let vectors =
            [(COMMON, [1.0, 0.0, 0.0]), (RARE, [0.0, 1.0, 0.0]), (SYNONYM, [0.0, 0.8, 0.6]), (OTHER, [0.0, 0.0, 1.0])];
        let coverages = coverages(&vectors.iter().map(|(id, vector)| (*id, Compact::new(vector))).collect());
        assert_eq!(ranked(&coverages[..4]), [0, 1, 3, 2]);
        assert_eq!(coverages[0], coverages[1], "and for as much as the token itself");
    }

    #[test]
    fn a_token_counts_most_on_the_page_where_it_is_rare() {
        let items = [COMMON, COMMON, COMMON, RARE, RARE, RARE].map(|token| vec![MARK, token, MARK]);
        let Weights { overall, by_page } = Weights::new(&[MARK, COMMON, RARE, MARK], &items, &[0, 0, 0, 2, 2, 2]);
        assert_eq!(overall, [0.0, 0.5, 0.5, 0.0]);
        assert!(by_page[0][1] < by_page[0][2] && by_page[2][1] > by_page[2][2], "{by_page:?}");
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
