//! Posts to a remote judge, and tries again while that can still end before the deadline.

use std::time::{Duration, Instant, SystemTime};

use awc::error::PayloadError;
use awc::http::header::{HeaderMap, HttpDate};
use awc::http::{Method, header};
use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;

use super::{Endpoint, Failure};
use trommel_core::redact::redact;
use trommel_core::text::start_of;
use trommel_io::net::Client;

const RETRIES: usize = 3;
const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const MAX_REPLY_BYTES: usize = 16 << 20;
const QUOTED_BYTES: usize = 2048;

pub async fn post(client: &Client, endpoint: &Endpoint, body: Bytes, deadline: Instant) -> Result<Bytes, Failure> {
    let next_wait = |(failure, asked): &(Failure, Option<Duration>), backoff: Option<Duration>| {
        let wait = backoff.map(|backoff| asked.unwrap_or(backoff))?;
        let is_passing =
            matches!(failure, Failure::Unreachable(_) | Failure::Refused { status: 408 | 429 | 500.., .. });
        (is_passing && wait <= LONGEST_WAIT && Instant::now() + wait < deadline).then_some(wait)
    };
    let backoff = ExponentialBuilder::new().with_min_delay(FIRST_BACKOFF).with_max_times(RETRIES);
    let attempts = (|| once(client, endpoint, body.clone())).retry(backoff).adjust(next_wait);
    let outcome = tokio::time::timeout_at(deadline.into(), attempts).await.map_err(|_| Failure::Timeout)?;
    outcome.map_err(|(failure, _)| failure)
}

/// A failure comes with the wait that the judge asked for, if any.
async fn once(client: &Client, endpoint: &Endpoint, body: Bytes) -> Result<Bytes, (Failure, Option<Duration>)> {
    let mut request = client.own_request(Method::POST, &endpoint.url).content_type("application/json");
    if let Some(key) = endpoint.key.get() {
        request = request.bearer_auth(key);
    }
    let mut response =
        request.send_body(body).await.map_err(|error| (Failure::Unreachable(error.to_string()), None))?;
    let reply = response.body().limit(MAX_REPLY_BYTES).await.map_err(|error| match error {
        PayloadError::Overflow => (Failure::Invalid("it is larger than 16 MiB".to_owned()), None),
        error => (Failure::Unreachable(error.to_string()), None),
    })?;
    let status = response.status().as_u16();
    if status == 200 {
        return Ok(reply);
    }
    // An error may quote the request, key included.
    let text = redact(&String::from_utf8_lossy(&reply), std::slice::from_ref(&endpoint.key));
    let clipped = if text.len() > QUOTED_BYTES { " [clipped]" } else { "" };
    let body = format!("{}{clipped}", start_of(&text, QUOTED_BYTES));
    let overflows = status == 400 && memchr::memmem::find(&reply, b"max_tokens_exceeded").is_some();
    Err((if overflows { Failure::Overflow } else { Failure::Refused { status, body } }, asked_wait(response.headers())))
}

fn asked_wait(headers: &HeaderMap) -> Option<Duration> {
    let text = |name: &str| headers.get(name)?.to_str().ok().map(str::trim);
    let span = |name, unit: f64| Duration::try_from_secs_f64(text(name)?.parse::<f64>().ok()? * unit).ok();
    span("retry-after-ms", 0.001).or_else(|| span("retry-after", 1.0)).or_else(|| {
        let date: SystemTime = text(header::RETRY_AFTER.as_str())?.parse::<HttpDate>().ok()?.into();
        Some(date.duration_since(SystemTime::now()).unwrap_or_default())
    })
}
