//! Which conversation a request belongs to, and how it differs from that conversation's previous request.

mod clues;
mod digest;
mod harnesses;
mod identity;
mod miss;
mod prefix;
mod reply;

pub use self::clues::{Clues, Kind, Shape};
pub use self::digest::{Digest, Part};
pub use self::harnesses::Harnesses;
pub use self::identity::{Directory, Experiment, Group, Identity, InMemory, Newcomer, Role};
pub use self::miss::{CacheOutcome, Cause, Circumstances, Miss, Snapshot, span};
pub use self::prefix::{PrefixPart, prefix_parts, server_of};
pub use self::reply::{Ending, Failure, FirstReply, Reply, Unreported};
