//! Finds the place for a cache breakpoint in a request for Claude that has none.

use memchr::memmem;
use trommel_core::json::Value;
use trommel_core::repair::BreakpointPlace;

const KEY: &[u8] = b"\"cache_control\"";

/// On the last block of the last message from the person or a tool. Every host of the Messages API takes a breakpoint
/// there, while some refuse one at the top level.
pub fn place(request: Value<'_>) -> Option<BreakpointPlace> {
    if has_breakpoint(request.raw()) {
        return None;
    }
    let message = request.list("messages").filter(|message| matches!(message.tag("role"), b"user" | b"tool")).last()?;
    let content = message.get("content")?;
    if content.is_string() {
        return (!content.word().is_empty()).then(|| BreakpointPlace::Text(content.span()));
    }
    let takes_one = |block: &Value<'_>| match block.tag("type") {
        b"text" => !block.tag("text").is_empty(),
        kind => matches!(kind, b"tool_result" | b"image" | b"document"),
    };
    let block = content.items().filter(takes_one).last()?;
    Some(match block.members().find(|(key, _)| *key == b"cache_control") {
        Some((_, null)) => BreakpointPlace::Null(null.span()),
        None => BreakpointPlace::Block(block.span().end - 1),
    })
}

/// Within a string the quotes would be escaped, so this finds only keys, at any depth.
fn has_breakpoint(body: &[u8]) -> bool {
    memmem::find_iter(body, KEY).any(|at| {
        let value = body[at + KEY.len()..].trim_ascii_start().strip_prefix(b":");
        value.is_some_and(|value| !value.trim_ascii_start().starts_with(b"null"))
    })
}
