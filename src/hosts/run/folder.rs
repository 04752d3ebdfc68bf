//! A run's folder in the data directory. It goes with the run, unless a background job of Claude Code needs it:
//! such a job reads its `--settings` file after `claude --bg` has returned, and again whenever it is restarted.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;

use crate::hosts::{files, folders};
use crate::private;
use crate::service::runs;

const LOCK: &str = "lock";
/// How long a folder stays that nothing seems to use. Where Claude Code lists its jobs is not documented.
const GRACE: Duration = Duration::from_hours(7 * 24);

pub struct Folder {
    pub secret: String,
    pub name: String,
    pub path: PathBuf,
    pub is_kept: bool,
    lock: Option<File>,
}

impl Folder {
    pub fn create(data_dir: &Path) -> anyhow::Result<Self> {
        let (all, secret) = (std::path::absolute(data_dir)?.join(runs::FOLDER), private::secret());
        let name = runs::name_of(&secret);
        sweep(&all);
        let path = all.join(&name);
        private::write(&path.join(LOCK), "")?;
        let lock = File::open(path.join(LOCK)).and_then(|lock| lock.lock().map(|()| lock));
        let lock = Some(lock.with_context(|| format!("cannot lock {}", path.display()))?);
        Ok(Self { secret, name, path, is_kept: false, lock })
    }

    /// The ids of the background jobs that use this folder.
    pub fn jobs(&self) -> Vec<String> {
        jobs(&self.name)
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

fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

fn jobs(name: &str) -> Vec<String> {
    let Ok(home) = folders::home() else { return Vec::new() };
    let uses = |job: &fs::DirEntry| {
        let state = files::json(&job.path().join("state.json"));
        state.is_ok_and(|state| state["respawnFlags"].to_string().contains(name))
    };
    let jobs = entries(&folders::claude(&home).join("jobs")).filter(uses);
    jobs.map(|job| job.file_name().to_string_lossy().into_owned()).collect()
}

/// Removes what killed runs and deleted jobs have left.
fn sweep(all: &Path) {
    for entry in entries(all) {
        let Ok(lock) = File::open(entry.path().join(LOCK)) else { continue };
        let age = lock.metadata().and_then(|own| own.modified()).ok().and_then(|at| at.elapsed().ok());
        if age > Some(GRACE) && lock.try_lock().is_ok() && jobs(&entry.file_name().to_string_lossy()).is_empty() {
            drop(lock);
            fs::remove_dir_all(entry.path()).ok();
        }
    }
}
