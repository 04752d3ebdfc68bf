//! How a command reaches every server on its data directory: `serve`, `mcp --ui` and the proxies of runs.
//!
//! Each holds the lock of an empty file, whose name has its address and a secret. The secret lets a command ask that
//! server for its modes, also if the admin's token is in a variable that only the server has.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use actix_web::{HttpResponse, web};
use anyhow::{anyhow, ensure};
use awc::{ClientRequest, http::Method};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use subtle::ConstantTimeEq;
use trommel_actors::ledger::Totals;
use trommel_core::decision::Mode;
use trommel_core::time::Timestamp;
use trommel_io::net::Client;

use super::running::is_locked;
use crate::service::{ServerThread, runs};
use crate::{address, private};

pub const ROUTE: &str = "/admin/servers/{secret}";
pub const RUN_ROUTE: &str = "/via/run-{secret:[0-9a-f]{32}}";
const FOLDER: &str = "servers";
/// A server answers a run once its ledger is written, which may wait for a busy store.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Peer {
    pub address: SocketAddr,
    secret: String,
}

#[derive(Serialize, Deserialize)]
pub struct InForce {
    /// The mode of each decision and of `default`, with the place where it was set.
    pub modes: BTreeMap<String, (Mode, String)>,
    /// Why the server does not use what was saved last.
    pub refusal: Option<String>,
}

impl Peer {
    pub fn new(mut address: SocketAddr) -> Self {
        address.set_ip(address::reachable(address.ip()));
        Self { address, secret: private::secret() }
    }

    /// Those that accept requests.
    pub fn all(data_dir: &Path) -> Vec<Self> {
        let living = listed(data_dir).filter(|(file, peer)| is_locked(file) && address::accepts(&peer.address));
        living.map(|(_, peer)| peer).collect()
    }

    /// Lists this server until the result is dropped, and clears away those that have ended.
    pub fn register(&self, data_dir: &Path) -> anyhow::Result<File> {
        for (file, _) in listed(data_dir).filter(|(file, _)| !is_locked(file)) {
            fs::remove_file(file).ok();
        }
        let folder = data_dir.join(FOLDER);
        private::create_folder(&folder)?;
        // It is locked before it has its name, or another server could take it for one that has ended.
        let file = tempfile::NamedTempFile::new_in(&folder)?;
        file.as_file().lock()?;
        // Windows allows no colon in a name.
        Ok(file.persist(folder.join(format!("{}-{}", self.secret, self.address).replace(':', "_")))?)
    }

    pub async fn ask(&self, client: &Client) -> anyhow::Result<InForce> {
        let url = format!("http://{}{}", self.address, ROUTE.replace("{secret}", &self.secret)).parse()?;
        ask(client.own_request(Method::GET, &url), None).await
    }
}

pub async fn ask<T: DeserializeOwned>(request: ClientRequest, body: Option<Value>) -> anyhow::Result<T> {
    let request = request.timeout(PATIENCE).force_close();
    let sent = if let Some(body) = body { request.send_json(&body) } else { request.send() };
    let mut response = sent.await.map_err(|error| anyhow!("{error}"))?;
    ensure!(response.status().is_success(), "status {}", response.status());
    response.json().await.map_err(|error| anyhow!("{error}"))
}

fn listed(data_dir: &Path) -> impl Iterator<Item = (PathBuf, Peer)> {
    fs::read_dir(data_dir.join(FOLDER)).into_iter().flatten().flatten().filter_map(|entry| {
        let name = entry.file_name().into_string().ok()?.replace('_', ":");
        let (secret, address) = name.split_once('-')?;
        Some((entry.path(), Peer { address: address.parse().ok()?, secret: secret.to_owned() }))
    })
}

pub async fn answer(thread: web::Data<ServerThread>, own: web::Data<Peer>, secret: web::Path<String>) -> HttpResponse {
    if !bool::from(secret.as_bytes().ct_eq(own.secret.as_bytes())) {
        return HttpResponse::NotFound().body("there is no such server\n");
    }
    let modes = thread.service.settings().modes();
    HttpResponse::Ok().json(InForce { modes, refusal: thread.service.refusal() })
}

#[derive(Serialize, Deserialize)]
pub struct Progress {
    pub totals: Totals,
    /// When the server started. It knows nothing of earlier requests.
    pub since: Timestamp,
    /// The settings that the run asked about, and that the server has otherwise.
    pub differing: Vec<String>,
}

/// Tells a run what it has saved so far. It sends the settings that it was given, by key.
pub async fn progress(
    thread: web::Data<ServerThread>,
    secret: web::Path<String>,
    web::Json(chosen): web::Json<BTreeMap<String, Value>>,
) -> HttpResponse {
    let (service, loaded) = (&thread.service, thread.service.settings());
    let name = runs::name_of(&secret);
    if !runs::exists(&loaded.data_dir, &name) {
        return HttpResponse::NotFound().body("there is no such run\n");
    }
    service.shared.ledger.flush().await;
    service.runs.forget_ended(&loaded.data_dir);
    let totals = service.runs.totals(&name);
    let differing = loaded.differing(chosen);
    HttpResponse::Ok().json(Progress { totals, since: service.runs.since, differing })
}
