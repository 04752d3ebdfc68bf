//! The connections to the database.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::{Error, Result, Sql, WAIT_LIMIT, off_runtime, postgres, sqlite};

pub enum Location {
    File(PathBuf),
    Server(Box<postgres::Server>),
}

impl Location {
    pub fn connect(&self) -> Result<Box<dyn Sql>> {
        match self {
            Self::File(file) => sqlite::connect(file),
            Self::Server(server) => server.connect(),
        }
    }
}

pub struct Pool {
    /// `None` only while it is dropped.
    connections: Option<r2d2::Pool<Connector>>,
    /// How often a connection was cut. Those made before the last time are taken to be cut too.
    disconnects: Arc<AtomicU64>,
}

impl Pool {
    /// `first` is a connection that is open already.
    pub fn new(location: Location, first: Box<dyn Sql>, size: u32) -> Self {
        let disconnects = Arc::<AtomicU64>::default();
        let connections = r2d2::Pool::builder()
            .max_size(size)
            .min_idle(Some(0))
            .connection_timeout(WAIT_LIMIT)
            // On a full disk an open connection can still read, and a new one cannot.
            .idle_timeout(None)
            .max_lifetime(None)
            // The caller gets the error, and reports it.
            .error_handler(Box::new(r2d2::NopErrorHandler))
            .build_unchecked(Connector { location, first: Mutex::new(Some(first)), disconnects: disconnects.clone() });
        Self { connections: Some(connections), disconnects }
    }

    /// Runs `job` on a connection. One on which it fails or panics is closed, which also ends its transaction.
    pub fn run<T>(&self, job: impl FnOnce(&mut dyn Sql) -> Result<T>) -> Result<T> {
        let mut connection = self.connections.as_ref().ok_or(Error::Busy)?.get().map_err(Error::of)?;
        connection.is_sound = false;
        let done = job(connection.sql.as_mut());
        connection.is_sound = done.is_ok();
        if matches!(done, Err(Error::Disconnected(_))) {
            self.disconnects.fetch_max(connection.disconnects_before + 1, Relaxed);
        }
        done
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // So that a copy of the database's main file has everything.
        let close = |pool: r2d2::Pool<Connector>| pool.try_get().map(|mut last| last.sql.tidy().is_ok());
        off_runtime(|| self.connections.take().map(close));
    }
}

struct Connection {
    sql: Box<dyn Sql>,
    is_sound: bool,
    disconnects_before: u64,
}

struct Connector {
    location: Location,
    first: Mutex<Option<Box<dyn Sql>>>,
    disconnects: Arc<AtomicU64>,
}

impl r2d2::ManageConnection for Connector {
    type Connection = Connection;
    type Error = Error;

    fn connect(&self) -> Result<Connection> {
        let first = self.first.lock().take();
        let sql = first.map_or_else(|| self.location.connect(), Ok)?;
        Ok(Connection { sql, is_sound: true, disconnects_before: self.disconnects.load(Relaxed) })
    }

    /// Asking the server would add a round trip to every use.
    fn is_valid(&self, connection: &mut Connection) -> Result<()> {
        let is_current = connection.disconnects_before == self.disconnects.load(Relaxed);
        if is_current { Ok(()) } else { Err(Error::Disconnected("the connection was cut".to_owned())) }
    }

    fn has_broken(&self, connection: &mut Connection) -> bool {
        !connection.is_sound
    }
}
