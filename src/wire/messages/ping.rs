//! Turns a request into one that only reads its cache.

use bytes::Bytes;
use trommel_core::decision::Decision;
use trommel_core::history::Edit;
use trommel_core::json::{Outline, Value};

/// Whether the provider takes this Messages request with `max_tokens: 0`. Leaving out what it refuses would change the
/// prefix, so that the ping would miss the cache.
pub(super) fn is_possible(request: Value<'_>) -> bool {
    let kind = |key| request.get(key).map_or(&b""[..], |setting| setting.tag("type"));
    let mut context_edits = request.get("context_management").into_iter().flat_map(|it| it.list("edits"));
    request.get("max_tokens").is_some()
        && kind("thinking") != b"enabled"
        && !matches!(kind("tool_choice"), b"any" | b"tool")
        && request.get("output_config").is_none_or(|config| config.get("format").is_none())
        && request.get("compaction").or(request.get("thread")).is_none()
        && !context_edits.any(|edit| edit.tag("type").starts_with(b"compact"))
}

/// `body` asking for no output, with every other byte as it was.
pub fn without_output(body: &Bytes) -> Option<Vec<Bytes>> {
    let outline = Outline::scan(body)?;
    let set = |key, value: &'static str| {
        Some(Edit { span: outline.root().get(key)?.span(), replacement: value.into(), decision: Decision::KeepWarm })
    };
    Some(crate::wire::splice(body, [set("max_tokens", "0")?].into_iter().chain(set("stream", "false")).collect()))
}
