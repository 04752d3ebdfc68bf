//! What trommel knows about each agent. No command knows one by name.

pub mod claude;
mod claude_desktop;
pub mod codex;
pub mod command;
mod dsh;
pub mod launch;
pub mod mcp;
mod mini;
mod opencode;
pub mod pi;
mod qwen;
pub mod redirect;
pub mod start;

use std::path::{Path, PathBuf};

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use serde_json::Value;
use trommel_core::billing::Change;

use self::launch::Launch;
use self::mcp::Mcp;
use self::redirect::{Redirect, Setting};
use self::start::Start;
use crate::logs::LogFormat;

pub static ALL: &[Agent] = &[
    claude::AGENT,
    codex::AGENT,
    claude_desktop::AGENT,
    opencode::AGENT,
    pi::AGENT,
    dsh::AGENT,
    qwen::AGENT,
    mini::AGENT,
];

/// What `attach` leaves in an agent's folder, so that `detach` can undo its edits.
pub const RECORD: &str = "trommel-attached.json";

pub struct Agent {
    /// The ledger has this name too, if `config/harnesses.toml` can tell the agent's requests from others.
    pub name: &'static str,
    pub title: &'static str,
    pub program: &'static str,
    /// Where it keeps its settings, given the home folder. It makes the folder when it first runs.
    pub folder: fn(&Path) -> PathBuf,
    /// Sets the arguments and variables that send one run through the proxy.
    pub launch: Option<fn(&mut Launch) -> anyhow::Result<()>>,
    /// Whether its launch heeds `--compact-at`.
    pub compacts: bool,
    pub jobs: Option<Jobs>,
    pub attach: Option<Attach>,
    pub mcp: Option<Mcp>,
    pub log: Option<LogFormat>,
    pub advice: Advice,
    pub tuning: Option<Tuning>,
    /// How it is paid for, given the home folder.
    pub login: fn(&Path) -> Login,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Login {
    Key,
    Subscription,
    Unknown,
}

/// How `trommel tune` changes an agent's own settings.
pub struct Tuning {
    /// In the agent's folder.
    pub file: &'static str,
    pub sets_lifetime: bool,
    /// What a change puts into the file, given what that has now.
    pub settings: fn(&Change, &Value) -> Vec<Setting>,
}

/// What a person types to take one of the report's remedies. Without it, the remedy is not offered for this agent.
pub struct Advice {
    pub long_cache: Option<&'static str>,
    pub short_cache: Option<&'static str>,
    pub new_conversation: Option<&'static str>,
    pub tool_search: Option<&'static str>,
    pub steady_system: Option<&'static str>,
    /// The server's name follows.
    pub remove_server: Option<&'static str>,
    /// The tools' names follow at once, with commas between them.
    pub leave_out_tools: Option<&'static str>,
}

/// An agent that can do nothing, for the fields that another leaves out.
const PLAIN: Agent = Agent {
    name: "",
    title: "",
    program: "",
    folder: Path::to_owned,
    launch: None,
    compacts: false,
    jobs: None,
    attach: None,
    mcp: None,
    log: None,
    tuning: None,
    login: |_| Login::Unknown,
    advice: Advice {
        long_cache: None,
        short_cache: None,
        new_conversation: None,
        tool_search: None,
        steady_system: None,
        remove_server: None,
        leave_out_tools: None,
    },
};

/// Background jobs, which outlive the command that starts them, and read the files of its launch again.
pub struct Jobs {
    pub flags: &'static [&'static str],
    /// Given the home folder and a run's name, the ids of the jobs that use that run.
    pub of_run: fn(&Path, &str) -> Vec<String>,
    /// The command that restarts a job, without its id.
    pub restart: &'static str,
}

/// How an agent's own settings take a redirect. Editors' extensions read them too, whereas they miss a shell's variables.
pub struct Attach {
    pub redirect: fn(&Start) -> anyhow::Result<Redirect>,
    /// Files in the agent's folder. The first that exists is edited, or else the last.
    pub files: &'static [&'static str],
    /// What the agent would add to a new file, which would then pass for one that the user has edited.
    pub new_file: &'static [(&'static str, &'static str)],
    /// Given the home folder, the variables that the agent's settings lay over the shell's.
    pub variables: fn(&Path) -> Value,
    /// The variables that name a company's proxy which the agent would ask for plain HTTP.
    pub proxies: &'static [&'static str],
    pub loader: Option<Loader>,
}

/// For an agent that runs a script only if another of its files names it.
pub struct Loader {
    pub file: &'static str,
    /// That file's text, with the script named or not. `None` stands for no file.
    pub edit: fn(Option<&str>, bool) -> anyhow::Result<Option<String>>,
}

impl Attach {
    const fn new(redirect: fn(&Start) -> anyhow::Result<Redirect>, files: &'static [&'static str]) -> Self {
        Self {
            redirect,
            files,
            new_file: &[],
            variables: |_| Value::Null,
            proxies: &["HTTP_PROXY", "ALL_PROXY"],
            loader: None,
        }
    }
}

/// For each agent that a command takes, the word that its help shows.
pub type Words = fn(&Agent) -> Option<&'static str>;

pub fn log_formats() -> Vec<(&'static str, &'static LogFormat)> {
    ALL.iter().filter_map(|agent| Some((agent.name, agent.log.as_ref()?))).collect()
}

pub fn list(words: Words, separator: &str) -> String {
    Vec::from_iter(ALL.iter().filter_map(words)).join(separator)
}

/// Reads an agent's name or its program's.
pub fn parser(words: Words) -> impl TypedValueParser<Value = &'static Agent> {
    let value = |agent: &Agent| Some(PossibleValue::new(words(agent)?).aliases([agent.name, agent.program]));
    PossibleValuesParser::new(ALL.iter().filter_map(value)).try_map(|word| {
        let is_it = |agent: &&Agent| [agent.name, agent.program].iter().any(|own| own.eq_ignore_ascii_case(&word));
        ALL.iter().find(is_it).ok_or("there is no such agent")
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_title_is_the_agents_own_or_else_the_persons_first_words() {
        let blocks = |text: &str| json!([{"type": "text", "text": text}]);
        let claude = |content: Value| json!({"type": "user", "message": {"content": content}});
        let named = |kind: &str, key: &str, title: &str| json!({"type": kind, key: title});
        let codex = |text| json!({"type": "response_item", "payload": {"role": "user", "content": blocks(text)}});
        let dsh = json!({"type": "session", "createdAt": 1});
        let dsh_title = |kind| json!({"type": "session/title", "data": {"title": kind, "source": {"kind": kind}}});
        let long = format!("a{}", "é".repeat(99));
        let cases = [
            (
                vec![
                    claude("<command-name>/clear</command-name>".into()),
                    claude("Mend\r\n it".into()),
                    claude("No".into()),
                ],
                "Mend it",
            ),
            (
                vec![claude(blocks("<system-reminder>Hush.</system-reminder> Fix KeyError: discount"))],
                "Fix KeyError: discount",
            ),
            (vec![claude("Use sk-ant-api03-0aB1cD2eF3gH4iJ5kL6mN7oP".into())], "Use [redacted]"),
            (vec![claude(long.as_str().into())], &long[..79]),
            (
                vec![
                    claude("Hi".into()),
                    named("custom-title", "customTitle", "Mine"),
                    named("ai-title", "aiTitle", "Its"),
                ],
                "Mine",
            ),
            (
                vec![
                    codex("# AGENTS.md instructions for /a"),
                    codex("<environment_context>a</environment_context>"),
                    codex("Go"),
                ],
                "Go",
            ),
            (vec![json!({"type": "message", "message": {"role": "user", "content": blocks("Go")}})], "Go"),
            (vec![json!({"type": "session"}), named("session_info", "name", "Mine")], "Mine"),
            (vec![dsh, dsh_title("provider"), dsh_title("fallback")], "provider"),
            (vec![json!({"type": "user", "sessionId": "s", "message": {"parts": [{"text": "Go"}]}})], "Go"),
            (vec![json!({"session": "s", "title": "New session - 1", "role": "user", "part": blocks("Go")[0]})], "Go"),
        ];
        let file = tempfile::NamedTempFile::new().unwrap();
        for (rows, title) in cases {
            std::fs::write(&file, String::from_iter(rows.iter().map(|row| format!("{row}\n")))).unwrap();
            let (logged, _) = crate::logs::read(file.path(), &log_formats(), false, &indicatif::ProgressBar::hidden());
            assert_eq!(logged[0].conversation.title, title);
        }
    }
}
