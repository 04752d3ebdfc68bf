//! Understands tool output: what was asked for, how the harness wrapped it, and how to send less of it.

mod draft;
mod intent;
mod markers;
pub mod names;
mod shell;
mod terminal;
mod tools;
mod wrapping;

pub use self::draft::{Draft, Fate, Gap, Line, Style};
pub use self::intent::{Intent, Kind};
pub use self::markers::{RecallRoute, Signpost};
pub use self::names::is_foreign;
pub use self::tools::{Pattern, Tools};
pub use self::wrapping::Output;

/// The first `bytes` of `text`, or a little less so as not to split a character.
pub fn start_of(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// The last `bytes` of `text`, or a little less so as not to split a character.
pub fn end_of(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}
