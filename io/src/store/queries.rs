//! Reads the ledger back, as the JSON that `trommel status` and the admin API show.

use serde_json::{Map, Value as Json, json};

use super::{Result, Store, Value, params};
use trommel_core::history::Hidden;
use trommel_core::pricing::{RecallCount, RecallCounts};
use trommel_core::time::Timestamp;

const TIMELINE_POINTS: i64 = 96;
const MINUTE: i64 = 60_000;
const LISTED: usize = 200;
const LISTED_IN_CONVERSATION: usize = 5000;

/// Sums over requests. A request without a cached count says nothing about the cache, and is left out of the hit rate.
const SUMS: &str = "COUNT(*) AS requests; SUM(cost) AS cost; CAST(SUM(tokens_before) AS BIGINT) AS tokens_before; \
    CAST(SUM(tokens_after) AS BIGINT) AS tokens_after; CAST(SUM(cached_tokens) AS BIGINT) AS cached_tokens; \
    CAST(SUM(cached_tokens + written_tokens + new_tokens) AS BIGINT) AS input_tokens; \
    CAST(SUM(batches) AS BIGINT) AS batches; CAST(SUM(recalls) AS BIGINT) AS recalls";

impl Store {
    /// Everything from `since` on. Savings are net of judges' fees, which the list of models shows as the model `judge`.
    pub fn overview(&self, since: Timestamp, now: Timestamp) -> Result<Json> {
        let select = |columns: &str, table: &str, group: &str| {
            let grouping = if group.is_empty() { String::new() } else { format!("GROUP BY {group} ORDER BY {group}") };
            self.select(columns, &format!("FROM {table} WHERE at >= $1 {grouping}"), params![since])
        };
        let by = |key: &str| -> Result<_> {
            let requests = select(&format!("{key}; {SUMS}"), "requests", "1")?;
            Ok(join(requests, select(&format!("{key}; SUM(saved) AS saved"), "savings", "1")?))
        };
        let mut totals = select(SUMS, "requests", "")?.remove(0);
        totals.extend(select("SUM(saved) AS saved", "savings", "")?.remove(0));
        let first = select("MIN(at) AS at", "requests", "")?[0]["at"].as_i64().unwrap_or(now.0);
        let step = ((now.0 - first).max(0) / TIMELINE_POINTS / MINUTE + 1) * MINUTE;
        let rewrites = "decision; CAST(SUM(applied) AS BIGINT) AS applied; CAST(SUM(1 - applied) AS BIGINT) AS observed; \
            CAST(SUM((1 - applied) * (tokens_before - tokens_after)) AS BIGINT) AS observed_tokens";
        let savings = "decision; CAST(SUM(tokens) AS BIGINT) AS tokens; SUM(saved) AS saved";
        let judgments =
            "outcome; COUNT(*) AS count; SUM(cost) AS cost; AVG(milliseconds) AS milliseconds; MAX(at) AS last_at";
        Ok(json!({
            "totals": totals,
            "outcomes": select("outcome; COUNT(*) AS count", "requests", "1")?,
            "decisions": join(select(rewrites, "rewrites", "1")?, select(savings, "savings", "1")?),
            "models": by("model")?,
            "timeline": by(&format!("at / {step} * {step} AS at"))?,
            "judgments": select(judgments, "judgments", "1")?,
            "recalls": self.recall_counts(Timestamp(since.0 / 86_400_000 * 86_400_000))?,
            "records": self.usage()?,
        }))
    }

    pub fn recall_counts(&self, since: Timestamp) -> Result<RecallCounts> {
        let statement = "SELECT model, kind, cuts, recalls, recalled_bytes FROM recall_counts WHERE at >= $1";
        let mut counts = RecallCounts::new();
        for row in self.read(|sql| sql.query(statement, params![since]))? {
            let Some(hidden) = Hidden::ALL.into_iter().find(|hidden| hidden.name() == row.text(1)) else { continue };
            let [cuts, recalls, recalled_bytes] = [2, 3, 4].map(|column| row.integer(column) as u64);
            *counts.entry(row.text(0).to_owned()).or_default().entry(hidden).or_default() +=
                RecallCount { cuts, recalls, recalled_bytes };
        }
        Ok(counts)
    }

    /// The most recent conversations.
    pub fn conversations(&self) -> Result<Json> {
        let columns =
            "conversation; MAX(session) AS session; MAX(model) AS model; MIN(at) AS first_at; MAX(at) AS last_at";
        let fees = "(SELECT SUM(cost) FROM judgments WHERE judgments.conversation = requests.conversation)";
        let rest = format!(
            "FROM requests WHERE conversation <> '' GROUP BY conversation ORDER BY MAX(at) DESC LIMIT {LISTED}"
        );
        Ok(json!(self.select(&format!("{columns}; {SUMS}; SUM(saved) - COALESCE({fees}, 0) AS saved"), &rest, &[])?))
    }

    pub fn conversation(&self, id: &str) -> Result<Json> {
        let select = |columns, table| {
            let rest = format!("FROM {table} WHERE conversation = $1 ORDER BY at LIMIT {LISTED_IN_CONVERSATION}");
            self.select(columns, &rest, params![id])
        };
        let requests = "at; model; status; outcome; tokens_before; tokens_after; cached_tokens; written_tokens; new_tokens; \
            output_tokens; cost; saved; batches; recalls";
        Ok(json!({
            "conversation": id,
            "requests": select(requests, "requests")?,
            "rewrites": select("id; at; decision; applied; label; reason; tokens_before; tokens_after", "rewrites")?,
        }))
    }

    /// A rewrite's original, if the archive has it, and what was sent.
    pub fn rewrite(&self, id: &str) -> Result<Option<(Option<String>, Option<String>)>> {
        let rows = self.read(|sql| sql.query("SELECT original, sent FROM rewrites WHERE id = $1", params![id]))?;
        rows.first()
            .map(|row| {
                Ok((self.original(row.text(0), super::Reader::Admin)?, row.blob(1).map(super::decompress).transpose()?))
            })
            .transpose()
    }

    /// Rows as objects. `columns` are separated by `; `, and each one's last word is its name.
    fn select(&self, columns: &str, rest: &str, parameters: &[Value]) -> Result<Vec<Map<String, Json>>> {
        let rows = self.read(|sql| sql.query(&format!("SELECT {} {rest}", columns.replace("; ", ", ")), parameters))?;
        let names = || columns.split("; ").filter_map(|column| column.rsplit(' ').next()).map(str::to_owned);
        let json = |value| match value {
            Value::Integer(number) => Json::from(number),
            Value::Real(number) => number.into(),
            Value::Text(text) => text.into(),
            Value::Null | Value::Blob(_) => Json::Null,
        };
        Ok(rows.into_iter().map(|row| names().zip(row.0.into_iter().map(json)).collect()).collect())
    }
}

/// Merges the rows whose first columns are equal, and keeps those that have no partner.
fn join(mut rows: Vec<Map<String, Json>>, others: Vec<Map<String, Json>>) -> Vec<Map<String, Json>> {
    for other in others {
        match rows.iter_mut().find(|row| row.values().next() == other.values().next()) {
            Some(row) => row.extend(other),
            None => rows.push(other),
        }
    }
    rows
}
