//! Fetches one page, within its limits of time, size and redirects.

use std::fmt::Display;
use std::time::Duration;

use awc::error::SendRequestError;
use awc::http::{Method, StatusCode, header};
use futures_util::StreamExt;
use url::{ParseError, Url};

use super::{Page, Problem, decode, in_words, is_challenge, problem};
use crate::research::Settings;
use trommel_io::net::{Client, Refused};

const ACCEPT: &str = "text/html, application/xhtml+xml, text/markdown, text/plain;q=0.9, */*;q=0.1";

/// What a link or a redirect may lead to. Its addresses are checked by the client, as it dials.
pub fn target(parsed: Result<Url, ParseError>) -> Result<Url, Problem> {
    let mut url = parsed.map_err(|error| problem("invalid_url", format!("skipped: not a URL ({error})")))?;
    if !["http", "https"].contains(&url.scheme()) || !url.username().is_empty() || url.password().is_some() {
        return Err(problem("invalid_url", "skipped: only http and https URLs without credentials are fetched"));
    }
    url.set_fragment(None);
    Ok(url)
}

/// `client` must be a guarded one.
pub async fn fetch(client: &Client, url: Url, settings: &Settings) -> Result<Page, Problem> {
    // One deadline for every hop and byte, which a page that trickles cannot renew.
    let limit = Duration::from_secs(settings.fetch_seconds.into());
    let late =
        |_| problem("timeout", format!("the page took over {}; research.fetch_seconds allows more", in_words(limit)));
    tokio::time::timeout(limit, follow(client, url, settings)).await.map_err(late)?
}

async fn follow(client: &Client, mut url: Url, settings: &Settings) -> Result<Page, Problem> {
    let limit = settings.fetch_kib * 1024;
    for _ in 0..=settings.redirects {
        let request = client.own_request(Method::GET, &url).insert_header((header::ACCEPT, ACCEPT));
        let mut response = request.insert_header((header::ACCEPT_ENCODING, "gzip")).send().await.map_err(unsent)?;
        let status = response.status();
        let field = |name: &str| response.headers().get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
        if let Some(location) = field("location").filter(|_| status.is_redirection()) {
            url = target(url.join(&location))?;
            continue;
        }
        check_status(status, is_challenge(response.headers()))?;
        let content_type = field("content-type").unwrap_or_default().into_owned();
        let media = decode::media(&content_type, url.path())?;
        let is_gzip = match field("content-encoding").unwrap_or_default().to_ascii_lowercase().as_str() {
            "gzip" | "x-gzip" => true,
            "" | "identity" => false,
            other => return Err(failed(format_args!("it came as {other:.40}, which was not asked for"))),
        };

        let mut bytes = Vec::new();
        while bytes.len() <= limit
            && let Some(chunk) = response.next().await
        {
            bytes.extend_from_slice(&chunk.map_err(failed)?);
        }
        let mut truncated = bytes.len() > limit;
        if is_gzip {
            bytes = decode::gunzip(&bytes, limit, truncated)?;
            truncated |= bytes.len() > limit;
        }
        bytes.truncate(limit);
        let (media, text) = decode::text(&bytes, &content_type, media)?;
        return Ok(Page { url, media, text, truncated });
    }
    let message = format!("the page redirects more than {} times; research.redirects allows more", settings.redirects);
    Err(problem("too_many_redirects", message))
}

fn check_status(status: StatusCode, is_challenge: bool) -> Result<(), Problem> {
    // 999 is no standard status, but some sites give it to robots.
    if is_challenge || matches!(status.as_u16(), 401 | 403 | 429 | 451 | 999) {
        Err(problem("blocked", format!("the site turned the request away ({status}); open the page in a browser")))
    } else if status.is_success() {
        Ok(())
    } else {
        Err(problem("http_error", format!("the site answered {status}")))
    }
}

fn unsent(error: SendRequestError) -> Problem {
    let Some(Refused(socket)) = Refused::behind(&error) else { return failed(error) };
    let message = format!("{} is not globally routable; if you trust it, add it to research.allow_hosts", socket.ip());
    problem("address_refused", message)
}

fn failed(cause: impl Display) -> Problem {
    problem("fetch_failed", format!("cannot fetch the page: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_web_urls_are_targets() {
        for url in ["ftp://docs.example/", "data:,a", "http://me@docs.example/", "http://:pw@docs.example/", "docs"] {
            assert_eq!(target(Url::parse(url)).unwrap_err().code, "invalid_url", "{url}");
        }
        assert_eq!(target(Url::parse("https://docs.example/a#b")).unwrap().as_str(), "https://docs.example/a");
    }
}
