//! `trommel setup`, in a scratch home.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

const PROGRAM: &str = env!("CARGO_BIN_EXE_trommel");
const CLAUDE: &str = ".claude.json";
const CODEX: &str = ".codex/config.toml";
const PI: &str = ".pi/agent/extensions/trommel.ts";
const DESKTOP: &str = if cfg!(target_os = "macos") {
    "Library/Application Support/Claude/claude_desktop_config.json"
} else {
    ".config/Claude/claude_desktop_config.json"
};

struct Home(TempDir);

impl Home {
    fn with(files: &[(&str, &str)]) -> Self {
        let home = Self(TempDir::new().unwrap());
        files.iter().for_each(|(file, text)| home.write(file, text));
        home
    }

    fn path(&self, file: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(file)
    }

    fn write(&self, file: &str, text: &str) {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), text).unwrap();
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap()
    }

    fn entry(&self, file: &str) -> Value {
        serde_json::from_str::<Value>(&self.read(file)).unwrap()["mcpServers"]["trommel"].take()
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(PROGRAM);
        command.env_clear().env("HOME", self.path("")).current_dir(self.path(""));
        command.arg("setup").args(arguments.split_whitespace());
        command
    }

    #[track_caller]
    fn setup(&self, arguments: &str) -> String {
        let output = self.command(arguments).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn refusal(&self, arguments: &str) -> String {
        let output = self.command(arguments).output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }
}

#[test]
fn every_host_is_registered_once_with_absolute_paths() {
    let home = Home::with(&[("my.toml", "")]);
    let arguments = "claude-code codex claude-desktop pi --data-dir data --config my.toml";
    home.setup(arguments);
    let args = json!(["mcp", "--data-dir", home.path("data"), "--config", home.path("my.toml")]);
    let entry = json!({"command": PROGRAM, "args": args});
    assert_eq!(home.entry(CLAUDE), entry);
    assert_eq!(home.entry(DESKTOP), entry);
    assert_eq!(toml::from_str::<Value>(&home.read(CODEX)).unwrap()["mcp_servers"]["trommel"], entry);
    for text in [PROGRAM, r#""name": "research""#, r#""name": "recall""#] {
        assert!(home.read(PI).contains(text), "{text}");
    }
    assert_eq!(home.setup(arguments).matches("already registered").count(), 4);
    assert_eq!(home.setup("--remove").matches("removed from").count(), 4);
    assert!(!home.path(PI).exists());
    assert_eq!(home.setup("--remove").matches("not registered").count(), 4);
}

#[test]
fn hosts_are_detected_and_a_dry_run_writes_nothing() {
    let home = Home::with(&[]);
    assert!(home.refusal("").contains("no agent was found"));
    home.write(CODEX, "");
    assert!(home.setup("--dry-run").starts_with("Codex: would be registered"));
    assert_eq!(home.read(CODEX), "");
    home.setup("");
    assert!(home.read(CODEX).starts_with("[mcp_servers.trommel]"));
    assert!(!home.path(CLAUDE).exists());
}

#[test]
fn the_hosts_variables_are_honoured() {
    let home = Home::with(&[("a/x", ""), ("b/x", ""), ("c/x", "")]);
    let variables = [("CLAUDE_CONFIG_DIR", "a"), ("CODEX_HOME", "b"), ("PI_CODING_AGENT_DIR", "~/c")];
    assert!(home.command("").envs(variables).output().unwrap().status.success());
    for file in ["a/.claude.json", "b/config.toml", "c/extensions/trommel.ts"] {
        assert!(home.read(file).contains(PROGRAM));
    }
}

#[test]
fn layout_and_later_edits_survive_a_round_trip() {
    let json = "\u{feff}{\r\n\t// mine\r\n\t\"mcpServers\": {\r\n\t\t\"other\": {\"command\": \"old\"}\r\n\t}\r\n}\r\n";
    let toml = "\u{feff}# mine\r\nmodel = 'm' # why\r\n\r\n[mcp_servers.other]\r\ncommand = 'old'\r\n";
    let files = [(CLAUDE, json), (CODEX, toml)];
    let home = Home::with(&files);
    home.setup("");
    for (file, _) in files {
        let text = home.read(file);
        assert!(text.contains(PROGRAM) && !text.replace("\r\n", "").contains('\n'), "{text:?}");
        home.write(file, &text.replace("mine", "edited"));
    }
    home.setup("--remove");
    for (file, text) in files {
        assert_eq!(home.read(file), text.replace("mine", "edited"));
    }
}

#[test]
fn an_old_entry_keeps_the_users_keys_and_comments() {
    let json = r#"{"mcpServers": {"trommel": {"command": "old", "env": {"A": "b"}}}}"#;
    let toml = "[a]\n# b = 1\n[mcp_servers.trommel]\ncommand = 'old' # why\nenv = { A = 'b' }\n[c]\n";
    let home = Home::with(&[(CLAUDE, json), (CODEX, toml)]);
    home.setup("");
    assert_eq!(home.entry(CLAUDE), json!({"command": PROGRAM, "args": ["mcp"], "env": {"A": "b"}}));
    assert!(home.read(CODEX).contains(&format!("{PROGRAM}\" # why\nenv = {{ A = 'b' }}\n")));
    home.setup("--remove");
    assert_eq!(home.read(CODEX), "[a]\n# b = 1\n[c]\n");
}

#[test]
fn inline_and_dotted_tables_stay_valid() {
    for text in ["mcp_servers = { other = { command = 'x' } }", "mcp_servers.other.command = 'x'\nmodel = 'm'"] {
        let home = Home::with(&[(CODEX, text)]);
        home.setup("");
        let servers = &toml::from_str::<Value>(&home.read(CODEX)).unwrap()["mcp_servers"];
        assert_eq!(*servers, json!({"other": {"command": "x"}, "trommel": {"command": PROGRAM, "args": ["mcp"]}}));
    }
}

#[test]
fn links_and_permissions_are_kept() {
    let home = Home::with(&[("dotfiles/claude", "{}")]);
    fs::set_permissions(home.path("dotfiles/claude"), fs::Permissions::from_mode(0o640)).unwrap();
    symlink("dotfiles/claude", home.path(CLAUDE)).unwrap();
    home.setup("");
    assert!(home.path(CLAUDE).is_symlink());
    assert_eq!(home.entry("dotfiles/claude")["command"], PROGRAM);
    assert_eq!(fs::metadata(home.path(CLAUDE)).unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn a_file_that_cannot_be_edited_is_named_and_nothing_changes() {
    for (file, text) in [
        (CODEX, "key = 'sk-secret"),
        (CODEX, "mcp_servers = 1"),
        (CODEX, "[mcp_servers.trommel]\nurl = 'http://localhost/mcp'"),
        (DESKTOP, r#"{"a": "sk-secret" "b": 2}"#),
        (DESKTOP, "[]"),
        (DESKTOP, r#"{"mcpServers": []}"#),
        (PI, "// my own"),
    ] {
        let home = Home::with(&[(CLAUDE, "{}"), (file, text)]);
        let refusal = home.refusal("");
        assert!(refusal.contains(file) && !refusal.contains("sk-secret"), "{refusal}");
        assert_eq!([home.read(CLAUDE), home.read(file)], ["{}", text]);
    }
}

#[test]
fn a_failed_write_rolls_the_others_back() {
    let home = Home::with(&[(CLAUDE, "{}"), (DESKTOP, "{}")]);
    fs::set_permissions(home.path(DESKTOP), fs::Permissions::from_mode(0o400)).unwrap();
    assert!(home.refusal("claude-code codex claude-desktop").contains("read-only"));
    assert_eq!(home.read(CLAUDE), "{}");
    assert!(!home.path(".codex").exists());
}
