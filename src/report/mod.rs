//! Makes a report from the ledger or from logs, and puts it into words. `docs/report.md` describes it.

mod account;
mod csv;
mod history;
pub mod ledger;
mod remedies;
mod screen;
mod window;
pub mod words;

use trommel_actors::planner::Policy;
use trommel_core::billing::{Aggregator, By, Dollars, PrefixPart, Report, Source};

pub use self::account::AccountLogs;
pub use self::csv::csv;
pub use self::history::{History, kept_file};
pub use self::screen::{heading, screen, table};
pub use self::window::Window;
use self::words::{between, count, percent};

/// A smaller share, of the bill or of its requests, is not worth a sentence.
const NOTABLE_SHARE: f64 = 0.02;

/// It blocks on the store.
pub fn report(mut history: History, policy: &Policy, window: &Window, by: By) -> anyhow::Result<Report> {
    let day = |at| window.day(at);
    let mut aggregator = Aggregator::new([window.since, window.until], by, &policy.models, &day);
    aggregator.trials = remedies::trials();
    history.each_conversation(window, by, |conversation| aggregator.add(conversation))?;
    let ((mut report, trials), store) = (aggregator.finish(), history.store.as_ref());
    if store.is_some() && report.conversations == 0 {
        report.source = Source::Ledger;
    }
    let observed = store.map(|store| ledger::complete(&mut report, store, window)).transpose()?;
    remedies::advise(&mut report, &trials, observed.as_ref(), policy);
    if store.is_none() && report.whole.requests > 0 {
        let tools = if report.prefix.iter().all(PrefixPart::is_estimate) { "what each tool costs, or " } else { "" };
        report.notes.push(format!(
            "These logs do not show {tools}the cause of every miss. To see more, start your agent with `trommel run`. \
             `trommel replay` estimates what shortening tool output would have saved."
        ));
    }
    if report.early_outputs as f64 > report.whole.requests as f64 * NOTABLE_SHARE {
        report.notes.push(format!(
            "Claude Code logged the output of {} before the reply had ended, so the real output cost more than is shown.",
            count(report.early_outputs, "request")
        ));
    }
    report.notes.extend((!report.guessed_models.is_empty()).then(|| words::guessed_prices(&report.guessed_models)));
    report.notes.append(&mut history.notes);
    report.sentence = sum_up(&report, window);
    Ok(report)
}

fn sum_up(report: &Report, window: &Window) -> String {
    let period = match report.ends.filter(|_| window.since.is_none() && window.until.is_none()) {
        Some((first, last)) => between(Some(window.day(first)), Some(window.day(last))),
        None => window.in_words(),
    };
    let whole = &report.whole;
    if whole.all_requests() == 0 {
        let source = if report.source == Source::Logs { "The logs record" } else { "trommel has recorded" };
        return format!("{source} no requests{period}.");
    }
    let (requests, conversations) = (count(whole.requests, "request"), count(report.conversations, "conversation"));
    let about = if report.guessed_models.is_empty() { "" } else { "about " };
    let mut sentence = format!("{requests} in {conversations} cost {about}{}{period}", whole.dollars);
    if whole.spend.misses > Dollars::ZERO {
        sentence += &format!(", {} of it for cache misses", percent(whole.spend.misses, whole.dollars));
    }
    if whole.saved != Dollars::ZERO {
        let (verb, amount) = if whole.saved > Dollars::ZERO { ("saved", whole.saved) } else { ("added", -whole.saved) };
        sentence += &format!("; trommel {verb} {amount} ({})", percent(amount, whole.dollars + whole.saved));
    }
    if let Some(best) = report.remedies.first().filter(|best| best.share >= NOTABLE_SHARE) {
        sentence += &format!("; the best remedy would have saved {}", best.dollars);
    }
    sentence + "."
}
