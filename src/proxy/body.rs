//! Receives and decompresses a request's body, within the limits.

use std::io::Read;
use std::time::Duration;

use actix_web::http::StatusCode;
use actix_web::http::header::{self, HeaderMap};
use actix_web::web;
use bytes::Bytes;
use futures_util::StreamExt;

use super::refusal::Refusal;
use crate::room::{Full, Share};

/// A client that sends nothing for this long has gone, and must not keep its share of the room.
const STALL: Duration = Duration::from_secs(60);

impl From<Full> for Refusal {
    fn from(_: Full) -> Self {
        Self::busy("trommel has more requests in flight than limits.in_flight_mib allows; try again")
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
