//! The readers of responses: what they find must not depend on how the bytes were split.

#![no_main]

// The binary has no library to import it from.
#[allow(dead_code, unused_imports)]
#[path = "../src/wire/mod.rs"]
mod wire;

// Stands in for the one function that `wire` takes from the rest of the program.
mod address {
    pub fn split_via(_: &str) -> Option<(&str, &str)> {
        None
    }
}

use std::io::Write;

use trommel_core::conversation::Reply;

use self::wire::{FORMATS, Format, ReplyReader};

libfuzzer_sys::fuzz_target!(|response: &[u8]| {
    let size = 1 + response.len() % 61;
    for &format in FORMATS {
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
