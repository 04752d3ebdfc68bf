//! Turns records into metrics, and into rows that wait to be written.

use super::money::Account;
use super::{Judgment, Metrics, Record, Rewrites, count_tokens};
use trommel_core::decision::Decision;
use trommel_core::history::{Key, Rewrite};
use trommel_core::redact::redact;
use trommel_io::store::{self, Store, Value, params};

/// Few enough for a transaction that a request's commit hardly waits behind.
const ROWS_AT_ONCE: usize = 100;

const ADD_RECALL_COUNTS: &str = "(at, model, kind) DO UPDATE SET cuts = recall_counts.cuts + excluded.cuts, \
    recalls = recall_counts.recalls + excluded.recalls, recalled_bytes = recall_counts.recalled_bytes + excluded.recalled_bytes";

#[derive(Default)]
pub struct Rows(Vec<(&'static str, Vec<Value>)>);

impl Rows {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn enter(&mut self, record: &Record, metrics: &Metrics) {
        let Record { at, status, usage, .. } = *record;
        let report = record.report.as_ref();
        // A refused request is not billed, so it saves nothing either.
        let billed = report.filter(|_| (200..300).contains(&status));
        let account = billed.map(|report| Account::of(report, usage)).unwrap_or_default();
        let (conversation, session, model) =
            report.map_or(("", "", ""), |report| (&report.conversation, &report.session, &report.model.name));
        let outcome = match report {
            None => "not_understood",
            Some(report) if !report.removed.is_empty() => "shortened",
            Some(report) if report.has_results => "nothing_to_cut",
            Some(_) => "no_tool_output",
        };
        let count = |pick: fn(&super::Usage) -> Option<u64>| usage.as_ref().and_then(pick).map(|count| count as i64);
        let recalls = report.map_or(0, |report| report.recalls.max(report.is_recall_trip.into()));
        self.push(
            "requests",
            params![
                at,
                conversation,
                session,
                model,
                i64::from(status),
                outcome,
                account.tokens_before as i64,
                account.tokens_after as i64,
                count(|usage| usage.cached),
                count(|usage| Some(usage.written)),
                count(|usage| Some(usage.new)),
                count(|usage| Some(usage.output)),
                account.cost,
                account.saved(),
                usize::from(report.is_some_and(|report| report.batch.is_some())),
                recalls,
            ],
        );
        for (decision, (tokens, saved)) in &account.shares {
            self.push("savings", params![at, conversation, model, decision.id(), *tokens as i64, *saved]);
        }
        if report.is_some() {
            metrics.account(model, usage, &account, recalls);
        }
    }

    pub fn enter_rewrites(&mut self, rewrites: &Rewrites, metrics: &Metrics) {
        for (hidden, count) in &rewrites.recall_counts {
            metrics.cuts(&rewrites.priced_as, *hidden, *count);
            let day = rewrites.at.0 / 86_400_000 * 86_400_000;
            let [cuts, recalls, bytes] = [count.cuts, count.recalls, count.recalled_bytes].map(|count| count as i64);
            self.push("recall_counts", params![day, &rewrites.model, hidden.name(), cuts, recalls, bytes]);
        }
        for (list, is_applied) in [(&rewrites.applied, true), (&rewrites.observed, false)] {
            list.iter().for_each(|rewrite| self.enter_rewrite(rewrites, rewrite, is_applied, metrics));
        }
    }

    pub fn enter_judgment(&mut self, judgment: &Judgment, metrics: &Metrics) {
        let Judgment { at, conversation, asker, question, model, latency, tokens, cost, outcome } = judgment;
        let milliseconds = latency.as_secs_f64() * 1000.0;
        self.push(
            "judgments",
            params![*at, conversation, *asker, question, model, milliseconds, *tokens as i64, *cost, *outcome],
        );
        let decision = asker.parse::<Decision>().ok();
        if let Some(decision) = decision.filter(|_| *cost > 0.0) {
            self.push("savings", params![*at, conversation, "judge", decision.id(), 0usize, -cost]);
        }
        metrics.judgment(judgment, decision);
    }

    fn enter_rewrite(&mut self, request: &Rewrites, rewrite: &Rewrite, is_applied: bool, metrics: &Metrics) {
        let Rewrites { at, conversation, secrets, .. } = request;
        let (decision, sent) = (rewrite.form.decision, &rewrite.sent);
        let tokens = [count_tokens(&rewrite.original), count_tokens(sent)];
        metrics.rewrite(decision, is_applied, [rewrite.original.len(), sent.len()], tokens);
        let id = Key::of([&at.0.to_le_bytes(), conversation.as_bytes(), sent.as_bytes(), &self.0.len().to_le_bytes()]);
        // Recalled text is in the archive already, and is not kept a second time past the archive's limits.
        let is_hidden = is_applied && decision != Decision::Recall;
        let original = rewrite.form.recall.as_ref().filter(|_| is_hidden).map(|id| id.as_str());
        let sent = store::compress(&redact(sent, secrets)).ok().filter(|_| decision != Decision::Recall);
        self.push(
            "rewrites",
            params![
                &String::from(id),
                *at,
                conversation,
                decision.id(),
                i64::from(is_applied),
                &redact(&rewrite.label, secrets),
                &rewrite.reason,
                tokens[0],
                tokens[1],
                original,
                sent,
            ],
        );
    }

    /// `values` are in the order of the table's columns.
    fn push(&mut self, table: &'static str, values: &[Value]) {
        self.0.push((table, values.to_vec()));
    }

    pub fn write(self, store: &Store) -> store::Result<()> {
        for rows in self.0.chunks(ROWS_AT_ONCE) {
            store.write(|sql| {
                for (table, values) in rows {
                    let places: Vec<_> = (1..=values.len()).map(|number| format!("${number}")).collect();
                    let conflict = match *table {
                        "recall_counts" => ADD_RECALL_COUNTS,
                        _ => "DO NOTHING",
                    };
                    sql.execute(
                        &format!("INSERT INTO {table} VALUES ({}) ON CONFLICT {conflict}", places.join(", ")),
                        values,
                    )?;
                }
                Ok(true)
            })?;
        }
        Ok(())
    }
}
