//! mini-swe-agent, whose requests LiteLLM addresses by a variable for each vendor.

use std::path::PathBuf;

use etcetera::BaseStrategy;

use super::launch::Launch;
use crate::hosts::files::{self, variable};

/// Each vendor's variables, the strongest first, and LiteLLM's default.
const VENDORS: [(&[&str], &str); 4] = [
    (&["OPENAI_BASE_URL", "OPENAI_API_BASE"], "https://api.openai.com/v1"),
    (&["ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL"], "https://api.anthropic.com"),
    (&["DEEPSEEK_API_BASE"], "https://api.deepseek.com/beta"),
    (&["OPENROUTER_API_BASE"], "https://openrouter.ai/api/v1"),
];

pub fn redirect(launch: &mut Launch) -> anyhow::Result<()> {
    let folder = match variable("MSWEA_GLOBAL_CONFIG_DIR") {
        Some(folder) => PathBuf::from(folder),
        None if cfg!(target_os = "macos") => launch.home.join("Library/Application Support/mini-swe-agent"),
        None => etcetera::choose_base_strategy()?.config_dir().join("mini-swe-agent"),
    };
    let saved = files::dotenv(&folder.join(".env"))?;
    for (names, default) in VENDORS {
        let own = names.iter().find_map(|name| Some((*name, variable(name).or_else(|| saved.get(*name).cloned())?)));
        let (name, upstream) = own.unwrap_or((names[0], default.to_owned()));
        let url = launch.via(&upstream, name)?;
        launch.set(name, url);
    }
    Ok(())
}
