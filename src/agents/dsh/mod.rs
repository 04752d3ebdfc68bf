//! DeepSeek Harness. A patch replaces all settings of a provider, so an attachment is a plugin that reroutes requests.

mod log;
mod patch;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use serde_json::json;

use super::redirect::{Redirect, Script, upstream};
use super::{Agent, Attach, Launch, Loader, Mcp, PLAIN, Start, mcp};
use crate::files::{self, path_in, variable};

pub const AGENT: Agent = Agent {
    name: "dsh",
    title: "DeepSeek Harness",
    program: "dsh",
    folder,
    launch: Some(launch),
    attach: Some(Attach {
        loader: Some(Loader { file: PATCH, edit: load_script }),
        ..Attach::new(redirect, &[SCRIPT])
    }),
    mcp: Some(Mcp { file: |home| folder(home).join(PATCH), edit: register }),
    log: Some(log::FORMAT),
    ..PLAIN
};

const BASE: &str = "DEEPSEEK_BASE_URL";
const DEFAULT: &str = "https://api.deepseek.com/anthropic";
const SCRIPT: &str = "trommel-proxy.js";
const PATCH: &str = "cordis.patch.yml";

fn folder(home: &Path) -> PathBuf {
    path_in("DSH_HOME").unwrap_or_else(|| home.join(".dsh"))
}

fn load_script(text: Option<&str>, is_loaded: bool) -> anyhow::Result<Option<String>> {
    patch::load(text, "trommel-proxy", is_loaded.then(|| json!({"name": format!("./{SCRIPT}")})))
}

fn register(text: Option<&str>, server: Option<&mcp::Server>) -> anyhow::Result<Option<String>> {
    let plugin = |mcp::Server { command, args, .. }: &mcp::Server| {
        // The server's log goes to the harness's own screen.
        let config = json!({"env": {"TROMMEL_LOG__LEVEL": "error"}, "transport": "stdio", "serverName": mcp::NAME, "command": command, "args": args});
        json!({"name": "@deepseek-ai/dsh-mcp-client", "config": config})
    };
    patch::load(text, "trommel-tools", server.map(plugin))
}

fn redirect(start: &Start) -> anyhow::Result<Redirect> {
    static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?m)^[^#\n]*?baseURL["']?\s*:\s*["']?(https?://[^/\s"',}]+)"#).expect("a valid pattern")
    });
    let origin = |url: &str, source| upstream(&upstream(url, source)?.origin().ascii_serialization(), source);
    let mut used = Vec::from_iter(variable(BASE).map(|url| origin(&url, BASE)).transpose()?);
    let folder = folder(&start.home);
    for folder in files::entries(&folder.join("profiles")).map(|entry| entry.path()).chain([folder.clone()]) {
        let text = if folder.is_dir() { files::text(&folder.join(PATCH))? } else { continue };
        used.extend(ADDRESS.captures_iter(&text).filter_map(|found| origin(&found[1], PATCH).ok()));
    }
    // Such an address is that of a run, or of a server that the requests pass already.
    if variable(BASE).is_some_and(|url| url.contains("/via/")) {
        used.remove(0);
    }
    let default = origin(DEFAULT, BASE)?;
    let (used, built_in) = if used.is_empty() { (vec![default], Vec::new()) } else { (used, vec![default]) };
    Ok(Redirect {
        script: Some(Script { template: include_str!("proxy.js"), used, built_in, token: None }),
        ..Redirect::default()
    })
}

fn launch(launch: &mut Launch) -> anyhow::Result<()> {
    // It takes this variable from no `.env` file.
    let url = launch.via(&upstream(variable(BASE).as_deref().unwrap_or(DEFAULT), BASE)?);
    launch.set(BASE, url);

    let folder = folder(&launch.start.home);
    let mut patches = vec![folder.join(PATCH)];
    patches.extend(launch.start.option(&["--profile"]).map(|name| folder.join("profiles").join(name).join(PATCH)));
    patches.extend(launch.start.uses(&["--patch"]).into_iter().map(|(_, path)| path.into()));
    for patch in patches.into_iter().filter(|_| !folder.join(super::RECORD).exists()) {
        if files::text(&patch)?.lines().any(|line| line.contains("baseURL") && !line.trim_start().starts_with('#')) {
            let note = format!("{} sets a baseURL, which goes direct; give it as {BASE} instead", patch.display());
            launch.notes.push(note);
        }
    }
    Ok(())
}
