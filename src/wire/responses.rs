//! OpenAI Responses.

use trommel_core::conversation::{FirstReply, Kind};
use trommel_core::history::Text;
use trommel_core::json::Value;

use super::chat;
use super::format::{Purpose, Spec};
use super::reader::{Reader, Remover};
use super::usage::note;

pub const SPEC: Spec = Spec {
    name: "responses",
    unread_kind: "Unreadable bodies (/responses)",
    paths: &[
        ("/responses", Purpose::Generate),
        ("/responses/compact", Purpose::Compact),
        ("/responses/input_tokens", Purpose::Count),
    ],
    history_key: "input",
    system_key: Some("instructions"),
    tools_item: Some(b"additional_tools"),
    text_parts: &[b"input_text", b"output_text"],
    opaque_parts: &[b"input_image", b"input_file"],
    // An assumption, on the low side.
    reasoning_percent: 50,
    cache_settings: &[b"reasoning", b"text", b"prompt_cache_key"],
    read,
    envelope: Some("response"),
    usage: |usage, known| chat::read_usage(["input_tokens", "input_tokens_details", "output_tokens"], usage, known),
    listen,
    ..chat::SPEC
};

fn read<'a>(request: Value<'a>, reader: &mut Reader<'a>) -> Option<()> {
    if request.get("previous_response_id").or(request.get("conversation")).is_some() {
        reader.shape.kind = Kind::HeldNext;
    }
    reader.long_cache = request.get("prompt_cache_options").is_some_and(|options| options.tag("ttl") == b"12h");
    reader.prose(b"system", request.get("instructions"));
    let input = request.get("input")?;
    if input.is_string() {
        reader.enter(input, false);
        reader.prose(b"user", Some(input));
    }
    let (mut remover, mut follows_reasoning) = (Remover::new(input), false);
    for item in input.items() {
        let (kind, role) = (item.tag("type"), item.tag("role"));
        let id = item.get("call_id").or(item.get("id"));
        let by_model = role == b"assistant" || kind == b"reasoning" || kind.ends_with(b"_call");
        reader.enter(item, by_model);
        if let Some(span) = remover.pass(item, kind == b"reasoning") {
            reader.reasoning(span, item.get("encrypted_content"));
        } else if follows_reasoning && by_model {
            note_link(item, reader);
        }
        follows_reasoning = by_model && (follows_reasoning || kind == b"reasoning");
        match kind {
            b"" | b"message" => reader.prose(role, item.get("content")),
            b"function_call" | b"custom_tool_call" => {
                let name = match (
                    item.get("namespace").and_then(Value::decode::<String>),
                    item.get("name").and_then(Value::decode::<String>),
                ) {
                    (Some(namespace), Some(name)) => Some(Text::of(&format!("{namespace}.{name}"))),
                    _ => reader.string(item, "name"),
                };
                reader.call(id, name, item.get("arguments").or(item.get("input")));
            }
            b"shell_call" | b"local_shell_call" => reader.call(id, Some(Text::of("shell")), item.get("action")),
            b"apply_patch_call" => reader.call(id, Some(Text::of("apply_patch")), item.get("operation")),
            b"function_call_output"
            | b"custom_tool_call_output"
            | b"local_shell_call_output"
            | b"apply_patch_call_output" => {
                reader.result_with_images(id, item.get("output"), item.tag("status") == b"failed")
            }
            b"shell_call_output" => {
                let streams =
                    item.list("output").flat_map(|chunk| ["stdout", "stderr"].map(|key| reader.string(chunk, key)));
                reader.result(id, streams.flatten().collect(), false);
            }
            b"reasoning" | b"compaction" => {
                reader.shape.has_summary |= kind == b"compaction";
                reader.signature(item.get("encrypted_content"));
            }
            b"item_reference" => reader.fix_reasoning(),
            b"additional_tools" => reader.offer(item),
            b"compaction_trigger" => reader.shape.kind = Kind::Compaction,
            _ => {}
        }
    }
    Some(())
}

/// An item's id ties it to the reasoning before it, and is refused without that. Only some items can do without theirs.
fn note_link<'a>(item: Value<'a>, reader: &mut Reader<'a>) {
    let (mut members, kind) = (Remover::new(item), item.tag("type"));
    for span in item.members().filter_map(|(key, value)| members.pass(value, key == b"id")) {
        match matches!(kind, b"" | b"message") || item.get("call_id").is_some() {
            true => reader.reasoning(span, None),
            false => reader.fix_reasoning(),
        }
    }
}

fn listen(event: Value<'_>, said: &mut FirstReply) {
    let done = event.get("item").filter(|_| event.tag("type") == b"response.output_item.done");
    for item in event.list("output").chain(done).filter(|item| item.tag("type") != b"reasoning") {
        note(said, item.get("call_id"), item.list("content").find_map(|part| part.get("text")));
    }
}
