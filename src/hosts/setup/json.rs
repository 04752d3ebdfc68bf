//! The `mcpServers` object of Claude Code and Claude Desktop.

use anyhow::Context;
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use serde_json::Value;

use super::{Launch, NAME, reached_by_url};

const SERVERS: &str = "mcpServers";

/// The parser's defaults would pass a damaged file, such as one that lacks a comma.
const SYNTAX: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

pub(super) fn edit(text: &str, launch: Option<&Launch>) -> anyhow::Result<String> {
    let root = CstRootNode::parse(text, &SYNTAX)?;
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
