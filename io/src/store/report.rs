//! What a report reads.

use std::collections::BTreeMap;

use trommel_core::billing::{Counts, Dollars, Group, Record, ReplyId, Tier, Tokens, Totals, Usage};
use trommel_core::conversation::{Cause, Miss};
use trommel_core::time::Timestamp;

use super::period::HOUR;
use super::{DecisionSums, Dimension, Period, RequestRow, Result, Store, Sums, params};

impl Store {
    pub fn has_requests(&self) -> Result<bool> {
        Ok(!self.read(|sql| sql.query("SELECT at FROM request_totals LIMIT 1", &[]))?.is_empty())
    }

    pub fn decision_sums(&self, period: Period) -> Result<BTreeMap<String, DecisionSums>> {
        self.by_name(Dimension::DECISION, period)
    }

    /// Those who have requests in the period.
    pub fn people(&self, period: Period) -> Result<Vec<String>> {
        Ok(self.by_name::<Sums>(Dimension::USER, period)?.into_keys().collect())
    }

    /// Gives `take` all rows of each conversation that reaches into the period, the oldest first.
    pub fn each_conversation(&self, period: Period, mut take: impl FnMut(&[RequestRow])) -> Result<()> {
        let ids =
            "SELECT conversation FROM conversation_totals WHERE last_at >= $1 AND first_at < $2 ORDER BY first_at";
        for id in self.read(|sql| sql.query(ids, params![period.start, period.end]))? {
            take(&self.rows_of_conversation(id.text(0))?);
        }
        Ok(())
    }

    pub fn rows_of_conversation(&self, id: &str) -> Result<Vec<RequestRow>> {
        self.select(
            "FROM requests WHERE conversation = $1 AND ($2 = '' OR user_name = $2) ORDER BY at",
            params![id, self.viewer()],
        )
    }

    /// The period's totals. They also hold the judges' fees, and the requests whose rows have gone.
    pub fn totals(&self, period: Period) -> Result<Totals> {
        let mut totals = Totals::of_ledger();
        for ((at, model), sums) in self.gather::<_, Sums>(Dimension::MODEL, period, HOUR, |at, model| (at, model))? {
            let dollars = sums.cost.unwrap_or_default();
            let [requests, pings, failures] =
                [sums.requests - sums.pings - sums.failures, sums.pings, sums.failures].map(|it| it.max(0) as u64);
            *totals.at(Timestamp(at), "".into(), model.into()) = Group {
                requests,
                pings,
                failures,
                dollars,
                saved: sums.saved.unwrap_or_default(),
                tokens: counts([sums.new_tokens, sums.written_tokens, None, sums.cached_tokens, sums.output_tokens]),
                spend: sums.split.spend(dollars),
                guessed: sums.guessed_cost > Some(Dollars::ZERO),
                ..Group::default()
            };
        }
        Ok(totals)
    }
}

fn counts(columns: [Option<Tokens>; 5]) -> Counts {
    let [new, written, long_written, cached, output] = columns.map(Option::unwrap_or_default);
    Counts { new, written, long_written, cached, output }
}

impl From<&RequestRow> for Record {
    fn from(row: &RequestRow) -> Self {
        let miss = |cause| Miss { cause, detail: row.miss_detail.clone(), tokens: row.miss_tokens.unwrap_or_default() };
        Self {
            at: row.at,
            purpose: row.purpose(),
            model: row.model.as_str().into(),
            usage: Usage {
                counts: counts([
                    row.new_tokens,
                    row.written_tokens,
                    row.long_written_tokens,
                    row.cached_tokens,
                    row.output_tokens,
                ]),
                tells_reads: row.cached_tokens.is_some(),
                tells_lifetime: true,
                tier: Tier::named(&row.service_tier).unwrap_or_default(),
                reply: row.reply_id.and_then(|id| id.try_into().ok()).map(ReplyId),
                ..Usage::default()
            },
            prefix: row.prefix_tokens.unwrap_or_default(),
            miss: Cause::named(&row.miss_cause).map(miss).map(Box::new),
            follows_tool: row.from_person == Some(false),
            is_proxied: true,
            spend: row.split.spend(row.cost),
            is_guessed: row.guessed,
            saved: row.saved,
            ..Self::default()
        }
    }
}
