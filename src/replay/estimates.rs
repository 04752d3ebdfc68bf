//! What a replay has to work out because no log records it: the recalls that cuts would cause, and missing bills.

use std::collections::BTreeMap;

use trommel_actors::planner::Planned;
use trommel_core::bill::Rates;
use trommel_core::history::Hidden;
use trommel_core::models::BYTES_PER_TOKEN;
use trommel_core::shortening::{ANSWER_RECALL_CHANCE, FETCHED_BYTES, LOG_RECALL_CHANCE};

/// About the share of forgotten results that a later action quoted, in recorded runs.
const FORGOTTEN_RECALL_CHANCE: f64 = 0.05;
/// The shell call with which a model recalls, and a sentence before it.
const RECALL_CALL_TOKENS: f64 = 40.0;

/// Expected values, so the count is no whole number.
#[derive(Clone, Copy, Default, serde::Serialize)]
pub struct Recalls {
    pub count: f64,
    pub dollars: f64,
}

#[derive(Default)]
pub struct Estimates {
    pub conversations: usize,
    /// By model.
    pub recalls: BTreeMap<String, Recalls>,
    /// The part of the recalls' dollars that forgetting causes.
    pub forgetting_recalls: f64,
    /// By model, the input bill of the files that record no usage.
    pub unrecorded: BTreeMap<String, f64>,
    /// The tokens that the present conversation is expected to have fetched back: of cuts, and of forgotten results.
    fetched: [f64; 2],
}

impl Estimates {
    pub fn start_conversation(&mut self) {
        self.conversations += 1;
        self.fetched = [0.0; 2];
    }

    /// A recall is one more request of `prompt_tokens`, and every later request carries what it fetched.
    pub fn charge_recalls(&mut self, planned: &Planned, rates: &Rates, prompt_tokens: f64) {
        let recalls = self.recalls.entry(planned.effect.model_name.clone()).or_default();
        let write = if planned.effect.long_cache { rates.long_write } else { rates.write };
        let mut costs = self.fetched.map(|tokens| tokens * rates.cached);
        for &(hidden, bytes) in &planned.cuts {
            let chance = match hidden {
                Hidden::Repeats => 0.0,
                Hidden::Log => LOG_RECALL_CHANCE,
                Hidden::Search | Hidden::Listing | Hidden::Output => ANSWER_RECALL_CHANCE,
                Hidden::Forgotten => FORGOTTEN_RECALL_CHANCE,
            };
            let (kind, tokens) =
                (usize::from(hidden == Hidden::Forgotten), bytes.min(FETCHED_BYTES) as f64 / BYTES_PER_TOKEN);
            costs[kind] += chance * (prompt_tokens * rates.cached + RECALL_CALL_TOKENS * rates.output + tokens * write);
            self.fetched[kind] += chance * tokens;
            recalls.count += chance;
        }
        recalls.dollars += (costs[0] + costs[1]) / 1e6;
        self.forgetting_recalls += costs[1] / 1e6;
    }

    /// The cache is taken to hold the previous request.
    pub fn add_unrecorded(&mut self, Planned { effect, .. }: &Planned, rates: &Rates) {
        let cost =
            effect.size.saturating_sub(effect.new_size) as f64 * rates.cached + effect.new_size as f64 * rates.write;
        *self.unrecorded.entry(effect.model_name.clone()).or_default() += cost / BYTES_PER_TOKEN / 1e6;
    }
}
