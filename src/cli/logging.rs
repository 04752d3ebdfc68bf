//! Logs go to stderr.

use std::io::IsTerminal;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::settings::{Log, LogFormat, LogLevel};

pub fn start(settings: &Log) {
    let level = match settings.level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    // Libraries log headers, and with them keys, so only trommel's own events pass.
    let own = tracing_subscriber::registry().with(Targets::new().with_target("trommel", level));
    let lines =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    match settings.format {
        LogFormat::Text => own.with(lines.with_ansi(std::io::stderr().is_terminal())).init(),
        LogFormat::Json => own.with(lines.json().flatten_event(true)).init(),
    }
}
