//! Edits of other programs' files, which keep the user's layout and comments.

pub mod change;
pub mod json;
pub mod toml;
