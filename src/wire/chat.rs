//! Chat Completions.

use serde_json::json;
use trommel_core::billing::{Counts, Usage};
use trommel_core::conversation::FirstReply;
use trommel_core::json::Value;

use super::format::{Purpose, Spec};
use super::reader::{Reader, Remover};
use super::usage::{count, note};

pub const SPEC: Spec = Spec {
    name: "chat",
    unread_kind: "Unreadable bodies (/chat/completions)",
    paths: &[("/chat/completions", Purpose::Generate)],
    cloud_path: |_| None,
    header: None,
    has_threads: false,
    takes_breakpoints: false,
    history_key: "messages",
    system_key: None,
    tools_item: None,
    tool_wrappers: &["function", "custom"],
    text_parts: &[b"text"],
    opaque_parts: &[b"image_url", b"file", b"input_audio"],
    reasoning_percent: 100,
    cache_settings: &[b"reasoning_effort", b"verbosity", b"response_format", b"parallel_tool_calls", b"service_tier"],
    read,
    without_output: |_| None,
    envelope: None,
    usage: |usage, known| read_usage(["prompt_tokens", "prompt_tokens_details", "completion_tokens"], usage, known),
    ending: |_, _| None,
    listen,
    error,
};

fn read<'a>(request: Value<'a>, reader: &mut Reader<'a>) -> Option<()> {
    reader.long_cache = request.get("prompt_cache_options").is_some_and(|options| options.tag("ttl") == b"12h");
    for message in request.get("messages").filter(|messages| messages.is_array())?.items() {
        let role = message.tag("role");
        reader.enter(message, role == b"assistant");
        if matches!(role, b"tool" | b"function") {
            let parts = reader.texts(message.get("content"));
            reader.result(message.get("tool_call_id"), parts, false);
            continue;
        }
        reader.prose(role, message.get("content"));
        for call in message.list("tool_calls") {
            if let Some(called) = call.get("function").or(call.get("custom")) {
                reader.call(
                    call.get("id"),
                    reader.string(called, "name"),
                    called.get("arguments").or(called.get("input")),
                );
            }
            if let Some(signature) = call.get("extra_content").and_then(|it| it.get("google")?.get("thought_signature"))
            {
                reader.signature(Some(signature));
                reader.fix_reasoning();
            }
        }
        note_reasoning(message, reader);
    }
    reader.find_breakpoint_place(request);
    Some(())
}

/// Gateways carry other vendors' signed reasoning in these members. Plain reasoning goes only along with that.
fn note_reasoning<'a>(message: Value<'a>, reader: &mut Reader<'a>) {
    let seal = |block: Value<'a>| block.get("signature").or(block.get("data"));
    let blocks = || message.list("reasoning_details").chain(message.list("thinking_blocks"));
    blocks().for_each(|block| reader.signature(seal(block)));
    if blocks().any(|block| block.tag("format").starts_with(b"google")) {
        reader.fix_reasoning();
    }
    let mut members = Remover::new(message);
    for (key, value) in blocks().find_map(seal).into_iter().flat_map(|_| message.members()) {
        if let Some(span) = members.pass(value, key.starts_with(b"reasoning") || key == b"thinking_blocks") {
            reader.reasoning(span, value.items().find_map(seal));
        }
    }
}

/// The input's count includes what was read from the cache and written to it.
pub fn read_usage([input, details, output]: [&str; 3], usage: Value<'_>, known: Usage) -> Usage {
    let (own, details) = (|key| count(Some(usage), key), usage.get(details));
    let read = own("prompt_cache_hit_tokens").or(count(details, "cached_tokens"));
    let long = count(details.and_then(|details| details.get("cache_write_tokens_details")), "ttl_12h_tokens");
    let [input, written, long_written, cached, output] =
        [own(input), count(details, "cache_write_tokens"), long, read, own(output)].map(Option::unwrap_or_default);
    let counts = Counts { new: input.less(cached + written), written, long_written, cached, output };
    Usage { counts, tells_reads: read.is_some(), tells_lifetime: long.is_some(), ..known }
}

fn listen(event: Value<'_>, said: &mut FirstReply) {
    if let Some(message) = event.list("choices").next().and_then(|choice| choice.get("delta").or(choice.get("message")))
    {
        note(said, None, message.get("content"));
        message.list("tool_calls").for_each(|call| note(said, call.get("id"), None));
    }
}

fn error(status: u16, message: &str) -> serde_json::Value {
    let kind = match status {
        401 => "authentication_error",
        ..500 => "invalid_request_error",
        _ => "server_error",
    };
    json!({"error": {"message": message, "type": kind, "param": null, "code": null}})
}
