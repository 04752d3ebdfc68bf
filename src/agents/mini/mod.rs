//! mini-swe-agent, whose requests LiteLLM addresses by a variable for each vendor.

use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;

use super::{Agent, Launch, PLAIN, redirect};
use crate::files::{self, path_in, variable};

pub const AGENT: Agent =
    Agent { name: "mini-swe-agent", title: "mini-swe-agent", program: "mini", folder, launch: Some(launch), ..PLAIN };

/// Each vendor's variables, the strongest first, and LiteLLM's default.
const VENDORS: [(&[&str], &str); 4] = [
    (&["OPENAI_BASE_URL", "OPENAI_API_BASE"], "https://api.openai.com/v1"),
    (&["ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL"], "https://api.anthropic.com"),
    (&["DEEPSEEK_API_BASE"], "https://api.deepseek.com/beta"),
    (&["OPENROUTER_API_BASE"], "https://openrouter.ai/api/v1"),
];

fn folder(home: &Path) -> PathBuf {
    let all = match etcetera::choose_base_strategy() {
        Ok(folders) if !cfg!(target_os = "macos") => folders.config_dir(),
        _ => home.join("Library/Application Support"),
    };
    path_in("MSWEA_GLOBAL_CONFIG_DIR").unwrap_or_else(|| all.join("mini-swe-agent"))
}

fn launch(launch: &mut Launch) -> anyhow::Result<()> {
    let saved = files::dotenv(&folder(&launch.start.home).join(".env"))?;
    for (names, default) in VENDORS {
        let own = names.iter().find_map(|name| Some((*name, variable(name).or_else(|| saved.get(*name).cloned())?)));
        let (name, upstream) = own.unwrap_or((names[0], default.to_owned()));
        let url = launch.via(&redirect::upstream(&upstream, name)?);
        launch.set(name, url);
    }
    Ok(())
}
