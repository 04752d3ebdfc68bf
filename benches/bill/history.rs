//! An agent's messages.

use serde_json::{Value, json};

use crate::script::text;

pub struct History {
    messages: Vec<Value>,
    /// All but the last, as they are sent.
    earlier: String,
}

impl History {
    pub fn of(words: String) -> Self {
        Self { messages: vec![json!({"role": "user", "content": [text(words)]})], earlier: String::new() }
    }

    pub fn push(&mut self, role: &str, content: Vec<Value>) {
        self.earlier.extend(self.messages.last().map(|last| format!("{last},")));
        self.messages.push(json!({"role": role, "content": content}));
    }

    pub fn remind_at_start(&mut self, words: &str) {
        self.edit(0..1, |blocks| blocks.insert(0, text(format!("<system-reminder>{words}</system-reminder>"))));
    }

    pub fn drop_reasoning(&mut self) {
        self.edit(0..self.messages.len(), |blocks| blocks.retain(|block| block["type"] != "thinking"));
    }

    fn edit(&mut self, range: std::ops::Range<usize>, change: impl Fn(&mut Vec<Value>)) {
        self.messages[range].iter_mut().filter_map(|message| message["content"].as_array_mut()).for_each(change);
        self.earlier = self.messages[..self.messages.len() - 1].iter().map(|message| format!("{message},")).collect();
    }

    /// A request's body. The last block gets the cache marker.
    pub fn after(&self, head: &str, marker: Option<Value>) -> String {
        let mut last = self.messages[self.messages.len() - 1].clone();
        if let Some((marker, block)) = marker.zip(last["content"].as_array_mut().and_then(|it| it.last_mut())) {
            block["cache_control"] = marker;
        }
        [head, &self.earlier, &last.to_string(), "]}"].concat()
    }
}
