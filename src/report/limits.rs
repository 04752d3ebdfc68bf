//! Quota and budgets as people read them.

use jiff::tz::TimeZone;
use trommel_core::budget::{Action, Budget, Limit, Period};
use trommel_core::quota::{Quota, Reading};
use trommel_core::text::{printable, start_of};
use trommel_core::time::Timestamp;

use super::words::{count, paragraph};
use super::{heading, table};

const CONVERSATIONS: usize = 3;
const TITLE_BYTES: usize = 32;
const ID_BYTES: usize = 13;
const MINUTE: &str = "%Y-%m-%d %H:%M";

fn local(at: Timestamp, format: &str) -> String {
    let at = jiff::Timestamp::from_millisecond(at.0).unwrap_or_default();
    TimeZone::system().to_datetime(at).strftime(format).to_string()
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share + 0.0)
}

/// Such as `5h 42% until 14:00`.
pub fn brief(reading: &Reading) -> String {
    let until = local(reading.resets_at, if reading.minutes > 1440 { "%a %H:%M" } else { "%H:%M" });
    format!("{} {} until {until}", reading.window(), percent(reading.used))
}

/// Empty if no quota is known.
pub fn quota(all: &[Quota]) -> String {
    let name = |Quota { user, latest, window, .. }: &Quota| {
        let whose = user.as_ref().map(|user| format!("{user}: ")).unwrap_or_default();
        format!("{whose}{} {window}", latest.subscription.name())
    };
    let row = |quota @ Quota { latest, limit_hits, has_reset, .. }: &Quota| {
        let hits = limit_hits.first().map_or("never".to_owned(), |last| {
            format!("{}, last {}", count(limit_hits.len() as u64, "time"), local(last.at, MINUTE))
        });
        let resets = if *has_reset { "has reset".to_owned() } else { local(latest.resets_at, MINUTE) };
        vec![name(quota), percent(latest.used), local(latest.observed_at, MINUTE), resets, hits]
    };
    let filled = all.iter().filter(|quota| !quota.has_reset && !quota.conversations.is_empty()).map(|quota| {
        let shares = quota.conversations.iter().take(CONVERSATIONS).map(|share| {
            let title = start_of(&share.title, TITLE_BYTES);
            let title = if title.is_empty() { String::new() } else { format!(" \"{title}\"") };
            format!("{}{title} ~{}", start_of(&share.conversation, ID_BYTES), percent(share.estimated_share))
        });
        let shares = Vec::from_iter(shares).join(", ");
        paragraph("  ", &format!("What filled {}, estimated from list prices: {shares}", name(quota)))
    });
    let rows = heading(&["Quota", "used", "as of", "resets", "limit hit"]).chain(all.iter().map(row));
    Vec::from_iter((!all.is_empty()).then(|| table(rows, 1..2)).into_iter().chain(filled)).join("\n")
}

/// A line for each limit.
pub fn budget(Budget { action, limits }: &Budget) -> impl Iterator<Item = String> {
    limits.iter().map(move |Limit { user, period, dollars, spent, is_reached, resets_at, .. }| {
        let state = match (is_reached, action) {
            (false, _) => "",
            (true, Action::Warn) => ": reached",
            (true, Action::Stop) => ": reached, so requests are stopped",
        };
        let (whose, spent) = (printable(user.as_deref().unwrap_or("everyone")), spent.unwrap_or_default());
        let until = local(*resets_at, MINUTE);
        format!("Budget      {spent} of {dollars} {} for {whose}, until {until}{state}", period.adjective())
    })
}

/// What the agent shows. It has no figure and no name: agents search an error for such text as `500`, and then retry.
pub fn stopped(Limit { user, period, setting, .. }: &Limit) -> String {
    let whose = if user.is_some() { "your" } else { "the shared" };
    let end = if *period == Period::Day { "day" } else { "month" };
    format!(
        "trommel stopped this request, because {whose} {} budget is spent. It begins anew when the {end} ends, and \
         trommel's admin can raise {setting} before then.",
        period.adjective()
    )
}
