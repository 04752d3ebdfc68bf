//! Token counts, by OpenAI's `cl100k_base`. Other vendors' tokenizers differ from it by up to a third.

use trommel_core::text::start_of;

/// The tokenizer's time is quadratic in a run of white space, and a megabyte of it overflows its stack.
const SLICE_BYTES: usize = 2048;
/// A longer text is counted by its start, in proportion.
const SAMPLE_BYTES: usize = 256 * 1024;

pub fn count_tokens(text: &str) -> usize {
    let sample = start_of(text, SAMPLE_BYTES);
    let (mut rest, mut count) = (sample, 0);
    while !rest.is_empty() {
        let slice = start_of(rest, SLICE_BYTES);
        // A slice that ends before a space splits no token.
        let end = slice
            .rfind(' ')
            .filter(|space| slice.len() < rest.len() && *space > SLICE_BYTES / 2)
            .unwrap_or(slice.len());
        count += tiktoken_rs::cl100k_base_singleton().encode_ordinary(&rest[..end]).len();
        rest = &rest[end..];
    }
    count * text.len() / sample.len().max(1)
}
