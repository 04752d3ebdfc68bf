//! Counts what a plan takes off the prompt, and what it adds.

use super::{Cut, Plan, Removed, Timeline, skills};
use crate::decision::Decision;
use crate::forgetting::sweep::IMAGE_BYTES;
use crate::history::{Hidden, History};
use crate::pricing::RecallCount;

/// Counts the forms that the previous request had.
pub fn before(timeline: &Timeline<'_>, plan: &mut Plan) {
    count_forms(timeline, plan, |removed| &mut removed.before);
}

/// Counts the request as it will be sent.
pub fn after(history: &History, timeline: &Timeline<'_>, plan: &mut Plan) {
    count_forms(timeline, plan, |removed| &mut removed.now);
    plan.may_put_off_compaction = timeline.last_sweep.is_some() && !timeline.is_window_large;

    // Without trommel the prompt would not have these, so they count as added to it.
    let (mut added, mut added_before) = (0, 0);
    let rereads = timeline.rereads();
    let is_fetched_back =
        |index| timeline.is_fetched_back(index) || rereads.binary_search_by_key(&index, |it| it.0).is_ok();
    for index in (0..timeline.results.len()).filter(|index| is_fetched_back(*index)) {
        let (result, recall) = (timeline.results[index].original, plan.removed.entry(Decision::Recall).or_default());
        let before = if history.is_new(result.turn) { 0 } else { result.size() };
        (recall.now, recall.before) = (recall.now - result.size() as i64, recall.before - before as i64);
        (added, added_before) = (added + result.size(), added_before + before);
    }
    plan.size = history.text_bytes.saturating_sub(added);
    plan.new_size = history.new_bytes.saturating_sub(added - added_before);

    let mut new = timeline.results.iter().enumerate().filter(|(_, new)| history.is_new(new.original.turn)).peekable();
    plan.is_recall_trip = new.peek().is_some()
        && new.all(|(index, result)| {
            (result.is(Decision::Recall) && !result.profile.says_unchanged) || is_fetched_back(index)
        });

    for (index, result) in timeline.results.iter().enumerate().filter(|(_, new)| history.is_new(new.original.turn)) {
        if result.profile.intent.is_recall_tool() || result.is(Decision::Recall) && !result.profile.says_unchanged {
            plan.fetched.recalls += 1;
        } else if result.is(Decision::Recall) || is_fetched_back(index) {
            plan.fetched.repeats += 1;
        }
    }

    let found = timeline.positions.iter().filter_map(|at| at.step.as_ref().filter(|step| at.is_new || step.is_pending));
    for step in found.chain(plan.steps.iter().filter(|step| step.is_pending)).filter(|step| step.changes_anything()) {
        plan.batch = plan.batch.or(step.batch);
        for (subject, form) in step.forms.iter().filter_map(|(subject, form)| Some((*subject, form.as_ref()?))) {
            let bytes = timeline.index_of(subject).map_or(0, |index| timeline.results[index].removed().max(0) as usize);
            plan.cuts.push(Cut { decision: form.decision, hides: form.hides, bytes });
        }
    }
    for hidden in plan.applied.iter().filter_map(|rewrite| rewrite.form.hides) {
        plan.recall_counts.entry(hidden).or_default().cuts += 1;
    }
    let is_retry = plan.steps.is_empty();
    let recalls = timeline.recalls().chain(rereads.iter().map(|(index, hidden)| (&timeline.results[*index], *hidden)));
    let mut is_trip_counted = false;
    for (result, hidden) in recalls.filter(|(result, _)| history.is_new(result.original.turn) && !is_retry) {
        let recalled_bytes = (result.original.size() as i64 - result.removed()) as u64;
        // What a sweep costs is counted in steps, and one step may fetch several results.
        let is_same_trip = hidden == Hidden::Swept && std::mem::replace(&mut is_trip_counted, true);
        let recalls = (!is_same_trip).into();
        *plan.recall_counts.entry(hidden).or_default() += RecallCount { cuts: 0, recalls, recalled_bytes };
    }
}

fn count_forms(timeline: &Timeline<'_>, plan: &mut Plan, field: fn(&mut Removed) -> &mut i64) {
    let results =
        timeline.results.iter().filter_map(|result| Some((result.form.as_ref()?.decision, result.removed_with_call())));
    let reasoning = timeline.dropped_reasoning();
    let images: i64 = timeline.results.iter().map(|result| result.removed_images() * IMAGE_BYTES as i64).sum();
    let sealed: usize = reasoning.iter().map(|it| it.sealed_bytes.saturating_sub(it.text_bytes)).sum();
    let void = reasoning.iter().filter(|it| it.turn <= timeline.reasoning_void);
    let void: usize = void.map(|it| it.sealed_bytes.max(it.text_bytes)).sum();
    *field(&mut plan.removed_unseen) = images + sealed as i64 - void as i64;
    let results = results.chain(reasoning.iter().map(|it| (Decision::Forgetting, it.text_bytes as i64)));
    for (decision, bytes) in results.chain(skills::removed(timeline).map(|bytes| (Decision::Disclosure, bytes))) {
        *field(plan.removed.entry(decision).or_default()) += bytes;
    }
    let is_whole = |subject| timeline.index_of(subject).is_none_or(|at| !timeline.results[at].is(Decision::Forgetting));
    for observed in timeline.observed.values().filter(|observed| is_whole(observed.subject)) {
        *field(plan.would_remove.entry(observed.decision).or_default()) += observed.bytes;
    }
}
