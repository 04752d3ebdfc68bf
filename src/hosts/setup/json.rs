//! The `mcpServers` object of Claude Code and Claude Desktop.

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

fn register(root: &CstRootNode, launch: &Launch) -> anyhow::Result<()> {
    let mut entry = root.object_value_or_create().context("it does not hold a JSON object")?;
    for key in [SERVERS, NAME] {
        entry = entry.object_value_or_create(key).with_context(|| format!("`{key}` is not an object"))?;
    }
    if entry.get("url").is_some() {
        return Err(reached_by_url());
    }
    set(&entry, "command", launch.command.as_str());
    set(&entry, "args", launch.args.clone());
    Ok(())
}

/// A value that is right already keeps its layout.
fn set(entry: &CstObject, key: &str, value: impl Clone + Into<Value> + Into<CstInputValue>) {
    match entry.get(key) {
        Some(old) if old.value().and_then(|old| old.to_serde_value()) == Some(value.clone().into()) => {}
        Some(old) => old.set_value(value.into()),
        None => drop(entry.append(key, value.into())),
    }
}
