//! How a harness is to be started: its arguments, its variables, and the upstreams that the proxy needs for it.

use std::ffi::{OsStr, OsString};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, anyhow};
use serde_json::Value;
use trommel_io::net::BaseUrl;
use url::Url;

use crate::hosts::files::{self, variable};
use crate::hosts::folders;

/// An address that the harness takes from the shell, or would if the shell gave one. Another shell may hold another
/// gateway's key, so an attachment, which outranks the shell, is for the keys that the harness has here.
#[derive(Clone)]
pub struct FromShell {
    /// The setting that takes the variable's place, from the outermost table inwards.
    pub key: Vec<String>,
    /// Whether this shell gives an address.
    pub is_set: bool,
    /// The headers that may hold the harness's keys, as far as the shell and its files tell.
    pub headers: Vec<(String, String)>,
    /// The vendor whose login the harness may send, by its name in `keys.toml`.
    pub login: Option<&'static str>,
    /// A setting that makes keys which cannot be known beforehand.
    pub helper: Option<&'static str>,
}

impl FromShell {
    pub fn new(key: &[&str], is_set: bool, keys: impl IntoIterator<Item = Option<String>>) -> Self {
        let headers = keys.into_iter().flatten().map(|key| ("authorization".to_owned(), key)).collect();
        Self { key: key.iter().map(|name| (*name).to_owned()).collect(), is_set, headers, login: None, helper: None }
    }
}

pub struct Launch {
    pub arguments: Vec<OsString>,
    /// What the user is told before the harness starts.
    pub notes: Vec<String>,
    /// In tokens. A harness that has a setting for this takes it from here.
    pub compact_at: Option<u64>,
    pub home: PathBuf,
    pub directory: PathBuf,
    /// Files in which the harness may save a run's address, which is of no use after the run.
    pub saves_to: Vec<PathBuf>,
    /// A file of the harness's, and the text to read in its place.
    pub substitute: Option<(PathBuf, String)>,
    pub from_shell: Vec<FromShell>,
    proxy: SocketAddr,
    secret: String,
    upstreams: Vec<Url>,
    environment: Vec<(&'static str, OsString)>,
    folder: PathBuf,
}

impl Launch {
    /// `secret` stands in its addresses, and `folder` takes the files that it writes.
    pub fn new(proxy: SocketAddr, secret: &str, folder: &Path, arguments: Vec<OsString>) -> anyhow::Result<Self> {
        Ok(Self {
            arguments,
            notes: Vec::new(),
            compact_at: None,
            home: folders::home()?,
            directory: std::env::current_dir().context("there is no working directory")?,
            proxy,
            saves_to: Vec::new(),
            substitute: None,
            from_shell: Vec::new(),
            secret: secret.to_owned(),
            upstreams: Vec::new(),
            environment: Vec::new(),
            folder: folder.to_owned(),
        })
    }

    /// The address that leads to `url` through the proxy. The path stays with the harness, so it arrives unchanged.
    /// An error names `source` and not the URL, which may hold a password.
    pub fn via(&mut self, url: &str, source: &str) -> anyhow::Result<String> {
        let BaseUrl(url) = url.trim().parse().map_err(|problem| anyhow!("{source}: {problem}"))?;
        let index = self.upstreams.iter().position(|known| known.origin() == url.origin()).unwrap_or_else(|| {
            self.upstreams.push(url.clone());
            self.upstreams.len() - 1
        });
        Ok(self.address(index) + url.path().trim_end_matches('/'))
    }

    /// The first URL of each origin that the harness is to reach.
    pub fn upstreams(&self) -> &[Url] {
        &self.upstreams
    }

    /// The address that stands for one of those origins.
    pub fn address(&self, index: usize) -> String {
        format!("http://{}/via/run-{}-{index}", self.proxy, self.secret)
    }

    /// A file of the harness's settings, in JSON or TOML.
    pub fn read(&self, path: &Path) -> anyhow::Result<Value> {
        let text = match &self.substitute {
            Some((file, text)) if file == path => text.clone(),
            _ => files::text(path)?,
        };
        let is_toml = path.extension().is_some_and(|extension| extension == "toml");
        let parse = if is_toml { files::parse_toml } else { files::parse_json };
        parse(&text).with_context(|| path.display().to_string())
    }

    pub fn set(&mut self, name: &'static str, value: impl Into<OsString>) {
        self.environment.push((name, value.into()));
    }

    pub fn clear_variables(&mut self) {
        self.environment.clear();
    }

    /// The folder that a variable names, or else `default` in the home folder.
    pub fn folder(&self, name: &str, default: &str) -> PathBuf {
        variable(name).map_or_else(|| self.home.join(default), PathBuf::from)
    }

    /// The harness's arguments, up to a `--`.
    pub fn options(&self) -> impl Iterator<Item = &str> {
        self.arguments.iter().map(|argument| argument.to_str().unwrap_or_default()).take_while(|text| *text != "--")
    }

    /// Each use of an option: the arguments that it takes up, and its value.
    pub fn uses(&self, names: &[&str]) -> Vec<(std::ops::Range<usize>, String)> {
        let options: Vec<_> = self.options().collect();
        let read = |at: usize, name: &str| match options[at].strip_prefix(name)? {
            "" => Some((at..at + 2, (*options.get(at + 1)?).to_owned())),
            rest => Some((at..at + 1, rest.strip_prefix('=').or((name.len() == 2).then_some(rest))?.to_owned())),
        };
        (0..options.len()).filter_map(|at| names.iter().find_map(|name| read(at, name))).collect()
    }

    pub fn option(&self, names: &[&str]) -> Option<String> {
        self.uses(names).pop().map(|(_, value)| value)
    }

    /// Removes an option from the arguments, and gives its last value.
    pub fn take_option(&mut self, names: &[&str]) -> Option<String> {
        let mut last = None;
        while let Some((range, value)) = self.uses(names).pop() {
            self.arguments.drain(range);
            last.get_or_insert(value);
        }
        last
    }

    pub fn insert(&mut self, at: usize, option: &str, value: impl Into<OsString>) {
        self.arguments.splice(at..at, [option.into(), value.into()]);
    }

    /// Writes a file that only the user can read, and that goes when the run ends.
    pub fn write(&self, name: &str, text: &str) -> anyhow::Result<PathBuf> {
        let path = self.folder.join(name);
        crate::private::write(&path, text)?;
        Ok(path)
    }

    pub fn command(&self, program: &OsStr) -> Command {
        let mut command = bare(program);
        command.args(&self.arguments).envs(self.environment.iter().cloned());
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
    // Windows itself looks only for an .exe, and npm installs a harness as a .cmd.
    #[cfg(windows)]
    let program = which::which(program).unwrap_or_else(|_| program.into());
    Command::new(program)
}
