//! What trommel decides, as pure functions: the clock, the journal and a judge's answers are arguments.
//!
//! This crate is an implementation detail of the `trommel` binary and has no stable interface of its own.
#![doc(hidden)]

pub mod billing;
pub mod budget;
pub mod calibration;
pub mod conversation;
pub mod decision;
pub mod definitions;
pub mod disclosure;
pub mod experiment;
pub mod forgetting;
pub mod history;
pub mod json;
pub mod keep_warm;
pub mod keys;
pub mod models;
pub mod output;
pub mod planning;
pub mod pricing;
pub mod profile;
pub mod questions;
pub mod quota;
pub mod reason;
pub mod recall;
pub mod redact;
pub mod repair;
pub mod saving;
pub mod secret;
pub mod shortening;
pub mod test_log;
pub mod text;
pub mod time;

/// Property tests take the same cases in every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(8750), failure_persistence: None, ..Config::default() }
}
