//! Codex. Only the provider's address is overridden: under another provider id, Codex would hide earlier threads.

mod log;
mod mcp;
mod tune;

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde_json::Value;
use url::Url;

use super::redirect::{FromShell, Redirect, upstream};
use super::{Advice, Agent, Attach, Launch, Mcp, PLAIN, RECORD, Start};
use crate::address::{RUN_HEADER, TOKEN_HEADER};
use crate::files::{self, path_in, string, variable};

pub const AGENT: Agent = Agent {
    name: "codex",
    title: "Codex",
    program: "codex",
    folder,
    launch: Some(launch),
    compacts: true,
    attach: Some(Attach::new(redirect, &["config.toml"])),
    mcp: Some(Mcp { file: |home| folder(home).join("config.toml"), edit: mcp::edit }),
    log: Some(log::FORMAT),
    tuning: Some(tune::TUNING),
    advice: Advice { new_conversation: Some("/new"), remove_server: Some("codex mcp remove"), ..PLAIN.advice },
    ..PLAIN
};

/// The proxy sends a request with a ChatGPT login on to that login's own host.
const DEFAULT: &str = "https://api.openai.com/v1";
const CHATGPT: &str = "https://chatgpt.com";
/// Holds the run's secret. A name that began with `TROMMEL_` would be taken for a setting.
const SECRET: &str = "CODEX_TROMMEL_TOKEN";
const NO_HEADERS: &str = "Codex's built-in provider could take a token only where other accounts can read it; in its \
    config.toml, set model_provider = \"own\", and under [model_providers.own] set name = \"OpenAI\", \
    base_url = \"https://api.openai.com/v1\" and requires_openai_auth = true";
/// Paths that hold no secret, and from which Codex may tell what a provider can do.
const PLAIN_PATHS: [&str; 2] = ["/v1", "/backend-api/codex"];

pub fn folder(home: &Path) -> PathBuf {
    path_in("CODEX_HOME").unwrap_or_else(|| home.join(".codex"))
}

/// Codex takes its address only as an argument, which any account can read. So the run's secret goes in a header.
fn launch(launch: &mut Launch) -> anyhow::Result<()> {
    let mut redirect = redirect(&launch.start)?;
    if let [table, id, _] = &redirect.routes[0].key.clone()[..] {
        redirect.set(&[table, id, "env_http_headers", RUN_HEADER], SECRET);
        launch.set(SECRET, launch.secret.clone());
    } else {
        launch.lacks_secret = Some(NO_HEADERS);
    }
    // After the user's own, since the last wins, and a subcommand's may replace those before it.
    let at = launch.start.uses(&["-c", "--config"]).pop().map_or(0, |(range, _)| range.end);
    for (key, value) in redirect.settings(|url, _| Ok(launch.via_in_public(url, &PLAIN_PATHS)))? {
        launch.insert(at, "-c", format!("{}={value}", key.join(".")));
    }
    Ok(())
}

fn redirect(start: &Start) -> anyhow::Result<Redirect> {
    ensure!(!start.options().any(|option| option == "--oss"), "--oss picks its own server; name it as a provider");
    let mut redirect = Redirect::default();
    let settings = settings(start, &mut redirect.files)?;
    check_workspace(&settings)?;
    let id = string(&settings["model_provider"]).unwrap_or("openai".to_owned());
    if id == "openai" {
        let own = string(&settings["openai_base_url"]);
        ensure!(
            own.is_some() || variable("OPENAI_BASE_URL").is_none(),
            "OPENAI_BASE_URL is set, which only some versions of Codex read; unset it, or add -c openai_base_url=URL"
        );
        let shell = own.is_none().then(|| {
            let saved = files::json(&folder(&start.home).join("auth.json")).unwrap_or_default();
            let keys = [variable("CODEX_API_KEY"), variable("OPENAI_API_KEY"), string(&saved["OPENAI_API_KEY"])];
            FromShell::new(false, keys)
        });
        let url = upstream(own.as_deref().unwrap_or(DEFAULT), "openai_base_url")?;
        redirect.route(&["openai_base_url"], url, None, shell);
        redirect.lacks_token = Some(NO_HEADERS);
    } else {
        ensure!(!id.contains('.'), "-c cannot reach the provider {id:?}, because its id has a dot");
        let key = format!("model_providers.{id}.base_url");
        let own = string(&settings["model_providers"][&id]["base_url"]).with_context(|| format!("{key} is not set"))?;
        redirect.route(&["model_providers", &id, "base_url"], upstream(&own, &key)?, None, None);
        redirect.set(&["model_providers", &id, "supports_websockets"], false);
        redirect.take_token_at(&["model_providers", &id, "http_headers", TOKEN_HEADER], String::new());
    }
    if let Some(tokens) = start.compact_at {
        redirect.set(&[tune::COMPACT_AT], tokens);
    }
    Ok(redirect)
}

/// The `chatgpt_base_url` of an attached Codex, which may have been set since it was attached.
pub fn chatgpt_host() -> Option<Url> {
    let folder = Some(folder(&files::home().ok()?)).filter(|folder| folder.join(RECORD).exists())?;
    string(&files::toml(&folder.join("config.toml")).ok()?["chatgpt_base_url"])?.trim().parse().ok()
}

/// The proxy asks chatgpt.com for a workspace's region. Where Codex is told to ask another host, it could answer
/// otherwise, and Codex ignores that answer behind a proxy.
fn check_workspace(settings: &Value) -> anyhow::Result<()> {
    let origin = |url: &Value| Some(Url::parse(url.as_str()?.trim()).ok()?.origin().ascii_serialization());
    let provider = match settings["model_provider"].as_str() {
        None | Some("openai") => origin(&settings["openai_base_url"]),
        Some(id) => match &settings["model_providers"][id] {
            provider if provider["requires_openai_auth"] == true => origin(&provider["base_url"]),
            _ => return Ok(()),
        },
    };
    let required = files::toml("/etc/codex/requirements.toml".as_ref())?;
    let backend = origin(&required["chatgpt_base_url"]).or_else(|| origin(&settings["chatgpt_base_url"]));
    let is_bound = |backend: &String| provider.as_ref().is_none_or(|own| own == backend || own == CHATGPT);
    ensure!(
        variable("CODEX_API_KEY").is_some() || backend.filter(is_bound).is_none_or(|backend| backend == CHATGPT),
        "chatgpt_base_url names a host of your workspace's own, and through this proxy requests could leave its region; \
         run `trommel serve` with upstreams.chatgpt set to that host's /backend-api/codex"
    );
    Ok(())
}

/// The system's settings, then the user's, then a profile, then `-c`. Notes the user's files in `read`.
fn settings(start: &Start, read: &mut Vec<PathBuf>) -> anyhow::Result<Value> {
    let folder = folder(&start.home);
    let mut settings = files::toml("/etc/codex/config.toml".as_ref())?;
    if !start.options().any(|option| option == "--ignore-user-config") {
        files::merge(&mut settings, start.read(&folder.join("config.toml"))?);
        read.push(folder.join("config.toml"));
    }
    if let Some(name) = start.option(&["-p", "--profile"]).or_else(|| string(&settings["profile"])) {
        if let inline @ Value::Object(_) = settings["profiles"][&name].clone() {
            files::merge(&mut settings, inline);
        }
        read.insert(0, folder.join(format!("{name}.config.toml")));
        files::merge(&mut settings, files::toml(&read[0])?);
    }
    for (_, setting) in start.uses(&["-c", "--config"]) {
        let Some((key, text)) = setting.split_once('=') else { continue };
        let value = text.trim().parse::<toml::Value>().map_or(Ok(text.trim().into()), serde_json::to_value)?;
        files::merge_at(&mut settings, &Vec::from_iter(key.trim().split('.')), value);
    }
    Ok(settings)
}
