//! Keeps the store within its limits of age and size.

use trommel_core::time::{Timestamp, days};

use super::period::{DAY, MINUTE, MINUTES_KEPT, SPANS};
use super::{Dimension, Result, Row, Store, params};

/// Rows deleted in one transaction: few enough that a request's commit hardly waits behind it.
const ROWS_AT_ONCE: usize = 200;

#[derive(Debug, Default, serde::Serialize)]
pub struct Size {
    pub journal_entries: i64,
    pub originals: i64,
    pub archive_bytes: i64,
}

impl Store {
    /// Deletes what is past the limits. The size limit takes only originals: losing an edit would change a history.
    pub fn expire(&self, now: Timestamp) -> Result<Size> {
        let settings = &self.shared.settings;
        let oldest = now.minus(days(settings.archive_days)).0;
        let mut room = i64::from(settings.archive_mib) << 20;
        let originals =
            self.read(|sql| sql.query("SELECT id, used_at, size FROM archive ORDER BY used_at DESC", &[]))?;
        let expired = originals.into_iter().filter_map(|mut row| {
            room -= row.integer(2);
            row.0.truncate(2);
            (room < 0 || row.integer(1) < oldest).then_some(row)
        });
        self.delete("DELETE FROM archive WHERE id = $1 AND used_at <= $2", &expired.collect::<Vec<_>>())?;

        let orphans = "SELECT DISTINCT original FROM archive_holders
                       WHERE NOT EXISTS (SELECT 1 FROM archive WHERE id = original)";
        let orphans = self.read(|sql| sql.query(orphans, &[]))?;
        self.delete("DELETE FROM archive_holders WHERE original = $1", &orphans)?;

        let unused = now.minus(days(settings.journal_days));
        let mut points =
            self.read(|sql| sql.query("SELECT DISTINCT point FROM journal WHERE used_at < $1", params![unused]))?;
        points.iter_mut().for_each(|row| row.0.push(unused.into()));
        self.delete("DELETE FROM journal WHERE point = $1 AND used_at < $2", &points)?;

        self.repeat("DELETE FROM cache_uses WHERE at < $1", unused.0)?;
        self.expire_conversations(now.minus(days(settings.ledger_days)))?;
        let texts = format!("SELECT id FROM rewrites WHERE sent IS NOT NULL AND at < $1 LIMIT {ROWS_AT_ONCE}");
        self.repeat(&format!("UPDATE rewrites SET sent = NULL WHERE id IN ({texts})"), oldest)?;
        self.expire_ledger(now)?;
        self.read(|sql| sql.erase_deleted())?;
        self.size()
    }

    /// Deletes the conversations that have taken no step since `oldest`, and their keys.
    fn expire_conversations(&self, oldest: Timestamp) -> Result<()> {
        let old = format!("SELECT id FROM conversations WHERE last_at < $1 LIMIT {ROWS_AT_ONCE}");
        self.repeat(&format!("DELETE FROM conversations WHERE id IN ({old})"), oldest.0)?;
        let orphans = "SELECT key, conversation FROM conversation_keys
                       WHERE at < $1 AND NOT EXISTS (SELECT 1 FROM conversations WHERE id = conversation)";
        let orphans = self.read(|sql| sql.query(orphans, params![oldest]))?;
        self.delete("DELETE FROM conversation_keys WHERE key = $1 AND conversation = $2", &orphans)
    }

    /// A total goes once the last of the rows in it has, except for those that make up the bill and the saving.
    fn expire_ledger(&self, now: Timestamp) -> Result<()> {
        let oldest = now.minus(days(self.shared.settings.ledger_days)).0;
        let delete = |table: &str, part: &str, time: &str, before: i64| {
            let old =
                format!("SELECT {time} FROM {table} WHERE {part} AND {time} < $1 ORDER BY 1 LIMIT {ROWS_AT_ONCE}");
            self.repeat(&format!("DELETE FROM {table} WHERE {part} AND {time} IN ({old})"), before)
        };
        for table in ["requests", "savings", "rewrites", "judgments"] {
            delete(table, "TRUE", "at", oldest)?;
        }
        for table in ["calibrations", "recall_counts", "prefix_totals", "ledger_batches"] {
            delete(table, "TRUE", "at", oldest.saturating_sub(DAY))?;
        }
        delete("quota", "TRUE", "resets_at", oldest)?;
        delete("held_back", "TRUE", "ends_at", now.0)?;
        delete("conversation_totals", "TRUE", "last_at", oldest)?;
        for dimension @ Dimension { table, name } in Dimension::ALL {
            for span in SPANS
                .into_iter()
                .filter(|span| *span == MINUTE || ![Dimension::MODEL, Dimension::DECISION].contains(&dimension))
            {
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

    pub fn size(&self) -> Result<Size> {
        let statement = "SELECT (SELECT COUNT(*) FROM journal), COUNT(*), CAST(SUM(size) AS BIGINT) FROM archive";
        let row = &self.read(|sql| sql.query(statement, &[]))?[0];
        Ok(Size { journal_entries: row.integer(0), originals: row.integer(1), archive_bytes: row.integer(2) })
    }

    pub fn tidy(&self) -> Result<()> {
        self.read(|sql| sql.tidy())
    }

    /// Runs a statement once for each row, with that row's values as its parameters.
    fn delete(&self, statement: &str, rows: &[Row]) -> Result<()> {
        for rows in rows.chunks(ROWS_AT_ONCE) {
            self.write(|sql| rows.iter().try_for_each(|row| sql.execute(statement, &row.0).map(drop)).map(|()| true))?;
        }
        Ok(())
    }
}
