//! DeepSeek Harness.

use super::launch::Launch;
use crate::hosts::files::{self, variable};

const BASE: &str = "DEEPSEEK_BASE_URL";
const DEFAULT: &str = "https://api.deepseek.com/anthropic";
const PATCH: &str = "cordis.patch.yml";

pub fn redirect(launch: &mut Launch) -> anyhow::Result<()> {
    // It takes this variable from no `.env` file.
    let url = launch.via(variable(BASE).as_deref().unwrap_or(DEFAULT), BASE)?;
    launch.set(BASE, url);

    let folder = launch.folder("DSH_HOME", ".dsh");
    let mut patches = vec![folder.join(PATCH)];
    patches.extend(launch.option(&["--profile"]).map(|name| folder.join("profiles").join(name).join(PATCH)));
    patches.extend(launch.uses(&["--patch"]).into_iter().map(|(_, path)| path.into()));
    for patch in patches {
        if files::text(&patch)?.lines().any(|line| line.contains("baseURL") && !line.trim_start().starts_with('#')) {
            let note = format!("{} sets a baseURL, which goes direct; give it as {BASE} instead", patch.display());
            launch.notes.push(note);
        }
    }
    Ok(())
}
