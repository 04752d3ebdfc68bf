//! Chooses where a request goes.

use actix_web::http::header::{self, HeaderMap, HeaderValue};
use actix_web::http::{StatusCode, Uri};
use trommel_core::keys::{Destination, Keys};
use url::Url;

use super::refusal::Refusal;
use crate::address::split_via;
use crate::server::runs::Leg;
use crate::settings::Settings;

/// What the settings say about upstreams.
pub struct Known<'a> {
    pub settings: &'a Settings,
    pub keys: &'a Keys,
    /// Whether the user chose the default upstream.
    pub is_chosen: bool,
}

#[derive(Clone, Debug)]
pub struct Target {
    pub origin: Url,
    /// With the query.
    pub path: String,
    /// A ChatGPT workspace's routing header.
    pub routing: Option<HeaderValue>,
}

impl Target {
    pub fn is_openrouter(&self, settings: &Settings) -> bool {
        settings
            .upstreams
            .get("openrouter")
            .is_some_and(|url| url.0.host() == self.origin.host() && url.0.port() == self.origin.port())
    }
}

pub fn route(known: &Known, leg: Option<&Leg>, uri: &Uri, headers: &HeaderMap) -> Result<Target, Refusal> {
    let (settings, mut is_chosen, mut via) = (known.settings, known.is_chosen, None);
    let (mut upstream, mut path) = (&settings.upstream, leg.map_or(uri.path(), |leg| leg.path));
    if let Some(own) = leg.and_then(|leg| leg.upstream.as_ref()) {
        (upstream, is_chosen) = (own, true);
    } else if let Some((name, rest)) = split_via(path) {
        (path, is_chosen, via) = (rest, true, Some(name.to_lowercase()));
        upstream = settings.upstreams.get(&name.to_lowercase()).ok_or_else(|| {
            let known: Vec<_> = settings.upstreams.keys().map(String::as_str).collect();
            Refusal::new(StatusCode::NOT_FOUND, format!("trommel has no such upstream; it has {}", known.join(", ")))
        })?;
    }
    // A ChatGPT login is not valid at the API's host.
    if upstream.0.host_str() == Some("api.openai.com") && headers.contains_key("chatgpt-account-id") {
        upstream = settings.upstreams.get("chatgpt").unwrap_or(upstream);
    }
    let to = Destination { host: upstream.0.host_str().unwrap_or_default(), name: via.as_deref(), is_chosen };
    let checked = client_keys(headers).try_for_each(|key| known.keys.check(key, &to));
    checked.map_err(|why| Refusal::new(StatusCode::BAD_REQUEST, why))?;
    if headers.get(header::AUTHORIZATION).is_some_and(|value| value.as_bytes().starts_with(b"AWS4-")) {
        return Err(Refusal::new(
            StatusCode::BAD_REQUEST,
            "this request is signed with AWS credentials (SigV4), and a signature covers the host and the body, which \
             trommel changes; create a Bedrock API key, and set AWS_BEARER_TOKEN_BEDROCK to it",
        ));
    }
    let origin = cloud_host(&upstream.0, path).unwrap_or_else(|| upstream.0.clone());
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    Ok(Target { origin, path: join(&upstream.0, path) + &query, routing: None })
}

/// Without a proxy, a client would have chosen among a cloud's hosts. With one it has a single base URL.
fn cloud_host(upstream: &Url, path: &str) -> Option<Url> {
    let host = match upstream.domain()? {
        "aiplatform.googleapis.com" => match path.split_once("/locations/")?.1.split('/').next()? {
            "global" => return None,
            area @ ("us" | "eu") => format!("aiplatform.{area}.rep.googleapis.com"),
            region if region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') => {
                format!("{region}-aiplatform.googleapis.com")
            }
            _ => return None,
        },
        // Claude Code chooses its models from this list, which Bedrock serves at another host.
        host if path.starts_with("/inference-profiles") && host.ends_with(".amazonaws.com") => {
            format!("bedrock{}", host.strip_prefix("bedrock-runtime")?)
        }
        _ => return None,
    };
    let mut url = upstream.clone();
    url.set_host(Some(&host)).ok().map(|()| url)
}

fn join(base: &Url, path: &str) -> String {
    let prefix = base.path().trim_end_matches('/');
    let is_version =
        |segment: &str| segment.strip_prefix('v').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    let has_version = prefix.split('/').rev().take(2).any(is_version) || prefix.ends_with("/backend-api/codex");
    match path.strip_prefix("/v1").filter(|rest| rest.is_empty() || rest.starts_with('/')) {
        Some(rest) if has_version => format!("{prefix}{rest}"),
        // DeepSeek serves the Messages API under a prefix of its own.
        Some(rest)
            if prefix.is_empty() && rest.starts_with("/messages") && base.host_str() == Some("api.deepseek.com") =>
        {
            format!("/anthropic{path}")
        }
        // pi puts this before its ChatGPT requests by itself.
        None if prefix.ends_with("/backend-api/codex") && path.starts_with("/codex/") => {
            format!("{}{path}", prefix.trim_end_matches("/codex"))
        }
        _ if prefix.is_empty() && path.is_empty() => "/".to_owned(),
        _ => format!("{prefix}{path}"),
    }
}

/// The credentials that a request carries for its upstream.
pub fn client_keys(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let values =
        ["authorization", "x-api-key", "api-key", "x-goog-api-key"].into_iter().flat_map(|name| headers.get_all(name));
    values.filter_map(|value| value.to_str().ok()?.split_whitespace().last())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(upstream: &str, path: &str, headers: &[(&'static str, &str)]) -> Result<String, String> {
        let settings = Settings { upstream: upstream.parse().unwrap(), ..Settings::built_in() };
        let mut map = HeaderMap::new();
        headers.iter().for_each(|(name, value)| map.append(name.parse().unwrap(), value.parse().unwrap()));
        let keys = toml::from_str(include_str!("../../config/keys.toml")).unwrap();
        let known = Known { settings: &settings, keys: &keys, is_chosen: false };
        let target = route(&known, None, &path.parse().unwrap(), &map).map_err(|refusal| refusal.message)?;
        Ok(format!("{}{}", target.origin.host_str().unwrap(), target.path))
    }

    #[test]
    fn paths_are_appended_without_doubling_the_version() {
        let cases = [
            ("http://a.test/v1/", "/v1/chat/completions?x=%2F", "a.test/v1/chat/completions?x=%2F"),
            ("http://a.test/v1", "/chat/completions", "a.test/v1/chat/completions"),
            ("http://a.test/v1", "/v1beta/models", "a.test/v1/v1beta/models"),
            ("http://a.test/v1beta/openai", "/v1/chat/completions", "a.test/v1beta/openai/chat/completions"),
            ("http://a.test/anthropic", "/v1/messages", "a.test/anthropic/v1/messages"),
            ("http://a.test", "/via/deepseek/v1/messages", "api.deepseek.com/anthropic/v1/messages"),
            ("http://a.test", "/via/deepseek/anthropic/v1/messages", "api.deepseek.com/anthropic/v1/messages"),
            ("http://a.test", "/via/chatgpt/codex/responses", "chatgpt.com/backend-api/codex/responses"),
            ("http://a.test", "/via/openrouter/v1/responses", "openrouter.ai/api/v1/responses"),
        ];
        for (upstream, path, expected) in cases {
            assert_eq!(check(upstream, path, &[]).unwrap(), expected);
        }
    }

    #[test]
    fn a_clouds_request_goes_to_the_host_of_its_region() {
        let (vertex, bedrock) =
            ("https://aiplatform.googleapis.com/v1", "https://bedrock-runtime.eu-west-1.amazonaws.com");
        for (upstream, path, host) in [
            (vertex, "/v1/projects/p/locations/europe-west1/publishers", "europe-west1-aiplatform.googleapis.com"),
            (vertex, "/v1/projects/p/locations/eu/publishers", "aiplatform.eu.rep.googleapis.com"),
            (vertex, "/v1/projects/p/locations/global/publishers", "aiplatform.googleapis.com"),
            (vertex, "/v1/projects/p/locations/a.test:1/publishers", "aiplatform.googleapis.com"),
            ("https://gateway.test", "/v1/projects/p/locations/eu/publishers", "gateway.test"),
            (bedrock, "/inference-profiles?type=SYSTEM_DEFINED", "bedrock.eu-west-1.amazonaws.com"),
            (bedrock, "/model/m/invoke", "bedrock-runtime.eu-west-1.amazonaws.com"),
        ] {
            assert_eq!(check(upstream, path, &[]).unwrap(), format!("{host}{path}"));
        }
    }

    #[test]
    fn a_chatgpt_login_goes_to_its_own_host() {
        let routed = check("http://a.test", "/via/openai/v1/responses", &[("chatgpt-account-id", "1")]);
        assert_eq!(routed.unwrap(), "chatgpt.com/backend-api/codex/responses");
    }

    #[test]
    fn a_vendors_key_goes_only_to_that_vendor_or_to_a_gateway() {
        let key = [("x-api-key", "sk-ant-api03-x")];
        assert!(check("https://api.deepseek.com", "/v1/messages", &key).unwrap_err().contains("/via/anthropic"));
        assert!(check("http://a.test", "/via/openai/v1/responses", &[("authorization", "Bearer sk-or-v1-x")]).is_err());
        assert!(check("https://api.deepseek.com", "/via/anthropic/v1/messages", &key).is_ok());
        assert!(check("https://gateway.test", "/v1/messages", &key).is_ok());
    }

    #[test]
    fn a_clouds_key_does_not_go_to_the_default_upstream() {
        for (key, name, own) in [
            ("Bearer ABSKx", "/via/bedrock", "https://bedrock-runtime.eu-west-1.amazonaws.com"),
            ("Bearer bedrock-api-key-x", "/via/bedrock", "https://bedrock-mantle.eu-west-1.api.aws/anthropic"),
            ("Bearer ya29.x", "/via/vertex", "https://aiplatform.googleapis.com/v1"),
        ] {
            let key = [("authorization", key)];
            assert!(check("https://api.deepseek.com", "/model/m/invoke", &key).unwrap_err().contains(name));
            assert!(check(own, "/model/m/invoke", &key).is_ok());
        }
    }
}
