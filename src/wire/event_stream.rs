//! Bedrock's framing of a stream. A frame holds its length, its headers' length, a checksum, the headers, a payload
//! and another checksum. The payload is JSON, whose `bytes` are one event of the Messages API in base64.

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use trommel_core::json::Outline;

const PRELUDE_BYTES: usize = 12;
const CHECKSUM_BYTES: usize = 4;
/// An event is a few words. A frame that claims more than this is no frame.
const MAX_FRAME_BYTES: usize = 16 << 20;

/// Takes frames, split anywhere, and writes each event on a line of its own.
pub struct Unframer<W> {
    events: W,
    frame: Vec<u8>,
}

impl<W: Write> Unframer<W> {
    pub fn new(events: W) -> Self {
        Self { events, frame: Vec::new() }
    }

    fn number(&self, at: usize) -> Option<usize> {
        Some(u32::from_be_bytes(*self.frame.get(at..)?.first_chunk()?) as usize)
    }

    /// `None` for a frame that holds no event, such as an exception.
    fn event(&self) -> Option<Vec<u8>> {
        let start = PRELUDE_BYTES.checked_add(self.number(4)?)?;
        let payload = Outline::scan(self.frame.get(start..self.frame.len() - CHECKSUM_BYTES)?)?;
        let mut event = BASE64_STANDARD.decode(payload.root().get("bytes")?.decode::<String>()?).ok()?;
        event.retain(|byte| *byte != b'\n');
        event.push(b'\n');
        Some(event)
    }
}

impl<W: Write> Write for Unframer<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = self.number(0);
        if length.is_some_and(|length| !(PRELUDE_BYTES + CHECKSUM_BYTES..=MAX_FRAME_BYTES).contains(&length)) {
            // No later frame can be found, but what the earlier ones said stands.
            return Ok(bytes.len());
        }
        let taken = bytes.len().min(length.unwrap_or(size_of::<u32>()) - self.frame.len());
        self.frame.extend_from_slice(&bytes[..taken]);
        if length == Some(self.frame.len()) {
            if let Some(event) = self.event() {
                self.events.write_all(&event)?;
            }
            self.frame.clear();
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.events.flush()
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn frame(headers: &[u8], payload: &str) -> Vec<u8> {
        let lengths = [16 + headers.len() + payload.len(), headers.len(), 0].map(|it| (it as u32).to_be_bytes());
        [lengths.as_flattened(), headers, payload.as_bytes(), &[0; 4]].concat()
    }

    fn read(stream: &[u8], size: usize) -> Vec<u8> {
        let mut unframer = Unframer::new(Vec::new());
        stream.chunks(size).for_each(|chunk| unframer.write_all(chunk).unwrap());
        unframer.events
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn events_are_found_however_a_stream_is_split_or_ends(
            events in vec("\\PC{0,60}", 1..5), headers: Vec<u8>, noise: Vec<u8>, size in 1..200usize, at: Index, byte: u8,
        ) {
            let chunk = |event: &String| frame(&headers, &format!(r#"{{"bytes":"{}","p":"ab"}}"#, BASE64_STANDARD.encode(event)));
            let mut stream = frame(&headers, r#"{"message":"Too many requests"}"#);
            stream.extend(events.iter().flat_map(chunk).chain(noise));
            prop_assert_eq!(read(&stream, size), (events.join("\n") + "\n").into_bytes());

            *at.get_mut(&mut stream) = byte;
            prop_assert_eq!(read(&stream, size), read(&stream, stream.len()));
        }
    }
}
