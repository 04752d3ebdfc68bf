//! Claude Code. A settings file's `env` outranks the shell's, so the redirection goes in `--settings`.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};

use super::clouds::{self, BASES, Variables};
use super::launch::{FromShell, Launch};
use crate::hosts::files::{self, string, variable};
use crate::hosts::folders;

const MANAGED: &str = if cfg!(target_os = "macos") {
    "/Library/Application Support/ClaudeCode/managed-settings.json"
} else if cfg!(windows) {
    r"C:\Program Files\ClaudeCode\managed-settings.json"
} else {
    "/etc/claude-code/managed-settings.json"
};
/// Undocumented. With it Claude Code fetches its organisation's policy through a proxy, but also puts `cch`, which is
/// reported to be a checksum of the body, in each request. trommel changes bodies, so it never turns this on.
const FIRST_PARTY: &str = "_CLAUDE_CODE_ASSUME_FIRST_PARTY_BASE_URL";
const WINDOW: &str = "CLAUDE_CODE_AUTO_COMPACT_WINDOW";
/// The windows that Claude Code accepts, and how many tokens before a window's end it compacts.
const WINDOWS: std::ops::RangeInclusive<u64> = 100_000..=1_000_000;
const HEADROOM: u64 = 33_000;

pub fn redirect(launch: &mut Launch) -> anyhow::Result<()> {
    let managed = files::json(Path::new(MANAGED))?;
    // Only one `--settings` counts, so the user's own is carried over.
    let mut own = match launch.take_option(&["--settings"]) {
        Some(inline) if inline.trim_start().starts_with('{') => files::parse_json(&inline).context("--settings")?,
        Some(path) if Path::new(&path).exists() => files::json(Path::new(&path))?,
        Some(path) => bail!("--settings: there is no file {path}"),
        None => json!({}),
    };
    let mut settings = from_files(launch)?;
    files::merge(&mut settings, own.clone());
    files::merge(&mut settings, managed.clone());
    let get = |name: &str| match &settings["env"][name] {
        Value::Null => variable(name),
        Value::String(_) => string(&settings["env"][name]),
        other => Some(other.to_string()),
    };
    let mut environment = Vec::new();
    for (base, upstream) in clouds::upstreams(&get, &launch.home)? {
        ensure!(managed["env"][base].is_null(), "{MANAGED} sets {base}, and nothing overrides that file");
        environment.push((base, launch.via(&upstream, base)?));
        environment.extend(companions(&get, &upstream));
        if settings["env"][base].is_null() {
            let helper =
                (base == clouds::BASE && string(&settings["apiKeyHelper"]).is_some()).then_some("apiKeyHelper");
            launch.from_shell.push(FromShell { helper, ..clouds::from_shell(&get, base) });
        }
        if is_anthropic(&upstream) {
            launch.notes.push(policy_note(&get, &launch.home)?);
        }
    }
    if let Some(tokens) = launch.compact_at.take() {
        let [least, most] = [WINDOWS.start(), WINDOWS.end()].map(|window| (window - HEADROOM) / 1000);
        ensure!(WINDOWS.contains(&(tokens + HEADROOM)), "for Claude Code, --compact-at is from {least}k to {most}k");
        if let Some(switch) =
            ["DISABLE_AUTO_COMPACT", "DISABLE_COMPACT"].into_iter().find(|name| clouds::is_on(&get, name))
        {
            bail!("{switch} is set, so --compact-at would do nothing");
        }
        environment.push((WINDOW, (tokens + HEADROOM).to_string()));
    }
    for (name, value) in environment {
        files::merge(&mut own, json!({"env": {name: value}}));
        launch.set(name, value);
    }
    let file = launch.write("settings.json", &own.to_string())?;
    launch.insert(0, "--settings", file);
    Ok(())
}

/// The variables that go with a redirection from `upstream`, apart from those that the user has set.
fn companions(get: Variables<'_>, upstream: &str) -> Vec<(&'static str, String)> {
    // These headers tell a compaction from a turn.
    let mut defaults = vec![("CLAUDE_CODE_GATEWAY_HINT_HEADERS", "1")];
    // Behind the user's own gateway these were off already, and the gateway may not carry them.
    if is_anthropic(upstream) {
        defaults.extend([("ENABLE_TOOL_SEARCH", "true"), ("CLAUDE_CODE_ENABLE_FINE_GRAINED_TOOL_STREAMING", "1")]);
    }
    defaults.into_iter().filter(|(name, _)| get(name).is_none()).map(|(name, on)| (name, on.into())).collect()
}

/// What the user loses behind a proxy. A policy that Claude Code is known to have is not theirs to lose by accident.
fn policy_note(get: Variables<'_>, home: &Path) -> anyhow::Result<String> {
    if clouds::is_on(get, FIRST_PARTY) {
        return Ok(format!(
            "Claude Code turns Remote Control off behind any proxy. With your {FIRST_PARTY} it also sends what is \
             reported to be a checksum of each request, which trommel's edits do not match"
        ));
    }
    let cache = folders::claude(home).join("remote-settings.json");
    let policy = files::json(&cache)?;
    ensure!(
        policy.as_object().is_none_or(|policy| policy.keys().all(|key| key.starts_with('$'))),
        "your organisation gives Claude Code a policy through claude.ai ({}), and behind a proxy Claude Code would stop \
         fetching it; docs/run.md says what you and your admin can do",
        cache.display()
    );
    Ok("behind any proxy, Claude Code turns Remote Control off, and does not fetch the settings and limits that an \
        organisation sets on claude.ai; a policy that is installed on this machine still applies"
        .to_owned())
}

fn is_anthropic(upstream: &str) -> bool {
    url::Url::parse(upstream).is_ok_and(|url| url.host_str() == Some("api.anthropic.com"))
}

/// The user's settings, with the project's over them.
fn from_files(launch: &Launch) -> anyhow::Result<Value> {
    let user = folders::claude(&launch.home).join("settings.json");
    let sources = launch.option(&["--setting-sources"]);
    let mut settings = json!({});
    for (source, path) in [
        ("user", user.clone()),
        ("project", launch.directory.join(".claude/settings.json")),
        ("local", launch.directory.join(".claude/settings.local.json")),
    ] {
        if sources.as_ref().is_none_or(|sources| sources.contains(source)) {
            let layer = launch.read(&path)?;
            if let Some(base) = BASES.into_iter().find(|base| !layer["env"][base].is_null()) {
                ensure!(
                    path == user || is_trusted(launch),
                    "{} sets {base}; start claude here once by itself, to say whether you trust this folder",
                    path.display()
                );
            }
            files::merge(&mut settings, layer);
        }
    }
    Ok(settings)
}

/// A cloned repository must not redirect keys any sooner than Claude Code would let it. With `-p` it never asks.
fn is_trusted(launch: &Launch) -> bool {
    let state = files::json(&folders::claude_state(&launch.home)).unwrap_or_default();
    let is_accepted = |folder: &Path| state["projects"][&*folder.to_string_lossy()]["hasTrustDialogAccepted"] == true;
    launch.options().any(|option| option == "-p" || option == "--print")
        || launch.directory.ancestors().any(is_accepted)
}
