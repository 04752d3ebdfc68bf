//! Chat Completions.

use trommel_core::json::Value;

use super::reader::Reader;

pub fn read<'a>(request: Value<'a>, reader: &mut Reader<'a>) -> Option<()> {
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
            reader.signature(call.get("extra_content").and_then(|extra| extra.get("google")?.get("thought_signature")));
        }
        // Gateways carry other vendors' signed reasoning in these.
        for reasoning in message.list("reasoning_details").chain(message.list("thinking_blocks")) {
            reader.signature(reasoning.get("signature").or(reasoning.get("data")));
        }
    }
    Some(())
}
