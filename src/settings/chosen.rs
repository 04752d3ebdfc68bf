//! The settings by which a run and a running server may disagree.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Loaded;
use super::layers::{Source, is_secret};

/// These say how a server is reached or where it leads, and a run brings its own upstreams.
const OF_THE_SERVER: [&str; 6] = ["listen", "upstream", "access.", "log.", "network.", "judge.download"];

impl Loaded {
    pub fn comparable(&self) -> BTreeMap<String, Value> {
        self.chosen(|_| true)
    }

    /// The values, apart from secrets, whose source `is_wanted`.
    fn chosen(&self, is_wanted: impl Fn(&Source) -> bool) -> BTreeMap<String, Value> {
        let counts = |key: &str| !is_secret(key) && !OF_THE_SERVER.iter().any(|start| key.starts_with(start));
        let chosen = self.layers.0.iter().filter(|(key, (_, source))| counts(key) && is_wanted(source));
        chosen.map(|(key, (value, _))| (key.clone(), json!(value))).collect()
    }

    /// What this command got from a variable or from `--config`, and so another process may lack.
    pub fn chosen_here(&self) -> BTreeMap<String, Value> {
        self.chosen(|source| match source {
            Source::Variable(_) => true,
            Source::File(_) => self.sources.config.is_some(),
            _ => false,
        })
    }
}
