//! trommel: a reverse proxy that lowers a coding agent's cached input bill.

mod access;
mod address;
mod admin;
mod agents;
mod attach;
mod autostart;
mod cli;
mod doctor;
mod edit;
mod files;
mod invocation;
mod logs;
mod mcp;
mod private;
mod proxy;
mod quota_readings;
mod replay;
mod report;
mod run;
mod server;
mod service;
mod settings;
mod setup;
mod status;
mod tune;
mod update;
mod wire;

use std::process::ExitCode;

fn main() -> ExitCode {
    cli::run().unwrap_or_else(|error| {
        eprintln!("trommel: {error:#}");
        ExitCode::FAILURE
    })
}
