//! Keeps the store within its limits of age and size.

use super::sql::Value;
use super::{Result, Store, params};
use trommel_core::time::{Timestamp, days};

/// Rows deleted in one transaction: few enough that a request's commit hardly waits behind it.
const ROWS_AT_ONCE: usize = 200;

#[derive(Debug, Default, serde::Serialize)]
pub struct Usage {
    pub journal_entries: i64,
    pub originals: i64,
    pub archive_bytes: i64,
}

impl Store {
    /// Deletes what is past the limits. The size limit takes only originals: losing an edit would change a history.
    pub fn expire(&self, now: Timestamp) -> Result<Usage> {
        let settings = &self.0.settings;
        let oldest = now.minus(days(settings.archive_days)).0;
        let mut room = i64::from(settings.archive_mib) << 20;
        let originals =
            self.read(|sql| sql.query("SELECT id, size, used_at FROM archive ORDER BY used_at DESC", &[]))?;
        let expired = originals.iter().filter(|row| {
            room -= row.integer(1);
            room < 0 || row.integer(2) < oldest
        });
        self.delete(
            "DELETE FROM archive WHERE id = $1 AND used_at <= $2",
            expired.map(|row| [row.0[0].clone(), row.0[2].clone()]),
        )?;

        let unused = now.minus(days(settings.journal_days));
        let points =
            self.read(|sql| sql.query("SELECT DISTINCT point FROM journal WHERE used_at < $1", params![unused]))?;
        self.delete(
            "DELETE FROM journal WHERE point = $1 AND used_at < $2",
            points.iter().map(|row| [row.0[0].clone(), unused.into()]),
        )?;

        for table in ["requests", "savings", "rewrites", "judgments", "recall_counts"] {
            let old = format!("SELECT at FROM {table} WHERE at < $1 ORDER BY at LIMIT {ROWS_AT_ONCE}");
            let statement = format!("DELETE FROM {table} WHERE at IN ({old})");
            while self.write(|sql| Ok(sql.execute(&statement, params![now.minus(days(settings.ledger_days))])? > 0))? {}
        }
        self.expire_conversations(now.minus(days(settings.ledger_days)))?;
        self.usage()
    }

    pub fn usage(&self) -> Result<Usage> {
        let statement = "SELECT (SELECT COUNT(*) FROM journal), COUNT(*), CAST(SUM(size) AS BIGINT) FROM archive";
        let row = &self.read(|sql| sql.query(statement, &[]))?[0];
        Ok(Usage { journal_entries: row.integer(0), originals: row.integer(1), archive_bytes: row.integer(2) })
    }

    pub fn tidy(&self) -> Result<()> {
        self.read(|sql| sql.tidy())
    }

    fn delete(&self, statement: &str, rows: impl Iterator<Item = [Value; 2]>) -> Result<()> {
        for rows in rows.collect::<Vec<_>>().chunks(ROWS_AT_ONCE) {
            self.write(|sql| rows.iter().try_for_each(|row| sql.execute(statement, row).map(drop)).map(|()| true))?;
        }
        Ok(())
    }
}
