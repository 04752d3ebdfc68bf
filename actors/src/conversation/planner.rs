//! One request's way: look up what was decided, decide what is new, and commit before anything is sent.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use foldhash::HashMap;

use super::memory::{Profile, Sent, Step};
use super::timeline::Timeline;
use super::{Crew, JournalUnreadable, Plan, Purpose, Removed, Report, Request};
use crate::admission::{self, Admit, Case};
use crate::decision::{Decision, Mode};
use crate::history::{Key, Rewrite, ToolResult};
use crate::output::{Kind, RecallRoute, Signpost};
use crate::recall::{DIRECTIVE, Expand};
use crate::store::{self, Commit, Entry, Outcome, Store};
use crate::test_log::{Fold, Folding};
use crate::work::{Panicked, isolated};

/// Each lost race leaves fewer points to decide, so this many losses in a row mean a broken store.
const ATTEMPTS: usize = 5;
/// Retention counts in days, so telling the store of a use more often than this would only cost writes.
const TOUCH_INTERVAL: Duration = Duration::from_secs(3600);

type Forms = Vec<(Key, Option<Arc<Sent>>)>;

pub struct Planner<'a> {
    crew: &'a Crew,
    request: &'a Request,
    conversation: String,
}

/// One attempt's decisions, none of them stored yet.
#[derive(Default)]
struct Draft {
    steps: Vec<(Key, Forms)>,
    applied: Vec<Rewrite>,
    observed: Vec<Rewrite>,
    removed: BTreeMap<Decision, Removed>,
}

impl<'a> Planner<'a> {
    pub fn new(crew: &'a Crew, request: &'a Request) -> Self {
        Self { crew, request, conversation: request.conversation() }
    }

    pub async fn plan(&self) -> Result<Plan, JournalUnreadable> {
        let profiles = self.profiles().await;
        let mut store_works = true;
        for attempt in 1.. {
            let mut timeline = Timeline::new(&self.request.history, &profiles);
            let recovered = match self.look_up(&mut timeline, attempt > 1 && store_works).await {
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

    async fn profiles(&self) -> Vec<Arc<Profile>> {
        let (memory, results) = (&self.crew.shared.memory, &self.request.history.results);
        let fingerprint = |result: &ToolResult| {
            let call = result.call.iter().flat_map(|call| call.tool.iter().chain([&call.input]));
            memory.fingerprint([&result.call_id].into_iter().chain(call).chain(&result.parts))
        };
        let fingerprints: Vec<_> = results.iter().map(fingerprint).collect();
        let known = memory.profiles(&fingerprints);
        let unknown: Vec<_> =
            results.iter().zip(&known).filter(|(_, known)| known.is_none()).map(|(result, _)| result.clone()).collect();

        let tools = self.request.policy.tools.clone();
        let size = unknown.iter().map(ToolResult::size).sum();
        let made = isolated(size, move || unknown.iter().map(|result| Profile::of(result, &tools)).collect::<Vec<_>>());
        let mut made = made.await.unwrap_or_default().into_iter();
        let complete = |((known, fingerprint), result): ((Option<Arc<Profile>>, u128), &ToolResult)| {
            known.unwrap_or_else(|| {
                let profile =
                    Arc::new(made.next().unwrap_or_else(|| Profile::opaque(result, &self.request.policy.tools)));
                memory.keep_profile(fingerprint, profile.clone());
                profile
            })
        };
        known.into_iter().zip(fingerprints).zip(results).map(complete).collect()
    }

    /// Finds each point's step. Where the chain has broken, it returns the latest form of each result instead.
    async fn look_up(&self, timeline: &mut Timeline<'_>, thorough: bool) -> store::Result<Forms> {
        let memory = &self.crew.shared.memory;
        let steps = memory.steps(timeline.points.iter().map(|point| point.key));
        timeline.points.iter_mut().zip(steps).for_each(|(point, step)| point.step = step);
        let missing = || timeline.points.iter().filter(|point| point.step.is_none());
        // A new point is nearly always undecided. If it is not, the commit finds out.
        if missing().all(|point| point.is_new && !thorough && self.request.purpose != Purpose::Inspect) {
            return Ok(Vec::new());
        }

        let keys: Vec<_> = missing().map(|point| point.key).collect();
        let mut found: HashMap<Key, Vec<Entry>> = HashMap::default();
        for entry in Store::ask(&self.crew.store, move |store| store.entries_at(&keys)).await? {
            found.entry(entry.point).or_default().push(entry);
        }
        for point in &mut timeline.points {
            if let Some(entries) = found.remove(&point.key) {
                let decided_at = entries[0].decided_at;
                let forms = entries.into_iter().map(|entry| (entry.subject, entry.form.map(Sent::new))).collect();
                let step = Arc::new(Step { forms, decided_at, is_stored: true.into(), touched_at: 0.into() });
                memory.keep_step(point.key, step.clone());
                point.step = Some(step);
            }
        }
        self.recover(timeline).await
    }

    async fn recover(&self, timeline: &Timeline<'_>) -> store::Result<Forms> {
        let is_lost = |point: &&super::timeline::Point| point.step.is_none() && !point.is_new;
        let lost: Vec<_> = timeline.points.iter().filter(is_lost).filter_map(|point| point.slot).collect();
        if lost.is_empty() {
            return Ok(Vec::new());
        }
        let old = timeline.slots.iter().filter(|slot| !self.request.history.is_new(slot.result.turn));
        let subjects: Vec<_> = old.map(|slot| slot.subject).collect();
        let mut entries = Store::ask(&self.crew.store, move |store| store.entries_about(&subjects)).await?;
        entries.sort_by_key(|entry| entry.decided_at);
        let latest: HashMap<_, _> = entries.into_iter().map(|entry| (entry.subject, entry.form)).collect();
        // A batch on the lost part of the chain may have reached the results before the break too. But if no lost result
        // is known, there was no such part: those results just went out without this store.
        let was_pruned = lost.iter().any(|slot| latest.contains_key(&timeline.slots[*slot].subject));
        Ok(latest.into_iter().filter(|_| was_pruned).map(|(subject, form)| (subject, form.map(Sent::new))).collect())
    }

    fn without_journal(&self, mut timeline: Timeline<'_>, error: &store::Error) -> Result<Plan, JournalUnreadable> {
        self.crew.shared.metrics.fault("store_read", error);
        if self.request.model().binds_history(self.request.history.signed_reasoning) {
            return Err(JournalUnreadable(error.to_string()));
        }
        let steps: Vec<_> = timeline.points.iter().filter_map(|point| point.step.clone()).collect();
        steps.iter().for_each(|step| timeline.apply(&step.forms));
        Ok(self.finish(&timeline, Draft::default()))
    }

    /// Replays the known steps in order, and drafts one for each point that has none.
    async fn decide(&self, timeline: &mut Timeline<'_>, recovered: Forms, may_rewrite: bool) -> Draft {
        let mut draft = Draft::default();
        let mut recovered: HashMap<_, _> = recovered.into_iter().collect();
        let first_new = timeline.points.iter().position(|point| point.is_new).unwrap_or(timeline.points.len());
        for point in 0..timeline.points.len() {
            if point == first_new {
                tally(timeline, &mut draft.removed, |removed| &mut removed.before);
            }
            if let Some(step) = timeline.points[point].step.clone() {
                timeline.apply(&step.forms);
                continue;
            }
            let subject = timeline.subject_at(point);
            let mut forms = vec![(subject, recovered.remove(&subject).flatten())];
            let slot = timeline.points[point].slot;
            let earlier = timeline.slots[..slot.unwrap_or(0)].iter().filter(|_| !recovered.is_empty());
            let earlier: Vec<_> = earlier.map(|slot| slot.subject).collect();
            forms.extend(earlier.into_iter().filter_map(|subject| recovered.remove_entry(&subject)));

            if let Some(slot) =
                slot.filter(|_| point >= first_new && may_rewrite && self.request.purpose != Purpose::Inspect)
            {
                match self.admit(timeline, slot).await {
                    Ok(Some(rewrite)) => forms[0].1 = self.accept(rewrite, &mut draft),
                    Ok(None) => {}
                    Err(panicked) => self.crew.shared.metrics.fault("rule_panic", &panicked),
                }
            }
            timeline.apply(&forms);
            draft.steps.push((timeline.points[point].key, forms));
        }
        draft
    }

    fn mode(&self, decision: Decision) -> Mode {
        let policy = &self.request.policy;
        match policy.overrides.get(&(self.conversation.clone(), decision)) {
            _ if decision == Decision::Recall => Mode::Active,
            _ if self.request.purpose != Purpose::Generate => Mode::Off,
            Some(mode) => *mode,
            None => policy.modes.of(decision),
        }
    }

    fn accept(&self, rewrite: Rewrite, draft: &mut Draft) -> Option<Arc<Sent>> {
        let mode = self.mode(rewrite.form.decision);
        let sent = (mode == Mode::Active).then(|| Sent::new(rewrite.form.clone()));
        match mode {
            Mode::Active => draft.applied.push(rewrite),
            Mode::Observe => draft.observed.push(rewrite),
            Mode::Off => {}
        }
        sent
    }

    /// Hands a new result to the decision that it belongs to.
    async fn admit(&self, timeline: &Timeline<'_>, index: usize) -> Result<Option<Rewrite>, Panicked> {
        let (slot, policy) = (&timeline.slots[index], &self.request.policy);
        let intent = &slot.profile.intent;
        let recalls = intent.command.as_ref().is_some_and(|command| command.contains(DIRECTIVE));
        let just_shortened =
            timeline.slots[..index].iter().rev().take_while(|earlier| earlier.result.turn + 1 >= slot.result.turn);
        let is_repeated = just_shortened
            .filter(|earlier| earlier.sent.is_some() && earlier.result.turn < slot.result.turn)
            .any(|earlier| earlier.profile.intent.signature == intent.signature);
        let is_spared = is_repeated
            || intent.kind == Kind::Lasting
            || !(admission::MIN_BYTES..=admission::MAX_BYTES).contains(&slot.result.size())
            || policy.admission.exempt_tools.iter().any(|name| intent.is_tool(name))
            || [Decision::Admission, Decision::TestLog].map(|decision| self.mode(decision)) == [Mode::Off; 2];
        let Some(parts) = (recalls || !is_spared).then(|| slot.result.decode()).flatten() else { return Ok(None) };

        let case = Arc::new(Case {
            parts,
            intent: intent.clone(),
            earlier: timeline.visible(index, &policy.tools),
            signpost: self.signpost(timeline),
            tools: policy.tools.clone(),
            keep_bytes: policy.admission.keep_bytes,
        });
        if recalls {
            return self.crew.recall.send(Expand(case)).await.map_err(|_| Panicked);
        }
        if matches!(intent.kind, Kind::Run | Kind::Unknown)
            && let Folding::Log(rewrite) = self.crew.test_log.send(Fold(case.clone())).await.map_err(|_| Panicked)??
        {
            return Ok(rewrite);
        }
        self.crew.admission.send(Admit(case)).await.map_err(|_| Panicked)?
    }

    fn signpost(&self, timeline: &Timeline<'_>) -> Signpost {
        let history = &self.request.history;
        let writes_commands =
            history.results.last().and_then(|result| result.call.as_ref()).is_some_and(|call| call.tool.is_none());
        let route =
            if writes_commands { RecallRoute::Shell } else { self.request.policy.tools.recall_route(&history.tools) };
        let mut forms = timeline.slots.iter().filter_map(|slot| slot.sent.as_ref());
        let explained = forms.any(|sent| matches!(sent.form.decision, Decision::Admission | Decision::TestLog));
        Signpost { route, explained, secret: self.crew.shared.store.secret() }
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
        let mut new = timeline.slots.iter().filter(|slot| history.is_new(slot.result.turn)).peekable();
        let is_recall = |slot: &super::timeline::Slot<'_>| {
            slot.sent.as_ref().is_some_and(|sent| sent.form.decision == Decision::Recall)
                || slot.profile.intent.is_recall_tool()
        };
        let report = Report {
            conversation: self.conversation.clone(),
            session: self.request.session.clone(),
            model: self.request.model().clone(),
            long_cache: self.request.long_cache,
            has_results: !history.results.is_empty(),
            size: history.text_bytes,
            new_size: history.new_bytes,
            removed: draft.removed,
            applied: draft.applied,
            observed: draft.observed,
            is_recall_trip: new.peek().is_some() && new.all(is_recall),
        };
        Plan { edits: timeline.edits().collect(), report }
    }
}

fn tally(timeline: &Timeline<'_>, removed: &mut BTreeMap<Decision, Removed>, field: fn(&mut Removed) -> &mut i64) {
    for (slot, sent) in timeline.slots.iter().filter_map(|slot| Some((slot, slot.sent.as_ref()?))) {
        *field(removed.entry(sent.form.decision).or_default()) += sent.removes(&slot.result.parts);
    }
}
