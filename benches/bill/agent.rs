//! Plays a script as Claude Code would send it. Of the proxy's work it knows only the usage that replies report.

use std::collections::VecDeque;
use std::net::TcpStream;

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use crate::history::History;
use crate::http::{Message, Wire};
use crate::lane::Lane;
use crate::provider::{Circumstances, ERRAND, MODEL, Reply, SESSION_HEADER, Turn, lifetime};
use crate::script::{Script, Step, bytes, filler, lines, size, text, tokens};
use crate::seal::MISMATCH;
use crate::workload::Change;

/// Rounded from recorded compactions: the summary's tokens, and how much larger than the first prompt the next one is.
const SUMMARY_TOKENS: u64 = 5_000;
const KEPT_TOKENS: u64 = 11_000;
/// A larger first prompt holds an earlier history.
const LARGEST_OPENING: u64 = 60_000;
/// Nobody would set a limit that leaves less room than this.
const LEAST_ROOM: u64 = 20_000;
/// After recorded compactions, agents read 12,000 tokens again in three steps.
const REREAD_STEPS: u64 = 3;
const REREAD_STEP_TOKENS: u64 = 4_000;
/// A guess: a smaller loss than this takes fewer of those steps, in proportion and rounded up.
const FULL_LOSS: u64 = 100_000;
/// A prompt that falls short by less has lost nothing.
const LEAST_LOSS: u64 = 1_000;
/// The seconds that a step takes which is not in the script.
const STEP_SECONDS: u64 = 7;

#[derive(Clone, Copy)]
pub struct Habits {
    pub sets_markers: bool,
    pub compact_at: Option<u64>,
}

/// What came of one conversation.
#[derive(Default)]
pub struct Played {
    /// Of each step, with the requests that were added to it and the pings after it.
    pub dollars: Vec<f64>,
    /// The steps at which history was lost, and how many tokens.
    pub losses: Vec<(usize, u64)>,
    pub compactions: usize,
    /// Those that no change of the agent's own explains.
    pub refusals: usize,
}

pub struct Agent<'a> {
    script: &'a Script,
    habits: Habits,
    lane: &'a Lane,
    opening: Value,
    /// A request's body, up to its messages.
    head: String,
    history: History,
    /// The tokens of the last prompt and its reply, as reported.
    reported: u64,
    /// The tokens that were lost since it last read files again.
    lost: u64,
    /// The calls that read a file, with their results. The one that was read longest ago is first.
    files: VecDeque<(Value, String)>,
    /// Whether it has changed what its reasoning is bound to.
    has_changed: bool,
    played: Played,
}

impl<'a> Agent<'a> {
    pub fn play(script: &'a Script, habits: Habits, lane: &'a Lane) -> anyhow::Result<Played> {
        let mut agent = Self {
            script,
            habits,
            lane,
            opening: script.opening.clone(),
            head: String::new(),
            history: History::of(String::new()),
            reported: 0,
            lost: 0,
            files: VecDeque::new(),
            has_changed: false,
            played: Played::default(),
        };
        agent.write_head();
        for (at, step) in script.steps.iter().enumerate() {
            agent.step(at, step).with_context(|| format!("in step {at} of conversation {}", script.number))?;
            lane.pause(script.steps.get(at + 1).map(|next| next.pause), lifetime(script.has_long_cache))?;
            agent.played.dollars.push(lane.provider.take_dollars());
        }
        Ok(agent.played)
    }

    fn step(&mut self, at: usize, step: &Step) -> anyhow::Result<()> {
        let mut circumstances = step.circumstances;
        if self.lane.pings && step.pause > lifetime(self.script.has_long_cache) && circumstances.is_prefix_shared {
            self.share_prefix(at)?;
        }
        match step.starts_with {
            Some(tokens) => self.start(at, tokens),
            None => self.history.push("user", step.input.clone()),
        }
        step.change.into_iter().for_each(|change| self.change(change, at));

        let (added, after) = (tokens(step.input.iter().map(size).sum()), self.script.first_tokens.min(LARGEST_OPENING));
        let has_room = |limit: &u64| after + KEPT_TOKENS + REREAD_STEPS * REREAD_STEP_TOKENS + LEAST_ROOM <= *limit;
        let is_at_limit = self.habits.compact_at.filter(has_room).is_some_and(|limit| self.reported + added >= limit);
        if let Some(window) = step.window.filter(|window| self.reported >= window.full_at) {
            // What was read again after this one is in the recording.
            self.compact(at, window.left, &mut circumstances)?;
        } else if is_at_limit {
            let files = std::mem::take(&mut self.files);
            self.compact(at, after + KEPT_TOKENS, &mut circumstances)?;
            (self.files, self.lost) = (files, FULL_LOSS);
        }

        // A new result may arrive shortened, which is no loss of history.
        let mut expected = if step.is_persons && self.reported > 0 { added } else { 0 };
        let steps = (REREAD_STEPS * std::mem::take(&mut self.lost)).div_ceil(FULL_LOSS).min(REREAD_STEPS);
        let mut read = Vec::new();
        for part in 0..steps {
            let (blocks, results) = self.read_again(&format!("{at}x{part}"), &mut read);
            let turn = Turn { circumstances, reply: Reply { reasoning: 0, blocks } };
            self.take_turn(at, turn, std::mem::take(&mut expected))?;
            self.history.push("user", results);
            self.go_on(&mut circumstances)?;
        }
        self.files.extend(read);
        self.take_turn(at, Turn { circumstances, reply: step.reply.clone() }, expected)?;
        self.files.extend(step.files.iter().cloned());
        Ok(())
    }

    /// Sends the history and adds the reply to it. The prompt should have grown by `added` tokens at least.
    fn take_turn(&mut self, at: usize, turn: Turn, added: u64) -> anyhow::Result<()> {
        let events = self.send(if self.script.is_subagent { "subagent" } else { "main" }, turn)?;
        let usage = &events.first().context("a reply is empty")?["message"]["usage"];
        let count = |name| usage[name].as_u64().unwrap_or(0);
        let prompt = ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"].map(count).iter().sum();
        let lost = (self.reported + added).saturating_sub(prompt);
        if self.reported > 0 && lost >= LEAST_LOSS {
            self.lost += lost;
            self.played.losses.push((at, lost));
        }
        self.reported = prompt + count("output_tokens");
        self.history.push("assistant", events.iter().filter_map(|it| it.get("content_block")).cloned().collect());
        Ok(())
    }

    /// Lets the time of an added step pass. Only the first request of a step meets a lost cache.
    fn go_on(&self, circumstances: &mut Circumstances) -> std::io::Result<()> {
        circumstances.is_lost = false;
        self.lane.clock.set(self.lane.clock.now() + STEP_SECONDS)
    }

    fn compact(&mut self, at: usize, left: u64, circumstances: &mut Circumstances) -> anyhow::Result<()> {
        let request = "Your task is to create a detailed summary of the conversation.";
        self.history.push("user", vec![text(request.to_owned())]);
        let reply = Reply { reasoning: 0, blocks: vec![text(filler("Summary:", bytes(SUMMARY_TOKENS)))] };
        self.send("compaction", Turn { circumstances: *circumstances, reply })?;
        self.played.compactions += 1;
        self.start(at, left);
        Ok(self.go_on(circumstances)?)
    }

    /// The calls and results of one step of reading again. Where it has read too few files, it reads others.
    fn read_again(&mut self, name: &str, read: &mut Vec<(Value, String)>) -> (Vec<Value>, Vec<Value>) {
        let (mut calls, mut results, mut left) = (Vec::new(), Vec::new(), bytes(REREAD_STEP_TOKENS));
        while left > 0 {
            let id = format!("toolu_{}_again_{name}_{}", self.script.number, calls.len());
            let other = || (json!({"file_path": format!("src/{id}.rs")}), lines(&id, left));
            let (input, whole) = self.files.pop_front().unwrap_or_else(other);
            let content = &whole[..whole.ceil_char_boundary(left as usize)];
            calls.push(json!({"type": "tool_use", "id": id, "name": "Read", "input": input}));
            results.push(json!({"type": "tool_result", "tool_use_id": id, "content": content}));
            left -= size(&results[results.len() - 1]);
            read.push((input, whole));
        }
        (calls, results)
    }

    fn change(&mut self, change: Change, at: usize) {
        let words = format!("This has changed at step {at}.");
        let mut extend = |part: &str, field: &str| {
            let mut items = self.opening[part].as_array_mut().into_iter().flatten();
            if let Some(Value::String(old)) = items.next_back().map(|item| &mut item[field]) {
                old.push_str(&words);
            }
        };
        match change {
            Change::System => extend("system", "text"),
            Change::Tools => extend("tools", "description"),
            Change::Messages => self.history.remind_at_start(&words),
        }
        self.has_changed = true;
        self.write_head();
    }

    /// One short request of the other conversation that has kept the prefix cached. Only the credit for pings
    /// depends on the proxy's seeing it.
    fn share_prefix(&self, at: usize) -> anyhow::Result<()> {
        let history = History::of(format!("Errand {at} beside task {}.", self.script.number));
        let circumstances = Circumstances { is_lost: false, is_prefix_shared: true };
        let turn = Turn { circumstances, reply: Reply { reasoning: 0, blocks: vec![text("Done.".into())] } };
        self.post(&history, ERRAND, "subagent", turn).map(drop)
    }

    fn marker(&self) -> Option<Value> {
        let long = json!({"type": "ephemeral", "ttl": "1h"});
        self.habits.sets_markers.then(|| if self.script.has_long_cache { long } else { json!({"type": "ephemeral"}) })
    }

    fn write_head(&mut self) {
        let (tools, mut system) = (&self.opening["tools"], self.opening["system"].clone());
        for block in system.as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut) {
            let marker = block.shift_remove("cache_control").and(self.marker());
            block.extend(marker.map(|marker| ("cache_control".to_owned(), marker)));
        }
        let settings = r#""max_tokens":32000,"stream":true,"thinking":{"type":"adaptive"}"#;
        self.head = format!(r#"{{"model":"{MODEL}",{settings},"tools":{tools},"system":{system},"messages":["#);
    }

    /// Begins a history whose first request has that many tokens. It keeps the opening's system messages, which list
    /// the skills.
    fn start(&mut self, at: usize, tokens: u64) {
        let captured = self.opening["messages"].as_array().into_iter().flatten();
        let system = captured.filter(|message| message["role"] == "system").map(|message| &message["content"]);
        let system: Vec<_> = system.filter_map(|content| content.as_str().or(content[0]["text"].as_str())).collect();
        let label = match at {
            0 => format!("Task {}:", self.script.number),
            _ => format!("This session is being continued from a previous conversation, at step {at}:"),
        };
        self.history = History::of(filler(&label, bytes(tokens) - (self.head.len() + system.concat().len()) as i64));
        system.into_iter().for_each(|words| self.history.push("system", vec![text(words.to_owned())]));
        (self.reported, self.lost, self.files) = (0, 0, VecDeque::new());
    }

    /// Returns the reply's events. When its reasoning is refused, Claude Code drops all of it and tries again.
    fn send(&mut self, class: &str, turn: Turn) -> anyhow::Result<Vec<Value>> {
        let (session, has_changed) = (self.script.number.to_string(), std::mem::take(&mut self.has_changed));
        let mut response = self.post(&self.history, &session, class, turn.clone())?;
        if response.status() == 400 && response.text().contains(MISMATCH) {
            self.played.refusals += usize::from(!has_changed);
            self.history.drop_reasoning();
            self.reported = 0;
            response = self.post(&self.history, &session, class, turn)?;
        }
        ensure!(response.status() == 200, "a request was refused: {}", response.text());
        let events = response.text().lines().filter_map(|line| line.strip_prefix("data: "));
        Ok(events.map(serde_json::from_str).collect::<Result<_, _>>()?)
    }

    fn post(&self, history: &History, session: &str, class: &str, turn: Turn) -> anyhow::Result<Message> {
        let request = Message::post("/v1/messages", history.after(&self.head, self.marker()))
            .with("user-agent", "claude-cli/2.1.0")
            .with("anthropic-version", "2023-06-01")
            .with("x-api-key", "sk-ant-api03-benchmark")
            .with("x-claude-code-request-class", class)
            .with(SESSION_HEADER, session);
        self.lane.provider.expect(session, turn);
        let mut wire = Wire::new(TcpStream::connect(self.lane.address())?);
        wire.send(&request);
        wire.read().context("a request got no response")
    }
}
