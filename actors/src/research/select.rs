//! What the judge is shown of results and blocks, and which of them its answers keep.

use std::sync::Arc;

use foldhash::HashMap;

use super::assemble::{Document, Pick, log_odds};
use super::findings::Kind;
use super::parse::Block;
use super::rating::{Basis, Rated};
use super::web::Hit;
use trommel_core::text::{end_of, start_of};

/// What the most authoritative result gains over the least.
const AUTHORITY_WEIGHT: f32 = 0.3;
/// The log odds that a result loses with each place in the search, which has read more than a snippet.
const PLACE_COST: f32 = 0.4;
/// The log odds by which a block trails the neighbour that it leans on: code and its lead-in, and any others.
const EXAMPLE_GAP: f32 = 0.3;
const NEIGHBOUR_GAP: f32 = 0.8;
/// The share of its distance from the best block of its section that a block makes up.
const SECTION_PULL: f32 = 0.3;
const LEAD_BYTES: usize = 160;
const HEADING_BYTES: usize = 80;

pub fn result_item(hit: &Hit) -> String {
    format!("{}\n{}\n{}", hit.title, hit.snippet, hit.url)
}

/// The results to fetch, from the best, each with its authority.
pub fn results(rated: &Rated, floor: f32) -> Vec<(usize, f32)> {
    let authority = |at: usize| rated.items[at].get(2).copied().flatten();
    let worth = |at: usize| match (rated.basis, rated.score(at).unwrap_or(floor)) {
        // A snippet without the question's words says nothing against its page.
        (Basis::Words, _) => Some(-(at as f32)),
        (_, score) if score < floor => None,
        (Basis::Meaning, score) => Some(log_odds(score) - PLACE_COST * at as f32),
        (Basis::Judge, score) => Some(score + AUTHORITY_WEIGHT * authority(at).unwrap_or(0.5)),
    };
    let mut kept: Vec<_> = (0..rated.items.len()).filter_map(|at| Some((at, worth(at)?))).collect();
    kept.sort_by(|a, b| b.1.total_cmp(&a.1));
    // Where nobody rated authority, the search's order stands in for it.
    kept.into_iter().map(|(at, _)| (at, authority(at).unwrap_or(1.0 / (at + 2) as f32))).collect()
}

/// Each block under its headings. Code rarely says what it is for, so it comes with the words that lead to it.
pub fn block_items(blocks: &[Block]) -> Vec<String> {
    let item = |(at, block): (usize, &Block)| {
        let before = blocks[..at].last().filter(|before| introduces(before, block));
        let lead = before.map_or("", |before| end_of(&before.text, LEAD_BYTES));
        let [outer, heading] = [&block.section.outer, &block.section.heading].map(|text| start_of(text, HEADING_BYTES));
        [outer, heading, lead, &block.text].into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
    };
    blocks.iter().enumerate().map(item).collect()
}

fn introduces(before: &Block, block: &Block) -> bool {
    let is_announced = block.kind == Kind::Code || before.text.ends_with([':', '：']);
    is_announced && before.kind != Kind::Code && Arc::ptr_eq(&before.section, &block.section)
}

pub fn blocks(documents: &[Document], rated: &Rated, floor: f32) -> Vec<Pick> {
    // Keywords give an order and no probability, so any match may stay.
    let floor = if rated.basis == Basis::Words { 0.05 } else { floor };
    let (mut picks, mut first) = (Vec::new(), 0);
    for (document, Document { blocks, .. }) in documents.iter().enumerate() {
        let mut scores: Vec<_> = (0..blocks.len()).map(|at| rated.score(first + at).unwrap_or(0.0)).collect();
        first += blocks.len();
        if rated.basis == Basis::Meaning {
            scores = with_neighbours(blocks, &scores);
        }
        let kept = scores.into_iter().enumerate().filter(|(_, score)| *score >= floor);
        picks.extend(kept.map(|(block, score)| Pick { document, block, score }));
    }
    picks
}

/// Embeddings find the passage that sounds like the question, and the answer often stands next to it.
fn with_neighbours(blocks: &[Block], scores: &[f32]) -> Vec<f32> {
    let mut own: Vec<_> = scores.iter().copied().map(log_odds).collect();
    let mut best = HashMap::default();
    for (block, odds) in blocks.iter().zip(&own) {
        best.entry(Arc::as_ptr(&block.section)).and_modify(|best| *best = odds.max(*best)).or_insert(*odds);
    }
    for (block, odds) in blocks.iter().zip(&mut own) {
        *odds += SECTION_PULL * (best[&Arc::as_ptr(&block.section)] - *odds);
    }
    let mut odds = own.clone();
    for at in (1..blocks.len()).filter(|at| Arc::ptr_eq(&blocks[at - 1].section, &blocks[*at].section)) {
        let gap = if introduces(&blocks[at - 1], &blocks[at]) { EXAMPLE_GAP } else { NEIGHBOUR_GAP };
        odds[at] = odds[at].max(odds[at - 1] - gap);
        odds[at - 1] = odds[at - 1].max(own[at] - gap);
    }
    odds.into_iter().map(|odds| 1.0 / (1.0 + (-odds).exp())).collect()
}
