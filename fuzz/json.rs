//! The JSON index against serde_json.

#![no_main]

use serde::de::IgnoredAny;
use trommel_core::json::{Outline, Value};

libfuzzer_sys::fuzz_target!(|source: &[u8]| {
    let is_valid = serde_json::from_slice::<IgnoredAny>(source).is_ok();
    let Some(outline) = Outline::scan(source) else { return assert!(!is_valid, "valid JSON was refused") };
    assert_eq!(outline.root().raw(), source.trim_ascii());
    assert!(serde_json::from_slice::<IgnoredAny>(&without_strings(source)).is_ok(), "broken JSON was taken");
    check(outline.root(), is_valid, 0);
});

/// The index does not look inside strings, so it is compared on a text whose strings are empty.
fn without_strings(source: &[u8]) -> Vec<u8> {
    let (mut kept, mut bytes, mut is_inside) = (Vec::new(), source.iter().copied(), false);
    while let Some(byte) = bytes.next() {
        is_inside ^= byte == b'"';
        if byte == b'"' || !is_inside {
            kept.push(byte);
        } else if byte == b'\\' {
            bytes.next();
        }
    }
    kept
}

/// Edits are spliced in by span, so each child must be a whole value, within its parent and after its sibling.
fn check(value: Value<'_>, is_valid: bool, depth: usize) {
    assert!(!is_valid || value.decode::<IgnoredAny>().is_some());
    if let Some(items) = value.decode::<Vec<IgnoredAny>>().filter(|_| depth < 8) {
        assert_eq!(value.items().count(), items.len());
    }
    for key in value.members().filter_map(|(key, _)| str::from_utf8(key).ok()) {
        let (_, first) = value.members().find(|(name, _)| *name == key.as_bytes()).unwrap();
        assert_eq!(value.get(key).map(Value::span), (first.raw() != b"null").then(|| first.span()));
    }
    let mut end = value.span().start;
    for child in value.items().chain(value.members().map(|(_, member)| member)) {
        assert!(end < child.span().start && child.span().end < value.span().end);
        end = child.span().end;
        check(child, is_valid, depth + 1);
    }
}
