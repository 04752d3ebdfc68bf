//! One request's way: look up what was decided, decide what is new, and commit before anything is sent.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use actix::MailboxError;
use foldhash::HashMap;

use super::step::{Forms, Sent};
use super::timeline::{Point, Timeline};
use super::{Crew, JournalUnreadable, Plan, Purpose, Request, skills};
use crate::isolation::{Panicked, caught};
use crate::judge::JudgeContext;
use crate::ledger::{Batch, Removed, Report, Rewrites};
use trommel_core::decision::{Decision, Mode};
use trommel_core::history::{Key, Rewrite};
use trommel_core::models::Model;
use trommel_core::pricing::RecallCount;
use trommel_io::store::{self, Outcome};

/// Each lost race leaves fewer points to decide, so this many losses in a row mean a broken store.
const ATTEMPTS: usize = 5;

pub struct Planner<'a> {
    pub crew: &'a Crew,
    pub request: &'a Request,
    pub model: &'a Model,
    pub context: Arc<JudgeContext>,
}

/// One attempt's decisions, none of them stored yet.
#[derive(Default)]
pub struct Attempt {
    pub steps: Vec<(Key, Forms)>,
    pub batch: Option<Batch>,
    pub applied: Vec<Rewrite>,
    observed: Vec<Rewrite>,
    removed: BTreeMap<Decision, Removed>,
}

impl<'a> Planner<'a> {
    pub fn new(crew: &'a Crew, request: &'a Request) -> Self {
        let policy = &request.policy;
        let context = JudgeContext {
            settings: policy.judge.clone(),
            deadline: Instant::now() + policy.judge.deadline(),
            conversation: request.conversation.clone(),
            secrets: [request.keys.as_slice(), &policy.secrets].concat(),
        };
        Self {
            crew,
            request,
            model: policy.models.find(&request.host, &request.history.model),
            context: context.into(),
        }
    }

    pub async fn plan(&self) -> Result<Plan, JournalUnreadable> {
        let profiles = self.profiles().await;
        let sites = self.contained(Ok(caught(|| skills::sites(&self.request.history)))).unwrap_or_default();
        let mut store_works = true;
        for round in 1.. {
            let mut timeline = Timeline::new(&self.request.history, &profiles, &sites);
            // Even a commit that failed calls for a look: the request may be a retry, or the commit may have landed.
            let found = match self.look_up(&mut timeline, round > 1).await {
                // Writers that wait for a lock hold every connection. That does not make the journal unreadable.
                Err(store::Error::Busy) if !store_works => self.look_up(&mut timeline, false).await,
                found => found,
            };
            let recovered = match found {
                Ok(recovered) => recovered,
                Err(error) => return self.without_journal(timeline, &error),
            };
            let attempt = self.decide(&mut timeline, recovered, store_works).await;
            let stored = store_works && self.request.purpose != Purpose::Inspect;
            match if stored { self.commit(&timeline, &attempt).await } else { Ok(Outcome::Stored) } {
                Ok(Outcome::Stored) => {
                    self.remember(&timeline, &attempt, stored);
                    return Ok(self.finish(&timeline, attempt));
                }
                Ok(Outcome::Overtaken) => store_works = round < ATTEMPTS,
                Err(error) => {
                    self.crew.shared.metrics.fault("store_write", &error);
                    store_works = false;
                }
            }
        }
        unreachable!("an attempt without the store always ends the loop")
    }

    fn without_journal(&self, mut timeline: Timeline<'_>, error: &store::Error) -> Result<Plan, JournalUnreadable> {
        self.crew.shared.metrics.fault("store_read", error);
        if self.model.binds_history(self.request.history.signed_reasoning) {
            return Err(JournalUnreadable(error.to_string()));
        }
        for point in 0..timeline.points.len() {
            timeline.replay(point);
        }
        Ok(self.finish(&timeline, Attempt::default()))
    }

    /// Replays the known steps in order, and drafts one for each point that has none.
    async fn decide(&self, timeline: &mut Timeline<'_>, recovered: Forms, may_rewrite: bool) -> Attempt {
        let mut attempt = Attempt::default();
        let first_new = timeline.points.partition_point(|point| !point.is_new);
        let mut open = settle_old(timeline, first_new, recovered, &mut attempt);
        tally(timeline, &mut attempt.removed, |removed| &mut removed.before);
        open.extend((first_new..timeline.points.len()).filter(|point| !timeline.replay(*point)));

        let may_rewrite = may_rewrite && self.request.purpose != Purpose::Inspect;
        let slots: Vec<_> =
            open.iter().filter(|_| may_rewrite).filter_map(|point| timeline.points[*point].slot).collect();
        self.take_in(timeline, &slots, &mut attempt).await;
        for point in open {
            let Point { key, slot, site, .. } = timeline.points[point];
            let sent = match site.filter(|_| may_rewrite) {
                Some(site) => self.disclose(timeline, &timeline.sites[site], &mut attempt).await,
                None => slot.and_then(|slot| timeline.slots[slot].sent.clone()),
            };
            let mut forms = vec![(timeline.subject_at(point), sent)];
            // A batch belongs to the request's own point, so that a retry repeats it and an earlier fork never sees it.
            if may_rewrite && site.is_none() && point + 1 == timeline.points.len() {
                forms.extend(self.forget(timeline, &mut attempt).await);
            }
            timeline.apply(point, &forms);
            attempt.steps.push((key, forms));
        }
        attempt
    }

    /// An actor's answer. A panic is counted, and costs only that answer.
    pub fn contained<T>(&self, answer: Result<Result<T, Panicked>, MailboxError>) -> Option<T> {
        answer
            .unwrap_or(Err(Panicked))
            .inspect_err(|panicked| self.crew.shared.metrics.fault("rule_panic", panicked))
            .ok()
    }

    pub fn mode(&self, decision: Decision) -> Mode {
        let policy = &self.request.policy;
        match policy.overrides.get(&(self.context.conversation.clone(), decision)) {
            _ if decision == Decision::Recall => Mode::Active,
            _ if self.request.purpose != Purpose::Generate => Mode::Off,
            Some(mode) => *mode,
            None => policy.modes.of(decision),
        }
    }

    /// The rewrite's form, if its decision is active.
    pub fn sent(&self, rewrite: &Rewrite) -> Option<Arc<Sent>> {
        (self.mode(rewrite.form.decision) == Mode::Active).then(|| Sent::new(rewrite.form.clone()))
    }

    /// Keeps a rewrite for the archive and the ledger.
    pub fn note(&self, rewrite: Rewrite, attempt: &mut Attempt) {
        match self.mode(rewrite.form.decision) {
            Mode::Active => attempt.applied.push(rewrite),
            Mode::Observe => attempt.observed.push(rewrite),
            Mode::Off => {}
        }
    }

    fn finish(&self, timeline: &Timeline<'_>, mut attempt: Attempt) -> Plan {
        let history = &self.request.history;
        tally(timeline, &mut attempt.removed, |removed| &mut removed.now);
        let mut new = (0..timeline.slots.len()).filter(|at| history.is_new(timeline.slots[*at].result.turn)).peekable();
        let is_recall = |at: usize| {
            let slot = &timeline.slots[at];
            (slot.is(Decision::Recall) && !slot.profile.says_unchanged) || timeline.is_fetched_back(at)
        };
        // Without trommel the prompt would not have these, so they count as added to it.
        let (mut added, mut added_before) = (0, 0);
        for at in (0..timeline.slots.len()).filter(|at| timeline.is_fetched_back(*at)) {
            let (result, recall) = (timeline.slots[at].result, attempt.removed.entry(Decision::Recall).or_default());
            let before = if history.is_new(result.turn) { 0 } else { result.size() };
            (recall.now, recall.before) = (recall.now - result.size() as i64, recall.before - before as i64);
            (added, added_before) = (added + result.size(), added_before + before);
        }
        let mut recall_counts = BTreeMap::<_, RecallCount>::new();
        for hidden in attempt.applied.iter().filter_map(|rewrite| rewrite.form.hides) {
            recall_counts.entry(hidden).or_default().cuts += 1;
        }
        // A retry decides nothing anew, and is not counted again.
        for (slot, hidden) in
            timeline.recalls().filter(|(slot, _)| history.is_new(slot.result.turn) && !attempt.steps.is_empty())
        {
            let recalled_bytes = (slot.result.size() as i64 - slot.removed()) as u64;
            *recall_counts.entry(hidden).or_default() += RecallCount { cuts: 0, recalls: 1, recalled_bytes };
        }
        let report = Report {
            conversation: self.context.conversation.clone(),
            session: self.request.session.clone(),
            model: self.model.at(self.request.now),
            long_cache: self.request.long_cache,
            has_results: !history.results.is_empty(),
            size: history.text_bytes.saturating_sub(added),
            new_size: history.new_bytes.saturating_sub(added - added_before),
            removed: attempt.removed,
            batch: attempt.batch,
            host: self.request.host.clone(),
            recalls: attempt.applied.iter().filter(|rewrite| rewrite.form.decision == Decision::Recall).count(),
            is_recall_trip: new.peek().is_some() && new.all(is_recall),
        };
        self.crew.shared.ledger.rewrites(Rewrites {
            at: self.request.now,
            conversation: self.context.conversation.clone(),
            secrets: self.context.secrets.clone(),
            model: trommel_core::text::start_of(&history.model, 100).to_owned(),
            priced_as: self.model.name.clone(),
            recall_counts,
            applied: attempt.applied,
            observed: attempt.observed,
        });
        Plan {
            edits: timeline.edits().chain(skills::edits(history, timeline.sites, &timeline.site_forms)).collect(),
            report,
        }
    }
}

/// Gives the old points their forms: the journal's, a `recovered` one, or else whole, as they must have gone out.
/// It returns the points of catalogs that the harness has just changed, which are open to a new decision.
fn settle_old(timeline: &mut Timeline<'_>, first_new: usize, recovered: Forms, attempt: &mut Attempt) -> Vec<usize> {
    // If all earlier requests came this way, an unknown catalog was in none of them.
    let mut chain = timeline.points[..first_new].iter().filter(|point| point.site.is_none()).peekable();
    let is_followed = chain.peek().is_some() && chain.all(|point| point.step.is_some());
    let (mut recovered, mut changed): (HashMap<_, _>, _) = (recovered.into_iter().collect(), Vec::new());
    for point in 0..first_new {
        let Point { key, site, reach, .. } = timeline.points[point];
        if timeline.replay(point) {
            continue;
        }
        if is_followed && site.is_some_and(|site| matches!(timeline.sites[site].place, skills::Place::Catalog(_))) {
            changed.push(point);
            continue;
        }
        let subject = timeline.subject_at(point);
        let mut forms = vec![(subject, recovered.remove(&subject).flatten())];
        if !recovered.is_empty() {
            forms.extend(timeline.slots[..reach].iter().filter_map(|slot| recovered.remove_entry(&slot.subject)));
        }
        timeline.apply(point, &forms);
        attempt.steps.push((key, forms));
    }
    changed
}

fn tally(timeline: &Timeline<'_>, removed: &mut BTreeMap<Decision, Removed>, field: fn(&mut Removed) -> &mut i64) {
    let results = timeline.slots.iter().filter_map(|slot| Some((slot.sent.as_ref()?.form.decision, slot.removed())));
    let sites = timeline
        .sites
        .iter()
        .filter_map(|site| Some((Decision::Disclosure, skills::removed(&timeline.site_forms, site)?)));
    for (decision, bytes) in results.chain(sites) {
        *field(removed.entry(decision).or_default()) += bytes;
    }
}
