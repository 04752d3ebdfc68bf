//! The store in one file.

use std::fs::OpenOptions;
use std::path::Path;
use std::time::Duration;

use backon::{BlockingRetryable, ConstantBuilder};
use rusqlite::config::DbConfig;
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{Connection, ToSql, params_from_iter};

use super::sql::{Row, Sql, Value};
use super::{Error, Result, WAIT_LIMIT, params};

/// How long a process that starts waits for another one to migrate the store.
const MIGRATION_WAIT_LIMIT: Duration = Duration::from_mins(30);

pub fn connect(file: &Path) -> Result<Box<dyn Sql>> {
    // SQLite gives its side files the permissions of this one. An existing file is not opened here, because closing it
    // would release the locks that this process's other connections hold.
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    match options.write(true).create_new(true).open(file) {
        Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => return Err(Error::of(error)),
        _ => {}
    }
    let connection = Connection::open(file)?;
    connection.busy_timeout(WAIT_LIMIT)?;
    // The side files stay after the last close, since on a full disk they could not be made again.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    connection.set_prepared_statement_cache_capacity(64);
    // With a write-ahead log, NORMAL survives a killed process without a disk flush for each commit. Checkpoints do
    // flush, so `tidy` runs them, and the automatic one is only a backstop.
    connection.execute_batch(
        "PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 16000; PRAGMA journal_size_limit = 16777216",
    )?;
    // Without this, deleted text stays in the file until its page is used again.
    connection.execute_batch("PRAGMA secure_delete = ON")?;
    Ok(Box::new(connection))
}

impl Sql for Connection {
    fn execute(&mut self, statement: &str, parameters: &[Value]) -> Result<u64> {
        Ok(self.prepare_cached(&statement.replace('$', "?"))?.execute(params_from_iter(parameters))? as u64)
    }

    fn query(&mut self, statement: &str, parameters: &[Value]) -> Result<Vec<Row>> {
        let mut statement = self.prepare_cached(&statement.replace('$', "?"))?;
        let columns = statement.column_count();
        let rows = statement.query_map(params_from_iter(parameters), |row| {
            (0..columns).map(|column| row.get_ref(column).map(value)).collect::<rusqlite::Result<_>>().map(Row)
        })?;
        Ok(rows.collect::<rusqlite::Result<_>>()?)
    }

    fn begin(&mut self) -> Result<()> {
        Sql::execute(self, "BEGIN IMMEDIATE", &[]).map(drop)
    }

    fn begin_alone(&mut self) -> Result<()> {
        self.busy_timeout(MIGRATION_WAIT_LIMIT)?;
        self.begin()?;
        Ok(self.busy_timeout(WAIT_LIMIT)?)
    }

    fn has_table(&mut self, name: &str) -> Result<bool> {
        Ok(!self.query("SELECT 1 FROM sqlite_master WHERE name = $1", params![name])?.is_empty())
    }

    fn adopt(&mut self) -> Result<()> {
        // Setting `auto_vacuum` needs the write lock, which a process that migrates the store holds for long.
        if self.query("PRAGMA journal_mode", &[])?[0].text(0) == "wal" {
            return Ok(());
        }
        // Changing the journal mode does not wait for a lock, and several processes may start on one new directory.
        let set = || self.execute_batch("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL");
        Ok(set.retry(ConstantBuilder::new().with_delay(WAIT_LIMIT / 50).with_max_times(50)).call()?)
    }

    /// The write-ahead log holds earlier states of pages. While a reader needs it, this is left to the next call.
    fn erase_deleted(&mut self) -> Result<()> {
        // Emptying the log keeps writers out, so the copying is done first and readers get only a moment.
        self.query("PRAGMA wal_checkpoint(PASSIVE)", &[])?;
        self.busy_timeout(WAIT_LIMIT / 20)?;
        self.query("PRAGMA wal_checkpoint(TRUNCATE)", &[])?;
        Ok(self.busy_timeout(WAIT_LIMIT)?)
    }

    fn tidy(&mut self) -> Result<()> {
        if self.query("PRAGMA freelist_count", &[])?[0].integer(0) > 1000 {
            self.query("PRAGMA incremental_vacuum(1000)", &[])?;
        }
        self.query("PRAGMA wal_checkpoint(PASSIVE)", &[]).map(drop)
    }
}

fn value(value: ValueRef<'_>) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => Value::Integer(number),
        ValueRef::Real(number) => Value::Real(number),
        ValueRef::Text(text) => Value::Text(String::from_utf8_lossy(text).into_owned()),
        ValueRef::Blob(bytes) => Value::Blob(bytes.to_vec()),
    }
}

impl ToSql for Value {
    fn to_sql(&self, slot: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Null => slot.assign_null(),
            Self::Integer(number) => slot.assign_int(*number),
            Self::Real(number) => slot.assign_real(*number),
            Self::Text(text) => slot.assign_transient_text(text),
            Self::Blob(bytes) => slot.assign_transient_blob(bytes),
        }
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::of(error)
    }
}
