//! The kinds of edit that are not made for a while, because a provider has refused one.

use serde::Serialize;
use trommel_core::decision::Decision;
use trommel_core::history::Key;
use trommel_core::time::Timestamp;

use super::{Result, Row, Sql, Store, params};

#[derive(Clone, Debug, Serialize)]
pub struct HeldBack {
    /// Stands for the upstream's address and the model.
    #[serde(skip)]
    pub route: Key,
    pub decision: Decision,
    pub host: String,
    pub model: String,
    pub until: Timestamp,
}

impl HeldBack {
    pub(super) fn write(&self, sql: &mut dyn Sql) -> Result<()> {
        let statement = "INSERT INTO held_back (route, decision, host, model, ends_at) VALUES ($1, $2, $3, $4, $5)
                         ON CONFLICT (route, decision) DO UPDATE SET ends_at = excluded.ends_at";
        sql.execute(statement, params![self.route, self.decision.id(), &self.host, &self.model, self.until]).map(drop)
    }
}

impl Store {
    pub fn held_back(&self, now: Timestamp) -> Result<Vec<HeldBack>> {
        let statement =
            "SELECT route, decision, host, model, ends_at FROM held_back WHERE ends_at > $1 ORDER BY 3, 4, 2";
        let read = |row: &Row| {
            Some(HeldBack {
                route: row.key(0).ok()?,
                decision: row.text(1).parse().ok()?,
                host: row.text(2).to_owned(),
                model: row.text(3).to_owned(),
                until: Timestamp(row.integer(4)),
            })
        };
        Ok(self.read(|sql| sql.query(statement, params![now]))?.iter().filter_map(read).collect())
    }
}
