//! What the service runs, written as a systemd unit or as a launchd property list. Neither holds a secret.

use super::{DISTRUST, STOP_SECONDS};
use crate::invocation::{Invocation, spell};
use crate::settings::Loaded;

pub const NAME: &str = "trommel";
pub const LOG: &str = "service.log";
/// Libraries read these paths from the process's own environment.
const PATHS: [&str; 3] = ["SSL_CERT_FILE", "SSL_CERT_DIR", "XDG_CACHE_HOME"];

pub struct Definition {
    invocation: Invocation,
    variables: Vec<(&'static str, String)>,
    log: String,
}

impl Definition {
    pub fn new(loaded: &Loaded) -> anyhow::Result<Self> {
        let invocation = Invocation::new("serve", Some(&loaded.data_dir), &loaded.sources)?;
        let mut variables = vec![(DISTRUST.0, DISTRUST.1.to_owned())];
        for name in PATHS {
            if let Some(path) = std::env::var_os(name).filter(|path| !path.is_empty()) {
                variables.push((name, spell(path.as_ref())?));
            }
        }
        Ok(Self { invocation, variables, log: spell(&loaded.data_dir.join(LOG))? })
    }

    pub fn unit(&self) -> String {
        let program = quoted(&self.invocation.command);
        let arguments = Vec::from_iter(self.invocation.args.iter().map(|text| unit_argument(text))).join(" ");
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
        let words = [&self.invocation.command].into_iter().chain(&self.invocation.args);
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
