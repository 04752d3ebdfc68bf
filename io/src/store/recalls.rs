//! How often each model was sent each kind of cut, and how often it asked for the rest, by day.

use std::collections::BTreeMap;

use trommel_core::history::Hidden;
use trommel_core::pricing::{RecallCount, RecallCounts};
use trommel_core::time::Timestamp;

use super::columns::{self, columns};
use super::period::{DAY, floor};
use super::totals::accumulate;
use super::{Booking, Result, Sql, Store, params};

columns! {
    total
    pub struct RecallSums {
        pub cuts: i64,
        pub recalls: i64,
        pub recalled_bytes: i64,
    }
}

impl Booking {
    pub(super) fn add_recall_counts(&self, sql: &mut dyn Sql) -> Result<()> {
        let mut totals = BTreeMap::new();
        for (at, model, hidden, count) in &self.recall_counts {
            let [cuts, recalls, recalled_bytes] = [count.cuts, count.recalls, count.recalled_bytes].map(|it| it as i64);
            accumulate(
                &mut totals,
                (floor(at.0, DAY), model, hidden.name()),
                &RecallSums { cuts, recalls, recalled_bytes },
            );
        }
        let rows =
            totals.into_iter().map(|((at, model, kind), sums)| (vec![at.into(), model.into(), kind.into()], sums));
        columns::add(sql, "recall_counts", &["at", "model", "kind"], rows)
    }
}

impl Store {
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
}
