//! The real binary between a raw client and a recording upstream, all on loopback.

#![cfg(unix)]

mod admin;
mod admission;
mod bad_input;
mod forgetting;
mod history;
mod judge;
mod ledger;
mod mcp;
mod operations;
mod random_histories;
mod recall;
mod replay;
mod research;
mod research_web;
mod setup;
mod run;
mod skills;
mod store;
mod support;
mod transport;
