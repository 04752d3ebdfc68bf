//! What has to change in an agent's settings for its requests to pass a proxy. `run` hands that over in arguments and
//! variables, and `attach` writes it into a file.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::anyhow;
use serde_json::{Value, json};
use trommel_io::net::BaseUrl;
use url::Url;

pub use crate::edit::undo::Setting;
use crate::files::{self, variable};

#[derive(Default)]
pub struct Redirect {
    pub routes: Vec<Route>,
    /// Settings that go with the routes.
    pub extras: Vec<Setting>,
    pub script: Option<Script>,
    /// What the user is told.
    pub notes: Vec<String>,
    /// The files that may set an address, the strongest first, and a variable with settings that outrank them.
    pub files: Vec<PathBuf>,
    pub inline: Option<&'static str>,
    /// The settings that can send a team's token with the routes' requests, each with the text that goes before it.
    pub token_places: Vec<(Vec<String>, String)>,
    /// Why there is no such setting, if there is none.
    pub lacks_token: Option<&'static str>,
}

/// A setting that says where requests go, and where they go now.
pub struct Route {
    pub key: Vec<String>,
    pub url: Url,
    /// The variable that the setting gives, which the agent hands on to the shells that it starts.
    pub variable: Option<&'static str>,
    /// `None` if the address stands in the agent's files.
    pub shell: Option<FromShell>,
}

/// A program that reroutes requests within the agent, and leaves every address in its settings as it is.
pub struct Script {
    /// Its `routes = {}` gets an address for each origin.
    pub template: &'static str,
    /// The origins that the user's settings name, and those of vendors that the user may never call.
    pub used: Vec<Url>,
    pub built_in: Vec<Url>,
    /// A team's, for its `token = ""`.
    pub token: Option<String>,
}

/// An address that the agent takes from the shell, or would if the shell gave one. Another shell may hold another
/// gateway's key, so an attachment, which outranks the shell, is for the keys that the agent has here.
pub struct FromShell {
    /// Whether this shell gives an address.
    pub is_set: bool,
    /// The headers that may hold the agent's keys, as far as the shell and its files tell.
    pub headers: Vec<(String, String)>,
    /// The vendor whose login the agent may send, by its name in `keys.toml`.
    pub login: Option<&'static str>,
    /// A setting that makes keys which cannot be known beforehand.
    pub helper: Option<&'static str>,
}

impl FromShell {
    pub fn new(is_set: bool, keys: impl IntoIterator<Item = Option<String>>) -> Self {
        let headers = keys.into_iter().flatten().map(|key| ("authorization".to_owned(), key)).collect();
        Self { is_set, headers, login: None, helper: None }
    }
}

impl Redirect {
    pub fn route(&mut self, key: &[&str], url: Url, variable: Option<&'static str>, shell: Option<FromShell>) {
        self.routes.push(Route { key: owned(key), url, variable, shell });
    }

    pub fn set(&mut self, key: &[&str], value: impl Into<Value>) {
        self.extras.push((owned(key), value.into()));
    }

    pub fn take_token_at(&mut self, key: &[&str], before: String) {
        self.token_places.push((owned(key), before));
    }

    /// The settings, with the address that `via` gives in the place of each upstream.
    pub fn settings(
        &self,
        mut via: impl FnMut(&Url, Option<&FromShell>) -> anyhow::Result<String>,
    ) -> anyhow::Result<Vec<Setting>> {
        let mut settings = Vec::new();
        for Route { key, url, shell, .. } in &self.routes {
            settings.push((key.clone(), via(url, shell.as_ref())?.into()));
        }
        if let Some(Script { template, used, built_in, token }) = &self.script {
            let route = |origin: &Url| Ok((origin.origin().ascii_serialization(), via(origin, None)?));
            let routes = used.iter().chain(built_in).map(route).collect::<anyhow::Result<BTreeMap<_, _>>>()?;
            let script =
                template.replace("token = \"\"", &format!("token = {}", json!(token.as_deref().unwrap_or_default())));
            settings.push((Vec::new(), script.replace("routes = {}", &format!("routes = {}", json!(routes))).into()));
        }
        Ok([settings, self.extras.clone()].concat())
    }

    /// The variable or the file in which an address is spelled out, for a message.
    pub fn source(&self, url: &Url) -> String {
        let holds = |text: &str| text.contains(url.as_str().trim_end_matches('/'));
        if let Some(name) = self.inline.filter(|name| variable(name).is_some_and(|inline| holds(&inline))) {
            return format!("the variable {name}");
        }
        let file = self.files.iter().find(|file| files::text(file).is_ok_and(|text| holds(&text)));
        let in_shell = || std::env::vars_os().find(|(_, value)| holds(&value.to_string_lossy()));
        (file.map(|file| file.display().to_string()))
            .or_else(|| in_shell().map(|(name, _)| format!("the variable {}", name.display())))
            .unwrap_or("its other settings".to_owned())
    }
}

/// An error names `source` and not the text, which may hold a password.
pub fn upstream(text: &str, source: &str) -> anyhow::Result<Url> {
    let BaseUrl(url) = text.trim().parse().map_err(|problem| anyhow!("{source}: {problem}"))?;
    Ok((url.origin().ascii_serialization() + path(&url)).parse()?)
}

/// The part of an address that stays with the agent, and so arrives unchanged.
pub fn path(url: &Url) -> &str {
    url.path().trim_end_matches('/')
}

fn owned(key: &[&str]) -> Vec<String> {
    key.iter().map(|name| (*name).to_owned()).collect()
}
