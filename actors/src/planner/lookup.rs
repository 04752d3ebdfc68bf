//! Finds out what is already known about a history.

use std::sync::Arc;

use foldhash::HashMap;

use super::Purpose;
use super::attempt::Planner;
use super::step::{Forms, Sent, Step};
use super::timeline::{Point, Timeline};
use crate::isolation::isolated;
use crate::judge::Choice;
use trommel_core::history::{Key, ToolResult};
use trommel_core::profile::Profile;
use trommel_io::store::{self, Entry};

impl Planner<'_> {
    pub async fn profiles(&self) -> Vec<Arc<Profile>> {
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
        let mut made = self.contained(Ok(made.await)).unwrap_or_default().into_iter();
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
    pub async fn look_up(&self, timeline: &mut Timeline<'_>, thorough: bool) -> store::Result<Forms> {
        let memory = &self.crew.shared.memory;
        let steps = memory.steps(timeline.points.iter().map(|point| point.key));
        timeline.points.iter_mut().zip(steps).for_each(|(point, step)| point.step = step);
        let missing = || timeline.points.iter().filter(|point| point.step.is_none());
        // A new point is nearly always undecided, and if it is not, the commit finds out. That is too late only for a
        // judge's fee, and for a request that commits nothing.
        let thorough = thorough
            || self.request.purpose == Purpose::Inspect
            || matches!(self.request.policy.judge.choose(), Choice::Remote(_));
        if missing().all(|point| point.is_new && point.site.is_none() && !thorough) {
            return Ok(Vec::new());
        }

        let keys: Vec<_> = missing().map(|point| point.key).collect();
        let mut found: HashMap<Key, Vec<Entry>> = HashMap::default();
        for entry in self.crew.shared.store.ask(move |store| store.entries_at(&keys)).await? {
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
        let is_lost = |point: &&Point| point.step.is_none() && !point.is_new;
        let lost: Vec<_> = timeline.points.iter().filter(is_lost).filter_map(|point| point.slot).collect();
        if lost.is_empty() {
            return Ok(Vec::new());
        }
        let old = timeline.slots.iter().filter(|slot| !self.request.history.is_new(slot.result.turn));
        let subjects: Vec<_> = old.map(|slot| slot.subject).collect();
        let mut entries = self.crew.shared.store.ask(move |store| store.entries_about(&subjects)).await?;
        entries.sort_by_key(|entry| entry.decided_at);
        let latest: HashMap<_, _> = entries.into_iter().map(|entry| (entry.subject, entry.form)).collect();
        // A batch on the lost part of the chain may have reached the results before the break too. But if no lost result
        // is known, there was no such part: those results just went out without this store.
        let was_pruned = lost.iter().any(|slot| latest.contains_key(&timeline.slots[*slot].subject));
        Ok(latest.into_iter().filter(|_| was_pruned).map(|(subject, form)| (subject, form.map(Sent::new))).collect())
    }
}
