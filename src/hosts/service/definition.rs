//! What the service runs, written as a systemd unit or as a launchd property list. Neither holds a secret.

use std::path::Path;

use anyhow::{Context, ensure};

use super::{DISTRUST, STOP_SECONDS};
use crate::settings::Loaded;

pub const NAME: &str = "trommel";
pub const LOG: &str = "service.log";
/// Libraries read these paths from the process's own environment.
const PATHS: [&str; 3] = ["SSL_CERT_FILE", "SSL_CERT_DIR", "XDG_CACHE_HOME"];

pub struct Definition {
    program: String,
    arguments: Vec<String>,
    variables: Vec<(&'static str, String)>,
    log: String,
}

impl Definition {
    pub fn new(loaded: &Loaded) -> anyhow::Result<Self> {
        let mut arguments = vec!["serve".to_owned(), "--data-dir".to_owned(), spell(&loaded.data_dir)?];
        for (flag, file) in [("--config", &loaded.sources.config), ("--env-file", &loaded.sources.env_file)] {
            if let Some(file) = file {
                arguments.extend([flag.to_owned(), spell(file)?]);
            }
        }
        let mut variables = vec![(DISTRUST.0, DISTRUST.1.to_owned())];
        for name in PATHS {
            if let Some(path) = std::env::var_os(name).filter(|path| !path.is_empty()) {
                variables.push((name, spell(path.as_ref())?));
            }
        }
        let program = spell(&std::env::current_exe().context("cannot tell where this program is")?)?;
        Ok(Self { program, arguments, variables, log: spell(&loaded.data_dir.join(LOG))? })
    }

    pub fn unit(&self) -> String {
        let program = quoted(&self.program);
        let arguments = Vec::from_iter(self.arguments.iter().map(|text| unit_argument(text))).join(" ");
        let variable = |(name, value): &(&str, String)| format!("Environment={}", quoted(&format!("{name}={value}")));
        let variables = Vec::from_iter(self.variables.iter().map(variable)).join("\n");
        format!(
            "# Written by `trommel service install`, which replaces it.
[Unit]
Description=trommel, a proxy for coding agents
StartLimitIntervalSec=0

[Service]
ExecStart={program} {arguments}
{variables}
Restart=always
RestartSec=2
TimeoutStopSec={STOP_SECONDS}

[Install]
WantedBy=default.target
"
        )
    }

    pub fn plist(&self) -> String {
        let words = [&self.program].into_iter().chain(&self.arguments);
        let words = String::from_iter(words.map(|word| format!("    {}\n", plist_string(word))));
        let variable = |(name, value): &(&str, String)| format!("    <key>{name}</key>{}\n", plist_string(value));
        let (variables, log) = (String::from_iter(self.variables.iter().map(variable)), plist_string(&self.log));
        format!(
            r#"<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<plist version="1.0">
<dict>
  <key>Label</key><string>{NAME}</string>
  <key>ProgramArguments</key>
  <array>
{words}  </array>
  <key>EnvironmentVariables</key>
  <dict>
{variables}  </dict>
  <key>RunAtLoad</key><true/>
  <key>KeepAlive</key><true/>
  <key>ThrottleInterval</key><integer>2</integer>
  <key>ExitTimeOut</key><integer>{STOP_SECONDS}</integer>
  <key>ProcessType</key><string>Interactive</string>
  <key>StandardErrorPath</key>{log}
</dict>
</plist>
"#
        )
    }
}

/// A service starts in another folder, so every path is spelled out.
pub fn spell(path: &Path) -> anyhow::Result<String> {
    let path: std::path::PathBuf = std::path::absolute(path)?.components().collect();
    let text = path.to_str().with_context(|| format!("a service needs UTF-8 paths, unlike {path:?}"))?;
    ensure!(!text.contains(char::is_control), "a service cannot use {path:?}, which holds a control character");
    Ok(text.to_owned())
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%"))
}

/// systemd fills in variables in a command's arguments, but not in its program or in `Environment`.
pub fn unit_argument(text: &str) -> String {
    quoted(text).replace('$', "$$")
}

pub fn plist_string(text: &str) -> String {
    format!("<string>{}</string>", text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
}
