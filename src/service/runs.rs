//! How `trommel run` and the proxy that it uses know of each other, whether or not they are one process.
//!
//! A run has a secret, and a folder in the data directory with the list of its upstreams. Its agent calls
//! `/via/run-SECRET-N` for the Nth of them. So the address says whose a request is and lets it in, it outlasts a restart
//! of the server, and it is void once the folder has gone.
//!
//! The folder's name is a hash of the secret, because its path stands in the list of processes. An address that has to
//! stand there too holds that name, and the secret comes in a header.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use actix_web::http::header::HeaderMap;
use parking_lot::Mutex;
use trommel_actors::ledger::{RunTotals, Totals};
use trommel_core::history::Key;
use trommel_core::time::Timestamp;
use trommel_io::net::BaseUrl;

use crate::{address, private};

pub const FOLDER: &str = "runs";
/// A list of base URLs. `null` stands for the proxy itself, at which the agent pointed already.
pub const UPSTREAMS: &str = "upstreams.json";
/// With this file in a run's folder, its name leads nowhere without its secret. Without the file, the name is like that
/// of any upstream: it says where a request goes, and stands in for no token.
pub const GUARDED: &str = "guarded";

/// The runs whose requests this process has seen, by name.
pub struct Runs {
    pub since: Timestamp,
    totals: Mutex<HashMap<String, RunTotals>>,
}

/// Marks a request with a run's secret, which stands in for a token.
pub struct OfRun;

/// What a run's address stands for.
pub struct RunAddress<'a> {
    name: String,
    pub has_secret: bool,
    /// `None` if `path` is to be routed like any other.
    pub upstream: Option<BaseUrl>,
    /// Whether the run only guessed that upstream, since its command's own is not known.
    pub is_guess: bool,
    pub path: &'a str,
}

impl<'a> RunAddress<'a> {
    pub fn at(data_dir: &Path, path: &'a str, headers: &HeaderMap) -> Option<Self> {
        let (segment, path) = address::split_via(path)?;
        let (segment, pin) = address::split_pin(segment);
        let is_guess = pin == Some(address::GUESS);
        let (word, index) =
            segment.strip_prefix("run-")?.split_once('-').filter(|(word, _)| private::is_secret(word))?;
        let open = |name: String, has_secret: bool| {
            let file = file(data_dir, &name);
            let list: Vec<Option<BaseUrl>> = serde_json::from_slice(&std::fs::read(&file).ok()?).ok()?;
            let upstream = list.into_iter().nth(index.parse().ok()?)?;
            (has_secret || !file.with_file_name(GUARDED).exists()).then_some(Self {
                name,
                has_secret,
                upstream,
                is_guess,
                path,
            })
        };
        let offered = headers.get(address::RUN_HEADER).and_then(|secret| secret.to_str().ok());
        open(name_of(word), true).or_else(|| open(word.to_owned(), offered.is_some_and(|it| name_of(it) == word)))
    }

    /// A run that was started within another goes where that one goes.
    pub fn followed(mut self, data_dir: &Path, headers: &HeaderMap) -> Self {
        while let Some(outer) = self.upstream.is_none().then(|| Self::at(data_dir, self.path, headers)).flatten() {
            (self.upstream, self.is_guess, self.path) = (outer.upstream, outer.is_guess, outer.path);
        }
        self
    }
}

pub fn name_of(secret: &str) -> String {
    Key::of([secret]).into()
}

fn file(data_dir: &Path, name: &str) -> PathBuf {
    data_dir.join(FOLDER).join(name).join(UPSTREAMS)
}

pub fn exists(data_dir: &Path, name: &str) -> bool {
    file(data_dir, name).exists()
}

impl Runs {
    pub fn new() -> Self {
        Self { since: Timestamp::now(), totals: Mutex::default() }
    }

    pub fn forget_ended(&self, data_dir: &Path) {
        self.totals.lock().retain(|name, _| exists(data_dir, name));
    }

    pub fn totals(&self, name: &str) -> Totals {
        self.totals.lock().get(name).map(|run_totals| *run_totals.lock()).unwrap_or_default()
    }

    pub fn totals_of(&self, run: &RunAddress) -> RunTotals {
        Arc::clone(self.totals.lock().entry(run.name.clone()).or_default())
    }
}
