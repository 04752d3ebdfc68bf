//! The settings under `[research]`. `config/trommel.toml` explains each.

use serde::Deserialize;

use super::web::Rules;
use trommel_core::secret::Secret;
use trommel_io::net::BaseUrl;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub provider: Provider,
    pub brave_api_key: Secret,
    pub brave_url: BaseUrl,
    #[serde(deserialize_with = "BaseUrl::optional")]
    pub searxng_url: Option<BaseUrl>,
    pub tavily_api_key: Secret,
    pub tavily_url: BaseUrl,
    pub search_results: usize,
    pub max_query_chars: usize,
    pub max_sources: usize,
    pub max_evidence_tokens: usize,
    pub threshold: f32,
    pub doubt_band: f32,
    pub result_batch: usize,
    pub block_batch: usize,
    pub judge_deadline_ms: u32,
    pub fetches_at_once: usize,
    pub fetch_seconds: u32,
    pub fetch_kib: usize,
    pub redirects: usize,
    pub cache_minutes: u32,
    pub allow_hosts: Rules,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    Auto,
    Brave,
    Searxng,
    Tavily,
}

impl Settings {
    pub fn check(&self) -> Result<(), String> {
        let counts = [
            ("search_results", self.search_results, 50),
            ("max_query_chars", self.max_query_chars, 100_000),
            ("max_sources", self.max_sources, 50),
            ("max_evidence_tokens", self.max_evidence_tokens, 1_000_000),
            ("result_batch", self.result_batch, 1000),
            ("block_batch", self.block_batch, 1000),
            ("fetches_at_once", self.fetches_at_once, 50),
            ("fetch_kib", self.fetch_kib, 65_536),
        ];
        if let Some((name, _, most)) = counts.iter().find(|(_, value, most)| !(1..=*most).contains(value)) {
            return Err(format!("research.{name} must be from 1 to {most}"));
        }
        match [("threshold", self.threshold), ("doubt_band", self.doubt_band)]
            .iter()
            .find(|(_, value)| !(0.0..=1.0).contains(value))
        {
            Some((name, _)) => Err(format!("research.{name} must be from 0 to 1")),
            None => Ok(()),
        }
    }
}
