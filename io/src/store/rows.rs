//! The ledger's rows. What is not known is an empty text or `None`.

use trommel_core::billing::{Dollars, Purpose, Spend, Tokens};
use trommel_core::conversation::Role;
use trommel_core::time::Timestamp;

use super::columns::columns;

columns! {
    pub struct RequestRow {
        pub at: Timestamp,
        pub conversation: String,
        pub session: String,
        /// `agent`, or `ping` for one that trommel sent to keep a cache warm.
        pub kind: String,
        /// As the request names it.
        pub model: String,
        /// The entry of the price list or of `models.toml` that gave the prices.
        pub priced_as: String,
        /// Whether those prices are a guess.
        pub guessed: bool,
        pub host: String,
        /// `main`, `subagent` or `side`.
        pub role: String,
        pub harness: String,
        pub project: String,
        #[serde(rename = "user")]
        pub user_name: String,
        pub experiment_group: String,
        pub service_tier: String,
        /// The one whose quota the reply spoke of.
        pub subscription: String,
        /// 499 if the agent left before any answer, and 502 for a 200 that held only an error or a web page.
        pub status: i64,
        /// `shortened`, `nothing_to_cut`, `no_tool_output`, `not_understood` or `ping`.
        pub outcome: String,
        /// Why it saved nothing, if that is so.
        pub reason: String,
        pub tokens_before: Tokens,
        pub tokens_after: Tokens,
        /// The provider's counts. Cached, written and new tokens do not overlap.
        pub cached_tokens: Option<Tokens>,
        pub written_tokens: Option<Tokens>,
        /// The part of the written tokens that is cached for an hour, and not for five minutes.
        pub long_written_tokens: Option<Tokens>,
        pub new_tokens: Option<Tokens>,
        pub output_tokens: Option<Tokens>,
        /// The part of the output that the provider did not report, as when the agent hung up.
        pub estimated_output: Option<Tokens>,
        pub prefix_tokens: Option<Tokens>,
        #[serde(skip)]
        pub reply_id: Option<i64>,
        pub cost: Dollars,
        pub saved: Dollars,
        #[serde(flatten)]
        pub split: CostSplit,
        pub miss_cause: String,
        pub miss_detail: String,
        pub miss_tokens: Option<Tokens>,
        pub batches: i64,
        pub recalls: i64,
        /// Calls that the model made again, for output that had been shortened.
        pub repeats: Option<i64>,
        pub milliseconds: Option<i64>,
        pub tool_errors: Option<i64>,
        /// Whether it brings a new message from the person.
        pub from_person: Option<bool>,
    }
}

impl RequestRow {
    pub fn purpose(&self) -> Purpose {
        match self.kind.as_str() {
            _ if !(200..300).contains(&self.status) => Purpose::Failure,
            "ping" => Purpose::Ping,
            _ if self.role == Role::Side.name() => Purpose::Side,
            _ => Purpose::Work,
        }
    }
}

columns! {
    total
    /// Where the cost went.
    pub struct CostSplit {
        pub prefix_cost: Option<Dollars>,
        pub history_cost: Option<Dollars>,
        pub new_input_cost: Option<Dollars>,
        pub miss_cost: Option<Dollars>,
        pub output_cost: Option<Dollars>,
    }
}

impl CostSplit {
    pub fn of(spend: Spend) -> Self {
        let [prefix_cost, history_cost, new_input_cost, miss_cost, output_cost, _] = spend.parts().map(Some);
        Self { prefix_cost, history_cost, new_input_cost, miss_cost, output_cost }
    }

    pub fn spend(&self, cost: Dollars) -> Spend {
        let [prefix, history, new_input, misses, output] =
            [self.prefix_cost, self.history_cost, self.new_input_cost, self.miss_cost, self.output_cost]
                .map(Option::unwrap_or_default);
        let split = Spend { prefix, history, new_input, misses, output, unsplit: Dollars::ZERO };
        // A smaller difference comes from rounding.
        Spend { unsplit: Some(cost - split.total()).filter(|rest| *rest > cost * 1e-9).unwrap_or_default(), ..split }
    }
}

columns! {
    /// A decision's share of a request's saving, or with the model [`JUDGE`] a fee that it caused.
    pub struct SavingRow {
        pub at: Timestamp,
        pub conversation: String,
        /// What the model was priced as.
        pub model: String,
        pub decision: String,
        pub tokens: Tokens,
        pub saved: Dollars,
        /// What it would have saved, if it only observes.
        pub would_save: Dollars,
    }
}

/// The model under which judges' fees are taken off the saving.
pub const JUDGE: &str = "judge";

columns! {
    pub struct RewriteSummary {
        pub id: String,
        pub at: Timestamp,
        pub decision: String,
        /// 1, or 0 if it was only observed.
        pub applied: i64,
        pub label: String,
        pub reason: String,
        pub tokens_before: Tokens,
        pub tokens_after: Tokens,
    }
}

columns! {
    pub struct RewriteRow {
        pub summary: RewriteSummary,
        pub conversation: String,
        /// An id in the archive.
        pub original: Option<String>,
        /// Compressed.
        pub sent: Option<Vec<u8>>,
    }
}

columns! {
    pub struct JudgmentRow {
        pub at: Timestamp,
        pub conversation: String,
        pub asker: String,
        pub question: String,
        /// Tells one judge from another, and from itself under another key.
        pub judge: String,
        pub model: String,
        pub milliseconds: f64,
        pub tokens: Tokens,
        pub cost: Dollars,
        pub outcome: String,
    }
}
