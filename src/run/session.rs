//! An agent that is ready to go through one proxy.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, ensure};
use awc::http::Method;
use awc::http::header::HeaderMap;
use serde_json::json;
use trommel_io::net::Client;
use url::Url;

use super::folder::Folder;
use super::{Arguments, COMPACTING, recognise};
use crate::agents::launch::Launch;
use crate::agents::start::Start;
use crate::agents::{self, Agent};
use crate::edit::change::{self, Change};
use crate::server::peers::{self, Progress};
use crate::server::running;
use crate::service::runs::{self, RunAddress};
use crate::settings::Loaded;
use crate::{address, files, private};

pub struct Session {
    pub launch: Launch,
    pub folder: Folder,
    /// Whether the agent's own settings lead to the running server.
    pub is_attached: bool,
}

impl Session {
    pub fn prepare(loaded: &Loaded, proxy: SocketAddr, arguments: &Arguments) -> anyhow::Result<Self> {
        let Agent { program, launch: redirect, compacts, .. } = recognise(&arguments.program);
        ensure!(
            *compacts || arguments.compact_at.is_none(),
            "{program} has no setting for the size at which it compacts, so --compact-at works only for {}",
            agents::list(COMPACTING, " and ")
        );
        let secret = private::secret();
        let folder = Folder::create(&loaded.data_dir, &runs::name_of(&secret))?;
        let (server, data_dir) = (running::accepting(&loaded.data_dir), loaded.data_dir.clone());
        let is_server = move |url: &Url| server.is_some_and(|server| address::is_at(url, server));
        let is_down = |url: &Url| address::is_trommel(url, None) && !address::is_listening(url);
        let is_run = move |url: &Url| RunAddress::at(&data_dir, url.path(), &HeaderMap::new()).is_some();
        let mut launch = Launch {
            start: Start {
                arguments: arguments.arguments.clone(),
                home: files::home()?,
                directory: std::env::current_dir().context("there is no working directory")?,
                compact_at: arguments.compact_at,
                ..Start::default()
            },
            proxy,
            name: runs::name_of(&secret),
            secret,
            folder: folder.path.clone(),
            is_trommel: Box::new(move |url| is_server(url) || is_run(url) || is_down(url)),
            upstreams: Vec::new(),
            environment: Vec::new(),
            notes: Vec::new(),
            written: Vec::new(),
            saves_to: Vec::new(),
            lacks_secret: None,
        };
        let redirected = redirect.map_or(Ok(()), |redirect| redirect(&mut launch));
        redirected.with_context(|| format!("cannot run {program} through trommel"))?;

        let access = &loaded.settings.access;
        match launch.lacks_secret {
            Some(why) => {
                ensure!(!access.protect_proxy || access.trust_loopback, "access.protect_proxy is on, and {why}")
            }
            None => private::write(&folder.path.join(runs::GUARDED), "")?,
        }
        let origins = Vec::from_iter(launch.upstreams.iter().map(|(_, origin)| origin));
        private::write(&folder.path.join(runs::UPSTREAMS), &json!(origins).to_string())?;
        Ok(Self { is_attached: launch.upstreams.iter().any(|(url, _)| is_server(url)), launch, folder })
    }

    pub async fn progress(&self, loaded: &Loaded) -> anyhow::Result<Progress> {
        let url = format!("http://{}/via/run-{}", self.launch.proxy, self.launch.secret).parse()?;
        peers::ask(Client::new(&loaded.network).own_request(Method::POST, &url), Some(json!(loaded.chosen_here())))
            .await
    }

    /// Takes the proxy out of the files that were written for the agent, for the jobs that outlive it.
    pub fn bypass(&self) -> anyhow::Result<()> {
        self.launch.written.iter().try_for_each(|file| self.restore_addresses(file))
    }

    fn restore_addresses(&self, file: &Path) -> anyhow::Result<()> {
        let restore = |text: &str| {
            // From the last, since `-1` is the start of `-10`.
            self.launch.upstreams.iter().enumerate().rev().fold(text.to_owned(), |text, (index, (url, _))| {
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
