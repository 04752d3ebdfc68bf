//! Whether a host answers. The question is `HEAD /` without a key, so nothing can be billed.

use std::collections::BTreeSet;
use std::time::Duration;

use awc::http::Method;
use futures_util::future::join_all;
use trommel_io::net::Client;
use url::Url;

use super::findings::{Findings, Level};

/// A person is waiting.
pub const PATIENCE: Duration = Duration::from_secs(10);

pub fn origin(url: &Url) -> Url {
    url.join("/").unwrap_or_else(|_| url.clone())
}

/// Any status will do, since it shows that the name, the way there and the certificate are all right.
pub async fn probe(client: &Client, origin: &Url) -> Result<(), String> {
    let answer = client.own_request(Method::HEAD, origin).timeout(PATIENCE).send().await;
    answer.map(drop).map_err(|error| format!("{origin} cannot be reached ({error})"))
}

pub async fn upstreams(findings: &mut Findings, client: &Client, attached: &BTreeSet<Url>, used: &BTreeSet<Url>) {
    let probes = attached.union(used).map(async |origin| (origin, probe(client, origin).await));
    for (origin, outcome) in join_all(probes).await {
        let advice = "check its address, and [network] in trommel.toml if you need a proxy or a company's certificate";
        let (level, text) = match outcome {
            Ok(()) => (Level::Ok, format!("{origin} answers")),
            Err(problem) if attached.contains(origin) => (Level::Broken, format!("{problem}; {advice}")),
            Err(problem) => (Level::Warning, format!("{problem}; if you still use it, {advice}")),
        };
        findings.add(level, "Upstream", text);
    }
}
