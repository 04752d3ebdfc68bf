//! Edits that keep a JSON file's layout.

use anyhow::Context;
use jsonc_parser::cst::{CstInputValue, CstObject, CstObjectProp, CstRootNode};
use serde_json::Value;

use crate::files::JSON_SYNTAX;

/// Sets a key, which is given from the outermost object inwards, or removes it.
pub fn put(text: &str, key: &[String], value: Option<&Value>) -> anyhow::Result<String> {
    let root = CstRootNode::parse(text, &JSON_SYNTAX)?;
    let (name, parents) = key.split_last().context("the key is empty")?;
    let parent = object(&root, parents.iter().map(String::as_str))?;
    if let Some(value) = value {
        set(&parent, name, value.clone());
    } else if let Some(entry) = entry(&parent, name) {
        entry.remove();
    }
    Ok(root.to_string())
}

pub fn object<'a>(root: &CstRootNode, keys: impl IntoIterator<Item = &'a str>) -> anyhow::Result<CstObject> {
    let mut object = root.object_value_or_create().context("it does not hold a JSON object")?;
    for key in keys {
        let inner = entry(&object, key).map_or_else(|| object.object_value_or_create(key), |it| it.object_value());
        object = inner.with_context(|| format!("`{key}` is not an object"))?;
    }
    Ok(object)
}

/// Of two entries with one name, programs heed the last.
pub fn entry(object: &CstObject, key: &str) -> Option<CstObjectProp> {
    let is_it = |entry: &CstObjectProp| entry.name().is_some_and(|name| name.decoded_value().is_ok_and(|it| it == key));
    object.properties().into_iter().rfind(is_it)
}

/// A value that is right already keeps its layout.
pub fn set(object: &CstObject, key: &str, value: impl Into<Value>) {
    let value = value.into();
    match entry(object, key) {
        Some(old) if old.value().and_then(|old| old.to_serde_value()).as_ref() == Some(&value) => {}
        Some(old) => old.set_value(input(value)),
        None => drop(object.append(key, input(value))),
    }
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
