//! Takes a request's history through the journal and `trommel_core::planning`, and returns the edits to send.

mod cache_uses;
mod journal;
mod memory;
mod pending;
mod request;
mod routes;
mod unused;

use std::sync::Arc;
use std::time::Instant;

use trommel_core::decision::{Decision, Mode};
use trommel_core::definitions::Selection;
use trommel_core::history::Edit;
use trommel_core::planning::{self, Effect, FirstTools, Inputs, Plan, Recovery, Rewrites, SkillPassage, Timeline};
use trommel_core::profile::Profile;
use trommel_core::repair::{Breakpoint, Repair};
use trommel_io::store::{Outcome, Store};

use self::journal::Journal;
pub use self::memory::Memory;
pub use self::pending::{Pending, Withdrawal};
pub use self::request::{Policy, Purpose, Request};
pub use self::unused::UnusedTools;
use crate::decisions::{DecisionActors, RequestDeciders};
use crate::isolation::{Panicked, caught};
use crate::judge::{Choice, Judge, JudgeContext, JudgeState};
use crate::ledger::{Ledger, Metrics};

/// Each lost race leaves fewer positions to decide, so this many losses in a row mean a broken store.
const ATTEMPTS: usize = 5;

pub struct Planned {
    pub edits: Vec<Edit>,
    pub effect: Effect,
}

/// The journal cannot say how the history was sent, and the model would reject or lose reasoning over a guess.
#[derive(Debug, thiserror::Error)]
#[error("trommel cannot read its journal ({0}), and this model needs its history exactly as it was sent; try again")]
pub struct JournalUnreadable(String);

/// What all of a process's threads share.
#[derive(Clone)]
pub struct Shared {
    pub store: Store,
    pub memory: Arc<Memory>,
    pub unused_tools: Arc<UnusedTools>,
    pub metrics: Arc<Metrics>,
    pub ledger: Ledger,
    pub judge_state: Arc<JudgeState>,
}

/// Plans one thread's requests, side by side. Dropping a request's future cancels its jobs.
pub struct Planner {
    shared: Shared,
    actors: DecisionActors,
}

impl Planner {
    pub fn start(shared: Shared, judge: &Judge) -> Self {
        Self { shared, actors: DecisionActors::start(judge) }
    }

    /// Looks up what was decided, decides what is new, and commits that before anything is sent.
    pub async fn plan(&self, request: &Request) -> Result<(Planned, Option<Pending>), JournalUnreadable> {
        let (Shared { memory, metrics, ledger, .. }, history) = (&self.shared, &request.history);
        let inputs = request.inputs(&self.shared, self.shared.held_back(request.route, request.now).await);
        let (deciders, journal) = (self.deciders(request), self.journal(request));
        let (profiles, skills) = (self.profiles(request).await, self.skill_passages(request));
        let leaves_trace = request.purpose != Purpose::Inspect;
        // A new position is nearly always undecided, and if it is not, the commit finds out. That is too late only for
        // a judge's fee, and for a request that commits nothing.
        let mut check_new = !leaves_trace || matches!(request.policy.judge.choose(), Choice::Remote(_));
        let (mut attempts, mut is_readable) = (if leaves_trace { ATTEMPTS } else { 0 }, true);

        let mut pending: Vec<_>;
        let plan = loop {
            let mut timeline = Timeline::new(history, &profiles, &skills, deciders.user);
            let recovery = match journal.look_up(request, &mut timeline, check_new).await {
                Ok(recovery) => recovery,
                Err(error) => {
                    metrics.fault("store_read", &error);
                    if inputs.model.binds_history(history.signed_reasoning) {
                        return Err(JournalUnreadable(error.to_string()));
                    }
                    (attempts, is_readable) = (0, false);
                    Recovery::default()
                }
            };
            self.read_tools(request, &inputs, &mut timeline.first_tools).await;
            let plan = planning::plan(&inputs, &mut timeline, &recovery, (attempts > 0).then_some(&deciders)).await;
            pending = timeline.steps().chain(&plan.steps).filter(|step| step.is_pending).cloned().collect();
            if attempts == 0 {
                // What went out without the store is stored by a later request.
                plan.steps.iter().filter(|_| leaves_trace && is_readable).for_each(|step| memory.keep_step(step));
                break plan;
            }
            match journal.commit(&timeline, &plan).await {
                Ok(Outcome::Stored) => break plan,
                Ok(Outcome::Overtaken) => attempts -= 1,
                Err(error) => {
                    metrics.fault("store_write", &error);
                    attempts = 0;
                }
            }
            // Even a commit that failed calls for a look: the request may be a retry, or the commit may have landed.
            check_new = true;
        };
        memory.note_request(request);
        let (planned, rewrites) = outcome(request, &inputs, plan);
        if let Err(error) = memory.cache_uses.begin(&planned.effect, &self.shared.store).await {
            metrics.fault("store_write", &error);
        }
        let has_breakpoint = planned.effect.repair.breakpoint == Breakpoint::Added;
        if pending.is_empty() && !has_breakpoint {
            ledger.rewrites(rewrites);
            return Ok((planned, None));
        }
        let (shared, steps) = (self.shared.clone(), if leaves_trace { pending } else { Vec::new() });
        Ok((planned, Some(Pending { shared, route: request.route, steps, has_breakpoint, rewrites: Some(rewrites) })))
    }

    fn journal<'a>(&'a self, request: &'a Request) -> Journal<'a> {
        let (Shared { store, memory, .. }, owner) = (&self.shared, request.user.as_deref());
        Journal { store, memory, now: request.now, owner, conversation: &request.conversation }
    }

    fn skill_passages(&self, request: &Request) -> Vec<SkillPassage> {
        let passages = self.counted(caught(|| planning::skill_passages(&request.history))).unwrap_or_default();
        passages.into_iter().map(|passage| passage.of_person(request.user.as_deref())).collect()
    }

    fn deciders<'a>(&'a self, request: &'a Request) -> RequestDeciders<'a> {
        let policy = &request.policy;
        let context = JudgeContext {
            settings: policy.judge.clone(),
            deadline: Instant::now() + policy.judge.deadline(),
            conversation: request.conversation.clone(),
            secrets: request.secrets(),
        };
        RequestDeciders {
            actors: &self.actors,
            history: &request.history,
            context: context.into(),
            user: request.user.as_deref(),
            store: &self.shared.store,
            memory: &self.shared.memory,
            metrics: &self.shared.metrics,
        }
    }

    async fn profiles(&self, request: &Request) -> Vec<Arc<Profile>> {
        let (results, tools) = (&request.history.results, &request.policy.tools);
        let profiles = self.counted(self.shared.memory.profiles(results, tools).await);
        profiles.unwrap_or_else(|| results.iter().map(|result| Arc::new(Profile::opaque(result, tools))).collect())
    }

    /// Adds what planning needs to know about the tools, which is nothing for most requests.
    async fn read_tools(&self, request: &Request, inputs: &Inputs<'_>, first_tools: &mut FirstTools) {
        let Shared { store, memory, unused_tools, .. } = &self.shared;
        if request.history.turns == 0 {
            let (settings, unused) = (request.policy.definitions.clone(), unused_tools.at(request.now, store));
            first_tools.selection = Some(Selection { settings, unused });
        }
        if first_tools.needs_tool_list(inputs) {
            first_tools.tool_list = self.counted(memory.tool_list(&request.history.tool_lists).await);
        }
    }

    fn counted<T>(&self, answer: Result<T, Panicked>) -> Option<T> {
        answer.inspect_err(|panicked| self.shared.metrics.fault("rule_panic", panicked)).ok()
    }
}

/// What to send, and the rewrites for the ledger. Those are apart, so that a long stream does not hold them.
fn outcome(request: &Request, inputs: &Inputs<'_>, mut plan: Plan) -> (Planned, Rewrites) {
    let repair = repair(request, inputs, &mut plan);
    let prefix_removed: i64 = plan.shortened_tools.iter().map(|(_, bytes)| bytes).sum();
    let effect = Effect {
        at: request.now,
        prefix_bytes: request.history.prefix_bytes.saturating_sub(prefix_removed as usize),
        shortened_tools: plan.shortened_tools,
        repair,
        model_name: request.model_name().to_owned(),
        conversation: request.conversation.clone(),
        session: request.session.clone(),
        model: inputs.model.clone(),
        long_cache: request.long_cache,
        has_results: !request.history.results.is_empty(),
        size: plan.size,
        new_size: plan.new_size,
        removed: plan.removed,
        batch: plan.batch,
        would_remove: plan.would_remove,
        observed_batch: plan.observed_batch,
        reason: request.reason(inputs, !plan.observed.is_empty()),
        host: request.host.clone(),
        cuts: plan.cuts,
        models: request.policy.models.clone(),
        is_recall_trip: plan.is_recall_trip,
        removed_unseen: plan.removed_unseen,
        may_put_off_compaction: plan.may_put_off_compaction,
        cache_key: plan.cache_key,
        sweepable: plan.sweepable.filter(|_| inputs.modes.of(Decision::Forgetting) == Mode::Active),
        route: request.route,
        fetched: plan.fetched,
        has_opaque: !request.history.opaque.is_empty(),
    };
    let rewrites = Rewrites {
        at: request.now,
        conversation: request.conversation.clone(),
        secrets: request.secrets(),
        model: request.model_name().to_owned(),
        priced_as: inputs.model.name.clone(),
        recall_counts: plan.recall_counts,
        applied: plan.applied,
        observed: plan.observed,
    };
    (Planned { edits: plan.edits, effect }, rewrites)
}

/// Adds a cache breakpoint where one is missing. The model does not read it, so the journal does not hold it.
fn repair(request: &Request, inputs: &Inputs<'_>, plan: &mut Plan) -> Repair {
    let mode = inputs.modes.of(Decision::CacheRepair);
    // Other vendors' models answer to Claude's names too.
    let is_wanted = request.takes_breakpoint && inputs.model.name.contains("claude");
    let breakpoint = match request.history.breakpoint_place.as_ref().filter(|_| is_wanted) {
        Some(place) if mode == Mode::Active => {
            plan.edits.extend(place.edits());
            Breakpoint::Added
        }
        Some(_) => Breakpoint::Missing,
        None => Breakpoint::InOrder,
    };
    Repair { is_observing: mode == Mode::Observe, breakpoint, keeps_order: plan.keeps_order }
}
