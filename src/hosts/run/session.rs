//! A harness that is ready to go through one proxy.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use awc::http::Method;
use serde_json::json;
use trommel_io::net::Client;
use url::Url;

use super::folder::Folder;
use super::launch::Launch;
use super::{Arguments, recognise};
use crate::hosts::files;
use crate::server::running;
use crate::server::runs::{self, Leg, Standing};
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
        let mut launch = Launch::new(proxy, &folder.name, &folder.path, arguments.arguments.clone())?;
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
        let is_trommel = |url: &Url| is_server(url) || Leg::at(&loaded.data_dir, url.path()).is_some() || is_down(url);
        let origin = |url: &Url| (!is_trommel(url)).then(|| url.origin().ascii_serialization());
        let origins = Vec::from_iter(launch.upstreams().iter().map(origin));
        private::write(&folder.path.join(runs::UPSTREAMS), &json!(origins).to_string())?;
        Ok(Self { is_attached: launch.upstreams().iter().any(is_server), launch, folder, proxy })
    }

    pub async fn standing(&self, loaded: &Loaded) -> anyhow::Result<Standing> {
        let url = format!("http://{}/via/run-{}", self.proxy, self.folder.name).parse()?;
        let request = Client::new(&loaded.network).own_request(Method::POST, &url).timeout(PATIENCE).force_close();
        let mut response = request.send_json(&loaded.chosen_here()).await.map_err(|error| anyhow!("{error}"))?;
        ensure!(response.status().is_success(), "status {}", response.status());
        response.json().await.map_err(|error| anyhow!("{error}"))
    }

    /// Takes the proxy out of Claude Code's settings file, for the jobs that outlive it.
    pub fn bypass(&self) -> anyhow::Result<()> {
        let file = self.folder.path.join("settings.json");
        let mut text = files::text(&file)?;
        // From the last, since `-1` is the start of `-10`.
        for (index, url) in self.launch.upstreams().iter().enumerate().rev() {
            text = text.replace(&self.launch.address(index), &url.origin().ascii_serialization());
        }
        private::write(&file, &text)
    }
}
