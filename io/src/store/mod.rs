//! The journal, the archive and the ledger's tables, in one database.

mod booking;
mod cache_uses;
mod calibrations;
mod columns;
mod conversations;
mod experiment;
mod held_back;
mod journal;
mod limits;
mod listing;
mod overview;
mod period;
mod pings;
mod pool;
mod postgres;
mod prefix;
mod recalls;
mod report;
mod retention;
mod rows;
mod schema;
mod sql;
mod sqlite;
mod sums;
mod totals;
mod users;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use backon::{BlockingRetryable, ConstantBuilder};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::Semaphore;
use trommel_core::secret::Secret;

pub use self::booking::{Booking, BookingId};
pub use self::conversations::Progress;
pub use self::held_back::HeldBack;
use self::journal::decompress;
pub use self::journal::{Commit, Outcome, Reader, compress};
pub use self::listing::{ListedConversation, Listing, Sort};
pub use self::overview::Overview;
pub use self::period::Period;
use self::pool::{Location, Pool};
pub use self::prefix::PrefixSums;
pub use self::retention::Size;
pub use self::rows::{CostSplit, JUDGE, JudgmentRow, RequestRow, RewriteRow, RewriteSummary, SavingRow};
use self::sql::{Row, Sql, Value, params};
pub use self::sums::{DecisionSums, JudgmentSums, Sums};
pub use self::totals::Dimension;
pub use self::users::{TOKEN_PREFIX, User};
use crate::net::Network;

/// How long a request waits for a connection, and again for a lock, before it goes on without the store.
const WAIT_LIMIT: Duration = Duration::from_secs(1);
/// The connections that requests may hold, and those that remain for the ledger and the admin page.
const CONNECTIONS: u32 = 8;
const SPARE_CONNECTIONS: u32 = 4;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub url: Secret,
    pub archive_days: u32,
    pub archive_mib: u32,
    pub journal_days: u32,
    pub ledger_days: u32,
    pub first_words: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Database(String),
    #[error("{0}")]
    Disconnected(String),
    #[error("the store is busy")]
    Busy,
    #[error("the store has format version {0}, which a newer trommel wrote; upgrade trommel")]
    Newer(i64),
}

impl Error {
    pub fn of(cause: impl std::fmt::Display) -> Self {
        Self::Database(cause.to_string())
    }
}

pub type Result<T> = std::result::Result<T, Error>;

/// A pool of connections. Its methods block; async code reaches them through `ask`.
#[derive(Clone)]
pub struct Store {
    shared: Arc<Shared>,
    /// The person to whom `seen_by` has narrowed it.
    person: Option<Arc<str>>,
}

struct Shared {
    pool: Pool,
    settings: Settings,
    secret: [u8; 32],
    permits: Arc<Semaphore>,
    /// SQLite takes one writer, and makes the others poll. Queueing here is quicker.
    writer: Option<Mutex<()>>,
}

/// Runs `job` and waits for it, from a thread that drives async tasks. The PostgreSQL driver has a runtime of its own,
/// which cannot start on such a thread. `None` if `job` panics.
pub fn off_runtime<T: Send>(job: impl FnOnce() -> T + Send) -> Option<T> {
    std::thread::scope(|scope| scope.spawn(job).join()).ok()
}

impl Store {
    /// The SQLite store in `directory`.
    pub fn open(directory: &Path, settings: &Settings) -> Result<Self> {
        Self::at(Location::File(Self::file_in(directory)), settings)
    }

    pub fn file_in(directory: &Path) -> PathBuf {
        directory.join("trommel.db")
    }

    /// The PostgreSQL store at `url`.
    pub fn connect(url: &str, network: &Network, settings: &Settings) -> Result<Self> {
        Self::at(Location::Server(postgres::Server::at(url, network)?.into()), settings)
    }

    fn at(location: Location, settings: &Settings) -> Result<Self> {
        let mut connection = location.connect()?;
        let secret = schema::prepare(connection.as_mut())?;
        let shared = Shared {
            writer: matches!(location, Location::File(_)).then(Mutex::default),
            pool: Pool::new(location, connection, CONNECTIONS + SPARE_CONNECTIONS),
            settings: settings.clone(),
            secret,
            permits: Arc::new(Semaphore::new(CONNECTIONS as usize)),
        };
        Ok(Self { shared: Arc::new(shared), person: None })
    }

    /// The key under which recall ids are derived.
    pub fn secret(&self) -> [u8; 32] {
        self.shared.secret
    }

    /// Runs `job` off the calling thread.
    pub async fn ask<T: Send + 'static>(&self, job: impl FnOnce(&Store) -> Result<T> + Send + 'static) -> Result<T> {
        let waiting = tokio::time::timeout(WAIT_LIMIT, self.shared.permits.clone().acquire_owned());
        let (permit, store) = (waiting.await.map_err(|_| Error::Busy)?, self.clone());
        let finish = move || {
            let _permit = permit;
            job(&store)
        };
        tokio::task::spawn_blocking(finish).await.map_err(Error::of)?
    }

    fn read<T>(&self, job: impl Fn(&mut dyn Sql) -> Result<T>) -> Result<T> {
        // The server may have restarted. If a commit did land before the line broke, its repeat is overtaken by it.
        (|| self.shared.pool.run(&job))
            .retry(ConstantBuilder::new().with_delay(Duration::ZERO).with_max_times(1))
            .when(|error| matches!(error, Error::Disconnected(_)))
            .call()
    }

    /// Runs `job` in a transaction, which is kept if `job` returns true.
    fn write(&self, job: impl Fn(&mut dyn Sql) -> Result<bool>) -> Result<bool> {
        let _permit =
            self.shared.writer.as_ref().map(|writer| writer.try_lock_for(WAIT_LIMIT).ok_or(Error::Busy)).transpose()?;
        let transact = |sql: &mut dyn Sql| {
            sql.begin()?;
            let keep = job(sql)?;
            sql.execute(if keep { "COMMIT" } else { "ROLLBACK" }, &[]).map(|_| keep)
        };
        self.read(|sql| match transact(sql) {
            // The connection stays: on a full disk it can still read, and a new one cannot.
            Err(refusal @ Error::Database(_)) => {
                sql.execute("ROLLBACK", &[]).ok();
                Ok(Err(refusal))
            }
            done => done.map(Ok),
        })?
    }
}
