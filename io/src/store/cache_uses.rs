//! When each history last used a provider's cache.

use trommel_core::forgetting::{CacheKey, CacheUse};
use trommel_core::history::Key;
use trommel_core::time::Timestamp;

use super::{Result, Row, Store, params};

impl Store {
    /// By head.
    pub fn cache_uses(&self, history: Key) -> Result<Vec<(Key, CacheUse)>> {
        let statement = "SELECT head, at, granted_until, asked_until FROM cache_uses WHERE history = $1";
        let read = |row: &Row| {
            let [at, granted_until, asked_until] = [1, 2, 3].map(|column| Timestamp(row.integer(column)));
            Ok((row.key(0)?, CacheUse { at, granted_until, asked_until }))
        };
        self.read(|sql| sql.query(statement, params![history]))?.iter().map(read).collect()
    }

    /// Combines each with what is stored, as [`CacheUse::and`] does.
    pub fn add_cache_uses(&self, mut uses: Vec<(CacheKey, CacheUse)>) -> Result<()> {
        let statement =
            "INSERT INTO cache_uses AS old VALUES ($1, $2, $3, $4, $5) ON CONFLICT (history, head) DO UPDATE SET
            at = CASE WHEN $3 >= old.at THEN $3 ELSE old.at END,
            granted_until = CASE WHEN $4 > old.granted_until THEN $4 ELSE old.granted_until END,
            asked_until = CASE WHEN $3 >= old.at THEN $5 ELSE old.asked_until END";
        // Racing transactions take their rows in one order, and so cannot deadlock.
        uses.sort_by_key(|(key, _)| (key.history.0, key.head.0));
        let written = self.write(|sql| {
            for (CacheKey { history, head }, used) in &uses {
                sql.execute(statement, params![*history, *head, used.at, used.granted_until, used.asked_until])?;
            }
            Ok(true)
        });
        written.map(drop)
    }
}
