//! Messages of agents that log them in a form of their own, as Chat Completions has them.

use serde_json::{Value, json};

use super::Log;
use crate::wire::Format;

/// A message of the model's, as its parts come in.
#[derive(Default)]
pub struct Turn {
    pub text: String,
    pub reasoning: String,
    calls: Vec<Value>,
}

impl Turn {
    pub fn call(&mut self, id: &Value, name: &Value, arguments: &Value) {
        self.calls.push(json!({"id": id, "function": {"name": name, "arguments": text_of(arguments)}}));
    }
}

fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl Log {
    pub fn say_text(&mut self, role: &str, text: &str) {
        self.say(Format::Chat, json!({"role": role, "content": text}), false);
    }

    pub fn say_turn(&mut self, Turn { text, reasoning, calls }: Turn) {
        let message =
            json!({"role": "assistant", "content": text, "reasoning_content": reasoning, "tool_calls": calls});
        self.say(Format::Chat, message, true);
    }

    pub fn say_result(&mut self, call: &Value, output: &Value) {
        self.say(Format::Chat, json!({"role": "tool", "tool_call_id": call, "content": text_of(output)}), false);
    }
}
