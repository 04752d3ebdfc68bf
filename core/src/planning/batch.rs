//! Puts a request's results before forgetting, and applies its batch.

use foldhash::HashSet;

use super::tracked_result::TrackedResult;
use super::{Batch, Deciders, Forms, Inputs, Plan, Timeline};
use crate::decision::{Decision, Mode};
use crate::forgetting::{self, Item, OldResults, State};
use crate::history::Hidden;
use crate::models::Cache;
use crate::output::Kind;
use crate::pricing::CostModel;

/// The forms of a batch, if one is due.
pub async fn decide(inputs: &Inputs<'_>, timeline: &Timeline<'_>, deciders: &impl Deciders, plan: &mut Plan) -> Forms {
    if inputs.is_off(Decision::Forgetting)
        || inputs.model.binds_history(inputs.history.signed_reasoning)
        || !inputs.markers.can_recall()
        || timeline.recalls().any(|(_, hidden)| hidden >= Hidden::Forgotten)
    {
        return Vec::new();
    }
    let results = old_results(inputs, timeline, Hidden::Forgotten);
    let costs = results.costs;
    let spoiled: Vec<_> = results.items.iter().map(|item| forgetting::spoiled(&costs, item)).collect();
    let mut forms = Vec::new();
    for (index, rewrite) in deciders.forget(results).await {
        let result = &timeline.results[index];
        let form = inputs.form_to_send(&rewrite);
        let batch = if form.is_some() { &mut plan.batch } else { &mut plan.observed_batch };
        batch.get_or_insert(Batch { spoiled: spoiled[index], cache: costs.cache });
        forms.extend(form.map(|form| (result.subject, Some(form))));
        plan.note(inputs, result.subject, rewrite, |rewrite| result.would_remove(&rewrite.form));
    }
    forms
}

pub fn old_results(inputs: &Inputs<'_>, timeline: &Timeline<'_>, kind: Hidden) -> OldResults {
    OldResults {
        recall_count: inputs.recall_counts.get(&kind).copied().unwrap_or_default(),
        history: inputs.history.clone(),
        items: items(inputs, timeline),
        costs: costs(inputs, timeline),
        settings: inputs.forgetting.clone(),
        markers: inputs.markers.clone(),
        tools: inputs.tools.clone(),
    }
}

pub fn items(inputs: &Inputs<'_>, timeline: &Timeline<'_>) -> Vec<Item> {
    let (results, is_observing) = (&timeline.results, inputs.modes.of(Decision::Forgetting) == Mode::Observe);
    let is_observed = |result: &TrackedResult<'_>| {
        timeline.observed.get(&result.subject).is_some_and(|observed| observed.decision == Decision::Forgetting)
    };
    let forgotten = || results.iter().filter(|result| result.is(Decision::Forgetting));
    let lost_files: HashSet<_> = forgotten().flat_map(|result| result.profile.intent.file_names()).collect();
    let lost_calls: HashSet<_> = forgotten().map(|result| result.profile.intent.signature).collect();
    let given_back = results.iter().filter(|result| result.is(Decision::Recall)).filter_map(TrackedResult::recall_id);
    let recalled: HashSet<_> =
        given_back.chain(results.iter().filter_map(|result| result.profile.intent.recalled.as_ref())).collect();

    let (mut removed, mut items) = (0, Vec::with_capacity(results.len()));
    for (index, result) in results.iter().enumerate().rev() {
        let (original, intent) = (result.original, &result.profile.intent);
        let is_fetched_again = index >= timeline.after_last_batch
            && (lost_calls.contains(&intent.signature)
                || intent.kind == Kind::Read && intent.file_names().any(|file| lost_files.contains(file)));
        let is_lasting = intent.kind == Kind::Lasting
            || result.is(Decision::Recall)
            || result.is(Decision::Tools)
            || inputs.exempts(intent);
        let is_spared = is_lasting
            || result.recall_id().is_some_and(|id| recalled.contains(id))
            || result.profile.lines.count() == 0
            || is_fetched_again;
        let state = match is_spared {
            _ if result.is(Decision::Forgetting) => State::Forgotten,
            _ if is_observing && is_observed(result) => State::Forgotten,
            true => State::Spared,
            false => State::Open,
        };
        removed += result.removed_with_call();
        items.push(Item {
            key: result.subject,
            turn: original.turn,
            original_size: original.size(),
            profile: result.profile.clone(),
            size: (original.size() as i64 - result.removed()) as usize,
            depth: (inputs.history.text_bytes as i64 - original.offset as i64 - removed).max(0) as usize,
            targets: match &result.form {
                Some(form) => form.targets.clone(),
                None => Vec::from_iter(timeline.read_meant_by(index).map(|read| read.subject)),
            },
            state,
            is_lasting,
            is_swept: result.form.as_ref().is_some_and(|form| form.hides == Some(Hidden::Swept))
                || (is_observing && is_observed(result)),
            images: original.images.len(),
        });
    }
    items.reverse();
    items
}

pub fn costs(inputs: &Inputs<'_>, timeline: &Timeline<'_>) -> CostModel {
    let Inputs { history, ref model, long_cache, .. } = *inputs;
    let previous = timeline.positions.iter().rfind(|position| position.is_on_chain() && !position.is_new);
    let last_step = previous.and_then(|position| position.step.as_ref()).map(|step| step.decided_at);
    let idle = last_step.max(inputs.last_request).map(|at| inputs.now.since(at));
    let cache = match idle.zip(model.lifetime(long_cache)) {
        _ if inputs.is_uncached => Cache::Absent,
        Some((idle, lifetime)) if idle > lifetime => Cache::Lapsed,
        _ => Cache::Warm,
    };
    let less = |size: usize, only_new: bool| {
        let results = timeline.results.iter().filter(|result| !only_new || history.is_new(result.original.turn));
        (size as i64 - results.map(TrackedResult::removed_with_call).sum::<i64>()).max(0) as usize
    };
    CostModel {
        cached: model.weighed.cached,
        write: model.weighed.write(long_cache),
        output: model.weighed.output,
        cache,
        lookback: model.lookback(history),
        turn: history.turns,
        size: less(history.text_bytes, false),
        new_size: less(history.new_bytes, true),
    }
}
