//! Who each conversation is, the keys that lead to it, and its latest request.

use std::cell::RefCell;
use std::sync::Arc;

use trommel_core::conversation::{Directory, Group, Identity, Kind, Newcomer, Role, Snapshot};
use trommel_core::history::Key;
use trommel_core::time::Timestamp;

use super::{Error, Result, Row, Sql, Store, params};

/// Few enough for a transaction that a request's commit hardly waits behind.
const ROWS_AT_ONCE: usize = 100;
const IDENTITY: &str = "id, family, role, experiment_group, user_name, harness, project, first_words";

/// A conversation's latest request.
#[derive(Clone)]
pub struct Progress {
    pub identity: Arc<Identity>,
    pub snapshot: Arc<Snapshot>,
    /// By this a compacted history finds the conversation again if it has no session, and a second request its first.
    pub tail: Option<Key>,
}

impl Store {
    pub fn identify(&self, newcomer: &Newcomer, now: Timestamp) -> Result<Identity> {
        // A known history needs no write lock, and so is found while another process holds it.
        if let Some(thread) = newcomer.thread_key().filter(|_| newcomer.clues.kind != Kind::Compaction)
            && let Some(known) = self.read(|sql| Tables { sql, now }.find(&thread))?
        {
            return Ok(known);
        }
        let found = RefCell::new(None);
        self.write(|sql| {
            found.replace(Some(newcomer.resolve(&mut Tables { sql, now })?));
            Ok(true)
        })?;
        found.into_inner().ok_or_else(missing)
    }

    pub fn last_snapshot(&self, id: &str) -> Result<Option<Snapshot>> {
        let rows = self.read(|sql| sql.query("SELECT last_step FROM conversations WHERE id = $1", params![id]))?;
        rows.first().and_then(|row| row.blob(0)).map(serde_json::from_slice).transpose().map_err(Error::of)
    }

    /// A request never replaces a later one. Replicas that pass the list in the order of its ids cannot deadlock.
    pub fn save_progress(&self, list: &[Progress]) -> Result<()> {
        let statement = "UPDATE conversations SET last_at = $2, last_step = $3, tail = $4
                         WHERE id = $1 AND (last_at <= $2 OR last_step IS NULL)";
        for list in list.chunks(ROWS_AT_ONCE) {
            self.write(|sql| {
                for Progress { identity, snapshot, tail } in list {
                    // The store may have been out of reach when the conversation began.
                    insert(sql, identity, snapshot.at, "NOTHING")?;
                    let json = serde_json::to_vec(snapshot).map_err(Error::of)?;
                    sql.execute(statement, params![&identity.id, snapshot.at, json, *tail])?;
                }
                Ok(true)
            })?;
        }
        Ok(())
    }
}

struct Tables<'a> {
    sql: &'a mut dyn Sql,
    now: Timestamp,
}

impl Directory for Tables<'_> {
    type Error = Error;

    fn find(&mut self, key: &str) -> Result<Option<Identity>> {
        let statement = format!(
            "SELECT {IDENTITY} FROM conversation_keys JOIN conversations ON id = conversation
             WHERE key = $1 ORDER BY at DESC LIMIT 1"
        );
        Ok(self.sql.query(&statement, params![key])?.first().map(identity))
    }

    fn claim(&mut self, key: &str, preferred: Option<&str>) -> Result<Option<String>> {
        let statement = "SELECT key, conversation FROM conversation_keys LEFT JOIN conversations ON id = conversation
                         WHERE key = $1 AND at >= COALESCE(last_at, 0)
                         ORDER BY conversation = $2 DESC, at DESC LIMIT 1";
        // Another replica may take a link between the two statements.
        while let Some(row) = self.sql.query(statement, params![key, preferred.unwrap_or_default()])?.pop() {
            if self.sql.execute("DELETE FROM conversation_keys WHERE key = $1 AND conversation = $2", &row.0)? > 0 {
                return Ok(Some(row.text(1).to_owned()));
            }
        }
        Ok(None)
    }

    fn link(&mut self, key: &str, id: &str) -> Result<()> {
        let values = params![key, id, self.now];
        if self.sql.execute("UPDATE conversation_keys SET at = $3 WHERE key = $1 AND conversation = $2", values)? == 0 {
            let statement =
                "INSERT INTO conversation_keys (key, conversation, at) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
            self.sql.execute(statement, values)?;
        }
        Ok(())
    }

    fn ending_with(&mut self, tail: Key) -> Result<Option<String>> {
        let statement = "SELECT id FROM conversations WHERE tail = $1 ORDER BY last_at DESC LIMIT 1";
        Ok(self.sql.query(statement, params![tail])?.first().map(|row| row.text(0).to_owned()))
    }

    fn add(&mut self, new: Identity) -> Result<Identity> {
        let promote = "UPDATE SET role = excluded.role, project = excluded.project, first_words = excluded.first_words
                       WHERE conversations.role = 'side'";
        insert(self.sql, &new, self.now, promote)?;
        let rows = self.sql.query(&format!("SELECT {IDENTITY} FROM conversations WHERE id = $1"), params![&new.id])?;
        rows.first().map(identity).ok_or_else(missing)
    }
}

fn missing() -> Error {
    Error::of("a conversation was not stored")
}

fn insert(sql: &mut dyn Sql, identity: &Identity, at: Timestamp, on_conflict: &str) -> Result<u64> {
    let Identity { id, family, role, group, user, harness, project, first_words, .. } = identity;
    let [user, harness, project, first_words] = [user, harness, project, first_words].map(Option::as_deref);
    let statement = format!(
        "INSERT INTO conversations ({IDENTITY}, first_at, last_at) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $9)
         ON CONFLICT (id) DO {on_conflict}"
    );
    let group = group.map(Group::name);
    sql.execute(&statement, params![id, family, role.name(), group, user, harness, project, first_words, at])
}

fn identity(row: &Row) -> Identity {
    let text = |column| Some(row.text(column).to_owned()).filter(|text| !text.is_empty());
    Identity {
        id: row.text(0).to_owned(),
        family: row.text(1).to_owned(),
        role: Role::ALL.into_iter().find(|role| role.name() == row.text(2)).unwrap_or(Role::Main),
        group: Group::ALL.into_iter().find(|group| group.name() == row.text(3)),
        user: text(4),
        harness: text(5),
        project: text(6),
        first_words: text(7),
        origin: None,
    }
}
