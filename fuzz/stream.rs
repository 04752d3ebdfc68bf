//! The readers of responses: what they find must not depend on how the bytes were split.

#![no_main]

// The binary has no library to import it from.
#[path = "../src/wire/usage.rs"]
mod usage;

use std::io::Write;

use self::usage::{Reply, ReplyReader};

/// Stands in for `wire::Format`.
#[derive(Clone, Copy)]
pub enum Format {
    Chat,
    Messages,
    Responses,
}

libfuzzer_sys::fuzz_target!(|response: &[u8]| {
    let size = 1 + response.len() % 61;
    for format in [Format::Chat, Format::Messages, Format::Responses] {
        for is_stream in [true, false] {
            assert_eq!(read(format, is_stream, response.chunks(size)), read(format, is_stream, [response]));
        }
    }
});

fn read<'a>(format: Format, is_stream: bool, chunks: impl IntoIterator<Item = &'a [u8]>) -> Reply {
    let mut reader = ReplyReader::new(format, is_stream, true);
    chunks.into_iter().for_each(|chunk| reader.write_all(chunk).unwrap());
    reader.finish()
}
