//! Which judge is asked.

use std::fmt;
use std::time::Duration;

use serde::Deserialize;
use url::Url;

use trommel_core::secret::Secret;
use trommel_io::net::BaseUrl;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    #[serde(rename = "type")]
    pub kind: Kind,
    pub api_key: Secret,
    pub openrouter_api_key: Secret,
    #[serde(deserialize_with = "BaseUrl::optional")]
    pub base_url: Option<BaseUrl>,
    #[serde(deserialize_with = "BaseUrl::optional")]
    pub api_url: Option<BaseUrl>,
    pub model: String,
    pub laya_url: BaseUrl,
    pub deadline_ms: u32,
    pub window_tokens: u32,
    pub price: f64,
    pub wait_dollars: f64,
    pub model_dir: String,
    pub download: bool,
    pub hub_url: BaseUrl,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Auto,
    SystemOne,
    Laya,
    Local,
}

pub enum Choice {
    Local,
    Remote(Box<Endpoint>),
}

#[derive(Clone)]
pub struct Endpoint {
    pub url: Url,
    pub key: Secret,
    /// `None` for the sidecar, which has one model and a protocol of its own.
    pub model: Option<String>,
    /// Dollars for a million input tokens; 0 for a judge that takes no key.
    pub price: f64,
    /// Tokens for the state and one question.
    pub window: usize,
}

impl Choice {
    /// What the ledger knows this judge by.
    pub fn id(&self) -> String {
        match self {
            Self::Local => "local".to_owned(),
            Self::Remote(endpoint) => endpoint.id(),
        }
    }
}

impl Endpoint {
    /// It changes with the key, and is far too short to give the key away.
    pub(super) fn id(&self) -> String {
        let parts = [self.url.as_str(), self.model.as_deref().unwrap_or_default(), self.key.get().unwrap_or_default()];
        blake3::hash(parts.join("\n").as_bytes()).to_hex()[..6].to_owned()
    }
}

impl Settings {
    pub fn deadline(&self) -> Duration {
        Duration::from_millis(self.deadline_ms.into())
    }

    pub fn choose(&self) -> Choice {
        let remote = match self.kind {
            Kind::Auto => self.system_one().filter(|endpoint| endpoint.key.get().is_some()),
            Kind::SystemOne => self.system_one(),
            Kind::Laya => {
                let url = self.laya_url.with_path("/evaluate");
                Some(Endpoint { url, key: Secret::default(), model: None, price: 0.0, window: 1024 })
            }
            Kind::Local => None,
        };
        remote.map_or(Choice::Local, |endpoint| Choice::Remote(endpoint.into()))
    }

    /// The System One endpoint, if there is a key or an address for one. The key picks the route, and TypeSafe's wins.
    pub fn system_one(&self) -> Option<Endpoint> {
        let (key, home) = match (self.api_key.get(), self.openrouter_api_key.get()) {
            (Some(_), _) => (self.api_key.clone(), "https://api.typesafe.ai".parse().ok()),
            (None, Some(_)) => (self.openrouter_api_key.clone(), "https://openrouter.ai/api".parse().ok()),
            (None, None) => (Secret::default(), None),
        };
        Some(Endpoint {
            url: match &self.api_url {
                Some(whole) => whole.0.clone(),
                None => self.base_url.clone().or(home)?.with_path("/v1/systemone"),
            },
            price: if key.get().is_some() { self.price } else { 0.0 },
            key,
            model: Some(self.model.clone()),
            window: self.window_tokens as usize,
        })
    }

    /// The endpoint for an agent's own questions. The agent asks for each call, so a plain OpenRouter key may pay.
    pub fn for_evaluate(&self, openrouter_key: Option<&str>) -> Option<Endpoint> {
        let openrouter_api_key = Secret::new(self.openrouter_api_key.get().or(openrouter_key).unwrap_or_default());
        Self { openrouter_api_key, ..self.clone() }.system_one()
    }

    pub fn check(&self) -> Result<(), String> {
        if self.kind == Kind::SystemOne && self.system_one().is_none() {
            return Err(
                "judge.type is system-one, but nothing says where it is; set judge.api_key or judge.base_url".into()
            );
        }
        if self.window_tokens < 256 {
            return Err("judge.window_tokens must be at least 256".into());
        }
        match [("price", self.price), ("wait_dollars", self.wait_dollars)]
            .iter()
            .find(|(_, value)| !(0.0..1e6).contains(value))
        {
            Some((name, _)) => Err(format!("judge.{name} must be a number from 0 up")),
            None => Ok(()),
        }
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Remote(endpoint) = self else { return formatter.write_str("local") };
        let (name, origin) = (endpoint.model.as_deref().unwrap_or("Laya"), endpoint.url.origin().ascii_serialization());
        write!(formatter, "{name} at {origin}")?;
        if endpoint.price > 0.0 {
            write!(formatter, " (paid: ${} a million tokens)", endpoint.price)?;
        }
        Ok(())
    }
}
