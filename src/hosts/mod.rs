//! The programs that trommel works with: harnesses and MCP hosts.

pub mod run;
pub mod setup;
