//! The journal as one request sees it: the process's memory, with the store behind it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use foldhash::HashMap;
use trommel_core::decision::Decision;
use trommel_core::history::{Form, Key, RecallId};
use trommel_core::planning::{Entry, FirstTools, Place, Plan, Position, Recovery, Step, Timeline};
use trommel_core::time::Timestamp;
use trommel_io::store::{self, Commit, HeldBack, Outcome, Store};

use super::{Memory, Request, Shared};

/// Retention counts in days, so telling the store of a use more often than this would only cost writes.
const TOUCH_INTERVAL: Duration = Duration::from_secs(3600);

pub struct Journal<'a> {
    pub store: &'a Store,
    pub memory: &'a Memory,
    pub now: Timestamp,
    pub owner: Option<&'a str>,
    pub conversation: &'a str,
}

impl Journal<'_> {
    /// Finds each position's step and, where the chain has broken, what else is known about the results. New results
    /// are looked for in the store only with `check_new`.
    pub async fn look_up(
        &self,
        request: &Request,
        timeline: &mut Timeline<'_>,
        check_new: bool,
    ) -> store::Result<Recovery> {
        timeline.positions.iter_mut().for_each(|position| position.step = self.memory.step(position.key));
        self.look_up_first_tools(request, &mut timeline.first_tools).await?;
        let unsure = || timeline.positions.iter().filter(|at| !is_final(&at.step));
        let is_fresh = |position: &Position| {
            position.is_new && !matches!(position.place, Place::Skills(_)) && position.step.is_none()
        };
        if unsure().all(|position| is_fresh(position) && !check_new) {
            return Ok(Recovery::default());
        }

        let keys: Vec<_> = unsure().map(|position| position.key).collect();
        let found = match self.store.ask(move |store| store.steps_at(&keys)).await {
            // Writers that wait for a lock hold every connection. That does not make the journal unreadable.
            Err(store::Error::Busy) if unsure().all(|at| at.step.is_some() || is_fresh(at)) => Vec::new(),
            found => found?,
        };
        let mut found: HashMap<_, _> = found.into_iter().map(|step| (step.position, Arc::new(step))).collect();
        for position in &mut timeline.positions {
            self.adopt(&mut position.step, found.remove(&position.key));
        }
        self.recover(timeline).await
    }

    /// The store's step wins, unless that is pending and this process knows what came of it.
    fn adopt(&self, known: &mut Option<Arc<Step>>, found: Option<Arc<Step>>) {
        let is_settled = known.as_ref().is_some_and(|step| !step.is_pending);
        if let Some(step) = found.filter(|step| !(step.is_pending && is_settled)) {
            self.memory.keep_step(&step);
            *known = Some(step);
        }
    }

    /// Nearly always the conversation's own step is in memory, and says that its tools went as they came.
    async fn look_up_first_tools(&self, request: &Request, first_tools: &mut FirstTools) -> store::Result<()> {
        let history = &request.history;
        if history.tool_lists.is_empty() {
            return Ok(());
        }
        let recall = |entry: Entry| Entry { step: self.memory.step(entry.key), ..entry };
        first_tools.own =
            (!request.conversation.is_empty()).then(|| recall(Entry::of_conversation(&request.conversation)));
        let own = first_tools.own.as_ref().and_then(|own| own.step.clone());
        // By its third request it has left all its copies.
        if history.turns > 1 && is_final(&own) && own.as_ref().is_some_and(|step| !step.changes_anything()) {
            return Ok(());
        }
        let by_history = Entry::of_history(history, request.first_turn, request.origin.as_deref()).into_iter();
        first_tools.by_history = by_history.filter(|entry| own.is_none() || entry.is_kept_up).map(recall).collect();
        let keys: Vec<_> =
            first_tools.entries().filter(|entry| !is_final(&entry.step)).map(|entry| entry.key).collect();
        if keys.is_empty() {
            return Ok(());
        }
        let found = match self.store.ask(move |store| store.steps_at(&keys)).await {
            // Nothing is bound to a first request yet.
            Err(_) if history.turns == 0 || own.is_some() => Vec::new(),
            found => found?,
        };
        let found: HashMap<_, _> = found.into_iter().map(|step| (step.position, Arc::new(step))).collect();
        first_tools.entries_mut().for_each(|entry| self.adopt(&mut entry.step, found.get(&entry.key).cloned()));
        Ok(())
    }

    async fn recover(&self, timeline: &Timeline<'_>) -> store::Result<Recovery> {
        let subjects = Recovery::subjects(timeline);
        if subjects.is_empty() {
            return Ok(Recovery::default());
        }
        let mut recovery = Recovery::new(self.store.ask(move |store| store.steps_about(&subjects)).await?);
        let batches = recovery.batch_positions(timeline);
        recovery.add_batches(self.store.ask(move |store| store.steps_at(&batches)).await?);
        Ok(recovery)
    }

    /// Stores a plan's steps and originals, along with earlier steps that the store failed to take.
    pub async fn commit(&self, timeline: &Timeline<'_>, plan: &Plan) -> store::Result<Outcome> {
        let known = || timeline.steps();
        let late: Vec<_> = known().filter(|step| !is_stored(step)).cloned().collect();
        if !(late.is_empty() && plan.steps.is_empty()) {
            // An observed original is kept too, so that people can see what would have been cut.
            let hiding =
                plan.applied.iter().chain(&plan.observed).filter(|rewrite| rewrite.form.decision != Decision::Recall);
            let originals = hiding.filter_map(|rewrite| Some((rewrite.form.recall.clone()?, rewrite.original.clone())));
            let originals = originals.chain(plan.originals.iter().cloned());
            let commit = Commit {
                late: late.clone(),
                steps: plan.steps.clone(),
                originals: originals.collect(),
                owner: self.owner.map(str::to_owned),
            };
            let now = self.now;
            if self.store.ask(move |store| store.commit(&commit, now)).await? == Outcome::Overtaken {
                return Ok(Outcome::Overtaken);
            }
        }
        for step in late.iter().chain(&plan.steps) {
            step.is_stored.store(true, Relaxed);
            self.memory.keep_step(step);
        }
        self.touch(known());
        self.hold(timeline, plan, known().chain(&plan.steps)).await;
        Ok(Outcome::Stored)
    }

    /// A step may be another person's, who sent the same text first. Its marker has to work for this one too.
    async fn hold<'a>(&self, timeline: &Timeline<'_>, plan: &Plan, steps: impl Iterator<Item = &'a Arc<Step>>) {
        let person = self.owner.map_or(1, |name| u128::from_le_bytes(Key::of([name]).0) as u64 | 2);
        let is_own = |id: &RecallId| {
            plan.applied.iter().any(|rewrite| rewrite.form.recall.as_ref() == Some(id))
                || plan.originals.iter().any(|(own, _)| own == id)
        };
        let (mut unheld, mut originals) = (Vec::new(), Vec::new());
        for step in steps.filter(|step| step.held_by.load(Relaxed) != person) {
            let before = originals.len();
            originals.extend(timeline.originals_in(step).filter(|id| !is_own(id)).cloned());
            unheld.extend((originals.len() > before).then(|| step.clone()));
            step.held_by.store(person, Relaxed);
        }
        if originals.is_empty() {
            return;
        }
        let (store, owner, conversation) =
            (self.store.clone(), self.owner.map(str::to_owned), self.conversation.to_owned());
        let holding = actix::spawn(async move {
            if store.ask(move |store| store.hold(&originals, owner.as_deref(), &conversation)).await.is_err() {
                unheld.iter().for_each(|step| step.held_by.store(0, Relaxed));
            }
        });
        // The model is about to see these markers for the first time. Older ones are worth no wait.
        if timeline.positions.iter().any(|position| position.is_new && position.step.is_some()) {
            holding.await.ok();
        }
    }

    fn touch<'a>(&self, steps: impl Iterator<Item = &'a Arc<Step>>) {
        let (mut positions, mut originals, now) = (Vec::new(), Vec::new(), self.now);
        for step in steps.filter(|step| step.touched_at.load(Relaxed) < now.minus(TOUCH_INTERVAL).0) {
            step.touched_at.store(now.0, Relaxed);
            positions.push(step.position);
            originals
                .extend(step.forms.iter().filter_map(|(_, form)| form.as_deref()).flat_map(Form::originals).cloned());
        }
        if !positions.is_empty() {
            let store = self.store.clone();
            actix::spawn(async move { store.ask(move |store| store.touch(&positions, &originals, now)).await });
        }
    }
}

/// Puts `steps` in the place of pending ones. If the store fails, the next request that has them stores them.
pub async fn settle(Shared { store, memory, metrics, .. }: &Shared, steps: Vec<Arc<Step>>, held_back: Vec<HeldBack>) {
    if steps.is_empty() && held_back.is_empty() {
        return;
    }
    steps.iter().for_each(|step| memory.keep_step(step));
    let written = steps.clone();
    match store.ask(move |store| store.settle(&written, &held_back, Timestamp::now())).await {
        Ok(overtaken) => {
            overtaken.iter().for_each(|position| memory.drop_step(*position));
            let stored = steps.iter().filter(|step| !overtaken.contains(&step.position));
            stored.for_each(|step| step.is_stored.store(true, Relaxed));
        }
        Err(error) => metrics.fault("store_write", &error),
    }
}

/// Another process may have settled a pending step, or decided otherwise where this one failed to store its own.
fn is_final(step: &Option<Arc<Step>>) -> bool {
    step.as_ref().is_some_and(|step| is_stored(step) && !step.is_pending)
}

fn is_stored(step: &Step) -> bool {
    step.is_stored.load(Relaxed)
}
