//! What fills the prefix, summed by day.

use std::collections::BTreeMap;

use serde::Serialize;
use trommel_core::conversation::server_of;

use super::columns::{self, columns};
use super::period::{DAY, floor};
use super::totals::accumulate;
use super::{Period, RequestRow, Result, Sql, Store, params};

columns! {
    total
    pub struct PrefixSums {
        /// Those that offered it.
        pub requests: i64,
        pub conversations: i64,
        pub tokens: i64,
        pub cost: f64,
        pub calls: i64,
    }
}

/// What a booking of rows adds, by day, kind, name, user and project.
#[derive(Default)]
pub struct PrefixAdditions(BTreeMap<(i64, &'static str, String, String, String), PrefixSums>);

impl PrefixAdditions {
    pub fn add(&mut self, request: &RequestRow, kind: &'static str, name: &str, sums: &PrefixSums) {
        let key = (floor(request.at.0, DAY), kind, name.to_owned(), request.user_name.clone(), request.project.clone());
        accumulate(&mut self.0, key, sums);
    }

    pub(super) fn write(&self, sql: &mut dyn Sql) -> Result<()> {
        let rows = self.0.iter().map(|((at, kind, name, user, project), sums)| {
            (vec![(*at).into(), (*kind).into(), name.into(), user.into(), project.into()], sums.clone())
        });
        columns::add(sql, "prefix_totals", &["at", "kind", "name", "user_name", "project"], rows)
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct PrefixItem {
    /// `tool`, `system`, `rules`, `skills`, or `server`, which sums an MCP server's tools a second time.
    pub kind: String,
    pub name: String,
    /// In an average request that offered it.
    pub tokens: i64,
    pub cost: f64,
    pub calls: i64,
    pub requests: i64,
    pub conversations: i64,
}

impl Store {
    /// The dearest first, over the whole days (in UTC) that the period touches.
    pub fn prefix_items(&self, period: Period) -> Result<Vec<PrefixItem>> {
        let statement = "
            SELECT kind, name, CAST(SUM(requests) AS BIGINT), CAST(SUM(conversations) AS BIGINT),
                CAST(SUM(tokens) AS BIGINT), SUM(cost), CAST(SUM(calls) AS BIGINT)
            FROM prefix_totals WHERE at >= $1 AND at < $2 AND ($3 = '' OR user_name = $3) GROUP BY kind, name";
        let (mut items, mut servers) = (Vec::new(), BTreeMap::<String, PrefixItem>::new());
        for mut row in
            self.read(|sql| sql.query(statement, params![floor(period.start, DAY), period.end, self.viewer()]))?
        {
            let (kind, name) = (row.text(0).to_owned(), row.text(1).to_owned());
            row.0.drain(..2);
            let PrefixSums { requests, conversations, tokens, cost, calls } = columns::read(row);
            let tokens = tokens / requests.max(1);
            if let Some(name) = server_of(&name) {
                let server = servers.entry(name.to_owned()).or_default();
                (server.tokens, server.cost) = (server.tokens + tokens, server.cost + cost);
                (server.calls, server.requests) = (server.calls + calls, server.requests.max(requests));
                server.conversations = server.conversations.max(conversations);
            }
            items.push(PrefixItem { kind, name, tokens, cost, calls, requests, conversations });
        }
        items.extend(servers.into_iter().map(|(name, sums)| PrefixItem { kind: "server".to_owned(), name, ..sums }));
        items.sort_by(|a, b| b.cost.total_cmp(&a.cost));
        Ok(items)
    }
}
