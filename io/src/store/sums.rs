//! What the tables of totals add up.

use super::columns::{Earliest, Latest, Total, columns};
use super::rows::{CostSplit, RequestRow};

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

impl Sums {
    pub fn of<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut total = Self::default();
        parts.into_iter().for_each(|part| total.add(part));
        total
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
