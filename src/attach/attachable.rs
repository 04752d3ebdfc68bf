//! An agent that can be attached, and where its requests go now.

use std::path::{Path, PathBuf};

use anyhow::Context;
use url::Url;

use super::{Record, Server};
use crate::agents::redirect::Redirect;
use crate::agents::start::Start;
use crate::agents::{Agent, Attach, Loader};
use crate::edit::change::Change;
use crate::files::{self, variable};

pub struct Attachable {
    pub title: &'static str,
    pub program: &'static str,
    pub folder: PathBuf,
    pub how: &'static Attach,
    home: PathBuf,
}

impl Attachable {
    pub fn new(agent: &'static Agent, home: &Path) -> Option<Self> {
        let (folder, how) = ((agent.folder)(home), agent.attach.as_ref()?);
        Some(Self { title: agent.title, program: agent.program, folder, how, home: home.to_owned() })
    }

    pub fn within(&self, directory: &Path, substitute: Option<(PathBuf, String)>) -> anyhow::Result<Redirect> {
        let (home, directory) = (self.home.clone(), directory.to_owned());
        (self.how.redirect)(&Start {
            home,
            directory,
            substitute,
            trusts_project: true,
            is_lasting: true,
            ..Start::default()
        })
    }

    /// With the edits of `record` undone. A project's own upstream must not become that of every other.
    pub fn outside_projects(&self, record: Option<&Record>) -> anyhow::Result<Redirect> {
        let undone = |record: &Record| {
            let file = self.folder.join(&record.file);
            let text = record.undo(Some(&files::text(&file)?)).with_context(|| file.display().to_string())?;
            anyhow::Ok((file, text.unwrap_or_default()))
        };
        self.within(Path::new("/"), record.map(undone).transpose()?)
    }

    /// The address of the team's server to which it is attached.
    pub fn team(&self) -> Option<Url> {
        match Record::read(&self.folder).ok()??.server {
            Server::Team(url) => Some(url),
            Server::Local(_) => None,
        }
    }

    /// What has the agent load its script, or no longer.
    pub fn plan_loading(&self, is_loaded: bool) -> anyhow::Result<Option<Change>> {
        let plan =
            |loader: &Loader| Change::plan(&self.folder.join(loader.file), |text| (loader.edit)(text, is_loaded));
        self.how.loader.as_ref().map(plan).transpose()
    }

    pub fn advice_if_outdated(&self) -> Option<String> {
        let Self { title, program, .. } = self;
        Record::read(&self.folder).ok()??.is_outdated().then(|| {
            format!(
                "an earlier version attached {title}, so another gateway's key may reach its upstream; run \
                 `trommel attach {program}` again, in the shell in which you start it"
            )
        })
    }

    /// The problem, if a company's proxy would be asked for this machine's address, and so get the agent's key in clear.
    /// `run` sets `NO_PROXY` itself. In a file, that would hide the user's own.
    pub fn forward_proxy(&self, server: &Server) -> Option<String> {
        let server = server.local()?;
        let own = (self.how.variables)(&self.home);
        let get = |name: &str| {
            let names = [name.to_owned(), name.to_lowercase()];
            (names.iter().find_map(|name| files::string(&own[name])))
                .or_else(|| names.iter().find_map(|name| variable(name)))
        };
        let name = self.how.proxies.iter().find(|name| get(name).is_some())?;
        let (host, address) = (server.ip().to_string(), server.to_string());
        let is_exempt = get("NO_PROXY")
            .is_some_and(|hosts| hosts.split([',', ' ']).any(|own| ["*", &host, &address].contains(&own)));
        (!is_exempt)
            .then(|| format!("{name} is set, so requests for trommel would go to that proxy; add {host} to NO_PROXY"))
    }
}
