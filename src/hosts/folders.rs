//! Where the harnesses keep their settings and logs.

use std::path::{Path, PathBuf};

use anyhow::Context;

/// A variable that is empty counts as not set.
fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub fn home() -> anyhow::Result<PathBuf> {
    etcetera::home_dir().context("there is no home folder")
}

pub fn claude(home: &Path) -> PathBuf {
    variable("CLAUDE_CONFIG_DIR").unwrap_or_else(|| home.join(".claude"))
}

/// By default it lies beside the folder, not in it.
pub fn claude_state(home: &Path) -> PathBuf {
    variable("CLAUDE_CONFIG_DIR").unwrap_or_else(|| home.into()).join(".claude.json")
}

pub fn codex(home: &Path) -> PathBuf {
    variable("CODEX_HOME").unwrap_or_else(|| home.join(".codex"))
}

pub fn opencode(home: &Path) -> PathBuf {
    variable("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config")).join("opencode")
}

pub fn pi(home: &Path) -> PathBuf {
    match variable("PI_CODING_AGENT_DIR") {
        // pi expands a tilde itself.
        Some(folder) => folder.strip_prefix("~").map_or_else(|_| folder.clone(), |rest| home.join(rest)),
        None => home.join(".pi").join("agent"),
    }
}

pub fn claude_desktop(home: &Path) -> PathBuf {
    if cfg!(target_os = "macos") {
        home.join("Library/Application Support/Claude")
    } else if cfg!(windows) {
        // The packaged application has a private copy of the roaming folder.
        let local = variable("LOCALAPPDATA").unwrap_or_else(|| home.join(r"AppData\Local"));
        let packaged = local.join(r"Packages\Claude_pzs8sxrjxfjjc\LocalCache\Roaming\Claude");
        let roaming = variable("APPDATA").unwrap_or_else(|| home.join(r"AppData\Roaming"));
        if packaged.is_dir() { packaged } else { roaming.join("Claude") }
    } else {
        variable("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config")).join("Claude")
    }
}
