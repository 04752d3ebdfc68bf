//! Turns records into metrics and rows.

use std::collections::HashMap;
use std::ops::Add;

use trommel_core::billing::{Dollars, Purpose, Tokens};
use trommel_core::conversation::{PrefixPart, Role, Unreported};
use trommel_core::decision::Decision;
use trommel_core::history::{Key, Rewrite};
use trommel_core::planning::Effect;
use trommel_core::reason::Reason;
use trommel_core::redact::mask;
use trommel_core::saving::CountedEdits;
use trommel_core::text::start_of;
use trommel_io::store::{
    self, Booking, CostSplit, JudgmentRow, PrefixSums, RequestRow, RewriteRow, RewriteSummary, SavingRow,
};

use super::{Facts, Judgment, Metrics, Proxied, Rewrites, count_tokens};

/// A row that the database refuses would hold up all that follow it, so a name that a request gives must fit in an index.
const NAME_BYTES: usize = 300;

fn name(text: &str) -> String {
    start_of(text, NAME_BYTES).to_owned()
}

pub fn enter_request(booking: &mut Booking, proxied: &Proxied, edits: &CountedEdits, metrics: &Metrics) {
    let unreported = unreported_tokens(&proxied.facts.unreported);
    let (&Proxied { at, ref facts, ref cache, .. }, (record, saving)) =
        (proxied, proxied.account_for(edits, unreported.unwrap_or_default()));
    let (miss, is_billed) = (cache.miss.as_ref(), record.purpose != Purpose::Failure && proxied.effect.is_some());
    let reported = proxied.usage.clone().map(|usage| usage.as_asked(cache.is_long));
    let counts = reported.as_ref().map(|usage| usage.billed());
    let sent = if is_billed { record.usage.counts.input() } else { Tokens::ZERO };
    let mut row = RequestRow {
        at,
        kind: if facts.is_ping { "ping" } else { "agent" }.to_owned(),
        host: name(&facts.host),
        role: facts.role.map_or("", Role::name).to_owned(),
        harness: name(&facts.harness),
        project: name(&facts.project),
        user_name: name(&facts.user),
        experiment_group: name(&facts.experiment_group),
        service_tier: record.usage.tier.name().to_owned(),
        subscription: facts.quota.first().map_or("", |reading| reading.subscription.name()).to_owned(),
        status: proxied.status.into(),
        outcome: proxied.outcome().to_owned(),
        reason: proxied.reason(&record).map_or("", Reason::name).to_owned(),
        tokens_before: sent + saving.tokens(),
        tokens_after: sent,
        cached_tokens: counts
            .map(|it| it.cached)
            .filter(|cached| cached.0 > 0 || reported.is_some_and(|it| it.tells_reads)),
        written_tokens: counts.map(|counts| counts.written),
        long_written_tokens: counts.map(|counts| counts.long_written),
        new_tokens: counts.map(|counts| counts.new),
        output_tokens: counts.map(|counts| counts.output).into_iter().chain(unreported).reduce(Tokens::add),
        estimated_output: unreported,
        prefix_tokens: Some(record.prefix),
        reply_id: record.usage.reply.map(|id| id.0.get()),
        guessed: record.is_guessed,
        cost: record.spend.total(),
        saved: record.saved,
        split: counts
            .filter(|it| is_billed && it.input().0 > 0)
            .map(|_| CostSplit::of(record.spend))
            .unwrap_or_default(),
        miss_cause: miss.map_or("", |miss| miss.cause.name()).to_owned(),
        miss_detail: miss.map(|miss| name(&miss.detail)).unwrap_or_default(),
        miss_tokens: miss.map(|miss| miss.tokens),
        milliseconds: Some(facts.duration.as_millis() as i64),
        tool_errors: Some(facts.tool_errors as i64),
        from_person: Some(facts.from_person),
        ..RequestRow::default()
    };
    if let Some(effect) = &proxied.effect {
        row = RequestRow {
            conversation: name(&effect.conversation),
            session: name(&effect.session),
            model: name(&effect.model_name),
            priced_as: name(&effect.model.name),
            batches: (is_billed && effect.batch.is_some()).into(),
            recalls: if is_billed { effect.fetched.recalls.into() } else { 0 },
            repeats: is_billed.then_some(effect.fetched.repeats.into()),
            ..row
        };
        metrics.account(&row, &saving);
        metrics.repair(effect.repair.made(cache.change));
        if is_billed {
            enter_prefix(booking, &row, facts, effect);
        }
    }
    let share = |decision: &Decision| SavingRow {
        at,
        conversation: row.conversation.clone(),
        model: row.priced_as.clone(),
        decision: decision.id().to_owned(),
        ..SavingRow::default()
    };
    booking.savings.extend(saving.shares.iter().map(|(it, own)| SavingRow {
        tokens: own.tokens,
        saved: own.saved,
        ..share(it)
    }));
    booking
        .savings
        .extend(saving.would_save.iter().map(|(decision, &would_save)| SavingRow { would_save, ..share(decision) }));
    booking.quota.extend(facts.quota.iter().map(|reading| (row.user_name.clone(), *reading)));
    booking.requests.push(row);
}

fn unreported_tokens(Unreported { start, bytes }: &Unreported) -> Option<Tokens> {
    (!start.is_empty()).then(|| Tokens((count_tokens(start) * bytes / start.len()) as i64))
}

/// Shares the prefix's cost out among its parts, by the size at which they were sent. A part's tokens are those of
/// its whole text, so that shortening a tool does not undo the reason for choosing it.
fn enter_prefix(booking: &mut Booking, row: &RequestRow, facts: &Facts, effect: &Effect) {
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
            tokens: row.tokens_before * (part.bytes as f64 / effect.size.max(1) as f64),
            cost: row.split.prefix_cost.unwrap_or_default() * (sent_bytes(part) / all_bytes),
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
        saved: -Dollars(cost),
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
        tokens: Tokens(judgment.tokens.min(u32::MAX.into()) as i64),
        cost: Dollars(cost),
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
    metrics.runs.count(conversation, |totals| totals.observed_rewrites += u64::from(!is_applied));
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
            tokens_before: Tokens(tokens[0] as i64),
            tokens_after: Tokens(tokens[1] as i64),
        },
        conversation: name(conversation),
        original: rewrite.form.recall.as_ref().filter(|_| is_hidden).map(|id| id.as_str().to_owned()),
        sent: is_hidden.then(|| store::compress(&mask(sent, secrets)).ok()).flatten(),
    });
}
