//! What research asks of the web: search results, and pages as text.

mod addresses;
mod decode;
mod fetch;
mod search;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use awc::http::header::HeaderMap;
use serde::Serialize;
use url::Url;

pub use self::addresses::Rules;
use super::Settings;
use crate::cache::{self, Cache};
use trommel_io::net::{Client, Network};

/// Some hundreds of ordinary pages, or 32 of the largest that the default settings admit.
const CACHE_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub struct Hit {
    pub title: String,
    pub url: String,
    pub snippet: String,
}

pub struct Page {
    /// After redirects.
    pub url: Url,
    pub media: Media,
    pub text: String,
    /// Whether the page goes on past `research.fetch_kib`.
    pub truncated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Media {
    Html,
    Markdown,
    Plain,
}

/// The message says what to set or do, and never holds a key.
#[derive(Clone, Debug, Serialize)]
pub struct Problem {
    pub code: &'static str,
    pub message: String,
}

fn problem(code: &'static str, message: impl Into<String>) -> Problem {
    Problem { code, message: message.into() }
}

/// In the largest unit of which it holds two, rounded up.
fn in_words(span: Duration) -> String {
    let units = [(86_400.0, "day"), (3600.0, "hour"), (60.0, "minute")];
    let (size, unit) = units.into_iter().find(|(size, _)| span.as_secs_f64() >= 2.0 * size).unwrap_or((1.0, "second"));
    let count = (span.as_secs_f64() / size).ceil() as u64;
    format!("{count} {unit}{}", if count == 1 { "" } else { "s" })
}

/// Cloudflare and AWS mark their challenges, which come under various statuses.
fn is_challenge(headers: &HeaderMap) -> bool {
    headers.contains_key("cf-mitigated") || headers.contains_key("x-amzn-waf-action")
}

#[derive(Clone)]
pub struct Web {
    network: Arc<Network>,
    /// Unguarded: the operator chooses the provider, and SearXNG is usually local.
    providers: Client,
    pages: Rc<RefCell<Option<Rc<Pages>>>>,
}

/// Connections and pages are only good under the exceptions that admitted them.
struct Pages {
    rules: Rules,
    client: Client,
    cache: Cache<Url, (Instant, Arc<Page>)>,
}

impl Web {
    pub fn new(network: &Arc<Network>) -> Self {
        Self { network: network.clone(), providers: Client::new(network), pages: Rc::default() }
    }

    pub async fn search(&self, query: &str, settings: &Settings) -> Result<Vec<Hit>, Problem> {
        search::search(&self.providers, query, settings).await
    }

    /// One page, with all its limits. The caller runs several at once.
    pub async fn fetch(&self, url: &str, settings: &Settings) -> Result<Arc<Page>, Problem> {
        let (url, pages) = (fetch::target(Url::parse(url))?, self.pages(&settings.allow_hosts));
        let stay = Duration::from_secs(u64::from(settings.cache_minutes) * 60);
        if let Some((_, page)) = pages.cache.get(&url).filter(|(at, _)| at.elapsed() < stay) {
            return Ok(page);
        }
        let page = Arc::new(fetch::fetch(&pages.client, url.clone(), settings).await?);
        if !stay.is_zero() {
            pages.cache.insert(url, (Instant::now(), page.clone()));
        }
        Ok(page)
    }

    /// Has the next `fetch` of this page ask the site.
    pub fn forget(&self, url: &str) {
        if let (Ok(url), Some(pages)) = (fetch::target(Url::parse(url)), &*self.pages.borrow()) {
            pages.cache.remove(&url);
        }
    }

    fn pages(&self, rules: &Rules) -> Rc<Pages> {
        let mut current = self.pages.borrow_mut();
        current.take_if(|pages| pages.rules != *rules);
        let build = || {
            let guard = rules.clone();
            let client = Client::guarded(&self.network, Arc::new(move |host, address| guard.allow(host, address)));
            let cache = cache::bounded(CACHE_BYTES, |(_, page): &(Instant, Arc<Page>)| {
                size_of::<Page>() + 2 * page.url.as_str().len() + page.text.capacity()
            });
            Rc::new(Pages { rules: rules.clone(), client, cache })
        };
        current.get_or_insert_with(build).clone()
    }
}
