//! How an agent is told of trommel's MCP server.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use jsonc_parser::cst::CstRootNode;
use serde_json::{Value, json};

use crate::edit::Syntax;
use crate::edit::json::entry;
use crate::files::JSON_SYNTAX;

/// What agents call the server. Markers point to `recall` only if its full name holds this word.
pub const NAME: &str = "trommel";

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
    let text = text.unwrap_or_default();
    if let Some(server) = server {
        return register(Syntax::Json, text, "mcpServers", server);
    }
    let root = CstRootNode::parse(text, &JSON_SYNTAX)?;
    let servers = root.object_value().and_then(|top| entry(&top, "mcpServers")?.object_value());
    while let Some(own) = servers.as_ref().and_then(|servers| entry(servers, NAME)) {
        own.remove();
    }
    Ok(Some(root.to_string()))
}

/// An entry with both a URL and a command would stop its agent from starting.
pub fn check_local(own: &Value) -> anyhow::Result<()> {
    ensure!(own["url"].is_null(), "its server `{NAME}` is reached by URL; to replace it, run this with --remove first");
    Ok(())
}

/// Enters the server in `table`. A value that is right already keeps its layout.
pub fn register(syntax: Syntax, text: &str, table: &str, server: &Server) -> anyhow::Result<Option<String>> {
    let (own, mut text) = (syntax.parse(Some(text))?[table][NAME].clone(), text.to_owned());
    check_local(&own)?;
    for (key, value) in [("command", json!(server.command)), ("args", json!(server.args))] {
        if own[key] != value {
            text = syntax.put(&text, &[table, NAME, key].map(str::to_owned), Some(&value))?;
        }
    }
    Ok(Some(text))
}
