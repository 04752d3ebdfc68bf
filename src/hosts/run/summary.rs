//! The line that ends a run.

use trommel_actors::ledger::{Totals, dollars};

pub fn line(totals: Totals) -> String {
    let Totals { known_requests: requests, tokens_removed: cut, saved, .. } = totals;
    let count = format!("{requests} request{}", if requests == 1 { "" } else { "s" });
    if saved != 0.0 || cut > 0.0 {
        let (saved, bill) = (dollars(saved), dollars(totals.cost));
        return format!("net saving {saved} beside a bill of {bill}, {cut} fewer input tokens in {count} (estimates)");
    }
    let why = if totals.requests == 0 {
        "no request arrived; if the agent did call a model, its provider is one that `trommel run` does not redirect"
    } else if totals.upstream_failures > 0 && totals.successes == 0 {
        "the upstream could not be reached"
    } else if requests == 0 {
        "no request was Chat Completions, Messages or Responses, so all passed unchanged"
    } else if totals.successes == 0 {
        "every request failed"
    } else if totals.observed_rewrites > 0 {
        "the decisions that found something to cut only observe; see `trommel status`"
    } else {
        &format!("there was nothing to cut in {count}")
    };
    format!("nothing saved: {why}")
}
