//! Receives and decompresses a request's body, within the limits.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use actix_web::http::StatusCode;
use actix_web::http::header::{self, HeaderMap};
use actix_web::web;
use bytes::Bytes;
use futures_util::StreamExt;

use super::refusal::Refusal;

/// A client that sends nothing for this long has gone, and must not keep its share of the room.
const STALL: Duration = Duration::from_secs(60);

/// The memory that the bodies in flight may take together.
pub struct Room {
    capacity: usize,
    used: Arc<AtomicUsize>,
}

/// One request's share, given back when it is dropped.
pub struct Share {
    capacity: usize,
    used: Arc<AtomicUsize>,
    own: usize,
}

impl Room {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, used: Arc::default() }
    }

    pub fn enter(&self) -> Share {
        Share { capacity: self.capacity, used: self.used.clone(), own: 0 }
    }
}

impl Share {
    fn take(&mut self, bytes: usize) -> Result<(), Refusal> {
        let others = self.used.fetch_add(bytes, Ordering::Relaxed) - self.own;
        self.own += bytes;
        // A request that is alone always fits, or no retry could ever succeed.
        if others > 0 && others + self.own > self.capacity {
            return Err(Refusal::busy(
                "trommel has more requests in flight than limits.in_flight_mib allows; try again",
            ));
        }
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.used.fetch_sub(self.own, Ordering::Relaxed);
    }
}

fn too_large(limit: usize) -> Refusal {
    let message = format!("the request's body is larger than {} MiB, which is trommel's limits.body_mib", limit >> 20);
    Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, message)
}

pub async fn read(
    headers: &HeaderMap,
    mut payload: web::Payload,
    limit: usize,
    room: &mut Share,
) -> Result<Bytes, Refusal> {
    let announced =
        headers.get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok()).unwrap_or(0);
    if announced > limit {
        return Err(too_large(limit));
    }
    room.take(announced)?;
    let mut body = Vec::with_capacity(announced);
    let stalled = |_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "the request's body stopped arriving");
    while let Some(chunk) = tokio::time::timeout(STALL, payload.next()).await.map_err(stalled)? {
        let chunk = chunk.map_err(|error| Refusal::new(StatusCode::BAD_REQUEST, error))?;
        if body.len() + chunk.len() > limit {
            return Err(too_large(limit));
        }
        if announced == 0 {
            room.take(chunk.len())?;
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body.into())
}

/// The body without its content encoding. `None` if that is unknown or damaged, which is for the upstream to answer.
pub async fn decode(
    headers: &HeaderMap,
    body: Bytes,
    limit: usize,
    room: &mut Share,
) -> Result<Option<Bytes>, Refusal> {
    let encoding = headers.get(header::CONTENT_ENCODING).map(|name| name.as_bytes().to_ascii_lowercase());
    let Some(encoding) = encoding.filter(|name| name != b"identity") else { return Ok(Some(body)) };
    let inflate = move || {
        let decoder: Box<dyn Read> = match encoding.as_slice() {
            b"gzip" | b"x-gzip" => Box::new(flate2::bufread::MultiGzDecoder::new(&body[..])),
            b"zstd" => Box::new(zstd::Decoder::with_buffer(&body[..]).ok()?),
            _ => return None,
        };
        let mut decoded = Vec::new();
        decoder.take(limit as u64 + 1).read_to_end(&mut decoded).ok().map(|_| decoded)
    };
    // A small body may inflate to the limit, so its size says nothing about the work.
    let Some(decoded) = web::block(inflate).await.ok().flatten() else { return Ok(None) };
    if decoded.len() > limit {
        return Err(too_large(limit));
    }
    room.take(decoded.len())?;
    Ok(Some(decoded.into()))
}
