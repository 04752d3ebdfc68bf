//! A service's address, as settings give it.

use std::str::FromStr;

use serde::{Deserialize, Deserializer};
use url::Url;

/// http or https, without credentials or a query, so that it is safe to show and to append to.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct BaseUrl(pub Url);

impl BaseUrl {
    /// With `path` appended. Whatever start of it the address already ends with is not doubled.
    pub fn with_path(&self, path: &str) -> Url {
        let base = self.0.path().trim_end_matches('/');
        let mut boundaries = path.match_indices('/').map(|(at, _)| at).chain([path.len()]).rev();
        let shared = boundaries.find(|end| base.ends_with(&path[..*end])).unwrap_or(0);
        let mut url = self.0.clone();
        url.set_path(&format!("{base}{}", &path[shared..]));
        url
    }

    /// For a setting that is left empty when it is not used.
    pub fn optional<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Self>, D::Error> {
        let text = String::deserialize(deserializer)?;
        (!text.is_empty()).then(|| text.parse()).transpose().map_err(serde::de::Error::custom)
    }
}

impl FromStr for BaseUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        match url.ok_or("expected a URL that starts with http:// or https://")? {
            url if url.username().is_empty() && url.password().is_none() && url.query().is_none() => Ok(Self(url)),
            _ => Err("a base URL takes no credentials and no query".to_owned()),
        }
    }
}

impl TryFrom<String> for BaseUrl {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
