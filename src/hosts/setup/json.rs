//! Edits that keep a JSON file's layout: of any one key, and of the `mcpServers` of Claude Code and Claude Desktop.

use anyhow::Context;
use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use serde_json::Value;

use super::{Launch, NAME, reached_by_url};

const SERVERS: &str = "mcpServers";

pub(super) fn edit(text: &str, launch: Option<&Launch>) -> anyhow::Result<String> {
    let root = CstRootNode::parse(text, &crate::hosts::JSON_SYNTAX)?;
    match launch {
        Some(launch) => register(&root, launch)?,
        None => {
            if let Some(entry) = root.object_value().and_then(|top| top.object_value(SERVERS)?.get(NAME)) {
                entry.remove();
            }
        }
    }
    Ok(root.to_string())
}

/// Sets a key, which is given from the outermost object inwards, or removes it.
pub fn put(text: &str, key: &[String], value: Option<&Value>) -> anyhow::Result<String> {
    let root = CstRootNode::parse(text, &crate::hosts::JSON_SYNTAX)?;
    let (name, parents) = key.split_last().context("the key is empty")?;
    let parent = object(&root, parents.iter().map(String::as_str))?;
    if let Some(value) = value {
        set(&parent, name, value.clone());
    } else if let Some(entry) = parent.get(name) {
        entry.remove();
    }
    Ok(root.to_string())
}

fn object<'a>(root: &CstRootNode, keys: impl IntoIterator<Item = &'a str>) -> anyhow::Result<CstObject> {
    let mut object = root.object_value_or_create().context("it does not hold a JSON object")?;
    for key in keys {
        object = object.object_value_or_create(key).with_context(|| format!("`{key}` is not an object"))?;
    }
    Ok(object)
}

fn register(root: &CstRootNode, launch: &Launch) -> anyhow::Result<()> {
    let entry = object(root, [SERVERS, NAME])?;
    if entry.get("url").is_some() {
        return Err(reached_by_url());
    }
    set(&entry, "command", launch.command.as_str());
    set(&entry, "args", launch.args.clone());
    Ok(())
}

/// A value that is right already keeps its layout.
fn set(entry: &CstObject, key: &str, value: impl Into<Value>) {
    let value = value.into();
    match entry.get(key) {
        Some(old) if old.value().and_then(|old| old.to_serde_value()).as_ref() == Some(&value) => {}
        Some(old) => old.set_value(input(value)),
        None => drop(entry.append(key, input(value))),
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
