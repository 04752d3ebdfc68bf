//! The state of things, for the overview page and for `trommel status`.

use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};
use trommel_core::conversation::span;
use trommel_core::decision::{Decision, Modes};
use trommel_core::text::printable;
use trommel_core::time::Timestamp;
use trommel_io::store::{HeldBack, JudgmentSums, Overview};

use crate::service::Service;

/// For the last `hours`, or for all that the ledger holds. It blocks on the store.
pub fn status(service: &Service, hours: Option<u32>) -> anyhow::Result<Value> {
    status_of(service, None, hours)
}

/// The same, of one person's requests alone if there is a `person`.
pub(super) fn status_of(service: &Service, person: Option<&str>, hours: Option<u32>) -> anyhow::Result<Value> {
    let (now, loaded, store) = (Timestamp::now(), service.settings(), service.shared.store.seen_by(person));
    let since = hours.map_or(Timestamp(0), |hours| now.minus(Duration::from_hours(hours.into())));
    let overview = store.overview(since, now)?;

    let latest = store.latest_outcome(&loaded.settings.judge.choose().id())?;
    let health =
        if service.shared.judge_state.is_resting() { "resting" } else { latest.as_deref().unwrap_or("not_asked") };
    let decision = |decision: Decision| {
        let sums = overview.decisions.get(decision.id()).cloned().unwrap_or_default();
        merged(describe(decision, &loaded.policy.modes), sums)
    };
    let judgment = |(outcome, sums): (&String, &JudgmentSums)| {
        row("outcome", outcome, JudgmentSums { milliseconds: sums.milliseconds / sums.count as f64, ..sums.clone() })
    };
    let outcomes = overview.outcomes.iter().map(|(name, sums)| json!({"outcome": name, "count": sums.requests}));
    let reasons = overview.reasons.iter().map(|(name, sums)| {
        let message = reason(name).map_or(name.as_str(), |reason| reason.message);
        json!({"reason": name, "count": sums.requests, "failures": sums.failures, "message": message})
    });
    let unread = overview.unread.iter().map(|(kind, sums)| json!({"kind": kind, "count": sums.requests}));
    let explanation = match overview.totals.requests {
        0 if !overview.unread.is_empty() => reason("not_understood"),
        0 if hours.is_some() && store.overview(Timestamp(0), now)?.totals.requests > 0 => reason("empty_period"),
        0 => reason("no_traffic"),
        _ => explain(&overview),
    };
    Ok(json!({
        "totals": overview.totals,
        "outcomes": Value::from_iter(outcomes),
        "reasons": Value::from_iter(reasons),
        "not_understood": Value::from_iter(unread),
        "decisions": Value::from_iter(Decision::WITH_MODES.into_iter().chain([Decision::Recall]).map(decision)),
        "models": Value::from_iter(overview.models.iter().map(|(model, sums)| row("model", model, sums))),
        "users": Value::from_iter(overview.users.iter().map(|(user, sums)| row("user", user, sums))),
        "timeline": Value::from_iter(overview.timeline.iter().map(|(at, sums)| row("at", at, sums))),
        "judgments": Value::from_iter(overview.judgments.iter().map(judgment)),
        "held_back": Value::from_iter(store.held_back(now)?.iter().map(|held| row("message", held_back(held, now), held))),
        "recalls": overview.recalls,
        "records": overview.records,
        "judge": {"name": service.judge_in_use(), "health": health, "latest": latest},
        "explanation": explanation,
        "data_dir": loaded.sources.named_data_dir().filter(|_| person.is_none()).map(std::path::absolute).transpose()?.map(|path| path.display().to_string()),
        "version": env!("CARGO_PKG_VERSION"),
    }))
}

fn held_back(HeldBack { decision, host, model, until, .. }: &HeldBack, now: Timestamp) -> String {
    format!(
        "{host} refused an edit by {decision} for {}. The request went on without it, and that decision is held back \
         there for {} more.",
        printable(model),
        span(until.since(now))
    )
}

/// The fields of `sums`, and one more that says what they are the sums of.
fn row(key: &str, name: impl Serialize, sums: impl Serialize) -> Value {
    merged(json!({key: name}), sums)
}

fn merged(mut row: Value, more: impl Serialize) -> Value {
    if let (Value::Object(row), Value::Object(more)) = (&mut row, json!(more)) {
        row.extend(more);
    }
    row
}

/// What a decision does, and the mode that it has wherever a conversation has none of its own.
pub fn describe(decision: Decision, modes: &Modes) -> Value {
    let (title, help) = match decision {
        Decision::Admission => {
            ("Shorten tool output", "Takes noise and repeats out of a new result, and cuts a very long one.")
        }
        Decision::TestLog => ("Shorten test logs", "Keeps the failures and the summary of a test run or a build."),
        Decision::Forgetting => {
            ("Forget old results", "Replaces stale results by stubs, when that pays for the cache miss.")
        }
        Decision::Disclosure => {
            ("Shorten skill catalogs", "Describes a skill in full only once the task calls for it.")
        }
        Decision::Tools => ("Shorten tool definitions", "Leaves rarely used tools their name and a short schema."),
        Decision::KeepWarm => {
            ("Keep the cache warm", "Spends a little on pings during a pause, to avoid a cache miss.")
        }
        Decision::CacheRepair => ("Repair cache use", "Adds a missing cache marker, and keeps tools in one order."),
        Decision::Recall => {
            ("Recall", "Gives hidden text back when the model asks for it. That step counts as a cost.")
        }
    };
    let mode = (decision != Decision::Recall).then(|| modes.of(decision));
    let setting = mode.map(|_| format!("modes.{}", decision.setting()));
    json!({"decision": decision, "title": title, "help": help, "mode": mode, "setting": setting})
}

/// Why a request, or a whole period, saved nothing.
#[derive(Clone, Copy, Serialize)]
pub struct Reason {
    reason: &'static str,
    /// The group of reasons that it belongs to.
    code: &'static str,
    pub message: &'static str,
}

/// Each reason with its code and its message. Of two that are equally common, the earlier explains a period.
#[rustfmt::skip]
const REASONS: [(&str, &str, &str); 19] = [
    ("no_traffic", "no_traffic", "No request has arrived for a model. Start your agent with `trommel run`, or check \
        its base URL: its settings file can override the shell's."),
    ("empty_period", "empty_period", "There were no requests in this period. Choose a longer one to see the earlier ones."),
    ("unauthorized", "upstream_refuses", "The key was refused (401 or 403). Check the agent's key, and that its base URL \
        leads to the provider that the key is for."),
    ("unreachable", "upstream_refuses", "The upstream could not be reached (502). Check its address and the network; \
        trommel's log has the error."),
    ("unknown_upstream", "unknown_upstream", "The name after /via/ is not one of the upstreams. Correct the agent's base \
        URL, or add the name under [upstreams] in trommel.toml."),
    ("refused", "refused", "trommel itself refused the request. The error that the agent got names the cause."),
    ("failed", "upstream_refuses", "The upstream answered with an error, and a failed request saves nothing. The agent got \
        that error as it came."),
    ("held_back", "held_back", "The provider refused one of trommel's edits, so that kind is held back for a day."),
    ("skip_header", "skip_header", "The header x-trommel-skip turned every decision off. Take it out of the agent's settings."),
    ("conversation_off", "conversation_off", "A decision is off in this conversation alone. Set it back to the \
        default on the conversation's page."),
    ("observe", "not_active", "A decision only observes: it records what it would save, and changes nothing. Set it \
        to active to get that saving."),
    ("off", "not_active", "A decision that would apply is off. Set it to active, or to observe to see what it \
        would save."),
    ("control_group", "control_group", "The conversation is in the experiment's control group, which is left untouched. \
        experiment.control_percent sets that group's share."),
    ("no_recall_route", "no_recall_route", "The agent offers no shell with which the model could get cut text back, so none \
        is cut. Give it a shell, or trommel's MCP server."),
    ("net_loss", "net_loss", "Recalls, cache rewrites and the judge's fees have cost more than the cuts have saved."),
    ("nothing_to_cut", "nothing_to_cut", "Tool output has arrived, but all of it was short, or text that the agent asked to read."),
    ("no_tool_output", "no_tool_output", "There was no tool output yet, so there was nothing to shorten."),
    ("read_only", "read_only", "A request gets no new cuts if it only counts tokens, asks for a summary, or continues a \
        history that the provider holds."),
    ("not_understood", "unknown_format", "Requests that are not Chat Completions, Messages or Responses pass unchanged."),
];

pub fn reason(name: &str) -> Option<Reason> {
    REASONS.into_iter().find(|(own, ..)| *own == name).map(|(reason, code, message)| Reason { reason, code, message })
}

/// Why a period's requests saved nothing, if that is so.
fn explain(overview: &Overview) -> Option<Reason> {
    let totals = &overview.totals;
    match totals.saved.unwrap_or(0.0) {
        saved if saved > 0.0 => return None,
        saved if saved < 0.0 => return reason("net_loss"),
        _ => {}
    }
    // Format 1 recorded no reasons, only outcomes of the same names.
    let counts = if overview.reasons.is_empty() { &overview.outcomes } else { &overview.reasons };
    // What stood in the way explains more than what was merely absent, but a stray failure explains nothing.
    let mostly_fails = 2 * totals.failures >= totals.requests;
    let found = REASONS.iter().rev().filter_map(|(name, ..)| Some((*name, counts.get(*name)?)));
    let (name, _) = found.max_by_key(|(name, sums)| {
        let weight = match *name {
            _ if sums.failures == sums.requests => {
                if mostly_fails {
                    4
                } else {
                    0
                }
            }
            "no_tool_output" | "read_only" | "not_understood" => 1,
            "nothing_to_cut" => 2,
            _ => 3,
        };
        (weight, sums.requests)
    })?;
    reason(name)
}
