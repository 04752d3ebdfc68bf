//! Sums by minute, hour and day, kept with the rows, so that no period's figures need a scan of the ledger.

use std::collections::BTreeMap;

use trommel_core::time::Timestamp;

use super::columns::{self, Columns, Earliest, Latest, Total, columns};
use super::rows::{CostSplit, RequestRow};
use super::{Result, Sql, Store, Value};

pub(super) const MINUTE: i64 = 60_000;
pub(super) const HOUR: i64 = 60 * MINUTE;
pub(super) const DAY: i64 = 24 * HOUR;
pub(super) const SPANS: [i64; 3] = [DAY, HOUR, MINUTE];
/// Further back than this, there are only hours and days.
pub(super) const MINUTES_KEPT: i64 = 8 * DAY;

columns! {
    total
    /// Sums over requests. A sum of nothing is `None`.
    pub struct Sums {
        pub requests: i64,
        /// Those without a status of 2xx.
        pub failures: i64,
        pub pings: i64,
        pub cost: Option<f64>,
        /// The part of the cost whose prices are a guess.
        pub guessed_cost: Option<f64>,
        pub saved: Option<f64>,
        pub tokens_before: Option<i64>,
        pub tokens_after: Option<i64>,
        /// What the cache's hit rate is a share of: the input of the requests that have a cached count.
        pub input_tokens: Option<i64>,
        pub cached_tokens: Option<i64>,
        pub written_tokens: Option<i64>,
        pub new_tokens: Option<i64>,
        pub output_tokens: Option<i64>,
        pub batches: Option<i64>,
        pub recalls: Option<i64>,
        pub person_messages: Option<i64>,
        pub tool_errors: Option<i64>,
        pub milliseconds: Option<i64>,
        #[serde(flatten)]
        pub split: CostSplit,
        pub miss_tokens: Option<i64>,
    }
}

impl From<&RequestRow> for Sums {
    fn from(row: &RequestRow) -> Self {
        Self {
            requests: 1,
            failures: (!(200..300).contains(&row.status)).into(),
            pings: (row.kind == "ping").into(),
            cost: Some(row.cost),
            guessed_cost: Some(if row.guessed { row.cost } else { 0.0 }),
            saved: (row.saved != 0.0).then_some(row.saved),
            tokens_before: Some(row.tokens_before),
            tokens_after: Some(row.tokens_after),
            input_tokens: [row.cached_tokens, row.written_tokens, row.new_tokens].into_iter().sum(),
            cached_tokens: row.cached_tokens,
            written_tokens: row.written_tokens,
            new_tokens: row.new_tokens,
            output_tokens: row.output_tokens,
            batches: Some(row.batches),
            recalls: Some(row.recalls),
            person_messages: row.from_person.map(i64::from),
            tool_errors: row.tool_errors,
            milliseconds: row.milliseconds,
            split: row.split.clone(),
            miss_tokens: row.miss_tokens,
        }
    }
}

columns! {
    total
    pub struct DecisionSums {
        pub applied: i64,
        pub observed: i64,
        pub observed_tokens: i64,
        pub tokens: i64,
        pub saved: f64,
        pub would_save: f64,
    }
}

columns! {
    total
    pub struct JudgmentSums {
        pub count: i64,
        pub cost: f64,
        pub milliseconds: f64,
        pub last_at: Latest,
    }
}

columns! {
    total
    /// A conversation's whole life. Its saving is net of judges' fees.
    pub struct ConversationSums {
        pub session: String,
        /// That of its latest request.
        pub model: String,
        pub first_at: Earliest,
        pub last_at: Latest,
        #[serde(flatten)]
        pub sums: Sums,
    }
}

/// One way to divide a table's totals.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Dimension {
    pub(super) table: &'static str,
    pub(super) name: &'static str,
}

impl Dimension {
    /// The only one of the requests' dimensions that also holds judges' fees.
    pub const MODEL: Self = Self::of_requests("model");
    pub(super) const OUTCOME: Self = Self::of_requests("outcome");
    pub const PROJECT: Self = Self::of_requests("project");
    pub const USER: Self = Self::of_requests("user");
    /// Only the requests that saved nothing.
    pub(super) const REASON: Self = Self::of_requests("reason");
    /// Only the requests that missed the cache.
    pub const MISS_CAUSE: Self = Self::of_requests("miss_cause");
    /// Only the requests that were not understood, most of which are in no other dimension.
    pub(super) const UNREAD: Self = Self::of_requests("unread");
    pub(super) const DECISION: Self = Self { table: "decision_totals", name: "decision" };
    pub(super) const JUDGMENT: Self = Self { table: "judgment_totals", name: "outcome" };
    pub(super) const ALL: [Self; 9] = [
        Self::MODEL,
        Self::OUTCOME,
        Self::PROJECT,
        Self::USER,
        Self::REASON,
        Self::MISS_CAUSE,
        Self::UNREAD,
        Self::DECISION,
        Self::JUDGMENT,
    ];

    const fn of_requests(name: &'static str) -> Self {
        Self { table: "request_totals", name }
    }

    /// The name under which a request counts, in each dimension in which it does.
    pub(super) fn names(row: &RequestRow) -> impl Iterator<Item = (Self, &str)> {
        let always = [
            (Self::MODEL, &*row.model),
            (Self::OUTCOME, &row.outcome),
            (Self::PROJECT, &row.project),
            (Self::USER, &row.user_name),
        ];
        let sometimes = [(Self::REASON, &*row.reason), (Self::MISS_CAUSE, &row.miss_cause)];
        always.into_iter().chain(sometimes.into_iter().filter(|(_, name)| !name.is_empty()))
    }
}

/// Adds `part` to the total under `key`. The first part is taken as it is, since a default time is no earliest time.
pub(super) fn tally<K: Ord, T: Total + Clone>(totals: &mut BTreeMap<K, T>, key: K, part: &T) {
    totals.entry(key).and_modify(|total| total.add(part)).or_insert_with(|| part.clone());
}

/// What a batch of rows adds to one of the tables of totals.
#[derive(Default)]
pub(super) struct Additions<'a, T>(BTreeMap<(Dimension, i64, &'a str, i64, &'a str), T>);

impl<'a, T: Total + Clone> Additions<'a, T> {
    /// Adds to everyone's totals, and to those of `person` unless that is empty.
    pub fn add(&mut self, dimension: Dimension, name: &'a str, person: &'a str, at: Timestamp, part: &T) {
        for viewer in std::iter::once("").chain(Some(person).filter(|person| !person.is_empty())) {
            for span in SPANS {
                tally(&mut self.0, (dimension, span, viewer, floor(at.0, span), name), part);
            }
        }
    }

    pub fn write(self, sql: &mut dyn Sql) -> Result<()> {
        let Some(table) = self.0.keys().next().map(|(dimension, ..)| dimension.table) else { return Ok(()) };
        let rows = self.0.into_iter().map(|((dimension, span, viewer, at, name), total)| {
            (vec![span.into(), dimension.name.into(), viewer.into(), at.into(), name.into()], total)
        });
        columns::add(sql, table, &["span", "dimension", "viewer", "at", "name"], rows)
    }
}

/// A stretch of time whose ends the totals can tell apart.
#[derive(Clone, Copy, Debug)]
pub struct Period {
    pub(super) start: i64,
    pub(super) end: i64,
}

impl Period {
    /// The days (in UTC) from the one of `start` on.
    pub fn days(start: Timestamp, count: i64) -> Self {
        let start = floor(start.0, DAY);
        Self { start, end: start + count * DAY }
    }

    /// Each end moves on to the next whole minute, or to the next whole hour if it is over eight days back.
    pub fn new(since: Timestamp, until: Option<Timestamp>, now: Timestamp) -> Self {
        let last = floor(i64::MAX / 2, DAY);
        let round = |at: Timestamp| ceil(at.0.clamp(0, last), if at.0 < now.0 - MINUTES_KEPT { HOUR } else { MINUTE });
        Self { start: round(since), end: until.map_or(last, round) }
    }

    /// Runs of `spans`, which are in falling order, that cover it exactly with the fewest rows.
    fn runs(self, spans: &[i64]) -> Vec<[i64; 3]> {
        let Some((&span, shorter)) = spans.split_first() else { return Vec::new() };
        let (start, end) = (ceil(self.start, span), floor(self.end, span));
        if start >= end {
            return self.runs(shorter);
        }
        let [before, after] = [Self { end: start, ..self }, Self { start: end, ..self }].map(|rest| rest.runs(shorter));
        [before, vec![[span, start, end]], after].concat()
    }
}

pub(super) fn floor(at: i64, span: i64) -> i64 {
    at / span * span
}

fn ceil(at: i64, span: i64) -> i64 {
    floor(at + span - 1, span)
}

impl Store {
    /// The period's requests, summed by their names in `dimension`.
    pub fn sums_by(&self, dimension: Dimension, period: Period) -> Result<BTreeMap<String, Sums>> {
        self.by_name(dimension, period)
    }

    pub(super) fn by_name<T: Total + Clone>(
        &self,
        dimension: Dimension,
        period: Period,
    ) -> Result<BTreeMap<String, T>> {
        self.gather(dimension, period, DAY, |_, name| name)
    }

    /// Sums the period's totals by `key`, which is given the start and the name of each. None spans over `longest`.
    pub(super) fn gather<K: Ord, T: Total + Clone>(
        &self,
        dimension: Dimension,
        period: Period,
        longest: i64,
        key: impl Fn(i64, String) -> K,
    ) -> Result<BTreeMap<K, T>> {
        let runs = period.runs(&SPANS[SPANS.partition_point(|span| *span > longest)..]);
        let mut totals = BTreeMap::new();
        if runs.is_empty() {
            return Ok(totals);
        }
        let (Dimension { table, name }, list) = (dimension, columns::list::<T>());
        let select = |run: usize| {
            let [span, start, end] = [2, 3, 4].map(|place| 3 * run + place);
            format!(
                "SELECT at, name, {list} FROM {table}
                 WHERE span = ${span} AND dimension = '{name}' AND viewer = $1 AND at >= ${start} AND at < ${end}"
            )
        };
        let statement = (0..runs.len()).map(select).collect::<Vec<_>>().join(" UNION ALL ");
        let mut parameters = vec![Value::from(self.viewer())];
        parameters.extend(runs.into_iter().flatten().map(Value::from));
        for row in self.read(|sql| sql.query(&statement, &parameters))? {
            let values = &mut row.0.into_iter();
            tally(&mut totals, key(i64::read(values), String::read(values)), &T::read(values));
        }
        Ok(totals)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_cover_a_period_once_and_with_few_rows() {
        let times = [0, 1, 59, 60, 61, 1439, 1440, 1441, 1500, 4319, 4320, 10_007].map(|minutes| minutes * MINUTE);
        for (start, end) in times.into_iter().flat_map(|start| times.map(|end| (start, end))) {
            let (mut reached, mut rows) = (start, 0);
            for [span, from, to] in (Period { start, end }).runs(&SPANS) {
                assert_eq!((from, from % span, to % span), (reached, 0, 0));
                (reached, rows) = (to, rows + (to - from) / span);
            }
            assert_eq!(reached, end.max(start));
            assert!(rows <= 2 * (59 + 23) + end / DAY);
        }
    }
}
