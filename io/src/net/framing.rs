//! Mends two kinds of valid response that awc misreads.
//!
//! It takes an interim response (100, 103) for the final one. And it gives an HTTP/1.1 response that ends by closing
//! the connection, as small model servers' streams do, an empty body; it does read such a body under HTTP/1.0.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf, Ready};

/// awc refuses a larger head, so there is no use in looking further for its end.
const MAX_HEAD_BYTES: usize = 128 * 1024;

trait Transport: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Transport for T {}

pub struct Framing {
    transport: Box<dyn Transport>,
    awaits_head: bool,
    held: BytesMut,
}

impl Framing {
    pub fn new(transport: impl AsyncRead + AsyncWrite + Unpin + 'static) -> Self {
        Self { transport: Box::new(transport), awaits_head: false, held: BytesMut::new() }
    }

    /// Whether the final response's head has arrived, or something that is no head at all.
    fn mend_head(&mut self) -> bool {
        loop {
            let mut headers = [httparse::EMPTY_HEADER; 128];
            let mut head = httparse::Response::new(&mut headers);
            let length = match head.parse(&self.held) {
                Ok(httparse::Status::Complete(length)) => length,
                Ok(httparse::Status::Partial) => return self.held.len() > MAX_HEAD_BYTES,
                Err(_) => return true,
            };
            if matches!(head.code, Some(100 | 102..200)) {
                self.held.advance(length);
                continue;
            }
            let names_length = |name: &str| {
                ["content-length", "transfer-encoding"].iter().any(|known| name.eq_ignore_ascii_case(known))
            };
            let is_framed = head.headers.iter().any(|header| names_length(header.name));
            if !is_framed && !matches!(head.code, Some(204 | 304)) && self.held.starts_with(b"HTTP/1.1") {
                self.held[7] = b'0';
            }
            return true;
        }
    }
}

impl AsyncRead for Framing {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self.awaits_head {
            let mut chunk = [0; 4096];
            let mut chunk = ReadBuf::new(&mut chunk);
            ready!(Pin::new(&mut self.transport).poll_read(context, &mut chunk))?;
            self.held.extend_from_slice(chunk.filled());
            self.awaits_head = !chunk.filled().is_empty() && !self.mend_head();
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
        // Requests are not pipelined, so what is read after a write starts with a head.
        self.awaits_head = true;
        Pin::new(&mut self.transport).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.transport).poll_flush(context)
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
