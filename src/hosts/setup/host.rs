//! Where each host keeps its servers, and in what format.

use std::path::{Path, PathBuf};

use super::{Launch, json, pi, toml, variable};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Host {
    #[value(alias = "claude")]
    ClaudeCode,
    Codex,
    ClaudeDesktop,
    Pi,
}

impl Host {
    pub fn title(self) -> &'static str {
        match self {
            Self::ClaudeCode => "Claude Code",
            Self::Codex => "Codex",
            Self::ClaudeDesktop => "Claude Desktop",
            Self::Pi => "pi",
        }
    }

    /// Each host makes its folder when it first runs. `PATH` would miss applications and aliases.
    pub fn is_present(self, home: &Path) -> bool {
        self.folder(home).is_dir() || self.file(home).exists()
    }

    pub fn file(self, home: &Path) -> PathBuf {
        match self {
            // By default it lies beside the folder, not in it.
            Self::ClaudeCode => variable("CLAUDE_CONFIG_DIR").unwrap_or_else(|| home.into()).join(".claude.json"),
            Self::Codex => self.folder(home).join("config.toml"),
            Self::ClaudeDesktop => self.folder(home).join("claude_desktop_config.json"),
            Self::Pi => self.folder(home).join("extensions").join("trommel.ts"),
        }
    }

    /// The file's text with `launch` registered or, without one, with the entry gone. `None` stands for no file.
    pub(super) fn edit(self, text: Option<&str>, launch: Option<&Launch>) -> anyhow::Result<Option<String>> {
        match self {
            _ if text.is_none() && launch.is_none() => Ok(None),
            Self::ClaudeCode | Self::ClaudeDesktop => json::edit(text.unwrap_or_default(), launch).map(Some),
            Self::Codex => toml::edit(text.unwrap_or_default(), launch).map(Some),
            Self::Pi => pi::edit(text, launch),
        }
    }

    fn folder(self, home: &Path) -> PathBuf {
        match self {
            Self::ClaudeCode => variable("CLAUDE_CONFIG_DIR").unwrap_or_else(|| home.join(".claude")),
            Self::Codex => variable("CODEX_HOME").unwrap_or_else(|| home.join(".codex")),
            Self::ClaudeDesktop => desktop_folder(home),
            Self::Pi => match variable("PI_CODING_AGENT_DIR") {
                // pi expands a tilde itself.
                Some(folder) => folder.strip_prefix("~").map_or_else(|_| folder.clone(), |rest| home.join(rest)),
                None => home.join(".pi").join("agent"),
            },
        }
    }
}

fn desktop_folder(home: &Path) -> PathBuf {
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
