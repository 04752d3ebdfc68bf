//! Keeps the store within its limits of age and size.

use super::sql::Value;
use super::totals::{DAY, Dimension, MINUTE, MINUTES_KEPT, SPANS};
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

        let orphans = "SELECT DISTINCT original FROM archive_holders
                       WHERE NOT EXISTS (SELECT 1 FROM archive WHERE id = original)";
        let orphans = self.read(|sql| sql.query(orphans, &[]))?;
        self.delete("DELETE FROM archive_holders WHERE original = $1", orphans.iter().map(|row| [row.0[0].clone()]))?;

        let unused = now.minus(days(settings.journal_days));
        let points =
            self.read(|sql| sql.query("SELECT DISTINCT point FROM journal WHERE used_at < $1", params![unused]))?;
        self.delete(
            "DELETE FROM journal WHERE point = $1 AND used_at < $2",
            points.iter().map(|row| [row.0[0].clone(), unused.into()]),
        )?;

        self.expire_conversations(now.minus(days(settings.ledger_days)))?;
        let texts = format!("SELECT id FROM rewrites WHERE sent IS NOT NULL AND at < $1 LIMIT {ROWS_AT_ONCE}");
        self.repeat(&format!("UPDATE rewrites SET sent = NULL WHERE id IN ({texts})"), oldest)?;
        self.expire_ledger(now)?;
        self.read(|sql| sql.erase_deleted())?;
        self.usage()
    }

    /// A total goes once the last of the rows in it has.
    fn expire_ledger(&self, now: Timestamp) -> Result<()> {
        let oldest = now.minus(days(self.0.settings.ledger_days)).0;
        let delete = |table: &str, part: &str, time: &str, before: i64| {
            let old =
                format!("SELECT {time} FROM {table} WHERE {part} AND {time} < $1 ORDER BY 1 LIMIT {ROWS_AT_ONCE}");
            self.repeat(&format!("DELETE FROM {table} WHERE {part} AND {time} IN ({old})"), before)
        };
        for table in ["requests", "savings", "rewrites", "judgments"] {
            delete(table, "TRUE", "at", oldest)?;
        }
        for table in ["recall_counts", "prefix_totals", "ledger_batches"] {
            delete(table, "TRUE", "at", oldest.saturating_sub(DAY))?;
        }
        delete("conversation_totals", "TRUE", "last_at", oldest)?;
        for Dimension { table, name } in Dimension::ALL {
            for span in SPANS {
                let oldest = if span == MINUTE { oldest.max(now.0 - MINUTES_KEPT) } else { oldest };
                delete(table, &format!("span = {span} AND dimension = '{name}'"), "at", oldest.saturating_sub(span))?;
            }
        }
        Ok(())
    }

    /// Runs a statement about what is older than `before`, until it changes nothing more.
    fn repeat(&self, statement: &str, before: i64) -> Result<()> {
        while self.write(|sql| Ok(sql.execute(statement, params![before])? > 0))? {}
        Ok(())
    }

    pub fn usage(&self) -> Result<Usage> {
        let statement = "SELECT (SELECT COUNT(*) FROM journal), COUNT(*), CAST(SUM(size) AS BIGINT) FROM archive";
        let row = &self.read(|sql| sql.query(statement, &[]))?[0];
        Ok(Usage { journal_entries: row.integer(0), originals: row.integer(1), archive_bytes: row.integer(2) })
    }

    pub fn tidy(&self) -> Result<()> {
        self.read(|sql| sql.tidy())
    }

    fn delete<const N: usize>(&self, statement: &str, rows: impl Iterator<Item = [Value; N]>) -> Result<()> {
        for rows in rows.collect::<Vec<_>>().chunks(ROWS_AT_ONCE) {
            self.write(|sql| rows.iter().try_for_each(|row| sql.execute(statement, row).map(drop)).map(|()| true))?;
        }
        Ok(())
    }
}
