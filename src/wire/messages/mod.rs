//! Anthropic Messages.

mod cloud;
pub mod ping;

use serde_json::json;
use trommel_core::billing::{Counts, Pass, Tokens, Usage};
use trommel_core::conversation::{Ending, FirstReply, Kind};
use trommel_core::json::Value;

use super::format::{Purpose, Spec};
use super::reader::{Reader, Remover};
use super::usage::{count, note};

pub const SPEC: Spec = Spec {
    name: "messages",
    unread_kind: "Unreadable bodies (/messages)",
    paths: &[("/messages", Purpose::Generate), ("/messages/count_tokens", Purpose::Count)],
    cloud_path: cloud::read,
    header: Some("anthropic-version"),
    has_threads: true,
    takes_breakpoints: true,
    history_key: "messages",
    system_key: Some("system"),
    tools_item: None,
    tool_wrappers: &[],
    text_parts: &[b"text"],
    opaque_parts: &[b"image", b"document"],
    // In recorded replies, a token of reasoning takes about four bytes of signature.
    reasoning_percent: 100,
    cache_settings: &[b"thinking", b"tool_choice", b"output_config", b"speed"],
    read,
    without_output: ping::without_output,
    envelope: Some("message"),
    usage,
    ending,
    listen,
    error,
};

fn read<'a>(request: Value<'a>, reader: &mut Reader<'a>) -> Option<()> {
    // Bedrock serves other makers' models at the same path, in formats of their own.
    if reader.path_names_model && request.get("anthropic_version").is_none() {
        return None;
    }
    reader.can_ping = !reader.is_on_cloud() && ping::is_possible(request);
    if request.get("compaction").is_some() {
        reader.shape.kind = Kind::Compaction;
    } else if request.get("thread").is_some() {
        reader.shape.kind = Kind::HeldNext;
    }
    reader.prose(b"system", request.get("system"));
    let messages = request.get("messages").filter(|messages| messages.is_array())?;
    let mut remover = Remover::new(messages);
    for message in messages.items() {
        let role = message.tag("role");
        reader.enter(message, role == b"assistant");
        note_reasoning(message, &mut remover, reader);
        for block in message.list("content") {
            match block.tag("type") {
                b"tool_use" => reader.call(block.get("id"), reader.string(block, "name"), block.get("input")),
                b"tool_result" => {
                    let is_error = block.get("is_error").is_some_and(|flag| flag.raw() == b"true");
                    let (id, status) = (block.get("tool_use_id"), block.tag("status"));
                    reader.result_with_images(id, block.get("content"), is_error || status == b"failed");
                    if status == b"running" {
                        reader.keep_call_open();
                    }
                }
                b"thinking" | b"redacted_thinking" => reader.signature(seal(block)),
                b"compaction" => reader.shape.has_summary = true,
                _ => {}
            }
        }
        reader.prose(role, message.get("content"));
    }
    // This one marks the last block.
    if let Some(breakpoint) = request.get("cache_control") {
        reader.long_cache = breakpoint.tag("ttl") == b"1h";
    }
    reader.find_breakpoint_place(request);
    Some(())
}

fn seal(block: Value<'_>) -> Option<Value<'_>> {
    block.get("signature").or(block.get("data"))
}

/// A message that holds nothing but reasoning goes with it, since an empty one is refused.
fn note_reasoning<'a>(message: Value<'a>, messages: &mut Remover<'a>, reader: &mut Reader<'a>) {
    let is_reasoning = |block: Value<'_>| block.tag("type").ends_with(b"thinking");
    let content = message.get("content").filter(|content| content.items().any(is_reasoning));
    if let Some(span) = messages.pass(message, content.is_some_and(|content| content.items().all(is_reasoning))) {
        reader.reasoning(span, message.list("content").find_map(seal));
    } else if let Some(content) = content {
        let mut blocks = Remover::new(content);
        for block in content.items() {
            blocks.pass(block, is_reasoning(block)).into_iter().for_each(|span| reader.reasoning(span, seal(block)));
        }
    }
}

fn usage(usage: Value<'_>, known: Usage) -> Usage {
    let of_type = |kind: &'static [u8]| usage.list("iterations").filter(move |it| it.tag("type") == kind);
    let pass =
        |it: Value<'_>| Pass { model: it.get("model").and_then(Value::decode), counts: counts(it, Counts::default()) };
    // The usage's own counts leave these out.
    let mut passes = Vec::from_iter(of_type(b"compaction").chain(of_type(b"advisor_message")).map(pass));
    let mut own = counts(usage, known.counts);
    // They do add up the model's passes before and after its advisor, and only the first is of the request's prompt.
    if let Some(first) = of_type(b"advisor_message").next().and(of_type(b"message").next()).map(pass) {
        passes.push(Pass { model: None, counts: own.zip(first.counts, Tokens::less) });
        own = own.zip(first.counts, Tokens::min);
    }
    Usage {
        counts: own,
        tells_reads: known.tells_reads || count(Some(usage), "cache_read_input_tokens").is_some(),
        tells_lifetime: known.tells_lifetime || usage.get("cache_creation").is_some(),
        passes: if passes.is_empty() { known.passes } else { passes },
        ..known
    }
}

/// Counts are disjoint here, and a stream's later events repeat or leave out the earlier ones.
fn counts(usage: Value<'_>, known: Counts) -> Counts {
    let own = |key| count(Some(usage), key);
    Counts {
        cached: own("cache_read_input_tokens").unwrap_or(known.cached),
        written: own("cache_creation_input_tokens").unwrap_or(known.written),
        long_written: count(usage.get("cache_creation"), "ephemeral_1h_input_tokens").unwrap_or(known.long_written),
        new: own("input_tokens").unwrap_or(known.new),
        output: own("output_tokens").unwrap_or(known.output),
    }
}

fn ending(event: Value<'_>, response: Value<'_>) -> Option<Ending> {
    match event.get("delta").unwrap_or(response).tag("stop_reason") {
        b"" => None,
        b"tool_use" | b"pause_turn" => Some(Ending::ToolCall),
        b"max_tokens" => Some(Ending::Limit),
        _ => Some(Ending::Other),
    }
}

fn listen(event: Value<'_>, said: &mut FirstReply) {
    for block in event.list("content").chain(event.get("content_block")).chain(event.get("delta")) {
        note(said, block.get("id").filter(|_| block.tag("type") == b"tool_use"), block.get("text"));
    }
}

fn error(status: u16, message: &str) -> serde_json::Value {
    let kind = match status {
        401 => "authentication_error",
        402 => "billing_error",
        413 => "request_too_large",
        ..500 => "invalid_request_error",
        _ => "api_error",
    };
    json!({"type": "error", "error": {"type": kind, "message": message}})
}
