//! The people who have tokens of their own, and what each of them may see.

use trommel_core::history::Key;
use trommel_core::time::Timestamp;

use super::{Error, Result, Store, params};

/// How every personal token begins, so that one which was removed is not taken for no token at all.
pub const TOKEN_PREFIX: &str = "trommel_";

pub struct User {
    pub name: String,
    pub token_hash: Key,
    pub created_at: Timestamp,
}

impl User {
    /// A token is 128 random bits, so a quick hash without a salt is enough.
    pub fn hash(token: &str) -> Key {
        Key::of(["personal token", token])
    }
}

impl Store {
    /// Returns the new token, which is stored only as a hash. `None` if the name has one already.
    pub fn add_user(&self, name: &str, now: Timestamp) -> Result<Option<String>> {
        let mut random = Key::default();
        getrandom::fill(&mut random.0).map_err(Error::of)?;
        let token = format!("{TOKEN_PREFIX}{}", String::from(random));
        let insert = "INSERT INTO users (name, token_hash, created_at) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
        let is_new = self.write(|sql| Ok(sql.execute(insert, params![name, User::hash(&token), now])? > 0))?;
        Ok(is_new.then_some(token))
    }

    /// Takes a person's token away, and says whether they had one. Their conversations stay.
    pub fn remove_user(&self, name: &str) -> Result<bool> {
        self.write(|sql| Ok(sql.execute("DELETE FROM users WHERE name = $1", params![name])? > 0))
    }

    pub fn users(&self) -> Result<Vec<User>> {
        let rows = self.read(|sql| sql.query("SELECT name, token_hash, created_at FROM users ORDER BY name", &[]))?;
        let user = |row: &super::Row| {
            Ok(User { name: row.text(0).to_owned(), token_hash: row.key(1)?, created_at: Timestamp(row.integer(2)) })
        };
        rows.iter().map(user).collect()
    }

    /// The same store, with a ledger that holds only this person's conversations. `None` is everyone's.
    pub fn seen_by(&self, person: Option<&str>) -> Self {
        Self { shared: self.shared.clone(), person: person.map(Into::into) }
    }

    /// The person to whom the ledger is narrowed. It is empty for everyone, as in the tables of totals.
    pub(super) fn viewer(&self) -> &str {
        self.person.as_deref().unwrap_or_default()
    }

    pub fn may_see(&self, conversation: &str) -> Result<bool> {
        let own = "SELECT id FROM conversations WHERE id = $1 AND user_name = $2";
        Ok(self.person.is_none() || !self.read(|sql| sql.query(own, params![conversation, self.viewer()]))?.is_empty())
    }
}
