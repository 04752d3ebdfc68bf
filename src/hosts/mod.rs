//! The programs that trommel works with: harnesses, MCP hosts, and the system's keeper of services.

pub mod attach;
mod edit;
pub mod files;
pub mod folders;
mod invocation;
pub mod run;
pub mod service;
pub mod setup;
