//! Qwen Code. An entry of `modelProviders` outranks flags and variables, and only system settings outrank that.

mod log;

use std::path::{Path, PathBuf};

use anyhow::ensure;
use serde_json::json;

use super::{Advice, Agent, Launch, PLAIN, redirect};
use crate::files::{self, path_in, string, variable};

pub const AGENT: Agent = Agent {
    name: "qwen-code",
    title: "Qwen Code",
    program: "qwen",
    folder,
    launch: Some(launch),
    log: Some(log::FORMAT),
    advice: Advice { remove_server: Some("qwen mcp remove"), ..PLAIN.advice },
    ..PLAIN
};

const SYSTEM: &str = "QWEN_CODE_SYSTEM_SETTINGS_PATH";
const SYSTEM_DEFAULTS: &str = "QWEN_CODE_SYSTEM_DEFAULTS_PATH";
const SYSTEM_FILE: &str = if cfg!(target_os = "macos") {
    "/Library/Application Support/QwenCode/settings.json"
} else if cfg!(windows) {
    r"C:\ProgramData\qwen-code\settings.json"
} else {
    "/etc/qwen-code/settings.json"
};

fn folder(home: &Path) -> PathBuf {
    path_in("QWEN_HOME").unwrap_or_else(|| home.join(".qwen"))
}

fn launch(launch: &mut Launch) -> anyhow::Result<()> {
    let folder = folder(&launch.start.home);
    // `/model` saves the model's address with it.
    launch.saves_to = vec![folder.join("settings.json"), launch.start.directory.join(".qwen/settings.json")];
    let system_path = PathBuf::from(variable(SYSTEM).unwrap_or(SYSTEM_FILE.to_owned()));
    let defaults_path =
        variable(SYSTEM_DEFAULTS).map_or_else(|| system_path.with_file_name("system-defaults.json"), PathBuf::from);
    let mut system = files::json(&system_path)?;
    let mut settings = files::json(&defaults_path)?;
    files::merge(&mut settings, files::json(&folder.join("settings.json"))?);
    // With folder trust on, Qwen Code may ignore the project's files, and they must not redirect keys through here.
    let mut env_files = Vec::new();
    if [&settings, &system].iter().all(|layer| layer["security"]["folderTrust"]["enabled"] != true) {
        files::merge(&mut settings, files::json(&launch.start.directory.join(".qwen/settings.json"))?);
        env_files.extend(launch.start.directory.ancestors().flat_map(|own| [own.join(".qwen/.env"), own.join(".env")]));
    } else {
        launch.notes.push("folder trust is on, so the project's own Qwen settings choose no upstream".to_owned());
    }
    files::merge(&mut settings, system.clone());
    env_files.extend([folder.join(".env"), launch.start.home.join(".env")]);
    let saved = env_files.iter().filter(|path| path.is_file()).map(|path| files::dotenv(path));
    let saved = saved.collect::<anyhow::Result<Vec<_>>>()?;

    let auth = &settings["security"]["auth"];
    let kind = launch.start.option(&["--auth-type", "--authType"]).or_else(|| string(&auth["selectedType"]));
    let name = if kind.as_deref() == Some("anthropic") { "ANTHROPIC_BASE_URL" } else { "OPENAI_BASE_URL" };
    let upstream = (launch.take_option(&["--openai-base-url", "--openaiBaseUrl"]).or_else(|| variable(name)))
        .or_else(|| saved.iter().find_map(|file| file.get(name).cloned()))
        .or_else(|| string(&settings["env"][name]))
        .or_else(|| string(&auth["baseUrl"]));
    if let Some(upstream) = &upstream {
        let url = launch.via(&redirect::upstream(upstream, name)?);
        launch.set(name, url);
    }

    let mut providers = json!({"modelProviders": settings["modelProviders"]});
    let has_providers = !files::fields(&mut providers, "baseUrl").is_empty();
    ensure!(upstream.is_some() || has_providers, "its upstream is unknown; set {name}, or a baseUrl in modelProviders");
    if has_providers {
        // The chosen model is found by its id and its address.
        if let Some(chosen) = string(&settings["model"]["baseUrl"]) {
            providers["model"] = json!({"baseUrl": chosen});
        }
        for url in files::fields(&mut providers, "baseUrl") {
            // One with a variable in it is Qwen Code's to fill in, and goes direct.
            if !url.is_empty() && !url.contains('$') {
                *url = launch.via(&redirect::upstream(url, "modelProviders")?);
            }
        }
        files::merge(&mut system, providers);
        let file = launch.write("settings.json", &system.to_string())?;
        launch.set(SYSTEM, file);
        launch.set(SYSTEM_DEFAULTS, defaults_path);
    }
    Ok(())
}
