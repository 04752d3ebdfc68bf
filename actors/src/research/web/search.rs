//! Asks Brave, SearXNG or Tavily, each within its own limits.

use std::time::Duration;

use awc::http::header::{self, HeaderMap};
use awc::http::{Method, StatusCode};
use serde_json::{Value, json};

use super::{Hit, Problem, in_words, is_challenge, problem};
use crate::research::{Provider, Settings};
use trommel_io::net::{BaseUrl, Client};

/// For one request. SearXNG waits for its slowest engine.
const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_REPLY_BYTES: usize = 8 << 20;
/// Enough for a limit by the second. A longer wait is reported, since an agent is waiting too.
const MAX_WAIT: Duration = Duration::from_secs(3);
const RETRIES: usize = 2;
/// Brave's and Tavily's limits. SearXNG has none, but the engines behind it have similar ones.
const QUERY_CHARS: usize = 400;
const BRAVE_QUERY_WORDS: usize = 50;
const PAGE_SIZE: usize = 20;
/// SearXNG has no page size, and gives about ten results from each engine.
const SEARXNG_PAGES: usize = 5;
/// Of a provider's own explanation.
const QUOTED_CHARS: usize = 300;

#[derive(Clone, Copy)]
enum Engine<'a> {
    Brave { key: &'a str },
    Searxng { base: &'a BaseUrl },
    Tavily { key: Option<&'a str> },
}

struct Reply {
    status: StatusCode,
    wait: Option<Duration>,
    /// Null if it is not JSON.
    body: Value,
    /// Whether it is a web page, or leads to one.
    is_page: bool,
    is_challenge: bool,
}

pub async fn search(client: &Client, query: &str, settings: &Settings) -> Result<Vec<Hit>, Problem> {
    let (engine, wanted) = (Engine::choose(settings)?, settings.search_results);
    let (words, pages) = match engine {
        // Each page is billed, so a short one is not made up for.
        Engine::Brave { .. } => (BRAVE_QUERY_WORDS, wanted.div_ceil(PAGE_SIZE)),
        Engine::Searxng { .. } => (usize::MAX, SEARXNG_PAGES),
        Engine::Tavily { .. } => (usize::MAX, 1),
    };
    let (query, mut hits) = (shorten(query, words), Vec::<Hit>::new());
    for page in 0..pages {
        let (found, has_more) = match engine.page(client, &query, page, settings).await {
            Ok(results) => results,
            Err(problem) if hits.is_empty() => return Err(problem),
            Err(problem) => {
                tracing::warn!("searching on with the first {} results: {}", hits.len(), problem.message);
                break;
            }
        };
        let before = hits.len();
        for hit in found {
            if hits.len() < wanted && hits.iter().all(|known| known.url != hit.url) {
                hits.push(hit);
            }
        }
        if !has_more || hits.len() == before || hits.len() == wanted {
            break;
        }
    }
    Ok(hits)
}

impl<'a> Engine<'a> {
    fn choose(settings: &'a Settings) -> Result<Self, Problem> {
        let brave = settings.brave_api_key.get().map(|key| Self::Brave { key });
        let searxng = settings.searxng_url.as_ref().map(|base| Self::Searxng { base });
        let tavily = Self::Tavily { key: settings.tavily_api_key.get() };
        let missing = |message| problem("search_not_configured", message);
        match settings.provider {
            Provider::Auto => Ok(brave.or(searxng).unwrap_or(tavily)),
            Provider::Brave => brave.ok_or_else(|| {
                missing("Brave needs a key; set research.brave_api_key, or choose another research.provider")
            }),
            Provider::Searxng => searxng.ok_or_else(|| {
                missing("SearXNG needs an address; set research.searxng_url, or choose another research.provider")
            }),
            Provider::Tavily => Ok(tavily),
        }
    }

    /// Its name, and the setting that holds its address.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Brave { .. } => ("Brave", "research.brave_url"),
            Self::Searxng { .. } => ("SearXNG", "research.searxng_url"),
            Self::Tavily { .. } => ("Tavily", "research.tavily_url"),
        }
    }

    /// A page's hits, and whether another page may follow. Pages count from 0.
    async fn page(
        self,
        client: &Client,
        query: &str,
        page: usize,
        settings: &Settings,
    ) -> Result<(Vec<Hit>, bool), Problem> {
        let mut retries = 0..RETRIES;
        loop {
            let reply = self.send(client, query, page, settings).await?;
            match reply.wait.filter(|wait| reply.status == StatusCode::TOO_MANY_REQUESTS && *wait <= MAX_WAIT) {
                Some(wait) if retries.next().is_some() => tokio::time::sleep(wait).await,
                _ if self.is_wall(&reply) => return Err(self.blocked(reply.status)),
                _ if reply.status.is_success() && reply.body["error"].is_null() => return self.read(&reply.body),
                _ => return Err(self.refusal(&reply)),
            }
        }
    }

    async fn send(self, client: &Client, query: &str, page: usize, settings: &Settings) -> Result<Reply, Problem> {
        let count = settings.search_results.min(PAGE_SIZE);
        let start = |method, url| client.own_request(method, &url).insert_header((header::ACCEPT, "application/json"));
        let sent = match self {
            Self::Brave { key } => {
                let mut url = settings.brave_url.with_path("/res/v1/web/search");
                url.query_pairs_mut()
                    .extend_pairs([("q", query), ("count", &count.to_string()), ("offset", &page.to_string())])
                    // The spelling check would "correct" identifiers.
                    .extend_pairs([("result_filter", "web"), ("text_decorations", "false"), ("spellcheck", "false")]);
                start(Method::GET, url).insert_header(("x-subscription-token", key)).send()
            }
            Self::Searxng { base } => {
                let mut url = base.with_path("/search");
                url.query_pairs_mut().extend_pairs([
                    ("q", query),
                    ("format", "json"),
                    ("pageno", &(page + 1).to_string()),
                ]);
                start(Method::GET, url).send()
            }
            Self::Tavily { key } => {
                let request = start(Method::POST, settings.tavily_url.with_path("/search"));
                let request = match key {
                    Some(key) => request.bearer_auth(key),
                    None => request.insert_header(("x-tavily-access-mode", "keyless")),
                };
                request.send_json(&json!({"query": query, "max_results": count, "search_depth": "basic"}))
            }
        };
        let exchange = async {
            let mut response = sent.await.map_err(|error| error.to_string())?;
            let bytes = response.body().limit(MAX_REPLY_BYTES).await.map_err(|error| error.to_string())?;
            let body = serde_json::from_slice(&bytes).unwrap_or_default();
            let (status, headers) = (response.status(), response.headers());
            let is_html = String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').trim_start().starts_with('<');
            let (is_page, is_challenge) = (is_html || status.is_redirection(), is_challenge(headers));
            Ok(Reply { status, wait: asked_wait(headers, &body), body, is_page, is_challenge })
        };
        let outcome = tokio::time::timeout(TIMEOUT, exchange).await.unwrap_or_else(|_| Err("it timed out".to_owned()));
        let (name, setting) = self.names();
        outcome.map_err(|cause| {
            problem("search_unavailable", format!("cannot reach {name}: {cause}; check the network and {setting}"))
        })
    }

    fn read(self, body: &Value) -> Result<(Vec<Hit>, bool), Problem> {
        let (results, snippet, has_more) = match self {
            Self::Brave { .. } => {
                (&body["web"]["results"], "description", body["query"]["more_results_available"] != false)
            }
            Self::Searxng { .. } | Self::Tavily { .. } => (&body["results"], "content", true),
        };
        let is_brave = matches!(self, Self::Brave { .. });
        let results = match results.as_array() {
            Some(results) => results.as_slice(),
            // Brave leaves out a section without results.
            None if is_brave && body.is_object() => &[],
            None => {
                let (name, setting) = self.names();
                return Err(problem("search_failed", format!("{name}'s reply holds no results list; check {setting}")));
            }
        };
        let down = &body["unresponsive_engines"];
        if results.is_empty() && !down[0].is_null() {
            let word = |value: &Value| self.quote(value.as_str().unwrap_or_default());
            let engine = |pair: &Value| format!("{} ({})", word(&pair[0]), word(&pair[1]));
            let engines = self.quote(&down.as_array().into_iter().flatten().map(engine).collect::<Vec<_>>().join(", "));
            let message =
                format!("SearXNG's engines did not answer: {engines}; try again later, or turn on other engines");
            return Err(problem("search_unavailable", message));
        }
        let text = |value: &Value| match value.as_str().unwrap_or_default() {
            text if is_brave => unescape(text),
            text => text.to_owned(),
        };
        let hit = |result: &Value| {
            let url = result["url"].as_str().filter(|url| !url.is_empty())?.to_owned();
            Some(Hit { title: text(&result["title"]), url, snippet: text(&result[snippet]) })
        };
        Ok((results.iter().filter_map(hit).collect(), has_more))
    }

    /// The services answer in JSON, so a web page comes from something that stands in front of them.
    fn is_wall(self, reply: &Reply) -> bool {
        reply.is_challenge
            || match (self, reply.status.as_u16()) {
                // SearXNG's own way to say that JSON is turned off.
                (Self::Searxng { .. }, 403) => false,
                (_, 200..=399 | 401 | 403) => reply.is_page,
                _ => false,
            }
    }

    fn blocked(self, status: StatusCode) -> Problem {
        let ((name, setting), status) = (self.names(), status.as_u16());
        let message = format!(
            "{name} answered {status} with a web page in place of results, as a CAPTCHA, a block page or a login does; \
             try again later, check {setting}, or choose another research.provider"
        );
        problem("search_blocked", message)
    }

    fn refusal(self, Reply { status, wait, body, .. }: &Reply) -> Problem {
        let (name, setting) = self.names();
        let reason = body["error"]["code"].as_str().unwrap_or_default();
        let is_about_key = reason.contains("TOKEN") || body["error"]["meta"]["component"] == "authentication";
        let later = wait.map_or("try again later".to_owned(), |wait| format!("try again in {}", in_words(wait)));
        let (code, advice) = match (self, status.as_u16()) {
            (Self::Brave { .. }, status @ (401 | 403 | 422)) if status != 422 || is_about_key => {
                ("search_auth", "check research.brave_api_key and its plan".to_owned())
            }
            (Self::Searxng { .. }, 403) => {
                ("search_not_configured", "add json to search.formats in its settings.yml".to_owned())
            }
            (Self::Searxng { .. }, 429) => ("search_rate_limited", format!("{later}, or turn off its server.limiter")),
            (Self::Tavily { key: None }, status)
                if matches!(status, 429 | 432 | 433) || wait.is_some() && status < 500 =>
            {
                (
                    "search_rate_limited",
                    format!("{later}, or set research.tavily_api_key, research.brave_api_key or research.searxng_url"),
                )
            }
            (Self::Tavily { .. }, 401 | 403) => {
                ("search_auth", "set research.tavily_api_key to a valid key".to_owned())
            }
            (Self::Tavily { .. }, 432 | 433) => {
                ("search_rate_limited", "raise the limit of the plan behind research.tavily_api_key".to_owned())
            }
            (_, 429) => ("search_rate_limited", later),
            (_, 500..) => ("search_unavailable", later),
            _ => ("search_failed", format!("check the query and {setting}")),
        };
        let places = ["/error/detail", "/error/message", "/error/code", "/error", "/detail/error", "/detail"];
        let detail = places.iter().find_map(|place| body.pointer(place)?.as_str());
        let detail = detail.map(|detail| format!(" ({})", self.quote(detail))).unwrap_or_default();
        problem(code, format!("{name} answered {}{detail}; {advice}", status.as_u16()))
    }

    /// An error may repeat the request, key included.
    fn quote(self, text: &str) -> String {
        let text = match self {
            Self::Brave { key } | Self::Tavily { key: Some(key) } => &text.replace(key, "[key]"),
            _ => text,
        };
        text.chars().take(QUOTED_CHARS).collect()
    }
}

/// Brave lists a value for each window. The wait is for the latest of those that are used up; a limit of 0 is none.
fn asked_wait(headers: &HeaderMap, body: &Value) -> Option<Duration> {
    let numbers = |name: &str| {
        let list = headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        list.split(',').map_while(|number| number.trim().parse::<f64>().ok())
    };
    let windows = numbers("x-ratelimit-limit").zip(numbers("x-ratelimit-remaining")).zip(numbers("x-ratelimit-reset"));
    let resets = windows.filter(|((limit, left), _)| *limit > 0.0 && *left == 0.0).map(|(_, reset)| reset);
    let asked = resets.chain(numbers("retry-after")).chain(body["error"]["retry_after_seconds"].as_f64());
    Duration::try_from_secs_f64(asked.reduce(f64::max)?).ok()
}

/// The query's start, in whole words if it has any.
fn shorten(query: &str, words: usize) -> String {
    let query = query.split_whitespace().take(words).collect::<Vec<_>>().join(" ");
    let Some((end, next)) = query.char_indices().nth(QUERY_CHARS) else { return query };
    // Chinese has no spaces, so the last one may be far back.
    let boundary = query[..end].rfind(' ').filter(|space| next != ' ' && *space > end / 2);
    query[..boundary.unwrap_or(end)].to_owned()
}

/// Decodes entities, and keeps what only looks like a tag, such as `Vec<T>`.
fn unescape(text: &str) -> String {
    let text = text.replace("<strong>", "").replace("</strong>", "");
    if text.contains('&') { dom_query::Document::from(text.replace('<', "&lt;")).text().to_string() } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_query_is_cut_between_words_or_characters() {
        assert_eq!(shorten(" a\n b  c ", 2), "a b");
        assert_eq!(shorten(&"semaphore ".repeat(45), 50), "semaphore ".repeat(40).trim());
        assert_eq!(shorten(&format!("rust {}", "锁".repeat(500)), 50).chars().count(), QUERY_CHARS);
    }

    #[test]
    fn entities_are_decoded_and_generics_are_kept() {
        assert_eq!(unescape("<strong>Vec</strong><T> &amp; it&#x27;s &lt;b&gt;"), "Vec<T> & it's <b>");
    }
}
