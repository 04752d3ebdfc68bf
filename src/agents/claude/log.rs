//! Claude Code's logs.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use trommel_core::billing::{Counts, Pass, Purpose, ReplyId, Tier, Tokens, Usage};
use trommel_core::conversation::Cause;

use crate::logs::{Log, LogFormat, Origin, Reader, hash};
use crate::wire::Format;

pub const FORMAT: LogFormat = LogFormat {
    folders: |home| vec![super::folder(home).join("projects")],
    recognises: |row| row["sessionId"].is_string() || matches!(row["type"].as_str(), Some("user" | "assistant")),
    reader: || Box::<ClaudeLog>::default(),
    database: None,
};

/// A reply that was logged before it ended has fewer output tokens than this, however long it became.
const EARLY_OUTPUT: Tokens = Tokens(30);

/// The fields that matter. All others are passed over without being copied.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Row<'a> {
    r#type: &'a str,
    subtype: Option<&'a str>,
    timestamp: Option<&'a str>,
    cwd: Option<String>,
    session_id: Option<String>,
    uuid: Option<&'a str>,
    parent_uuid: Option<IgnoredAny>,
    request_id: Option<&'a str>,
    request_ref: Option<&'a str>,
    is_sidechain: Option<bool>,
    agent_id: Option<String>,
    #[serde(rename = "parentToolUseID")]
    parent_call: Option<&'a str>,
    tool_use_result: Option<IgnoredAny>,
    is_meta: Option<bool>,
    is_compact_summary: Option<bool>,
    ai_title: Option<String>,
    custom_title: Option<String>,
    shape: Option<&'a RawValue>,
    message: Option<Message<'a>>,
    attachment: Option<Attachment<'a>>,
    data: Option<Progress<'a>>,
}

#[derive(Deserialize)]
struct Message<'a> {
    id: Option<String>,
    model: Option<String>,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    usage: Option<LoggedUsage>,
    #[serde(default, rename = "stop_reason", deserialize_with = "is_null")]
    is_unfinished: bool,
    diagnostics: Option<Value>,
}

fn is_null<'de, D: Deserializer<'de>>(value: D) -> Result<bool, D::Error> {
    Ok(Option::<IgnoredAny>::deserialize(value)?.is_none())
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Attachment<'a> {
    r#type: &'a str,
    content: Option<&'a RawValue>,
    files: Option<&'a RawValue>,
    #[serde(rename = "isInitial")]
    is_initial: Option<bool>,
    /// The two halves of a call beside the work, each in a row of its own.
    sent: Option<Message<'a>>,
    came: Option<Message<'a>>,
}

/// Older versions copy a subagent's rows into these.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Progress<'a> {
    agent_id: Option<String>,
    #[serde(borrow)]
    message: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Shape<'a> {
    #[serde(borrow)]
    system: Option<&'a RawValue>,
    tools: Option<Vec<&'a RawValue>>,
}

/// A tool's definition, or a block of a reply.
#[derive(Deserialize)]
struct Named {
    name: Option<String>,
    defer_loading: Option<bool>,
}

#[derive(Deserialize)]
struct LoggedUsage {
    r#type: Option<String>,
    model: Option<String>,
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

#[derive(Default)]
struct ClaudeLog {
    /// By subagent.
    latest: BTreeMap<String, Latest>,
}

/// An agent's latest reply.
#[derive(Default)]
struct Latest {
    /// Stands for the ids that the log gives it.
    name: u64,
    prompt: [Tokens; 3],
    id: u64,
    /// Whether its next row may have other counts.
    is_open: bool,
    /// Whether the person has written since.
    is_answered: bool,
}

impl Reader for ClaudeLog {
    fn read(&mut self, row: &[u8], log: &mut Log) -> serde_json::Result<()> {
        let mut row: Row = serde_json::from_slice(row)?;
        let Some(Progress { agent_id, message: Some(copy) }) = row.data.take().filter(|_| row.r#type == "progress")
        else {
            return self.take(row, log);
        };
        if !copy.get().starts_with('{') {
            return Ok(());
        }
        let copy: Row = serde_json::from_str(copy.get())?;
        if copy.r#type == "assistant" {
            let agent = agent_id.as_deref().or(row.parent_call).unwrap_or("subagent");
            let (agent_id, timestamp) = (Some(format!("copy of {agent}")), copy.timestamp.or(row.timestamp));
            // These are too few of its rows for a replay.
            let message = copy.message.map(|message| Message { content: None, ..message });
            let Row { cwd, session_id, .. } = row;
            let parent_uuid = Some(IgnoredAny);
            self.take(
                Row { agent_id, timestamp, cwd, session_id, parent_uuid, message, is_sidechain: Some(true), ..copy },
                log,
            )?;
            log.conversation().is_excerpt = true;
        }
        Ok(())
    }
}

impl ClaudeLog {
    fn take(&mut self, row: Row<'_>, log: &mut Log) -> serde_json::Result<()> {
        let subagent = match row.is_sidechain {
            Some(true) => row.agent_id.as_deref().unwrap_or("subagent"),
            Some(false) => "",
            None => row.agent_id.as_deref().unwrap_or_default(),
        };
        log.row(row.timestamp, subagent);
        if let Some(session) = row.session_id.as_ref().filter(|_| row.cwd.is_some() || row.message.is_some()) {
            // A resumed log goes on from its copied rows under a new id.
            if row.parent_uuid.is_none() && log.conversation().id != *session {
                log.end();
            }
            log.set_id(session);
        }
        log.set_project(row.cwd.as_deref());
        for (origin, title) in [(Origin::Agent, &row.ai_title), (Origin::Person, &row.custom_title)] {
            title.iter().for_each(|title| log.set_title(origin, Some(title)));
        }
        if row.subtype == Some("compact_boundary") {
            log.compacted();
        }
        if row.tool_use_result.is_some() {
            log.tool_result();
        }
        if let Some(shape) = row.shape {
            offer(log, shape)?;
        }
        if let Some(attachment) = row.attachment {
            attach(log, row.uuid, attachment);
        }
        let Some(message) = row.message else { return Ok(()) };
        if row.r#type == "api-request-blob" {
            log.prefix().message_bytes += size(message.content);
        }
        if !matches!(row.r#type, "user" | "assistant") {
            return Ok(());
        }
        log.set_model(message.model.as_deref());
        let latest = self.latest.entry(subagent.to_owned()).or_default();
        let usage = message.usage.as_ref().filter(|_| row.r#type == "assistant").map(LoggedUsage::read);
        let names = [message.id.as_deref(), row.request_id, row.request_ref].map(Option::unwrap_or_default);
        let id = usage.as_ref().and_then(|usage| latest.identify(names, &usage.counts, message.is_unfinished));
        if row.r#type == "user" {
            let is_result = || message.content.is_some_and(|content| content.get().contains("\"tool_result\""));
            if row.tool_use_result.is_none() && ![row.is_meta, row.is_compact_summary].contains(&Some(true)) {
                log.asked(|| serde_json::from_str(message.content?.get()).ok());
            }
            latest.is_open = false;
            latest.is_answered |= row.tool_use_result.is_none() && !is_result();
        }
        if let Some(content) = message.content.filter(|_| log.keeps_text) {
            let id = id.map(|id| id.to_string()).or(message.id.clone());
            say(log, row.r#type, id.as_deref(), serde_json::from_str(content.get())?);
        }
        let reply = message.id.as_deref().and_then(ReplyId::of);
        let Some(record) = usage.and_then(|usage| log.bill(id, Usage { reply, ..usage })) else { return Ok(()) };
        record.diagnosis = record.diagnosis.or(message.diagnostics.as_ref().and_then(diagnosis));
        record.is_output_early = message.is_unfinished && record.usage.counts.output < EARLY_OUTPUT;
        let id = record.id;
        if let Some(content) = record.offer.and(message.content) {
            let blocks: Vec<Named> = serde_json::from_str(content.get()).unwrap_or_default();
            log.conversation().calls.extend(blocks.into_iter().filter_map(|block| Some((id, block.name?.into()))));
        }
        Ok(())
    }
}

impl Latest {
    /// The id of the reply that a row belongs to. Only Anthropic's own ids are sure to be unique: a relay may give every
    /// reply the same one, and then the size of the prompt tells them apart.
    fn identify(&mut self, names: [&str; 3], counts: &Counts, is_unfinished: bool) -> Option<u64> {
        let id = match names {
            ["", "", _] => return None,
            [reply, request, _] if request.starts_with("req_") => {
                return Some(hash(if reply.is_empty() { request } else { reply }));
            }
            _ => hash(&names.join(" ")),
        };
        let prompt = [counts.new, counts.written, counts.cached];
        let is_alike = (self.name, self.prompt) == (id, prompt);
        self.id = match self.name == id && self.is_open {
            true => self.id,
            false if is_alike && self.is_answered => hash(&self.id.to_string()),
            false if is_alike => self.id,
            false => hash(&format!("{id} {prompt:?}")),
        };
        *self = Self { name: id, prompt, id: self.id, is_open: is_unfinished, is_answered: false };
        Some(self.id)
    }
}

fn size(text: Option<&RawValue>) -> usize {
    text.map_or(0, |text| text.get().len())
}

/// Takes the system text and the tools of the requests that follow.
fn offer(log: &mut Log, shape: &RawValue) -> serde_json::Result<()> {
    if log.keeps_text {
        log.frame = Some(serde_json::from_str(shape.get())?).filter(Value::is_object);
    }
    let Shape { system, tools } = serde_json::from_str(shape.get())?;
    let sized = |tool: &RawValue| {
        let Named { name, defer_loading } = serde_json::from_str(tool.get()).ok()?;
        name.filter(|_| defer_loading != Some(true)).zip(Some(tool.get().len()))
    };
    let prefix = log.prefix();
    (prefix.system, prefix.tools) = (size(system), tools.into_iter().flatten().filter_map(sized).collect());
    Ok(())
}

fn attach(log: &mut Log, id: Option<&str>, attachment: Attachment<'_>) {
    match attachment.r#type {
        "skill_listing" if attachment.is_initial != Some(false) => log.prefix().skills = size(attachment.content),
        "instructions" => log.prefix().rules = size(attachment.files),
        "model_call" => {
            log.set_model(attachment.sent.and_then(|sent| sent.model).as_deref());
            if let Some(usage) = attachment.came.and_then(|came| came.usage) {
                log.bill_aside(id.map(hash), Purpose::Side, usage.read());
            }
        }
        _ => {}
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
        let of_kind = |kind| self.iterations.iter().flatten().filter(move |pass| pass.r#type.as_deref() == Some(kind));
        // The outer counts leave these out.
        let extra = of_kind("compaction").chain(of_kind("advisor_message"));
        let mut passes = Vec::from_iter(extra.map(|pass| Pass { model: pass.model.clone(), counts: pass.counts() }));
        // They add up the model's own passes, of which only the last has the size of the history.
        let mut counts = self.counts();
        if let Some(last) = of_kind("message").skip(1).last().map(|last| last.counts().zip(counts, Tokens::min)) {
            passes.push(Pass { model: None, counts: counts.zip(last, Tokens::less) });
            counts = last;
        }
        Usage {
            counts,
            tells_reads: self.cache_read_input_tokens.is_some(),
            tells_lifetime: true,
            passes,
            tier: [&self.speed, &self.service_tier]
                .into_iter()
                .flatten()
                .find_map(|it| Tier::named(it))
                .unwrap_or_default(),
            ..Usage::default()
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
