//! `trommel status`.

use trommel_core::billing::Dollars;
use trommel_core::models::HOW_TO_SET_A_PRICE;

use crate::report::limits;
use crate::report::words::{count, number, paragraph, percent};
use crate::report::{heading, table};
use crate::status::{DecisionRow, Status};

const LEGEND: &str = "A decision is one way of saving. In the mode `observe` it changes nothing and counts what it would \
    save, and `trommel mode DECISION active` turns it on. The judge is the small model that rates which text matters.";

pub fn decisions(rows: &[DecisionRow]) -> String {
    let rows = rows.iter().map(|DecisionRow { decision, title, mode, sums, .. }| {
        let (mode, times) = (mode.map_or("-".to_owned(), |mode| mode.to_string()), number(sums.applied as u64));
        let amounts = [sums.tokens.to_string(), sums.saved.to_string(), sums.would_save.to_string()];
        [decision.to_string(), (*title).to_owned(), mode, times].into_iter().chain(amounts).collect()
    });
    let names = ["Decision", "what it does", "mode", "times", "tokens cut", "saved", "would save"];
    table(heading(&names).chain(rows), 3..names.len())
}

pub fn screen(status @ Status { totals, judge, .. }: &Status) -> String {
    let (saved, cost) = (totals.saved.unwrap_or_default(), totals.cost.unwrap_or_default());
    let share = (cost != Dollars::ZERO)
        .then(|| format!(", which is {} of what the bill would have been", percent(saved, cost + saved)));
    let cache = match totals.cached_tokens.zip(totals.input_tokens.filter(|input| input.0 > 0)) {
        Some((cached, input)) => {
            format!("{:.1}% of the input came from the provider's cache", 100.0 * cached.share_of(input))
        }
        None => "the provider has reported no token counts".to_owned(),
    };
    let originals = status.records.as_ref().map_or(0, |size| size.originals as u64);
    let apart = [(totals.side_calls, "side call"), (totals.pings, "ping"), (totals.failures, "failed request")];
    let apart =
        Vec::from_iter(apart.iter().filter(|(times, _)| *times > 0).map(|(times, name)| count(*times as u64, name)));
    let apart = if apart.is_empty() { String::new() } else { format!("\nBesides     {}", apart.join(", ")) };
    let mut lines = vec![
        format!("Net saving  {saved}{}", share.unwrap_or_default()),
        format!("Bill        {cost} for {}, estimated at list prices{apart}", count(totals.work() as u64, "request")),
        format!("Cache       {cache}"),
        format!("Archive     {} of shortened text", count(originals, "original")),
        format!("Judge       {}, {}", judge.name, judge.health.replace('_', " ")),
    ];
    lines.extend(limits::budget(&status.budget));
    lines.extend((!status.quota.is_empty()).then(|| format!("\n{}", limits::quota(&status.quota))));
    lines.extend([format!("\n{}\n", decisions(&status.decisions)), paragraph("", LEGEND)]);
    lines.extend(totals.repeats.filter(|repeats| *repeats > 0).map(|repeats| {
        format!(
            "The row for recalls also has the cost of {} for shortened output.",
            count(repeats as u64, "repeated call")
        )
    }));
    lines.extend(totals.estimated_output.map(|tokens| {
        format!("{tokens} tokens of output are an estimate, since their streams ended without a count.")
    }));
    for (model, kinds) in &status.recalls {
        let rates =
            Vec::from_iter(kinds.iter().map(|(kind, it)| format!("{} {} of {}", kind.name(), it.recalls, it.cuts)));
        lines.push(format!("Shortened output that {model} asked to see again: {}", rates.join(", ")));
    }
    lines.extend(status.models.iter().filter_map(|row| {
        let guessed = row.sums.guessed_cost.filter(|guessed| *guessed > Dollars::ZERO)?;
        Some(format!("The price of {:?} is a guess ({guessed} of the bill). {HOW_TO_SET_A_PRICE}", row.name()))
    }));
    lines.extend(status.held_back.iter().map(|held| held.name().to_owned()));
    lines.extend(
        status
            .not_understood
            .iter()
            .map(|it| format!("Passed on without being understood: {} × {}", it.sums.count, it.name())),
    );
    let failed = status.reasons.iter().filter(|row| row.failures > 0);
    lines.extend(failed.map(|row| format!("{} of {} requests failed. {}", row.failures, totals.requests, row.message)));
    lines.extend(status.explanation.iter().filter(|row| row.failures == 0).map(|row| row.message.to_owned()));
    lines.join("\n")
}
