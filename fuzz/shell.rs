//! The shell parser, and everything that is read from a command.

#![no_main]

use std::sync::LazyLock;

use trommel_core::history::{Call, Text};
use trommel_core::output::{Intent, Kind, Tools};

static TOOLS: LazyLock<Tools> = LazyLock::new(|| toml::from_str(include_str!("../config/tools.toml")).unwrap());

libfuzzer_sys::fuzz_target!(|command: &str| {
    assert!(!intent_of(command).label.contains('\n'));
    // Whatever follows a read, the output is still protected as one.
    assert!(intent_of(&format!("cat a.rs; {command}")).kind >= Kind::Read);
    // A model without function calling writes the command into its message.
    Intent::of(Some(&Call { tool: None, input: Text::of(command) }), &TOOLS);
});

fn intent_of(command: &str) -> Intent {
    let input = Text::of(&serde_json::json!({"command": command}).to_string());
    Intent::of(Some(&Call { tool: Some(Text::of("bash")), input }), &TOOLS)
}
