//! The line that ends a run.

use trommel_actors::ledger::Totals;

use crate::report::words::count;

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
