//! The bill. A ledger or a log gives [`Record`]s, the [`Aggregator`] sums them into a [`Report`], and [`simulate`] says
//! what they would have cost under another [`Policy`].

mod aggregator;
mod grouping;
mod merge;
mod offers;
mod prices;
mod record;
mod remainder;
mod report;
mod rereading;
mod simulator;
mod units;
mod usage;

pub use self::aggregator::{Aggregator, Trial};
pub use self::grouping::{By, Grouping};
pub use self::merge::Merger;
pub use self::offers::{Offer, PrefixSums};
pub use self::prices::{Rates, Spend, recall_trip};
pub use self::record::{Conversation, Purpose, Record};
pub use self::remainder::Totals;
pub use self::report::{
    About, Change, Compaction, DearMiss, Group, Misses, Plan, PrefixPart, Remedy, Report, Source, Step,
};
pub use self::rereading::{REREAD, REREAD_STEPS, rereading};
pub use self::simulator::{Outcome, Policy, Priced, learn_gaps, simulate};
pub use self::units::{Dollars, Price, Tokens, with_commas};
pub use self::usage::{CACHEABLE_TOKENS, Counts, Pass, ReplyId, Tier, Usage};
