//! A provider's bill for Chat Completions, by a prefix cache that matches whole messages, with a real tokenizer.

use std::collections::hash_map::{Entry, HashMap};

use serde_json::{Value, json};
use trommel_actors::ledger::count_tokens;

use super::{Message, Proxy};

pub struct PrefixCache {
    /// Dollars for a million new, cached and output tokens.
    prices: [f64; 3],
    /// With their tokens.
    prefixes: HashMap<String, usize>,
    pub bill: f64,
}

fn tokens(value: &Value) -> usize {
    match value {
        Value::String(text) => count_tokens(text),
        Value::Array(items) => items.iter().map(tokens).sum(),
        Value::Object(members) => members.values().map(|member| 1 + tokens(member)).sum(),
        _ => 1,
    }
}

impl PrefixCache {
    pub fn new(prices: [f64; 3]) -> Self {
        Self { prices, prefixes: HashMap::new(), bill: 0.0 }
    }

    /// Answers a request that comes through the proxy, and returns it as it arrived.
    pub fn serve(&mut self, proxy: &Proxy, request: &Message) -> Message {
        let handed = proxy.upstream.hand_over();
        let mut client = proxy.open(request);
        let (mut upstream, received) = (handed(), proxy.upstream.take_one());
        upstream.send(&self.answer(&received.json()).with("connection", "close"));
        assert_eq!(client.read().unwrap().status(), 200);
        received
    }

    pub fn answer(&mut self, request: &Value) -> Message {
        let (mut prefix, mut input, mut cached) = (String::new(), 0, 0);
        for part in [&request["tools"]].into_iter().chain(request["messages"].as_array().unwrap()) {
            prefix += &part.to_string();
            match self.prefixes.entry(prefix.clone()) {
                Entry::Occupied(known) => (input, cached) = (*known.get(), *known.get()),
                Entry::Vacant(new) => input = *new.insert(input + tokens(part)),
            }
        }
        let output = 40;
        self.bill += [input - cached, cached, output]
            .iter()
            .zip(self.prices)
            .map(|(tokens, price)| *tokens as f64 * price / 1e6)
            .sum::<f64>();
        let usage = json!({"prompt_tokens": input, "completion_tokens": output, "prompt_tokens_details": {"cached_tokens": cached}});
        Message::response(200).with("content-type", "application/json").with_body(json!({"usage": usage}).to_string())
    }
}
