//! The actors behind the `trommel` binary.
//!
//! This crate is an implementation detail of that binary and has no stable interface of its own.
//! It holds no HTTP server and knows no model provider's JSON.
#![doc(hidden)]

mod cache;
pub mod conversation;
mod decisions;
pub mod isolation;
pub mod judge;
pub mod ledger;
pub mod planner;
pub mod research;
pub mod worker;
