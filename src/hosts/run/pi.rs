//! pi. A temporary extension reroutes its requests, and leaves each model's address as it is: pi tells from that
//! address which dialect a provider speaks.

use std::collections::BTreeMap;

use super::launch::Launch;
use crate::hosts::files;
use crate::hosts::folders;

/// The hosts of built-in providers that speak a format which trommel reads.
const BUILT_IN: [&str; 12] = [
    "https://api.anthropic.com",
    "https://api.openai.com",
    "https://chatgpt.com",
    "https://api.deepseek.com",
    "https://openrouter.ai",
    "https://api.x.ai",
    "https://api.groq.com",
    "https://api.cerebras.ai",
    "https://api.z.ai",
    "https://api.moonshot.ai",
    "https://api.minimax.io",
    "https://opencode.ai",
];
/// pi knows these only as its first argument, and they call no model.
const SUBCOMMANDS: [&str; 8] = ["auth", "config", "install", "list", "mcp", "remove", "uninstall", "update"];

pub fn redirect(launch: &mut Launch) -> anyhow::Result<()> {
    if launch.options().next().is_some_and(|first| SUBCOMMANDS.contains(&first)) {
        return Ok(());
    }
    let mut models = files::json(&folders::pi(&launch.home).join("models.json"))?;
    let own = files::fields(&mut models, "baseUrl").into_iter().map(|url| url.as_str());
    let mut routes = BTreeMap::new();
    for url in own.chain(BUILT_IN).filter_map(|url| url::Url::parse(url).ok()) {
        let origin = url.origin().ascii_serialization();
        if let Ok(route) = launch.via(&origin, "baseUrl") {
            routes.insert(origin, route);
        }
    }
    let source = include_str!("pi.js").replace("routes = {}", &format!("routes = {}", serde_json::to_string(&routes)?));
    let extension = launch.write("trommel.js", &source)?;
    launch.insert(0, "--extension", extension);
    Ok(())
}
