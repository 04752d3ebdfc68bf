//! What the tables of totals add up.

use trommel_core::billing::{Dollars, Purpose, Tokens};

use super::columns::{Earliest, Latest, Total, columns};
use super::rows::{CostSplit, RequestRow};

columns! {
    total
    /// Sums over requests. A sum of nothing is `None`.
    pub struct Sums {
        /// Of every purpose. The next three are among them.
        pub requests: i64,
        pub failures: i64,
        pub pings: i64,
        pub side_calls: i64,
        pub cost: Option<Dollars>,
        /// The part of the cost whose prices are a guess.
        pub guessed_cost: Option<Dollars>,
        pub saved: Option<Dollars>,
        pub tokens_before: Option<Tokens>,
        pub tokens_after: Option<Tokens>,
        /// What the cache's hit rate is a share of: the input of the requests that have a cached count.
        pub input_tokens: Option<Tokens>,
        pub cached_tokens: Option<Tokens>,
        pub written_tokens: Option<Tokens>,
        pub new_tokens: Option<Tokens>,
        pub output_tokens: Option<Tokens>,
        pub estimated_output: Option<Tokens>,
        pub batches: Option<i64>,
        pub recalls: Option<i64>,
        pub repeats: Option<i64>,
        pub person_messages: Option<i64>,
        pub tool_errors: Option<i64>,
        pub milliseconds: Option<i64>,
        #[serde(flatten)]
        pub split: CostSplit,
        pub miss_tokens: Option<Tokens>,
    }
}

impl Sums {
    /// The requests that took a conversation further.
    pub fn work(&self) -> i64 {
        (self.requests - self.failures - self.pings - self.side_calls).max(0)
    }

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
            failures: (row.purpose() == Purpose::Failure).into(),
            pings: (row.purpose() == Purpose::Ping).into(),
            side_calls: (row.purpose() == Purpose::Side).into(),
            repeats: row.repeats,
            estimated_output: row.estimated_output,
            cost: Some(row.cost),
            guessed_cost: Some(if row.guessed { row.cost } else { Dollars::ZERO }),
            saved: (row.saved != Dollars::ZERO).then_some(row.saved),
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
        pub observed_tokens: Tokens,
        pub tokens: Tokens,
        pub saved: Dollars,
        pub would_save: Dollars,
    }
}

columns! {
    total
    pub struct JudgmentSums {
        pub count: i64,
        pub cost: Dollars,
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
