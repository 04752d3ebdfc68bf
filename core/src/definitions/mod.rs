//! Tool definitions: which of them are shortened, how, and in which order they are sent.

mod schema;
mod selection;
mod short;
mod tool_list;

pub use self::selection::{REMOVED_SHARE, Selection, Settings, ToolUse, WEEKS, Week, is_reserved, unused};
pub use self::short::{appended_bytes, has_definition, shorten, with_definition};
pub use self::tool_list::{Definition, ToolList};
