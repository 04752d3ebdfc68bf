//! Qwen Code's logs. Every request has a row of telemetry, and a turn of the conversation then has its message.

use serde::Deserialize;
use serde_json::Value;
use trommel_core::billing::{Counts, Purpose, ReplyId, Tokens, Usage};

use crate::files::path_in;
use crate::logs::{Log, LogFormat, Origin, Reader, Turn, hash};

pub const FORMAT: LogFormat = LogFormat {
    folders: |home| {
        path_in("QWEN_RUNTIME_DIR").into_iter().chain([super::folder(home)]).map(|own| own.join("projects")).collect()
    },
    recognises: |row| {
        row["sessionId"].is_string() && (row["message"]["parts"].is_array() || row["systemPayload"].is_object())
    },
    reader: || Box::<QwenLog>::default(),
    database: None,
};

/// Stands in the id of a prompt of the conversation's own.
const OWN_PROMPT: &str = "########";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Row<'a> {
    r#type: &'a str,
    subtype: Option<&'a str>,
    uuid: Option<&'a str>,
    timestamp: Option<&'a str>,
    session_id: Option<String>,
    is_sidechain: Option<bool>,
    cwd: Option<String>,
    model: Option<String>,
    usage_metadata: Option<LoggedUsage>,
    system_payload: Option<Payload>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Payload {
    ui_event: Option<Event>,
    custom_title: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Event {
    #[serde(rename = "event.name")]
    name: String,
    response_id: Option<String>,
    prompt_id: String,
    subagent_name: Option<String>,
    model: Option<String>,
    input_token_count: u32,
    cached_content_token_count: u32,
    output_token_count: u32,
    total_token_count: u32,
}

/// The prompt includes what was read from the cache. Only Gemini leaves the reasoning out of the output.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LoggedUsage {
    prompt_token_count: u32,
    cached_content_token_count: u32,
    candidates_token_count: u32,
    total_token_count: u32,
}

#[derive(Default)]
struct QwenLog {
    /// It logs no reads also where the provider tells none.
    tells_reads: bool,
    /// The request whose message is still to come.
    latest: Option<(Option<u64>, Usage)>,
}

impl Reader for QwenLog {
    fn read(&mut self, text: &[u8], log: &mut Log) -> serde_json::Result<()> {
        let row: Row = serde_json::from_slice(text)?;
        // The telemetry in its parent's log has a subagent's requests.
        if row.is_sidechain == Some(true) {
            return Ok(());
        }
        let Payload { ui_event, custom_title } = row.system_payload.unwrap_or_default();
        let event = ui_event.filter(|event| event.name == "qwen-code.api_response");
        let subagent = event.as_ref().filter(|event| event.subagent_name.is_some());
        log.row(row.timestamp, subagent.map_or("", |event| event.prompt_id.split('#').nth(1).unwrap_or("subagent")));
        row.session_id.iter().for_each(|id| log.set_id(id));
        log.set_project(row.cwd.as_deref());
        log.set_title(Origin::Agent, custom_title.as_deref());
        let id = row.uuid.map(hash);
        if let Some(event) = event {
            self.bill(id, event, log);
        }
        let parts = || serde_json::from_slice::<Value>(text).map(|mut row| row["message"]["parts"].take());
        match row.r#type {
            "user" if row.subtype.is_none() => log.asked(|| parts().ok()),
            "tool_result" => log.tool_result(),
            "assistant" => log.set_model(row.model.as_deref()),
            _ if row.subtype == Some("chat_compression") => log.compacted(),
            _ => {}
        }
        if log.keeps_text && row.r#type != "system" {
            say(log, row.r#type, &parts()?);
        }
        if row.r#type == "assistant"
            && let Some(logged) = row.usage_metadata
        {
            let own = self.usage(&logged);
            let (id, usage) = self.latest.take().unwrap_or((id, own));
            log.bill(id, usage);
        }
        Ok(())
    }
}

impl QwenLog {
    fn bill(&mut self, id: Option<u64>, event: Event, log: &mut Log) {
        let logged = LoggedUsage {
            prompt_token_count: event.input_token_count,
            cached_content_token_count: event.cached_content_token_count,
            candidates_token_count: event.output_token_count,
            total_token_count: event.total_token_count,
        };
        let usage = Usage { reply: event.response_id.as_deref().and_then(ReplyId::of), ..self.usage(&logged) };
        log.set_model(event.model.as_deref());
        if event.subagent_name.is_some() {
            log.bill(id, usage);
        } else if event.prompt_id.contains(OWN_PROMPT) {
            self.latest = Some((id, usage.clone()));
            log.bill(id, usage);
        } else {
            log.bill_aside(id, Purpose::Side, usage);
        }
    }

    fn usage(&mut self, logged: &LoggedUsage) -> Usage {
        let output =
            logged.candidates_token_count.max(logged.total_token_count.saturating_sub(logged.prompt_token_count));
        let [prompt, cached, output] =
            [logged.prompt_token_count, logged.cached_content_token_count, output].map(Tokens::from);
        self.tells_reads |= cached > Tokens::ZERO;
        let counts = Counts { new: prompt.less(cached), cached, output, ..Counts::default() };
        Usage { counts, tells_reads: self.tells_reads, ..Usage::default() }
    }
}

fn say(log: &mut Log, kind: &str, parts: &Value) {
    let mut turn = Turn::default();
    for part in parts.as_array().into_iter().flatten() {
        if let Some(call) = part.get("functionCall") {
            turn.call(&call["id"], &call["name"], &call["args"]);
        } else if let Some(result) = part.get("functionResponse") {
            let response = &result["response"];
            log.say_result(&result["id"], response.get("output").or(response.get("error")).unwrap_or(response));
        } else {
            let text = if part["thought"] == true { &mut turn.reasoning } else { &mut turn.text };
            *text += part["text"].as_str().unwrap_or_default();
        }
    }
    match kind {
        "assistant" => log.say_turn(turn),
        "user" => log.say_text("user", &turn.text),
        _ => {}
    }
}
