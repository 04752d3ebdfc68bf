//! Receives and decompresses a request's body, within the limits.

use std::io::Read;
use std::time::Duration;

use actix_web::error::PayloadError;
use actix_web::http::StatusCode;
use actix_web::http::header::{self, HeaderMap};
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use tokio::time::{Instant, timeout_at};

use super::refusal::Refusal;
use crate::service::memory::Reservation;

/// A client that takes longer than this over `PROGRESS_BYTES` has stalled, and must not keep its reservation.
const PATIENCE: Duration = Duration::from_secs(60);
const PROGRESS_BYTES: usize = 16 * 1024;
/// The most that is allocated on a client's word.
const PREALLOCATED_BYTES: usize = 1 << 20;
const DECOMPRESSED_PIECE_BYTES: usize = 64 * 1024;

pub async fn read(
    headers: &HeaderMap,
    payload: impl Stream<Item = Result<Bytes, PayloadError>> + Unpin,
    limit: usize,
    reservation: &mut Reservation,
) -> Result<Bytes, Refusal> {
    let announced =
        headers.get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok()).unwrap_or(0);
    if announced > limit {
        return Err(too_large(limit));
    }
    let body = Buffer { bytes: Vec::with_capacity(announced.min(PREALLOCATED_BYTES)), limit, reservation };
    receive(payload, body, PATIENCE).await
}

async fn receive(
    mut payload: impl Stream<Item = Result<Bytes, PayloadError>> + Unpin,
    mut body: Buffer<'_>,
    patience: Duration,
) -> Result<Bytes, Refusal> {
    let stalled = |_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "the request's body stopped arriving");
    let (mut deadline, mut goal) = (Instant::now() + patience, PROGRESS_BYTES);
    while let Some(chunk) = timeout_at(deadline, payload.next()).await.map_err(stalled)? {
        body.push(&chunk.map_err(|error| Refusal::new(StatusCode::BAD_REQUEST, error))?)?;
        if body.bytes.len() >= goal {
            (deadline, goal) = (Instant::now() + patience, body.bytes.len() + PROGRESS_BYTES);
        }
    }
    Ok(body.bytes.into())
}

/// The body without its content encoding. `None` if that is unknown or damaged, which is for the upstream to answer.
pub async fn decode(
    headers: &HeaderMap,
    body: Bytes,
    limit: usize,
    reservation: &mut Reservation,
) -> Result<Option<Bytes>, Refusal> {
    let encoding = headers.get(header::CONTENT_ENCODING).map(|name| name.as_bytes().to_ascii_lowercase());
    let Some(encoding) = encoding.filter(|name| name != b"identity") else { return Ok(Some(body)) };
    // A small body may inflate to the limit, so its size says nothing about the work.
    let job = move |reservation: &mut Reservation| {
        decompress(&encoding, &body, Buffer { bytes: Vec::new(), limit, reservation })
    };
    reservation.decompress(job).await.flatten().transpose()
}

fn decompress(encoding: &[u8], body: &[u8], mut decoded: Buffer<'_>) -> Option<Result<Bytes, Refusal>> {
    let mut decoder: Box<dyn Read> = match encoding {
        b"gzip" | b"x-gzip" => Box::new(flate2::bufread::MultiGzDecoder::new(body)),
        b"zstd" => Box::new(zstd::Decoder::with_buffer(body).ok()?),
        _ => return None,
    };
    let mut piece = vec![0; DECOMPRESSED_PIECE_BYTES];
    while let length @ 1.. = decoder.read(&mut piece).ok()? {
        if let Err(refusal) = decoded.push(&piece[..length]) {
            return Some(Err(refusal));
        }
    }
    Some(Ok(decoded.bytes.into()))
}

/// A growing body, whose every byte is charged to the budget before it is kept.
struct Buffer<'a> {
    bytes: Vec<u8>,
    limit: usize,
    reservation: &'a mut Reservation,
}

impl Buffer<'_> {
    fn push(&mut self, piece: &[u8]) -> Result<(), Refusal> {
        if self.bytes.len() + piece.len() > self.limit {
            return Err(too_large(self.limit));
        }
        self.reservation.grow(piece.len())?;
        self.bytes.extend_from_slice(piece);
        Ok(())
    }
}

fn too_large(limit: usize) -> Refusal {
    let message = format!("the request's body is larger than {} MiB, which is trommel's limits.body_mib", limit >> 20);
    Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, message)
}

#[cfg(test)]
mod tests {
    use futures_util::stream;

    use super::*;
    use crate::service::memory::Memory;

    #[tokio::test]
    async fn a_trickle_times_out_though_it_never_pauses_for_long() {
        let trickle = stream::repeat(()).take(2000).then(async |()| {
            tokio::time::sleep(Duration::from_millis(1)).await;
            Ok(Bytes::from_static(b" "))
        });
        let body = Buffer { bytes: Vec::new(), limit: 1 << 20, reservation: &mut Memory::new(1 << 20).reserve() };
        let refusal = receive(Box::pin(trickle), body, Duration::from_millis(50)).await.unwrap_err();
        assert_eq!(refusal.status, StatusCode::REQUEST_TIMEOUT);
    }
}
