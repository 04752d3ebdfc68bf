//! The settings by which a run and a running server may disagree.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Loaded;
use super::layers::{Source, is_secret};

/// The others say how a server is reached or where it leads, and a run brings its own upstreams.
fn counts(key: &str) -> bool {
    let of_the_server = ["listen", "upstream", "access.", "log.", "network.", "judge.download"];
    !is_secret(key) && !of_the_server.iter().any(|start| key.starts_with(start))
}

impl Loaded {
    /// The values, apart from secrets, that this command got from a variable or from `--config`. Another may lack them.
    pub fn chosen_here(&self) -> BTreeMap<String, Value> {
        let is_here = |source: &Source| {
            matches!((source, &self.sources.config), (Source::Variable(_), _) | (Source::File(_), Some(_)))
        };
        let chosen = self.layers.0.iter().filter(|(key, (_, source))| counts(key) && is_here(source));
        chosen.map(|(key, (value, _))| (key.clone(), json!(value))).collect()
    }

    /// The keys of those values that are otherwise here. A secret always is, or a run could guess at it.
    pub fn differing(&self, chosen: BTreeMap<String, Value>) -> Vec<String> {
        let own = |key: &str| self.layers.0.get(key).filter(|_| counts(key)).map(|(value, _)| json!(value));
        chosen.into_iter().filter(|(key, value)| own(key).as_ref() != Some(value)).map(|(key, _)| key).collect()
    }
}
