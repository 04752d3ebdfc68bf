//! Tool definitions: which of them are shortened, how, and in which order they are sent.

mod offer;
mod schema;
mod selection;
mod short;

pub use self::offer::{Definition, Offer};
pub use self::selection::{REMOVED_SHARE, Selection, Settings, ToolUse, WEEKS, Week, is_reserved, unused};
pub use self::short::{appended_bytes, has_definition, shorten, with_definition};
