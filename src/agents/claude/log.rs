//! Claude Code's logs.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use trommel_core::billing::{Counts, Pass, ReplyId, Tier, Tokens, Usage};
use trommel_core::conversation::Cause;

use crate::logs::{Log, LogFormat, Reader, hash};
use crate::wire::Format;

pub const FORMAT: LogFormat = LogFormat {
    folders: |home| vec![super::folder(home).join("projects")],
    recognises: |row| row["sessionId"].is_string() || matches!(row["type"].as_str(), Some("user" | "assistant")),
    reader: || Box::new(ClaudeLog),
};

/// The fields that matter. All others are passed over without being copied.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Row<'a> {
    r#type: &'a str,
    subtype: Option<&'a str>,
    timestamp: Option<&'a str>,
    cwd: Option<String>,
    session_id: Option<String>,
    parent_uuid: Option<IgnoredAny>,
    request_id: Option<&'a str>,
    is_sidechain: Option<bool>,
    agent_id: Option<String>,
    tool_use_result: Option<IgnoredAny>,
    shape: Option<&'a RawValue>,
    message: Option<Message<'a>>,
}

#[derive(Deserialize)]
struct Message<'a> {
    id: Option<String>,
    model: Option<String>,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    usage: Option<LoggedUsage>,
    diagnostics: Option<Value>,
}

#[derive(Deserialize)]
struct LoggedUsage {
    r#type: Option<String>,
    input_tokens: Option<u32>,
    cache_read_input_tokens: Option<u32>,
    cache_creation_input_tokens: Option<u32>,
    output_tokens: Option<u32>,
    cache_creation: Option<CacheCreation>,
    speed: Option<String>,
    service_tier: Option<String>,
    iterations: Option<Vec<LoggedUsage>>,
}

#[derive(Deserialize)]
struct CacheCreation {
    ephemeral_1h_input_tokens: Option<u32>,
}

struct ClaudeLog;

impl Reader for ClaudeLog {
    fn read(&mut self, row: &[u8], log: &mut Log) -> serde_json::Result<()> {
        let row: Row = serde_json::from_slice(row)?;
        let subagent = if row.is_sidechain == Some(true) { row.agent_id.as_deref().unwrap_or("subagent") } else { "" };
        log.row(row.timestamp, subagent);
        if let Some(session) = row.session_id.filter(|_| row.cwd.is_some() || row.message.is_some()) {
            let id = if subagent.is_empty() { session } else { format!("{session}/{subagent}") };
            // A resumed log goes on from its copied rows under a new id.
            if row.parent_uuid.is_none() && log.conversation().id != id {
                log.end();
            }
            log.set_id(&id);
        }
        log.set_project(row.cwd.as_deref());
        if row.subtype == Some("compact_boundary") {
            log.compacted();
        }
        if row.tool_use_result.is_some() {
            log.tool_result();
        }
        if let Some(shape) = row.shape.filter(|_| log.keeps_text) {
            log.frame = Some(serde_json::from_str(shape.get())?).filter(Value::is_object);
        }
        let Some(message) = row.message.filter(|_| matches!(row.r#type, "user" | "assistant")) else { return Ok(()) };
        log.set_model(message.model.as_deref());
        if let Some(content) = message.content.filter(|_| log.keeps_text) {
            say(log, row.r#type, message.id.as_deref(), serde_json::from_str(content.get())?);
        }
        let id = message.id.as_deref().or(row.request_id).filter(|id| !id.is_empty());
        let reply = message.id.as_deref().and_then(ReplyId::of);
        let usage = message.usage.filter(|_| row.r#type == "assistant");
        if let Some(record) = usage.and_then(|usage| log.bill(id.map(hash), Usage { reply, ..usage.read() })) {
            record.diagnosis = record.diagnosis.or(message.diagnostics.as_ref().and_then(diagnosis));
        }
        Ok(())
    }
}

/// Each block of a reply has a row of its own, between the results of parallel calls.
fn say(log: &mut Log, role: &str, id: Option<&str>, content: Value) {
    let same_reply = log.latest_turn().filter(|turn| role == "assistant" && id.is_some() && turn["id"].as_str() == id);
    match (same_reply.and_then(|turn| turn["content"].as_array_mut()), content) {
        (Some(blocks), Value::Array(more)) => blocks.extend(more),
        (_, content) => {
            log.say(Format::Messages, json!({"role": role, "id": id, "content": content}), role == "assistant")
        }
    }
}

fn diagnosis(diagnostics: &Value) -> Option<Cause> {
    match diagnostics["cache_miss_reason"]["type"].as_str()? {
        "model_changed" => Some(Cause::Model),
        "tools_changed" => Some(Cause::Tools),
        "system_changed" => Some(Cause::System),
        "messages_changed" => Some(Cause::History),
        _ => None,
    }
}

impl LoggedUsage {
    fn read(&self) -> Usage {
        let passes = self.iterations.iter().flatten().filter(|pass| pass.r#type.as_deref() == Some("compaction"));
        Usage {
            reply: None,
            counts: self.counts(),
            tells_reads: self.cache_read_input_tokens.is_some(),
            tells_lifetime: true,
            passes: passes.map(|pass| Pass { model: None, counts: pass.counts() }).collect(),
            cost: None,
            tier: [&self.speed, &self.service_tier]
                .into_iter()
                .flatten()
                .find_map(|it| Tier::named(it))
                .unwrap_or_default(),
        }
    }

    fn counts(&self) -> Counts {
        let long = self.cache_creation.as_ref().and_then(|split| split.ephemeral_1h_input_tokens);
        let [new, written, long_written, cached, output] = [
            self.input_tokens,
            self.cache_creation_input_tokens,
            long,
            self.cache_read_input_tokens,
            self.output_tokens,
        ]
        .map(|count| Tokens::from(count.unwrap_or(0)));
        Counts { new, written, long_written, cached, output }
    }
}
