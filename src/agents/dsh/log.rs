//! DeepSeek Harness's logs. They lack the usage of the call that makes a title.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use trommel_core::billing::{Counts, Purpose, ReplyId, Tokens, Usage};

use crate::logs::{Log, LogFormat, Origin, Reader, Turn, hash};

pub const FORMAT: LogFormat = LogFormat {
    folders: |home| vec![super::folder(home).join("sessions")],
    recognises: |row| row["type"] == "session" && row["createdAt"].is_number(),
    reader: || Box::<DshLog>::default(),
    database: None,
};

/// The first row is a header, and every other an event.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Row<'a> {
    r#type: &'a str,
    time: Option<i64>,
    data: Option<&'a RawValue>,
    /// An object, where a message takes the place of earlier ones.
    surface_op: Option<Value>,
    id: Option<String>,
    cwd: Option<String>,
    parent_session: Option<String>,
    delegation_depth: Option<u32>,
}

/// What an event says of a request.
#[derive(Deserialize)]
struct Request<'a> {
    usage: Option<LoggedUsage>,
    model: Option<String>,
    message: Option<Message>,
    #[serde(borrow)]
    stream: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Message {
    #[serde(default)]
    source: Value,
}

/// The three kinds of input do not overlap.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct LoggedUsage {
    input_tokens: Option<u32>,
    cache_read_tokens: Option<u32>,
    cache_write_tokens: Option<u32>,
    output_tokens: Option<u32>,
}

#[derive(Default)]
struct DshLog {
    /// Some providers' reads are logged only where there are any.
    tells_reads: bool,
}

impl Reader for DshLog {
    fn read(&mut self, text: &[u8], log: &mut Log) -> serde_json::Result<()> {
        let row: Row = serde_json::from_slice(text)?;
        log.row_at(row.time);
        let data = row.data.map_or("{}", RawValue::get);
        let whole = || serde_json::from_str::<Value>(data);
        let replaces = row.surface_op.as_ref().is_some_and(Value::is_object);
        match row.r#type {
            "session" => {
                log.end();
                let parent = row.parent_session.filter(|_| row.delegation_depth > Some(0));
                log.conversation().is_subagent = parent.is_some();
                parent.or(row.id).iter().for_each(|id| log.set_id(id));
                log.set_project(row.cwd.as_deref());
            }
            "session/title" => {
                let data = whole()?;
                match data["source"]["kind"].as_str() {
                    // That is only the first five words.
                    Some("fallback") => {}
                    Some("user") => log.set_title(Origin::Person, data["title"].as_str()),
                    _ => log.set_title(Origin::Agent, data["title"].as_str()),
                }
            }
            "request/context" => log.set_model(whole()?["model"].as_str()),
            "user/message" => {
                log.asked(|| whole().ok().filter(|data| data["source"]["kind"] == "user")?.get("content").cloned());
                if log.keeps_text {
                    log.say_text("user", &texts(&whole()?, "text"));
                }
            }
            "system/message" if log.keeps_text => log.say_text("system", &texts(&whole()?["message"], "text")),
            "tool/result" if !replaces => {
                log.tool_result();
                if log.keeps_text {
                    let message = &whole()?["message"];
                    log.say_result(&message["toolCallId"], &texts(message, "text").into());
                }
            }
            kind @ ("assistant/message" | "assistant/attempt" | "compaction/summary") if !replaces => {
                let Request { usage, model, message, stream } = serde_json::from_str(data)?;
                let source = message.map(|message| message.source).unwrap_or_default();
                log.set_model(source["model"].as_str());
                if log.keeps_text && kind == "assistant/message" {
                    log.say_turn(turn(&whole()?["message"]));
                }
                if let Some(logged) = usage.or_else(|| streamed(stream?)) {
                    // A fork copies its source's events, with their times.
                    let id = row.time.map(|time| hash(&format!("{time} {logged:?}")));
                    let reply = source["replayState"]["response"]["responseId"].as_str().and_then(ReplyId::of);
                    let usage = Usage { reply, ..self.usage(&logged) };
                    let record = match kind {
                        "assistant/message" => log.bill(id, usage),
                        _ => log.bill_aside(id, Purpose::Side, usage),
                    };
                    record.zip(model).into_iter().for_each(|(record, model)| record.model = model.into());
                }
                if kind == "compaction/summary" {
                    log.compacted();
                }
            }
            _ => {}
        }
        Ok(())
    }
}

impl DshLog {
    fn usage(&mut self, logged: &LoggedUsage) -> Usage {
        let [new, written, cached, output] =
            [logged.input_tokens, logged.cache_write_tokens, logged.cache_read_tokens, logged.output_tokens]
                .map(|count| Tokens::from(count.unwrap_or(0)));
        self.tells_reads |= logged.cache_read_tokens.is_some();
        let counts = Counts { new, written, cached, output, ..Counts::default() };
        Usage { counts, tells_reads: self.tells_reads, ..Usage::default() }
    }
}

/// An attempt that failed has its usage only among its chunks.
fn streamed(stream: &RawValue) -> Option<LoggedUsage> {
    let chunks: Vec<Value> = serde_json::from_str(stream.get()).ok()?;
    chunks.iter().rev().find_map(|it| LoggedUsage::deserialize(it["chunk"].get("usage")?).ok())
}

fn blocks<'a>(message: &'a Value, kind: &'a str) -> impl Iterator<Item = &'a Value> {
    message["content"].as_array().into_iter().flatten().filter(move |block| block["type"] == kind)
}

fn texts(message: &Value, kind: &str) -> String {
    Vec::from_iter(blocks(message, kind).filter_map(|block| block["text"].as_str())).join("\n")
}

fn turn(message: &Value) -> Turn {
    let mut turn = Turn::default();
    (turn.text, turn.reasoning) = (texts(message, "text"), texts(message, "reasoning"));
    blocks(message, "tool-call").for_each(|call| turn.call(&call["id"], &call["name"], &call["arguments"]));
    turn
}
