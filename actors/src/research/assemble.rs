//! Merges duplicates and fills the budget with whole blocks.

use std::hash::BuildHasher;

use foldhash::HashSet;
use url::Url;

use super::findings::{Evidence, Kind, Source};
use super::parse::Block;
use crate::ledger::count_tokens;

/// The share of their word pairs from which two passages are one.
const NEAR: f32 = 0.85;
/// The log odds that a source's next block loses once that source has the whole budget.
const CROWDING: f32 = 0.3;
/// The log odds that a block loses each time its size grows by a factor of e: it displaces several smaller ones.
const BULK: f32 = 0.5;
/// Comparing is quadratic, and no budget has room for more blocks.
const MAX_CANDIDATES: usize = 1000;

pub struct Document {
    pub title: String,
    pub url: Url,
    pub authority: f32,
    pub blocks: Vec<Block>,
}

/// A block that the judge kept.
#[derive(Clone, Copy)]
pub struct Pick {
    pub document: usize,
    pub block: usize,
    pub score: f32,
}

struct Candidate {
    pick: Pick,
    pairs: HashSet<u64>,
    also_in: Vec<usize>,
}

pub fn log_odds(probability: f32) -> f32 {
    let probability = probability.clamp(1e-4, 1.0 - 1e-4);
    (probability / (1.0 - probability)).ln()
}

/// The sources, from the one with the best block, and the tokens of their evidence and of each of its headings once.
pub fn assemble(documents: &[Document], picks: Vec<Pick>, max_sources: usize, budget: usize) -> (Vec<Source>, usize) {
    let block = |pick: &Pick| &documents[pick.document].blocks[pick.block];
    let size = |candidate: Candidate| {
        let Block { text, section, .. } = block(&candidate.pick);
        (count_tokens(text) + count_tokens(&section.heading), candidate)
    };
    let mut waiting: Vec<_> = merge(documents, picks).into_iter().map(size).collect();
    let (mut spent, mut total) = (vec![0; documents.len()], 0);
    let (mut order, mut chosen, mut headings) = (Vec::new(), Vec::new(), HashSet::default());
    loop {
        waiting.retain(|(tokens, Candidate { pick, .. })| {
            total + tokens <= budget && (order.len() < max_sources || order.contains(&pick.document))
        });
        let worth = |at: &usize| {
            let (tokens, Candidate { pick, .. }) = &waiting[*at];
            let share = spent[pick.document] as f32 / budget as f32;
            log_odds(pick.score) - CROWDING * share - BULK * (*tokens as f32).max(20.0).ln()
        };
        let Some(best) = (0..waiting.len()).min_by(|a, b| worth(b).total_cmp(&worth(a))) else { break };
        let (tokens, candidate) = waiting.remove(best);
        let (document, heading) = (candidate.pick.document, &block(&candidate.pick).section.heading);
        if headings.insert((document, heading)) {
            let paid = count_tokens(heading);
            for (tokens, Candidate { pick, .. }) in &mut waiting {
                if pick.document == document && block(pick).section.heading == *heading {
                    *tokens -= paid;
                }
            }
        }
        order.extend((!order.contains(&document)).then_some(document));
        spent[document] += tokens;
        total += tokens;
        chosen.push(candidate);
    }
    chosen.sort_by_key(|candidate| candidate.pick.block);
    let source = |at: usize| {
        let Document { title, url, .. } = &documents[at];
        let own = chosen.iter().filter(|candidate| candidate.pick.document == at);
        let evidence = own.map(|candidate| evidence(documents, candidate)).collect();
        Source { title: title.clone(), url: url.to_string(), domain: url.host_str().unwrap_or("").to_owned(), evidence }
    };
    (order.into_iter().map(source).collect(), total)
}

fn evidence(documents: &[Document], Candidate { pick, also_in, .. }: &Candidate) -> Evidence {
    let document = &documents[pick.document];
    let (block, mut url) = (&document.blocks[pick.block], document.url.clone());
    url.set_fragment(Some(block.section.anchor.as_str()).filter(|anchor| !anchor.is_empty()));
    Evidence {
        text: block.text.clone(),
        kind: block.kind,
        language: block.language.clone(),
        parent_heading: block.section.heading.clone(),
        block_id: format!("d{}b{}", pick.document, pick.block),
        url: url.into(),
        score: (f64::from(pick.score) * 100.0).round() / 100.0,
        also_seen_at: also_in.iter().map(|other| documents[*other].url.to_string()).collect(),
    }
}

/// Of the copies of a block, the most authoritative stays, with the best score of any.
fn merge(documents: &[Document], mut picks: Vec<Pick>) -> Vec<Candidate> {
    picks.sort_by(|a, b| b.score.total_cmp(&a.score));
    picks.truncate(MAX_CANDIDATES);
    picks.sort_by(|a, b| documents[b.document].authority.total_cmp(&documents[a.document].authority));
    let mut kept: Vec<Candidate> = Vec::new();
    for pick in picks {
        let pairs = word_pairs(&documents[pick.document].blocks[pick.block]);
        match kept.iter_mut().find(|other| are_near(&other.pairs, &pairs)) {
            Some(original) => {
                original.pick.score = original.pick.score.max(pick.score);
                if original.pick.document != pick.document && !original.also_in.contains(&pick.document) {
                    original.also_in.push(pick.document);
                }
            }
            None => kept.push(Candidate { pick, pairs, also_in: Vec::new() }),
        }
    }
    kept
}

/// One sign changes what code does, so it merges only with an exact copy. Nor do passages with other numbers merge.
fn word_pairs(block: &Block) -> HashSet<u64> {
    let hasher = foldhash::fast::FixedState::default();
    let lowered = block.text.to_lowercase();
    let words: Vec<_> =
        lowered.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    if block.kind == Kind::Code || words.len() < 2 {
        return HashSet::from_iter([hasher.hash_one(&block.text)]);
    }
    let numbers = hasher.hash_one(lowered.matches(char::is_numeric).collect::<String>());
    words.windows(2).map(|pair| hasher.hash_one((pair, numbers))).collect()
}

fn are_near(a: &HashSet<u64>, b: &HashSet<u64>) -> bool {
    let needed = NEAR * a.len().max(b.len()) as f32;
    a.len().min(b.len()) as f32 >= needed && a.intersection(b).count() as f32 >= needed
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::research::parse::parse;
    use crate::research::web::Media;

    fn run(pages: &[(f32, &[&str])], max_sources: usize, budget: usize) -> (Vec<Source>, usize) {
        let (mut documents, mut picks) = (Vec::new(), Vec::new());
        for (document, (authority, texts)) in pages.iter().enumerate() {
            let blocks = texts.iter().map(|text| Block { text: text.to_string(), ..Block::default() }).collect();
            let url = format!("http://127.0.0.1/{document}").parse().unwrap();
            documents.push(Document { title: String::new(), url, authority: *authority, blocks });
            picks.extend((0..texts.len()).map(|block| Pick { document, block, score: 0.9 }));
        }
        assemble(&documents, picks, max_sources, budget)
    }

    #[test]
    fn the_authoritative_copy_wins_and_other_numbers_are_no_copy() {
        let text = "The pool keeps 10 idle connections open until the client is closed or dropped";
        let (copy, other) = (format!("Note: {text}."), text.replace("10", "20"));
        let (sources, _) = run(&[(0.1, &[&copy]), (0.9, &[text, &other])], 10, 1000);
        assert_eq!((sources.len(), sources[0].evidence.len()), (1, 2));
        assert_eq!(sources[0].evidence[0].also_seen_at, ["http://127.0.0.1/0"]);
    }

    #[test]
    fn a_heading_is_paid_for_once() {
        let blocks = parse("# Idle pools\n\none two\n\nthree four\n\n# Other\n\nfive six", &Media::Markdown).unwrap();
        let url = "http://127.0.0.1/".parse().unwrap();
        let documents = [Document { title: String::new(), url, authority: 0.5, blocks }];
        let picks = (0..3).map(|block| Pick { document: 0, block, score: 0.9 }).collect();
        let (sources, tokens) = assemble(&documents, picks, 1, 9);
        assert_eq!((sources[0].evidence.len(), tokens), (3, 9));
    }

    #[test]
    fn the_budget_is_shared_in_whole_blocks() {
        let long = "word ".repeat(50);
        let pages: [(f32, &[&str]); 2] = [(0.5, &[&long, "one two", "three four"]), (0.5, &["five six"])];
        let (sources, tokens) = run(&pages, 10, 5);
        let texts: Vec<_> = sources.iter().flat_map(|source| &source.evidence).map(|block| &block.text).collect();
        assert_eq!(texts, ["one two", "five six"]);
        assert_eq!(tokens, 4);
        assert_eq!(run(&pages, 1, 1000).0.len(), 1);
    }
}
