//! Claude Code. A settings file's `env` outranks the shell's, so the redirection goes in `--settings`.

mod clouds;
mod log;
mod tune;

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};

use self::clouds::{BASES, Variables};
use super::redirect::{FromShell, Redirect, upstream};
use super::{Advice, Agent, Attach, Jobs, Launch, Mcp, Start, mcp};
use crate::address::TOKEN_HEADER;
use crate::files::{self, path_in, string, variable};

pub const AGENT: Agent = Agent {
    name: "claude-code",
    title: "Claude Code",
    program: "claude",
    folder,
    launch: Some(launch),
    compacts: true,
    jobs: Some(Jobs { flags: &["--bg", "--background"], of_run: jobs, restart: "claude respawn" }),
    attach: Some(Attach {
        variables: |home| files::json(&folder(home).join("settings.json")).unwrap_or_default()["env"].clone(),
        proxies: &["HTTP_PROXY", "ALL_PROXY", "HTTPS_PROXY"],
        ..Attach::new(redirect, &["settings.json"])
    }),
    mcp: Some(Mcp { file: state_file, edit: mcp::in_json }),
    log: Some(log::FORMAT),
    tuning: Some(tune::TUNING),
    login: tune::login,
    advice: Advice {
        long_cache: Some("ENABLE_PROMPT_CACHING_1H=1 claude"),
        short_cache: Some("FORCE_PROMPT_CACHING_5M=1 claude"),
        new_conversation: Some("/clear"),
        tool_search: Some("ENABLE_TOOL_SEARCH=true claude"),
        steady_system: Some("claude --exclude-dynamic-system-prompt-sections"),
        remove_server: Some("claude mcp remove"),
        leave_out_tools: Some("claude --disallowedTools="),
    },
};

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
const HEADERS: &str = "ANTHROPIC_CUSTOM_HEADERS";
const WINDOW: &str = "CLAUDE_CODE_AUTO_COMPACT_WINDOW";
/// The windows that Claude Code accepts, and how many tokens before a window's end it compacts.
const WINDOWS: std::ops::RangeInclusive<u64> = 100_000..=1_000_000;
const HEADROOM: u64 = 33_000;

pub fn folder(home: &Path) -> PathBuf {
    path_in("CLAUDE_CONFIG_DIR").unwrap_or_else(|| home.join(".claude"))
}

/// By default it lies beside the folder, not in it.
fn state_file(home: &Path) -> PathBuf {
    path_in("CLAUDE_CONFIG_DIR").unwrap_or_else(|| home.into()).join(".claude.json")
}

fn launch(launch: &mut Launch) -> anyhow::Result<()> {
    // Only one `--settings` counts, so the user's own is carried over.
    let mut own = from_option(&launch.start)?;
    for (key, value) in launch.follow(redirect(&launch.start)?)? {
        launch.set(&key[1], value.as_str().unwrap_or_default());
        files::merge_at(&mut own, &key, value);
    }
    let file = launch.write("settings.json", &own.to_string())?;
    launch.take_option(&["--settings"]);
    launch.insert(0, "--settings", file);
    Ok(())
}

/// Where Claude Code lists its jobs is not documented.
fn jobs(home: &Path, run: &str) -> Vec<String> {
    let uses = |job: &std::fs::DirEntry| {
        files::json(&job.path().join("state.json")).is_ok_and(|state| state["respawnFlags"].to_string().contains(run))
    };
    let jobs = files::entries(&folder(home).join("jobs")).filter(uses);
    jobs.map(|job| job.file_name().to_string_lossy().into_owned()).collect()
}

fn redirect(start: &Start) -> anyhow::Result<Redirect> {
    let (managed, mut redirect) = (files::json(Path::new(MANAGED))?, Redirect::default());
    let mut settings = from_files(start, &mut redirect.files)?;
    files::merge(&mut settings, from_option(start)?);
    files::merge(&mut settings, managed.clone());
    let get = |name: &str| match &settings["env"][name] {
        Value::Null => variable(name),
        Value::String(_) => string(&settings["env"][name]),
        other => Some(other.to_string()),
    };
    for (base, url) in clouds::upstreams(&get, &start.home)? {
        ensure!(managed["env"][base].is_null(), "{MANAGED} sets {base}, and nothing overrides that file");
        let helper = (base == clouds::BASE && string(&settings["apiKeyHelper"]).is_some()).then_some("apiKeyHelper");
        let shell = settings["env"][base].is_null().then(|| FromShell { helper, ..clouds::from_shell(&get, base) });
        let url = upstream(&url, base)?;
        // These headers tell a compaction from a turn.
        let mut companions = vec![("CLAUDE_CODE_GATEWAY_HINT_HEADERS", "1")];
        // Behind the user's own gateway these were off already, and the gateway may not carry them.
        if url.host_str() == Some("api.anthropic.com") {
            companions
                .extend([("ENABLE_TOOL_SEARCH", "true"), ("CLAUDE_CODE_ENABLE_FINE_GRAINED_TOOL_STREAMING", "1")]);
            redirect.notes.push(policy_note(&get, &start.home)?);
        }
        for (name, on) in companions.into_iter().filter(|(name, _)| get(name).is_none()) {
            redirect.set(&["env", name], on);
        }
        redirect.route(&["env", base], url, Some(base), shell);
    }
    let headers = get(HEADERS).unwrap_or_default();
    let others = headers.lines().filter(|line| !line.trim().to_lowercase().starts_with(TOKEN_HEADER));
    let before = String::from_iter(others.flat_map(|line| [line, "\n"]));
    redirect.take_token_at(&["env", HEADERS], format!("{before}{TOKEN_HEADER}: "));
    if let Some(tokens) = start.compact_at {
        let [least, most] = [WINDOWS.start(), WINDOWS.end()].map(|window| (window - HEADROOM) / 1000);
        ensure!(WINDOWS.contains(&(tokens + HEADROOM)), "for Claude Code, --compact-at is from {least}k to {most}k");
        if let Some(switch) =
            ["DISABLE_AUTO_COMPACT", "DISABLE_COMPACT"].into_iter().find(|name| clouds::is_on(&get, name))
        {
            bail!("{switch} is set, so --compact-at would do nothing");
        }
        redirect.set(&["env", WINDOW], (tokens + HEADROOM).to_string());
    }
    Ok(redirect)
}

/// What the user loses behind a proxy. A policy that Claude Code is known to have is not theirs to lose by accident.
fn policy_note(get: Variables<'_>, home: &Path) -> anyhow::Result<String> {
    if clouds::is_on(get, FIRST_PARTY) {
        return Ok(format!(
            "Claude Code turns Remote Control off behind any proxy. With your {FIRST_PARTY} it also sends what is \
             reported to be a checksum of each request, which trommel's edits do not match"
        ));
    }
    let cache = folder(home).join("remote-settings.json");
    let policy = files::json(&cache)?;
    ensure!(
        policy.as_object().is_none_or(|policy| policy.keys().all(|key| key.starts_with('$'))),
        "your organisation gives Claude Code a policy through claude.ai ({}), and behind a proxy Claude Code would stop \
         fetching it; ask your admin to install it on this machine as managed-settings.json, which applies behind a \
         proxy too",
        cache.display()
    );
    Ok("behind any proxy, Claude Code turns Remote Control off, and does not fetch the settings and limits that an \
        organisation sets on claude.ai; a policy that is installed on this machine still applies"
        .to_owned())
}

fn from_option(start: &Start) -> anyhow::Result<Value> {
    match start.option(&["--settings"]) {
        Some(inline) if inline.trim_start().starts_with('{') => files::parse_json(&inline).context("--settings"),
        Some(path) if Path::new(&path).exists() => files::json(Path::new(&path)),
        Some(path) => bail!("--settings: there is no file {path}"),
        None => Ok(json!({})),
    }
}

/// The user's settings, with the project's over them. Notes the files in `read`, the strongest first.
fn from_files(start: &Start, read: &mut Vec<PathBuf>) -> anyhow::Result<Value> {
    let user = folder(&start.home).join("settings.json");
    let sources = start.option(&["--setting-sources"]);
    let mut settings = json!({});
    for (source, path) in [
        ("user", user.clone()),
        ("project", start.directory.join(".claude/settings.json")),
        ("local", start.directory.join(".claude/settings.local.json")),
    ] {
        if sources.as_ref().is_none_or(|sources| sources.contains(source)) {
            let layer = start.read(&path)?;
            if let Some(base) = BASES.into_iter().find(|base| !layer["env"][base].is_null()) {
                ensure!(
                    path == user || is_trusted(start),
                    "{} sets {base}; start claude here once by itself, to say whether you trust this folder",
                    path.display()
                );
            }
            files::merge(&mut settings, layer);
            read.insert(0, path);
        }
    }
    Ok(settings)
}

/// A cloned repository must not redirect keys any sooner than Claude Code would let it. With `-p` it never asks.
fn is_trusted(start: &Start) -> bool {
    let state = files::json(&state_file(&start.home)).unwrap_or_default();
    let is_accepted = |folder: &Path| state["projects"][&*folder.to_string_lossy()]["hasTrustDialogAccepted"] == true;
    start.trusts_project
        || start.options().any(|option| option == "-p" || option == "--print")
        || start.directory.ancestors().any(is_accepted)
}
