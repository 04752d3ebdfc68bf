//! Works out the edits for a request.
//!
//! `plan` is a function of the request, of what the journal says about it, and of the deciders' answers. It reads no
//! clock and no store, and it is `async` only because a decider may have to wait for a judge.

mod batch;
mod counts;
mod effect;
mod first_tools;
mod new_results;
mod recovery;
mod skills;
mod step;
mod sweep;
#[cfg(test)]
mod tests;
mod timeline;
mod tracked_result;
mod whole_history;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use self::effect::{Batch, Cut, Effect, Fetched, Removed, Rewrites};
pub use self::first_tools::{Entry, FirstTools};
pub use self::recovery::Recovery;
pub use self::skills::{SkillPassage, skill_passages};
pub use self::step::{Forms, Observed, Step};
pub use self::timeline::{Place, Position, Timeline};
use crate::billing::Tokens;
use crate::decision::{Decision, Mode, Modes};
use crate::disclosure::NewCatalog;
use crate::disclosure::catalog::Skill;
use crate::forgetting::sweep::Forgotten;
use crate::forgetting::{self, CacheKey, CacheUse, OldResults};
use crate::history::{Edit, Form, Hidden, History, Key, RecallId, Rewrite};
use crate::models::Model;
use crate::output::{Intent, RecallMarkers, Tools};
use crate::pricing::RecallCount;
use crate::recall::Unreadable;
use crate::shortening::{self, NewResult};
use crate::time::Timestamp;

/// A request, and the settings and knowledge under which it is planned.
pub struct Inputs<'a> {
    pub history: &'a Arc<History>,
    /// At the prices of `now`.
    pub model: Model,
    /// The modes that hold for this request.
    pub modes: Modes,
    /// The decisions that are off because the provider has refused one of their edits.
    pub held_back: Vec<Decision>,
    pub admission: &'a Arc<shortening::Settings>,
    pub forgetting: &'a forgetting::Settings,
    pub tools: &'a Arc<Tools>,
    pub markers: RecallMarkers,
    /// Whether the request asks for the provider's long cache lifetime.
    pub long_cache: bool,
    /// Whether the provider keeps reporting that nothing was cached.
    pub is_uncached: bool,
    /// How this model has taken each kind of cut.
    pub recall_counts: BTreeMap<Hidden, RecallCount>,
    /// When this process last saw a request of any kind in the conversation, such as one that only keeps the cache warm.
    pub last_request: Option<Timestamp>,
    /// The `head` of its [`CacheKey`]. `None` for a request that uses no cache.
    pub head: Option<Key>,
    /// Whether it brings the main agent a new message from the person, after a reply that ended its turn.
    pub starts_task: bool,
    pub now: Timestamp,
}

impl Inputs<'_> {
    fn is_off(&self, decision: Decision) -> bool {
        self.modes.of(decision) == Mode::Off
    }

    fn exempts(&self, intent: &Intent) -> bool {
        self.admission.exempt_tools.iter().any(|name| intent.is_tool(name))
    }

    /// The rewrite's form, if its decision is active.
    fn form_to_send(&self, rewrite: &Rewrite) -> Option<Arc<Form>> {
        (self.modes.of(rewrite.form.decision) == Mode::Active).then(|| Arc::new(rewrite.form.clone()))
    }
}

/// Those who decide about what is new. One that cannot answer says "no rewrite", and the text goes whole.
pub trait Deciders {
    /// `None` for a result that is no log. With `only_detect`, a log is left as it is.
    fn fold_log(&self, result: Arc<NewResult>, only_detect: bool) -> impl Future<Output = Option<Log>>;
    fn shorten(&self, result: Arc<NewResult>) -> impl Future<Output = Option<Rewrite>>;
    /// The stubs of a batch, each with the index of its result.
    fn forget(&self, results: OldResults) -> impl Future<Output = Vec<(usize, Rewrite)>>;
    /// The results' forms in a sweep that also takes that much reasoning, if it pays.
    fn sweep(&self, results: OldResults, reasoning_bytes: usize) -> impl Future<Output = Option<Vec<Forgotten>>>;
    /// The uses of a history's caches, by head. None are known if the store cannot be read.
    fn cache_uses(&self, key: CacheKey) -> impl Future<Output = Vec<(Key, CacheUse)>>;
    fn hide_skills(&self, catalog: NewCatalog) -> impl Future<Output = Option<Rewrite>>;
    fn announce_skills(&self, hidden: Vec<Skill>, said: String) -> impl Future<Output = Option<Rewrite>>;
    /// An archived text. `is_in_history` is whether this request holds that text itself, and so may see it in any case.
    fn original(&self, id: RecallId, is_in_history: bool) -> impl Future<Output = Result<Option<String>, Unreadable>>;
}

/// A result that is a test or build log, with its rewrite if it gets one.
pub struct Log(pub Option<Rewrite>);

/// What a request decided. None of it is stored yet.
#[derive(Default)]
pub struct Plan {
    pub edits: Vec<Edit>,
    /// One for each position that the journal did not know.
    pub steps: Vec<Arc<Step>>,
    /// The rewrites that this request is the first to carry.
    pub applied: Vec<Rewrite>,
    /// Those that decisions in `observe` mode would have made.
    pub observed: Vec<Rewrite>,
    /// What is to be archived besides the originals of those.
    pub originals: Vec<(RecallId, String)>,
    /// Each tool whose definition is shortened, and the bytes that this takes off the prefix.
    pub shortened_tools: Vec<(String, i64)>,
    /// Whether the tools go in the conversation's first order.
    pub keeps_order: bool,
    /// These two follow from the steps, so a request that is tried again has them too.
    pub batch: Option<Batch>,
    pub cuts: Vec<Cut>,
    pub removed: BTreeMap<Decision, Removed>,
    /// The same two, as they would be if the decisions that observe were active.
    pub observed_batch: Option<Batch>,
    pub would_remove: BTreeMap<Decision, Removed>,
    pub recall_counts: BTreeMap<Hidden, RecallCount>,
    /// The prompt's bytes as they would be without trommel, and those at its end that the previous request lacked.
    pub size: usize,
    pub new_size: usize,
    /// Whether the request exists only because the model had to recall something.
    pub is_recall_trip: bool,
    pub fetched: Fetched,
    /// What forgetting takes off the prompt that is no text, as the bytes of text that would cost the same.
    pub removed_unseen: Removed,
    pub may_put_off_compaction: bool,
    pub cache_key: Option<CacheKey>,
    /// What a sweep would take off it, if that is enough for one.
    pub sweepable: Option<Tokens>,
    /// What has been observed, until the step that it belongs to is made.
    unplaced: Vec<Observed>,
}

impl Plan {
    /// `bytes` says what the rewrite would take off its subject.
    fn note(&mut self, inputs: &Inputs<'_>, subject: Key, rewrite: Rewrite, bytes: impl FnOnce(&Rewrite) -> i64) {
        match inputs.modes.of(rewrite.form.decision) {
            Mode::Active => self.applied.push(rewrite),
            Mode::Observe => {
                self.unplaced.push(Observed { subject, decision: rewrite.form.decision, bytes: bytes(&rewrite) });
                self.observed.push(rewrite);
            }
            Mode::Off => {}
        }
    }

    fn add_step(
        &mut self,
        timeline: &mut Timeline<'_>,
        position: usize,
        forms: Forms,
        now: Timestamp,
        is_untried: bool,
    ) {
        let is_here = |it: &mut Observed| it.subject == forms[0].0 || it.decision == Decision::Forgetting;
        let observed: Vec<_> = self.unplaced.extract_if(.., is_here).collect();
        timeline.apply(position, &forms);
        timeline.observe(&observed);
        let (key, batches) = (timeline.positions[position].key, Some(timeline.batches.clone()));
        self.steps.push(Arc::new(
            Step { observed, batch: self.batch.take(), ..Step::new(key, forms, batches, now) }.pending_if(is_untried),
        ));
    }
}

/// Replays the known steps in order, and makes one for each position that has none. Without `deciders`, what is new
/// goes whole.
pub async fn plan(
    inputs: &Inputs<'_>,
    timeline: &mut Timeline<'_>,
    recovery: &Recovery,
    deciders: Option<&impl Deciders>,
) -> Plan {
    let mut plan = Plan::default();
    let tools = first_tools::settle(inputs, &timeline.first_tools, deciders.is_some(), &mut plan);
    let first_new = timeline.positions.partition_point(|position| !position.is_new);
    let mut open = settle_old(timeline, first_new, recovery, inputs.now, &mut plan);
    counts::before(timeline, &mut plan);
    open.extend((first_new..timeline.positions.len()).filter(|position| !timeline.replay(*position)));

    if let Some(deciders) = deciders {
        let results: Vec<_> = open.iter().filter_map(|position| timeline.positions[*position].result()).collect();
        new_results::decide(inputs, timeline, &results, deciders, &mut plan).await;
        results.into_iter().for_each(|result| tools.disclose(inputs.history, timeline, result, &mut plan));
    }
    let mut sweep = match deciders {
        Some(deciders) => sweep::decide(inputs, timeline, deciders).await,
        None => None,
    };
    let last = timeline.positions.iter().rposition(Position::is_on_chain).filter(|_| sweep.is_none());
    for position in open {
        let place = timeline.positions[position].place;
        let form = match (place, deciders) {
            (Place::Result(result), _) => timeline.results[result].form.clone(),
            (Place::Skills(passage), Some(deciders)) => {
                skills::decide(inputs, timeline, passage, deciders, &mut plan).await
            }
            _ => None,
        };
        let mut forms = vec![(timeline.subject_at(position), form)];
        // A batch belongs to the request's own position, so that a retry repeats it and an earlier fork never sees it.
        if let Some(deciders) = deciders.filter(|_| last == Some(position)) {
            forms.extend(batch::decide(inputs, timeline, deciders, &mut plan).await);
        } else if let Some(sweep) = sweep.take_if(|_| matches!(place, Place::Message { .. })) {
            forms = sweep.forms(forms[0].0, inputs, timeline, &mut plan);
        }
        plan.add_step(timeline, position, forms, inputs.now, true);
    }
    counts::after(inputs.history, timeline, &mut plan);
    (plan.cache_key, plan.sweepable) = (sweep::cache_key(inputs, timeline), sweep::size(inputs, timeline));
    plan.edits = timeline.edits().chain(skills::edits(inputs.history, timeline)).collect();
    tools.finish(inputs.history, timeline, &mut plan);
    plan
}

/// Gives the old positions their forms: the journal's, a recovered one, or else whole, as they must have gone out.
/// It returns the positions of catalogs that the harness has just changed, which are open to a new decision.
fn settle_old(
    timeline: &mut Timeline<'_>,
    first_new: usize,
    recovery: &Recovery,
    now: Timestamp,
    plan: &mut Plan,
) -> Vec<usize> {
    // If all earlier requests came this way, an unknown catalog was in none of them.
    let mut chain = timeline.positions[..first_new].iter().filter(|position| position.is_on_chain()).peekable();
    let is_followed = chain.peek().is_some() && chain.all(|position| position.step.is_some());
    let mut changed = Vec::new();
    for position in 0..first_new {
        if timeline.replay(position) {
            continue;
        }
        match timeline.positions[position].place {
            Place::Skills(passage) if is_followed && timeline.skills[passage].is_catalog() => changed.push(position),
            _ => {
                let forms = recovery.forms_at(timeline, position);
                plan.add_step(timeline, position, forms, now, false);
            }
        }
    }
    changed
}
