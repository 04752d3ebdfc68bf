//! Says why a call that ran to its end has no evidence, and what to try next.

use super::findings::Metadata;

/// The codes of a page that could not be read, what befell it, and what to do about that.
const FAILURES: [(&[&str], &str, &str); 5] = [
    (
        &["blocked"],
        "blocked by the site",
        "Open the listed addresses in a browser, or word the question so that it finds other sites.",
    ),
    (&["address_refused"], "at a private address", "If you trust those addresses, add them to research.allow_hosts."),
    (&["timeout"], "too slow", "Try again, or raise research.fetch_seconds."),
    (&["fetch_failed"], "not reachable", "Check this machine's network and network.https_proxy, and try again."),
    (
        &["http_error", "too_many_redirects", "invalid_url", "unsupported_type", "empty", "too_deep", "internal"],
        "missing or without readable text",
        "Open the listed addresses in a browser, or word the question so that it finds other sites.",
    ),
];

pub fn no_evidence(metadata: &Metadata) -> String {
    let count = |codes: &[&str]| metadata.diagnostics.iter().filter(|note| codes.contains(&note.code)).count();
    let mut failures = FAILURES.map(|(codes, what, advice)| (count(codes), what, advice));
    failures.sort_by_key(|(count, ..)| std::cmp::Reverse(*count));
    let causes = failures.iter().filter(|(count, ..)| *count > 0).map(|(count, what, _)| format!("{count} {what}"));
    let (causes, advice) = (causes.collect::<Vec<_>>().join(", "), failures[0].2);
    let reword = "Ask in other words, with the product's name and any exact error text.";
    if metadata.search_results == 0 {
        "The search found nothing. Ask again in fewer or more common words, without quotation marks or filters such as \
         site:, or choose another research.provider."
            .to_owned()
    } else if metadata.selected_results == 0 {
        format!("No search result seemed to bear on the question, so no page was read. {reword}")
    } else if metadata.documents_fetched == 0 {
        format!(
            "The search found pages, but none could be read ({causes}), so they may still hold the answer. {advice}"
        )
    } else if count(&["over_budget"]) > 0 {
        "Some passages bear on the question, but none fits the budget. Raise max_evidence_tokens.".to_owned()
    } else if causes.is_empty() {
        format!("Nothing on the pages that were read bears on the question. {reword}")
    } else {
        format!(
            "Nothing on the pages that were read bears on the question, but others could not be read ({causes}). {advice}"
        )
    }
}
