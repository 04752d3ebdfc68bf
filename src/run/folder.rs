//! A run's folder in the data directory. It goes with the run, unless a background job needs it: such a job reads its
//! settings from there after the run has returned, and again whenever it is restarted.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;

use crate::private;
use crate::service::runs;
use crate::{agents, files};

const LOCK: &str = "lock";
/// How long a folder stays that nothing seems to use. An agent may have jobs that trommel cannot find.
const GRACE: Duration = Duration::from_hours(7 * 24);

pub struct Folder {
    pub path: PathBuf,
    pub is_kept: bool,
    lock: Option<File>,
}

impl Folder {
    pub fn create(data_dir: &Path, name: &str) -> anyhow::Result<Self> {
        let all = std::path::absolute(data_dir)?.join(runs::FOLDER);
        sweep(&all);
        let path = all.join(name);
        private::write(&path.join(LOCK), "")?;
        let lock = File::open(path.join(LOCK)).and_then(|lock| lock.lock().map(|()| lock));
        let lock = Some(lock.with_context(|| format!("cannot lock {}", path.display()))?);
        Ok(Self { path, is_kept: false, lock })
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        self.lock = None;
        if !self.is_kept {
            fs::remove_dir_all(&self.path).ok();
        }
    }
}

/// The ids of the background jobs that use a run, each with the command that restarts it.
pub fn jobs(name: &str) -> Vec<(String, &'static str)> {
    let Ok(home) = files::home() else { return Vec::new() };
    let kinds = agents::ALL.iter().filter_map(|agent| agent.jobs.as_ref());
    kinds.flat_map(|jobs| (jobs.of_run)(&home, name).into_iter().map(|id| (id, jobs.restart))).collect()
}

/// Removes what killed runs and deleted jobs have left.
fn sweep(all: &Path) {
    for entry in files::entries(all) {
        let Ok(lock) = File::open(entry.path().join(LOCK)) else { continue };
        let age = lock.metadata().and_then(|own| own.modified()).ok().and_then(|at| at.elapsed().ok());
        if age > Some(GRACE) && lock.try_lock().is_ok() && jobs(&entry.file_name().to_string_lossy()).is_empty() {
            drop(lock);
            fs::remove_dir_all(entry.path()).ok();
        }
    }
}
