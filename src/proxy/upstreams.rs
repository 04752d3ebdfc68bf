//! Chooses where a request goes.

use actix_web::http::header::{self, HeaderMap, HeaderValue};
use actix_web::http::{StatusCode, Uri};
use trommel_core::keys::{Destination, Keys};
use url::Url;

use super::refusal::Refusal;
use super::relay;
use crate::address::{split_pin, split_via};
use crate::service::runs::RunAddress;
use crate::settings::Settings;

const EXPORT_HINT: &str = ". Under `trommel run`, export your provider's address instead, as in OPENAI_BASE_URL";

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

pub fn route(known: &Known, run: Option<&RunAddress>, uri: &Uri, headers: &HeaderMap) -> Result<Target, Refusal> {
    let (settings, mut is_chosen, mut via, mut pin) = (known.settings, known.is_chosen, None, None);
    let (mut upstream, mut path) = (&settings.upstream, run.map_or(uri.path(), |run| run.path));
    if let Some(RunAddress { upstream: Some(own), is_guess, .. }) = run {
        (upstream, is_chosen) = (own, !is_guess);
    } else if let Some((segment, rest)) = split_via(path) {
        let name;
        (name, pin) = split_pin(segment);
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
    if headers.get(header::AUTHORIZATION).is_some_and(|value| value.as_bytes().starts_with(b"AWS4-")) {
        return Err(Refusal::new(
            StatusCode::BAD_REQUEST,
            "this request is signed with AWS credentials (SigV4), and a signature covers the host and the body, which \
             trommel changes; create a Bedrock API key, and set AWS_BEARER_TOKEN_BEDROCK to it",
        ));
    }
    let to = Destination { host: upstream.0.host_str().unwrap_or_default(), name: via.as_deref(), is_chosen, pin };
    check_keys(known.keys, &to, uri, headers).map_err(|why| {
        let hint = if run.is_some_and(|run| run.is_guess) { EXPORT_HINT } else { "" };
        Refusal::new(StatusCode::BAD_REQUEST, why + hint)
    })?;
    let origin = cloud_host(&upstream.0, path).unwrap_or_else(|| upstream.0.clone());
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    Ok(Target { origin, path: join(&upstream.0, path) + &query, routing: None })
}

/// Looks at every header that would go on, and at the query.
fn check_keys(keys: &Keys, to: &Destination, uri: &Uri, headers: &HeaderMap) -> Result<(), String> {
    let headers = relay::passed_on(headers, false);
    let headers = headers.map(|(name, value)| (name.as_str().into(), String::from_utf8_lossy(value.as_bytes())));
    let fields = Vec::from_iter(headers.chain(url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes())));
    keys.check(&keys.find(&fields), to)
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
    use std::sync::LazyLock;

    use super::*;
    use crate::service::runs;

    const UNCHOSEN: &str = "";
    static KEYS: LazyLock<Keys> = LazyLock::new(|| toml::from_str(include_str!("../../config/keys.toml")).unwrap());

    fn check(upstream: &str, path: &str, headers: &[(&'static str, &str)]) -> Result<String, String> {
        let mut settings = Settings::built_in();
        if upstream != UNCHOSEN {
            settings.upstream = upstream.parse().unwrap();
        }
        let mut map = HeaderMap::new();
        headers.iter().for_each(|(name, value)| map.append(name.parse().unwrap(), value.parse().unwrap()));
        let known = Known { settings: &settings, keys: &KEYS, is_chosen: upstream != UNCHOSEN };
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

    /// A key of each shape that only one vendor has, with that vendor's name and one of its hosts.
    const OWN_KEYS: [(&str, &str, &str); 12] = [
        ("sk-ant-made.up.for.a.test", "anthropic", "api.anthropic.com"),
        ("sk-proj-0123456789abcdef", "openai", "api.openai.com"),
        ("sk-0123456789T3BlbkFJ0123456789", "openai", "eu.api.openai.com"),
        ("sk-or-v1-0123456789abcdef", "openrouter", "openrouter.ai"),
        ("ABSK0123456789abcdef0123", "bedrock", "bedrock-runtime.eu-west-1.amazonaws.com"),
        ("bedrock-api-key-0123456789", "bedrock", "bedrock-mantle.eu-west-1.api.aws"),
        ("ya29.0123456789abcdef0123", "google", "europe-west1-aiplatform.googleapis.com"),
        ("AIzaSy0123456789abcdef0123", "google", "generativelanguage.googleapis.com"),
        ("AQ.Ab0123456789abcdef0123", "google", "aiplatform.eu.rep.googleapis.com"),
        ("gsk_0123456789abcdef0123", "groq", "api.groq.com"),
        ("xai-0123456789abcdef0123", "xai", "API.X.AI."),
        ("csk-0123456789abcdef0123", "cerebras", "api.cerebras.ai"),
    ];

    #[test]
    fn a_vendors_key_goes_only_to_that_vendor_or_to_a_gateway() {
        for (key, owner, _) in OWN_KEYS {
            let send = |upstream: &str| check(upstream, "/v1/call", &[("authorization", &format!("Bearer {key}"))]);
            for (_, vendor, host) in OWN_KEYS {
                assert_eq!(send(&format!("https://{host}")).is_ok(), vendor == owner, "{key} to {host}");
            }
            for upstream in [UNCHOSEN, "https://api.deepseek.com", "https://api.mistral.ai"] {
                let why = send(upstream).unwrap_err();
                assert!(why.contains(&format!("/via/{owner}")) && why.contains("[upstreams]") && !why.contains(key));
            }
            assert!(send("https://gateway.test").is_ok() && send("https://bedrock-1.eu.elb.amazonaws.com").is_ok());
        }
    }

    #[test]
    fn a_key_is_found_in_any_header_or_query_parameter() {
        for (key, ..) in OWN_KEYS {
            let values = [key.to_owned(), format!("a=b; k={key}"), format!("{key}, sk-1"), format!("é {key}")];
            for name in ["x-api-key", "api-key", "x-goog-api-key", "x-anything", "cookie"] {
                for value in values.iter().filter(|value| !value.contains('=') || !name.ends_with("key")) {
                    assert!(check(UNCHOSEN, "/via/deepseek/v1/call", &[(name, value)]).is_err(), "{name}: {value}");
                }
            }
            for name in ["key", "API_KEY", "anything"] {
                let encoded = key.replace('0', "%30");
                assert!(check(UNCHOSEN, &format!("/v1/call?a=b&{name}={encoded}"), &[]).unwrap_err().contains(name));
            }
        }
        for name in ["x-litellm-api-key", "cf-aig-authorization", "helicone-auth", "ocp-apim-subscription-key"] {
            assert!(check(UNCHOSEN, "/via/anthropic/v1/messages", &[(name, "of-a-gateway")]).is_err(), "{name}");
        }
        let harmless = [
            ("x-api-key", ""),
            ("authorization", "Bearer"),
            ("idempotency-key", "0123456789abcdef0123456789abcdef"),
            ("user-agent", "xai-sdk/1.0"),
            ("proxy-authorization", "Basic dXNlcjpwYXNz"),
            ("x-trommel-token", "sk-ant-0123456789abcdef0123"),
        ];
        assert!(check(UNCHOSEN, "/via/deepseek/v1/messages?beta=true", &harmless).is_ok());
        assert!(check(UNCHOSEN, "/v1/messages", &harmless).unwrap_err().contains("/via/NAME"));
    }

    #[test]
    fn a_key_that_fits_several_vendors_needs_a_chosen_upstream() {
        let bare = [("authorization", "Bearer sk-0123456789abcdef0123456789abcdef")];
        assert!(check(UNCHOSEN, "/v1/call", &bare).unwrap_err().contains("have not chosen"));
        assert!(check("https://api.deepseek.com", "/v1/call", &bare).is_ok());
        for (name, is_sent) in [("deepseek", true), ("openai", true), ("anthropic", false), ("openrouter", false)] {
            assert_eq!(check(UNCHOSEN, &format!("/via/{name}/v1/call"), &bare).is_ok(), is_sent, "{name}");
        }
        let shapeless = [("authorization", "Bearer 0123456789abcdef")];
        assert!(check(UNCHOSEN, "/via/deepseek/v1/call", &shapeless).is_err());
        assert!(check("https://api.mistral.ai", "/v1/call", &shapeless).is_ok());
    }

    #[test]
    fn a_runs_guess_at_the_vendor_gets_no_key_that_could_be_a_gateways() {
        let (data_dir, secret) = (tempfile::tempdir().unwrap(), crate::private::secret());
        let folder = data_dir.path().join(runs::FOLDER).join(runs::name_of(&secret));
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(folder.join(runs::UPSTREAMS), r#"["https://api.openai.com"]"#).unwrap();
        let send = |mark: &str, key: &str| {
            let (path, mut headers) = (format!("/via/run-{secret}-0{mark}/v1/responses"), HeaderMap::new());
            headers.insert(header::AUTHORIZATION, key.parse().unwrap());
            let run = RunAddress::at(data_dir.path(), &path, &headers).unwrap();
            let known = Known { settings: &Settings::built_in(), keys: &KEYS, is_chosen: true };
            route(&known, Some(&run), &path.parse().unwrap(), &headers).map(|_| ()).map_err(|refusal| refusal.message)
        };
        assert!(send("~guess", "Bearer sk-1234").unwrap_err().contains("export your provider's address"));
        assert_eq!([send("~guess", "Bearer sk-proj-1234"), send("", "Bearer sk-1234")], [Ok(()), Ok(())]);
    }

    #[test]
    fn a_chatgpt_login_goes_to_no_other_vendor() {
        let login = [("authorization", "Bearer eyJhbGciOi.e30.c2ln"), ("chatgpt-account-id", "1")];
        for path in ["/via/openai/v1/responses", "/via/openai~openai/v1/responses", "/via/chatgpt/v1/responses"] {
            assert_eq!(check(UNCHOSEN, path, &login).unwrap(), "chatgpt.com/backend-api/codex/responses");
        }
        for upstream in [UNCHOSEN, "https://api.x.ai", "https://api.z.ai"] {
            assert!(check(upstream, "/v1/responses", &login).unwrap_err().contains("/via/openai"));
        }
    }

    #[test]
    fn an_address_that_is_pinned_to_a_vendor_takes_no_key_that_could_be_a_gateways() {
        let send = |key| check(UNCHOSEN, "/via/openai~openai/v1/responses", &[("authorization", key)]);
        assert!(send("Bearer sk-proj-new").is_ok());
        for key in ["Bearer sk-1234", "Bearer sk-Zx0_9aB-cD1eF2gH3iJ4kL", "Bearer eyJhbGciOi.e30.c2ln"] {
            assert!(send(key).unwrap_err().contains("trommel attach"), "{key}");
        }
    }
}
