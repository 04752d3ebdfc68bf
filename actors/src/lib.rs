//! The decisions, store and ledger behind the `trommel` binary.
//!
//! This crate is an implementation detail of that binary and has no stable interface of its own.
//! It holds no HTTP server and knows no model provider's JSON.
#![doc(hidden)]

pub mod admission;
pub mod conversation;
pub mod decision;
mod disclosure;
pub mod forgetting;
pub mod history;
pub mod json;
pub mod judge;
pub mod ledger;
pub mod models;
pub mod net;
pub mod output;
mod profile;
pub mod recall;
mod recent;
pub mod redact;
pub mod research;
pub mod secret;
pub mod shortening;
pub mod store;
mod test_log;
pub mod text;
pub mod time;
pub mod work;

/// Property tests take the same cases in every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(8750), failure_persistence: None, ..Config::default() }
}
