//! The settings of Codex's that bear on the bill.

use serde_json::Value;
use trommel_core::billing::Change;

use crate::agents::Tuning;
use crate::agents::redirect::Setting;

pub const TUNING: Tuning = Tuning { file: "config.toml", sets_lifetime: false, settings };
pub const COMPACT_AT: &str = "model_auto_compact_token_limit";

fn settings(change: &Change, now: &Value) -> Vec<Setting> {
    match change {
        Change::CompactAt(size) => {
            vec![(vec![COMPACT_AT.to_owned()], size.0.min(now[COMPACT_AT].as_i64().unwrap_or(size.0)).into())]
        }
        Change::LeaveOut { servers, .. } => {
            // Codex writes a hyphen in a server's name as an underscore in its tools' names.
            let own = now["mcp_servers"].as_object().into_iter().flat_map(|all| all.keys());
            let unused = own.filter(|name| servers.contains(name) || servers.contains(&name.replace('-', "_")));
            unused.map(|name| (["mcp_servers", name, "enabled"].map(str::to_owned).into(), false.into())).collect()
        }
        _ => Vec::new(),
    }
}
