//! The scratch home folder of a [`Setup`], and commands that are run in it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use super::Setup;

pub const CLAUDE: &str = ".claude/settings.json";
pub const CODEX: &str = ".codex/config.toml";
pub const OPENCODE: &str = ".config/opencode/opencode.json";
pub const PI_MODELS: &str = ".pi/agent/models.json";
pub const PI_EXTENSION: &str = ".pi/agent/extensions/trommel-proxy.js";

pub fn path(setup: &Setup, file: &str) -> PathBuf {
    setup.home().join(file)
}

pub fn write(setup: &Setup, file: &str, text: impl ToString) -> PathBuf {
    let path = path(setup, file);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, text.to_string()).unwrap();
    path
}

#[track_caller]
pub fn read(setup: &Setup, file: &str) -> String {
    fs::read_to_string(path(setup, file)).unwrap()
}

/// Every folder and file of the harnesses, whose folders all start with a dot.
pub fn snapshot(setup: &Setup) -> BTreeMap<PathBuf, Option<String>> {
    let list = |folder: &Path| fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let is_hidden = |path: &PathBuf| path.file_name().unwrap().to_string_lossy().starts_with('.');
    let mut waiting: Vec<_> = list(setup.home()).filter(is_hidden).collect();
    let mut found = BTreeMap::new();
    while let Some(path) = waiting.pop() {
        waiting.extend(list(&path));
        found.insert(path.clone(), fs::read_to_string(path).ok());
    }
    found
}

/// What a command prints on stdout and then on stderr. It has to end with `code`.
#[track_caller]
pub fn output(command: &mut Command, code: i32) -> String {
    said(command.output().unwrap(), code)
}

#[track_caller]
pub fn said(output: Output, code: i32) -> String {
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(code), "{text}");
    text
}

#[track_caller]
pub fn trommel(setup: &Setup, arguments: &str, code: i32) -> String {
    output(&mut setup.command(&arguments.split(' ').collect::<Vec<_>>()), code)
}

/// What a subcommand prints. It must succeed.
#[track_caller]
pub fn printed(setup: &Setup, arguments: &[&str]) -> String {
    let output = setup.command(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Why a subcommand fails. It must.
#[track_caller]
pub fn refusal(setup: &Setup, arguments: &[&str]) -> String {
    let output = setup.command(arguments).output().unwrap();
    assert!(!output.status.success() && output.stdout.is_empty(), "{arguments:?}");
    String::from_utf8(output.stderr).unwrap()
}
