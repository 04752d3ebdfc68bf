//! What has been read of log files, so that only those that change are read again.

use std::collections::BTreeMap;
use std::path::PathBuf;

use indicatif::ProgressBar;
use trommel_core::billing::Conversation;
use trommel_core::models::Models;

use super::database::{is_database, write_ahead_log};
use super::files::{Stamp, stamp};
use super::{Damage, Formats, each_file, progress, read, settle};

#[derive(Clone, Default)]
pub struct Cache(BTreeMap<PathBuf, ([Stamp; 2], Vec<Conversation>, Damage)>);

impl Cache {
    pub fn refresh(&mut self, files: &[PathBuf], formats: Formats<'_>, shows_progress: bool) {
        let (mut known, mut changed, mut stamps) = (std::mem::take(&mut self.0), Vec::new(), Vec::new());
        for file in files {
            let stamp = [stamp(file), is_database(file).then(|| stamp(&write_ahead_log(file))).flatten()];
            match known.remove_entry(file).filter(|(_, (earlier, ..))| *earlier == stamp) {
                Some(entry) => self.0.extend([entry]),
                None => {
                    changed.push(file.clone());
                    stamps.push(stamp);
                }
            }
        }
        let bar = if shows_progress { progress("Reading logs", &changed) } else { ProgressBar::hidden() };
        let outcomes = each_file(&changed, |file| read(file, formats, false, &bar));
        for ((file, stamp), (logged, damage)) in changed.into_iter().zip(stamps).zip(outcomes) {
            self.0.insert(file, (stamp, logged.into_iter().map(|logged| logged.conversation).collect(), damage));
        }
    }

    pub fn damage(&self) -> impl Iterator<Item = &Damage> {
        self.0.values().map(|(.., damage)| damage)
    }

    /// Priced, and with each request in only one of them.
    pub fn conversations(self, models: &Models) -> Vec<Conversation> {
        let mut conversations = self.0.into_values().flat_map(|(_, own, _)| own).collect();
        settle(&mut conversations, models);
        conversations
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Database, LogFormat, messages};
    use super::*;

    #[test]
    fn a_change_that_is_only_in_a_write_ahead_log_is_noticed() {
        static FORMAT: LogFormat =
            LogFormat { database: Some(Database { stem: "a", query: "SELECT * FROM log" }), ..messages::FORMAT };
        let (folder, mut cache) = (tempfile::tempdir().unwrap(), Cache::default());
        let files = [folder.path().join("a.db")];
        let database = rusqlite::Connection::open(&files[0]).unwrap();
        database.execute_batch("PRAGMA journal_mode = WAL; CREATE TABLE log (row)").unwrap();
        cache.refresh(&files, &[("", &FORMAT)], false);
        let before = stamp(&files[0]);
        database.execute_batch(r#"INSERT INTO log VALUES ('{"role": "user", "content": "Go"}')"#).unwrap();
        cache.refresh(&files, &[("", &FORMAT)], false);
        assert_eq!((stamp(&files[0]), cache.0[&files[0]].1[0].title.as_str()), (before, "Go"));
    }
}
