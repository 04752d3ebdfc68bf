//! Takes the prose out of a JSON Schema. What stays is copied, so numbers and escapes keep their spelling.

use crate::json::{Outline, Value};

/// Keywords that only explain. `default` stays, since it says what leaving a value out means.
const PROSE: [&str; 6] = ["description", "title", "examples", "example", "$comment", "markdownDescription"];
/// Keywords whose value is a schema, or a list of them.
const HOLD_SCHEMAS: [&str; 15] = [
    "items",
    "prefixItems",
    "additionalItems",
    "unevaluatedItems",
    "contains",
    "additionalProperties",
    "unevaluatedProperties",
    "propertyNames",
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "then",
    "else",
];
/// Keywords whose value has a schema under each of its names.
const NAME_SCHEMAS: [&str; 6] =
    ["properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"];
/// What lies deeper stays as it is.
const MAX_DEPTH: usize = 24;

pub fn without_prose(schema: &[u8]) -> Vec<u8> {
    strip(schema, MAX_DEPTH)
}

fn strip(raw: &[u8], depth: usize) -> Vec<u8> {
    // An outline reaches only a few levels down, so each schema gets its own.
    let Some(outline) = (depth > 0).then(|| Outline::scan(raw)).flatten() else { return raw.to_vec() };
    let (schema, inner) = (outline.root(), |value: Value<'_>| strip(value.raw(), depth - 1));
    let is_in = |list: &[&str], key: &[u8]| list.iter().any(|known| known.as_bytes() == key);
    match schema.raw()[0] {
        b'[' => enclosed(b"[]", schema.items().map(inner)),
        b'{' => object(schema.members().filter(|(key, _)| !is_in(&PROSE, key)).map(|(key, value)| {
            let value = if is_in(&HOLD_SCHEMAS, key) {
                inner(value)
            } else if is_in(&NAME_SCHEMAS, key) && value.raw()[0] == b'{' {
                object(value.members().map(|(name, schema)| (name, inner(schema))))
            } else {
                value.raw().to_vec()
            };
            (key, value)
        })),
        _ => raw.to_vec(),
    }
}

fn object<'a>(members: impl Iterator<Item = (&'a [u8], Vec<u8>)>) -> Vec<u8> {
    enclosed(b"{}", members.map(|(key, value)| [b"\"", key, b"\":", &value].concat()))
}

fn enclosed(brackets: &[u8; 2], items: impl Iterator<Item = Vec<u8>>) -> Vec<u8> {
    [&brackets[..1], &items.collect::<Vec<_>>().join(&b','), &brackets[1..]].concat()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    const NAME: &str = "description|title|items|properties|a";

    fn any_value() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![(0..3).prop_map(Value::from), NAME.prop_map(Value::from)];
        leaf.prop_recursive(3, 12, 3, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
                prop::collection::vec((NAME, inner), 0..3).prop_map(Value::from_iter),
            ]
        })
    }

    fn any_schema() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            any::<bool>().prop_map(Value::from),
            "string|object|array".prop_map(|kind| json!({"type": kind, "description": "PROSE"})),
            prop::collection::vec(any_value(), 1..4).prop_map(|values| json!({"title": "PROSE", "enum": values})),
        ];
        leaf.prop_recursive(12, 40, 3, |inner| {
            prop_oneof![
                ("items|not", inner.clone()).prop_map(|(key, schema)| json!({key: schema, "examples": ["PROSE"]})),
                prop::collection::vec(inner.clone(), 1..3).prop_map(|any| json!({"anyOf": any, "$comment": "PROSE"})),
                (prop::collection::vec((NAME, inner.clone()), 0..3), prop::collection::vec(NAME, 0..2), inner)
                    .prop_map(|(named, required, others)| json!({
                        "properties": Value::from_iter(named), "required": required, "additionalProperties": others,
                    })),
            ]
        })
    }

    /// A validator for the keywords above.
    fn accepts(schema: &Value, value: &Value) -> bool {
        let Some(keywords) = schema.as_object() else { return *schema == true };
        let (items, members) = (|| value.as_array().into_iter().flatten(), || value.as_object().into_iter().flatten());
        keywords.iter().all(|(keyword, rule)| {
            let mut listed = rule.as_array().into_iter().flatten();
            match keyword.as_str() {
                "type" if rule == "string" => value.is_string(),
                "type" if rule == "object" => value.is_object(),
                "type" => value.is_array(),
                "enum" => listed.any(|allowed| allowed == value),
                "anyOf" => listed.any(|schema| accepts(schema, value)),
                "not" => !accepts(rule, value),
                "items" => items().all(|item| accepts(rule, item)),
                "required" => !value.is_object() || listed.all(|name| members().any(|(key, _)| name == key)),
                "additionalProperties" => {
                    members().all(|(name, member)| accepts(schema["properties"].get(name).unwrap_or(rule), member))
                }
                _ => true,
            }
        })
    }

    proptest! {
        #![proptest_config(crate::seeded(300))]

        #[test]
        fn it_accepts_the_same_values(schema in any_schema(), values in prop::collection::vec(any_value(), 20)) {
            let short: Value = serde_json::from_slice(&without_prose(format!("{schema:#}").as_bytes())).unwrap();
            prop_assert!(!short.to_string().contains("PROSE"));
            for value in values.iter().chain(schema["enum"].as_array().into_iter().flatten()) {
                prop_assert_eq!(accepts(&short, value), accepts(&schema, value));
            }
        }
    }

    #[test]
    fn values_keep_their_spelling() {
        let kept = r#""maximum":1.0e400,"default":{"title":"\u00e9"},"x-own":{"description":1}"#;
        assert_eq!(without_prose(format!(r#"{{"title":"T",{kept}}}"#).as_bytes()), format!("{{{kept}}}").as_bytes());
    }
}
