//! One request's way: look up what was decided, decide what is new, and commit before anything is sent.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::memory::{Forms, Sent, Step};
use super::report::Batch;
use super::timeline::{Point, Timeline};
use super::{Crew, JournalUnreadable, Plan, Purpose, Removed, Report, Request, skills};
use crate::decision::{Decision, Mode};
use crate::history::{Key, Rewrite};
use crate::judge::Docket;
use crate::models::Model;
use crate::store::{self, Commit, Entry, Outcome, Store};
use crate::work::{Panicked, caught};
use actix::MailboxError;

/// Each lost race leaves fewer points to decide, so this many losses in a row mean a broken store.
const ATTEMPTS: usize = 5;
/// Retention counts in days, so telling the store of a use more often than this would only cost writes.
const TOUCH_INTERVAL: Duration = Duration::from_secs(3600);

pub struct Planner<'a> {
    pub crew: &'a Crew,
    pub request: &'a Request,
    pub model: &'a Model,
    pub docket: Arc<Docket>,
}

/// One attempt's decisions, none of them stored yet.
#[derive(Default)]
pub struct Draft {
    pub steps: Vec<(Key, Forms)>,
    pub batch: Option<Batch>,
    applied: Vec<Rewrite>,
    observed: Vec<Rewrite>,
    removed: BTreeMap<Decision, Removed>,
}

impl<'a> Planner<'a> {
    pub fn new(crew: &'a Crew, request: &'a Request) -> Self {
        let policy = &request.policy;
        let docket = Docket {
            settings: policy.judge.clone(),
            deadline: Instant::now() + policy.judge.deadline(),
            conversation: request.conversation(),
            secrets: [request.keys.as_slice(), &policy.secrets].concat(),
        };
        Self { crew, request, model: policy.models.find(&request.host, &request.history.model), docket: docket.into() }
    }

    pub async fn plan(&self) -> Result<Plan, JournalUnreadable> {
        let profiles = self.profiles().await;
        let sites = self.contained(Ok(caught(|| skills::sites(&self.request.history)))).unwrap_or_default();
        let mut store_works = true;
        for attempt in 1.. {
            let mut timeline = Timeline::new(&self.request.history, &profiles, &sites);
            // Even a commit that failed calls for a look: the request may be a retry, or the commit may have landed.
            let found = match self.look_up(&mut timeline, attempt > 1).await {
                // Writers that wait for a lock hold every connection. That does not make the journal unreadable.
                Err(store::Error::Busy) if !store_works => self.look_up(&mut timeline, false).await,
                found => found,
            };
            let recovered = match found {
                Ok(recovered) => recovered,
                Err(error) => return self.without_journal(timeline, &error),
            };
            let draft = self.decide(&mut timeline, recovered, store_works).await;
            let stored = store_works && self.request.purpose != Purpose::Inspect;
            match if stored { self.commit(&timeline, &draft).await } else { Ok(Outcome::Stored) } {
                Ok(Outcome::Stored) => {
                    self.remember(&timeline, &draft, stored);
                    return Ok(self.finish(&timeline, draft));
                }
                Ok(Outcome::Overtaken) => store_works = attempt < ATTEMPTS,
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
        Ok(self.finish(&timeline, Draft::default()))
    }

    /// Replays the known steps in order, and drafts one for each point that has none.
    async fn decide(&self, timeline: &mut Timeline<'_>, recovered: Forms, may_rewrite: bool) -> Draft {
        let mut draft = Draft::default();
        let first_new = timeline.points.partition_point(|point| !point.is_new);
        let mut open = settle_old(timeline, first_new, recovered, &mut draft);
        tally(timeline, &mut draft.removed, |removed| &mut removed.before);
        open.extend((first_new..timeline.points.len()).filter(|point| !timeline.replay(*point)));

        let may_rewrite = may_rewrite && self.request.purpose != Purpose::Inspect;
        let slots: Vec<_> =
            open.iter().filter(|_| may_rewrite).filter_map(|point| timeline.points[*point].slot).collect();
        self.take_in(timeline, &slots, &mut draft).await;
        for point in open {
            let Point { key, slot, site, .. } = timeline.points[point];
            let sent = match site.filter(|_| may_rewrite) {
                Some(site) => self.disclose(timeline, &timeline.sites[site], &mut draft).await,
                None => slot.and_then(|slot| timeline.slots[slot].sent.clone()),
            };
            let mut forms = vec![(timeline.subject_at(point), sent)];
            // A batch belongs to the request's own point, so that a retry repeats it and an earlier fork never sees it.
            if may_rewrite && site.is_none() && point + 1 == timeline.points.len() {
                forms.extend(self.forget(timeline, &mut draft).await);
            }
            timeline.apply(point, &forms);
            draft.steps.push((key, forms));
        }
        draft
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
        match policy.overrides.get(&(self.docket.conversation.clone(), decision)) {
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
    pub fn note(&self, rewrite: Rewrite, draft: &mut Draft) {
        match self.mode(rewrite.form.decision) {
            Mode::Active => draft.applied.push(rewrite),
            Mode::Observe => draft.observed.push(rewrite),
            Mode::Off => {}
        }
    }

    async fn commit(&self, timeline: &Timeline<'_>, draft: &Draft) -> store::Result<Outcome> {
        let now = self.request.now;
        let entries = |point: Key, forms: &Forms| {
            let form = |sent: &Option<Arc<Sent>>| sent.as_ref().map(|sent| sent.form.clone());
            forms
                .iter()
                .map(|(subject, sent)| Entry { point, subject: *subject, form: form(sent), decided_at: now })
                .collect::<Vec<_>>()
        };
        let steps = timeline.points.iter().filter_map(|point| Some((point.key, point.step.as_ref()?)));
        let hiding = draft.applied.iter().filter(|rewrite| rewrite.form.decision != Decision::Recall);
        let commit = Commit {
            entries: draft.steps.iter().flat_map(|(point, forms)| entries(*point, forms)).collect(),
            late_entries: steps
                .filter(|(_, step)| !step.is_stored.load(Relaxed))
                .flat_map(|(point, step)| entries(point, &step.forms))
                .collect(),
            originals: hiding
                .filter_map(|rewrite| Some((rewrite.form.recall.clone()?, rewrite.original.clone())))
                .collect(),
        };
        if commit.entries.is_empty() && commit.late_entries.is_empty() {
            return Ok(Outcome::Stored);
        }
        Store::ask(&self.crew.store, move |store| store.commit(&commit, now)).await
    }

    fn remember(&self, timeline: &Timeline<'_>, draft: &Draft, is_stored: bool) {
        if self.request.purpose == Purpose::Inspect {
            return;
        }
        let now = self.request.now;
        for (point, forms) in &draft.steps {
            let step =
                Step { forms: forms.clone(), decided_at: now, is_stored: is_stored.into(), touched_at: now.0.into() };
            self.crew.shared.memory.keep_step(*point, Arc::new(step));
        }
        let (mut points, mut originals) = (Vec::new(), Vec::new());
        for (point, step) in
            timeline.points.iter().filter(|_| is_stored).filter_map(|point| Some((point.key, point.step.as_ref()?)))
        {
            step.is_stored.store(true, Relaxed);
            if step.touched_at.load(Relaxed) < now.minus(TOUCH_INTERVAL).0 {
                step.touched_at.store(now.0, Relaxed);
                points.push(point);
                originals.extend(step.forms.iter().filter_map(|(_, sent)| sent.as_ref()?.form.recall.clone()));
            }
        }
        if !points.is_empty() {
            let store = self.crew.store.clone();
            actix::spawn(async move { Store::ask(&store, move |store| store.touch(&points, &originals, now)).await });
        }
    }

    fn finish(&self, timeline: &Timeline<'_>, mut draft: Draft) -> Plan {
        let history = &self.request.history;
        tally(timeline, &mut draft.removed, |removed| &mut removed.now);
        let mut new = (0..timeline.slots.len()).filter(|at| history.is_new(timeline.slots[*at].result.turn)).peekable();
        let is_recall = |at: usize| {
            let slot = &timeline.slots[at];
            (slot.is(Decision::Recall) && !slot.profile.says_unchanged) || timeline.is_fetched_back(at)
        };
        for at in (0..timeline.slots.len()).filter(|at| timeline.is_fetched_back(*at)) {
            let (result, recall) = (timeline.slots[at].result, draft.removed.entry(Decision::Recall).or_default());
            recall.now -= result.size() as i64;
            recall.before -= if history.is_new(result.turn) { 0 } else { result.size() as i64 };
        }
        let report = Report {
            conversation: self.docket.conversation.clone(),
            secrets: self.docket.secrets.clone(),
            session: self.request.session.clone(),
            model: self.model.at(self.request.now),
            long_cache: self.request.long_cache,
            has_results: !history.results.is_empty(),
            size: history.text_bytes,
            new_size: history.new_bytes,
            removed: draft.removed,
            batch: draft.batch,
            host: self.request.host.clone(),
            applied: draft.applied,
            observed: draft.observed,
            is_recall_trip: new.peek().is_some() && new.all(is_recall),
        };
        Plan {
            edits: timeline.edits().chain(skills::edits(history, timeline.sites, &timeline.site_forms)).collect(),
            report,
        }
    }
}

/// Gives the old points their forms: the journal's, a `recovered` one, or else whole, as they must have gone out.
/// It returns the points of catalogs that the harness has just changed, which are open to a new decision.
fn settle_old(timeline: &mut Timeline<'_>, first_new: usize, recovered: Forms, draft: &mut Draft) -> Vec<usize> {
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
        draft.steps.push((key, forms));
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
