//! What was decided, and the originals that it hides.

use super::sql::{Row, Value};
use super::{Error, Result, Sql, Store, params};
use trommel_core::history::{Form, Key, RecallId};
use trommel_core::time::Timestamp;

/// Keys go to the database in lists of one length, so that one prepared statement serves.
const KEYS_AT_ONCE: usize = 32;

#[derive(Clone, Debug)]
pub struct Entry {
    pub point: Key,
    pub subject: Key,
    pub form: Option<Form>,
    pub decided_at: Timestamp,
}

/// Everything that one request decided. It is stored whole or not at all.
#[derive(Default)]
pub struct Commit {
    pub entries: Vec<Entry>,
    /// Entries of requests that have already gone out. They overrule whatever the journal holds.
    pub late_entries: Vec<Entry>,
    pub originals: Vec<(RecallId, String)>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    Stored,
    /// Another request decided one of the same points first. Nothing was stored.
    Overtaken,
}

impl Store {
    pub fn entries_at(&self, points: &[Key]) -> Result<Vec<Entry>> {
        self.entries("point", points)
    }

    pub fn entries_about(&self, subjects: &[Key]) -> Result<Vec<Entry>> {
        self.entries("subject", subjects)
    }

    fn entries(&self, column: &str, keys: &[Key]) -> Result<Vec<Entry>> {
        let statement =
            format!("SELECT point, subject, form, decided_at FROM journal WHERE {column} IN ({})", places(1));
        let rows =
            self.read(|sql| padded(keys).map(|keys| sql.query(&statement, &keys)).collect::<Result<Vec<_>>>())?;
        rows.iter().flatten().map(entry).collect()
    }

    pub fn commit(&self, commit: &Commit, now: Timestamp) -> Result<Outcome> {
        let packed = |(id, text): &(RecallId, String)| Ok((id.clone(), compress(text)?));
        let mut originals = commit.originals.iter().map(packed).collect::<Result<Vec<_>>>()?;
        // Racing transactions take their rows in one order, and so cannot deadlock.
        originals.sort_by(|a, b| a.0.as_str().cmp(b.0.as_str()));
        let stored = self.write(|sql| {
            for entry in &commit.late_entries {
                insert(sql, entry, now, "UPDATE SET form = excluded.form")?;
            }
            for entry in &commit.entries {
                if insert(sql, entry, now, "NOTHING")? == 0 {
                    return Ok(false);
                }
            }
            for (id, body) in &originals {
                sql.execute(
                    "INSERT INTO archive (id, used_at, size, body) VALUES ($1, $2, $3, $4)
                     ON CONFLICT (id) DO UPDATE SET used_at = excluded.used_at",
                    params![id.as_str(), now, body.len(), body.clone()],
                )?;
            }
            Ok(true)
        })?;
        Ok(if stored { Outcome::Stored } else { Outcome::Overtaken })
    }

    /// Notes that a conversation still uses these entries and originals, since retention counts from last use.
    pub fn touch(&self, points: &[Key], originals: &[RecallId], now: Timestamp) -> Result<()> {
        let ids: Vec<&str> = originals.iter().map(RecallId::as_str).collect();
        let lists =
            padded(points).map(|keys| ("journal", "point", keys)).chain(padded(&ids).map(|ids| ("archive", "id", ids)));
        for (table, column, mut keys) in lists {
            keys.insert(0, now.into());
            let statement = format!("UPDATE {table} SET used_at = $1 WHERE {column} IN ({})", places(2));
            self.write(|sql| sql.execute(&statement, &keys).map(|_| true))?;
        }
        Ok(())
    }

    pub fn original(&self, id: &str) -> Result<Option<String>> {
        let rows = self.read(|sql| sql.query("SELECT body FROM archive WHERE id = $1", params![id]))?;
        rows.first().and_then(|row| row.blob(0)).map(decompress).transpose()
    }
}

pub fn compress(text: &str) -> Result<Vec<u8>> {
    zstd::bulk::compress(text.as_bytes(), 1).map_err(Error::of)
}

pub fn decompress(body: &[u8]) -> Result<String> {
    String::from_utf8(zstd::decode_all(body).map_err(Error::of)?).map_err(Error::of)
}

fn insert(sql: &mut dyn Sql, entry: &Entry, now: Timestamp, on_conflict: &str) -> Result<u64> {
    let form = entry.form.as_ref().map(serde_json::to_vec).transpose().map_err(Error::of)?;
    let statement = format!(
        "INSERT INTO journal (point, subject, form, decided_at, used_at) VALUES ($1, $2, $3, $4, $5)
         ON CONFLICT (point, subject) DO {on_conflict}"
    );
    sql.execute(&statement, params![entry.point, entry.subject, form, entry.decided_at, now])
}

fn entry(row: &Row) -> Result<Entry> {
    let form = row.blob(2).map(serde_json::from_slice).transpose().map_err(Error::of)?;
    Ok(Entry { point: row.key(0)?, subject: row.key(1)?, form, decided_at: Timestamp(row.integer(3)) })
}

fn places(first: usize) -> String {
    (first..first + KEYS_AT_ONCE).map(|number| format!("${number}")).collect::<Vec<_>>().join(", ")
}

fn padded<K: Copy + Into<Value>>(keys: &[K]) -> impl Iterator<Item = Vec<Value>> {
    keys.chunks(KEYS_AT_ONCE).map(|keys| keys.iter().cycle().take(KEYS_AT_ONCE).map(|key| (*key).into()).collect())
}
