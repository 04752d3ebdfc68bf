//! What a report reads, besides the totals by name.

use std::collections::BTreeMap;

use trommel_core::time::Timestamp;

use super::period::HOUR;
use super::totals::accumulate;
use super::{DecisionSums, Dimension, ListedConversation, Period, RequestRow, Result, Store, Sums, params};

/// In these, `$1` and `$2` are a period's ends. A conversation lies within it, or across one of them.
const DURING: &str = "at >= $1 AND at < $2";
const WITHIN: &str = "first_at >= $1 AND last_at < $2";
const ACROSS: &str = "last_at >= $1 AND first_at < $2 AND (first_at < $1 OR last_at >= $2)";
/// `$3` is the viewer.
const VISIBLE: &str = "($3 = '' OR user_name = $3)";

impl Store {
    pub fn has_requests(&self) -> Result<bool> {
        Ok(!self.read(|sql| sql.query("SELECT at FROM request_totals LIMIT 1", &[]))?.is_empty())
    }

    pub fn decision_sums(&self, period: Period) -> Result<BTreeMap<String, DecisionSums>> {
        self.by_name(Dimension::DECISION, period)
    }

    /// Sums the period by the names that `name` gives to its hours.
    pub fn sums_by_time(&self, period: Period, name: impl Fn(Timestamp) -> String) -> Result<BTreeMap<String, Sums>> {
        self.gather(Dimension::MODEL, period, HOUR, |at, _| name(Timestamp(at)))
    }

    /// Rows are read only for the conversations that cross an end of the period.
    pub fn sums_by_conversation(&self, period: Period) -> Result<BTreeMap<String, Sums>> {
        let ends = params![period.start, period.end, self.viewer()];
        let whole = format!("{} AND {WITHIN} AND {VISIBLE}", super::listing::CONVERSATIONS);
        let whole = self.select::<ListedConversation>(&whole, ends)?;
        let mut sums: BTreeMap<_, _> = whole.into_iter().map(|row| (row.conversation, row.totals.sums)).collect();
        let across = format!("SELECT conversation FROM conversation_totals WHERE {ACROSS}");
        let rows = format!("FROM requests WHERE conversation IN ({across}) AND {DURING} AND {VISIBLE}");
        for row in self.select::<RequestRow>(&rows, ends)? {
            accumulate(&mut sums, row.conversation.clone(), &Sums::from(&row));
        }
        Ok(sums)
    }

    pub fn count_conversations(&self, period: Period) -> Result<u64> {
        let statement = format!(
            "SELECT COUNT(*) FROM conversation_totals AS own WHERE own.requests > 0 AND (({WITHIN}) OR ({ACROSS}
             AND EXISTS (SELECT 1 FROM requests WHERE conversation = own.conversation AND {DURING})))
             AND ($3 = '' OR own.conversation IN (SELECT id FROM conversations WHERE user_name = $3))"
        );
        Ok(self.read(|sql| sql.query(&statement, params![period.start, period.end, self.viewer()]))?[0].integer(0)
            as u64)
    }

    pub fn dearest_misses(&self, period: Period, most: usize) -> Result<Vec<RequestRow>> {
        let rest = format!(
            "FROM requests WHERE miss_cost > 0 AND {DURING} AND {VISIBLE} ORDER BY miss_cost DESC LIMIT {most}"
        );
        self.select(&rest, params![period.start, period.end, self.viewer()])
    }

    pub fn latest_requests(&self, period: Period, most: usize) -> Result<Vec<RequestRow>> {
        let rest = format!("FROM requests WHERE {DURING} AND {VISIBLE} ORDER BY at DESC LIMIT {most}");
        self.select(&rest, params![period.start, period.end, self.viewer()])
    }
}
