//! A harness that is ready to go through one proxy.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use awc::http::Method;
use awc::http::header::HeaderMap;
use serde_json::json;
use trommel_io::net::Client;
use url::Url;

use super::folder::Folder;
use super::launch::Launch;
use super::{Arguments, codex, recognise};
use crate::hosts::edit::change::{self, Change};
use crate::server::running;
use crate::server::runs::Progress;
use crate::service::runs::{self, RunAddress};
use crate::settings::Loaded;
use crate::{address, private};

/// A server answers once its ledger is written, which may wait for a busy store.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Session {
    pub launch: Launch,
    pub folder: Folder,
    pub proxy: SocketAddr,
    /// Whether the harness's own settings lead to the running server.
    pub is_attached: bool,
}

impl Session {
    pub fn prepare(loaded: &Loaded, proxy: SocketAddr, arguments: &Arguments) -> anyhow::Result<Self> {
        let (name, redirect) = recognise(&arguments.harness)?;
        let folder = Folder::create(&loaded.data_dir)?;
        let mut launch = Launch::new(proxy, &folder.secret, &folder.path, arguments.arguments.clone())?;
        launch.compact_at = arguments.compact_at;
        redirect(&mut launch).with_context(|| format!("cannot run {name} through trommel"))?;
        ensure!(
            launch.compact_at.is_none(),
            "{name} has no setting for the size at which it compacts, so --compact-at works only for claude and codex; \
             docs/run.md names the nearest setting of its own"
        );

        // A request that passed trommel twice would be counted twice.
        let server = running::accepting(&loaded.data_dir);
        let is_server = |url: &Url| server.is_some_and(|server| address::is_at(url, server));
        let is_down = |url: &Url| address::is_trommel(url, None) && !address::is_listening(url);
        let is_run = |url: &Url| RunAddress::at(&loaded.data_dir, url.path(), &HeaderMap::new()).is_some();
        let is_trommel = |url: &Url| is_server(url) || is_run(url) || is_down(url);
        let origin = |url: &Url| (!is_trommel(url)).then(|| url.origin().ascii_serialization());
        let mut origins = Vec::from_iter(launch.upstreams().iter().map(origin));
        let sends_secret = name != "codex" || codex::conceal(&mut launch, &folder, &mut origins[0])?;
        if sends_secret {
            private::write(&folder.path.join(runs::GUARDED), "")?;
        }
        let access = &loaded.settings.access;
        ensure!(
            sends_secret || !access.protect_proxy || access.trust_loopback,
            "access.protect_proxy is on, and Codex's built-in provider could take a token only where other accounts can \
             read it; name a provider under [model_providers] in its config.toml, as docs/run.md shows"
        );
        private::write(&folder.path.join(runs::UPSTREAMS), &json!(origins).to_string())?;
        Ok(Self { is_attached: launch.upstreams().iter().any(is_server), launch, folder, proxy })
    }

    pub async fn progress(&self, loaded: &Loaded) -> anyhow::Result<Progress> {
        let url = format!("http://{}/via/run-{}", self.proxy, self.folder.secret).parse()?;
        let request = Client::new(&loaded.network).own_request(Method::POST, &url).timeout(PATIENCE).force_close();
        let mut response = request.send_json(&loaded.chosen_here()).await.map_err(|error| anyhow!("{error}"))?;
        ensure!(response.status().is_success(), "status {}", response.status());
        response.json().await.map_err(|error| anyhow!("{error}"))
    }

    /// Takes the proxy out of Claude Code's settings file, for the jobs that outlive it.
    pub fn bypass(&self) -> anyhow::Result<()> {
        self.restore_addresses(&self.folder.path.join("settings.json"))
    }

    fn restore_addresses(&self, file: &Path) -> anyhow::Result<()> {
        let restore = |text: &str| {
            // From the last, since `-1` is the start of `-10`.
            self.launch.upstreams().iter().enumerate().rev().fold(text.to_owned(), |text, (index, url)| {
                text.replace(&self.launch.address(index), &url.origin().ascii_serialization())
            })
        };
        change::apply(&[Change::plan(file, |text| Ok(text.map(restore)))?])
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        for file in self.launch.saves_to.iter().filter(|file| file.is_file()) {
            if let Err(error) = self.restore_addresses(file) {
                super::say(&format!("this run's address may be left in your settings ({error:#})"));
            }
        }
    }
}
