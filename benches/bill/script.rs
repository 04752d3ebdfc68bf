//! Gives a recorded conversation texts of its recorded sizes.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::provider::{BYTES_PER_TOKEN, Circumstances, Reply, lifetime};
use crate::workload::{Call, Change, Conversation, Material, Request, SEED};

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
/// In recent recordings, reasoning is 22% of a long history, long arguments 14% and the agent's attachments 16%. The
/// first two are given here as shares of the model's output, and the third as one of what comes back from a call.
const REASONING: f64 = 0.45;
const LONG_ARGUMENTS: f64 = 0.29;
const ATTACHMENTS: f64 = 0.33;
/// Arguments and results are long from this size, and no attachment is shorter.
const LONG_BYTES: i64 = 500;
const LEAST_REASONING_BYTES: i64 = 100;
const TOOLS_WITH_SHORT_ARGUMENTS: [&str; 4] = ["Read", "Grep", "Glob", "Skill"];
/// A prompt misses its recorded size by a little, so a window counts as full a little early.
const FULL: f64 = 0.99;

pub struct Script {
    pub number: usize,
    pub repository: String,
    pub is_recent: bool,
    pub is_subagent: bool,
    pub has_long_cache: bool,
    /// The opening request, with system text up to the size of the prefix that the recording found cached.
    pub opening: Value,
    /// The tokens of the first request.
    pub first_tokens: u64,
    pub steps: Vec<Step>,
    pub shares: Shares,
}

/// A request, and the reply to it.
pub struct Step {
    /// The seconds since the previous request.
    pub pause: u64,
    /// The tokens in all, if a history begins here: the first, or one after the person compacted or went back.
    pub starts_with: Option<u64>,
    pub input: Vec<Value>,
    pub is_persons: bool,
    pub change: Option<Change>,
    pub window: Option<Window>,
    pub circumstances: Circumstances,
    pub reply: Reply,
    /// The reply's calls that read a file, with their results.
    pub files: Vec<(Value, String)>,
}

/// At how many reported tokens the agent compacts by itself, and how many that leaves.
#[derive(Clone, Copy)]
pub struct Window {
    pub full_at: u64,
    pub left: u64,
}

/// The bytes that the steps add to a history.
#[derive(Clone, Copy, Default)]
pub struct Shares {
    pub all: i64,
    pub long_results: i64,
    pub reasoning: i64,
    pub attachments: i64,
    pub long_arguments: i64,
}

pub fn tokens(bytes: i64) -> u64 {
    (bytes as f64 / BYTES_PER_TOKEN) as u64
}

pub fn bytes(tokens: u64) -> i64 {
    (tokens as f64 * BYTES_PER_TOKEN) as i64
}

pub fn size(value: &Value) -> i64 {
    value.to_string().len() as i64
}

/// Stands for what no recording holds: rules, attachments and the person's words.
pub fn filler(label: &str, bytes: i64) -> String {
    let bytes = bytes.max(1) as usize;
    let mut text = format!("{label} {}", "and so the work goes on ".repeat(bytes / 24 + 1));
    text.truncate(bytes.max(label.len()));
    text
}

/// Stands for a tool's output where no recorded one is left. No two lines are alike.
pub fn lines(label: &str, bytes: i64) -> String {
    let mut text = String::new();
    while text.len() < bytes.max(1) as usize {
        text += &format!("{}\n", &blake3::hash(format!("{label}{}", text.len()).as_bytes()).to_hex()[..60]);
    }
    text
}

pub fn text(text: String) -> Value {
    json!({"type": "text", "text": text})
}

impl Script {
    pub fn new(conversation: &Conversation, material: &Material) -> Self {
        let Conversation { number, is_recent, is_subagent, ref requests, .. } = *conversation;
        let (first, mut opening) = (requests[0].tokens, material.opening.clone());
        // Each conversation has system text of its own, so that only the recording says when a prefix is shared.
        let shared = if first.read < LARGEST_PREFIX { first.read } else { 0 };
        let lacking = bytes(shared) - size(&opening["tools"]) - size(&opening["system"]);
        let system = opening["system"].as_array_mut().expect("an opening has system blocks");
        system.insert(system.len().saturating_sub(1), text(filler(&format!("Rules of project {number}:"), lacking)));

        let (mut random, has_long_cache) =
            (fastrand::Rng::with_seed(SEED + number as u64), conversation.has_long_cache());
        let (used, owed, shares) = Default::default();
        let mut writer = Writer { number, material, used, size: bytes(first.input()), calls: 0, owed, shares };
        let (mut steps, mut input, lifetime) = (Vec::new(), Vec::new(), lifetime(has_long_cache));
        for ((at, request), window) in requests.iter().enumerate().zip(windows(requests)) {
            let (before, tokens) = (&requests[at.saturating_sub(1)], request.tokens);
            let is_missed = tokens.read < before.tokens.input().min(tokens.input()) / 5 * 4;
            let (pause, chance) = (((request.seconds - before.seconds).round() as u64).max(1), random.f64());
            // A cache that outlived its time was renewed by some request that the recording lacks.
            let pause = if pause > lifetime && !is_missed { lifetime / 2 } else { pause };
            let starts = at == 0 || (has_shrunk(before, request) && !fills_window(before, request));
            let change = request.change.filter(|_| is_missed && !starts);
            let is_lost = match pause > lifetime {
                true => chance < LOST_ANYWAY[usize::from(request.tool.is_some())],
                false => is_missed && change.is_none() && !has_shrunk(before, request),
            };
            let (reply, next) = writer.step(request, requests.get(at + 1), conversation.ends_in_call);
            let read = reply.blocks.iter().skip(1).zip(&next).filter(|(call, _)| call["name"] == "Read");
            let file =
                |(call, result): (&Value, &Value)| Some((call["input"].clone(), result["content"].as_str()?.into()));
            steps.push(Step {
                pause,
                starts_with: starts.then(|| tokens.input()),
                files: read.filter_map(file).collect(),
                input: std::mem::replace(&mut input, next),
                is_persons: request.tool.is_none(),
                change,
                window,
                circumstances: Circumstances { is_lost, is_prefix_shared: tokens.read > 0 },
                reply,
            });
        }
        let (repository, first_tokens, shares) = (conversation.repository.clone(), first.input(), writer.shares);
        Self { number, repository, is_recent, is_subagent, has_long_cache, opening, first_tokens, steps, shares }
    }

    pub fn has_lapsed(&self, at: usize) -> bool {
        self.steps[at].pause > lifetime(self.has_long_cache)
    }
}

fn has_shrunk(before: &Request, request: &Request) -> bool {
    request.tokens.input() < before.tokens.input() / 5 * 4
}

/// Nobody asks for a compaction between a call and its result, so that one was the agent's own.
fn fills_window(before: &Request, request: &Request) -> bool {
    request.is_compacted && request.tool.is_some() && has_shrunk(before, request)
}

/// For each request, the window that the agent's next compaction of its own shows, or else its last one. No window is
/// smaller than what the recording went on to fit into it.
fn windows(requests: &[Request]) -> Vec<Option<Window>> {
    let total = |request: &Request| request.tokens.input() + request.tokens.output;
    let mut windows = vec![None];
    for (at, pair) in requests.windows(2).enumerate().filter(|(_, pair)| fills_window(&pair[0], &pair[1])) {
        let largest = requests[windows.len() - 1..=at].iter().map(total).max().unwrap_or(0);
        windows.resize(at + 2, Some(Window { full_at: (largest as f64 * FULL) as u64, left: pair[1].tokens.input() }));
    }
    let largest = requests[windows.len() - 1..].iter().map(total).max().unwrap_or(0);
    let widen = |last: Window| Window { full_at: last.full_at.max((largest as f64 / FULL) as u64), ..last };
    windows.resize(requests.len(), windows[windows.len() - 1].map(widen));
    windows
}

struct Writer<'a> {
    number: usize,
    material: &'a Material,
    /// No output comes twice in a conversation, or repeats would be made up.
    used: HashSet<(&'a str, usize)>,
    /// The prompt's bytes so far. What one step misses its size by, the next makes up for.
    size: i64,
    calls: usize,
    /// What each kind would have by its share, and what it has. A step with room for it makes up the difference.
    owed: Shares,
    shares: Shares,
}

impl<'a> Writer<'a> {
    /// The reply to `request`, and what `next` adds to it.
    fn step(&mut self, request: &Request, next: Option<&Request>, ends_in_call: bool) -> (Reply, Vec<Value>) {
        let label = format!("Part {}, at {} s:", self.number, request.seconds);
        let (output, shrunk) = (bytes(request.tokens.output), next.filter(|next| has_shrunk(request, next)));
        let growth = next.filter(|_| shrunk.is_none()).map_or(output, |next| bytes(next.tokens.input()) - self.size);
        let tool = next.map_or(ends_in_call.then_some("Bash"), |next| next.tool.as_deref());
        let (room, left) = (output.min(growth).max(0), growth - output - FRAME_BYTES);
        self.owed.reasoning += (room as f64 * REASONING) as i64;
        self.owed.long_arguments += (room as f64 * LONG_ARGUMENTS) as i64;

        let (mut blocks, input) = match tool {
            Some(name) => self.call(name, room - 2 * FRAME_BYTES, left.max(0)),
            None => (Vec::new(), vec![text(filler(&label, left))]),
        };
        let room = room - blocks.iter().map(size).sum::<i64>();
        let reasoning = (self.owed.reasoning - self.shares.reasoning).min(room - FRAME_BYTES);
        let reasoning = if reasoning < LEAST_REASONING_BYTES { 0 } else { reasoning };
        blocks.insert(0, text(filler(&label, room - reasoning - size(&text(String::new())))));

        let added = blocks.iter().chain(&input).map(size).sum::<i64>() + reasoning;
        self.shares.reasoning += reasoning;
        self.shares.all += added;
        self.size = shrunk.map_or(self.size + added, |next| bytes(next.tokens.input()));
        (Reply { reasoning: tokens(reasoning), blocks }, input)
    }

    /// Calls whose arguments fit into `room`, and about `left` bytes that come back.
    fn call(&mut self, name: &str, room: i64, mut left: i64) -> (Vec<Value>, Vec<Value>) {
        let long = |bytes: i64| if bytes < LONG_BYTES { 0 } else { bytes };
        self.owed.attachments += (left as f64 * ATTACHMENTS) as i64;
        let attached = long((self.owed.attachments - self.shares.attachments).min(left));
        self.shares.attachments += attached;
        left -= attached;

        let (mut calls, mut results) = (Vec::new(), Vec::new());
        let may_be_long = !TOOLS_WITH_SHORT_ARGUMENTS.contains(&name);
        let mut wanted =
            long((self.owed.long_arguments - self.shares.long_arguments).min(room)) * i64::from(may_be_long);
        while calls.is_empty() || (left > ANOTHER_CALL_BYTES && calls.len() < MOST_CALLS) {
            self.calls += 1;
            let id = format!("toolu_{}_{}", self.number, self.calls);
            let (mut input, output) = match self.nearest(name, left - FRAME_BYTES, wanted.max(room.min(LONG_BYTES))) {
                Some(call) => (call.input.clone(), call.output.clone()),
                None => (json!({"subject": id}), lines(&id, left - FRAME_BYTES)),
            };
            lengthen(&mut input, std::mem::take(&mut wanted));
            self.shares.long_arguments += long(size(&input));
            calls.push(json!({"type": "tool_use", "id": id, "name": name, "input": input}));
            self.shares.long_results += long(output.len() as i64);
            results.push(json!({"type": "tool_result", "tool_use_id": id, "content": output}));
            left -= size(&results[results.len() - 1]);
        }
        let attachment =
            || text(format!("<system-reminder>{}</system-reminder>", filler("Note:", attached - FRAME_BYTES)));
        results.extend((attached > 0).then(attachment));
        (calls, results)
    }

    /// The unused call of that tool whose output is nearest in size, and whose input the reply has room for.
    fn nearest(&mut self, tool: &str, bytes: i64, room: i64) -> Option<&'a Call> {
        let (tool, calls) = self.material.calls.get_key_value(tool)?;
        let unused = calls.iter().enumerate().filter(|(at, _)| !self.used.contains(&(tool.as_str(), *at)));
        let distance = |call: &Call| (call.output.len() as i64 - bytes).abs() + (call.input_bytes - room).max(0);
        let (at, call) = unused.min_by_key(|(_, call)| distance(call))?;
        self.used.insert((tool, at));
        Some(call)
    }
}

/// Brings a call's arguments up to that size. A command stays as it is, since it says what kind of output follows.
fn lengthen(input: &mut Value, bytes: i64) {
    let lacking = bytes - size(input);
    if lacking > 0 && input.is_object() {
        let field = ["content", "new_string", "prompt"].into_iter().find(|field| input[field].is_string());
        let field = &mut input[field.unwrap_or("description")];
        *field = format!("{}{}", field.as_str().unwrap_or_default(), filler("", lacking)).into();
    }
}
