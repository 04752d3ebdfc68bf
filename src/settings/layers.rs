//! Lays the sources of settings over each other, and remembers where each value came from.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;

use anyhow::{anyhow, bail};
use toml::{Table, Value};
use trommel_core::secret::Secret;

use super::DEFAULTS;

/// The one table whose keys are the user's to choose.
const OPEN_TABLE: &str = "upstreams";
/// Settings that take one of a few words, in any letter case.
const WORDS: [&str; 6] = ["modes.", "budget.action", "research.provider", "forgetting.objective", "log.", "judge.type"];

pub const QUOTES: [char; 7] = ['"', '\'', '`', '“', '”', '‘', '’'];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Default,
    File(PathBuf),
    Saved,
    Variable(String),
    Flag(&'static str),
}

impl Source {
    pub fn outranks_saved(&self) -> bool {
        matches!(self, Self::Variable(_) | Self::Flag(_))
    }
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => formatter.write_str("the default"),
            Self::File(path) => path.display().fmt(formatter),
            Self::Saved => formatter.write_str("saved.toml"),
            Self::Variable(name) => formatter.write_str(name),
            Self::Flag(name) => write!(formatter, "--{name}"),
        }
    }
}

/// Every setting's value, by dotted key.
#[derive(Clone)]
pub struct Layers(pub BTreeMap<String, (Value, Source)>);

impl Layers {
    pub fn new(defaults: &str) -> Self {
        let table = defaults.parse().expect("the built-in settings are valid");
        Self(flatten(table).into_iter().map(|(key, value)| (key, (value, Source::Default))).collect())
    }

    pub fn merge(&mut self, table: Table, source: &Source) -> anyhow::Result<()> {
        flatten(table).into_iter().try_for_each(|(key, value)| match value {
            Value::String(text) => self.set_text(&key, &text, source.clone()),
            value => self.set(&key, value, source.clone()),
        })
    }

    /// Sets a value that was typed as text, and reads it as the kind of value that the setting has.
    pub fn set_text(&mut self, key: &str, text: &str, source: Source) -> anyhow::Result<()> {
        let text = text.trim();
        let value = match self.0.get(key).map(|(value, _)| value) {
            None | Some(Value::String(_)) if WORDS.iter().any(|start| key.starts_with(start)) => {
                text.to_lowercase().into()
            }
            None | Some(Value::String(_)) => text.into(),
            Some(Value::Array(_)) if text.parse::<Value>().ok().is_none_or(|value| !value.is_array()) => {
                items(text).into()
            }
            Some(_) => text.parse().or_else(|_| text.to_lowercase().parse()).unwrap_or_else(|_| text.into()),
        };
        self.set(key, value, source)
    }

    fn set(&mut self, key: &str, value: Value, source: Source) -> anyhow::Result<()> {
        let section = key.rsplit_once('.').map_or("", |(section, _)| section);
        if !self.0.contains_key(key) && section != OPEN_TABLE {
            let in_section = |known: &&str| known.rsplit_once('.').map_or("", |(own, _)| own) == section;
            let neighbours: Vec<_> = self.0.keys().map(String::as_str).filter(in_section).collect();
            let hint = if neighbours.is_empty() {
                "`trommel settings` lists them".to_owned()
            } else {
                format!("there are {}", neighbours.join(", "))
            };
            bail!("{source}: no setting is called {key:?}; {hint}");
        }
        self.0.insert(key.to_owned(), (value, source));
        Ok(())
    }

    /// Adds to a message where each setting that it names has got its value, unless that is the default.
    pub fn with_sources(&self, message: &str) -> String {
        let words = message.split(|letter: char| !letter.is_alphanumeric() && !"._".contains(letter));
        let named: BTreeSet<_> = words.filter(|word| word.contains('.')).collect();
        let set = self.0.iter().filter(|(key, (_, source))| named.contains(key.as_str()) && *source != Source::Default);
        set.fold(message.to_owned(), |message, (key, (_, source))| format!("{message} ({key} comes from {source})"))
    }

    pub fn secrets(&self) -> impl Iterator<Item = Secret> {
        self.0.iter().filter(|(key, _)| is_secret(key)).filter_map(|(_, (value, _))| value.as_str().map(Secret::new))
    }

    pub fn resolve<T: serde::de::DeserializeOwned>(&self) -> anyhow::Result<T> {
        let mut root = Table::new();
        for (key, (value, source)) in &self.0 {
            if let Some(why) = useless(key, value) {
                return Err(bad_value(key, source, why));
            }
            match key.split_once('.') {
                Some((section, name)) => {
                    let section = root.entry(section).or_insert_with(|| Table::new().into());
                    section.as_table_mut().and_then(|section| section.insert(name.to_owned(), value.clone()))
                }
                None => root.insert(key.clone(), value.clone()),
            };
        }
        serde_path_to_error::deserialize(Value::Table(root)).map_err(|error| {
            let path = error.path().to_string();
            let key = path.split('[').next().unwrap_or_default();
            let Some((value, source)) = self.0.get(key) else { return anyhow!("{key}: {}", error.inner().message()) };
            let why = match (Self::new(DEFAULTS).0.get(key).map(|(default, _)| default), value) {
                (Some(Value::Integer(_)), Value::Integer(1..)) => "the number is too large",
                (Some(Value::Integer(_)), _) => "expected a whole number from 0 up, in at most 18 digits",
                (Some(Value::Float(_)), _) => "expected a number, such as 0.5",
                (Some(Value::Boolean(_)), _) => "expected true or false",
                (Some(Value::Array(_)), Value::Array(items)) if items.iter().all(Value::is_str) => {
                    error.inner().message()
                }
                (Some(Value::Array(_)), _) => "expected a list, such as [\"a\", \"b\"]",
                (_, Value::String(_)) if !is_secret(key) => error.inner().message(),
                _ => "expected text in quotes",
            };
            bad_value(key, source, why)
        })
    }
}

fn bad_value(key: &str, source: &Source, why: &str) -> anyhow::Error {
    let place = if *source == Source::Default { String::new() } else { format!("{source}: ") };
    anyhow!("{place}{key} has a bad value: {why}")
}

/// What is wrong with a value that would make a part of trommel fail every time.
pub fn useless(key: &str, value: &Value) -> Option<&'static str> {
    match (key, value) {
        ("judge.deadline_ms" | "research.judge_deadline_ms" | "research.fetch_seconds", Value::Integer(0)) => {
            Some("expected at least 1, since nothing can answer in no time")
        }
        ("judge.model", Value::String(name)) if name.is_empty() => Some("expected a model's name, such as jev-latest"),
        _ => None,
    }
}

/// The names in a list, however a person parts and quotes them.
fn items(text: &str) -> Vec<&str> {
    // The brackets of an IPv6 address are its own.
    let text = if text.contains(':') { text } else { text.trim_matches(['[', ']']) };
    let parts = text.split(|letter: char| letter.is_whitespace() || ",;，".contains(letter));
    parts.map(|item| item.trim_matches(QUOTES)).filter(|item| !item.is_empty()).collect()
}

/// Whether a setting's value must never be shown.
pub fn is_secret(key: &str) -> bool {
    key.ends_with("_key") || key.ends_with("_token") || ["store.url", "network.https_proxy"].contains(&key)
}

/// A table's values by dotted key, in lower case and with `_` for `-`. An upstream's name keeps its dashes.
fn flatten(table: Table) -> Vec<(String, Value)> {
    let mut values = Vec::new();
    for (key, value) in table {
        let key = key.trim().to_lowercase();
        match value {
            Value::Table(inner) => values.extend(flatten(inner).into_iter().map(|(name, value)| {
                (format!("{key}.{}", if key == OPEN_TABLE { name } else { name.replace('-', "_") }), value)
            })),
            value => values.push((key, value)),
        }
    }
    values
}

/// Adds `own` to a built-in table. Its list items come first, and its other values replace.
pub fn extend(table: &mut Table, own: Table) {
    for (key, value) in own {
        let key = key.to_lowercase();
        match (table.get_mut(&key), value) {
            (Some(Value::Table(inner)), Value::Table(own)) => extend(inner, own),
            (Some(Value::Array(items)), Value::Array(own)) => drop(items.splice(..0, own)),
            (_, value) => drop(table.insert(key, value)),
        }
    }
}
