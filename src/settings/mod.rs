//! Settings: the built-in file, then the user's, then what the admin page saved, then the environment, then flags.
//!
//! A process reads everything but the saved settings once. So an edit to a file waits for a restart as a whole, and
//! cannot slip in by halves when someone saves a mode.

pub mod access;
mod chosen;
mod environment;
mod layers;
mod saved;
mod token;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use etcetera::BaseStrategy;
use serde::Deserialize;
use trommel_actors::planner::Policy;
use trommel_actors::{judge, research};
use trommel_core::conversation::{Experiment, Harnesses};
use trommel_core::decision::Modes;
use trommel_core::keys::Keys;
use trommel_core::models::Models;
use trommel_core::secret::Secret;
use trommel_core::{budget, definitions, forgetting, keep_warm, shortening};
use trommel_io::net::{self, BaseUrl, Network};
use trommel_io::store::{self, Store};

pub use self::environment::Environment;
use self::layers::{Layers, Source};
pub use self::saved::{Saved, Setter, Stamp};

pub const DEFAULTS: &str = include_str!("../../config/trommel.toml");

/// How the keys start of the settings from which a process builds its parts. They cannot change while it runs.
const ONLY_AT_START: [&str; 10] = [
    "listen",
    "access.",
    "store.",
    "network.",
    "limits.",
    "log.",
    "keep_warm.memory_mib",
    "judge.model_dir",
    "judge.download",
    "judge.hub_url",
];

/// `config/trommel.toml` holds each setting's default and explanation.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub listen: String,
    pub upstream: BaseUrl,
    pub upstreams: BTreeMap<String, BaseUrl>,
    pub modes: Modes,
    pub admission: shortening::Settings,
    pub forgetting: forgetting::Settings,
    pub tools: Arc<definitions::Settings>,
    pub keep_warm: keep_warm::Settings,
    pub budget: budget::Settings,
    pub judge: judge::Settings,
    pub research: Arc<research::Settings>,
    pub store: store::Settings,
    pub experiment: Experiment,
    pub network: net::Settings,
    pub limits: Limits,
    pub access: access::Settings,
    pub log: Log,
    pub update: Update,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    pub body_mib: u16,
    pub in_flight_mib: u32,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Log {
    pub level: LogLevel,
    pub format: LogFormat,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Update {
    #[serde(deserialize_with = "BaseUrl::optional")]
    pub url: Option<BaseUrl>,
}

/// Where the settings come from.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Settings")]
pub struct Sources {
    /// Where trommel keeps its records and settings [env: TROMMEL_DATA_DIR] [default on Linux: ~/.local/share/trommel]
    #[arg(long, global = true, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// Read this settings file instead of the data directory's trommel.toml
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Read this file of variables instead of the data directory's .env
    #[arg(long, global = true, value_name = "FILE")]
    pub env_file: Option<PathBuf>,
    /// Settings that a command's own flags give.
    #[arg(skip)]
    pub flags: Vec<(&'static str, String)>,
    /// Leaves out the variables that were kept for the service.
    #[arg(skip)]
    pub ignores_service: bool,
}

pub struct Loaded {
    pub settings: Settings,
    pub policy: Arc<Policy>,
    pub harnesses: Arc<Harnesses>,
    pub keys: Arc<Keys>,
    /// Where the MCP tool `evaluate` goes.
    pub evaluator: Option<judge::Endpoint>,
    pub data_dir: PathBuf,
    pub network: Arc<Network>,
    pub sources: Sources,
    given: Given,
    layers: Layers,
    /// The keys in `saved.toml`, including those that a variable overrides.
    saved_keys: Vec<String>,
    /// That of the saved settings when these were loaded.
    pub stamp: Stamp,
}

/// The sources around the saved settings, as they were read.
#[derive(Clone)]
struct Given {
    data_dir: PathBuf,
    /// The defaults and the settings file.
    below: Layers,
    environment: Arc<Environment>,
    /// The admin's token that a server has made.
    token: Option<String>,
}

impl Settings {
    fn resolve(layers: &Layers) -> anyhow::Result<Self> {
        let settings: Self = layers.resolve()?;
        let Self { judge, research, experiment, keep_warm, access, .. } = &settings;
        let checked = judge.check().and(research.check()).and(experiment.check()).and(keep_warm.check());
        let checked = checked.and(settings.budget.check(settings.store.ledger_days));
        checked.and(access.check()).map_err(|problem| anyhow!(layers.with_sources(&problem)))?;
        Ok(settings)
    }
}

impl Sources {
    pub fn load(&self) -> anyhow::Result<Loaded> {
        let data_dir = self.data_dir()?;
        let (stamp, saved) = (saved::stamp(&data_dir), Saved::read(&data_dir)?);
        self.assemble(self.given(&data_dir)?, &saved, stamp, None)
    }

    /// The store, if there is one yet, the models and the budgets. Most of the time of `load` goes into patterns that these lack.
    pub fn store_and_models(&self) -> anyhow::Result<(Option<Store>, Models, budget::Settings)> {
        let data_dir = self.data_dir()?;
        let settings: Settings = self.layers(&self.given(&data_dir)?, &Saved::read(&data_dir)?)?.resolve()?;
        let store = match settings.store.url.get() {
            Some(url) => {
                let network = Network::new(&settings.network).map_err(|problem| anyhow!(problem))?;
                Some(Store::connect(url, &network, &settings.store)?)
            }
            None if Store::file_in(&data_dir).exists() => Some(Store::open(&data_dir, &settings.store)?),
            None => None,
        };
        Ok((store, models(&data_dir)?, settings.budget))
    }

    fn given(&self, data_dir: &Path) -> anyhow::Result<Given> {
        let environment = Arc::new(Environment::read(self, data_dir)?);
        let mut below = Layers::new(DEFAULTS);
        let file = self.settings_file(data_dir);
        if let Some(table) = read_table(&file, self.config.is_some())? {
            below.merge(table, &Source::File(file))?;
        }
        Ok(Given { data_dir: data_dir.to_owned(), below, environment, token: token::read(data_dir)? })
    }

    fn layers(&self, given: &Given, saved: &Saved) -> anyhow::Result<Layers> {
        let mut layers = given.below.clone();
        layers.merge(saved.settings.clone(), &Source::Saved)?;
        for (key, variable, value) in given.environment.settings() {
            layers.set_text(&key, value, Source::Variable(variable.to_owned()))?;
        }
        for (key, value) in &self.flags {
            layers.set_text(key, value, Source::Flag(key))?;
        }
        if let Some(made) = given.token.as_ref().filter(|_| layers.0[token::KEY].0.as_str() == Some("")) {
            layers.set_text(token::KEY, made, Source::File(token::file(&given.data_dir)))?;
        }
        Ok(layers)
    }

    /// Both a start and a reload end here, and so pass the same checks. A reload keeps what is read only at the start.
    fn assemble(&self, given: Given, saved: &Saved, stamp: Stamp, earlier: Option<&Loaded>) -> anyhow::Result<Loaded> {
        let (layers, environment, data_dir) = (self.layers(&given, saved)?, &given.environment, &given.data_dir);
        let settings = Settings::resolve(&layers)?;
        let (models, tools, harnesses, keys, network) = match earlier {
            Some(Loaded { policy, harnesses, keys, network, .. }) => {
                (policy.models.clone(), policy.tools.clone(), harnesses.clone(), keys.clone(), network.clone())
            }
            None => (
                Arc::new(models(data_dir)?),
                knowledge(include_str!("../../config/tools.toml"), &data_dir.join("tools.toml"))?,
                knowledge(include_str!("../../config/harnesses.toml"), &data_dir.join("harnesses.toml"))?,
                knowledge(include_str!("../../config/keys.toml"), &data_dir.join("keys.toml"))?,
                Arc::new(Network::new(&settings.network).map_err(|problem| anyhow!(layers.with_sources(&problem)))?),
            ),
        };
        let policy = Policy {
            modes: settings.modes.clone(),
            overrides: saved.overrides(&settings.modes),
            admission: Arc::new(settings.admission.clone()),
            forgetting: settings.forgetting.clone(),
            definitions: settings.tools.clone(),
            judge: Arc::new(settings.judge.clone()),
            secrets: environment.secrets().chain(layers.secrets()).collect::<Vec<Secret>>(),
            tools,
            models,
        };
        Ok(Loaded {
            evaluator: settings.judge.for_evaluate(environment.get("OPENROUTER_API_KEY")),
            settings,
            policy: Arc::new(policy),
            harnesses,
            keys,
            network,
            data_dir: data_dir.clone(),
            sources: self.clone(),
            given,
            layers,
            saved_keys: saved.settings.keys().cloned().collect(),
            stamp,
        })
    }

    pub fn settings_file(&self, data_dir: &Path) -> PathBuf {
        self.config.clone().unwrap_or_else(|| data_dir.join("trommel.toml"))
    }

    /// The data directory, if the flag or the variable names one.
    pub fn named_data_dir(&self) -> Option<PathBuf> {
        let from_variable = || std::env::var_os(environment::DATA_DIR).filter(|path| !path.is_empty());
        self.data_dir.clone().or_else(|| from_variable().map(PathBuf::from))
    }

    pub fn data_dir(&self) -> anyhow::Result<PathBuf> {
        match self.named_data_dir() {
            Some(directory) => Ok(directory),
            None => Ok(etcetera::choose_base_strategy()
                .context("there is no home folder; pass --data-dir")?
                .data_dir()
                .join("trommel")),
        }
    }
}

impl Loaded {
    /// Adds to a message where the settings that it names were set.
    pub fn with_sources(&self, message: &str) -> String {
        self.layers.with_sources(message)
    }

    /// Whether the user gave a setting, even if at its default value.
    pub fn is_set(&self, key: &str) -> bool {
        self.layers.0.get(key).is_some_and(|(_, source)| *source != Source::Default)
    }

    /// It differs from `stamp` once settings have been saved, by this process or another.
    pub fn stamp_now(&self) -> Stamp {
        saved::stamp(&self.data_dir)
    }

    /// These settings with what is saved now, and with the token if one has been made meanwhile.
    pub fn reloaded(&self) -> anyhow::Result<Self> {
        let (stamp, saved, mut given) = (self.stamp_now(), Saved::read(&self.data_dir)?, self.given.clone());
        if given.token.is_none() {
            given.token = token::read(&self.data_dir)?;
        }
        let new = self.sources.assemble(given, &saved, stamp, Some(self))?;
        for (key, (value, source)) in &self.layers.0 {
            let Some((new_value, new_source)) = new.layers.0.get(key) else { continue };
            let was_saved = value != new_value && [source, new_source].contains(&&Source::Saved);
            ensure!(
                !was_saved || !ONLY_AT_START.iter().any(|start| key.starts_with(start)),
                "saved.toml changes {key}, which is read only at the start; restart trommel"
            );
        }
        Ok(new)
    }

    pub fn open_store(&self) -> anyhow::Result<Store> {
        let directory = self.data_dir.display();
        let advice = "choose a folder that you can write to with --data-dir";
        crate::private::create_folder(&self.data_dir)
            .map_err(|error| anyhow!("cannot create {directory} ({error}); {advice}"))?;
        if let Some(url) = self.settings.store.url.get() {
            let connected = Store::connect(url, &self.network, &self.settings.store);
            return connected.map_err(|error| {
                anyhow!("cannot open the PostgreSQL store ({error}); check store.url and the server")
            });
        }
        Store::open(&self.data_dir, &self.settings.store).map_err(|error| match error {
            store::Error::Newer(_) => error.into(),
            _ => anyhow!("cannot open the store in {directory} ({error}); mend it, or {advice}"),
        })
    }
}

#[cfg(test)]
impl Settings {
    pub fn built_in() -> Self {
        Layers::new(DEFAULTS).resolve().unwrap()
    }
}

fn models(data_dir: &Path) -> anyhow::Result<Models> {
    let models: Models = knowledge(include_str!("../../config/models.toml"), &data_dir.join("models.toml"))?;
    let models = models.with_list(include_str!("../../config/prices.tsv"));
    models.check().map_err(|problem| anyhow!("models.toml: {problem}"))?;
    Ok(models)
}

/// A built-in table, with the user's file of the same name added to it.
fn knowledge<T: serde::de::DeserializeOwned>(built_in: &str, file: &Path) -> anyhow::Result<T> {
    let mut table = built_in.parse()?;
    layers::extend(&mut table, read_table(file, false)?.unwrap_or_default());
    serde_path_to_error::deserialize(toml::Value::Table(table))
        .map_err(|error| anyhow!("{}: {}: {}", file.display(), error.path(), error.inner().message()))
}

/// A text with plain line ends, however it was saved. `None` if the file does not exist and need not.
fn read_text(file: &Path, required: bool) -> anyhow::Result<Option<String>> {
    match std::fs::read_to_string(file) {
        Ok(text) => Ok(Some(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))),
        Err(_) if !required && !file.exists() => Ok(None),
        Err(error) => Err(anyhow!("cannot read {} ({error}); it has to be a UTF-8 text file", file.display())),
    }
}

fn read_table(file: &Path, required: bool) -> anyhow::Result<Option<toml::Table>> {
    let table = read_text(file, required)?.map(|text| crate::files::toml_table(&text));
    table.transpose().map_err(|error| anyhow!("{}, {error}", file.display()))
}
