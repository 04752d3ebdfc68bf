//! The circumstances in which an agent starts, which decide the settings that it reads.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde_json::Value;

use crate::edit::Syntax;
use crate::files;

#[derive(Default)]
pub struct Start {
    pub arguments: Vec<OsString>,
    pub home: PathBuf,
    pub directory: PathBuf,
    /// In tokens.
    pub compact_at: Option<u64>,
    /// Whether a project's settings count even before the user has told the agent to trust them.
    pub trusts_project: bool,
    /// Whether the redirect is to outlast this shell.
    pub is_lasting: bool,
    /// A file of the agent's, and the text to read in its place.
    pub substitute: Option<(PathBuf, String)>,
}

impl Start {
    /// A file of the agent's settings, in JSON or TOML.
    pub fn read(&self, path: &Path) -> anyhow::Result<Value> {
        let text = match &self.substitute {
            Some((file, text)) if file == path => text.clone(),
            _ => files::text(path)?,
        };
        Syntax::of(&path.to_string_lossy()).parse(Some(&text)).with_context(|| path.display().to_string())
    }

    /// The agent's arguments, up to a `--`.
    pub fn options(&self) -> impl Iterator<Item = &str> {
        self.arguments.iter().map(|argument| argument.to_str().unwrap_or_default()).take_while(|text| *text != "--")
    }

    /// Each use of an option: the arguments that it takes up, and its value.
    pub fn uses(&self, names: &[&str]) -> Vec<(std::ops::Range<usize>, String)> {
        let options: Vec<_> = self.options().collect();
        let read = |at: usize, name: &str| match options[at].strip_prefix(name)? {
            "" => Some((at..at + 2, (*options.get(at + 1)?).to_owned())),
            rest => Some((at..at + 1, rest.strip_prefix('=').or((name.len() == 2).then_some(rest))?.to_owned())),
        };
        (0..options.len()).filter_map(|at| names.iter().find_map(|name| read(at, name))).collect()
    }

    pub fn option(&self, names: &[&str]) -> Option<String> {
        self.uses(names).pop().map(|(_, value)| value)
    }
}
