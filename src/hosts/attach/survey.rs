//! What a run would tell a harness, in the form of that harness's lasting settings. Nothing is started.

use std::path::{Path, PathBuf};

use anyhow::Context;
use serde_json::Value;
use url::Url;

use super::{Harness, Record};
use crate::hosts::files::{self, variable};
use crate::hosts::folders;
use crate::hosts::run::launch::{FromShell, Launch};
use crate::hosts::run::{opencode, recognise};

/// Stands for the proxy until the real one is filled in. No server has this port.
const NOWHERE: &str = "127.0.0.1:0";

/// A key, from the outermost table inwards, and its value. The empty key stands for a whole file.
pub type Setting = (Vec<String>, Value);

/// Where a harness sends its requests, and the key that decides it.
pub struct Address {
    pub key: Vec<String>,
    pub url: Url,
}

pub struct Survey {
    pub notes: Vec<String>,
    from_shell: Vec<FromShell>,
    settings: Vec<Setting>,
    /// Each upstream's origin, after the address that stands for it in `settings`.
    origins: Vec<(String, Url)>,
    /// The files that may set an address, the strongest first.
    files: Vec<PathBuf>,
}

impl Survey {
    /// A project's own upstream must not become that of every other.
    pub fn outside_projects(harness: Harness) -> anyhow::Result<Self> {
        Self::within(harness, Path::new("/"))
    }

    /// Outside projects, and with the edits of `record` undone.
    pub fn unattached(harness: Harness, record: Option<&Record>) -> anyhow::Result<Self> {
        let undone = |record: &Record| {
            let file = harness.folder(&folders::home()?).join(&record.file);
            let text = record.undo(Some(&files::text(&file)?)).with_context(|| file.display().to_string())?;
            anyhow::Ok((file, text.unwrap_or_default()))
        };
        Self::new(harness, Path::new("/"), record.map(undone).transpose()?)
    }

    pub fn within(harness: Harness, directory: &Path) -> anyhow::Result<Self> {
        Self::new(harness, directory, None)
    }

    fn new(harness: Harness, directory: &Path, substitute: Option<(PathBuf, String)>) -> anyhow::Result<Self> {
        // With this flag Claude Code heeds a project without asking whether it is trusted.
        let arguments = Vec::from_iter((harness == Harness::Claude).then(|| "--print".into()));
        let scratch = tempfile::tempdir().context("cannot create a temporary folder")?;
        let mut launch = Launch::new(NOWHERE.parse()?, "survey", scratch.path(), arguments)?;
        (launch.directory, launch.substitute) = (directory.to_owned(), substitute);
        recognise(harness.name().as_ref())?.1(&mut launch)?;

        let written = |option| files::text(launch.option(&[option]).context("no file was written")?.as_ref());
        let folder = harness.folder(&launch.home);
        let (mut settings, mut files) = (Vec::new(), Vec::new());
        match harness {
            Harness::Claude => {
                flatten(Vec::new(), files::parse_json(&written("--settings")?)?, &mut settings);
                files.extend(["settings.local.json", "settings.json"].map(|name| directory.join(".claude").join(name)));
                files.push(folder.join("settings.json"));
            }
            Harness::Codex => {
                for (_, line) in launch.uses(&["-c"]) {
                    let (key, value) = line.split_once('=').context("an override has no value")?;
                    let value = serde_json::to_value(value.parse::<toml::Value>()?)?;
                    settings.push((key.split('.').map(str::to_owned).collect(), value));
                }
                let profile = files::string(&files::toml(&folder.join("config.toml"))?["profile"]);
                files.extend(profile.map(|name| folder.join(format!("{name}.config.toml"))));
                files.push(folder.join("config.toml"));
            }
            Harness::Opencode => {
                let command = launch.command("".as_ref());
                let inline = command.get_envs().find_map(|(name, value)| value.filter(|_| name == opencode::INLINE));
                flatten(Vec::new(), files::parse_json(&inline.unwrap_or_default().to_string_lossy())?, &mut settings);
                // The rest is the user's own inline configuration.
                settings.retain(|(_, value)| value.as_str().is_some_and(|text| text.contains(NOWHERE)));
                files.extend(opencode::paths(&launch).into_iter().rev());
            }
            Harness::Pi => settings.push((Vec::new(), written("--extension")?.into())),
        }

        let origin = |(index, url): (usize, &Url)| Ok((launch.address(index), url.join("/")?));
        let mut origins = launch.upstreams().iter().enumerate().map(origin).collect::<anyhow::Result<Vec<_>>>()?;
        // One name may be the start of another.
        origins.sort_by_key(|(stand_in, _)| std::cmp::Reverse(stand_in.len()));
        Ok(Self { notes: launch.notes, from_shell: launch.from_shell, settings, origins, files })
    }

    /// The settings that send each origin's requests to the address that `route` gives for it.
    pub fn settings(
        &self,
        route: impl Fn(&Url, Option<&FromShell>) -> anyhow::Result<String>,
    ) -> anyhow::Result<Vec<Setting>> {
        let mut settings = self.settings.clone();
        for (key, value) in &mut settings {
            let Value::String(text) = value else { continue };
            for (stand_in, origin) in &self.origins {
                if text.contains(stand_in) {
                    *text = text.replace(stand_in, &route(origin, self.shell_for(key))?);
                }
            }
        }
        Ok(settings)
    }

    /// `None` if the address at `key` stands in the harness's files.
    pub fn shell_for(&self, key: &[String]) -> Option<&FromShell> {
        self.from_shell.iter().find(|shell| shell.key == key)
    }

    /// Where the harness points now. pi has no such key, as its extension leaves every address as it is.
    pub fn addresses(&self) -> Vec<Address> {
        let address = |(key, value): &Setting| {
            let text = value.as_str()?;
            let (origin, path) =
                self.origins.iter().find_map(|(stand_in, origin)| Some((origin, text.strip_prefix(stand_in)?)))?;
            let url = format!("{}{path}", origin.origin().ascii_serialization()).parse().ok()?;
            Some(Address { key: key.clone(), url })
        };
        self.settings.iter().filter_map(address).collect()
    }

    pub fn origins(&self) -> impl Iterator<Item = &Url> {
        self.origins.iter().map(|(_, origin)| origin)
    }

    /// The variable or the file in which an address is spelled out, for a message.
    pub fn source(&self, url: &Url) -> String {
        let holds = |text: &str| text.contains(url.as_str().trim_end_matches('/'));
        if variable(opencode::INLINE).is_some_and(|inline| holds(&inline)) {
            return format!("the variable {}", opencode::INLINE);
        }
        let file = self.files.iter().find(|file| files::text(file).is_ok_and(|text| holds(&text)));
        let in_shell = || std::env::vars_os().find(|(_, value)| holds(&value.to_string_lossy()));
        (file.map(|file| file.display().to_string()))
            .or_else(|| in_shell().map(|(name, _)| format!("the variable {}", name.display())))
            .unwrap_or("its other settings".to_owned())
    }
}

fn flatten(key: Vec<String>, value: Value, settings: &mut Vec<Setting>) {
    let Value::Object(table) = value else { return settings.push((key, value)) };
    for (name, value) in table {
        flatten([&key[..], &[name]].concat(), value, settings);
    }
}
