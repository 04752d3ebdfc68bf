//! Hands each new result to the decision that it belongs to.

use std::sync::Arc;

use futures_util::future::join_all;

use super::attempt::{Attempt, Planner};
use super::timeline::Timeline;
use crate::admission::Admit;
use crate::isolation::Panicked;
use crate::recall::Expand;
use crate::test_log::{Fold, Folding};
use trommel_core::decision::{Decision, Mode};
use trommel_core::history::{Hidden, Rewrite};
use trommel_core::output::{Kind, RecallMarkers, RecallRoute};
use trommel_core::shortening::{self, NewResult};

impl Planner<'_> {
    /// Gives the `new` slots their forms.
    pub async fn take_in(&self, timeline: &mut Timeline<'_>, new: &[usize], attempt: &mut Attempt) {
        // Reads go in order, since each may refer to those before it. The others may wait for a judge, so they go side
        // by side, and none of them can count on how another will look.
        let (reads, others): (Vec<usize>, Vec<usize>) =
            new.iter().partition(|slot| timeline.slots[**slot].profile.intent.kind >= Kind::Edit);
        let mut rewrites = Vec::new();
        for slot in reads {
            let rewrite = self.admit(timeline, slot, &others).await;
            timeline.slots[slot].sent = rewrite.as_ref().and_then(|rewrite| self.sent(rewrite));
            rewrites.push((slot, rewrite));
        }
        let judged = join_all(others.iter().map(|slot| self.admit(timeline, *slot, &others))).await;
        rewrites.extend(others.into_iter().zip(judged));
        rewrites.sort_by_key(|(slot, _)| *slot);

        for (slot, mut rewrite) in rewrites.into_iter().filter_map(|(slot, rewrite)| Some((slot, rewrite?))) {
            let mut earlier = timeline.slots[..slot].iter().filter_map(|slot| slot.sent.as_ref());
            if !earlier.any(|sent| sent.form.hides.is_some_and(|hidden| hidden != Hidden::Forgotten)) {
                self.markers().explain(&mut rewrite);
            }
            timeline.slots[slot].sent = self.sent(&rewrite);
            self.note(rewrite, attempt);
        }
    }

    async fn admit(&self, timeline: &Timeline<'_>, slot: usize, undecided: &[usize]) -> Option<Rewrite> {
        if let Some(restored) = self.restore(timeline, slot) {
            return Some(restored);
        }
        self.contained(Ok(self.decide_on(self.case(timeline, slot, undecided)?).await))?
    }

    async fn decide_on(&self, case: Arc<NewResult>) -> Result<Option<Rewrite>, Panicked> {
        if case.intent.directives.is_some() {
            return self.crew.recall.send(Expand(case)).await.map_err(|_| Panicked);
        }
        let task = if case.intent.kind < Kind::Edit { self.request.history.task() } else { String::new() };
        if matches!(case.intent.kind, Kind::Run | Kind::Unknown) {
            let fold = Fold {
                result: case.clone(),
                task: task.clone(),
                context: self.context.clone(),
                is_off: self.mode(Decision::TestLog) == Mode::Off,
            };
            if let Folding::Log(rewrite) = self.crew.test_log.send(fold).await.map_err(|_| Panicked)?? {
                return Ok(rewrite);
            }
        }
        if self.mode(Decision::Admission) == Mode::Off {
            return Ok(None);
        }
        self.crew.admission.send(Admit(case, task, self.context.clone())).await.map_err(|_| Panicked)?
    }

    /// `None` for a result that goes as it came.
    fn case(&self, timeline: &Timeline<'_>, index: usize, undecided: &[usize]) -> Option<Arc<NewResult>> {
        let (slot, policy) = (&timeline.slots[index], &self.request.policy);
        let intent = &slot.profile.intent;
        let is_spared = intent.kind == Kind::Lasting
            || !(shortening::MIN_BYTES..=shortening::MAX_BYTES).contains(&slot.result.size())
            || timeline.repeated_by(index).is_some()
            || policy.exempts(intent)
            || [Decision::Admission, Decision::TestLog].map(|decision| self.mode(decision)) == [Mode::Off; 2];
        if is_spared && intent.directives.is_none() {
            return None;
        }
        Some(Arc::new(NewResult {
            parts: slot.result.decode()?,
            intent: intent.clone(),
            earlier: timeline
                .visible((0..index).filter(|earlier| undecided.binary_search(earlier).is_err()), &policy.tools),
            markers: self.markers(),
            tools: policy.tools.clone(),
            settings: policy.admission.clone(),
            costs: self.costs(timeline),
            recalled: timeline.recalls().map(|(_, hidden)| hidden).collect(),
            recall_counts: self.crew.shared.ledger.recall_counts(&self.request.history.model),
        }))
    }

    pub fn markers(&self) -> RecallMarkers {
        let history = &self.request.history;
        let latest_call = history.results.last().and_then(|result| result.call.as_ref());
        let route = match latest_call {
            Some(call) if call.tool.is_none() => RecallRoute::Shell,
            _ => self.request.policy.tools.recall_route(&history.tools),
        };
        RecallMarkers { route, secret: self.crew.shared.store.secret() }
    }
}
