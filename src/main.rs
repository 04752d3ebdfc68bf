//! trommel: a reverse proxy that lowers a coding agent's cached input bill.

mod access;
mod admin;
mod budget;
mod cli;
mod doctor;
mod hosts;
mod logs;
mod mcp;
mod people;
mod private;
mod proxy;
mod replay;
mod report;
mod running;
mod runs;
mod server;
mod service;
mod settings;
mod update;
mod wire;

use std::process::ExitCode;

fn main() -> ExitCode {
    cli::run().unwrap_or_else(|error| {
        eprintln!("trommel: {error:#}");
        ExitCode::FAILURE
    })
}
