//! One research call, from the search to the evidence.

use std::time::Instant;

use foldhash::HashSet;
use futures_util::{StreamExt, stream};

use super::assemble::{Document, assemble};
use super::findings::{Findings, Metadata, Mode, Source};
use super::parse::parse;
use super::rating::{Group, Rater};
use super::web::{Hit, Web};
use super::{Ask, Problem, explain, select, wall};
use crate::isolation::{Panicked, isolated};
use crate::judge::Judge;
use crate::ledger::count_tokens;
use trommel_core::questions::{PAGE_BLOCK, SEARCH_RESULT};
use trommel_core::redact::redact_shapes;

/// Pages fetched for each source asked for, since some fail or hold nothing.
const PAGES_PER_SOURCE: usize = 3;

pub struct Pipeline<'a> {
    pub web: &'a Web,
    pub judge: &'a Judge,
    pub ask: &'a Ask,
}

struct Reading {
    document: Document,
    tokens: usize,
    is_truncated: bool,
}

impl Pipeline<'_> {
    pub async fn run(&self) -> Vec<Findings> {
        if self.is_comparison() {
            // The first count loads the tokenizer, which would be charged to the first mode alone.
            isolated(usize::MAX, || count_tokens("warm")).await.ok();
        }
        let started = Instant::now();
        let hits = self.search().await;
        let search_ms = milliseconds(started);
        let mut all = Vec::new();
        for &mode in &self.ask.modes {
            let (started, mut metadata) = (Instant::now(), Metadata { mode, ..Metadata::default() });
            let sources = match &hits {
                Ok(hits) => self.gather(hits, &mut metadata).await,
                Err(problem) => Err(problem.clone()),
            };
            (metadata.timings.search_ms, metadata.timings.total_ms) = (search_ms, search_ms + milliseconds(started));
            let (sources, error) = sources.map_or_else(|error| (Vec::new(), Some(error)), |sources| (sources, None));
            let query = self.ask.query.chars().take(self.ask.settings.max_query_chars).collect();
            let explanation = (sources.is_empty() && error.is_none()).then(|| explain::no_evidence(&metadata));
            all.push(Findings { query, sources, explanation, metadata, error });
        }
        all
    }

    fn is_comparison(&self) -> bool {
        self.ask.modes.len() > 1
    }

    fn report(&self, stage: String) {
        self.ask.progress.send(stage).ok();
    }

    async fn search(&self) -> Result<Vec<Hit>, Problem> {
        let Ask { query, settings, .. } = self.ask;
        if query.trim().is_empty() || query.chars().count() > settings.max_query_chars {
            let message = format!("the query must have from 1 to {} characters", settings.max_query_chars);
            return Err(Problem { code: "invalid_query", message });
        }
        self.report("Searching".to_owned());
        self.web.search(&redact_shapes(query.trim(), &self.ask.secrets), settings).await
    }

    async fn gather(&self, hits: &[Hit], metadata: &mut Metadata) -> Result<Vec<Source>, Problem> {
        let settings = &self.ask.settings;
        let clamp = |asked: Option<usize>, most: usize| asked.unwrap_or(most).clamp(1, most);
        let max_sources = clamp(self.ask.max_sources, settings.max_sources);
        let budget = clamp(self.ask.max_evidence_tokens, settings.max_evidence_tokens);
        let floor = settings.threshold - settings.doubt_band;
        let mut rater = Rater::new(self.judge, self.ask, metadata.mode);

        metadata.search_results = hits.len();
        if hits.is_empty() {
            metadata.note("", "no_results", "the search found nothing");
            return Ok(Vec::new());
        }
        let verb = if metadata.mode == Mode::Jev { "Judging" } else { "Ranking" };
        self.report(format!("{verb} {} results", hits.len()));
        let items = vec![Group { title: String::new(), items: hits.iter().map(select::result_item).collect() }];
        let mut chosen =
            select::results(&rater.rate(&SEARCH_RESULT, items, settings.result_batch, metadata).await, floor);
        chosen.truncate(settings.max_sources.min(PAGES_PER_SOURCE * max_sources));
        metadata.selected_results = chosen.len();
        if chosen.is_empty() {
            metadata.note("", "no_match", "no search result bears on the question");
        }

        let documents = self.read_all(hits, &chosen, metadata).await;
        if documents.is_empty() {
            return Ok(Vec::new());
        }
        self.report(format!("{verb} {} blocks", metadata.blocks_seen));
        let group = |page: &Document| Group { title: page.title.clone(), items: select::block_items(&page.blocks) };
        let items = documents.iter().map(group).collect();
        let picks =
            select::blocks(&documents, &rater.rate(&PAGE_BLOCK, items, settings.block_batch, metadata).await, floor);
        for (at, document) in documents.iter().enumerate() {
            if !picks.iter().any(|pick| pick.document == at) {
                metadata.note(document.url.as_str(), "no_match", "nothing on the page matches");
            }
        }

        self.report("Assembling the evidence".to_owned());
        let has_picks = !picks.is_empty();
        let (sources, _) = isolated(usize::MAX, move || assemble(&documents, picks, max_sources, budget)).await?;
        if has_picks && sources.is_empty() {
            metadata.note("", "over_budget", "no matching block fits; raise max_evidence_tokens");
        }
        metadata.blocks_selected = sources.iter().map(|source| source.evidence.len()).sum();
        let kept = |source: &Source| size(source.evidence.iter().map(|block| (&block.parent_heading, &block.text)));
        metadata.tokens_after = sources.iter().map(kept).sum();
        Ok(sources)
    }

    async fn read_all(&self, hits: &[Hit], chosen: &[(usize, f32)], metadata: &mut Metadata) -> Vec<Document> {
        self.report(format!("Fetching {} pages", chosen.len()));
        let started = Instant::now();
        // Unordered, so that a slow page holds one place and not the queue.
        let mut readings: Vec<_> = stream::iter(chosen.iter().enumerate())
            .map(
                |(place, &(hit, authority))| async move { (place, &hits[hit], self.read(&hits[hit], authority).await) },
            )
            .buffer_unordered(self.ask.settings.fetches_at_once)
            .collect()
            .await;
        readings.sort_by_key(|(place, ..)| *place);
        let mut documents: Vec<Document> = Vec::new();
        for (_, hit, reading) in readings {
            match reading {
                Err(Problem { code, message }) => metadata.note(hit.url.as_str(), code, message),
                // Two results may redirect to one page.
                Ok(reading) if documents.iter().any(|known| known.url == reading.document.url) => {}
                Ok(Reading { document, tokens, is_truncated }) => {
                    if is_truncated {
                        metadata.note(hit.url.as_str(), "truncated", "only the start of the page was read");
                    }
                    metadata.tokens_before += tokens;
                    metadata.blocks_seen += document.blocks.len();
                    documents.push(document);
                }
            }
        }
        metadata.documents_fetched = documents.len();
        metadata.timings.fetch_ms = milliseconds(started);
        documents
    }

    async fn read(&self, hit: &Hit, authority: f32) -> Result<Reading, Problem> {
        if self.is_comparison() {
            // Each mode fetches for itself, or the later one would seem to take no time.
            self.web.forget(&hit.url);
        }
        let (page, title) = (self.web.fetch(hit.url.as_str(), &self.ask.settings).await?, hit.title.clone());
        // Even a small page goes to a thread: the first count loads the tokenizer.
        let reading = isolated(usize::MAX, move || {
            let blocks = parse(&page.text, &page.media)?;
            wall::check(&page, &blocks)?;
            let tokens = size(blocks.iter().map(|block| (&block.section.heading, &block.text)));
            let document = Document { title, url: page.url.clone(), authority, blocks };
            Ok(Reading { document, tokens, is_truncated: page.truncated })
        });
        // A wall may be gone at the next try.
        reading.await?.inspect_err(|_| self.web.forget(&hit.url))
    }
}

impl From<Panicked> for Problem {
    fn from(_: Panicked) -> Self {
        Self { code: "internal", message: "trommel failed on this content".to_owned() }
    }
}

/// The tokens of one page's blocks, and of each of their headings once. What was read and what is kept are both
/// measured by this, so the part cannot exceed the whole.
fn size<'a>(blocks: impl Iterator<Item = (&'a String, &'a String)>) -> usize {
    let mut headings = HashSet::default();
    let tokens = |(heading, text): (&'a String, &'a String)| {
        count_tokens(text) + if headings.insert(heading) { count_tokens(heading) } else { 0 }
    };
    blocks.map(tokens).sum()
}

fn milliseconds(since: Instant) -> u64 {
    since.elapsed().as_millis() as u64
}
