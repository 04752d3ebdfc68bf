//! What the traffic is made from: times and token counts, tool outputs, and a request's tools and system text.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::provider::Tokens;
use crate::script::size;

/// The seed of every random choice.
pub const SEED: u64 = 1;

pub struct Conversation {
    /// Its place in time.
    pub number: usize,
    pub repository: String,
    /// Whether it is from May 2026 or later.
    pub is_recent: bool,
    pub is_subagent: bool,
    pub ends_in_call: bool,
    pub requests: Vec<Request>,
}

pub struct Request {
    /// Since the conversation's first request.
    pub seconds: f64,
    pub tokens: Tokens,
    /// The tool that it waited for, or `None` for the person.
    pub tool: Option<String>,
    /// Whether the agent compacted just before it.
    pub is_compacted: bool,
    pub change: Option<Change>,
}

/// The part of a request that the provider named as changed.
#[derive(Clone, Copy)]
pub enum Change {
    Tools,
    System,
    Messages,
}

/// A call, with its result.
pub struct Call {
    pub input: Value,
    pub input_bytes: i64,
    pub output: String,
}

/// By tool.
pub type Calls = BTreeMap<String, Vec<Call>>;

impl Call {
    pub fn new(input: Value, output: String) -> Self {
        Self { input_bytes: size(&input), input, output }
    }
}

pub struct Material {
    pub calls: Calls,
    /// A first request in Anthropic's format.
    pub opening: Value,
}

impl Conversation {
    pub fn dollars(&self) -> f64 {
        self.requests.iter().map(|request| request.tokens.dollars()).sum()
    }

    pub fn has_long_cache(&self) -> bool {
        let sum = |pick: fn(&Tokens) -> u64| self.requests.iter().map(|request| pick(&request.tokens)).sum::<u64>();
        sum(|tokens| tokens.long_written) > sum(|tokens| tokens.written)
    }
}

/// Ranks the conversations by their bills, and draws one from each of `count` groups of neighbours. The dearest is first.
pub fn sample(all: &mut [Conversation], count: usize) -> Vec<&Conversation> {
    all.sort_by(|a, b| b.dollars().total_cmp(&a.dollars()));
    let (mut random, count) = (fastrand::Rng::with_seed(SEED), count.min(all.len()));
    let start = |group: usize| group * all.len() / count;
    (0..count).map(|group| &all[random.usize(start(group)..start(group + 1))]).collect()
}
