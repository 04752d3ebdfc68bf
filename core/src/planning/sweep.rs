//! Finds out whether a request is due a sweep, and applies it.

use std::sync::Arc;

use super::{Batch, Deciders, Forms, Inputs, Observed, Place, Plan, Timeline, batch};
use crate::billing::Tokens;
use crate::decision::{Decision, Mode};
use crate::forgetting::sweep::{self, Forgotten, IMAGE_BYTES, LEAST_SWEPT, USUAL_WINDOW};
use crate::forgetting::{CacheKey, is_lost};
use crate::history::{Form, Hidden, Key, Reasoning, Rewrite};
use crate::models::Cache;
use crate::pricing::CostModel;

/// A smaller prompt is far from any sweep, so its use of the cache is not recorded.
const LEAST_RECORDED_BYTES: usize = 48 << 10;

pub struct Sweep {
    results: Vec<Forgotten>,
    /// `None` if the reasoning stays.
    reasoning_bytes: Option<usize>,
    /// Whether the agent itself changed what that reasoning is bound to.
    is_reasoning_void: bool,
    is_window_large: bool,
}

/// What the request has in the provider's cache, under the forms that it has so far.
pub fn cache_key(inputs: &Inputs<'_>, timeline: &Timeline<'_>) -> Option<CacheKey> {
    let history = inputs.history;
    let images: usize = history.results.iter().map(|result| result.images.len() * IMAGE_BYTES).sum();
    let size = history.text_bytes + images + history.reasoning.iter().map(|it| it.sealed_bytes).sum::<usize>();
    let head = inputs.head.filter(|_| size >= LEAST_RECORDED_BYTES)?;
    // A swept request does not renew the cache of the history as it was.
    let head = timeline.last_sweep.map_or(head, |sweep| head.then(sweep));
    Some(CacheKey { history: timeline.results.first()?.profile.identity, head })
}

fn may_reasoning_go(Inputs { history, model, .. }: &Inputs<'_>) -> bool {
    model.lets_reasoning_go(history.signed_reasoning) && !history.has_fixed_reasoning
}

fn is_possible(inputs: &Inputs<'_>) -> bool {
    let is_bound = inputs.model.binds_history(inputs.history.signed_reasoning);
    !inputs.is_off(Decision::Forgetting)
        && inputs.markers.can_recall()
        && (!is_bound || may_reasoning_go(inputs) && inputs.forgetting.binding_models)
}

/// The size of the reasoning that would go. `None` if it has to stay.
fn reasoning_bytes(inputs: &Inputs<'_>, timeline: &Timeline<'_>) -> Option<usize> {
    let observed = timeline.positions.iter().rev().find_map(|position| match position.place {
        Place::Message { turn, subject, .. } if timeline.observed.contains_key(&subject) => Some(turn),
        _ => None,
    });
    let gone = observed
        .filter(|_| inputs.modes.of(Decision::Forgetting) == Mode::Observe)
        .unwrap_or(0)
        .max(timeline.reasoning_gone);
    let size = |it: &Reasoning| it.text_bytes.max(it.sealed_bytes);
    may_reasoning_go(inputs).then(|| inputs.history.reasoning.iter().filter(|it| it.turn > gone).map(size).sum())
}

/// What a sweep would take off this history, if that is enough for one.
pub fn size(inputs: &Inputs<'_>, timeline: &Timeline<'_>) -> Option<Tokens> {
    cache_key(inputs, timeline).filter(|_| is_possible(inputs))?;
    let chosen =
        sweep::choose(&batch::items(inputs, timeline), inputs.history.turns, inputs.forgetting.keep_turns, &[]);
    let bytes = chosen.iter().map(|(_, bytes)| bytes).sum::<usize>() + reasoning_bytes(inputs, timeline).unwrap_or(0);
    Some(Tokens::of_bytes(bytes)).filter(|tokens| *tokens >= LEAST_SWEPT)
}

pub async fn decide(inputs: &Inputs<'_>, timeline: &Timeline<'_>, deciders: &impl Deciders) -> Option<Sweep> {
    let last = timeline.positions.last().filter(|last| inputs.starts_task && last.is_new && last.step.is_none())?;
    let (Place::Message { .. }, Some(_)) = (last.place, size(inputs, timeline)) else { return None };
    let previous = timeline.positions.iter().rfind(|position| position.is_on_chain() && !position.is_new)?;
    let (key, previous) = (cache_key(inputs, timeline)?, previous.step.as_ref()?.decided_at);
    let uses = deciders.cache_uses(key).await;
    if !is_lost(&uses, key.head, previous, inputs.now) {
        return None;
    }
    let is_reasoning_void =
        inputs.model.binds_history(inputs.history.signed_reasoning) && uses.iter().all(|(head, _)| *head != key.head);
    let (reasoning_bytes, mut old) =
        (reasoning_bytes(inputs, timeline), batch::old_results(inputs, timeline, Hidden::Swept));
    old.costs = CostModel { cache: Cache::Lapsed, ..old.costs };
    let is_window_large = Tokens::of_bytes(old.costs.size + reasoning_bytes.unwrap_or(0)) > USUAL_WINDOW;
    Some(Sweep {
        results: deciders.sweep(old, reasoning_bytes.unwrap_or(0)).await?,
        reasoning_bytes,
        is_reasoning_void,
        is_window_large,
    })
}

impl Sweep {
    /// The forms of the step at the person's message, whose own subject is `message`.
    pub fn forms(self, message: Key, inputs: &Inputs<'_>, timeline: &Timeline<'_>, plan: &mut Plan) -> Forms {
        let is_active = inputs.modes.of(Decision::Forgetting) == Mode::Active;
        let own = Form {
            hides: Some(Hidden::Swept),
            drops_reasoning: Some(self.reasoning_bytes.is_some()),
            is_reasoning_void: self.is_reasoning_void,
            is_window_large: self.is_window_large,
            ..Form::new(Decision::Forgetting, Vec::new(), None)
        };
        let tokens = Tokens::of_bytes(self.reasoning_bytes.unwrap_or(0));
        let reason = match tokens {
            Tokens::ZERO => "the cache was lost anyway; no reasoning went".to_owned(),
            _ => format!(
                "the cache was lost anyway; about {tokens} tokens of earlier reasoning went, and cannot be recalled"
            ),
        };
        let mut rewrites = vec![Rewrite {
            form: own.clone(),
            original: String::new(),
            sent: String::new(),
            label: "the history".to_owned(),
            reason,
        }];
        let mut all = vec![(message, own, self.reasoning_bytes.unwrap_or(0) as i64)];
        for Forgotten { index, form, rewrites: own } in self.results {
            let result = &timeline.results[index];
            let arguments = form.call.as_ref().map_or(0, |_| result.profile.long_argument_bytes);
            let bytes = result.would_remove(&form) + (arguments + result.original.images.len() * IMAGE_BYTES) as i64;
            all.push((result.subject, form, bytes));
            rewrites.extend(own);
        }
        let batch = Some(Batch { spoiled: 0, cache: Cache::Lapsed });
        if is_active {
            plan.batch = batch;
            plan.applied.extend(rewrites);
            return all.into_iter().map(|(subject, form, _)| (subject, Some(Arc::new(form)))).collect();
        }
        plan.observed_batch = batch;
        plan.observed.extend(rewrites);
        plan.unplaced.extend(all.into_iter().map(|(subject, _, bytes)| Observed {
            subject,
            decision: Decision::Forgetting,
            bytes,
        }));
        vec![(message, None)]
    }
}
