//! Decodes a copy of a response, to read its usage. What the client gets is never decoded.

use std::cell::RefCell;
use std::io::{self, Write};
use std::rc::Rc;

use actix_web::http::header::{self, HeaderMap};
use trommel_core::conversation::Reply;

use crate::wire::{Format, ReplyReader, Unframer};

pub struct Tap {
    decoder: Box<dyn Write>,
    reader: SharedReader,
}

#[derive(Clone)]
struct SharedReader(Rc<RefCell<ReplyReader>>);

impl Tap {
    /// With `is_first`, it also reads what the model says.
    pub fn new(format: Format, headers: &HeaderMap, is_first: bool) -> Option<Self> {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let is_stream = !text(header::CONTENT_TYPE).contains("json");
        let reader = SharedReader(Rc::new(RefCell::new(ReplyReader::new(format, is_stream, is_first))));
        let sink: Box<dyn Write> = if text(header::CONTENT_TYPE).starts_with("application/vnd.amazon.eventstream") {
            Box::new(Unframer::new(reader.clone()))
        } else {
            Box::new(reader.clone())
        };
        let decoder: Box<dyn Write> = match text(header::CONTENT_ENCODING) {
            "" | "identity" => sink,
            "gzip" => Box::new(flate2::write::MultiGzDecoder::new(sink)),
            "deflate" => Box::new(flate2::write::ZlibDecoder::new(sink)),
            "zstd" => Box::new(zstd::stream::write::Decoder::new(sink).ok()?),
            "br" => Box::new(brotli_decompressor::DecompressorWriter::new(sink, 4096)),
            _ => return None,
        };
        Some(Self { decoder, reader })
    }

    pub fn read(&mut self, chunk: &[u8]) -> io::Result<()> {
        self.decoder.write_all(chunk)
    }

    pub fn finish(mut self) -> Reply {
        self.decoder.flush().ok();
        drop(self.decoder);
        self.reader.0.borrow_mut().finish()
    }
}

impl Write for SharedReader {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.borrow_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
