//! What quota and budgets are read from.

use std::collections::BTreeMap;

use trommel_core::billing::Dollars;
use trommel_core::quota::{Reading, Subscription};
use trommel_core::time::Timestamp;

use super::columns::{self, columns};
use super::{Booking, Dimension, Period, Result, Sql, Store, Sums, params};

columns! {
    pub struct QuotaRow {
        pub user_name: String,
        pub subscription: String,
        pub minutes: i64,
        pub resets_at: Timestamp,
        pub used: f64,
        pub observed_at: Timestamp,
        pub hit_at: Option<Timestamp>,
    }
}

columns! {
    /// What a conversation has cost within a window.
    pub struct WindowCost {
        pub conversation: String,
        pub session: String,
        /// Empty unless it is a main agent's.
        pub title: String,
        pub cost: Dollars,
    }
}

impl Booking {
    pub(super) fn keep_quota(&self, sql: &mut dyn Sql) -> Result<()> {
        let keep = "INSERT INTO quota (user_name, subscription, minutes, resets_at, used, observed_at, hit_at)
            VALUES ($1, $2, $3, $4, $5, $6, $7)
            ON CONFLICT (user_name, subscription, minutes, resets_at) DO UPDATE SET
                used = CASE WHEN excluded.observed_at >= quota.observed_at THEN excluded.used ELSE quota.used END,
                observed_at = CASE WHEN excluded.observed_at >= quota.observed_at THEN excluded.observed_at ELSE quota.observed_at END,
                hit_at = CASE WHEN excluded.hit_at < quota.hit_at THEN excluded.hit_at ELSE COALESCE(quota.hit_at, excluded.hit_at) END";
        // Replicas lock the rows in one order.
        let mut readings = Vec::from_iter(&self.quota);
        readings.sort_by_key(|(user, it)| (user, it.subscription, it.minutes, it.resets_at));
        readings.into_iter().try_for_each(|(user, it)| {
            let (name, minutes) = (it.subscription.name(), i64::from(it.minutes));
            sql.execute(keep, params![user, name, minutes, it.resets_at, it.used, it.observed_at, it.hit_at]).map(drop)
        })
    }
}

impl Store {
    /// By person, for the windows that end after `since`.
    pub fn quota_readings(&self, since: Timestamp) -> Result<BTreeMap<String, Vec<Reading>>> {
        let (own, mut readings) =
            ("FROM quota WHERE resets_at > $1 AND ($2 = '' OR user_name = $2)", BTreeMap::<_, Vec<_>>::new());
        for row in self.select::<QuotaRow>(own, params![since, self.viewer()])? {
            let QuotaRow { used, observed_at, resets_at, hit_at, .. } = row;
            let known = Subscription::ALL.into_iter().find(|it| it.name() == row.subscription);
            let reading = known.zip(row.minutes.try_into().ok()).map(|(subscription, minutes)| Reading {
                subscription,
                minutes,
                used,
                observed_at,
                resets_at,
                hit_at,
            });
            readings.entry(row.user_name).or_default().extend(reading);
        }
        Ok(readings)
    }

    /// Of the requests that `user` made on the subscription, in the window that was read.
    pub fn window_costs(&self, user: &str, window: &Reading) -> Result<Vec<WindowCost>> {
        let costs = "SELECT own.conversation, own.session, conversations.first_words, own.cost FROM (
                SELECT conversation, MAX(session) AS session, SUM(cost) AS cost FROM requests
                WHERE subscription <> '' AND user_name = $1 AND subscription = $2 AND at >= $3 AND at < $4
                GROUP BY conversation
            ) AS own LEFT JOIN conversations ON conversations.id = own.conversation AND conversations.role = 'main'";
        let (name, start) = (window.subscription.name(), window.start());
        let rows = self.read(|sql| sql.query(costs, params![user, name, start, window.resets_at]))?;
        Ok(rows.into_iter().map(columns::read).collect())
    }

    /// What everyone has been billed, by person, whoever the store is seen by.
    pub fn billed(&self, period: Period) -> Result<BTreeMap<String, Dollars>> {
        let sums = self.seen_by(None).by_name::<Sums>(Dimension::USER, period)?;
        Ok(sums.into_iter().map(|(person, sums)| (person, sums.cost.unwrap_or_default())).collect())
    }
}
