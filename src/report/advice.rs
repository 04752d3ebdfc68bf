//! Remedies that are the person's own choice, which `trommel tune` leaves alone.

use trommel_core::billing::{Dollars, Group, Remedy, Report, Tier, Tokens};
use trommel_core::conversation::Cause;
use trommel_core::models::Models;
use trommel_core::time::{Timestamp, days};

use super::remedies::remedy;
use crate::agents;

/// A model that was last used longer before the last request has been given up already.
const IN_USE_DAYS: u32 = 30;

pub fn all(report: &Report, models: &Models) -> Vec<Remedy> {
    let mut all = Vec::<Remedy>::new();
    let lately = report.ends.unwrap_or_default().1.minus(days(IN_USE_DAYS));
    let in_use =
        report.models.iter().filter(|(_, (group, used_at))| !group.guessed && group.requests > 0 && *used_at >= lately);
    for ((name, tier), (group, _)) in in_use {
        // Both sides are priced alike, since the bill itself may have had other prices.
        let saving = |other, other_tier| {
            Some(cost(models, name, *tier, group) - cost(models, other, other_tier, group)).filter(|it| it.0 > 0.0)
        };
        let newer = models.newest_like(name).and_then(|newer| {
            let note = "This takes the same tokens at its prices. Another model may count more of them, and works differently.";
            Some(remedy(format!("model.{newer}"), format!("Use {newer} in place of {name}"), saving(newer, *tier)?, format!("/model {newer}"), note))
        });
        let standard = saving(name, Tier::Standard)
            .filter(|_| matches!(tier, Tier::Fast | Tier::Ultrafast | Tier::Priority))
            .map(|dollars| {
                remedy(
                    "tier.fast".to_owned(),
                    "Turn Fast mode off".to_owned(),
                    dollars,
                    "/fast".to_owned(),
                    "The same model answers more slowly.",
                )
            });
        for new in newer.into_iter().chain(standard) {
            match all.iter_mut().find(|known| known.name == new.name) {
                Some(known) if known.title == new.title => known.dollars += new.dollars,
                Some(known) => {
                    (known.dollars, known.title) = (known.dollars + new.dollars, format!("{}, {name}", known.title))
                }
                None => all.push(new),
            }
        }
    }
    for misses in &report.misses {
        let agent = agents::ALL.iter().find(|agent| agent.name == misses.dearest.1);
        let (title, how, command) = match Cause::named(misses.cause) {
            Some(Cause::System) => (
                "Hold the system text still",
                "Edit rules and skills between conversations, and keep dates and the state of files out of them.",
                agent.and_then(|agent| agent.advice.steady_system),
            ),
            Some(Cause::Tools) if agent.is_none_or(|agent| agent.advice.tool_search.is_none()) => (
                "Hold the list of tools still",
                "Add and remove MCP servers between conversations, and mend one that keeps restarting.",
                None,
            ),
            _ => continue,
        };
        let (note, command) =
            (format!("In the costliest case, {}. {how}", misses.detail), command.unwrap_or("trommel admin"));
        all.push(remedy(
            format!("misses.{}", misses.cause),
            title.to_owned(),
            misses.dollars,
            command.to_owned(),
            &note,
        ));
    }
    all
}

fn cost(models: &Models, name: &str, tier: Tier, group: &Group) -> Dollars {
    let prompt = Tokens(group.tokens.input().0 / group.all_requests() as i64);
    models.find("", name).rates(Timestamp::now(), tier, prompt).cost(&group.tokens)
}
