//! Plays a script as Claude Code would send it.

use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use crate::http::{Message, Wire};
use crate::provider::{BYTES_PER_TOKEN, Circumstances, MODELS, Provider, SESSION_HEADER, Turn, lifetime};
use crate::script::{Input, Script, bytes, filler, size, text};

/// What `trommel report` assumes of a compaction: the summary's tokens, how much larger than the first prompt the next
/// one is, the largest first prompt that holds no history, and the least room that makes it worth doing.
const SUMMARY_TOKENS: u64 = 5_000;
const KEPT_TOKENS: u64 = 11_000;
const LARGEST_OPENING: u64 = 60_000;
const LEAST_ROOM: u64 = 20_000;
/// What the agent then reads again, and in how many steps.
const REREAD_TOKENS: u64 = 12_000;
const REREAD_STEPS: u64 = 3;
/// Nothing happens to a cache in a pause shorter than this share of its lifetime, so that is not waited out.
const IDLE_SHARE: f64 = 0.5;
/// A longer wait ends once the cache has been unused for its lifetime and this long.
const LAPSE_MARGIN: Duration = Duration::from_secs(1);

/// How many agents are not waiting, or are about to start.
pub static WORKING: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy)]
pub struct Habits {
    pub sets_markers: bool,
    pub compact_at: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct Agent<'a> {
    pub number: usize,
    pub script: &'a Script,
    pub habits: Habits,
    pub provider: &'a Provider,
    pub proxy: Option<SocketAddr>,
    /// Only pings depend on the proxy's clock, so without them no pause is waited out.
    pub waits: bool,
}

/// Messages are kept as they are sent, but for the last, which gets the cache marker.
struct History {
    earlier: String,
    last: Value,
}

impl History {
    fn of(words: String) -> Self {
        Self { earlier: String::new(), last: json!({"role": "user", "content": [text(words)]}) }
    }

    fn push(&mut self, role: &str, content: Vec<Value>) {
        self.earlier += &format!("{},", self.last);
        self.last = json!({"role": role, "content": content});
    }
}

impl Agent<'_> {
    pub fn play(&self) -> anyhow::Result<()> {
        let (head, steps) = (self.head(), &self.script.steps);
        let after = self.script.first_tokens.min(LARGEST_OPENING) + KEPT_TOKENS;
        let limit = self.habits.compact_at.filter(|limit| after + REREAD_TOKENS + LEAST_ROOM <= *limit);
        let (mut history, mut tokens) = (History::of(String::new()), 0);
        let tokens_of = |blocks: &[Value]| (blocks.iter().map(size).sum::<i64>() as f64 / BYTES_PER_TOKEN) as u64;
        for (at, step) in steps.iter().enumerate() {
            let mut circumstances = step.circumstances;
            let has_lapsed = at > 0 && step.seconds - steps[at - 1].seconds > lifetime(self.script.has_long_cache);
            if has_lapsed && circumstances.is_prefix_shared {
                self.share_prefix(&head, at)?;
            }
            match &step.input {
                Input::Start(size) => history = self.start(&head, at, *size),
                Input::Blocks(blocks) if limit.is_some_and(|limit| tokens + tokens_of(blocks) >= limit) => {
                    let request = text("Your task is to create a detailed summary of the conversation.".to_owned());
                    history.push("user", blocks.iter().cloned().chain([request]).collect());
                    let reply = vec![text(filler("Summary:", bytes(SUMMARY_TOKENS)))];
                    self.send(&head, &history, "compaction", Turn { seconds: step.seconds, circumstances, reply })?;
                    (history, circumstances) =
                        (self.start(&head, at, after), Circumstances { is_lost: false, ..circumstances });
                    self.read_again(&head, &mut history, at, circumstances)?;
                }
                Input::Blocks(blocks) => history.push("user", blocks.clone()),
            }
            let (turn, sent) =
                (Turn { seconds: step.seconds, circumstances, reply: step.reply.clone() }, Instant::now());
            tokens = self.take_turn(&head, &mut history, turn)? + tokens_of(&step.reply);
            self.wait(sent, steps.get(at + 1).map_or(f64::INFINITY, |next| next.seconds - step.seconds));
        }
        self.provider.accounts[self.number].lock().reader = Default::default();
        Ok(())
    }

    /// Sends the history and adds the reply to it. Returns the prompt's tokens.
    fn take_turn(&self, head: &str, history: &mut History, turn: Turn) -> anyhow::Result<u64> {
        let reply = turn.reply.clone();
        self.send(head, history, if self.script.is_subagent { "subagent" } else { "main" }, turn)?;
        let (prompt, signature) = self.provider.accounts[self.number].lock().answered;
        let thinking = json!({"type": "thinking", "thinking": "", "signature": signature.to_string()});
        history.push("assistant", std::iter::once(thinking).chain(reply).collect());
        Ok(prompt)
    }

    /// The steps in which the agent gets back what a summary left out.
    fn read_again(
        &self,
        head: &str,
        history: &mut History,
        at: usize,
        circumstances: Circumstances,
    ) -> anyhow::Result<()> {
        for part in 0..REREAD_STEPS {
            let (id, path) = (format!("toolu_{}_{at}_again_{part}", self.number), format!("src/part_{at}_{part}.rs"));
            let reply = vec![json!({"type": "tool_use", "id": id, "name": "Read", "input": {"file_path": path}})];
            self.take_turn(head, history, Turn { seconds: self.script.steps[at].seconds, circumstances, reply })?;
            let content = filler(&path, bytes(REREAD_TOKENS / REREAD_STEPS));
            history.push("user", vec![json!({"type": "tool_result", "tool_use_id": id, "content": content})]);
        }
        Ok(())
    }

    /// One short request of the other conversation that has kept the prefix cached, so that the proxy sees it too.
    fn share_prefix(&self, head: &str, step: usize) -> anyhow::Result<()> {
        let other = Self { number: self.number + self.provider.accounts.len() / 2, ..*self };
        let history = History::of(format!("Errand {step} beside task {}.", self.number));
        let circumstances = Circumstances { is_lost: false, is_prefix_shared: true };
        other.send(head, &history, "subagent", Turn { seconds: 0.0, circumstances, reply: vec![text("Done.".into())] })
    }

    fn marker(&self) -> Option<Value> {
        let long = json!({"type": "ephemeral", "ttl": "1h"});
        self.habits.sets_markers.then(|| if self.script.has_long_cache { long } else { json!({"type": "ephemeral"}) })
    }

    /// A request's body, up to its messages.
    fn head(&self) -> String {
        let Value::Array(mut system) = self.script.opening["system"].clone() else { unreachable!("it was checked") };
        for block in system.iter_mut().filter_map(Value::as_object_mut) {
            let marker = block.shift_remove("cache_control").and(self.marker());
            block.extend(marker.map(|marker| ("cache_control".to_owned(), marker)));
        }
        let (tools, system) = (&self.script.opening["tools"], Value::from(system));
        let model = MODELS[usize::from(self.script.has_long_cache)];
        let settings = r#""max_tokens":32000,"stream":true,"thinking":{"type":"adaptive"}"#;
        format!(r#"{{"model":"{model}",{settings},"tools":{tools},"system":{system},"messages":["#)
    }

    /// A history whose first request has that many tokens. It keeps the opening's system messages, which list the skills.
    fn start(&self, head: &str, step: usize, tokens: u64) -> History {
        let captured = self.script.opening["messages"].as_array().into_iter().flatten();
        let system = captured.filter(|message| message["role"] == "system").map(|message| &message["content"]);
        let system: Vec<_> = system.filter_map(|content| content.as_str().or(content[0]["text"].as_str())).collect();
        let label = match step {
            0 => format!("Task {}:", self.number),
            _ => format!("This session is being continued from a previous conversation, at step {step}:"),
        };
        let words = filler(&label, bytes(tokens) - (head.len() + system.concat().len()) as i64);
        let mut history = History::of(words);
        system.into_iter().for_each(|words| history.push("system", vec![text(words.to_owned())]));
        history
    }

    fn send(&self, head: &str, history: &History, class: &str, turn: Turn) -> anyhow::Result<()> {
        let mut last = history.last.clone();
        if let Some((marker, block)) = self.marker().zip(last["content"].as_array_mut().and_then(|it| it.last_mut())) {
            block["cache_control"] = marker;
        }
        let request = Message::post("/v1/messages", format!("{head}{}{last}]}}", history.earlier))
            .with("user-agent", "claude-cli/2.1.0")
            .with("anthropic-version", "2023-06-01")
            .with("x-api-key", "sk-ant-api03-benchmark")
            .with("x-claude-code-request-class", class)
            .with(SESSION_HEADER, self.number);
        self.provider.accounts[self.number].lock().turn = turn;
        let mut wire = Wire::new(TcpStream::connect(self.proxy.unwrap_or(self.provider.address))?);
        wire.send(&request);
        let response = wire.read().context("a request got no response")?;
        ensure!(response.status() == 200, "a request was refused: {}", response.text());
        Ok(())
    }

    /// Lets the proxy see a pause. The provider needs none, and neither needs more once the cache has lapsed.
    fn wait(&self, since: Instant, seconds: f64) {
        let (lifetimes, lifetime) = (seconds / lifetime(self.script.has_long_cache), self.provider.lifetime);
        if !self.waits || lifetimes < IDLE_SHARE {
            return;
        }
        let lapse = lifetime + LAPSE_MARGIN;
        let is_alive =
            || self.provider.accounts[self.number].lock().last.is_some_and(|(last, _)| last.elapsed() < lapse);
        WORKING.fetch_sub(1, SeqCst);
        while since.elapsed().div_duration_f64(lifetime) < lifetimes && is_alive() {
            std::thread::sleep(Duration::from_millis(40));
        }
        WORKING.fetch_add(1, SeqCst);
    }
}
