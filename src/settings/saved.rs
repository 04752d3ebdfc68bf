//! The settings that the admin page and `trommel mode` change, in the data directory's `saved.toml`.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;
use toml::Table;
use trommel_core::decision::{Decision, Mode, Modes};
use twox_hash::XxHash3_64;
use url::Url;

use super::layers::{QUOTES, Source, is_secret, useless};
use super::{DEFAULTS, Environment, Loaded, Settings, Sources};
use crate::private;

/// Addresses are left out: whoever could change one could have a stored key sent to it.
const EDITABLE: [&str; 9] = [
    "modes.",
    "admission.",
    "forgetting.",
    "tools.",
    "keep_warm.daily_dollars",
    "budget.",
    "experiment.",
    "judge.",
    "research.",
];
const FIXED: [&str; 4] = ["_url", ".model_dir", ".download", ".allow_hosts"];

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Saved {
    /// By dotted key.
    pub settings: Table,
    /// Modes by conversation and decision, which its owner may have set. Pings are paid from a cap that everyone
    /// shares, so a mode of keep-warm here can only lower the admin's.
    conversations: HashMap<String, HashMap<Decision, Mode>>,
    /// The admin's mode of keep-warm, by conversation.
    #[serde(skip_serializing_if = "HashMap::is_empty")]
    keep_warm: HashMap<String, Mode>,
}

/// Who sets a mode.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Setter {
    Admin,
    /// The person whose conversation it is.
    Owner,
}

/// The mode that does less.
fn lower(one: Mode, other: Mode) -> Mode {
    [Mode::Off, Mode::Observe].into_iter().find(|mode| [one, other].contains(mode)).unwrap_or(Mode::Active)
}

/// Differs when the file has been written.
pub type Stamp = Option<(SystemTime, u64)>;

pub fn file(data_dir: &Path) -> PathBuf {
    data_dir.join("saved.toml")
}

pub fn stamp(data_dir: &Path) -> Stamp {
    let metadata = file(data_dir).metadata().ok()?;
    Some((metadata.modified().ok()?, metadata.len()))
}

/// Processes take turns to write settings, for as long as they hold the result.
pub fn lock(data_dir: &Path) -> anyhow::Result<File> {
    let lock = private::lock_file(&data_dir.join("saved.lock"));
    let lock = lock.with_context(|| format!("cannot write to {}", data_dir.display()))?;
    lock.lock()?;
    Ok(lock)
}

impl Saved {
    pub fn read(data_dir: &Path) -> anyhow::Result<Self> {
        let file = file(data_dir);
        let table = super::read_table(&file, false)?.unwrap_or_default();
        let mut saved = Self::deserialize(table).map_err(|error| anyhow!("{}: {}", file.display(), error.message()))?;
        // A release may have saved such a value, and nobody could take it back on the admin page if it stopped the start.
        saved.settings.retain(|key, value| {
            let typed = value.as_str().map(|text| text.trim().parse().unwrap_or_else(|_| text.trim().into()));
            useless(key, typed.as_ref().unwrap_or(value)).is_none()
        });
        Ok(saved)
    }

    pub fn overrides(&self, modes: &Modes) -> HashMap<(String, Decision), Mode> {
        let mut all =
            HashMap::from_iter(self.keep_warm.iter().map(|(id, mode)| ((id.clone(), Decision::KeepWarm), *mode)));
        for (id, own) in &self.conversations {
            for (&decision, &mode) in own {
                let most = if decision == Decision::KeepWarm { self.most_pings(id, modes) } else { Mode::Active };
                all.insert((id.clone(), decision), lower(mode, most));
            }
        }
        all
    }

    /// The admin's mode of keep-warm for a conversation.
    fn most_pings(&self, conversation: &str, modes: &Modes) -> Mode {
        self.keep_warm.get(conversation).copied().unwrap_or(modes.of(Decision::KeepWarm))
    }
}

fn is_editable(key: &str) -> bool {
    EDITABLE.iter().any(|start| key.starts_with(start)) && !FIXED.iter().any(|end| key.ends_with(end))
}

/// The built-in file up to a setting's own line.
fn before(key: &str) -> &'static str {
    let (section, name) = key.split_once('.').unwrap_or(("", key));
    let start = DEFAULTS.find(&format!("\n[{section}]")).unwrap_or(0);
    // An upstream of the user's own has no line.
    &DEFAULTS[..start + DEFAULTS[start..].find(&format!("\n{name} = ")).unwrap_or(0)]
}

/// The comment right above a setting in the built-in file.
fn help(key: &str) -> String {
    let mut comment: Vec<_> = before(key).lines().rev().map_while(|line| line.strip_prefix("# ")).collect();
    comment.reverse();
    comment.join(" ")
}

impl Loaded {
    /// Every setting with its source, in the order of the built-in file. A key's value is never shown.
    pub fn describe(&self) -> serde_json::Value {
        let describe = |(key, (value, source)): (&String, &(toml::Value, Source))| {
            json!({
                "key": key,
                "value": (!is_secret(key)).then_some(value),
                "help": help(key),
                "secret": is_secret(key),
                "is_set": value.as_str() != Some(""),
                "source": source.to_string(),
                "saved": self.is_saved(key),
                "editable": is_editable(key) && !source.outranks_saved(),
            })
        };
        let mut all: Vec<_> = self.layers.0.iter().collect();
        all.sort_by_cached_key(|(key, _)| before(key).len());
        all.into_iter().map(describe).collect()
    }

    /// The mode of each decision and of `default`, with the place where it was set.
    pub fn modes(&self) -> BTreeMap<String, (Mode, String)> {
        let named = |name: &str| {
            let (value, source) = &self.layers.0[&format!("modes.{name}")];
            Some((Mode::deserialize(value.clone()).ok()?, source.to_string()))
        };
        let names = Decision::WITH_MODES.map(|decision| (decision.id(), decision.setting()));
        let names = names.into_iter().chain([("default", "default")]);
        names.filter_map(|(id, name)| Some((id.to_owned(), named(name).or_else(|| named("default"))?))).collect()
    }

    /// How to be rid of a variable or a flag that overrides what is saved.
    fn how_to_unset(&self, source: &Source) -> &'static str {
        let is_kept = |name: &String| Environment::of_service(&self.data_dir).is_ok_and(|kept| kept.contains_key(name));
        match source {
            Source::Variable(name) if is_kept(name) => {
                "the service keeps that variable, so run `trommel service install` in a shell without it"
            }
            _ => "change it there",
        }
    }

    fn is_saved(&self, key: &str) -> bool {
        self.saved_keys.iter().any(|saved| saved == key)
    }

    /// Saves values as typed. `None` goes back to the settings file's value or the default.
    pub fn save(&self, mut changes: Vec<(String, Option<String>)>) -> anyhow::Result<()> {
        let mut trial = self.layers.clone();
        for (key, typed) in &mut changes {
            let key = key.as_str();
            let Some((_, source)) = self.layers.0.get(key).filter(|_| is_editable(key)) else {
                bail!("{key:?} is not a setting that can be changed here");
            };
            let is_removal = typed.is_none() && self.is_saved(key);
            ensure!(is_removal || !source.outranks_saved(), "{key} is set by {source}; {}", self.how_to_unset(source));
            if let Some(text) = typed {
                // People copy the quotation marks that a file needs.
                let bare = text.trim().trim_matches(QUOTES).to_owned();
                ensure!(!is_secret(key) || text.is_empty() || !bare.trim().is_empty(), "{key} cannot be blank");
                *text = bare;
                // It stands in no file yet, so an error names none.
                trial.set_text(key, text, Source::Default)?;
            }
        }
        Settings::resolve(&trial)?;
        self.sources.change(&self.data_dir, |saved| {
            for (key, value) in changes {
                saved.settings.remove(&key);
                saved.settings.extend(value.map(|value| (key, value.into())));
            }
        })
    }

    /// The NAME under which /via/NAME leads to `origin`. A new one is saved, so a running server has it at once.
    pub fn register_upstream(&self, origin: &Url) -> anyhow::Result<String> {
        let address = origin.origin().ascii_serialization();
        let host = origin.host_str().unwrap_or_default().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        // No name may ever lead to two places. The hash tells ports and schemes apart, and a name such as `anthropic`
        // will not do, since the server's settings may give it another address than this command's.
        let name = format!("{host}-{:08x}", XxHash3_64::oneshot(address.as_bytes()) as u32);
        if !self.settings.upstreams.contains_key(&name) {
            let add = |saved: &mut Saved| drop(saved.settings.insert(format!("upstreams.{name}"), address.into()));
            self.sources.change(&self.data_dir, add)?;
        }
        Ok(name)
    }

    /// Sets a decision's mode, everywhere or for one conversation. `None` undoes that.
    pub fn set_mode(
        &self,
        decision: Decision,
        mode: Option<Mode>,
        conversation: Option<&str>,
        setter: Setter,
    ) -> anyhow::Result<()> {
        let Some(id) = conversation else {
            return self.save(vec![(format!("modes.{}", decision.setting()), mode.map(|mode| mode.to_string()))]);
        };
        if let (Decision::KeepWarm, Setter::Owner, Some(mode)) = (decision, setter, mode) {
            let most = Saved::read(&self.data_dir)?.most_pings(id, &self.policy.modes);
            ensure!(
                lower(mode, most) == mode,
                "the admin has set {decision} to {most}, and only the admin can raise it"
            );
        }
        self.sources.change(&self.data_dir, |saved| {
            let modes = saved.conversations.entry(id.to_owned()).or_default();
            modes.remove(&decision);
            if (decision, setter) == (Decision::KeepWarm, Setter::Admin) {
                saved.keep_warm.remove(id);
                saved.keep_warm.extend(mode.map(|mode| (id.to_owned(), mode)));
            } else {
                modes.extend(mode.map(|mode| (decision, mode)));
            }
            saved.conversations.retain(|_, modes| !modes.is_empty());
        })
    }
}

impl Sources {
    /// Edits the file under a lock. It is replaced whole, and only if the settings still load with it.
    fn change(&self, data_dir: &Path, edit: impl FnOnce(&mut Saved)) -> anyhow::Result<()> {
        let _turn = lock(data_dir)?;
        let mut saved = Saved::read(data_dir)?;
        edit(&mut saved);
        self.assemble(self.given(data_dir)?, &saved, None, None)?;
        private::write(&file(data_dir), &toml::to_string(&saved)?)
    }
}
