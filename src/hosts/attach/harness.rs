//! The harnesses that can be attached, and the file in which each is told of the proxy.

use std::path::{Path, PathBuf};

use crate::hosts::folders;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Harness {
    #[value(alias = "claude-code")]
    Claude,
    Codex,
    Opencode,
    Pi,
}

impl Harness {
    pub const ALL: [Self; 4] = [Self::Claude, Self::Codex, Self::Opencode, Self::Pi];

    /// Its program's name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Opencode => "opencode",
            Self::Pi => "pi",
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Claude => "Claude Code",
            Self::Codex => "Codex",
            Self::Opencode => "OpenCode",
            Self::Pi => "pi",
        }
    }

    pub fn folder(self, home: &Path) -> PathBuf {
        match self {
            Self::Claude => folders::claude(home),
            Self::Codex => folders::codex(home),
            Self::Opencode => folders::opencode(home),
            Self::Pi => folders::pi(home),
        }
    }

    /// The file to edit, within that folder. Editors' extensions read it too, whereas they miss the shell's variables.
    pub(super) fn file(self, folder: &Path) -> &'static str {
        match self {
            Self::Claude => "settings.json",
            Self::Codex => "config.toml",
            // Of the two, this one wins.
            Self::Opencode if folder.join("opencode.jsonc").exists() => "opencode.jsonc",
            Self::Opencode => "opencode.json",
            Self::Pi => "extensions/trommel-proxy.js",
        }
    }
}
