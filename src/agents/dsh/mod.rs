//! DeepSeek Harness.

use std::path::{Path, PathBuf};

use super::redirect::upstream;
use super::{Agent, Launch, PLAIN};
use crate::files::{self, path_in, variable};

pub const AGENT: Agent =
    Agent { name: "dsh", title: "DeepSeek Harness", program: "dsh", folder, launch: Some(launch), ..PLAIN };

const BASE: &str = "DEEPSEEK_BASE_URL";
const DEFAULT: &str = "https://api.deepseek.com/anthropic";
const PATCH: &str = "cordis.patch.yml";

fn folder(home: &Path) -> PathBuf {
    path_in("DSH_HOME").unwrap_or_else(|| home.join(".dsh"))
}

fn launch(launch: &mut Launch) -> anyhow::Result<()> {
    // It takes this variable from no `.env` file.
    let url = launch.via(&upstream(variable(BASE).as_deref().unwrap_or(DEFAULT), BASE)?);
    launch.set(BASE, url);

    let folder = folder(&launch.start.home);
    let mut patches = vec![folder.join(PATCH)];
    patches.extend(launch.start.option(&["--profile"]).map(|name| folder.join("profiles").join(name).join(PATCH)));
    patches.extend(launch.start.uses(&["--patch"]).into_iter().map(|(_, path)| path.into()));
    for patch in patches {
        if files::text(&patch)?.lines().any(|line| line.contains("baseURL") && !line.trim_start().starts_with('#')) {
            let note = format!("{} sets a baseURL, which goes direct; give it as {BASE} instead", patch.display());
            launch.notes.push(note);
        }
    }
    Ok(())
}
