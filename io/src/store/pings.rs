//! The daily cap on pings, and the gaps between requests that say whether a ping pays.

use std::collections::HashMap;
use std::time::Duration;

use trommel_core::billing::Dollars;
use trommel_core::keep_warm::{Gaps, Wait};
use trommel_core::time::Timestamp;

use super::columns::columns;
use super::period::{DAY, floor};
use super::{Result, Store, Value, params};

/// The long gaps after the latest requests: whose they are, the next request's kind, and their ends.
const GAPS: &str = "
    SELECT user_name, next_from_person, at, next_at FROM (
        SELECT user_name, role, at, LEAD(at) OVER own AS next_at, LEAD(from_person) OVER own AS next_from_person
        FROM (
            SELECT user_name, role, conversation, at, from_person FROM requests
            WHERE kind = 'agent' AND role IN ('main', 'subagent') ORDER BY at DESC LIMIT 50000
        ) AS latest
        WINDOW own AS (PARTITION BY conversation ORDER BY at)
    ) AS pairs
    WHERE next_at - at >= $1 OR (next_at IS NULL AND role = 'main' AND at < $2)";

columns! {
    pub struct Amount {
        pub dollars: Dollars,
    }
}

impl Store {
    /// What pings have taken of the cap on the day of `at`, in UTC, and what the latest of them cost.
    pub fn pings_of_day(&self, at: Timestamp) -> Result<[Dollars; 2]> {
        let amount = |rest| -> Result<Dollars> {
            Ok(self.select::<Amount>(rest, params![floor(at.0, DAY)])?.pop().unwrap_or_default().dollars)
        };
        let latest = "FROM (
            SELECT cost AS dollars FROM requests WHERE at >= $1 AND kind = 'ping' ORDER BY at DESC LIMIT 1
        ) AS latest";
        Ok([amount("FROM ping_days WHERE at = $1")?, amount(latest)?])
    }

    /// Counts a ping's `worst` price towards the day of `at`, in UTC, if its `usual` price fits under `cap`. So a day
    /// can pass the cap by one ping at most, however many are under way. Returns whether it fits.
    pub fn reserve_ping(
        &self,
        at: Timestamp,
        [Dollars(usual), Dollars(worst)]: [Dollars; 2],
        cap: f64,
    ) -> Result<bool> {
        let day = floor(at.0, DAY);
        self.write(|sql| {
            sql.execute("DELETE FROM ping_days WHERE at < $1", params![day - DAY])?;
            sql.execute("INSERT INTO ping_days (at, dollars) VALUES ($1, 0) ON CONFLICT DO NOTHING", params![day])?;
            let add = "UPDATE ping_days SET dollars = dollars + $2 WHERE at = $1 AND dollars + $3 <= $4";
            Ok(sql.execute(add, params![day, worst, usual, cap])? > 0)
        })
    }

    /// Gives back what a ping that was reserved `at` a time has not cost.
    pub fn refund_ping(&self, at: Timestamp, Dollars(dollars): Dollars) -> Result<()> {
        let refund = "UPDATE ping_days SET dollars = dollars - $2 WHERE at = $1";
        self.write(|sql| Ok(sql.execute(refund, params![floor(at.0, DAY), dollars])? > 0)).map(drop)
    }

    pub fn was_deleted_since(&self, conversation: &str, at: Timestamp) -> Result<bool> {
        let statement = "SELECT id FROM conversations WHERE id = $1 AND deleted_at >= $2";
        Ok(!self.read(|sql| sql.query(statement, params![conversation, at]))?.is_empty())
    }

    /// By user. The name is empty where people have no tokens of their own.
    pub fn gaps(&self, now: Timestamp) -> Result<HashMap<String, Gaps>> {
        let bounds = params![Gaps::SHORTEST.as_millis() as i64, now.minus(Gaps::LONGEST)];
        let mut all = HashMap::<String, Gaps>::new();
        for row in self.read(|sql| sql.query(GAPS, bounds))? {
            let has_ended = !matches!(row.0[3], Value::Null);
            let gap = has_ended.then(|| Duration::from_millis(row.integer(3).abs_diff(row.integer(2))));
            let wait = if has_ended && row.integer(1) == 0 { Wait::Tool } else { Wait::Person };
            all.entry(row.text(0).to_owned()).or_default().add(wait, gap);
        }
        Ok(all)
    }
}
