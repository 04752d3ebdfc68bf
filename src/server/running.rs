//! How a command finds the `trommel serve` that uses its data directory.
//!
//! The server holds a lock for as long as it lives, so the address of one that was killed is never believed.

use std::fs::{File, TryLockError};
use std::net::SocketAddr;
use std::path::Path;
use std::time::SystemTime;

use crate::settings::Loaded;
use crate::{address, private};

/// Apart from the address, because Windows lets nobody read a locked file.
const LOCK: &str = "serving.lock";
const ADDRESS: &str = "serving.address";

/// Makes this process known until the result is dropped. It is `None` while another server is the one that is found.
pub fn announce(data_dir: &Path, mut server: SocketAddr) -> anyhow::Result<Option<File>> {
    let lock = private::lock_file(&data_dir.join(LOCK))?;
    loop {
        match lock.try_lock() {
            Ok(()) => break,
            Err(TryLockError::Error(error)) => return Err(error.into()),
            Err(TryLockError::WouldBlock) if is_served(data_dir) => return Ok(None),
            // A command is looking, and lets go at once.
            Err(TryLockError::WouldBlock) => std::thread::yield_now(),
        }
    }
    server.set_ip(address::reachable(server.ip()));
    let (file, text) = (data_dir.join(ADDRESS), server.to_string());
    // A restart seldom changes the address, and then needs no room on the disk.
    if std::fs::read_to_string(&file).is_ok_and(|earlier| earlier == text) {
        File::options().write(true).open(&file)?.set_modified(SystemTime::now())?;
    } else {
        std::fs::remove_file(&file).ok();
        private::write(&file, &text)?;
    }
    Ok(Some(lock))
}

pub fn find(data_dir: &Path) -> Option<SocketAddr> {
    is_served(data_dir).then_some(())?;
    std::fs::read_to_string(data_dir.join(ADDRESS)).ok()?.parse().ok()
}

/// Like [`find`], but not a server that is stopping: that one only finishes its streams.
pub fn accepting(data_dir: &Path) -> Option<SocketAddr> {
    find(data_dir).filter(address::accepts)
}

/// What to tell the user if a file of settings is newer than the running server, which does not watch those files.
pub fn restart_advice(loaded: &Loaded) -> Option<String> {
    let modified = |file: &Path| file.metadata().and_then(|metadata| metadata.modified()).ok();
    let started = modified(&loaded.data_dir.join(ADDRESS))?;
    let files = ["trommel.toml", ".env", "models.toml", "tools.toml", "harnesses.toml", "keys.toml"];
    let changed = files.into_iter().find(|name| modified(&loaded.data_dir.join(name)) > Some(started))?;
    Some(format!(
        "{changed} has changed since the server started; restart `trommel serve`, or run `trommel service install` again"
    ))
}

fn is_served(data_dir: &Path) -> bool {
    is_locked(&data_dir.join(LOCK))
}

pub(super) fn is_locked(file: &Path) -> bool {
    File::open(file).is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}
