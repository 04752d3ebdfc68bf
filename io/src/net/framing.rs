//! Stands between awc and a connection, and mends what awc gets wrong about HTTP/1.
//!
//! - It takes an interim response (100, 103) for the final one.
//! - It gives an HTTP/1.1 response that ends by closing the connection, as small model servers' streams do, an empty
//!   body. It does read such a body under HTTP/1.0.
//! - It reads nothing until it has written everything, and so misses a refusal that comes early, such as a 413.
//! - It reuses a connection after an HTTP/1.0 response.
//! - It does not say whether a connection that failed came from its pool.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use awc::error::SendRequestError;
use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf, Ready};

/// awc refuses a larger head, so there is no use in looking further for its end.
const MAX_HEAD_BYTES: usize = 128 * 1024;

/// A connection from the pool ended before any byte of the response. Most likely the server had given it up as idle.
#[derive(Debug, thiserror::Error)]
#[error("a reused connection closed before the response began")]
pub struct StaleConnection;

impl StaleConnection {
    pub fn caused(error: &SendRequestError) -> bool {
        let cause = match error {
            SendRequestError::Send(cause) => Some(cause),
            SendRequestError::Response(error) => {
                std::error::Error::source(error).and_then(|cause| cause.downcast_ref())
            }
            _ => None,
        };
        cause.and_then(io::Error::get_ref).is_some_and(|cause| cause.is::<Self>())
    }
}

trait Transport: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Transport for T {}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Unused,
    /// A request is on its way. `may_be_stale` holds on a reused connection until a byte comes back.
    AwaitingHead {
        may_be_stale: bool,
    },
    /// The head, or whatever came in its place, is held and awc has not asked for it.
    HoldingHead,
    /// awc reads the response, or has read it.
    Answered,
}

pub struct Framing {
    transport: Box<dyn Transport>,
    phase: Phase,
    held: BytesMut,
    /// The server wants no more of the request. The rest is discarded, so that awc goes on to read.
    is_cut_short: bool,
}

impl Framing {
    pub fn new(transport: impl AsyncRead + AsyncWrite + Unpin + 'static) -> Self {
        Self { transport: Box::new(transport), phase: Phase::Unused, held: BytesMut::new(), is_cut_short: false }
    }

    fn poll_head(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while let Phase::AwaitingHead { may_be_stale } = self.phase {
            let mut chunk = [0; 4096];
            let mut chunk = ReadBuf::new(&mut chunk);
            let read = ready!(Pin::new(&mut self.transport).poll_read(context, &mut chunk));
            let has_ended = chunk.filled().is_empty();
            if has_ended && may_be_stale {
                return Poll::Ready(Err(io::Error::other(StaleConnection)));
            }
            read?;
            self.held.extend_from_slice(chunk.filled());
            self.is_cut_short |= has_ended;
            let is_whole = has_ended || self.drop_interim_heads();
            self.phase = if is_whole { Phase::HoldingHead } else { Phase::AwaitingHead { may_be_stale: false } };
        }
        Poll::Ready(Ok(()))
    }

    /// Whether the final response's head has arrived, or something that is no head at all.
    fn drop_interim_heads(&mut self) -> bool {
        loop {
            match Head::parse(&self.held) {
                Ok(Some(Head { status: 100 | 102..200, length, .. })) => self.held.advance(length),
                Ok(None) => return self.held.len() > MAX_HEAD_BYTES,
                _ => return true,
            }
        }
    }

    fn mend_head(&mut self) {
        let Ok(Some(head)) = Head::parse(&self.held) else { return };
        if self.is_cut_short || head.is_http_1_0 {
            // As the last header, since of several the last one counts.
            let blank_line = if self.held[..head.length].ends_with(b"\r\n") { 2 } else { 1 };
            let rest = self.held.split_off(head.length - blank_line);
            self.held.extend_from_slice(&[b"connection: close\r\n", &rest[..]].concat());
        }
        if !head.is_framed && !matches!(head.status, 204 | 304) && self.held.starts_with(b"HTTP/1.1") {
            self.held[7] = b'0';
        }
    }

    /// Makes a write or a flush. If that fails or has to wait, the server may have refused the request already.
    fn poll_send<T>(
        &mut self,
        context: &mut Context<'_>,
        if_discarded: T,
        send: impl FnOnce(Pin<&mut Box<dyn Transport>>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if !self.is_cut_short {
            match send(Pin::new(&mut self.transport), context) {
                Poll::Ready(Ok(sent)) => return Poll::Ready(Ok(sent)),
                // The read that follows finds either the response or the failure.
                Poll::Ready(Err(_)) => {}
                Poll::Pending => {
                    ready!(self.poll_head(context))?;
                    // A server that has begun a success still wants the whole request.
                    if matches!(Head::parse(&self.held), Ok(Some(Head { status: ..300, .. }))) {
                        return Poll::Pending;
                    }
                }
            }
            self.is_cut_short = true;
        }
        Poll::Ready(Ok(if_discarded))
    }
}

/// What matters here of a response's head.
struct Head {
    length: usize,
    status: u16,
    is_http_1_0: bool,
    /// Whether a header says where the body ends.
    is_framed: bool,
}

impl Head {
    /// `None` if it is not complete yet.
    fn parse(bytes: &[u8]) -> Result<Option<Self>, httparse::Error> {
        let mut headers = [httparse::EMPTY_HEADER; 128];
        let mut head = httparse::Response::new(&mut headers);
        let httparse::Status::Complete(length) = head.parse(bytes)? else { return Ok(None) };
        let frames =
            |name: &str| ["content-length", "transfer-encoding"].iter().any(|known| name.eq_ignore_ascii_case(known));
        Ok(Some(Self {
            length,
            status: head.code.unwrap_or_default(),
            is_http_1_0: head.version == Some(0),
            is_framed: head.headers.iter().any(|header| frames(header.name)),
        }))
    }
}

impl AsyncRead for Framing {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(self.poll_head(context))?;
        if self.phase == Phase::HoldingHead {
            self.mend_head();
            self.phase = Phase::Answered;
        }
        if self.held.is_empty() {
            return Pin::new(&mut self.transport).poll_read(context, buffer);
        }
        let length = self.held.len().min(buffer.remaining());
        buffer.put_slice(&self.held.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Framing {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        // Requests are not pipelined, so a write after a response starts a new one.
        if let Phase::Unused | Phase::Answered = self.phase {
            self.phase = Phase::AwaitingHead { may_be_stale: self.phase == Phase::Answered };
        }
        self.poll_send(context, bytes.len(), |transport, context| transport.poll_write(context, bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_send(context, (), |transport, context| transport.poll_flush(context))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.transport).poll_shutdown(context)
    }
}

/// awc requires this of a connection, and never calls it.
impl actix_rt::net::ActixStream for Framing {
    fn poll_read_ready(&self, _: &mut Context<'_>) -> Poll<io::Result<Ready>> {
        Poll::Ready(Ok(Ready::READABLE))
    }

    fn poll_write_ready(&self, _: &mut Context<'_>) -> Poll<io::Result<Ready>> {
        Poll::Ready(Ok(Ready::WRITABLE))
    }
}

impl fmt::Debug for Framing {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Framing")
    }
}
