//! Claude Desktop, which only hosts the MCP tools.

use std::path::{Path, PathBuf};

use super::{Agent, Mcp, PLAIN, mcp};
use crate::files::path_in;

pub const AGENT: Agent = Agent {
    name: "claude-desktop",
    title: "Claude Desktop",
    program: "claude-desktop",
    folder,
    mcp: Some(Mcp { file: |home| folder(home).join("claude_desktop_config.json"), edit: mcp::in_json }),
    ..PLAIN
};

fn folder(home: &Path) -> PathBuf {
    if cfg!(target_os = "macos") {
        home.join("Library/Application Support/Claude")
    } else if cfg!(windows) {
        // The packaged application has a private copy of the roaming folder.
        let local = path_in("LOCALAPPDATA").unwrap_or_else(|| home.join(r"AppData\Local"));
        let packaged = local.join(r"Packages\Claude_pzs8sxrjxfjjc\LocalCache\Roaming\Claude");
        let roaming = path_in("APPDATA").unwrap_or_else(|| home.join(r"AppData\Roaming"));
        if packaged.is_dir() { packaged } else { roaming.join("Claude") }
    } else {
        path_in("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config")).join("Claude")
    }
}
