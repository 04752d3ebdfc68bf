//! Edits that the provider has yet to accept: they are confirmed, or withdrawn.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use trommel_core::decision::{Decision, Mode};
use trommel_core::history::Key;
use trommel_core::planning::{self, Effect, Rewrites, Step, Timeline};
use trommel_core::time::Timestamp;
use trommel_io::store::HeldBack;

use super::journal::settle;
use super::{Planned, Planner, Purpose, Request, Shared};
use crate::decisions::RequestDeciders;

/// Long enough that a refusal costs one extra request a day, and short enough to notice a provider that has mended it.
const HELD_BACK_FOR: Duration = Duration::from_hours(24);

/// What a request carries that no reply has confirmed. If it is dropped, those edits stay pending.
pub struct Pending {
    pub(super) shared: Shared,
    pub(super) route: Key,
    /// Empty for a request that leaves no trace.
    pub(super) steps: Vec<Arc<Step>>,
    pub(super) has_breakpoint: bool,
    /// The ledger gets them once it is known whether the model did.
    pub(super) rewrites: Option<Rewrites>,
}

/// What is to be recorded if a request works without its pending edits.
pub struct Withdrawal {
    steps: Vec<Arc<Step>>,
    held_back: Vec<HeldBack>,
}

impl Pending {
    /// A successful reply has begun. It is relayed after this, so no agent goes on from an edit that is still pending.
    pub async fn confirm(self) {
        if self.has_breakpoint {
            self.shared.memory.routes.taking_breakpoints.insert(self.route, ());
        }
        settle(&self.shared, self.steps.iter().map(|step| Arc::new(step.confirmed())).collect(), Vec::new()).await;
    }

    /// The request was refused, and a successful reply to it without these edits has begun.
    pub async fn withdraw(mut self, Withdrawal { steps, held_back }: Withdrawal) {
        for held in &held_back {
            let HeldBack { decision, host, model, until, .. } = held;
            tracing::warn!("{host} refused an edit by {decision} for {model:?}, so those are held back for a day");
            self.shared.metrics.withdrawn(held);
            self.shared.memory.routes.hold_back(held.clone(), until.minus(HELD_BACK_FOR));
        }
        if let Some(Rewrites { applied, observed, recall_counts, .. }) = &mut self.rewrites {
            applied.iter_mut().for_each(|rewrite| rewrite.reason = "withdrawn, since the provider refused it".into());
            observed.append(applied);
            recall_counts.clear();
        }
        settle(&self.shared, steps, held_back).await;
    }
}

impl Shared {
    /// The provider withheld reasoning from a history that has forgotten something, so it reads batches differently.
    pub fn hold_back_forgetting(&self, effect: &Effect) {
        let (now, host, model) = (Timestamp::now(), effect.host.clone(), effect.model_name.clone());
        tracing::warn!("{host} dropped reasoning after a batch for {model:?}, so forgetting is held back for a day");
        let held = HeldBack {
            route: effect.route,
            decision: Decision::Forgetting,
            host,
            model,
            until: now.plus(HELD_BACK_FOR),
        };
        self.metrics.held_back(&held);
        self.memory.routes.hold_back(held.clone(), now);
        let shared = self.clone();
        actix::spawn(async move { settle(&shared, Vec::new(), vec![held]).await });
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.rewrites.take().into_iter().for_each(|rewrites| self.shared.ledger.rewrites(rewrites));
    }
}

impl Planner {
    /// Plans a request that was refused once more, with only the edits that a provider has accepted.
    pub async fn plan_without(&self, request: &Request, pending: &Pending) -> (Planned, Withdrawal) {
        let mut inputs = request.inputs(&self.shared, self.shared.held_back(request.route, request.now).await);
        let (profiles, skills) = (self.profiles(request).await, self.skill_passages(request));
        let mut timeline = Timeline::new(&request.history, &profiles, &skills, request.user.as_deref());
        // Another request may have had them confirmed since. If the store fails, memory has what this one was sent with.
        let recovery = self.journal(request).look_up(request, &mut timeline, true).await.unwrap_or_default();
        self.read_tools(request, &inputs, &mut timeline.first_tools).await;

        let (mut steps, mut suspects) = (Vec::new(), BTreeSet::new());
        for step in timeline.steps_mut().filter(|step| step.is_pending) {
            suspects.extend(step.editors());
            *step = Arc::new(step.withdrawn());
            steps.push(step.clone());
        }
        // Going without the cache for a day is dear, so a breakpoint that has worked is suspected only if nothing else is.
        let has_worked = self.shared.memory.routes.taking_breakpoints.contains_key(&request.route);
        if pending.has_breakpoint && (!has_worked || suspects.is_empty()) {
            suspects.insert(Decision::CacheRepair);
            inputs.modes.0.insert(Decision::CacheRepair, Mode::Off);
        }
        suspects.remove(&Decision::Recall);
        inputs.held_back.extend(&suspects);
        let plan = planning::plan(&inputs, &mut timeline, &recovery, None::<&RequestDeciders<'_>>).await;

        let hold_back = |decision| HeldBack {
            route: request.route,
            decision,
            host: request.host.clone(),
            model: request.model_name().to_owned(),
            until: request.now.plus(HELD_BACK_FOR),
        };
        let mut withdrawal = Withdrawal { steps, held_back: suspects.into_iter().map(hold_back).collect() };
        if request.purpose == Purpose::Inspect {
            withdrawal = Withdrawal { steps: Vec::new(), held_back: Vec::new() };
        }
        (super::outcome(request, &inputs, plan).0, withdrawal)
    }
}
