//! What has been read of log files, so that only those that change are read again.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::SystemTime;

use indicatif::ProgressBar;
use trommel_core::billing::Conversation;
use trommel_core::models::Models;

use super::{Damage, Formats, each_file, progress, read, settle};

/// A file's size, and when it was last changed.
type Stamp = Option<(u64, SystemTime)>;

#[derive(Clone, Default)]
pub struct Cache(BTreeMap<PathBuf, (Stamp, Vec<Conversation>, Damage)>);

impl Cache {
    pub fn refresh(&mut self, files: &[PathBuf], formats: Formats<'_>, shows_progress: bool) {
        let (mut known, mut changed, mut stamps) = (std::mem::take(&mut self.0), Vec::new(), Vec::new());
        for file in files {
            let stamp = file.metadata().ok().and_then(|metadata| Some((metadata.len(), metadata.modified().ok()?)));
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
