//! Reads agents' logs as the conversations that they record.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use trommel_core::text::start_of;
use trommel_core::time::Timestamp;

use crate::wire::Format;

/// A history that only ever grew. A compaction starts a new one.
pub struct Recording {
    pub format: Format,
    /// The request's members other than its messages and its model.
    pub frame: Value,
    pub entries: Vec<Entry>,
}

pub struct Entry {
    pub message: Value,
    /// The model that wrote it, which is empty if the log does not say. `None` for anyone else's message.
    pub model: Option<String>,
    pub at: Option<Timestamp>,
    /// Where in the file it starts, counted from 1.
    pub line: usize,
}

/// The recordings in a file's text. `damaged` is told the number of each line that is not JSON.
pub fn read(bytes: &[u8], mut damaged: impl FnMut(usize)) -> Vec<Recording> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let mut log = Log::default();
    match serde_json::from_slice(bytes) {
        Ok(Value::Array(rows)) => rows.into_iter().for_each(|row| log.add(row)),
        Ok(row) => log.add(row),
        Err(_) => {
            for (number, line) in
                (1..).zip(bytes.split(|byte| *byte == b'\n')).filter(|(_, line)| !line.trim_ascii().is_empty())
            {
                log.line = number;
                serde_json::from_slice(line).map_or_else(|_| damaged(number), |row| log.add(row));
            }
        }
    }
    log.ended.extend(log.open.into_values());
    log.ended.retain(|recording| recording.entries.iter().any(|entry| entry.model.is_some()));
    log.ended
}

#[derive(Default)]
struct Log {
    ended: Vec<Recording>,
    /// By agent: a subagent's rows may stand between its parent's.
    open: BTreeMap<String, Recording>,
    agent: String,
    at: Option<Timestamp>,
    line: usize,
    model: String,
    /// The system text and the tools, where a log has them.
    shape: Option<Value>,
}

impl Log {
    fn add(&mut self, mut row: Value) {
        if !row.is_object() {
            return;
        }
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        self.at = text(&row["timestamp"]).parse::<jiff::Timestamp>().ok().map(|time| Timestamp(time.as_millisecond()));
        self.agent = if row["isSidechain"] == true { format!("agent {}", row["agentId"]) } else { String::new() };
        let model =
            [&row["message"]["model"], &row["payload"]["model"], &row["model"]].into_iter().find_map(Value::as_str);
        if let Some(model) = model.filter(|model| !model.starts_with('<')) {
            self.model = model.to_owned();
        }
        match text(&row["type"]).as_str() {
            _ if row["messages"].is_array() => self.add_request(row),
            _ if row["role"].is_string() => self.push(Format::Chat, row),
            // Claude Code
            "api-request-shape" => self.shape = Some(row["shape"].take()).filter(Value::is_object),
            "user" | "assistant" => self.add_claude(row["message"].take()),
            "system" if row["subtype"] == "compact_boundary" => self.end(),
            // Codex
            "response_item" => self.push(Format::Responses, row["payload"].take()),
            // pi
            "message" => self.push(Format::Chat, from_pi(&row["message"])),
            "compacted" | "compaction" => self.end(),
            _ => {}
        }
    }

    /// A whole Chat Completions request.
    fn add_request(&mut self, mut request: Value) {
        self.end();
        let messages = request["messages"].take();
        let has_calls = messages.as_array().into_iter().flatten().any(|message| message["role"] == "tool");
        // Without function calling, output is recognised by there being no tools.
        self.shape = (!has_calls).then(|| json!({}));
        if let Value::Array(messages) = messages {
            messages.into_iter().for_each(|message| self.push(Format::Chat, message));
        }
        self.end();
        (self.shape, self.model) = (None, String::new());
    }

    /// Claude Code logs each block of a reply on a row of its own, between the results of parallel calls.
    fn add_claude(&mut self, message: Value) {
        let latest = self
            .open
            .get_mut(&self.agent)
            .and_then(|open| open.entries.iter_mut().rfind(|entry| entry.model.is_some()));
        let same_reply = latest.filter(|entry| message["id"].is_string() && entry.message["id"] == message["id"]);
        match same_reply.and_then(|entry| entry.message["content"].as_array_mut()) {
            Some(blocks) => blocks.extend(message["content"].as_array().cloned().unwrap_or_default()),
            None => self.push(
                Format::Messages,
                json!({"role": message["role"], "id": message["id"], "content": message["content"]}),
            ),
        }
    }

    fn push(&mut self, format: Format, mut message: Value) {
        let Some(members) = message.as_object_mut() else { return };
        if let Some(Value::String(role)) = members.get_mut("role") {
            *role = role.trim().to_lowercase();
            if !["system", "developer", "user", "assistant", "tool", "function"].contains(&role.as_str()) {
                tracing::warn!("skipped a message with the unknown role {:?}", start_of(role, 40));
                return;
            }
        }
        members.retain(|name, _| !name.starts_with("internal_"));
        let kind = message["type"].as_str().unwrap_or_default();
        let by_model = message["role"] == "assistant" || kind == "reasoning" || kind.ends_with("_call");
        let entry = Entry { message, model: by_model.then(|| self.model.clone()), at: self.at, line: self.line };
        let recording = self.open.entry(self.agent.clone()).or_insert(Recording {
            format,
            frame: Value::Null,
            entries: Vec::new(),
        });
        // Most logs leave out the tools, and every one of these agents offers a shell.
        if recording.entries.iter().all(|entry| entry.model.is_none()) {
            recording.frame = self.shape.clone().unwrap_or_else(|| json!({"tools": [{"name": "bash"}]}));
        }
        recording.entries.push(entry);
    }

    fn end(&mut self) {
        self.ended.extend(self.open.remove(&self.agent));
    }
}

/// One of pi's messages as Chat Completions has it.
fn from_pi(message: &Value) -> Value {
    let blocks = |kind: &'static str| {
        message["content"].as_array().into_iter().flatten().filter(move |block| block["type"] == kind)
    };
    let texts = blocks("text").map(|block| &block["text"]).chain([&message["content"]]);
    let sections = message["sections"].as_object().into_iter().flat_map(|sections| sections.values());
    let content = texts.chain(sections).filter_map(Value::as_str).collect::<Vec<_>>().join("\n");
    match message["role"].as_str() {
        Some("toolResult") => json!({"role": "tool", "tool_call_id": message["toolCallId"], "content": content}),
        Some("assistant") => {
            let call = |call: &Value| json!({"id": call["id"], "function": {"name": call["name"], "arguments": call["arguments"].to_string()}});
            let reasoning: String = blocks("thinking").filter_map(|block| block["thinking"].as_str()).collect();
            let calls: Vec<_> = blocks("toolCall").map(call).collect();
            json!({"role": "assistant", "content": content, "reasoning_content": reasoning, "tool_calls": calls})
        }
        Some(role @ ("system" | "user")) => json!({"role": role, "content": content}),
        _ => Value::Null,
    }
}
