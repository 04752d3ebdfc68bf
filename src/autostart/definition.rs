//! What the service runs, written as a systemd unit or as a launchd property list. Neither holds a secret.

use super::{DISTRUST, Manager, STOP_SECONDS};
use crate::files::path_in;
use crate::invocation::{Invocation, spell};
use crate::settings::Loaded;

pub const NAME: &str = "trommel";
pub const LOG: &str = "service.log";
/// Libraries read these paths from the process's own environment.
const PATHS: [&str; 3] = ["SSL_CERT_FILE", "SSL_CERT_DIR", "XDG_CACHE_HOME"];

pub fn text(manager: Manager, loaded: &Loaded) -> anyhow::Result<String> {
    let invocation = Invocation::new("serve", Some(&loaded.data_dir), &loaded.sources)?;
    let mut variables = vec![(DISTRUST.0, DISTRUST.1.to_owned())];
    for (name, path) in PATHS.into_iter().filter_map(|name| Some((name, path_in(name)?))) {
        variables.push((name, spell(&path)?));
    }
    Ok(match manager {
        Manager::Launchd => plist(&invocation, &variables, &spell(&loaded.data_dir.join(LOG))?),
        Manager::Systemd => unit(&invocation, &variables),
    })
}

fn unit(invocation: &Invocation, variables: &[(&str, String)]) -> String {
    let program = quoted(&invocation.command);
    let arguments = Vec::from_iter(invocation.args.iter().map(|text| unit_argument(text))).join(" ");
    let variable = |(name, value): &(&str, String)| format!("Environment={}", quoted(&format!("{name}={value}")));
    let variables = Vec::from_iter(variables.iter().map(variable)).join("\n");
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

fn plist(invocation: &Invocation, variables: &[(&str, String)], log: &str) -> String {
    let words = [&invocation.command].into_iter().chain(&invocation.args);
    let words = String::from_iter(words.map(|word| format!("    {}\n", plist_string(word))));
    let variable = |(name, value): &(&str, String)| format!("    <key>{name}</key>{}\n", plist_string(value));
    let (variables, log) = (String::from_iter(variables.iter().map(variable)), plist_string(log));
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
