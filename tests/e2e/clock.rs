//! Moves the wall clock of a running server, with libfaketime.

use std::fs;
use std::io::Write;

use crate::support::Setup;

const FILE: &str = "clock";

/// `None` where libfaketime is not installed, unless `CI_FULL` is set.
pub fn movable(setup: Setup) -> Option<Setup> {
    let folders = fs::read_dir("/usr/lib").into_iter().flatten().flatten().map(|entry| entry.path());
    let library = folders.map(|folder| folder.join("faketime/libfaketimeMT.so.1")).find(|file| file.exists());
    let Some(library) = library else {
        assert!(std::env::var_os("CI_FULL").is_none(), "libfaketime is not installed");
        // The test harness would swallow `eprintln!`.
        writeln!(std::io::stderr(), "skipped a test: libfaketime is not installed").ok();
        return None;
    };
    set(&setup, 0);
    let file = setup.home().join(FILE);
    let setup = setup.env("LD_PRELOAD", library.display()).env("FAKETIME_TIMESTAMP_FILE", file.display());
    Some(setup.env("FAKETIME_NO_CACHE", 1).env("FAKETIME_DONT_FAKE_MONOTONIC", 1).env("NO_FAKE_STAT", 1))
}

/// Puts the clock this many seconds ahead of the true time.
pub fn set(setup: &Setup, seconds: i64) {
    let draft = setup.home().join("next clock");
    fs::write(&draft, format!("{seconds:+}")).unwrap();
    fs::rename(draft, setup.home().join(FILE)).unwrap();
}
