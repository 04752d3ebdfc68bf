//! Files of Chat Completions requests or messages. They record no usage, so only a replay has a use for them.

use serde_json::{Value, json};
use trommel_core::text::start_of;

use super::{Log, LogFormat, Reader};
use crate::wire::Format;

pub const FORMAT: LogFormat = LogFormat {
    folders: |_| Vec::new(),
    recognises: |row| row["messages"].is_array() || row["role"].is_string(),
    reader: || Box::new(Messages),
    database: None,
};

struct Messages;

impl Reader for Messages {
    fn read(&mut self, row: &[u8], log: &mut Log) -> serde_json::Result<()> {
        let mut row: serde_json::Map<_, _> = serde_json::from_slice(row)?;
        log.row(row.get("timestamp").and_then(Value::as_str), "");
        log.set_model(row.get("model").and_then(Value::as_str));
        let Some(Value::Array(messages)) = row.remove("messages") else {
            say(log, row.into());
            return Ok(());
        };
        log.end();
        log.set_id_by_line();
        // Without function calling, output is recognised by there being no tools.
        log.frame = messages.iter().all(|message| message["role"] != "tool").then(|| json!({}));
        messages.into_iter().for_each(|message| say(log, message));
        log.end();
        log.frame = None;
        log.set_model(Some(""));
        Ok(())
    }
}

fn say(log: &mut Log, mut message: Value) {
    if message["role"] == "user" {
        log.asked(|| message.get("content").cloned());
    }
    let Some(role) = message["role"].as_str().filter(|_| log.keeps_text).map(|it| it.trim().to_lowercase()) else {
        return;
    };
    if !["system", "developer", "user", "assistant", "tool", "function"].contains(&role.as_str()) {
        return tracing::warn!("skipped a message with the unknown role {:?}", start_of(&role, 40));
    }
    message["role"] = role.as_str().into();
    log.say(Format::Chat, message, role == "assistant");
}
