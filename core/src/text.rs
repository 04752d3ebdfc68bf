//! Cuts and matches text.

use std::ops::Deref;

use regex::{Regex, RegexBuilder};
use serde::Deserialize;

/// The first `bytes` of `text`, or a little less so as not to split a character.
pub fn start_of(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// The last `bytes` of `text`, or a little less so as not to split a character.
pub fn end_of(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}

/// `text` with a placeholder for each character that would steer a terminal or reorder a line.
pub fn printable(text: &str) -> String {
    let steers = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.replace(steers, "\u{fffd}")
}

/// A regular expression from a settings file.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Pattern(Regex);

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        let built = RegexBuilder::new(&source).case_insensitive(true).build();
        built.map(Self).map_err(|error| error.to_string().lines().last().unwrap_or_default().to_owned())
    }
}

impl Deref for Pattern {
    type Target = Regex;

    fn deref(&self) -> &Regex {
        &self.0
    }
}
