//! A stand-in for Anthropic's Messages API, which bills by its published rules.

use std::collections::HashMap;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use parking_lot::{Condvar, Mutex};
use serde_json::{Value, json};

use crate::clock::Clock;
use crate::http::{Message, Wire};
use crate::prompt::{Block, Prompt, Reader};
use crate::seal::Seal;

pub const MODEL: &str = "claude-opus-5-6";
/// The session of requests that stand for other conversations. They are on no bill, and have a cache of their own.
pub const ERRAND: &str = "errand";
pub const SESSION_HEADER: &str = "x-claude-code-session-id";
pub const BYTES_PER_TOKEN: f64 = 3.6;
/// Dollars for a million tokens, in the order of [`Tokens`].
const PRICES: [f64; 5] = [4.0, 5.0, 8.0, 0.2, 20.0];
const LOOKBACK: usize = 20;
const MOST_BREAKPOINTS: usize = 4;
const LEAST_CACHED_TOKENS: f64 = 512.0;

/// In seconds.
pub fn lifetime(is_long: bool) -> u64 {
    if is_long { 3600 } else { 300 }
}

#[derive(Clone, Copy, Default)]
pub struct Tokens {
    pub new: u64,
    pub written: u64,
    pub long_written: u64,
    pub read: u64,
    pub output: u64,
}

impl Tokens {
    pub fn input(&self) -> u64 {
        self.new + self.written + self.long_written + self.read
    }

    pub fn dollars(&self) -> f64 {
        let counts = [self.new, self.written, self.long_written, self.read, self.output];
        counts.iter().zip(PRICES).map(|(count, price)| *count as f64 * price).sum::<f64>() / 1e6
    }
}

/// What befalls a request's cache from outside its conversation.
#[derive(Clone, Copy, Default)]
pub struct Circumstances {
    pub is_lost: bool,
    /// Whether other conversations have kept the tools and the system text cached.
    pub is_prefix_shared: bool,
}

#[derive(Clone, Default)]
pub struct Reply {
    /// In tokens.
    pub reasoning: u64,
    pub blocks: Vec<Value>,
}

/// What the agent's next request will meet.
#[derive(Clone, Default)]
pub struct Turn {
    pub circumstances: Circumstances,
    pub reply: Reply,
}

#[derive(Default)]
struct Account {
    turn: Turn,
    dollars: f64,
    pings: u64,
    /// Each entry's last use and its lifetime.
    cache: HashMap<u64, (u64, u64)>,
    reader: Reader,
}

/// It serves one conversation at a time.
#[derive(Clone)]
pub struct Provider {
    pub address: SocketAddr,
    clock: Arc<Clock>,
    own: Arc<Mutex<Account>>,
    errands: Arc<Mutex<Account>>,
    answered: Arc<Condvar>,
}

impl Provider {
    pub fn start(clock: Arc<Clock>) -> std::io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let (own, errands, answered) = Default::default();
        let provider = Self { address: listener.local_addr()?, clock, own, errands, answered };
        let connections = std::iter::repeat(provider.clone());
        std::thread::spawn(move || {
            for (stream, provider) in listener.incoming().flatten().zip(connections) {
                std::thread::spawn(move || provider.serve(Wire::new(stream)));
            }
        });
        Ok(provider)
    }

    pub fn expect(&self, session: &str, turn: Turn) {
        self.account(session).lock().turn = turn;
    }

    /// What has been billed since the last call.
    pub fn take_dollars(&self) -> f64 {
        std::mem::take(&mut self.own.lock().dollars)
    }

    pub fn pings(&self) -> u64 {
        self.own.lock().pings
    }

    /// Whether a further ping comes in time, after that many were `sent`.
    pub fn awaits_ping(&self, sent: u64, patience: Duration) -> bool {
        !self.answered.wait_while_for(&mut self.own.lock(), |account| account.pings == sent, patience).timed_out()
    }

    fn account(&self, session: &str) -> &Mutex<Account> {
        if session == ERRAND { &self.errands } else { &self.own }
    }

    fn serve(&self, mut wire: Wire) {
        while let Some(request) = wire.read() {
            let account = self.account(request.header(SESSION_HEADER).unwrap_or_default());
            let response = account.lock().answer(&request.body, self.clock.now()).unwrap_or_else(|problem| {
                let error = json!({"type": "invalid_request_error", "message": problem.to_string()});
                let body = json!({"type": "error", "error": error}).to_string();
                Message::response(400).with("content-type", "application/json").with_body(body)
            });
            wire.send(&response);
            self.answered.notify_all();
        }
    }
}

impl Account {
    fn answer(&mut self, body: &[u8], now: u64) -> anyhow::Result<Message> {
        let Prompt { blocks: prompt, past, settings } = self.reader.read(str::from_utf8(body)?)?;
        let (is_ping, is_stream) = (settings["max_tokens"] == 0, settings["stream"] == true);
        let breakpoints: Vec<_> = (0..prompt.len()).filter_map(|at| Some((at, prompt[at].breakpoint?))).collect();
        ensure!(
            breakpoints.len() <= MOST_BREAKPOINTS && breakpoints.is_sorted_by_key(|(_, is_long)| !is_long),
            "At most 4 breakpoints are allowed, the long-lived ones first"
        );
        ensure!(!(is_ping && is_stream), "max_tokens cannot be 0 in a stream");

        let Turn { circumstances, reply: Reply { reasoning, mut blocks } } =
            if is_ping { Turn::default() } else { self.turn.clone() };
        let written = blocks.iter().map(|block| block.to_string().len() as f64 / BYTES_PER_TOKEN).sum::<f64>() as u64;
        if reasoning > 0 {
            let signature = Seal { past, tokens: reasoning }.signature();
            blocks.insert(0, json!({"type": "thinking", "thinking": "", "signature": signature}));
        }
        let tokens =
            Tokens { output: reasoning + written, ..self.use_cache(&prompt, &breakpoints, now, circumstances) };
        self.dollars += tokens.dollars();
        self.pings += u64::from(is_ping);
        Ok(response(tokens, &blocks, is_stream))
    }

    fn use_cache(
        &mut self,
        prompt: &[Block],
        breakpoints: &[(usize, bool)],
        now: u64,
        outside: Circumstances,
    ) -> Tokens {
        self.cache.retain(|_, (used, lifetime)| !outside.is_lost && now <= *used + *lifetime);
        let is_cached = |at: &usize| {
            let Block { hash, is_prefix, breakpoint, .. } = prompt[*at];
            self.cache.contains_key(&hash) || (outside.is_prefix_shared && is_prefix && breakpoint.is_some())
        };
        let look_back = |&(end, _): &(usize, bool)| {
            (0..=end).rev().take_while(|at| prompt[end].position - prompt[*at].position < LOOKBACK).find(is_cached)
        };
        let hit = breakpoints.iter().filter_map(look_back).max().map(|at| &prompt[at]);
        if let Some((used, _)) = hit.and_then(|hit| self.cache.get_mut(&hit.hash)) {
            *used = now;
        }
        let mut tokens = Tokens { read: hit.map_or(0, |hit| hit.tokens as u64), ..Tokens::default() };
        for &(at, is_long) in breakpoints.iter().filter(|(at, _)| prompt[*at].tokens >= LEAST_CACHED_TOKENS) {
            let further = (prompt[at].tokens as u64).saturating_sub(tokens.input());
            *(if is_long { &mut tokens.long_written } else { &mut tokens.written }) += further;
            self.cache.insert(prompt[at].hash, (now, lifetime(is_long)));
        }
        Tokens { new: prompt.last().map_or(0, |last| last.tokens as u64) - tokens.input(), ..tokens }
    }
}

fn response(tokens: Tokens, reply: &[Value], is_stream: bool) -> Message {
    let usage = json!({
        "input_tokens": tokens.new, "output_tokens": tokens.output, "cache_read_input_tokens": tokens.read,
        "cache_creation_input_tokens": tokens.written + tokens.long_written,
        "cache_creation": {"ephemeral_5m_input_tokens": tokens.written, "ephemeral_1h_input_tokens": tokens.long_written},
    });
    let stop = match reply.last() {
        None => "max_tokens",
        Some(block) if block["type"] == "tool_use" => "tool_use",
        Some(_) => "end_turn",
    };
    let message = |content: &[Value], stop: Option<&str>| json!({"type": "message", "role": "assistant", "model": MODEL, "content": content, "stop_reason": stop, "usage": usage});
    if !is_stream {
        let body = message(reply, Some(stop)).to_string();
        return Message::response(200).with("content-type", "application/json").with_body(body);
    }
    let mut events = vec![json!({"type": "message_start", "message": message(&[], None)})];
    for (index, block) in reply.iter().enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    events.push(
        json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": tokens.output}}),
    );
    events.push(json!({"type": "message_stop"}));
    let event = |event: &Value| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap_or_default());
    Message::response(200)
        .with("content-type", "text/event-stream")
        .with_body(events.iter().map(event).collect::<String>())
}
