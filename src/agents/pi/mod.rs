//! pi. A temporary extension reroutes its requests, and leaves each model's address as it is: pi tells from that
//! address which dialect a provider speaks.

mod log;
mod mcp;

use std::path::{Path, PathBuf};

use url::Url;

use super::redirect::{Redirect, Script, upstream};
use super::{Advice, Agent, Attach, Launch, Login, Mcp, PLAIN, Start};
use crate::files::{self, path_in};

pub const AGENT: Agent = Agent {
    name: "pi",
    title: "pi",
    program: "pi",
    folder,
    launch: Some(launch),
    attach: Some(Attach::new(redirect, &["extensions/trommel-proxy.js"])),
    mcp: Some(Mcp { file: |home| folder(home).join("extensions").join("trommel.ts"), edit: mcp::edit }),
    log: Some(log::FORMAT),
    login: |home| match files::json(&folder(home).join("auth.json")).unwrap_or_default()["anthropic"]["type"].as_str() {
        Some("oauth") => Login::Subscription,
        _ => Login::Unknown,
    },
    advice: Advice { long_cache: Some("PI_CACHE_RETENTION=long pi"), new_conversation: Some("/new"), ..PLAIN.advice },
    ..PLAIN
};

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

pub fn folder(home: &Path) -> PathBuf {
    match path_in("PI_CODING_AGENT_DIR") {
        // pi expands a tilde itself.
        Some(folder) => folder.strip_prefix("~").map_or_else(|_| folder.clone(), |rest| home.join(rest)),
        None => home.join(".pi").join("agent"),
    }
}

fn launch(launch: &mut Launch) -> anyhow::Result<()> {
    if launch.start.options().next().is_some_and(|first| SUBCOMMANDS.contains(&first)) {
        return Ok(());
    }
    for (_, script) in launch.follow(redirect(&launch.start)?)? {
        let extension = launch.write("trommel.js", script.as_str().unwrap_or_default())?;
        launch.insert(0, "--extension", extension);
    }
    Ok(())
}

fn redirect(start: &Start) -> anyhow::Result<Redirect> {
    let origin = |url: &str| upstream(&Url::parse(url).ok()?.origin().ascii_serialization(), "baseUrl").ok();
    let mut models = files::json(&folder(&start.home).join("models.json"))?;
    let used = files::fields(&mut models, "baseUrl").into_iter().filter_map(|url| origin(url)).collect();
    let built_in = BUILT_IN.into_iter().filter_map(origin).collect();
    Ok(Redirect {
        script: Some(Script { template: include_str!("proxy.js"), used, built_in, token: None }),
        ..Redirect::default()
    })
}
