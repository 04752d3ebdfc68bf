//! A stand-in for Anthropic's Messages API, which bills by its published rules.
//!
//! Each conversation has a cache and a clock of its own. The agent sets that clock to the recorded time, so a slow
//! machine lets no cache lapse.

use std::collections::HashMap;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::http::{Message, Wire};
use crate::prompt::{Block, Reader};

/// One model under two names, for conversations with the short cache and with the long one. Their clocks differ.
pub const MODELS: [&str; 2] = ["claude-opus-5-6", "claude-opus-5-6-slow"];
pub const SESSION_HEADER: &str = "x-claude-code-session-id";
pub const BYTES_PER_TOKEN: f64 = 3.6;
/// Dollars for a million tokens, under the names that `models.toml` has for them.
pub const PRICES: [(&str, f64); 5] =
    [("input", 4.0), ("write", 5.0), ("long_write", 8.0), ("cached", 0.2), ("output", 20.0)];
pub const LOOKBACK: usize = 20;
const MOST_BREAKPOINTS: usize = 4;
const LEAST_CACHED_TOKENS: f64 = 512.0;

/// In seconds.
pub fn lifetime(is_long: bool) -> f64 {
    if is_long { 3600.0 } else { 300.0 }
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
        counts.iter().zip(PRICES).map(|(count, (_, price))| *count as f64 * price).sum::<f64>() / 1e6
    }
}

/// What befalls a request's cache from outside its conversation.
#[derive(Clone, Copy, Default)]
pub struct Circumstances {
    pub is_lost: bool,
    /// Whether other conversations have kept the tools and the system text cached.
    pub is_prefix_shared: bool,
}

/// What the agent's next request will meet.
#[derive(Default)]
pub struct Turn {
    pub seconds: f64,
    pub circumstances: Circumstances,
    pub reply: Vec<Value>,
}

#[derive(Clone, Copy, Default)]
pub struct Bill {
    pub dollars: f64,
    pub pings: u32,
    /// Those that came after the cache's end by the machine's clock. They count as in time.
    pub late_pings: u32,
    pub refusals: u32,
}

#[derive(Default)]
pub struct Account {
    pub turn: Turn,
    pub bill: Bill,
    /// When the last request came, by the machine's clock and by the conversation's.
    pub last: Option<(Instant, f64)>,
    /// The last prompt's tokens, and the signature of the reasoning in its reply.
    pub answered: (u64, u64),
    /// Each entry's last use and its lifetime.
    cache: HashMap<u64, (f64, f64)>,
    pub reader: Reader,
}

#[derive(Clone)]
pub struct Provider {
    pub address: SocketAddr,
    /// How long a conversation's cache lasts by the machine's clock, whichever lifetime it has.
    pub lifetime: Duration,
    /// One for each conversation, and then one for those that share its prefix.
    pub accounts: Arc<[Mutex<Account>]>,
}

impl Provider {
    pub fn start(conversations: usize, lifetime: Duration) -> std::io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let accounts = (0..2 * conversations).map(|_| Mutex::default());
        let provider = Self { address: listener.local_addr()?, lifetime, accounts: accounts.collect() };
        let connections = std::iter::repeat(provider.clone());
        std::thread::spawn(move || {
            for (stream, provider) in listener.incoming().flatten().zip(connections) {
                std::thread::spawn(move || provider.serve(Wire::new(stream)));
            }
        });
        Ok(provider)
    }

    fn serve(&self, mut wire: Wire) {
        while let Some(request) = wire.read() {
            let number = request.header(SESSION_HEADER).and_then(|id| id.parse::<usize>().ok());
            let mut account = self.accounts[number.expect("a request names its conversation")].lock();
            let response = account.answer(&request.body, self.lifetime).unwrap_or_else(|problem| {
                account.bill.refusals += 1;
                let error = json!({"type": "error", "error": {"type": "invalid_request_error", "message": problem.to_string()}});
                Message::response(400).with("content-type", "application/json").with_body(error.to_string())
            });
            wire.send(&response);
        }
    }
}

impl Account {
    fn answer(&mut self, body: &[u8], real_lifetime: Duration) -> anyhow::Result<Message> {
        let arrival = Instant::now();
        let (prompt, settings) = self.reader.read(str::from_utf8(body)?)?;
        let (is_ping, is_stream) = (settings["max_tokens"] == 0, settings["stream"] == true);
        let breakpoints: Vec<_> = (0..prompt.len()).filter_map(|at| Some((at, prompt[at].breakpoint?))).collect();
        ensure!(
            breakpoints.len() <= MOST_BREAKPOINTS && breakpoints.is_sorted_by_key(|(_, is_long)| !is_long),
            "At most 4 breakpoints are allowed, the long-lived ones first"
        );
        ensure!(
            prompt.windows(2).all(|pair| pair[1].signature.is_none_or(|signature| signature == pair[0].hash)),
            "The block is bound to a different conversation"
        );
        ensure!(!(is_ping && is_stream), "max_tokens cannot be 0 in a stream");

        let (now, circumstances, reply) = match self.last.filter(|_| is_ping) {
            Some((last, then)) => {
                let own = lifetime(breakpoints.last().is_some_and(|(_, is_long)| *is_long));
                let (pause, longest) = ((arrival - last).div_duration_f64(real_lifetime) * own, own - 1.0);
                self.bill.pings += 1;
                self.bill.late_pings += u32::from(pause > longest);
                (then + pause.min(longest), Circumstances::default(), Vec::new())
            }
            None => (self.turn.seconds, self.turn.circumstances, self.turn.reply.clone()),
        };
        let output = reply.iter().map(|block| block.to_string().len() as f64 / BYTES_PER_TOKEN).sum::<f64>() as u64;
        let tokens = Tokens { output, ..self.use_cache(&prompt, &breakpoints, now, circumstances) };
        self.bill.dollars += tokens.dollars();
        self.last = Some((arrival, now));
        if !is_ping {
            self.answered = (tokens.input(), prompt.last().map_or(0, |block| block.hash));
        }
        Ok(response(tokens, &reply, is_stream))
    }

    fn use_cache(
        &mut self,
        prompt: &[Block],
        breakpoints: &[(usize, bool)],
        now: f64,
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
    let message = |content: &[Value], stop: Option<&str>| json!({"type": "message", "role": "assistant", "model": MODELS[0], "content": content, "stop_reason": stop, "usage": usage});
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
