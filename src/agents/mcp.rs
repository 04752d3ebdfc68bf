//! How an agent is told of trommel's MCP server.

use std::path::{Path, PathBuf};

use jsonc_parser::cst::CstRootNode;
use serde_json::Value;

use crate::edit::json::{entry, object, set};
use crate::files::JSON_SYNTAX;

/// What agents call the server. Markers point to `recall` only if its full name holds this word.
pub const NAME: &str = "trommel";
const SERVERS: &str = "mcpServers";

pub struct Mcp {
    /// Given the home folder.
    pub file: fn(&Path) -> PathBuf,
    /// The file's text with the server registered or, without one, with its entry gone. `None` stands for no file.
    pub edit: fn(Option<&str>, Option<&Server>) -> anyhow::Result<Option<String>>,
}

#[derive(serde::Serialize)]
pub struct Server {
    pub command: String,
    pub args: Vec<String>,
    pub version: &'static str,
    pub tools: Vec<Value>,
}

/// For an agent that lists its servers under `mcpServers` in a JSON file.
pub fn in_json(text: Option<&str>, server: Option<&Server>) -> anyhow::Result<Option<String>> {
    let root = CstRootNode::parse(text.unwrap_or_default(), &JSON_SYNTAX)?;
    match server {
        Some(server) => register(&root, server)?,
        None => {
            let servers = root.object_value().and_then(|top| entry(&top, SERVERS)?.object_value());
            while let Some(own) = servers.as_ref().and_then(|servers| entry(servers, NAME)) {
                own.remove();
            }
        }
    }
    Ok(Some(root.to_string()))
}

fn register(root: &CstRootNode, server: &Server) -> anyhow::Result<()> {
    let entry = object(root, [SERVERS, NAME])?;
    if entry.get("url").is_some() {
        return Err(reached_by_url());
    }
    set(&entry, "command", server.command.as_str());
    set(&entry, "args", server.args.clone());
    Ok(())
}

/// An entry with both a URL and a command would stop its agent from starting.
pub fn reached_by_url() -> anyhow::Error {
    anyhow::anyhow!("its server `{NAME}` is reached by URL; to replace it, run this with --remove first")
}
