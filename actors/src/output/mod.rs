//! Understands tool output: what was asked for, how the harness wrapped it, and how to send less of it.

mod draft;
mod intent;
mod markers;
pub(crate) mod names;
mod shell;
mod terminal;
mod tools;
mod wrapping;

pub use self::draft::{Draft, Fate, Gap, Line, Style};
pub use self::intent::{Intent, Kind};
pub use self::markers::{RecallRoute, Signpost};
pub use self::names::is_foreign;
pub(crate) use self::shell::pipelines;
pub(crate) use self::terminal::without_marker;
pub use self::tools::Tools;
pub use self::wrapping::Output;
