//! The report from the ledger. Its work is bounded by the totals' rows, the misses and the latest requests.

use std::collections::{BTreeMap, HashMap};

use trommel_actors::planner::Policy;
use trommel_core::bill::{Split, Tier, Usage};
use trommel_core::conversation::{Cause, Role};
use trommel_core::decision::{Decision, Mode};
use trommel_core::models::{Model, Models};
use trommel_core::time::Timestamp;
use trommel_io::store::{Dimension, Period, PrefixItem, RequestRow, Store, Sums};

use super::remedies::{self, Simulations};
use super::steps::Step;
use super::{By, DEAREST_MISSES, DearMiss, Group, Misses, PrefixPart, Report, Source, Spend, Tokens, Window, words};

/// About a heavy user's month. Remedies are simulated on no more, so that the admin page stays quick.
const SIMULATED_REQUESTS: usize = 20_000;

/// It blocks on the store.
pub fn from_ledger(store: &Store, policy: &Policy, window: &Window, by: By) -> anyhow::Result<Report> {
    let period = Period::new(window.since.unwrap_or_default(), window.until, Timestamp::now());
    let models = store.sums_by(Dimension::MODEL, period)?;
    let all = Sums::of(models.values());
    let whole = group((String::new(), all.clone()));
    let groups = match by {
        By::Day => store.sums_by_time(period, |at| window.day(at))?,
        By::Project => store.sums_by(Dimension::PROJECT, period)?,
        By::User => store.sums_by(Dimension::USER, period)?,
        By::Model => models.clone(),
        By::Conversation => store.sums_by_conversation(period)?,
    };
    let items = store.prefix_items(period)?;
    let mut report = Report {
        requests: whole.requests,
        conversations: store.count_conversations(period)?,
        dollars: whole.dollars,
        saved: whole.saved,
        guessed_models: models.into_iter().map(group).filter(|model| model.guessed).map(|model| model.name).collect(),
        tokens: Tokens {
            input: count(all.new_tokens),
            cache_write: count(all.written_tokens),
            cache_read: count(all.cached_tokens),
            output: count(all.output_tokens),
        },
        spend: whole.spend,
        groups: groups.into_iter().map(group).collect(),
        prefix: items.iter().map(prefix_part).collect(),
        misses: store.sums_by(Dimension::MISS_CAUSE, period)?.into_iter().map(misses).collect(),
        dearest_misses: store.dearest_misses(period, DEAREST_MISSES)?.into_iter().map(dear_miss).collect(),
        experiment: store.experiment(period)?,
        ..Report::new(Source::Ledger, window, by)
    };

    let rows = store.latest_requests(period, SIMULATED_REQUESTS)?;
    if rows.len() == SIMULATED_REQUESTS {
        let latest = words::number(SIMULATED_REQUESTS as u64);
        report.notes.push(format!(
            "Remedies for the cache and for compaction count only the latest {latest} requests of the period."
        ));
    }
    report.remedies.extend(remedies::remove_unused(&items, dearest_harness(&rows)));
    simulate(rows, &policy.models).enter(&mut report);
    let decisions = store.decision_sums(period)?;
    if decisions.get(Decision::Tools.id()).is_none_or(|sums| sums.saved == 0.0 && sums.would_save == 0.0) {
        report.remedies.push(remedies::shorten_unused(&items, &policy.tools));
    }
    for decision in Decision::WITH_MODES.into_iter().filter(|decision| policy.modes.of(*decision) != Mode::Active) {
        match decisions.get(decision.id()).map(|sums| sums.would_save).filter(|dollars| *dollars > 0.0) {
            Some(dollars) => report.remedies.push(remedies::activate(decision, dollars)),
            None if policy.modes.of(decision) == Mode::Off => report
                .notes
                .push(format!("{decision} is off. To see what it would save, run `trommel mode {decision} observe`.")),
            None => {}
        }
    }
    Ok(report.finish(&window.in_words()))
}

fn count(count: Option<i64>) -> u64 {
    count.unwrap_or(0).max(0) as u64
}

fn group((name, sums): (String, Sums)) -> Group {
    let (costs, dollars) = (sums.split, sums.cost.unwrap_or(0.0));
    let [prefix, history, new_input, misses, output] =
        [costs.prefix_cost, costs.history_cost, costs.new_input_cost, costs.miss_cost, costs.output_cost]
            .map(Option::unwrap_or_default);
    let split = Split { prefix, history, new_input, misses, output };
    // A smaller difference comes from rounding.
    let unsplit = Some(dollars - split.total()).filter(|rest| *rest > dollars * 1e-9).unwrap_or(0.0);
    Group {
        name,
        requests: count(Some(sums.requests)),
        dollars,
        saved: sums.saved.unwrap_or(0.0),
        spend: Spend { split, unsplit },
        guessed: sums.guessed_cost.is_some_and(|guessed| guessed > 0.0),
    }
}

fn prefix_part(item: &PrefixItem) -> PrefixPart {
    PrefixPart {
        kind: item.kind.clone(),
        name: item.name.clone(),
        tokens: count(Some(item.tokens)),
        dollars: item.cost,
        calls: ["tool", "server"].contains(&item.kind.as_str()).then(|| count(Some(item.calls))),
    }
}

fn misses((cause, sums): (String, Sums)) -> Misses {
    let dollars = sums.split.miss_cost.unwrap_or(0.0);
    Misses { cause, count: count(Some(sums.requests)), tokens: count(sums.miss_tokens), dollars }
}

fn dear_miss(row: RequestRow) -> DearMiss {
    DearMiss {
        at: row.at,
        conversation: row.conversation,
        cause: row.miss_cause,
        detail: row.miss_detail,
        tokens: count(row.miss_tokens),
        dollars: row.split.miss_cost.unwrap_or(0.0),
    }
}

fn dearest_harness(rows: &[RequestRow]) -> &str {
    let mut costs = BTreeMap::<&str, f64>::new();
    rows.iter().for_each(|row| *costs.entry(&row.harness).or_default() += row.cost);
    costs.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).map_or("", |(harness, _)| harness)
}

fn simulate(mut rows: Vec<RequestRow>, models: &Models) -> Simulations {
    rows.retain(|row| row.cost > 0.0 && row.new_tokens.is_some() && !row.conversation.is_empty());
    // A side call is booked to the conversation, and is no step of it.
    rows.retain(|row| row.role != Role::Side.name());
    rows.sort_by(|a, b| (&a.conversation, a.at).cmp(&(&b.conversation, b.at)));
    let (mut known, mut simulations) = (HashMap::<_, Model>::new(), Simulations::default());
    for conversation in rows.chunk_by(|a, b| a.conversation == b.conversation) {
        let mut steps: Vec<Step> = Vec::new();
        for row in conversation {
            let model = known.entry((&row.host, &row.model)).or_insert_with(|| models.find(&row.host, &row.model));
            steps.push(step(row, model, steps.last()));
        }
        simulations.add(&conversation[0].harness, &steps);
    }
    simulations
}

fn step(row: &RequestRow, model: &Model, previous: Option<&Step>) -> Step {
    let (written, long_written) = (count(row.written_tokens), count(row.long_written_tokens));
    let usage = Usage {
        cached: row.cached_tokens.map(|cached| count(Some(cached))),
        written,
        long_written: Some(long_written),
        new: count(row.new_tokens),
        output: count(row.output_tokens),
        tier: Tier::named(&row.service_tier).unwrap_or_default(),
        ..Usage::default()
    };
    let is_long = usage.is_kept_long().unwrap_or(previous.is_some_and(|step| step.is_long));
    let step = Step::new(row.at, usage, model, is_long);
    // The row has the prefix's cost and not its size, which follows from the price of the tokens that it covers.
    let known = (count(row.cached_tokens) + count(row.miss_tokens)) as f64;
    let (cost, read) = (row.split.prefix_cost.unwrap_or(0.0) * 1e6, step.rates.cached);
    let prefix =
        if cost < known * read { cost / read } else { known + (cost - known * read) / step.rates.uncached(&usage) };
    Step {
        pause: previous.map(|previous| row.at.since(previous.at)),
        prefix_tokens: prefix.round() as u64,
        lost_tokens: count(row.miss_tokens),
        cause: Cause::named(&row.miss_cause),
        ..step
    }
}
