//! How a command finds the `trommel serve` that uses its data directory.
//!
//! The server holds a lock for as long as it lives, so the address of one that was killed is never believed.

use std::fs::{File, TryLockError};
use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::path::Path;
use std::time::Duration;

use crate::settings::create_private;

/// Apart from the address, because Windows lets nobody read a locked file.
const LOCK: &str = "serving.lock";
const ADDRESS: &str = "serving.address";

/// Makes this process known until the result is dropped. Of several servers, the first is the one that is found.
pub fn announce(data_dir: &Path, mut address: SocketAddr) -> std::io::Result<Option<File>> {
    let lock = create_private(&data_dir.join(LOCK))?;
    loop {
        match lock.try_lock() {
            Ok(()) => break,
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if is_served(data_dir) => return Ok(None),
            // A command is looking, and lets go at once.
            Err(TryLockError::WouldBlock) => std::thread::yield_now(),
        }
    }
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    create_private(&data_dir.join(ADDRESS))?.write_all(address.to_string().as_bytes())?;
    Ok(Some(lock))
}

pub fn find(data_dir: &Path) -> Option<SocketAddr> {
    is_served(data_dir).then_some(())?;
    std::fs::read_to_string(data_dir.join(ADDRESS)).ok()?.parse().ok()
}

/// Like [`find`], but not a server that is stopping: that one only finishes its streams.
pub fn accepting(data_dir: &Path) -> Option<SocketAddr> {
    find(data_dir).filter(|address| TcpStream::connect_timeout(address, Duration::from_secs(2)).is_ok())
}

fn is_served(data_dir: &Path) -> bool {
    File::open(data_dir.join(LOCK)).is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}
