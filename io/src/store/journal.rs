//! What was decided, and the originals that it hides.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use super::sql::{Row, Value, placeholders};
use super::{Error, HeldBack, Result, Sql, Store, params};
use trommel_core::history::{Key, RecallId};
use trommel_core::planning::Step;
use trommel_core::time::Timestamp;

/// Keys go to the database in lists of one length, so that one prepared statement serves.
const KEYS_AT_ONCE: usize = 32;

/// Everything that one request decided. It is stored whole or not at all.
pub struct Commit {
    /// Those that went out earlier, while the store failed. They take the place of pending ones.
    pub late: Vec<Arc<Step>>,
    pub steps: Vec<Arc<Step>>,
    pub originals: Vec<(RecallId, String)>,
    /// The person whose text the originals are, where people have tokens of their own.
    pub owner: Option<String>,
}

/// Who asks for an original.
#[derive(Clone, Copy)]
pub enum Reader<'a> {
    Admin,
    /// Gets the originals that they own or hold, and those without an owner.
    Person(Option<&'a str>),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    Stored,
    /// Another request decided one of the same positions first. Nothing was stored.
    Overtaken,
}

impl Store {
    pub fn steps_at(&self, positions: &[Key]) -> Result<Vec<Step>> {
        self.steps("point", positions)
    }

    /// The steps that gave these subjects a form, without their other subjects.
    pub fn steps_about(&self, subjects: &[Key]) -> Result<Vec<Step>> {
        self.steps("subject", subjects)
    }

    fn steps(&self, column: &str, keys: &[Key]) -> Result<Vec<Step>> {
        let statement = format!(
            "SELECT point, subject, form, decided_at, batches, observed, pending, batch FROM journal WHERE {column} IN ({})",
            placeholders(1, KEYS_AT_ONCE)
        );
        let rows =
            self.read(|sql| padded(keys).map(|keys| sql.query(&statement, &keys)).collect::<Result<Vec<_>>>())?;
        let mut steps = HashMap::new();
        for row in rows.iter().flatten() {
            let (position, decided_at) = (row.key(0)?, Timestamp(row.integer(3)));
            let step = steps.entry(position).or_insert_with(|| Step {
                is_stored: true.into(),
                is_pending: row.integer(6) != 0,
                touched_at: 0.into(),
                ..Step::new(position, Vec::new(), None, decided_at)
            });
            add_row(step, row)?;
        }
        Ok(steps.into_values().collect())
    }

    pub fn commit(&self, commit: &Commit, now: Timestamp) -> Result<Outcome> {
        let packed = |(id, text): &(RecallId, String)| Ok((id.clone(), compress(text)?));
        let mut originals = commit.originals.iter().map(packed).collect::<Result<Vec<_>>>()?;
        // Racing transactions take their rows in one order, and so cannot deadlock.
        originals.sort_by(|a, b| a.0.as_str().cmp(b.0.as_str()));
        let stored = self.write(|sql| {
            for step in &commit.late {
                remove_pending(sql, step.position)?;
            }
            for step in commit.late.iter().chain(&commit.steps) {
                if !insert(sql, step, now)? {
                    return Ok(false);
                }
            }
            for (id, body) in &originals {
                sql.execute(
                    "INSERT INTO archive (id, used_at, size, body, owner) VALUES ($1, $2, $3, $4, $5)
                     ON CONFLICT (id) DO UPDATE SET used_at = excluded.used_at",
                    params![id.as_str(), now, body.len(), body.clone(), commit.owner.as_ref()],
                )?;
            }
            Ok(true)
        })?;
        Ok(if stored { Outcome::Stored } else { Outcome::Overtaken })
    }

    /// Puts `steps` in the place of pending ones. Returns those that came too late for that.
    pub fn settle(&self, steps: &[Arc<Step>], held_back: &[HeldBack], now: Timestamp) -> Result<Vec<Key>> {
        let overtaken = RefCell::new(Vec::new());
        self.write(|sql| {
            overtaken.take();
            for step in steps {
                if !(remove_pending(sql, step.position)? && insert(sql, step, now)?) {
                    overtaken.borrow_mut().push(step.position);
                }
            }
            held_back.iter().try_for_each(|held| held.write(sql)).map(|()| true)
        })?;
        Ok(overtaken.into_inner())
    }

    /// Notes that a conversation still uses these entries and originals, since retention counts from last use.
    pub fn touch(&self, positions: &[Key], originals: &[RecallId], now: Timestamp) -> Result<()> {
        let ids: Vec<&str> = originals.iter().map(RecallId::as_str).collect();
        let lists = padded(positions)
            .map(|keys| ("journal", "point", keys))
            .chain(padded(&ids).map(|ids| ("archive", "id", ids)));
        for (table, column, mut keys) in lists {
            keys.insert(0, now.into());
            let statement =
                format!("UPDATE {table} SET used_at = $1 WHERE {column} IN ({})", placeholders(2, KEYS_AT_ONCE));
            self.write(|sql| sql.execute(&statement, &keys).map(|_| true))?;
        }
        Ok(())
    }

    /// Lets `person` read originals that another archived first, since their own conversation has the same texts.
    pub fn hold(&self, originals: &[RecallId], person: Option<&str>, conversation: &str) -> Result<()> {
        let ids: Vec<&str> = originals.iter().map(RecallId::as_str).collect();
        let statement = format!(
            "INSERT INTO archive_holders (original, user_name, conversation)
             SELECT id, CAST($1 AS TEXT), CAST($2 AS TEXT) FROM archive
             WHERE COALESCE(owner, '') <> $1 AND id IN ({}) ON CONFLICT DO NOTHING",
            placeholders(3, KEYS_AT_ONCE)
        );
        padded(&ids).try_for_each(|ids| {
            let values = [vec![person.unwrap_or_default().into(), conversation.into()], ids].concat();
            self.write(|sql| Ok(sql.execute(&statement, &values)? > 0)).map(drop)
        })
    }

    pub fn original(&self, id: &str, reader: Reader<'_>) -> Result<Option<String>> {
        let own = "SELECT body FROM archive WHERE id = $1 AND (owner IS NULL OR owner = $2
            OR EXISTS (SELECT 1 FROM archive_holders WHERE original = $1 AND user_name = $2))";
        let rows = self.read(|sql| match reader {
            Reader::Admin => sql.query("SELECT body FROM archive WHERE id = $1", params![id]),
            Reader::Person(name) => sql.query(own, params![id, name.unwrap_or_default()]),
        })?;
        rows.first().and_then(|row| row.blob(0)).map(decompress).transpose()
    }
}

pub fn compress(text: &str) -> Result<Vec<u8>> {
    zstd::bulk::compress(text.as_bytes(), 1).map_err(Error::of)
}

pub fn decompress(body: &[u8]) -> Result<String> {
    String::from_utf8(zstd::decode_all(body).map_err(Error::of)?).map_err(Error::of)
}

fn remove_pending(sql: &mut dyn Sql, position: Key) -> Result<bool> {
    Ok(sql.execute("DELETE FROM journal WHERE point = $1 AND pending IS NOT NULL", params![position])? > 0)
}

/// False if the journal already has a step at that position. The first to be stored wins, whatever was sent before.
fn insert(sql: &mut dyn Sql, step: &Step, now: Timestamp) -> Result<bool> {
    let mut batches = step.batches.as_ref().map(|batches| batches.iter().flat_map(|key| key.0).collect::<Vec<_>>());
    let observed = Some(&step.observed).filter(|observed| !observed.is_empty());
    let mut observed = observed.map(serde_json::to_vec).transpose().map_err(Error::of)?;
    let mut batch = step.batch.as_ref().map(serde_json::to_vec).transpose().map_err(Error::of)?;
    let pending = step.is_pending.then_some(1_i64);
    for (subject, form) in &step.forms {
        let form = form.as_ref().map(serde_json::to_vec).transpose().map_err(Error::of)?;
        let inserted = sql.execute(
            "INSERT INTO journal (point, subject, form, decided_at, used_at, batches, observed, pending, batch)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT (point, subject) DO NOTHING",
            params![
                step.position,
                *subject,
                form,
                step.decided_at,
                now,
                batches.take(),
                observed.take(),
                pending,
                batch.take()
            ],
        )?;
        if inserted == 0 {
            return Ok(false);
        }
    }
    Ok(true)
}

fn add_row(step: &mut Step, row: &Row) -> Result<()> {
    step.forms.push((row.key(1)?, row.blob(2).map(serde_json::from_slice).transpose().map_err(Error::of)?));
    if let Some(observed) = row.blob(5) {
        step.observed = serde_json::from_slice(observed).map_err(Error::of)?;
    }
    if let Some(batch) = row.blob(7) {
        step.batch = serde_json::from_slice(batch).map_err(Error::of)?;
    }
    if let Some(batches) = row.blob(4) {
        step.batches = Some(batches.as_chunks().0.iter().copied().map(Key).collect());
    }
    Ok(())
}

fn padded<K: Copy + Into<Value>>(keys: &[K]) -> impl Iterator<Item = Vec<Value>> {
    keys.chunks(KEYS_AT_ONCE).map(|keys| keys.iter().cycle().take(KEYS_AT_ONCE).map(|key| (*key).into()).collect())
}
