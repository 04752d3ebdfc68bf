//! A history with reasoning, and a provider's check that each piece of it follows the prompt that it was thought after.

use serde_json::{Value, json};

use super::{Format, Message, Proxy};

pub const IMAGE: &str = "aW1hZ2Vz";

#[derive(Clone)]
pub struct Thinker {
    pub format: Format,
    pub model: &'static str,
    pub system: String,
    pub tools: Vec<&'static str>,
    pub headers: Vec<(&'static str, &'static str)>,
    pub items: Vec<Value>,
    /// The usage that the provider reports, and whatever else its replies have.
    pub reply: Value,
    /// Whether its JSON has white space.
    pub is_pretty: bool,
}

/// A file of about 14 KB that shares no line with another.
pub fn source(name: &str) -> String {
    (0..350).map(|line| format!("let {name}_weight_{line} = weigh({line}, {name});\n")).collect()
}

impl Thinker {
    pub fn new(format: Format, task: &str) -> Self {
        let (system, items) = ("You are a coding agent.".to_owned(), vec![json!({"role": "user", "content": task})]);
        let model = if format == Format::Responses { "gpt-6.2-sol" } else { "claude-sonnet-5-6" };
        let (tools, headers) = (vec!["bash", "read", "write", "skill"], Vec::new());
        Self { format, model, system, tools, headers, items, reply: json!({}), is_pretty: false }
    }

    pub fn request(&self) -> Message {
        let tool = |name: &&str| match self.format {
            Format::Chat => json!({"type": "function", "function": {"name": name}}),
            _ => json!({"name": name}),
        };
        let (model, tools, system) = (self.model, Vec::from_iter(self.tools.iter().map(tool)), &self.system);
        let body = match self.format {
            Format::Chat => {
                let items = [&[json!({"role": "system", "content": system})], &self.items[..]].concat();
                json!({"model": model, "tools": tools, "messages": items})
            }
            Format::Messages => json!({"model": model, "tools": tools, "system": system, "messages": self.items}),
            Format::Responses => json!({"model": model, "tools": tools, "instructions": system, "input": self.items}),
        };
        let text = if self.is_pretty { format!("{body:#}") } else { body.to_string() };
        self.headers
            .iter()
            .fold(Message::post(self.format.path(), text), |request, (name, value)| request.with(name, value))
    }

    /// The history as the provider gets it. It checks every signature.
    #[track_caller]
    pub fn send(&self, proxy: &Proxy) -> Vec<Value> {
        let reply = Message::response(200).with("content-type", "application/json").with_body(self.reply.to_string());
        proxy.upstream.reply(reply);
        let items = history(&proxy.forward(&self.request()));
        for (index, item) in items.iter().enumerate() {
            let seals = [
                &item["encrypted_content"],
                &item["content"][0]["signature"],
                &item["reasoning_details"][0]["signature"],
            ];
            let seal = seals.into_iter().find_map(Value::as_str).filter(|_| !self.model.contains("deepseek"));
            assert!(
                seal.is_none_or(|seal| seal.starts_with(&sign(&items[..index]))),
                "item {index} is bound to another history"
            );
            assert!(item["content"] != json!([]), "item {index} is empty");
            let is_orphan =
                item["id"].as_str().is_some_and(|id| id.starts_with("fc_") && items[index - 1]["type"] != "reasoning");
            assert!(!is_orphan, "item {index} lacks its reasoning");
        }
        items
    }

    /// Sends the history, and adds the model's turn: a call with its arguments, or else words. Returns what was sent.
    #[track_caller]
    fn turn(&mut self, proxy: &Proxy, call: Option<(&str, Value)>) -> Vec<Value> {
        let (sent, id) = (self.send(proxy), format!("call_{}", self.items.len()));
        let seal = format!("{}{}", sign(&sent), "s".repeat(2000));
        let words = format!("That is done, at step {}.", self.items.len());
        match self.format {
            Format::Chat => {
                let mut message = json!({"reasoning": "Hm.", "role": "assistant", "content": words, "reasoning_details": [{"signature": seal}]});
                if let Some((name, arguments)) = call {
                    message["tool_calls"] =
                        json!([{"id": id, "function": {"name": name, "arguments": arguments.to_string()}}]);
                }
                self.items.push(message);
            }
            Format::Messages => {
                let call =
                    call.map(|(name, input)| json!({"type": "tool_use", "id": id, "name": name, "input": input}));
                let thinking = json!({"type": "thinking", "thinking": "", "signature": seal});
                self.items.push(json!({"role": "assistant", "content": [thinking, call.unwrap_or(json!({"type": "text", "text": words}))]}));
            }
            Format::Responses => {
                self.items.push(json!({"type": "reasoning", "id": format!("rs_{id}"), "encrypted_content": seal}));
                self.items.push(match call {
                    Some((name, it)) => json!({"id": format!("fc_{id}"), "type": "function_call", "call_id": id, "name": name, "arguments": it.to_string()}),
                    None => json!({"role": "assistant", "content": [{"type": "output_text", "text": words}]}),
                });
            }
        }
        sent
    }

    /// The model calls a tool, whose `output` is a text or a list of parts.
    #[track_caller]
    pub fn call(&mut self, proxy: &Proxy, tool: &str, arguments: Value, output: impl Into<Value>) -> Vec<Value> {
        let (id, output) = (format!("call_{}", self.items.len()), output.into());
        let sent = self.turn(proxy, Some((tool, arguments)));
        self.items.push(match self.format {
            Format::Chat => json!({"role": "tool", "tool_call_id": id, "content": output}),
            Format::Messages => {
                json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": output}]})
            }
            Format::Responses => json!({"type": "function_call_output", "call_id": id, "output": output}),
        });
        sent
    }

    #[track_caller]
    pub fn read(&mut self, proxy: &Proxy, name: &str) -> Vec<Value> {
        self.call(proxy, "read", json!({"file_path": format!("src/{name}.rs")}), source(name))
    }

    #[track_caller]
    pub fn end_turn(&mut self, proxy: &Proxy) -> Vec<Value> {
        self.turn(proxy, None)
    }

    /// The model reads ten files whose names start with `name`, and ends its turn.
    #[track_caller]
    pub fn work(&mut self, proxy: &Proxy, name: &str) -> &mut Self {
        (0..10).for_each(|number| _ = self.read(proxy, &format!("{name}{number}")));
        self.end_turn(proxy);
        self
    }

    pub fn say(&mut self, words: &str) -> &mut Self {
        self.items.push(json!({"role": "user", "content": words}));
        self
    }

    pub fn image(&self) -> Value {
        match self.format {
            Format::Responses => json!({"type": "input_image", "image_url": IMAGE}),
            _ => json!({"type": "image", "source": {"data": IMAGE}}),
        }
    }
}

pub fn history(request: &Message) -> Vec<Value> {
    let body = request.json();
    body.get("input")
        .unwrap_or(&body["messages"])
        .as_array()
        .unwrap()
        .iter()
        .filter(|item| item["role"] != "system")
        .cloned()
        .collect()
}

fn sign(items: &[Value]) -> String {
    blake3::hash(json!(items).to_string().as_bytes()).to_hex().to_string()
}
