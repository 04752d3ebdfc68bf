//! How an agent is to be started: its arguments, its variables, and the upstreams that the proxy needs for it.

use std::ffi::{OsStr, OsString};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use url::Url;

use super::redirect::{Redirect, Setting, path};
use super::start::Start;
use crate::files::variable;

pub struct Launch {
    pub start: Start,
    pub proxy: SocketAddr,
    /// The run's secret, which stands in its addresses, and its name, which anyone may see.
    pub secret: String,
    pub name: String,
    /// It takes the files that are written for this run.
    pub folder: PathBuf,
    /// Whether an address leads to a trommel already. A request that passed two would be counted twice.
    pub is_trommel: Box<dyn Fn(&Url) -> bool>,
    /// The first URL of each origin that the agent is to reach, and where the proxy sends its requests if not to itself.
    pub upstreams: Vec<(Url, Option<String>)>,
    pub environment: Vec<(String, OsString)>,
    /// What the user is told before the agent starts.
    pub notes: Vec<String>,
    pub written: Vec<PathBuf>,
    /// Files in which the agent may save a run's address, which is of no use after the run.
    pub saves_to: Vec<PathBuf>,
    /// Why its requests will lack the run's secret, if they will.
    pub lacks_secret: Option<&'static str>,
}

impl Launch {
    /// The address that leads to `url` through the proxy.
    pub fn via(&mut self, url: &Url) -> String {
        let index = self.index(url);
        self.address(index) + path(url)
    }

    /// Like `via`, for an upstream that the user did not name. It gets no key that could be another's.
    pub fn via_guess(&mut self, url: &Url) -> String {
        let index = self.index(url);
        format!("{}~{}{}", self.address(index), crate::address::GUESS, path(url))
    }

    /// Like `via`, for an address that any account can read. It holds the run's name and not its secret, and the proxy
    /// keeps a path that is not `plain`, since a gateway's may hold a key.
    pub fn via_in_public(&mut self, url: &Url, plain: &[&str]) -> String {
        let (index, mut path) = (self.index(url), path(url));
        if let Some(upstream) = self.upstreams[index].1.as_mut().filter(|_| !plain.contains(&path)) {
            upstream.push_str(std::mem::take(&mut path));
        }
        self.address(index).replace(&self.secret, &self.name) + path
    }

    fn index(&mut self, url: &Url) -> usize {
        self.upstreams.iter().position(|(known, _)| known.origin() == url.origin()).unwrap_or_else(|| {
            self.upstreams.push((url.clone(), (!(self.is_trommel)(url)).then(|| url.origin().ascii_serialization())));
            self.upstreams.len() - 1
        })
    }

    /// The address that stands for one of the upstreams.
    pub fn address(&self, index: usize) -> String {
        format!("http://{}/via/run-{}-{index}", self.proxy, self.secret)
    }

    /// A redirect's settings, with this run's addresses.
    pub fn follow(&mut self, mut redirect: Redirect) -> anyhow::Result<Vec<Setting>> {
        self.notes.append(&mut redirect.notes);
        redirect.settings(|url, _| Ok(self.via(url)))
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.environment.push((name.to_owned(), value.into()));
    }

    /// Removes an option from the arguments, and gives its last value.
    pub fn take_option(&mut self, names: &[&str]) -> Option<String> {
        let mut last = None;
        while let Some((range, value)) = self.start.uses(names).pop() {
            self.start.arguments.drain(range);
            last.get_or_insert(value);
        }
        last
    }

    pub fn insert(&mut self, at: usize, option: &str, value: impl Into<OsString>) {
        self.start.arguments.splice(at..at, [option.into(), value.into()]);
    }

    /// Writes a file that only the user can read, and that goes when the run ends.
    pub fn write(&mut self, name: &str, text: &str) -> anyhow::Result<PathBuf> {
        let path = self.folder.join(name);
        crate::private::write(&path, text)?;
        self.written.push(path.clone());
        Ok(path)
    }

    pub fn command(&self, program: &OsStr) -> Command {
        let mut command = bare(program);
        command.args(&self.start.arguments).envs(self.environment.iter().cloned());
        // A company's proxy cannot reach this machine's loopback. Programs differ in which spelling they read.
        for (name, other) in [("NO_PROXY", "no_proxy"), ("no_proxy", "NO_PROXY")] {
            let hosts = match variable(name).or_else(|| variable(other)) {
                Some(all) if all == "*" => all,
                Some(own) => format!("{own},{}", self.proxy.ip()),
                None => self.proxy.ip().to_string(),
            };
            command.env(name, hosts);
        }
        command
    }
}

pub fn bare(program: &OsStr) -> Command {
    // Windows itself looks only for an .exe, and npm installs an agent as a .cmd.
    #[cfg(windows)]
    let program = which::which(program).unwrap_or_else(|_| program.into());
    Command::new(program)
}
