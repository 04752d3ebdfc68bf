//! How `trommel run` and the proxy that it uses know of each other, whether or not they are one process.
//!
//! A run has a folder in the data directory, with a secret name and the list of its upstreams. Its harness calls
//! `/via/run-NAME-N` for the Nth of them. So the address says whose a request is and lets it in, it outlasts a restart
//! of the server, and it is void once the folder has gone.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use actix_web::{HttpResponse, web};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use trommel_actors::ledger::{Tally, Totals};
use trommel_core::time::Timestamp;
use trommel_io::net::BaseUrl;

use crate::service::ServerThread;
use crate::{address, private};

pub const FOLDER: &str = "runs";
/// A list of origins. `null` stands for the proxy itself, at which the harness pointed already.
pub const UPSTREAMS: &str = "upstreams.json";
pub const ROUTE: &str = "/via/run-{name:[0-9a-f]{32}}";

/// The runs whose requests this process has seen, by name.
pub struct Runs {
    since: Timestamp,
    tallies: Mutex<HashMap<String, Tally>>,
}

/// Marks a request to a run's address, which stands in for a token.
pub struct OfRun;

/// What a run's address stands for.
pub struct Leg<'a> {
    name: &'a str,
    /// `None` if `path` is to be routed like any other.
    pub upstream: Option<BaseUrl>,
    pub path: &'a str,
}

impl<'a> Leg<'a> {
    pub fn at(data_dir: &Path, path: &'a str) -> Option<Self> {
        let (segment, path) = address::split_via(path)?;
        let (name, index) =
            segment.strip_prefix("run-")?.split_once('-').filter(|(name, _)| private::is_secret(name))?;
        let list = std::fs::read(file(data_dir, name)).ok()?;
        let list: Vec<Option<BaseUrl>> = serde_json::from_slice(&list).ok()?;
        Some(Self { name, upstream: list.into_iter().nth(index.parse().ok()?)?, path })
    }

    /// A run that was started within another goes where that one goes.
    pub fn followed(mut self, data_dir: &Path) -> Self {
        while let Some(outer) = self.upstream.is_none().then(|| Self::at(data_dir, self.path)).flatten() {
            self = Self { name: self.name, ..outer };
        }
        self
    }
}

fn file(data_dir: &Path, name: &str) -> PathBuf {
    data_dir.join(FOLDER).join(name).join(UPSTREAMS)
}

impl Runs {
    pub fn new() -> Self {
        Self { since: Timestamp::now(), tallies: Mutex::default() }
    }

    pub fn totals(&self, name: &str) -> Totals {
        self.tallies.lock().get(name).map(|tally| *tally.lock()).unwrap_or_default()
    }

    pub fn tally(&self, leg: &Leg) -> Tally {
        Arc::clone(self.tallies.lock().entry(leg.name.to_owned()).or_default())
    }
}

#[derive(Serialize, Deserialize)]
pub struct Standing {
    pub totals: Totals,
    /// When the server started. It knows nothing of earlier requests.
    pub since: Timestamp,
    /// The settings that the run asked about, and that the server has otherwise.
    pub differing: Vec<String>,
}

/// Tells a run how it stands. It sends the settings that it was given, by key.
pub async fn standing(
    thread: web::Data<ServerThread>,
    name: web::Path<String>,
    web::Json(chosen): web::Json<BTreeMap<String, Value>>,
) -> HttpResponse {
    let (service, loaded) = (&thread.service, thread.service.settings());
    if !file(&loaded.data_dir, &name).exists() {
        return HttpResponse::NotFound().body("there is no such run\n");
    }
    service.shared.ledger.flush().await;
    service.runs.tallies.lock().retain(|name, _| file(&loaded.data_dir, name).exists());
    let totals = service.runs.totals(&name);
    let own = loaded.comparable();
    let differing = chosen.into_iter().filter(|(key, value)| own.get(key) != Some(value)).map(|(key, _)| key).collect();
    HttpResponse::Ok().json(Standing { totals, since: service.runs.since, differing })
}
