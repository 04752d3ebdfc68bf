//! OpenCode. Its inline configuration outranks its files, and holds a new address for each provider.

mod log;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, ensure};
use regex::{Captures, Regex};
use serde_json::{Value, json};

use super::redirect::{self, FromShell, Redirect};
use super::{Advice, Agent, Attach, Launch, Mcp, PLAIN, Start, mcp};
use crate::address::TOKEN_HEADER;
use crate::edit::Syntax;
use crate::files::{self, path_in, string, variable};

pub const AGENT: Agent = Agent {
    name: "opencode",
    title: "OpenCode",
    program: "opencode",
    folder,
    launch: Some(launch),
    attach: Some(Attach {
        new_file: &[("$schema", "https://opencode.ai/config.json")],
        ..Attach::new(redirect, &FILES)
    }),
    mcp: Some(Mcp { file: settings_file, edit: register }),
    log: Some(log::FORMAT),
    advice: Advice { new_conversation: Some("/new"), ..PLAIN.advice },
    ..PLAIN
};

const FILES: [&str; 2] = ["opencode.jsonc", "opencode.json"];
const INLINE: &str = "OPENCODE_CONFIG_CONTENT";
/// Built-in providers: the id, the key's variable, the variable that the SDK takes an address from, and the default.
const BUILT_IN: [(&str, &str, Option<&str>, &str); 4] = [
    ("anthropic", "ANTHROPIC_API_KEY", Some("ANTHROPIC_BASE_URL"), "https://api.anthropic.com/v1"),
    ("openai", "OPENAI_API_KEY", Some("OPENAI_BASE_URL"), "https://api.openai.com/v1"),
    ("deepseek", "DEEPSEEK_API_KEY", None, "https://api.deepseek.com"),
    ("openrouter", "OPENROUTER_API_KEY", None, "https://openrouter.ai/api/v1"),
];

fn folder(home: &Path) -> PathBuf {
    path_in("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config")).join("opencode")
}

fn data_folder(home: &Path) -> PathBuf {
    path_in("XDG_DATA_HOME").unwrap_or_else(|| home.join(".local/share")).join("opencode")
}

fn settings_file(home: &Path) -> PathBuf {
    let [first, last] = FILES.map(|name| folder(home).join(name));
    if first.exists() { first } else { last }
}

fn register(text: Option<&str>, server: Option<&mcp::Server>) -> anyhow::Result<Option<String>> {
    let mut text = text.unwrap_or_default().to_owned();
    let (own, key) =
        (Syntax::Json.parse(Some(&text))?["mcp"][mcp::NAME].clone(), ["mcp", mcp::NAME].map(str::to_owned));
    let Some(server) = server else {
        if own.is_null() {
            return Ok(Some(text));
        }
        // The table and the file go too, if they held nothing else.
        text = Syntax::Json.put(&text, &key, None)?;
        if Syntax::Json.parse(Some(&text))?["mcp"] == json!({}) {
            text = Syntax::Json.put(&text, &key[..1], None)?;
        }
        return Ok(text.contains(|c: char| !c.is_whitespace() && !"{}".contains(c)).then_some(text));
    };
    mcp::check_local(&own)?;
    let command = Vec::from_iter([&server.command].into_iter().chain(&server.args));
    for (name, value) in [("type", json!("local")), ("command", json!(command))] {
        if own[name] != value {
            text = Syntax::Json.put(&text, &[&key[..], &[name.to_owned()]].concat(), Some(&value))?;
        }
    }
    Ok(Some(text))
}

fn inline() -> anyhow::Result<Value> {
    files::parse_json(&variable(INLINE).unwrap_or_default()).context(INLINE)
}

fn launch(launch: &mut Launch) -> anyhow::Result<()> {
    let mut inline = inline()?;
    for (key, value) in launch.follow(redirect(&launch.start)?)? {
        files::merge_at(&mut inline, &key, value);
    }
    launch.set(INLINE, inline.to_string());
    Ok(())
}

fn redirect(start: &Start) -> anyhow::Result<Redirect> {
    let (mut redirect, mut settings) = (Redirect { inline: Some(INLINE), ..Redirect::default() }, json!({}));
    for path in paths(start) {
        files::merge(&mut settings, start.read(&path)?);
        redirect.files.insert(0, path);
    }
    files::merge(&mut settings, inline()?);
    let logins = files::json(&data_folder(&start.home).join("auth.json"))?;

    let providers = settings["provider"].as_object().into_iter().flatten();
    let mut upstreams: Vec<_> = providers.filter_map(|(id, entry)| Some((id.as_str(), expand(&own(entry)?)))).collect();
    // An entry for a provider that the user does not have would add its models to the list. A key in this shell may be
    // for another program, so it earns a lasting entry only if the user has chosen no provider in OpenCode.
    let models = ["model", "small_model"].map(|key| settings[key].as_str().and_then(|it| Some(it.split_once('/')?.0)));
    let has_any = |table: &Value| table.as_object().is_some_and(|table| !table.is_empty());
    let has_chosen = has_any(&settings["provider"]) || has_any(&logins) || models.iter().any(Option::is_some);
    for (id, key, base, default) in BUILT_IN {
        let is_set_up = logins[id]["type"] == "api" || settings["provider"][id].is_object();
        let takes_key = !(start.is_lasting && has_chosen) || models.contains(&Some(id));
        if variable(key).is_some() && !takes_key && !is_set_up {
            redirect
                .notes
                .push(format!("{id} goes direct, as only {key} names it; log in to it in OpenCode to include it"));
        }
        let is_used = is_set_up || (takes_key && variable(key).is_some());
        if is_used && logins[id]["type"] != "oauth" && own(&settings["provider"][id]).is_none() {
            upstreams.push((id, base.and_then(variable).unwrap_or(default.to_owned())));
        }
    }
    let lists = |key: &str, id: &str| settings[key].as_array().map(|ids| ids.contains(&id.into()));
    upstreams.retain(|(id, _)| {
        lists("disabled_providers", id) != Some(true) && lists("enabled_providers", id) != Some(false)
    });
    for (id, upstream) in upstreams {
        // What is left in braces is OpenCode's to fill in.
        let Some(url) = redirect::upstream(&upstream, id).ok().filter(|_| !upstream.contains('{')) else {
            redirect.notes.push(format!("the provider {id} goes direct, as its baseURL is not a plain URL"));
            continue;
        };
        let shell = from_shell(id, &settings["provider"][id], &logins[id]);
        redirect.route(&["provider", id, "options", "baseURL"], url, None, shell);
        redirect.take_token_at(&["provider", id, "options", "headers", TOKEN_HEADER], String::new());
    }
    let advice = "set provider.ID.options.baseURL in opencode.json";
    ensure!(!redirect.routes.is_empty(), "no provider has a known address; {advice}");
    Ok(redirect)
}

/// The address that a provider's entry gives.
fn own(provider: &Value) -> Option<String> {
    string(&provider["options"]["baseURL"]).or_else(|| string(&provider["api"]))
}

/// `None` unless the shell can change both a provider's address and its key.
fn from_shell(id: &str, provider: &Value, login: &Value) -> Option<FromShell> {
    let is_set = match own(provider) {
        Some(url) => url.contains("{env:").then_some(true)?,
        None => variable(BUILT_IN.iter().find(|(name, ..)| *name == id)?.2?).is_some(),
    };
    let keys = match string(&provider["options"]["apiKey"]) {
        Some(key) => vec![Some(key.contains("{env:").then(|| expand(&key))?)],
        None => {
            let usual = format!("{}_API_KEY", id.to_uppercase().replace('-', "_"));
            let names = provider["env"].as_array().into_iter().flatten().filter_map(string).chain([usual]);
            names.map(|name| variable(&name)).chain([string(&login["key"])]).collect()
        }
    };
    let mut shell = FromShell::new(is_set, keys);
    let headers = provider["options"]["headers"].as_object().into_iter().flatten();
    shell.headers.extend(headers.filter_map(|(name, value)| Some((name.clone(), expand(value.as_str()?)))));
    Some(shell)
}

/// Its files, the weakest first.
fn paths(start: &Start) -> Vec<PathBuf> {
    let both = |folder: PathBuf| ["opencode.json", "opencode.jsonc"].map(|name| folder.join(name));
    let global = folder(&start.home);
    let mut project: Vec<_> = start.directory.ancestors().collect();
    if variable("OPENCODE_DISABLE_PROJECT_CONFIG").is_some_and(|value| value == "1" || value == "true") {
        project.clear();
    } else if let Some(root) = project.iter().position(|folder| folder.join(".git").exists()) {
        project.truncate(root + 1);
    }
    let mut paths = vec![global.join("config.json")];
    paths.extend(both(global));
    paths.extend(variable("OPENCODE_CONFIG").map(PathBuf::from));
    paths.extend(project.iter().rev().flat_map(|folder| both(folder.into())));
    paths.extend(project.iter().chain([&start.home.as_path()]).flat_map(|folder| both(folder.join(".opencode"))));
    paths.extend(variable("OPENCODE_CONFIG_DIR").into_iter().flat_map(|folder| both(folder.into())));
    paths
}

fn expand(text: &str) -> String {
    static VARIABLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\{env:([^}]+)\}").expect("a valid pattern"));
    VARIABLE.replace_all(text, |found: &Captures| variable(&found[1]).unwrap_or_default()).into_owned()
}
