//! Takes a request's digest. What a provider leaves out of its cache key is left out here too.

use std::convert::Infallible;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use quick_cache::sync::Cache;
use regex::bytes::Regex;
use trommel_core::conversation::{Digest, Part};
use trommel_core::json::Value;
use twox_hash::XxHash3_64;

use super::Format;
use super::format::any_lists;

/// Claude Code opens its system text with this line, which the API strips.
const BILLING_LINE: &[u8] = b"x-anthropic-billing-header";
/// These bound what a conversation keeps in memory. Whatever lies past them counts as part of the last entry.
const MAX_SETTINGS: usize = 32;
const MAX_TOOLS: usize = 1000;
const MAX_LINES: usize = 4000;
const MAX_MESSAGES: usize = 20_000;
const MAX_NAME_BYTES: usize = 100;
const REMEMBERED_HEADS: usize = 4096;

type Hash = fn(&[u8]) -> u64;

pub fn of(format: Format, request: Value<'_>) -> Digest {
    with_hash(format, request, XxHash3_64::oneshot)
}

/// The digest's [`Digest::cache_hash`], but the same however the JSON is spelt. That is slow, so it is remembered.
pub fn head(format: Format, request: Value<'_>, digest: &Digest) -> u64 {
    static KNOWN: LazyLock<Cache<u64, u64>> = LazyLock::new(|| Cache::new(REMEMBERED_HEADS));
    let work_out = || Ok::<_, Infallible>(with_hash(format, request, hash_words).cache_hash());
    let Ok(head) = KNOWN.get_or_insert_with(&digest.cache_hash(), work_out);
    head
}

/// Of the words in ASCII letters and digits, in any order.
fn hash_words(json: &[u8]) -> u64 {
    static TOKENS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?-u)\\u....|\\.|[[:alnum:]]+").expect("it is valid"));
    let words = TOKENS.find_iter(json).map(|token| token.as_bytes()).filter(|token| token[0] != b'\\');
    words.map(XxHash3_64::oneshot).fold(0, u64::wrapping_add)
}

fn with_hash(format: Format, request: Value<'_>, hash: Hash) -> Digest {
    let mut digest = Digest::default();
    let line_end = Finder::new(br"\n");
    add_tools(&mut digest, format, request, hash);
    if let Some(text) = format.system_key.and_then(|key| request.get(key)) {
        add_system(&mut digest, text, &line_end, hash);
    }
    for (key, value) in request.members().filter(|(_, value)| value.raw() != b"null") {
        if any_lists(|format| format.cache_settings, key) && digest.settings.len() < MAX_SETTINGS {
            digest.settings.push(part(key, value, hash));
        }
    }
    for message in request.list(format.history_key) {
        let is_leading = digest.messages.is_empty();
        if is_leading && format.tools_item == Some(message.tag("type")) {
            add_tools(&mut digest, format, message, hash);
        } else if is_leading && matches!(message.tag("role"), b"system" | b"developer") {
            message.get("content").into_iter().for_each(|text| add_system(&mut digest, text, &line_end, hash));
        } else {
            push(&mut digest.messages, hash_object(message, hash), MAX_MESSAGES);
        }
    }
    digest
}

fn add_tools(digest: &mut Digest, format: Format, holder: Value<'_>, hash: Hash) {
    for tool in holder.list("tools") {
        let tool = part(format.definition(tool).get("name").or(tool.get("type")).map_or(b"", Value::word), tool, hash);
        match digest.tools.get_mut(MAX_TOOLS - 1) {
            Some(last) => last.hash = last.hash.rotate_left(1) ^ tool.hash,
            None => digest.tools.push(tool),
        }
    }
}

fn add_system(digest: &mut Digest, content: Value<'_>, line_end: &Finder<'_>, hash: Hash) {
    for text in [content.word()].into_iter().chain(content.items().map(|block| block.tag("text"))) {
        let mut start = 0;
        for end in line_end.find_iter(text).chain([text.len()]).filter(|_| !text.is_empty()) {
            if !text[start..end].starts_with(BILLING_LINE) {
                push(&mut digest.system, hash(&text[start..end]), MAX_LINES);
            }
            start = end + line_end.needle().len();
        }
    }
}

fn part(name: &[u8], value: Value<'_>, hash: Hash) -> Part {
    let name = String::from_utf8_lossy(&name[..name.len().min(MAX_NAME_BYTES)]).into_owned();
    let is_deferred = value.get("defer_loading").is_some_and(|flag| flag.raw() == b"true");
    Part { name, hash: hash_object(value, hash) as u32, bytes: if is_deferred { 0 } else { value.raw().len() as u32 } }
}

fn push(hashes: &mut Vec<u32>, hash: u64, limit: usize) {
    match hashes.get_mut(limit - 1) {
        Some(last) => *last = last.rotate_left(1) ^ hash as u32,
        None => hashes.push(hash as u32),
    }
}

/// Leaves out the cache breakpoint, which moves from request to request, and the order of the members.
fn hash_object(value: Value<'_>, hash: Hash) -> u64 {
    let members = value.members().filter(|(key, _)| *key != b"cache_control").map(|(key, member)| {
        let hash = if key == b"content" { hash_content(member, hash) } else { hash(member.raw()) };
        hash.rotate_left(key.len() as u32)
    });
    members.reduce(u64::wrapping_add).unwrap_or_else(|| hash(value.raw()))
}

/// A string is the same as a list of one text part.
fn hash_content(content: Value<'_>, hash: Hash) -> u64 {
    let parts = content.items().map(|part| match part.get("text") {
        Some(text) => hash(text.raw()),
        None => hash_object(part, hash),
    });
    parts.reduce(|hash, part| hash.rotate_left(1) ^ part).unwrap_or_else(|| hash(content.raw()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use trommel_core::json::Outline;

    use super::*;

    fn digest(format: Format, request: &serde_json::Value) -> Digest {
        of(format, Outline::scan(request.to_string().as_bytes()).unwrap().root())
    }

    #[test]
    fn what_the_cache_ignores_is_ignored() {
        let breakpoint = json!({"type": "ephemeral"});
        let marked = json!({
            "max_tokens": 9,
            "tools": [{"name": "bash", "cache_control": breakpoint}],
            "system": [
                {"type": "text", "text": "x-anthropic-billing-header: cc_version=1"},
                {"type": "text", "text": "One.\nTwo.", "cache_control": breakpoint},
            ],
            "messages": [
                {"role": "user", "content": [{"type": "text", "text": "Go.", "cache_control": breakpoint}]},
                {"role": "user", "content": [{"type": "tool_result", "content": "ok", "cache_control": breakpoint}]},
            ],
        });
        let plain = json!({
            "tools": [{"name": "bash"}],
            "system": "One.\nTwo.",
            "messages": [
                {"content": "Go.", "role": "user"},
                {"role": "user", "content": [{"type": "tool_result", "content": [{"type": "text", "text": "ok"}]}]},
            ],
        });
        let (marked, plain) = (digest(Format::Messages, &marked), digest(Format::Messages, &plain));
        assert_eq!((&marked.system, &marked.messages), (&plain.system, &plain.messages));
        assert_eq!((marked.tools[0].hash, marked.settings.len()), (plain.tools[0].hash, 0));
        assert_eq!((plain.system.len(), plain.messages.len()), (2, 2));
    }

    #[test]
    fn leading_items_are_tools_and_system_text_and_later_ones_are_messages() {
        let found = digest(
            Format::Responses,
            &json!({"reasoning": {"effort": "low"}, "input": [
                {"type": "additional_tools", "role": "developer", "tools": [{"type": "custom", "name": "exec"}]},
                {"role": "developer", "content": [{"type": "input_text", "text": "One.\nTwo.\nThree."}]},
                {"role": "user", "content": "Go."},
                {"role": "developer", "content": "A new skill."},
            ]}),
        );
        assert_eq!([&found.tools[0].name, &found.settings[0].name], ["exec", "reasoning"]);
        assert_eq!((found.system.len(), found.messages.len()), (3, 2));
    }

    #[test]
    fn a_change_past_the_limit_still_shows() {
        let [one, other] = ["a", "b"]
            .map(|end| digest(Format::Messages, &json!({"system": "x\n".repeat(2 * MAX_LINES) + end})).system);
        assert!(one != other && one.len() == MAX_LINES);
    }
}
