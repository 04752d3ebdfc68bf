//! Stops the wall clock of a server with libfaketime, so that only the test moves it. The steady clock runs on.

use std::fs;
use std::io::Write;
use std::sync::LazyLock;
use std::time::UNIX_EPOCH;

use super::Setup;

const FILE: &str = "clock";
const DAY: i64 = 86_400;
/// Tomorrow's noon in UTC: certificates made today are valid, and no daily cap begins anew during a test.
static START: LazyLock<i64> =
    LazyLock::new(|| (UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 / DAY + 1) * DAY + DAY / 2);

/// `None` where libfaketime is not installed, unless `CI_FULL` is set.
pub fn stopped(setup: Setup) -> Option<Setup> {
    let folders = fs::read_dir("/usr/lib").into_iter().flatten().flatten().map(|entry| entry.path());
    let library = folders.map(|folder| folder.join("faketime/libfaketimeMT.so.1")).find(|file| file.exists());
    let Some(library) = library else {
        assert!(std::env::var_os("CI_FULL").is_none(), "libfaketime is not installed");
        // The test harness would swallow `eprintln!`.
        writeln!(std::io::stderr(), "skipped a test: libfaketime is not installed").ok();
        return None;
    };
    set(&setup, *START);
    let file = setup.home().join(FILE);
    let setup = setup.env("LD_PRELOAD", library.display()).env("FAKETIME_TIMESTAMP_FILE", file.display());
    let setup = setup.env("FAKETIME_FMT", "%s").env("TZ", "UTC");
    Some(setup.env("FAKETIME_NO_CACHE", 1).env("FAKETIME_DONT_FAKE_MONOTONIC", 1).env("NO_FAKE_STAT", 1))
}

/// In seconds since the Unix epoch.
pub fn now(setup: &Setup) -> i64 {
    fs::read_to_string(setup.home().join(FILE)).unwrap().parse().unwrap()
}

/// A server notices a step of three seconds or more by itself.
pub fn advance(setup: &Setup, seconds: i64) {
    set(setup, now(setup) + seconds);
}

fn set(setup: &Setup, seconds: i64) {
    let draft = setup.home().join("next clock");
    fs::write(&draft, seconds.to_string()).unwrap();
    fs::rename(draft, setup.home().join(FILE)).unwrap();
}
