//! The process's variables, over those of an env file, over those that were kept for the service.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::anyhow;
use trommel_core::redact::is_secret_name;
use trommel_core::secret::Secret;

pub const DATA_DIR: &str = "TROMMEL_DATA_DIR";

/// How the names start that give no setting. People keep their personal token in the second, and Kubernetes sets the
/// last two for a service that is called trommel.
const NOT_SETTINGS: [&str; 4] = [DATA_DIR, "TROMMEL_TOKEN", "TROMMEL_PORT", "TROMMEL_SERVICE_"];

/// Vendors' own variables, and the setting that each gives. Of two for one setting, the later wins.
const VENDORS: [(&str, &str); 16] = [
    ("HTTPS_PROXY", "network.https_proxy"),
    ("NO_PROXY", "network.no_proxy"),
    ("SEARCH_API_KEY", "research.brave_api_key"),
    ("BRAVE_SEARCH_API_KEY", "research.brave_api_key"),
    ("BRAVE_API_KEY", "research.brave_api_key"),
    ("BRAVE_BASE_URL", "research.brave_url"),
    ("SEARXNG_URL", "research.searxng_url"),
    ("TAVILY_API_KEY", "research.tavily_api_key"),
    ("JEV_API_KEY", "judge.api_key"),
    ("TYPESAFE_API_KEY", "judge.api_key"),
    ("TYPESAFE_BASE_URL", "judge.base_url"),
    ("TYPESAFE_API_URL", "judge.api_url"),
    ("TYPESAFE_DEFAULT_MODEL", "judge.model"),
    ("TYPESAFE_MODEL", "judge.model"),
    ("SIEVE_JUDGE_OPENROUTER_API_KEY", "judge.openrouter_api_key"),
    ("HF_ENDPOINT", "judge.hub_url"),
];

/// Each variable's name as it was written, and its value, by upper-case name. One that is empty counts as not set.
pub struct Environment(BTreeMap<String, (String, String)>);

impl Environment {
    /// The working directory's `.env` is never read: a cloned repository must not be able to redirect keys.
    pub fn read(sources: &super::Sources, data_dir: &Path) -> anyhow::Result<Self> {
        let file = sources.env_file.as_deref();
        let path = file.map_or_else(|| data_dir.join(".env"), Path::to_owned);
        let text = super::read_text(&path, file.is_some())?.unwrap_or_default();
        let mut pairs = Vec::new();
        for pair in dotenvy::from_read_iter(text.as_bytes()) {
            // The parser's own report quotes the line, which may hold a key.
            let problem = |_| {
                anyhow!(
                    "{}: entry {} is not NAME=value; quote a value that has spaces",
                    path.display(),
                    pairs.len() + 1
                )
            };
            pairs.push(pair.map_err(problem)?);
        }
        let kept = if sources.ignores_service { BTreeMap::new() } else { Self::of_service(data_dir)? };
        Ok(Self::over(kept.into_iter().chain(pairs)))
    }

    fn over(pairs: impl IntoIterator<Item = (String, String)>) -> Self {
        let own =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        let set = pairs.into_iter().chain(own).filter(|(_, value)| !value.trim().is_empty());
        Self(set.map(|(name, value)| (name.to_uppercase(), (name, value.trim().to_owned()))).collect())
    }

    /// Those of the process's own variables that give settings.
    pub fn of_shell() -> BTreeMap<String, String> {
        Self::over([]).settings().map(|(_, name, value)| (name.to_uppercase(), value.to_owned())).collect()
    }

    /// Every command reads this file, and so agrees with the service on its address, its store and its token.
    pub fn service_file(data_dir: &Path) -> PathBuf {
        data_dir.join("service-env.toml")
    }

    pub fn of_service(data_dir: &Path) -> anyhow::Result<BTreeMap<String, String>> {
        let table = super::read_table(&Self::service_file(data_dir), false)?.unwrap_or_default();
        let text = |value: toml::Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        Ok(table.into_iter().map(|(name, value)| (name, text(value))).collect())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|(_, value)| value.as_str())
    }

    /// The variables that give settings, the weakest first: each one's dotted key, name and value.
    pub fn settings(&self) -> impl Iterator<Item = (String, &str, &str)> {
        let vendors = VENDORS.into_iter().filter_map(|(name, key)| Some((key.to_owned(), self.0.get(name)?)));
        let is_setting = |name: &str| !NOT_SETTINGS.iter().any(|start| name.starts_with(start));
        let own = self.0.iter().filter(move |(name, _)| is_setting(name)).filter_map(|(name, variable)| {
            Some((name.strip_prefix("TROMMEL_")?.to_lowercase().replace("__", "."), variable))
        });
        vendors.chain(own).map(|(key, (name, value))| (key, name.as_str(), value.as_str()))
    }

    pub fn secrets(&self) -> impl Iterator<Item = Secret> {
        self.0.iter().filter(|(name, _)| is_secret_name(name)).map(|(_, (_, value))| Secret::new(value))
    }
}
