//! The personal tokens, kept in memory so that a request needs no query.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use trommel_actors::ledger::Metrics;
use trommel_core::history::Key;
use trommel_io::store::{self, Store, User};

/// A token that was removed works for this much longer.
const REFRESH: Duration = Duration::from_secs(1);
/// Room for an e-mail address.
const NAME_BYTES: usize = 254;

/// A person's name as it is stored, so that `Ada` from a gateway and `ada` from a token are one person.
pub fn name(text: &str) -> Result<String, String> {
    let name = text.trim().to_lowercase();
    let is_valid = (1..=NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control);
    is_valid.then_some(name).ok_or_else(|| format!("a name has 1 to {NAME_BYTES} bytes, and no control characters"))
}

pub struct People {
    store: Store,
    /// By the token's hash.
    names: RwLock<HashMap<Key, String>>,
    /// When the last reading began, and whether it worked. Readings take turns on it.
    reading: tokio::sync::Mutex<Option<(Instant, bool)>>,
}

/// A token is not in memory, and the store cannot say whether it is new.
pub struct Unknowable;

impl People {
    pub fn new(store: Store) -> Arc<Self> {
        Arc::new(Self { store, names: RwLock::default(), reading: tokio::sync::Mutex::default() })
    }

    /// Notices removals. While the store fails, the tokens that were last read keep working.
    pub async fn watch(self: Arc<Self>, metrics: Arc<Metrics>) {
        self.refresh().await.ok();
        loop {
            tokio::time::sleep(REFRESH).await;
            let has_people = !self.names.read().is_empty();
            if has_people && self.refresh().await.is_err() {
                metrics.fault("users", &"the store cannot be read, so a token that was removed may still work");
            }
        }
    }

    /// Whose token it is. Only an unknown one waits for the store, since it may just have been made.
    pub async fn owner_of(&self, token: &str) -> Result<Option<String>, Unknowable> {
        let hash = User::hash(token);
        let known = || self.names.read().get(&hash).cloned();
        if let Some(name) = known() {
            return Ok(Some(name));
        }
        self.refresh().await.map(|()| known())
    }

    /// Those who wait together share one reading, so wrong tokens cannot take the store's connections.
    async fn refresh(&self) -> Result<(), Unknowable> {
        let asked_at = Instant::now();
        let mut reading = self.reading.lock().await;
        let has_worked = match *reading {
            Some((at, has_worked)) if at > asked_at => has_worked,
            _ => reading.insert((Instant::now(), self.read().await.is_ok())).1,
        };
        has_worked.then_some(()).ok_or(Unknowable)
    }

    async fn read(&self) -> store::Result<()> {
        let users = self.store.ask(Store::users).await?;
        *self.names.write() = users.into_iter().map(|user| (user.token_hash, user.name)).collect();
        Ok(())
    }
}
