//! Gives a recorded conversation texts of its recorded sizes.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::provider::{BYTES_PER_TOKEN, Circumstances, lifetime};
use crate::workload::{Call, Conversation, Material, Request, SEED};

/// How often a cache is lost for other reasons than time, after a wait for the person and for a tool. A recording
/// cannot show that for a wait which outlasted its cache.
const LOST_ANYWAY: [f64; 2] = [0.18, 0.03];
/// A step gets further calls while this much of its growth is left.
const ANOTHER_CALL_BYTES: i64 = 4000;
const MOST_CALLS: usize = 6;
/// A first request that reads more tokens than this has found an earlier history cached, and not just a prefix.
const LARGEST_PREFIX: u64 = 60_000;
/// What a call, a result or a message takes besides its text.
const FRAME_BYTES: i64 = 80;

pub struct Script {
    pub is_subagent: bool,
    pub has_long_cache: bool,
    /// The opening request, with system text up to the size of the prefix that the recording found cached.
    pub opening: Value,
    /// The tokens of the first request.
    pub first_tokens: u64,
    pub steps: Vec<Step>,
}

/// A request, and the reply to it.
pub struct Step {
    pub seconds: f64,
    pub input: Input,
    pub circumstances: Circumstances,
    pub reply: Vec<Value>,
}

pub enum Input {
    /// A history begins with this many tokens in all: the first, or one after a recorded compaction.
    Start(u64),
    Blocks(Vec<Value>),
}

pub fn bytes(tokens: u64) -> i64 {
    (tokens as f64 * BYTES_PER_TOKEN) as i64
}

pub fn size(value: &Value) -> i64 {
    value.to_string().len() as i64
}

/// Stands for what no recording holds: rules, reasoning and the person's words.
pub fn filler(label: &str, bytes: i64) -> String {
    let bytes = bytes.max(1) as usize;
    let mut text = format!("{label} {}", "and so the work goes on ".repeat(bytes / 24 + 1));
    text.truncate(bytes.max(label.len()));
    text
}

pub fn text(text: String) -> Value {
    json!({"type": "text", "text": text})
}

impl Script {
    pub fn new(number: usize, conversation: &Conversation, material: &Material) -> Self {
        let (requests, has_long_cache) = (&conversation.requests, conversation.has_long_cache());
        let (first, mut opening) = (requests[0].tokens, material.opening.clone());
        // Each conversation has system text of its own, as the stand-in's caches are apart.
        let shared = if first.read < LARGEST_PREFIX { first.read } else { 0 };
        let lacking = bytes(shared) - size(&opening["tools"]) - size(&opening["system"]);
        let system = opening["system"].as_array_mut().expect("an opening has system blocks");
        system.insert(system.len().saturating_sub(1), text(filler(&format!("Rules of project {number}:"), lacking)));

        let mut random = fastrand::Rng::with_seed(SEED + number as u64);
        let mut writer = Writer { number, material, used: HashSet::new(), size: bytes(first.input()), calls: 0 };
        let (mut steps, mut input) = (Vec::new(), Input::Start(first.input()));
        for (at, request) in requests.iter().enumerate() {
            let (before, tokens) = (at.checked_sub(1).map(|before| &requests[before]), request.tokens);
            let chance = random.f64();
            let is_lost =
                before.is_some_and(|before| match request.seconds - before.seconds > lifetime(has_long_cache) {
                    true => chance < LOST_ANYWAY[usize::from(request.tool.is_some())],
                    false => tokens.read < before.tokens.input().min(tokens.input()) / 5 * 4,
                });
            let circumstances = Circumstances { is_lost, is_prefix_shared: tokens.read > 0 };
            let (reply, next) = writer.step(request, requests.get(at + 1), conversation.ends_in_call);
            steps.push(Step { seconds: request.seconds, input, circumstances, reply });
            input = next;
        }
        Self { is_subagent: conversation.is_subagent, has_long_cache, opening, first_tokens: first.input(), steps }
    }
}

struct Writer<'a> {
    number: usize,
    material: &'a Material,
    /// No output comes twice in a conversation, or repeats would be made up.
    used: HashSet<(&'a str, usize)>,
    /// The prompt's bytes so far. What one step misses its size by, the next makes up for.
    size: i64,
    calls: usize,
}

impl<'a> Writer<'a> {
    /// The reply to `request`, and what `next` adds to it.
    fn step(&mut self, request: &Request, next: Option<&Request>, ends_in_call: bool) -> (Vec<Value>, Input) {
        let (label, output) =
            (format!("Part {}, at {} s:", self.number, request.seconds), bytes(request.tokens.output));
        let growth = next.map_or(output, |next| bytes(next.tokens.input()) - self.size);
        let tool = next.map_or(ends_in_call.then_some("Bash"), |next| next.tool.as_deref());
        let (mut calls, mut blocks, mut left) = (Vec::new(), Vec::new(), growth - output - 3 * FRAME_BYTES);
        match tool {
            None => blocks.push(text(filler(&label, left))),
            Some(name) => {
                while calls.is_empty() || (left > ANOTHER_CALL_BYTES && calls.len() < MOST_CALLS) {
                    let (input, result) = match self.nearest(name, left, output) {
                        Some(call) => (call.input.clone(), call.output.clone()),
                        None => (json!({}), filler(&label, left)),
                    };
                    self.calls += 1;
                    let id = format!("toolu_{}_{}", self.number, self.calls);
                    calls.push(json!({"type": "tool_use", "id": id, "name": name, "input": input}));
                    blocks.push(json!({"type": "tool_result", "tool_use_id": id, "content": result}));
                    left -= size(&blocks[blocks.len() - 1]);
                }
            }
        }
        let words = output.min(growth) - calls.iter().map(size).sum::<i64>();
        calls.insert(0, text(filler(&label, words)));
        self.size += calls.iter().chain(&blocks).map(size).sum::<i64>() + FRAME_BYTES;
        match next.map(|next| next.tokens.input()).filter(|next| *next < request.tokens.input() / 5 * 4) {
            Some(compacted) => {
                self.size = bytes(compacted);
                (calls, Input::Start(compacted))
            }
            None => (calls, Input::Blocks(blocks)),
        }
    }

    /// The unused call of that tool whose output is nearest in size, and whose input the reply has room for.
    fn nearest(&mut self, tool: &str, bytes: i64, reply_bytes: i64) -> Option<&'a Call> {
        let (tool, calls) = self.material.calls.get_key_value(tool)?;
        let unused = calls.iter().enumerate().filter(|(at, _)| !self.used.contains(&(tool.as_str(), *at)));
        let distance = |call: &Call| (call.output.len() as i64 - bytes).abs() + (call.input_bytes - reply_bytes).max(0);
        let (at, call) = unused.min_by_key(|(_, call)| distance(call))?;
        self.used.insert((tool, at));
        Some(call)
    }
}
