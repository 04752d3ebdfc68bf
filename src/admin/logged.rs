//! The conversations in agents' logs, in the form that the ledger gives its own.

use std::collections::BTreeMap;

use trommel_core::billing::{Conversation, Merger, Purpose, Record};
use trommel_core::conversation::Role;
use trommel_core::time::Timestamp;
use trommel_io::store::{CostSplit, ListedConversation, Period, RequestRow, Store, Sums};

use crate::report::ledger;

/// A conversation with its subagents.
#[derive(Default)]
pub struct Logged {
    title: String,
    agent: String,
    pub project: String,
    /// Whether the ledger has any of its requests.
    pub is_proxied: bool,
    /// The sums of those that the ledger lacks.
    pub unproxied: Sums,
    model: String,
    ends: Option<(Timestamp, Timestamp)>,
    pub requests: Vec<RequestRow>,
}

/// By the agent's id. Only the one that is `opened` gets its requests. It blocks on the store.
pub fn all(logged: Vec<Conversation>, store: &Store, opened: &str) -> anyhow::Result<BTreeMap<String, Logged>> {
    let mut all = BTreeMap::<String, Logged>::new();
    if logged.is_empty() {
        return Ok(all);
    }
    let mut merger = Merger::new(logged);
    store.each_conversation(Period::whole_days(None, None), |rows| drop(merger.merge(ledger::conversation(rows))))?;
    for Conversation { id, title, agent, project, is_subagent, records, .. } in merger.finish() {
        let Some(last) = records.last().filter(|_| !id.is_empty()) else { continue };
        let (is_opened, own) = (id == opened, all.entry(id).or_default());
        if !is_subagent || own.ends.is_none() {
            (own.title, own.agent, own.project, own.model) = (title, agent, project, last.model.to_string());
        }
        for record in &records {
            let (at, row) = (record.at, row(record));
            own.ends = Some(own.ends.map_or((at, at), |(first, last)| (first.min(at), last.max(at))));
            own.is_proxied |= record.is_proxied;
            if !record.is_proxied {
                own.unproxied = Sums::of([&own.unproxied, &Sums::from(&row)]);
            }
            own.requests.extend(is_opened.then_some(row));
        }
        own.requests.sort_by_key(|row| row.at);
    }
    Ok(all)
}

impl Logged {
    pub fn summary(&self, id: &str) -> ListedConversation {
        let known = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        let mut summary = ListedConversation {
            conversation: id.to_owned(),
            harness: known(&self.agent),
            project: known(&self.project),
            first_words: known(&self.title),
            ..ListedConversation::default()
        };
        let totals = &mut summary.totals;
        (totals.session, totals.model) = (id.to_owned(), self.model.clone());
        (totals.first_at.0, totals.last_at.0) = self.ends.unwrap_or_default();
        totals.sums = match self.requests.is_empty() {
            true => self.unproxied.clone(),
            false => Sums::of(&Vec::from_iter(self.requests.iter().map(Sums::from))),
        };
        summary
    }
}

fn row(record: &Record) -> RequestRow {
    let (counts, miss) = (record.usage.billed(), record.miss.as_deref());
    RequestRow {
        at: record.at,
        model: record.model.to_string(),
        guessed: record.is_guessed,
        role: if record.purpose == Purpose::Side { Role::Side } else { Role::Main }.name().to_owned(),
        status: if record.purpose == Purpose::Failure { 500 } else { 200 },
        tokens_before: counts.input(),
        tokens_after: counts.input(),
        cached_tokens: Some(counts.cached),
        written_tokens: Some(counts.written),
        new_tokens: Some(counts.new),
        output_tokens: Some(counts.output),
        cost: record.spend.total(),
        saved: record.saved,
        split: CostSplit::of(record.spend),
        miss_cause: miss.map(|miss| miss.cause.name().to_owned()).unwrap_or_default(),
        miss_detail: miss.map(|miss| miss.detail.clone()).unwrap_or_default(),
        miss_tokens: miss.map(|miss| miss.tokens),
        ..RequestRow::default()
    }
}
