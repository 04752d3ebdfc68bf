//! Reads the rows of an agent's SQLite database, which is never written to or locked.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use rusqlite::{Connection, OpenFlags};

use super::files::stamp;

/// How often a copy is made of a database that keeps changing meanwhile.
const TRIES: usize = 3;

pub struct Database {
    /// How the names of its files start.
    pub stem: &'static str,
    /// Selects each row of the log as one JSON text.
    pub query: &'static str,
}

pub(super) fn is_database(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("db"))
}

/// It holds the latest changes.
pub(super) fn write_ahead_log(file: &Path) -> PathBuf {
    fs::canonicalize(file).unwrap_or(file.to_owned()).with_extension("db-wal")
}

impl Database {
    pub fn names(&self, file: &Path) -> bool {
        is_database(file)
            && file.file_name().unwrap_or_default().to_string_lossy().to_lowercase().starts_with(self.stem)
    }

    pub(super) fn each_row(&self, file: &Path, mut take: impl FnMut(usize, &[u8], bool)) -> anyhow::Result<()> {
        // SQLite reads a write-ahead log only under locks, so a database that has one is read in a copy.
        let folder = (super::size(&write_ahead_log(file)) > 0).then(tempfile::tempdir).transpose()?;
        let connection = match &folder {
            Some(folder) => Connection::open(copy(file, &folder.path().join("private"))?)?,
            None => {
                let url = url::Url::from_file_path(std::path::absolute(file)?).ok().context("it has no plain path")?;
                let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
                Connection::open_with_flags(format!("{url}?immutable=1"), flags)?
            }
        };
        let mut statement = connection.prepare(self.query).map_err(|error| match error {
            rusqlite::Error::SqlInputError { msg, .. } => anyhow::anyhow!(msg),
            other => other.into(),
        })?;
        let (mut rows, mut number) = (statement.query([])?, 0);
        while let Some(row) = rows.next()? {
            number += 1;
            take(number, row.get_ref(0)?.as_bytes().unwrap_or_default(), true);
        }
        Ok(())
    }
}

/// A write-ahead log that grew meanwhile still fits the copy, as long as the database itself has not changed.
fn copy(file: &Path, folder: &Path) -> anyhow::Result<PathBuf> {
    crate::private::create_folder(folder)?;
    for number in 0..TRIES {
        let (before, copy) = (stamp(file), folder.join(format!("{number}.db")));
        fs::copy(file, &copy).with_context(|| format!("cannot copy it to {}", folder.display()))?;
        let copied = fs::copy(write_ahead_log(file), copy.with_extension("db-wal"));
        if stamp(file) == before {
            return Ok(copied.map(|_| copy)?);
        }
        fs::remove_file(&copy)?;
    }
    bail!("its agent keeps changing it; try again")
}
