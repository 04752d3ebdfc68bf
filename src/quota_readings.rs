//! Readings of quota, from a reply's headers, from Codex's logs and from the status line's input. What cannot be true is
//! passed over, and only numbers are kept.

use std::path::Path;

use actix_web::http::header::HeaderMap;
use serde_json::Value;
use trommel_core::quota::{Reading, Subscription};
use trommel_core::time::Timestamp;

use crate::{files, private};

/// Each of Claude's windows: its name in headers and in the status line's input, and its minutes.
const CLAUDE_WINDOWS: [(&str, &str, f64); 2] = [("5h", "five_hour", 300.0), ("7d", "seven_day", 10_080.0)];
const CODEX_WINDOWS: [&str; 2] = ["primary", "secondary"];

const FILE: &str = "quota.json";
/// Two months of work around the clock. The file is read each time that the status line is drawn.
const MOST_REMEMBERED: usize = 300;

pub fn of_reply(headers: &HeaderMap, at: Timestamp) -> Vec<Reading> {
    let text = |start: &str, window: &str, field: &str| {
        Some(headers.get(format!("{start}-{window}-{field}"))?.to_str().ok()?.trim())
    };
    let claude = CLAUDE_WINDOWS.into_iter().filter_map(|(window, _, minutes)| {
        let text = |field| text("anthropic-ratelimit-unified", window, field);
        let number = |field| text(field)?.parse::<f64>().ok();
        let (reset, is_rejected) = (number("reset")?, text("status") == Some("rejected"));
        let used = number("utilization").or(is_rejected.then_some(1.0))?;
        let reading = Reading::new(Subscription::Claude, minutes, used, reset, at)?;
        Some(Reading { hit_at: reading.hit_at.or(is_rejected.then_some(at)), ..reading })
    });
    let codex = CODEX_WINDOWS.into_iter().filter_map(|window| {
        let number = |field| text("x-codex", window, field)?.parse::<f64>().ok();
        let used = number("used-percent")? / 100.0;
        Reading::new(Subscription::Codex, number("window-minutes")?, used, number("reset-at")?, at)
    });
    claude.chain(codex).collect()
}

/// Adds what the `rate_limits` in a row of Codex's log say.
pub fn add_logged(limits: &Value, at: Timestamp, known: &mut Vec<Reading>) {
    // Some models have a quota of their own, in windows of the same lengths.
    if limits["limit_id"].as_str().is_some_and(|id| id != "codex") {
        return;
    }
    let read = |window: &str| {
        let number = |field: &str| limits[window][field].as_f64();
        let reset = number("resets_at").or_else(|| Some((at.0 / 1000) as f64 + number("resets_in_seconds")?))?;
        Reading::new(Subscription::Codex, number("window_minutes")?, number("used_percent")? / 100.0, reset, at)
    };
    CODEX_WINDOWS.into_iter().filter_map(read).for_each(|reading| reading.add_to(known));
}

/// From the `rate_limits` that Claude Code gives its status line.
pub fn of_status_line(limits: &Value, at: Timestamp) -> Vec<Reading> {
    let read = |(_, window, minutes): (&str, &str, f64)| {
        let number = |field: &str| limits[window][field].as_f64();
        Reading::new(Subscription::Claude, minutes, number("used_percentage")? / 100.0, number("resets_at")?, at)
    };
    CLAUDE_WINDOWS.into_iter().filter_map(read).collect()
}

/// What the status line has been given. A damaged file counts as empty, and the next reading replaces it.
pub fn remembered(data_dir: &Path) -> Vec<Reading> {
    let text = files::text(&data_dir.join(FILE)).unwrap_or_default();
    serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default()
}

/// An idle session goes on giving its last figures, so only a rise is news.
pub fn remember(data_dir: &Path, readings: &[Reading]) -> anyhow::Result<()> {
    if readings.is_empty() {
        return Ok(());
    }
    let mut known = remembered(data_dir);
    let is_news = |new: &&Reading| !known.iter().any(|old| old.goes_with(new) && old.used >= new.used);
    let news = Vec::from_iter(readings.iter().filter(is_news));
    if news.is_empty() {
        return Ok(());
    }
    news.into_iter().for_each(|reading| reading.add_to(&mut known));
    private::write(&data_dir.join(FILE), &serde_json::to_string(&known[known.len().saturating_sub(MOST_REMEMBERED)..])?)
}
