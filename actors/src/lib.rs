//! The decisions, store and ledger behind the `trommel` binary.
//!
//! This crate is an implementation detail of that binary and has no stable interface of its own.
//! It holds no HTTP server and knows no model provider's JSON.
#![doc(hidden)]

mod admission;
pub mod conversation;
mod disclosure;
mod forgetting;
pub mod judge;
pub mod ledger;
pub mod net;
pub mod recall;
mod recent;
pub mod research;
pub mod store;
mod test_log;
pub mod work;
