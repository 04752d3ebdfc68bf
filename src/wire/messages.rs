//! Anthropic Messages.

use trommel_core::conversation::Kind;
use trommel_core::json::Value;

use super::reader::Reader;

pub fn read<'a>(request: Value<'a>, reader: &mut Reader<'a>) -> Option<()> {
    if request.get("compaction").is_some() {
        reader.shape.kind = Kind::Compaction;
    } else if request.get("thread").is_some() {
        reader.shape.kind = Kind::HeldNext;
    }
    reader.prose(b"system", request.get("system"));
    for message in request.get("messages").filter(|messages| messages.is_array())?.items() {
        let role = message.tag("role");
        reader.enter(message, role == b"assistant");
        for block in message.list("content") {
            match block.tag("type") {
                b"tool_use" => reader.call(block.get("id"), reader.string(block, "name"), block.get("input")),
                b"tool_result" => {
                    let parts = reader.texts(block.get("content"));
                    let is_error = block.get("is_error").is_some_and(|flag| flag.raw() == b"true");
                    reader.result(block.get("tool_use_id"), parts, is_error || block.tag("status") == b"failed");
                }
                b"thinking" | b"redacted_thinking" => reader.signature(block.get("signature").or(block.get("data"))),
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
    Some(())
}
