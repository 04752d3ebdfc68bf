//! Agents' logs, and prices that make their bills easy to work out.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::Setup;

const MODELS: &str = r#"
[[model]]
name = "plain"
matches = "^plain"
input = 1.0
cached = 0.1
write = 1.25
long_write = 2.0
output = 5.0
lifetime_minutes = 5
long_lifetime_minutes = 60
binds_history = false
"#;

/// It knows the prices of the models whose names start with `plain`.
pub fn priced() -> Setup {
    let setup = Setup::new().env("TZ", "UTC0");
    std::fs::create_dir_all(&setup.data_dir).unwrap();
    std::fs::write(setup.data_dir.join("models.toml"), MODELS).unwrap();
    setup
}

/// Writes a log in the home folder.
pub fn write(setup: &Setup, path: &str, rows: &[Value]) -> PathBuf {
    super::home::write(setup, path, rows.iter().map(|row| format!("{row}\n")).collect::<String>())
}

/// That many minutes into June 2026.
pub fn time(minute: u32) -> String {
    format!("2026-06-{:02}T{:02}:{:02}:00.000Z", 1 + minute / 1440, minute / 60 % 24, minute % 60)
}

/// A reply in Claude Code's log, with its tokens written, read and generated.
pub fn claude(id: &str, minute: u32, [written, read, output]: [u32; 3]) -> Value {
    let usage = json!({
        "input_tokens": 0, "cache_creation_input_tokens": written, "cache_read_input_tokens": read, "output_tokens": output,
    });
    json!({
        "type": "assistant", "sessionId": "first", "parentUuid": "u", "cwd": "/work/shop", "timestamp": time(minute),
        "message": {"role": "assistant", "id": id, "model": "plain", "content": [{"type": "text", "text": "Done."}], "usage": usage},
    })
}

/// `row`, with `value` at a `path` such as `message/model`.
pub fn with(mut row: Value, path: &str, value: impl Into<Value>) -> Value {
    *path.split('/').fold(&mut row, |holder, key| &mut holder[key]) = value.into();
    row
}

/// The same reply, with its writes cached for an hour.
pub fn long_lived(row: Value) -> Value {
    let written = row["message"]["usage"]["cache_creation_input_tokens"].clone();
    with(row, "message/usage/cache_creation/ephemeral_1h_input_tokens", written)
}

#[track_caller]
pub fn assert_dollars(actual: &Value, expected: f64) {
    assert!(actual.as_f64().is_some_and(|actual| (actual - expected).abs() < 1e-9), "{actual} is not {expected}");
}
