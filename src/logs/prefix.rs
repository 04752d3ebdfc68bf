//! The prefix of a conversation's requests, as far as its log has shown it.

use std::ops::RangeInclusive;

use trommel_core::billing::{Offer, Tokens};

/// How far a tokenizer can be from the usual size of a token. Beyond that, the request held pictures, or messages that
/// the log had shown before.
const LIKELY_SCALES: RangeInclusive<f64> = 0.75..=1.75;

/// Sizes are in bytes.
#[derive(Default)]
pub struct Prefix {
    pub system: usize,
    pub tools: Vec<(String, usize)>,
    /// These two stand in the first messages.
    pub rules: usize,
    pub skills: usize,
    /// All messages of the requests so far.
    pub message_bytes: usize,
    /// What the provider counted for the first request, over what its bytes suggest.
    scale: Option<f64>,
}

impl Prefix {
    /// `prompt` is the provider's count for a request that began with it.
    pub(super) fn offer(&mut self, prompt: Tokens) -> Option<Offer> {
        let head = Some(self.system + self.tools.iter().map(|(_, bytes)| bytes).sum::<usize>()).filter(|it| *it > 0)?;
        let measured = prompt.share_of(Tokens::of_bytes(head + self.message_bytes));
        let scale = *self.scale.get_or_insert(if LIKELY_SCALES.contains(&measured) { measured } else { 1.0 });
        let tools = self.tools.iter().map(|(name, bytes)| ("tool", name.as_str(), *bytes));
        let parts = tools.chain([("system", "", self.system), ("rules", "", self.rules), ("skills", "", self.skills)]);
        let sized = |(kind, name, bytes): (_, &str, _)| (kind, name.to_owned(), Tokens::of_bytes(bytes) * scale);
        Some(parts.filter(|(.., bytes)| *bytes > 0).map(sized).collect())
    }
}
