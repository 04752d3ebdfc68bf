//! How this process reaches other hosts: which roots it trusts, and which forward proxy it goes through.

use std::io;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use base64::prelude::*;
use ipnet::IpNet;
use rustls::ClientConfig;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::Deserialize;
use url::Url;

use trommel_core::secret::Secret;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    https_proxy: Secret,
    no_proxy: Vec<String>,
    ca_file: String,
}

#[derive(Default)]
pub struct Network {
    proxy: Option<ForwardProxy>,
    no_proxy: Vec<String>,
    extra_roots: Vec<CertificateDer<'static>>,
    /// Built at first need: reading the system's roots takes a while, and a local upstream never needs them.
    tls: OnceLock<Result<Arc<ClientConfig>, String>>,
}

pub(super) struct ForwardProxy {
    pub host: String,
    pub port: u16,
    /// A `Proxy-Authorization` line, or nothing.
    pub credentials: String,
}

impl Network {
    pub fn new(settings: &Settings) -> Result<Self, String> {
        let bad_proxy =
            "network.https_proxy must look like http://host:port; SOCKS and https:// proxies are not supported";
        let proxy = settings.https_proxy.get().map(|address| ForwardProxy::at(address).ok_or(bad_proxy)).transpose()?;
        let extra_roots = match settings.ca_file.as_str() {
            "" => Vec::new(),
            file => match CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
                Ok(roots) if roots.is_empty() => {
                    return Err(format!("network.ca_file: {file} holds no PEM certificate"));
                }
                roots => roots.map_err(|error| format!("network.ca_file: cannot read {file}: {error}"))?,
            },
        };
        let no_proxy =
            settings.no_proxy.iter().flat_map(|entry| entry.split_whitespace()).map(str::to_lowercase).collect();
        Ok(Self { proxy, no_proxy, extra_roots, tls: OnceLock::new() })
    }

    pub(crate) fn tls(&self) -> io::Result<Arc<ClientConfig>> {
        let build = || {
            let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
            let verifier =
                rustls_platform_verifier::Verifier::new_with_extra_roots(self.extra_roots.clone(), provider.clone())?;
            let config = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
            // `dangerous` is how rustls takes any verifier but its own. This one checks against the system's roots.
            Ok(Arc::new(config.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth()))
        };
        self.tls
            .get_or_init(|| build().map_err(|error: rustls::Error| error.to_string()))
            .clone()
            .map_err(io::Error::other)
    }

    /// The proxy for an HTTPS connection. Loopback never goes through one.
    pub(super) fn proxy_for(&self, host: &str, port: u16) -> Option<&ForwardProxy> {
        let address = host.parse::<IpAddr>().ok();
        let exempts = |entry: &str| {
            let name = entry
                .strip_suffix(&format!(":{port}"))
                .unwrap_or(entry)
                .trim_start_matches(['*', '.'])
                .trim_matches(['[', ']']);
            let in_range =
                address.zip(entry.parse::<IpNet>().ok()).is_some_and(|(address, range)| range.contains(&address));
            entry == "*"
                || in_range
                || host.strip_suffix(name).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        let is_direct = address.is_some_and(|address| address.is_loopback())
            || self.no_proxy.iter().map(String::as_str).chain(["localhost"]).any(exempts);
        self.proxy.as_ref().filter(|_| !is_direct)
    }
}

impl ForwardProxy {
    fn at(address: &str) -> Option<Self> {
        let scheme = if address.contains("://") { "" } else { "http://" };
        let url = Url::parse(&format!("{scheme}{address}")).ok().filter(|url| url.scheme() == "http")?;
        let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let login = BASE64_STANDARD.encode(percent_encoding::percent_decode_str(&login).collect::<Vec<_>>());
        Some(Self {
            host: url.host_str()?.trim_matches(['[', ']']).to_owned(),
            port: url.port_or_known_default()?,
            credentials: if url.username().is_empty() {
                String::new()
            } else {
                format!("Proxy-Authorization: Basic {login}\r\n")
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_takes_names_ports_and_ranges() {
        let no_proxy = [".Corp.test", "api.test:8443", "10.0.0.0/8"].map(String::from).to_vec();
        let network =
            Network::new(&Settings { https_proxy: Secret::new("gate.test:3128"), no_proxy, ca_file: String::new() })
                .unwrap();
        for (host, port) in [
            ("corp.test", 443),
            ("a.corp.test", 443),
            ("api.test", 8443),
            ("10.1.2.3", 443),
            ("::1", 443),
            ("localhost", 1),
        ] {
            assert!(network.proxy_for(host, port).is_none(), "{host}");
        }
        for host in ["notcorp.test", "api.test", "11.1.2.3"] {
            assert_eq!(network.proxy_for(host, 443).unwrap().port, 3128, "{host}");
        }
    }
}
