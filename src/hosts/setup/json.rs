//! The entry in the `mcpServers` of Claude Code and Claude Desktop.

use jsonc_parser::cst::CstRootNode;

use super::{Invocation, NAME, reached_by_url};
use crate::hosts::edit::json::{entry, object, set};
use crate::hosts::files::JSON_SYNTAX;

const SERVERS: &str = "mcpServers";

pub(super) fn edit(text: &str, launch: Option<&Invocation>) -> anyhow::Result<String> {
    let root = CstRootNode::parse(text, &JSON_SYNTAX)?;
    match launch {
        Some(launch) => register(&root, launch)?,
        None => {
            let servers = root.object_value().and_then(|top| entry(&top, SERVERS)?.object_value());
            while let Some(own) = servers.as_ref().and_then(|servers| entry(servers, NAME)) {
                own.remove();
            }
        }
    }
    Ok(root.to_string())
}

fn register(root: &CstRootNode, launch: &Invocation) -> anyhow::Result<()> {
    let entry = object(root, [SERVERS, NAME])?;
    if entry.get("url").is_some() {
        return Err(reached_by_url());
    }
    set(&entry, "command", launch.command.as_str());
    set(&entry, "args", launch.args.clone());
    Ok(())
}
