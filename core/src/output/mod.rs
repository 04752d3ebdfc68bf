//! Understands tool output: what was asked for, how the harness wrapped it, and how to send less of it.

mod draft;
mod intent;
mod markers;
mod pipelines;
mod run;
mod shell;
mod subjects;
mod summary;
mod terminal;
mod tools;
mod wrapping;

pub use self::draft::{Draft, Gap, Line, Treatment};
pub use self::intent::{Intent, Kind, Work};
pub use self::markers::{RecallMarkers, RecallRoute};
pub(crate) use self::summary::folder_of;
pub(crate) use self::terminal::without_marker;
pub use self::tools::Tools;
pub use self::wrapping::Output;
