//! A history as the journal sees it: a chain of points, and the form that each result has at the end of it.

use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};

use super::skills::Site;
use super::step::{Sent, Step};
use trommel_core::decision::Decision;
use trommel_core::history::{Edit, Hidden, History, Key, RecallId, ToolResult};
use trommel_core::output::{Kind, Tools};
use trommel_core::profile::Profile;
use trommel_core::shortening::Visible;

pub struct Timeline<'a> {
    pub slots: Vec<Slot<'a>>,
    /// In order. The last one is where the request stands.
    pub points: Vec<Point>,
    pub sites: &'a [Site],
    pub site_forms: HashMap<Key, Arc<Sent>>,
    /// The first slot that came after the latest batch.
    pub last_batch: usize,
    by_subject: HashMap<Key, usize>,
}

pub struct Slot<'a> {
    pub result: &'a ToolResult,
    pub profile: Arc<Profile>,
    /// The result's name apart from the chain, by which it is still found when a harness has pruned its history.
    pub subject: Key,
    pub sent: Option<Arc<Sent>>,
}

impl Slot<'_> {
    pub fn is(&self, decision: Decision) -> bool {
        self.sent.as_ref().is_some_and(|sent| sent.form.decision == decision)
    }

    pub fn recall_id(&self) -> Option<&RecallId> {
        self.sent.as_ref()?.form.recall.as_ref()
    }

    pub fn removed(&self) -> i64 {
        self.sent.as_ref().map_or(0, |sent| sent.removes(&self.result.parts))
    }
}

/// A place at which decisions are taken: after a result, after a turn that brought none, or at a skills site.
pub struct Point {
    pub key: Key,
    pub slot: Option<usize>,
    pub site: Option<usize>,
    /// How many results come before or at it.
    pub reach: usize,
    /// Whether the model has yet to answer it.
    pub is_new: bool,
    pub step: Option<Arc<Step>>,
}

impl<'a> Timeline<'a> {
    pub fn new(history: &'a History, profiles: &[Arc<Profile>], sites: &'a [Site]) -> Self {
        let results = history.results.len();
        let mut timeline = Self {
            slots: Vec::with_capacity(results),
            points: Vec::with_capacity(results + sites.len() + 1),
            sites,
            site_forms: HashMap::default(),
            last_batch: 0,
            by_subject: HashMap::with_capacity(results),
        };
        for (index, site) in sites.iter().enumerate() {
            timeline.points.push(Point {
                key: site.key,
                slot: None,
                site: Some(index),
                reach: 0,
                is_new: history.is_new(site.turn),
                step: None,
            });
        }
        let mut occurrences: HashMap<Key, usize> = HashMap::with_capacity(results);
        let mut chain = Key::default();
        for (index, (result, profile)) in history.results.iter().zip(profiles).enumerate() {
            chain = chain.then(profile.identity);
            // Providers reuse call ids, so one history can hold the same id and text twice, in different forms.
            let occurrence = occurrences.entry(profile.identity).and_modify(|count| *count += 1).or_insert(0);
            let subject = if *occurrence == 0 { profile.identity } else { profile.identity.nth(*occurrence) };
            timeline.by_subject.insert(subject, index);
            timeline.slots.push(Slot { result, profile: profile.clone(), subject, sent: None });
            timeline.points.push(Point {
                key: chain,
                slot: Some(index),
                site: None,
                reach: index + 1,
                is_new: history.is_new(result.turn),
                step: None,
            });

            // These branch off the chain, so that a harness which drops or merges turns does not break it.
            let next_turn = history.results.get(index + 1).map_or(history.turns + 1, |next| next.turn);
            for turn in result.turn + 1..next_turn {
                let key = chain.nth(turn - result.turn);
                timeline.points.push(Point {
                    key,
                    slot: None,
                    site: None,
                    reach: index + 1,
                    is_new: history.is_new(turn),
                    step: None,
                });
            }
        }
        timeline.points.sort_by_key(|point| point.is_new);
        timeline
    }

    /// What a point's own journal entry is about. Two requests that race for the point collide on it.
    pub fn subject_at(&self, point: usize) -> Key {
        self.points[point].slot.map_or(self.points[point].key, |slot| self.slots[slot].subject)
    }

    /// Gives effect to forms that were decided at `point`.
    pub fn apply(&mut self, point: usize, forms: &[(Key, Option<Arc<Sent>>)]) {
        for (subject, sent) in forms {
            if let Some(slot) = self.by_subject.get(subject).map(|slot| &mut self.slots[*slot]) {
                slot.sent.clone_from(sent);
                if slot.is(Decision::Forgetting) {
                    self.last_batch = self.points[point].reach;
                }
            } else if self.points[point].site.is_some() {
                self.site_forms.extend(sent.clone().map(|sent| (*subject, sent)));
            }
        }
    }

    /// Applies the step that is known at `point`, and says whether there is one.
    pub fn replay(&mut self, point: usize) -> bool {
        self.points[point].step.clone().map(|step| self.apply(point, &step.forms)).is_some()
    }

    /// The earlier read that a slot points at, if the harness says there that a file is unchanged.
    pub fn read_meant_by(&self, index: usize) -> Option<&Slot<'a>> {
        let notice = Some(&self.slots[index].profile).filter(|profile| profile.says_unchanged)?;
        let reads_it = |slot: &&Slot<'_>| {
            let intent = &slot.profile.intent;
            intent.kind != Kind::Edit
                && intent.files == notice.intent.files
                && (!slot.profile.says_unchanged || slot.sent.is_some())
        };
        let mut reads = self.slots[..index].iter().rev().filter(reads_it);
        reads.clone().find(|slot| slot.profile.intent.signature == notice.intent.signature).or_else(|| reads.next())
    }

    /// The shortened result of the turn before, if a slot's call repeats that one.
    pub fn repeated_by(&self, index: usize) -> Option<&Slot<'a>> {
        let slot = &self.slots[index];
        let latest = self.slots[..index].iter().rev().take_while(|earlier| earlier.result.turn + 1 >= slot.result.turn);
        let mut shortened = latest.filter(|earlier| earlier.sent.is_some() && earlier.result.turn < slot.result.turn);
        shortened.find(|earlier| earlier.profile.intent.signature == slot.profile.intent.signature)
    }

    /// Whether a slot is there only because text was hidden, though no form put it there: the MCP tool's answer, or a
    /// call that was made again for the same output.
    pub fn is_fetched_back(&self, index: usize) -> bool {
        let slot = &self.slots[index];
        slot.profile.intent.is_recall_tool()
            || self.repeated_by(index).is_some_and(|earlier| earlier.result.size() == slot.result.size())
    }

    /// The slots that bring back hidden text at the model's wish, each with the kind of that text.
    pub fn recalls(&self) -> impl Iterator<Item = (&Slot<'a>, Hidden)> {
        self.slots.iter().filter_map(|slot| {
            let by_shell = slot.recall_id().filter(|_| slot.is(Decision::Recall) && !slot.profile.says_unchanged);
            let id = by_shell.or(slot.profile.intent.recalled.as_ref())?;
            let mut sources = self.slots.iter().filter(|source| source.recall_id() == Some(id));
            Some((slot, sources.find_map(|source| source.sent.as_ref()?.form.hides)?))
        })
    }

    /// Some slots' results, as the model sees them.
    pub fn visible(&self, slots: impl Iterator<Item = usize>, tools: &Tools) -> Vec<Visible> {
        let visible = |slot: &Slot<'_>| {
            let lines = slot.sent.as_ref().map_or(&slot.profile.lines, |sent| sent.lines(tools));
            Visible { key: slot.subject, intent: slot.profile.intent.clone(), lines: lines.clone() }
        };
        slots.map(|slot| visible(&self.slots[slot])).collect()
    }

    pub fn edits(&self) -> impl Iterator<Item = Edit> {
        let parts =
            self.slots.iter().filter_map(|slot| Some(slot.result.parts.iter().zip(&slot.sent.as_ref()?.encoded)));
        parts.flatten().filter_map(|(old, new)| Some(Edit { span: old.span(), replacement: new.clone()? }))
    }
}
