//! Codex. Only the provider's address is overridden: under another provider id, Codex would hide earlier threads.

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use super::folder::Folder;
use super::launch::{FromShell, Launch};
use crate::hosts::files::{self, string, variable};
use crate::hosts::folders;
use crate::service::runs;

/// The proxy sends a request with a ChatGPT login on to that login's own host.
const DEFAULT: &str = "https://api.openai.com/v1";
const CHATGPT: &str = "https://chatgpt.com";
/// Holds the run's secret. A name that began with `TROMMEL_` would be taken for a setting.
const SECRET: &str = "CODEX_TROMMEL_TOKEN";
/// Paths that hold no secret, and from which Codex may tell what a provider can do.
const PLAIN_PATHS: [&str; 2] = ["/v1", "/backend-api/codex"];

pub fn redirect(launch: &mut Launch) -> anyhow::Result<()> {
    ensure!(!launch.options().any(|option| option == "--oss"), "--oss picks its own server; name it as a provider");
    let settings = settings(launch)?;
    check_workspace(&settings)?;
    let id = string(&settings["model_provider"]).unwrap_or("openai".to_owned());
    let mut overrides = Vec::new();
    if id == "openai" {
        let own = string(&settings["openai_base_url"]);
        ensure!(
            own.is_some() || variable("OPENAI_BASE_URL").is_none(),
            "OPENAI_BASE_URL is set, which only some versions of Codex read; unset it, or add -c openai_base_url=URL"
        );
        if own.is_none() {
            let saved = files::json(&folders::codex(&launch.home).join("auth.json")).unwrap_or_default();
            let keys = [variable("CODEX_API_KEY"), variable("OPENAI_API_KEY"), string(&saved["OPENAI_API_KEY"])];
            launch.from_shell.push(FromShell::new(&["openai_base_url"], false, keys));
        }
        let url = launch.via(own.as_deref().unwrap_or(DEFAULT), "openai_base_url")?;
        overrides.push(format!("openai_base_url={}", json!(url)));
    } else {
        ensure!(!id.contains('.'), "-c cannot reach the provider {id:?}, because its id has a dot");
        let key = format!("model_providers.{id}.base_url");
        let own = string(&settings["model_providers"][&id]["base_url"]).with_context(|| format!("{key} is not set"))?;
        overrides.push(format!("{key}={}", json!(launch.via(&own, &key)?)));
        overrides.push(format!("model_providers.{id}.supports_websockets=false"));
    }
    overrides.extend(launch.compact_at.take().map(|tokens| format!("model_auto_compact_token_limit={tokens}")));
    // After the user's own, since the last wins, and a subcommand's may replace those before it.
    let at = launch.uses(&["-c", "--config"]).pop().map_or(0, |(range, _)| range.end);
    overrides.into_iter().for_each(|setting| launch.insert(at, "-c", setting));
    Ok(())
}

/// Codex takes its address only as an argument, which any account can read. So this takes the run's secret out of the
/// address, and moves a gateway's path, which may hold a key, to `upstream`. Returns whether Codex will send the secret
/// in a header, which its built-in provider cannot be told to do.
pub fn conceal(launch: &mut Launch, folder: &Folder, upstream: &mut Option<String>) -> anyhow::Result<bool> {
    let address = launch.address(0);
    let found = launch.uses(&["-c"]).into_iter().find_map(|(range, setting)| {
        let (key, path) = setting.split_once(&format!("=\"{address}"))?;
        Some((range, key.to_owned(), path.trim_end_matches('"').to_owned()))
    });
    let (range, key, mut path) = found.context("Codex was given no address")?;
    if let Some(upstream) = upstream.as_mut().filter(|_| !PLAIN_PATHS.contains(&path.as_str())) {
        upstream.push_str(&std::mem::take(&mut path));
    }
    let url = address.replace(&folder.secret, &folder.name) + &path;
    launch.arguments[range.end - 1] = format!("{key}={}", json!(url)).into();
    let Some(provider) = key.strip_suffix(".base_url") else { return Ok(false) };
    launch.insert(range.end, "-c", format!("{provider}.env_http_headers.{}={}", runs::SECRET_HEADER, json!(SECRET)));
    launch.set(SECRET, &folder.secret);
    Ok(true)
}

/// The proxy asks chatgpt.com for a workspace's region. Where Codex is told to ask another host, it could answer
/// otherwise, and Codex ignores that answer behind a proxy.
fn check_workspace(settings: &Value) -> anyhow::Result<()> {
    let origin = |url: &Value| Some(url::Url::parse(url.as_str()?.trim()).ok()?.origin().ascii_serialization());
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
         run `trommel serve` with upstreams.chatgpt set to that host's /backend-api/codex, as docs/clouds.md shows"
    );
    Ok(())
}

/// The system's settings, then the user's, then a profile, then `-c`.
fn settings(launch: &Launch) -> anyhow::Result<Value> {
    let folder = folders::codex(&launch.home);
    let mut settings = files::toml("/etc/codex/config.toml".as_ref())?;
    if !launch.options().any(|option| option == "--ignore-user-config") {
        files::merge(&mut settings, launch.read(&folder.join("config.toml"))?);
    }
    if let Some(name) = launch.option(&["-p", "--profile"]).or_else(|| string(&settings["profile"])) {
        if let inline @ Value::Object(_) = settings["profiles"][&name].clone() {
            files::merge(&mut settings, inline);
        }
        files::merge(&mut settings, files::toml(&folder.join(format!("{name}.config.toml")))?);
    }
    for (_, setting) in launch.uses(&["-c", "--config"]) {
        let Some((key, text)) = setting.split_once('=') else { continue };
        let value = text.trim().parse::<toml::Value>().map_or(Ok(text.trim().into()), serde_json::to_value)?;
        files::merge(&mut settings, key.trim().rsplit('.').fold(value, |inner, name| json!({name: inner})));
    }
    Ok(settings)
}
