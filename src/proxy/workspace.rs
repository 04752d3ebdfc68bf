//! Keeps a ChatGPT workspace's requests in its region.
//!
//! Codex asks ChatGPT for its workspace's own origin and routing header, but drops both once its base URL is a proxy's.
//! So trommel asks the same question with the same login, and sends nothing on until it has an answer.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use actix_web::http::header::{self, HeaderMap, HeaderValue};
use actix_web::http::{Method, StatusCode};
use parking_lot::Mutex;
use serde_json::Value;
use trommel_core::history::Key;
use trommel_io::net::{BaseUrl, Client};
use url::Url;

use super::refusal::Refusal;
use super::upstreams::Target;
use crate::agents::codex;
use crate::settings::Settings;

pub const ROUTING_HEADER: &str = "x-openai-account-routing-override";
const ACCOUNT_HEADER: &str = "chatgpt-account-id";
const QUESTION: &str = "/backend-api/wham/accounts/check";
/// The headers that say who asks.
const LOGIN: [&str; 6] = ["authorization", ACCOUNT_HEADER, "x-openai-fedramp", "cookie", "originator", "user-agent"];
const UNCONSTRAINED: &str = "NO_CONSTRAINT";
/// As long as Codex waits.
const PATIENCE: Duration = Duration::from_secs(15);
/// Codex keeps an answer for as long as it runs, but a proxy may run for months.
const LIFETIME: Duration = Duration::from_hours(1);
const MOST_REMEMBERED: usize = 4096;

#[derive(Clone)]
struct Route {
    origin: Url,
    header: Option<HeaderValue>,
    learnt_at: Instant,
}

/// By a hash of the login.
static ROUTES: LazyLock<Mutex<HashMap<Key, Route>>> = LazyLock::new(Mutex::default);

/// Whether a request takes a ChatGPT login to ChatGPT itself. A gateway of the user's chooses its own way there.
pub fn is_bound(settings: &Settings, target: &Target, headers: &HeaderMap) -> bool {
    let is_chatgpt = || {
        target.origin.domain().is_some_and(|host| host == "chatgpt.com" || host.ends_with(".chatgpt.com"))
            || settings.upstreams.get("chatgpt").is_some_and(|url| url.0.origin() == target.origin.origin())
    };
    let has_login = || headers.contains_key(ACCOUNT_HEADER) && headers.contains_key(header::AUTHORIZATION);
    target.path.starts_with("/backend-api/codex/") && has_login() && is_chatgpt()
}

/// Points `target` at the workspace's own origin.
pub async fn follow(client: &Client, target: &mut Target, headers: &HeaderMap) -> Result<(), Refusal> {
    let value = |name| headers.get(name).map_or(&b""[..], HeaderValue::as_bytes);
    let is_codex = value("originator").to_ascii_lowercase().starts_with(b"codex");
    if is_codex && codex::chatgpt_host().is_some_and(|own| own.origin() != target.origin.origin()) {
        let message = "Codex's chatgpt_base_url names a host of your workspace's own, and through trommel requests could \
            leave its region; run `trommel detach codex`, or set upstreams.chatgpt to that host's /backend-api/codex";
        return Err(Refusal::new(StatusCode::BAD_REQUEST, message));
    }
    let key = Key::of([target.origin.as_str().as_bytes(), value("authorization"), value(ACCOUNT_HEADER)]);
    let known = ROUTES.lock().get(&key).filter(|route| route.learnt_at.elapsed() < LIFETIME).cloned();
    let route = match known {
        Some(route) => route,
        None => {
            let answer = tokio::time::timeout(PATIENCE, ask(client, &target.origin, headers)).await;
            let answer = answer.map_err(|_| unknown("it did not answer in time"))??;
            let route = read(&answer, value(ACCOUNT_HEADER), &target.origin).map_err(unknown)?;
            let mut routes = ROUTES.lock();
            if routes.len() >= MOST_REMEMBERED {
                routes.clear();
            }
            routes.insert(key, route.clone());
            route
        }
    };
    (target.origin, target.routing) = (route.origin, route.header);
    Ok(())
}

async fn ask(client: &Client, origin: &Url, headers: &HeaderMap) -> Result<Value, Refusal> {
    let mut request = client.with_new_pool().request_path(Method::GET, origin, QUESTION);
    for (name, value) in headers.iter().filter(|(name, _)| LOGIN.contains(&name.as_str())) {
        request.headers_mut().append(name.clone(), value.clone());
    }
    let mut answer = request.insert_header((header::ACCEPT, "application/json")).send().await.map_err(unknown)?;
    match answer.status() {
        StatusCode::OK => serde_json::from_slice(&answer.body().await.map_err(unknown)?).map_err(unknown),
        // On this status the harness renews its login.
        status @ StatusCode::UNAUTHORIZED => Err(Refusal::new(status, "ChatGPT refused the login; sign in again")),
        status => Err(unknown(format!("it answered {status}"))),
    }
}

fn read(answer: &Value, account: &[u8], asked: &Url) -> Result<Route, &'static str> {
    let is_own = |entry: &&Value| entry["id"].as_str().is_some_and(|id| id.as_bytes() == account);
    let own: Vec<_> = answer["accounts"].as_array().into_iter().flatten().filter(is_own).collect();
    let [entry] = own[..] else { return Err("its answer does not name the workspace once") };
    let is_origin = |url: &Url| url.path() == "/" && ["https", asked.scheme()].contains(&url.scheme());
    let origin = match entry["workspace_backend_origin"].as_str().unwrap_or_default() {
        UNCONSTRAINED => asked.clone(),
        text => text.parse().ok().map(|BaseUrl(url)| url).filter(is_origin).ok_or("it named no usable origin")?,
    };
    let header = match entry["account_routing_override"].as_str().unwrap_or_default() {
        UNCONSTRAINED => None,
        text => Some(text.parse().ok().filter(|_| !text.is_empty()).ok_or("it named no usable routing")?),
    };
    Ok(Route { origin, header, learnt_at: Instant::now() })
}

fn unknown(cause: impl Display) -> Refusal {
    let message = format!(
        "trommel asked ChatGPT for your workspace's region, and could not learn it ({cause}), so it sent nothing on; \
         try again, or run the agent without trommel"
    );
    Refusal::new(StatusCode::BAD_GATEWAY, message)
}

/// Codex follows no redirect from its workspace's origin, but it would follow one from a proxy.
pub fn check_answer(status: StatusCode) -> Result<(), Refusal> {
    if status.is_redirection() {
        let message = "ChatGPT answered with a redirect, which might lead out of your workspace's region; try again";
        return Err(Refusal::new(StatusCode::BAD_GATEWAY, message));
    }
    Ok(())
}
