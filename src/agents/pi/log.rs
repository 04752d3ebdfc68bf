//! pi's logs.

use serde::Deserialize;
use serde_json::{Value, json};
use trommel_core::billing::{Counts, Tokens, Usage};

use crate::logs::{Log, LogFormat, Reader, hash};
use crate::wire::Format;

pub const FORMAT: LogFormat = LogFormat {
    folders: |home| vec![super::folder(home).join("sessions")],
    recognises: |row| row["type"] == "session" || (row["type"] == "message" && row["message"].is_object()),
    reader: || Box::new(PiLog),
};

/// The fields that matter. All others are passed over without being copied.
#[derive(Deserialize)]
struct Row<'a> {
    r#type: &'a str,
    timestamp: Option<&'a str>,
    id: Option<String>,
    cwd: Option<String>,
    message: Option<Message>,
}

#[derive(Deserialize)]
struct Message {
    role: String,
    model: Option<String>,
    usage: Option<LoggedUsage>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LoggedUsage {
    input: Option<u32>,
    cache_read: Option<u32>,
    cache_write: Option<u32>,
    cache_write_1h: Option<u32>,
    output: Option<u32>,
}

struct PiLog;

impl Reader for PiLog {
    fn read(&mut self, text: &[u8], log: &mut Log) -> serde_json::Result<()> {
        let row: Row = serde_json::from_slice(text)?;
        log.row(row.timestamp, "");
        match (row.r#type, row.message) {
            ("session", _) => {
                log.end();
                row.id.iter().for_each(|id| log.set_id(id));
                log.set_project(row.cwd.as_deref());
            }
            ("compaction", _) => log.compacted(),
            ("message", Some(Message { role, model, usage })) => {
                log.set_model(model.as_deref());
                if log.keeps_text
                    && let Some(message) = as_chat(&serde_json::from_slice::<Value>(text)?["message"])
                {
                    log.say(Format::Chat, message, role == "assistant");
                }
                if role == "toolResult" {
                    log.tool_result();
                } else if let Some(usage) = usage.filter(|_| role == "assistant") {
                    // Its ids are too short to be unique without their times.
                    log.bill(row.id.map(|id| hash(&format!("{id} {:?}", row.timestamp))), usage.read());
                }
            }
            _ => {}
        }
        Ok(())
    }
}

impl LoggedUsage {
    fn read(&self) -> Usage {
        let [new, written, long_written, cached, output] =
            [self.input, self.cache_write, self.cache_write_1h, self.cache_read, self.output]
                .map(|count| Tokens::from(count.unwrap_or(0)));
        let counts = Counts { new, written, long_written, cached, output };
        Usage { counts, tells_reads: self.cache_read.is_some(), tells_lifetime: true, ..Usage::default() }
    }
}

/// A message as Chat Completions has it.
fn as_chat(message: &Value) -> Option<Value> {
    let blocks = |kind: &'static str| {
        message["content"].as_array().into_iter().flatten().filter(move |block| block["type"] == kind)
    };
    let texts = blocks("text").map(|block| &block["text"]).chain([&message["content"]]);
    let sections = message["sections"].as_object().into_iter().flat_map(|sections| sections.values());
    let content = texts.chain(sections).filter_map(Value::as_str).collect::<Vec<_>>().join("\n");
    Some(match message["role"].as_str()? {
        "toolResult" => json!({"role": "tool", "tool_call_id": message["toolCallId"], "content": content}),
        "assistant" => {
            let call = |call: &Value| json!({"id": call["id"], "function": {"name": call["name"], "arguments": call["arguments"].to_string()}});
            let reasoning: String = blocks("thinking").filter_map(|block| block["thinking"].as_str()).collect();
            let calls: Vec<_> = blocks("toolCall").map(call).collect();
            json!({"role": "assistant", "content": content, "reasoning_content": reasoning, "tool_calls": calls})
        }
        role @ ("system" | "user") => json!({"role": role, "content": content}),
        _ => return None,
    })
}
