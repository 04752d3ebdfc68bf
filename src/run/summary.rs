//! The line that ends a run, and the same as JSON.

use std::path::{Path, PathBuf};

use anyhow::Context;
use serde_json::json;
use trommel_actors::ledger::Totals;

use super::Arguments;
use crate::report::words::count;

pub struct Outcome {
    pub code: u8,
    /// `None` if they are not known for the whole run.
    pub totals: Option<Totals>,
}

pub struct Summary {
    file: PathBuf,
    started_at: jiff::Timestamp,
}

impl Summary {
    /// Before the run, so that a wrong path costs nothing, and no earlier run's summary passes for this one's.
    pub fn create(file: &Path) -> anyhow::Result<Self> {
        let summary = Self { file: file.to_owned(), started_at: jiff::Timestamp::now() };
        summary.put("").map(|()| summary)
    }

    /// The command's arguments are left out, since they may hold a key.
    pub fn write(&self, arguments: &Arguments, Outcome { code, totals }: &Outcome) -> anyhow::Result<()> {
        let summary = json!({
            "label": arguments.label,
            "command": arguments.program.to_string_lossy(),
            "exit_code": code,
            "started_at": self.started_at.to_string(),
            "ended_at": jiff::Timestamp::now().to_string(),
            "requests": totals.map(|it| it.requests),
            "failures": totals.map(|it| it.requests.saturating_sub(it.successes)),
            "tokens_removed": totals.map(|it| it.tokens_removed),
            "cost": totals.map(|it| it.cost),
            "saved": totals.map(|it| it.saved),
        });
        self.put(&format!("{summary:#}\n"))
    }

    fn put(&self, text: &str) -> anyhow::Result<()> {
        std::fs::write(&self.file, text).with_context(|| format!("cannot write the summary to {}", self.file.display()))
    }
}

pub fn line(totals: Totals) -> String {
    let Totals { known_requests: requests, tokens_removed: cut, saved, cost, .. } = totals;
    let count = count(requests, "request");
    if saved.0 != 0.0 || cut.0 > 0 {
        return format!("net saving {saved}, with {cut} fewer input tokens in {count} that cost {cost} (estimates)");
    }
    let why = if totals.requests == 0 {
        "no request arrived; if the agent did call a model, its provider is one that `trommel run` does not redirect"
    } else if totals.upstream_failures > 0 && totals.successes == 0 {
        "the provider could not be reached; check its address and your network"
    } else if requests == 0 {
        "no request was in a format that trommel understands, so all passed unchanged; see `trommel status`"
    } else if totals.successes == 0 {
        "every request failed; `trommel status` says why"
    } else if totals.observed_rewrites > 0 {
        "what could have been cut only observes, or the provider refused it; `trommel status` says which"
    } else {
        &format!("there was nothing to cut in {count}")
    };
    format!("nothing saved: {why}")
}
