//! Puts a request's results before the forgetting actor, and applies its batch.

use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashSet;

use super::attempt::{Attempt, Planner};
use super::step::Forms;
use super::timeline::{Slot, Timeline};
use crate::forgetting::Review;
use crate::ledger::Batch;
use trommel_core::decision::{Decision, Mode};
use trommel_core::forgetting::{self, Item, OldResults, State};
use trommel_core::history::{Hidden, Rewrite};
use trommel_core::models::Cache;
use trommel_core::output::Kind;
use trommel_core::pricing::CostModel;
use trommel_core::shortening;

impl Planner<'_> {
    /// The forms of a batch, if one is due.
    pub async fn forget(&self, timeline: &Timeline<'_>, attempt: &mut Attempt) -> Forms {
        let (history, markers) = (&self.request.history, self.markers());
        if self.mode(Decision::Forgetting) == Mode::Off
            || self.model.binds_history(history.signed_reasoning)
            || !markers.can_recall()
            || timeline.recalls().any(|(_, hidden)| hidden == Hidden::Forgotten)
        {
            return Vec::new();
        }
        let (items, costs) = (self.items(timeline), self.costs(timeline));
        let spoiled: Vec<_> = items.iter().map(|item| forgetting::spoiled(&costs, item)).collect();
        let policy = &self.request.policy;
        let review = OldResults {
            recall_count: self
                .crew
                .shared
                .ledger
                .recall_counts(&self.request.history.model)
                .remove(&Hidden::Forgotten)
                .unwrap_or_default(),
            history: history.clone(),
            items,
            costs,
            settings: policy.forgetting.clone(),
            markers,
            tools: policy.tools.clone(),
        };
        let mut forms = Vec::new();
        for (index, rewrite) in
            self.contained(self.crew.forgetting.send(Review(review, self.context.clone())).await).unwrap_or_default()
        {
            let slot = &timeline.slots[index];
            match self.sent(&rewrite) {
                Some(sent) => {
                    attempt.batch.get_or_insert(Batch { spoiled: spoiled[index], cache: costs.cache });
                    forms.push((slot.subject, Some(sent)));
                }
                None => slot.profile.is_observed.store(true, Relaxed),
            }
            self.note(rewrite, attempt);
        }
        forms
    }

    fn items(&self, timeline: &Timeline<'_>) -> Vec<Item> {
        let is_observing = self.mode(Decision::Forgetting) == Mode::Observe;
        let forgotten = || timeline.slots.iter().filter(|slot| slot.is(Decision::Forgetting));
        let lost_files: HashSet<_> = forgotten().flat_map(|slot| slot.profile.intent.file_names()).collect();
        let lost_calls: HashSet<_> = forgotten().map(|slot| slot.profile.intent.signature).collect();
        let given_back = timeline.slots.iter().filter(|slot| slot.is(Decision::Recall)).filter_map(Slot::recall_id);
        let recalled: HashSet<_> =
            given_back.chain(timeline.slots.iter().filter_map(|slot| slot.profile.intent.recalled.as_ref())).collect();

        let (mut removed, mut items) = (0, Vec::with_capacity(timeline.slots.len()));
        for (index, slot) in timeline.slots.iter().enumerate().rev() {
            let (result, intent) = (slot.result, &slot.profile.intent);
            let is_fetched_again = index >= timeline.last_batch
                && (lost_calls.contains(&intent.signature)
                    || intent.kind == Kind::Read && intent.file_names().any(|file| lost_files.contains(file)));
            let is_spared = intent.kind == Kind::Lasting
                || slot.is(Decision::Recall)
                || slot.recall_id().is_some_and(|id| recalled.contains(id))
                || slot.profile.lines.count() == 0
                || result.size() > shortening::MAX_BYTES
                || is_fetched_again
                || self.request.policy.exempts(intent);
            let state = match is_spared {
                _ if slot.is(Decision::Forgetting) || (is_observing && slot.profile.is_observed.load(Relaxed)) => {
                    State::Forgotten
                }
                true => State::Spared,
                false => State::Open,
            };
            removed += slot.removed();
            items.push(Item {
                key: slot.subject,
                turn: result.turn,
                original_size: result.size(),
                profile: slot.profile.clone(),
                size: (result.size() as i64 - slot.removed()) as usize,
                depth: (self.request.history.text_bytes as i64 - result.offset as i64 - removed).max(0) as usize,
                targets: match &slot.sent {
                    Some(sent) => sent.form.targets.clone(),
                    None => Vec::from_iter(timeline.read_meant_by(index).map(|read| read.subject)),
                },
                state,
            });
        }
        items.reverse();
        items
    }

    pub fn costs(&self, timeline: &Timeline<'_>) -> CostModel {
        let (request, history) = (self.request, &self.request.history);
        let previous = timeline.points.iter().rfind(|point| !point.is_new).and_then(|point| point.step.as_ref());
        let idle = previous.map(|step| request.now.since(step.decided_at));
        let cache = match idle.zip(self.model.lifetime(request.long_cache)) {
            _ if self.crew.shared.memory.is_uncached(&request.host, &self.model.name) => Cache::Absent,
            Some((idle, lifetime)) if idle > lifetime => Cache::Lapsed,
            _ => Cache::Warm,
        };
        let less = |size: usize, only_new: bool| {
            let slots = timeline.slots.iter().filter(|slot| !only_new || history.is_new(slot.result.turn));
            (size as i64 - slots.map(Slot::removed).sum::<i64>()).max(0) as usize
        };
        CostModel {
            cached: self.model.cached,
            write: self.model.write(request.long_cache),
            output: self.model.output,
            cache,
            lookback: self.model.lookback,
            turn: history.turns,
            size: less(history.text_bytes, false),
            new_size: less(history.new_bytes, true),
        }
    }

    /// Completes a new result in which the harness says that a file is as the model last saw it.
    pub fn restore(&self, timeline: &Timeline<'_>, index: usize) -> Option<Rewrite> {
        let earlier = timeline.read_meant_by(index).filter(|slot| !slot.is(Decision::Recall))?;
        forgetting::restore(
            timeline.slots[index].result,
            earlier.result,
            &earlier.sent.as_ref()?.form,
            &self.markers(),
            &self.request.policy.tools,
        )
    }
}
