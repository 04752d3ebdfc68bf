//! OpenCode. Its inline configuration outranks its files, and holds a new address for each provider.

use std::path::PathBuf;
use std::sync::LazyLock;

use anyhow::{Context, ensure};
use regex::{Captures, Regex};
use serde_json::{Value, json};

use super::launch::{FromShell, Launch};
use crate::hosts::files::{self, string, variable};
use crate::hosts::folders;

pub const INLINE: &str = "OPENCODE_CONFIG_CONTENT";
/// Built-in providers: the id, the key's variable, the variable that the SDK takes an address from, and the default.
const BUILT_IN: [(&str, &str, Option<&str>, &str); 4] = [
    ("anthropic", "ANTHROPIC_API_KEY", Some("ANTHROPIC_BASE_URL"), "https://api.anthropic.com/v1"),
    ("openai", "OPENAI_API_KEY", Some("OPENAI_BASE_URL"), "https://api.openai.com/v1"),
    ("deepseek", "DEEPSEEK_API_KEY", None, "https://api.deepseek.com"),
    ("openrouter", "OPENROUTER_API_KEY", None, "https://openrouter.ai/api/v1"),
];

pub fn redirect(launch: &mut Launch) -> anyhow::Result<()> {
    let mut inline = files::parse_json(&variable(INLINE).unwrap_or_default()).context(INLINE)?;
    let mut settings = json!({});
    for path in paths(launch) {
        files::merge(&mut settings, launch.read(&path)?);
    }
    files::merge(&mut settings, inline.clone());
    let logins = files::json(&launch.folder("XDG_DATA_HOME", ".local/share").join("opencode/auth.json"))?;

    let providers = settings["provider"].as_object().into_iter().flatten();
    let mut upstreams: Vec<_> = providers.filter_map(|(id, entry)| Some((id.as_str(), expand(&own(entry)?)))).collect();
    for (id, key, base, default) in BUILT_IN {
        // An entry for a provider that the user does not have would add its models to the list.
        let is_used = variable(key).is_some() || logins[id]["type"] == "api" || settings["provider"][id].is_object();
        if is_used && logins[id]["type"] != "oauth" && own(&settings["provider"][id]).is_none() {
            upstreams.push((id, base.and_then(variable).unwrap_or(default.to_owned())));
        }
    }
    let mut is_redirected = false;
    for (id, upstream) in upstreams {
        // What is left in braces is OpenCode's to fill in.
        match launch.via(&upstream, id).ok().filter(|_| !upstream.contains('{')) {
            Some(url) => {
                launch.from_shell.extend(from_shell(id, &settings["provider"][id], &logins[id]));
                files::merge(&mut inline, json!({"provider": {id: {"options": {"baseURL": url}}}}));
                is_redirected = true;
            }
            None => launch.notes.push(format!("the provider {id} goes direct, as its baseURL is not a plain URL")),
        }
    }
    ensure!(is_redirected, "no provider has a known address; set provider.ID.options.baseURL in opencode.json");
    launch.set(INLINE, inline.to_string());
    Ok(())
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
    let mut shell = FromShell::new(&["provider", id, "options", "baseURL"], is_set, keys);
    let headers = provider["options"]["headers"].as_object().into_iter().flatten();
    shell.headers.extend(headers.filter_map(|(name, value)| Some((name.clone(), expand(value.as_str()?)))));
    Some(shell)
}

/// Its files, the weakest first.
pub fn paths(launch: &Launch) -> Vec<PathBuf> {
    let both = |folder: PathBuf| ["opencode.json", "opencode.jsonc"].map(|name| folder.join(name));
    let global = folders::opencode(&launch.home);
    let mut project: Vec<_> = launch.directory.ancestors().collect();
    if variable("OPENCODE_DISABLE_PROJECT_CONFIG").is_some_and(|value| value == "1" || value == "true") {
        project.clear();
    } else if let Some(root) = project.iter().position(|folder| folder.join(".git").exists()) {
        project.truncate(root + 1);
    }
    let mut paths = vec![global.join("config.json")];
    paths.extend(both(global));
    paths.extend(variable("OPENCODE_CONFIG").map(PathBuf::from));
    paths.extend(project.iter().rev().flat_map(|folder| both(folder.into())));
    paths.extend(project.iter().chain([&launch.home.as_path()]).flat_map(|folder| both(folder.join(".opencode"))));
    paths.extend(variable("OPENCODE_CONFIG_DIR").into_iter().flat_map(|folder| both(folder.into())));
    paths
}

fn expand(text: &str) -> String {
    static VARIABLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\{env:([^}]+)\}").expect("a valid pattern"));
    VARIABLE.replace_all(text, |found: &Captures| variable(&found[1]).unwrap_or_default()).into_owned()
}
