//! pi's logs.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};
use trommel_core::billing::{Counts, Purpose, ReplyId, Tokens, Usage};

use crate::files::{self, path_in};
use crate::logs::{Log, LogFormat, Origin, Reader, hash};
use crate::wire::Format;

pub const FORMAT: LogFormat = LogFormat {
    folders,
    recognises: |row| row["type"] == "session" || (row["type"] == "message" && row["message"].is_object()),
    reader: || Box::new(PiLog),
    database: None,
};

/// Logs stay in the usual folder after another has been chosen.
fn folders(home: &Path) -> Vec<PathBuf> {
    let settings = files::json(&super::folder(home).join("settings.json")).unwrap_or_default();
    let chosen =
        path_in("PI_CODING_AGENT_SESSION_DIR").into_iter().chain(settings["sessionDir"].as_str().map(PathBuf::from));
    let expanded = chosen.map(|path| path.strip_prefix("~").map_or(path.clone(), |rest| home.join(rest)));
    expanded.chain([super::folder(home).join("sessions")]).collect()
}

/// The fields that matter. All others are passed over without being copied.
#[derive(Deserialize)]
struct Row<'a> {
    r#type: &'a str,
    timestamp: Option<&'a str>,
    id: Option<String>,
    cwd: Option<String>,
    message: Option<Message>,
    kind: Option<String>,
    name: Option<String>,
    model: Option<String>,
    #[serde(rename = "modelId")]
    chosen_model: Option<String>,
    usage: Option<LoggedUsage>,
}

#[derive(Deserialize)]
struct Message {
    role: String,
    model: Option<String>,
    usage: Option<LoggedUsage>,
    #[serde(rename = "responseId")]
    reply: Option<String>,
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
        // Its ids are too short to be unique without their times.
        let id = row.id.as_ref().map(|id| hash(&format!("{id} {:?}", row.timestamp)));
        match (row.r#type, row.message) {
            ("session", _) => {
                log.end();
                row.id.iter().for_each(|id| log.set_id(id));
                log.set_project(row.cwd.as_deref());
            }
            ("session_info", _) => log.set_title(Origin::Person, row.name.as_deref()),
            ("model_change", _) => log.set_model(row.chosen_model.as_deref()),
            (kind @ ("usage" | "compaction" | "branch_summary"), _) => {
                let purpose = if row.kind.as_deref() == Some("cache_warm") { Purpose::Ping } else { Purpose::Side };
                if let Some(record) = row.usage.and_then(|usage| log.bill_aside(id, purpose, usage.read())) {
                    // It summarises the start of an unfinished turn in a second request.
                    record.is_sum = kind == "compaction";
                    row.model.into_iter().for_each(|model| record.model = model.into());
                }
                if kind == "compaction" {
                    log.compacted();
                }
            }
            ("message", Some(Message { role, model, usage, reply })) => {
                log.set_model(model.as_deref());
                if log.keeps_text
                    && let Some(message) = as_chat(&serde_json::from_slice::<Value>(text)?["message"])
                {
                    log.say(Format::Chat, message, role == "assistant");
                }
                if role == "user" {
                    log.asked(|| serde_json::from_slice::<Value>(text).ok()?.pointer("/message/content").cloned());
                }
                if role == "toolResult" {
                    log.tool_result();
                }
                let reply = reply.as_deref().and_then(ReplyId::of);
                match usage.map(|usage| Usage { reply, ..usage.read() }) {
                    Some(usage) if role == "assistant" => log.bill(id, usage),
                    // A tool can call a model itself.
                    usage => usage.and_then(|usage| log.bill_aside(id, Purpose::Side, usage)),
                };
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
