//! Edits that keep a JSON file's layout.

use anyhow::Context;
use jsonc_parser::cst::{CstInputValue, CstObject, CstObjectProp, CstRootNode};
use serde_json::Value;

use crate::files::JSON_SYNTAX;

/// Sets a key, which is given from the outermost object inwards, or removes it.
pub fn put(text: &str, key: &[String], value: Option<&Value>) -> anyhow::Result<String> {
    let root = CstRootNode::parse(text, &JSON_SYNTAX)?;
    let (name, parents) = key.split_last().context("the key is empty")?;
    let mut parent = root.object_value_or_create().context("it does not hold a JSON object")?;
    for key in parents {
        let inner = entry(&parent, key).map_or_else(|| parent.object_value_or_create(key), |it| it.object_value());
        parent = inner.with_context(|| format!("`{key}` is not an object"))?;
    }
    match (entry(&parent, name), value) {
        (Some(old), Some(value)) => old.set_value(input(value.clone())),
        (None, Some(value)) => drop(parent.append(name, input(value.clone()))),
        (old, None) => old.into_iter().for_each(CstObjectProp::remove),
    }
    Ok(root.to_string())
}

/// Of two entries with one name, programs heed the last.
pub fn entry(object: &CstObject, key: &str) -> Option<CstObjectProp> {
    let is_it = |entry: &CstObjectProp| entry.name().is_some_and(|name| name.decoded_value().is_ok_and(|it| it == key));
    object.properties().into_iter().rfind(is_it)
}

fn input(value: Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(value) => value.into(),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => text.into(),
        Value::Array(items) => CstInputValue::Array(items.into_iter().map(input).collect()),
        Value::Object(map) => CstInputValue::Object(map.into_iter().map(|(key, value)| (key, input(value))).collect()),
    }
}
