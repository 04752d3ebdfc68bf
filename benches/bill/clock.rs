//! The time of a stand-in and of the proxy before it. It stands still until the agent moves it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::UNIX_EPOCH;

use anyhow::Context;

pub struct Clock {
    seconds: AtomicU64,
    file: PathBuf,
}

impl Clock {
    pub fn new(folder: &Path) -> anyhow::Result<Self> {
        let clock = Self { seconds: AtomicU64::new(0), file: folder.join("clock") };
        clock.set(UNIX_EPOCH.elapsed()?.as_secs())?;
        Ok(clock)
    }

    pub fn now(&self) -> u64 {
        self.seconds.load(SeqCst)
    }

    pub fn set(&self, seconds: u64) -> std::io::Result<()> {
        let draft = self.file.with_extension("next");
        self.seconds.store(seconds, SeqCst);
        fs::write(&draft, seconds.to_string())?;
        fs::rename(draft, &self.file)
    }

    /// Makes this the wall clock of a program. Its steady clock runs on.
    pub fn govern(&self, command: &mut Command) -> anyhow::Result<()> {
        let folders = fs::read_dir("/usr/lib").into_iter().flatten().flatten().map(|entry| entry.path());
        let library = folders.map(|folder| folder.join("faketime/libfaketimeMT.so.1")).find(|file| file.exists());
        command
            .env("LD_PRELOAD", library.context("the benchmark needs Linux with libfaketime installed")?)
            .env("FAKETIME_TIMESTAMP_FILE", &self.file)
            .envs([("FAKETIME_FMT", "%s"), ("TZ", "UTC")])
            .envs(["FAKETIME_NO_CACHE", "FAKETIME_DONT_FAKE_MONOTONIC", "NO_FAKE_STAT"].map(|name| (name, "1")));
        Ok(())
    }
}
