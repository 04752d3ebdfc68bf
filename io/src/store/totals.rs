//! Sums by minute, hour and day, kept with the rows, so that no period's figures need a scan of the ledger.

use std::collections::BTreeMap;

use trommel_core::time::Timestamp;

use super::columns::{self, Columns, Total};
use super::period::{DAY, SPANS, floor};
use super::{Period, RequestRow, Result, Sql, Store, Value};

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
    pub const USER: Self = Self::of_requests("user");
    /// Only the requests that saved nothing.
    pub(super) const REASON: Self = Self::of_requests("reason");
    /// Only the requests that were not understood, most of which are in no other dimension.
    pub(super) const UNREAD: Self = Self::of_requests("unread");
    pub(super) const DECISION: Self = Self { table: "decision_totals", name: "decision" };
    pub(super) const JUDGMENT: Self = Self { table: "judgment_totals", name: "outcome" };
    pub(super) const ALL: [Self; 7] =
        [Self::MODEL, Self::OUTCOME, Self::USER, Self::REASON, Self::UNREAD, Self::DECISION, Self::JUDGMENT];

    const fn of_requests(name: &'static str) -> Self {
        Self { table: "request_totals", name }
    }

    /// The name under which a request counts, in each dimension in which it does.
    pub(super) fn names(row: &RequestRow) -> impl Iterator<Item = (Self, &str)> {
        let always = [(Self::MODEL, &*row.model), (Self::OUTCOME, &row.outcome), (Self::USER, &row.user_name)];
        always.into_iter().chain((!row.reason.is_empty()).then_some((Self::REASON, &*row.reason)))
    }
}

/// Adds `part` to the total under `key`. The first part is taken as it is, since a default time is no earliest time.
pub(super) fn accumulate<K: Ord, T: Total + Clone>(totals: &mut BTreeMap<K, T>, key: K, part: &T) {
    totals.entry(key).and_modify(|total| total.add(part)).or_insert_with(|| part.clone());
}

/// What a booking of rows adds to one of the tables of totals.
#[derive(Default)]
pub(super) struct Additions<'a, T>(BTreeMap<(Dimension, i64, &'a str, i64, &'a str), T>);

impl<'a, T: Total + Clone> Additions<'a, T> {
    /// Adds to everyone's totals, and to those of `person` unless that is empty.
    pub fn add(&mut self, dimension: Dimension, name: &'a str, person: &'a str, at: Timestamp, part: &T) {
        for viewer in std::iter::once("").chain(Some(person).filter(|person| !person.is_empty())) {
            for span in SPANS {
                accumulate(&mut self.0, (dimension, span, viewer, floor(at.0, span), name), part);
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

impl Store {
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
            accumulate(&mut totals, key(i64::read(values), String::read(values)), &T::read(values));
        }
        Ok(totals)
    }
}
