//! Turns records into metrics and rows.

use std::collections::HashMap;

use trommel_core::conversation::PrefixPart;
use trommel_core::decision::Decision;
use trommel_core::history::{Key, Rewrite};
use trommel_core::planning::Effect;
use trommel_core::redact::mask;
use trommel_core::text::start_of;
use trommel_io::store::{
    self, Booking, CostSplit, JudgmentRow, PrefixSums, RequestRow, RewriteRow, RewriteSummary, SavingRow,
};

use super::money::Account;
use super::{Facts, Judgment, Metrics, Record, Rewrites, Usage, count_tokens};

/// A row that the database refuses would hold up all that follow it. So a name that a request gives must fit in an
/// index, and a count must be far from overflowing its total.
const NAME_BYTES: usize = 300;
const MOST_TOKENS: f64 = 1e10;

fn name(text: &str) -> String {
    start_of(text, NAME_BYTES).to_owned()
}

fn tokens(count: f64) -> i64 {
    count.clamp(-MOST_TOKENS, MOST_TOKENS) as i64
}

pub fn enter_request(booking: &mut Booking, record: &Record, metrics: &Metrics) {
    let Record { at, status, usage, ref facts, .. } = *record;
    let effect = record.effect.as_ref();
    // A refused request is not billed, so it saves nothing either.
    let is_billed = (200..300).contains(&status);
    let account = effect.filter(|_| is_billed).map(|effect| Account::of(effect, usage, facts)).unwrap_or_default();
    let usage = usage.map(|usage| effect.map_or(usage, |effect| effect.with_lifetime(usage)).billed());
    let outcome = match effect {
        None => "not_understood",
        Some(_) if facts.is_ping => "ping",
        Some(effect) if !effect.removed.is_empty() => "shortened",
        Some(effect) if effect.has_results => "nothing_to_cut",
        Some(_) => "no_tool_output",
    };
    let reason = match facts.reason {
        _ if account.saved() > 0.0 => "",
        Some(reason) => reason,
        None if !is_billed => "failed",
        None if facts.is_ping => "",
        None if account.saved() < 0.0 => "net_loss",
        None if outcome == "shortened" => "",
        None => effect.and_then(|effect| effect.hindrance).unwrap_or(outcome),
    };
    let count = |pick: fn(&Usage) -> Option<u64>| usage.as_ref().and_then(pick).map(|count| tokens(count as f64));
    let mut row = RequestRow {
        at,
        kind: if facts.is_ping { "ping" } else { "agent" }.to_owned(),
        host: name(&facts.host),
        role: facts.role.to_owned(),
        harness: name(&facts.harness),
        project: name(&facts.project),
        user_name: name(&facts.user),
        experiment_group: name(&facts.experiment_group),
        service_tier: usage.unwrap_or_default().tier.name().to_owned(),
        status: status.into(),
        outcome: outcome.to_owned(),
        reason: reason.to_owned(),
        tokens_before: tokens(account.tokens_before),
        tokens_after: tokens(account.tokens_after),
        cached_tokens: count(|usage| usage.cached),
        written_tokens: count(|usage| Some(usage.written)),
        long_written_tokens: count(|usage| usage.long_written),
        new_tokens: count(|usage| Some(usage.new)),
        output_tokens: count(|usage| Some(usage.output)),
        cost: account.cost,
        saved: account.saved(),
        split: CostSplit {
            prefix_cost: account.split.map(|split| split.prefix),
            history_cost: account.split.map(|split| split.history),
            new_input_cost: account.split.map(|split| split.new_input),
            miss_cost: account.split.map(|split| split.misses),
            output_cost: account.split.map(|split| split.output),
        },
        miss_cause: facts.miss.as_ref().map_or("", |miss| miss.cause.name()).to_owned(),
        miss_detail: facts.miss.as_ref().map(|miss| name(&miss.detail)).unwrap_or_default(),
        miss_tokens: facts.miss.as_ref().map(|miss| tokens(miss.tokens as f64)),
        milliseconds: Some(facts.duration.as_millis() as i64),
        tool_errors: Some(facts.tool_errors as i64),
        from_person: Some(facts.from_person),
        ..RequestRow::default()
    };
    if let Some(effect) = effect {
        let recalls = effect.recalls.max(effect.is_recall_trip.into());
        metrics.account(&effect.model.name, usage, &account, recalls);
        metrics.tallies.count(&effect.conversation, |totals| {
            totals.tokens_removed += account.tokens_before.round() - account.tokens_after.round();
            totals.cost += account.cost;
            totals.saved += account.saved();
        });
        metrics.repair(effect.repair);
        row = RequestRow {
            conversation: name(&effect.conversation),
            session: name(&effect.session),
            host: name(&effect.host),
            model: name(&effect.model_name),
            priced_as: name(&effect.model.name),
            guessed: effect.model.guesses(&usage.unwrap_or_default()),
            batches: effect.batch.is_some().into(),
            recalls: recalls as i64,
            ..row
        };
    }
    let saving = |decision: &Decision| SavingRow {
        at,
        conversation: row.conversation.clone(),
        model: row.priced_as.clone(),
        decision: decision.id().to_owned(),
        ..SavingRow::default()
    };
    for (decision, &(removed, saved)) in &account.shares {
        booking.savings.push(SavingRow { tokens: tokens(removed), saved, ..saving(decision) });
    }
    for (decision, &would_save) in &account.would_save {
        booking.savings.push(SavingRow { would_save, ..saving(decision) });
    }
    if let Some(effect) = effect.filter(|_| is_billed) {
        enter_prefix(booking, &row, facts, effect);
    }
    metrics.spend(&row);
    booking.requests.push(row);
}

/// Shares the prefix's cost out among its parts, by the size at which they were sent. A part's tokens are those of
/// its whole text, so that shortening a tool does not undo the reason for choosing it.
fn enter_prefix(booking: &mut Booking, row: &RequestRow, facts: &Facts, effect: &Effect) {
    let tokens_per_byte = row.tokens_before as f64 / effect.size.max(1) as f64;
    let mut removed = HashMap::<&str, i64>::new();
    for (tool, bytes) in &effect.shortened_tools {
        // A namespace's tool is called `namespace.tool`, and the namespace is one part.
        for name in std::iter::once(tool.as_str()).chain(tool.split_once('.').map(|(namespace, _)| namespace)) {
            *removed.entry(name).or_default() += bytes;
        }
    }
    let sent_bytes = |part: &PrefixPart| (part.bytes as i64 - removed.get(&*part.name).unwrap_or(&0)).max(1) as f64;
    let all_bytes: f64 = facts.prefix.iter().map(sent_bytes).sum();
    for part in facts.prefix.iter() {
        // A call to a namespace's tool counts for the namespace too.
        let is_own =
            |tool: &&String| tool.strip_prefix(&part.name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        let sums = PrefixSums {
            requests: 1,
            conversations: facts.is_first.into(),
            tokens: tokens(part.bytes as f64 * tokens_per_byte),
            cost: row.split.prefix_cost.unwrap_or_default() * sent_bytes(part) / all_bytes,
            calls: facts.called.iter().filter(is_own).count() as i64,
        };
        booking.prefix.add(row, part.kind, &part.name, &sums);
    }
}

pub fn enter_judgment(booking: &mut Booking, judgment: Judgment, metrics: &Metrics) {
    let decision = judgment.asker.parse::<Decision>().ok();
    metrics.judgment(&judgment, decision);
    let Judgment { at, conversation, asker, question, model, latency, cost, outcome, .. } = judgment;
    booking.savings.extend(decision.filter(|_| cost > 0.0).map(|decision| SavingRow {
        at,
        conversation: name(&conversation),
        model: store::JUDGE.to_owned(),
        decision: decision.id().to_owned(),
        saved: -cost,
        ..SavingRow::default()
    }));
    booking.judgments.push(JudgmentRow {
        at,
        conversation: name(&conversation),
        asker: asker.to_owned(),
        question,
        judge: judgment.judge,
        model: name(&model),
        milliseconds: latency.as_secs_f64() * 1000.0,
        tokens: tokens(judgment.tokens as f64),
        cost,
        outcome: outcome.to_owned(),
    });
}

pub fn enter_rewrites(booking: &mut Booking, rewrites: &Rewrites, metrics: &Metrics) {
    for (hidden, count) in &rewrites.recall_counts {
        metrics.cuts(&rewrites.priced_as, *hidden, *count);
        booking.recall_counts.push((rewrites.at, name(&rewrites.model), *hidden, *count));
    }
    for (list, is_applied) in [(&rewrites.applied, true), (&rewrites.observed, false)] {
        list.iter().for_each(|rewrite| enter_rewrite(booking, rewrites, rewrite, is_applied, metrics));
    }
}

fn enter_rewrite(booking: &mut Booking, request: &Rewrites, rewrite: &Rewrite, is_applied: bool, metrics: &Metrics) {
    let Rewrites { at, conversation, secrets, .. } = request;
    let (decision, sent) = (rewrite.form.decision, &rewrite.sent);
    let tokens = [count_tokens(&rewrite.original), count_tokens(sent)];
    metrics.rewrite(decision, is_applied, [rewrite.original.len(), sent.len()], tokens);
    metrics.tallies.count(conversation, |totals| totals.observed_rewrites += u64::from(!is_applied));
    let id = Key::of([&at.0.to_le_bytes(), conversation.as_bytes(), sent.as_bytes(), &booking.rows().to_le_bytes()]);
    // Recalled text is in the archive already, and is not kept a second time past the archive's limits.
    let is_hidden = decision != Decision::Recall;
    booking.rewrites.push(RewriteRow {
        summary: RewriteSummary {
            id: id.into(),
            at: *at,
            decision: decision.id().to_owned(),
            applied: is_applied.into(),
            label: mask(&rewrite.label, secrets),
            reason: rewrite.reason.clone(),
            tokens_before: tokens[0] as i64,
            tokens_after: tokens[1] as i64,
        },
        conversation: name(conversation),
        original: rewrite.form.recall.as_ref().filter(|_| is_hidden).map(|id| id.as_str().to_owned()),
        sent: is_hidden.then(|| store::compress(&mask(sent, secrets)).ok()).flatten(),
    });
}
