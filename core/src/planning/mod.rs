//! Works out the edits for a request.

mod report;

pub use self::report::{Batch, Removed, Report, Rewrites};
