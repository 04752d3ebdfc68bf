//! Where each host keeps its servers, and in what format.

use std::path::{Path, PathBuf};

use super::{Invocation, json, pi, toml};
use crate::hosts::folders;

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
            Self::ClaudeCode => folders::claude_state(home),
            Self::Codex => self.folder(home).join("config.toml"),
            Self::ClaudeDesktop => self.folder(home).join("claude_desktop_config.json"),
            Self::Pi => self.folder(home).join("extensions").join("trommel.ts"),
        }
    }

    /// The file's text with `launch` registered or, without one, with the entry gone. `None` stands for no file.
    pub(super) fn edit(self, text: Option<&str>, launch: Option<&Invocation>) -> anyhow::Result<Option<String>> {
        match self {
            _ if text.is_none() && launch.is_none() => Ok(None),
            Self::ClaudeCode | Self::ClaudeDesktop => json::edit(text.unwrap_or_default(), launch).map(Some),
            Self::Codex => toml::edit(text.unwrap_or_default(), launch).map(Some),
            Self::Pi => pi::edit(text, launch),
        }
    }

    fn folder(self, home: &Path) -> PathBuf {
        match self {
            Self::ClaudeCode => folders::claude(home),
            Self::Codex => folders::codex(home),
            Self::ClaudeDesktop => folders::claude_desktop(home),
            Self::Pi => folders::pi(home),
        }
    }
}
