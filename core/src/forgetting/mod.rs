//! `context.forget`: replaces old results with stubs, in batches, when that is expected to pay.

mod arguments;
mod batch;
mod cache_use;
mod names;
mod risk;
mod stub;
pub mod sweep;

use std::sync::Arc;

use serde::Deserialize;

pub use self::arguments::Arguments;
pub use self::batch::spoiled;
pub use self::cache_use::{CacheKey, CacheUse, LAPSE_MARGIN, TOLD_EVERY, is_lost};
pub use self::stub::restore;
use crate::history::{History, Key, Rewrite};
use crate::output::{RecallMarkers, Tools};
use crate::pricing::{CostModel, RecallCount};
use crate::profile::Profile;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub objective: Objective,
    pub keep_turns: usize,
    pub binding_models: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Objective {
    Bill,
    Context,
}

/// A result of the request, as it would be sent without a batch.
pub struct Item {
    pub key: Key,
    pub turn: usize,
    pub profile: Arc<Profile>,
    pub size: usize,
    pub original_size: usize,
    /// The bytes from its start to the end of the prompt.
    pub depth: usize,
    /// The earlier results that it refers back to.
    pub targets: Vec<Key>,
    pub state: State,
    /// Whether it stays even in a sweep, and whether one has taken it.
    pub is_lasting: bool,
    pub is_swept: bool,
    pub images: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Open,
    Spared,
    Forgotten,
}

/// A request's results, and everything that a batch may depend on.
pub struct OldResults {
    pub history: Arc<History>,
    /// One for each of the history's results.
    pub items: Vec<Item>,
    pub costs: CostModel,
    pub recall_count: RecallCount,
    pub settings: Settings,
    pub markers: RecallMarkers,
    pub tools: Arc<Tools>,
}

impl OldResults {
    /// The items to forget now, each with the reason. Nearly always none.
    pub fn choose(&self) -> Vec<(usize, &'static str)> {
        let risks = risk::assess(&self.items, self.costs.turn, self.settings.keep_turns, self.recall_count);
        let batch = batch::choose(&self.items, &risks, &self.costs, self.settings.objective);
        batch.into_iter().filter_map(|item| Some((item, risks[item]?.reason))).collect()
    }

    /// A batch is whole or nothing: a stub that is left out could leave a reference without its target.
    pub fn stubs(&self, batch: &[(usize, &str)]) -> Vec<(usize, Rewrite)> {
        let stub = |&(item, reason): &(usize, &str)| Some((item, stub::of(item, reason, stub::NAMES, self)?));
        batch.iter().map(stub).collect::<Option<_>>().unwrap_or_default()
    }
}
