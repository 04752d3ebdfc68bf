//! The line that ends a run.

use trommel_actors::ledger::dollars;

/// `metrics` is this process's own, and so counts this run alone, whatever else writes to the store.
pub fn line(metrics: &str) -> String {
    let total = |name: &str, label: &str| -> f64 {
        let is_wanted = |line: &&str| line.strip_prefix("trommel_").is_some_and(|rest| rest.starts_with(name));
        let series = metrics.lines().filter(is_wanted).filter(|line| line.contains(label));
        series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).fold(0.0, |sum, value| sum + value)
    };
    let requests = total("requests_total", "") - total("requests_total", "format=\"other\"");
    let count = format!("{requests} request{}", if requests == 1.0 { "" } else { "s" });
    let saved = total("net_saved_dollars", "");
    let cut = total("prompt_tokens_total", "\"before\"") - total("prompt_tokens_total", "\"after\"");
    if saved != 0.0 || cut > 0.0 {
        let (saved, bill) = (dollars(saved), dollars(total("billed_dollars_total", "")));
        return format!("net saving {saved} beside a bill of {bill}, {cut} fewer input tokens in {count} (estimates)");
    }
    let why = if total("requests_total", "") == 0.0 {
        "no request arrived; if the agent did call a model, its provider is one that `trommel run` does not redirect"
    } else if total("faults_total", "upstream_unreachable") > 0.0 && total("requests_total", "2xx") == 0.0 {
        "the upstream could not be reached"
    } else if requests == 0.0 {
        "no request was Chat Completions, Messages or Responses, so all passed unchanged"
    } else if total("requests_total", "2xx") == 0.0 {
        "every request failed"
    } else if total("rewrites_total", "\"observe\"") > 0.0 {
        "the decisions that found something to cut only observe; see `trommel status`"
    } else {
        &format!("there was nothing to cut in {count}")
    };
    format!("nothing saved: {why}")
}
