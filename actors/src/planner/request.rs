//! What the planner is given, and how that becomes the inputs of planning.

use std::collections::HashMap;
use std::sync::Arc;

use trommel_core::decision::{Decision, Mode, Modes};
use trommel_core::history::{History, Key};
use trommel_core::models::Models;
use trommel_core::output::{RecallMarkers, RecallRoute, Tools};
use trommel_core::planning::Inputs;
use trommel_core::reason::Reason;
use trommel_core::secret::Secret;
use trommel_core::text::start_of;
use trommel_core::time::Timestamp;
use trommel_core::{definitions, forgetting, shortening};

use super::Shared;
use crate::judge;

/// A request chooses its model's name, so the ledger keeps only this much of it.
const MODEL_NAME_BYTES: usize = 100;

/// The settings that govern new decisions. A request sees one version of them throughout.
#[derive(Clone)]
pub struct Policy {
    pub modes: Modes,
    /// Modes that hold for one conversation.
    pub overrides: HashMap<(String, Decision), Mode>,
    pub admission: Arc<shortening::Settings>,
    pub forgetting: forgetting::Settings,
    pub definitions: Arc<definitions::Settings>,
    pub judge: Arc<judge::Settings>,
    /// The process's own secret values.
    pub secrets: Vec<Secret>,
    pub tools: Arc<Tools>,
    pub models: Arc<Models>,
}

impl Policy {
    pub fn mode(&self, decision: Decision, conversation: &str) -> Mode {
        let own = self.overrides.get(&(conversation.to_owned(), decision));
        own.copied().unwrap_or(self.modes.of(decision))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Generate,
    /// No new decisions are wanted. What is new goes whole, and stays whole.
    Skip,
    /// Counting, compaction, or a history that the provider holds: it gets the edits already made, and leaves no trace.
    Inspect,
}

pub struct Request {
    pub history: Arc<History>,
    pub purpose: Purpose,
    pub policy: Arc<Policy>,
    pub conversation: String,
    /// The conversation that it goes on from under another id, if that is known.
    pub origin: Option<String>,
    /// Stands for the address that it goes to, and its model.
    pub route: Key,
    /// The person who sent it, where people have tokens of their own.
    pub user: Option<String>,
    /// The upstream's host.
    pub host: String,
    /// The harness's own id for the session, if it sends one.
    pub session: String,
    /// The credentials that the request carries. They are known only so that they can be redacted.
    pub keys: Vec<Secret>,
    /// Whether the request asks for the provider's long cache lifetime.
    pub long_cache: bool,
    /// Whether the upstream accepts a cache breakpoint, and a later request may read what this one writes.
    pub takes_breakpoint: bool,
    /// What came of the model's first turn, as a hash.
    pub first_turn: Option<u128>,
    /// See [`Inputs`] for these two.
    pub head: Option<Key>,
    pub starts_task: bool,
    pub now: Timestamp,
}

impl Request {
    /// A request of which nothing else is known.
    pub fn new(history: History, purpose: Purpose, policy: &Arc<Policy>, now: Timestamp) -> Self {
        let (conversation, origin, route, user, host, session, keys, long_cache, takes_breakpoint, first_turn) =
            Default::default();
        let (history, policy) = (history.into(), policy.clone());
        Self {
            history,
            purpose,
            policy,
            conversation,
            origin,
            route,
            user,
            host,
            session,
            keys,
            long_cache,
            takes_breakpoint,
            first_turn,
            head: None,
            starts_task: false,
            now,
        }
    }

    pub(super) fn inputs(&self, shared: &Shared, held_back: Vec<Decision>) -> Inputs<'_> {
        let Policy { admission, forgetting, tools, models, .. } = &*self.policy;
        let model = models.find(&self.host, &self.history.model).at(self.now);
        let mode = |decision| if held_back.contains(&decision) { Mode::Off } else { self.mode(decision) };
        Inputs {
            history: &self.history,
            modes: Modes(Decision::WITH_MODES.into_iter().map(|decision| (decision, mode(decision))).collect()),
            held_back,
            admission,
            forgetting,
            tools,
            markers: self.markers(shared.store.secret()),
            long_cache: self.long_cache,
            is_uncached: shared.memory.is_uncached(&self.host, &model.name),
            recall_counts: shared.ledger.recall_counts(self.model_name()),
            last_request: shared.memory.last_request(self),
            head: self.head,
            starts_task: self.starts_task,
            now: self.now,
            model,
        }
    }

    pub(super) fn secrets(&self) -> Vec<Secret> {
        [self.keys.as_slice(), &self.policy.secrets].concat()
    }

    /// The model as the ledger names it.
    pub(super) fn model_name(&self) -> &str {
        start_of(&self.history.model, MODEL_NAME_BYTES)
    }

    fn mode(&self, decision: Decision) -> Mode {
        match self.purpose {
            Purpose::Generate => self.policy.mode(decision, &self.conversation),
            Purpose::Skip | Purpose::Inspect => Mode::Off,
        }
    }

    /// What keeps the decisions from shortening this request's results.
    pub(super) fn reason(&self, inputs: &Inputs<'_>, has_observed: bool) -> Option<Reason> {
        let by_mode = |decision| match inputs.modes.of(decision) {
            Mode::Active => None,
            Mode::Observe => Some(Reason::Observe),
            Mode::Off if self.policy.modes.of(decision) == Mode::Off => Some(Reason::Off),
            Mode::Off => Some(Reason::ConversationOff),
        };
        let [admission, logs] = [Decision::Admission, Decision::TestLog].map(by_mode);
        match self.purpose {
            Purpose::Inspect => Some(Reason::ReadOnly),
            Purpose::Generate if !inputs.held_back.is_empty() => Some(Reason::HeldBack),
            _ if has_observed => Some(Reason::Observe),
            _ if self.history.results.is_empty() => admission.and(logs),
            _ => admission.or(logs).or((!inputs.markers.can_recall()).then_some(Reason::NoRecallRoute)),
        }
    }

    fn markers(&self, store_secret: [u8; 32]) -> RecallMarkers {
        let route = match self.history.results.last().and_then(|result| result.call.as_ref()) {
            Some(call) if call.tool.is_none() => RecallRoute::Shell,
            _ => self.policy.tools.recall_route(&self.history.tools),
        };
        // Two people's equal texts get different ids, so that each original has one owner.
        let own_secret = |user: &String| blake3::keyed_hash(&store_secret, format!("\0user {user}").as_bytes()).into();
        RecallMarkers { route, secret: self.user.as_ref().map_or(store_secret, own_secret) }
    }
}
