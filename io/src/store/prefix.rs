//! What fills the prefix, summed by day.

use std::collections::BTreeMap;

use trommel_core::billing::{Dollars, PrefixPart, Tokens};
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
        pub tokens: Tokens,
        pub cost: Dollars,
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

impl Store {
    /// The dearest first, over the whole days (in UTC) that the period touches.
    pub fn prefix_parts(&self, period: Period) -> Result<Vec<PrefixPart>> {
        let statement = "
            SELECT kind, name, CAST(SUM(requests) AS BIGINT), CAST(SUM(conversations) AS BIGINT),
                CAST(SUM(tokens) AS BIGINT), SUM(cost), CAST(SUM(calls) AS BIGINT)
            FROM prefix_totals WHERE at >= $1 AND at < $2 AND ($3 = '' OR user_name = $3) GROUP BY kind, name";
        let (mut items, mut servers) = (Vec::new(), BTreeMap::<String, PrefixPart>::new());
        for mut row in
            self.read(|sql| sql.query(statement, params![floor(period.start, DAY), period.end, self.viewer()]))?
        {
            let (kind, name) = (row.text(0).to_owned(), row.text(1).to_owned());
            row.0.drain(..2);
            let PrefixSums { requests, conversations, tokens, cost, calls } = columns::read(row);
            let calls = (kind == "tool").then_some(calls as u64);
            let (tokens, requests, conversations) =
                (Tokens(tokens.0 / requests.max(1)), requests as u64, conversations as u64);
            if let Some(name) = server_of(&name) {
                let server = servers.entry(name.to_owned()).or_default();
                (server.tokens, server.dollars) = (server.tokens + tokens, server.dollars + cost);
                *server.calls.get_or_insert(0) += calls.unwrap_or(0);
                server.conversations = server.conversations.max(conversations);
            }
            items.push(PrefixPart { kind, name, tokens, dollars: cost, calls, requests, conversations });
        }
        items.extend(servers.into_iter().map(|(name, sums)| PrefixPart { kind: "server".to_owned(), name, ..sums }));
        items.sort_by(|a, b| b.dollars.0.total_cmp(&a.dollars.0));
        Ok(items)
    }
}
