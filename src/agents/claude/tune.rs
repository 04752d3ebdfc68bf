//! The settings of Claude Code's that bear on the bill.

use std::path::Path;

use serde_json::Value;
use trommel_core::billing::Change;

use super::{HEADROOM, WINDOW, folder, state_file};
use crate::agents::redirect::Setting;
use crate::agents::{Login, Tuning};
use crate::files::{self, string, variable};

pub const TUNING: Tuning = Tuning { file: "settings.json", sets_lifetime: true, settings };

fn settings(change: &Change, now: &Value) -> Vec<Setting> {
    let set = |key: &[&str], value: Value| (key.iter().map(|name| (*name).to_owned()).collect(), value);
    match change {
        Change::CompactAt(size) => {
            let (window, own) =
                (size.0 as u64 + HEADROOM, string(&now["env"][WINDOW]).and_then(|own| own.parse().ok()));
            vec![set(&["env", WINDOW], window.min(own.unwrap_or(window)).to_string().into())]
        }
        Change::LongCache(is_long) => ["promptCacheTtl", "subagentPromptCacheTtl"]
            .map(|key| set(&[key], if *is_long { "1h" } else { "5m" }.into()))
            .into(),
        // A rule that denies a whole tool also takes it out of the prompt.
        Change::LeaveOut { tools, servers } => {
            let mut denied = now["permissions"]["deny"].as_array().cloned().unwrap_or_default();
            let names = tools.iter().cloned().chain(servers.iter().map(|name| format!("mcp__{name}"))).map(Value::from);
            denied.extend(Vec::from_iter(names.filter(|name| !denied.contains(name))));
            vec![set(&["permissions", "deny"], denied.into())]
        }
        Change::Attach | Change::Activate(_) => Vec::new(),
    }
}

/// A key outranks a subscription, as it does in Claude Code.
pub fn login(home: &Path) -> Login {
    let files = [folder(home).join("settings.json"), folder(home).join(".credentials.json"), state_file(home)];
    let [settings, credentials, state] = files.map(|file| files::json(&file).unwrap_or_default());
    let has = |name| variable(name).or_else(|| string(&settings["env"][name])).is_some();
    if has("ANTHROPIC_API_KEY") || settings["apiKeyHelper"].is_string() || state["primaryApiKey"].is_string() {
        Login::Key
    } else if has("CLAUDE_CODE_OAUTH_TOKEN")
        || credentials["claudeAiOauth"].is_object()
        || state["oauthAccount"].is_object()
    {
        Login::Subscription
    } else {
        Login::Unknown
    }
}
