//! What a tool call asked for.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value};

use super::subjects::Subjects;
use super::tools::{bare_name, is_recall_tool};
use super::{Tools, shell};
use crate::history::{Call, Key, RecallId};
use crate::text::{end_of, start_of};

/// Enough to recognise a call by, and short enough to repeat in every marker.
const LABEL_BYTES: usize = 44;
/// What a command prints is decided near its start; the rest of a long one is a script or a file's text.
const COMMAND_BYTES: usize = 16 * 1024;

/// Kinds of output, from the least protected to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Listing,
    Search,
    /// A history, a table, help, a dry run or a data file: none of its lines is noise, whatever it looks like.
    Query,
    /// A program's output, or a log file.
    Run,
    /// The output of a tool that the table does not know.
    Unknown,
    Edit,
    Read,
    Lasting,
}

impl Kind {
    pub(super) fn of_files(files: &[String], tools: &Tools) -> Self {
        if files.iter().any(|file| tools.files.lasting.is_match(file)) {
            Self::Lasting
        } else if !files.is_empty() && files.iter().all(|file| tools.files.bulk.is_match(file)) {
            if files.iter().all(|file| file.ends_with(".log")) { Self::Run } else { Self::Query }
        } else {
            Self::Read
        }
    }
}

/// What a command does, from the least sure to print noise to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    Other,
    /// A build tool runs a task that the project has named, and which may print anything.
    Task,
    /// It tests, builds or installs.
    Build,
}

#[derive(Debug)]
pub struct Intent {
    pub kind: Kind,
    pub tool: String,
    /// The call as the model can see it: the tool, and its path or command.
    pub label: String,
    /// The shell command, if this is a shell call.
    pub command: Option<String>,
    /// The files that are read or edited.
    pub files: Vec<String>,
    /// The kind of output of each part of a chain of commands.
    pub parts: Vec<Kind>,
    /// The least of what its parts do.
    pub work: Work,
    subjects: Subjects,
    /// The words that it searches for, if it searches. A line that has one is an answer.
    pub sought: Option<Vec<String>>,
    /// The text of a shell call that names a recall directive.
    pub directives: Option<String>,
    /// What a call of the MCP tool `recall` asks for.
    pub recalled: Option<RecallId>,
    /// Equal for a call that is repeated.
    pub signature: Key,
}

impl Intent {
    pub fn of(call: Option<&Call>, tools: &Tools) -> Self {
        let (tool, input) = call.map(arguments).unwrap_or_default();
        let text = |names: &[String]| names.iter().find_map(|name| input.get(name)).map(words);
        let path = text(&tools.arguments.path);
        let (names, name) = (&tools.tools, bare_name(&tool));

        let command = names.shell.has(name).then(|| text(&tools.arguments.command).or_else(|| script_commands(&input)));
        let command = command.flatten().map(|command| start_of(&command, COMMAND_BYTES).to_owned());
        let mut files: Vec<String> = path.iter().cloned().collect();
        let mut sought = (names.search.has(name) || name.contains("search")).then(Vec::new);
        let (mut parts, mut work, mut subjects) = (Vec::new(), Work::Other, Subjects::default());
        let views = names.editor.has(name) && input.get("command").is_some_and(|action| action == "view");
        let kind = if let Some(command) = &command {
            shell::Printed { parts, files, work, subjects, sought } = shell::classify(command, tools);
            parts.iter().copied().max().unwrap_or(Kind::Run)
        } else if call.is_none() || names.lasting.has(name) || is_recall_tool(&tool) {
            Kind::Lasting
        } else if names.read.has(name) || views {
            Kind::of_files(&files, tools)
        } else if names.edit.has(name) || names.editor.has(name) {
            files.extend(input.values().filter_map(Value::as_str).flat_map(patched_files));
            Kind::Edit
        } else if names.search.has(name) {
            if reads_by_searching(&input) { Kind::Read } else { Kind::Search }
        } else if names.list.has(name) {
            Kind::Listing
        } else if names.run.has(name) {
            Kind::Run
        } else if names.shell.has(name) || names.reading_words.iter().any(|word| name.to_lowercase().contains(word)) {
            // A shell call whose command cannot be made out may well be a read.
            Kind::Read
        } else {
            Kind::Unknown
        };

        let subject = command.as_deref().map(without_directory).or(input.get("pattern").and_then(Value::as_str));
        let label = match (subject, &path) {
            (Some(subject), _) => format!("{tool} `{}`", abridged(subject)),
            (None, Some(path)) => format!("{tool} {}", path_end(path)),
            (None, None) => tool.clone(),
        };
        let recalled = input.get("id").filter(|_| is_recall_tool(&tool)).and_then(|id| id.as_str()?.parse().ok());
        let names_directive = |text: &String| text.contains(RecallId::DIRECTIVE);
        let directives = input.values().filter(|_| names.shell.has(name)).map(words).find(names_directive);
        let signature = match &command {
            Some(command) => Key::of([command.trim()]),
            None => Key::of([tool.clone(), Value::Object(input).to_string()]),
        };
        let label = label.replace('\n', " ");
        Self { kind, tool, label, command, files, parts, work, subjects, sought, directives, recalled, signature }
    }

    /// Whether the output may hold search hits, whatever else it holds.
    pub fn searches(&self) -> bool {
        self.sought.is_some()
    }

    /// The numbers of the lines that have a word that the command searches for, or name what it names.
    pub fn asked_for(&self, lines: &[&str]) -> impl Iterator<Item = usize> {
        let sought = self.sought.as_deref().unwrap_or_default();
        let is_found = move |at: &usize| {
            let line = lines[*at].to_lowercase();
            sought.iter().any(|word| line.contains(word))
        };
        (0..if sought.is_empty() { 0 } else { lines.len() }).filter(is_found).chain(self.named_in(lines))
    }

    /// The numbers of the lines that name what the command names.
    pub fn named_in(&self, lines: &[&str]) -> Vec<usize> {
        self.subjects.named_in(lines)
    }

    /// The call, for a judge.
    pub fn description(&self) -> &str {
        self.command.as_ref().unwrap_or(&self.label)
    }

    /// The files without their folders, since one file is named by both relative and absolute paths.
    pub fn file_names(&self) -> impl Iterator<Item = &str> {
        let start = |path: &str| memchr::memrchr2(b'/', b'\\', path.as_bytes()).map_or(0, |slash| slash + 1);
        self.files.iter().map(move |path| &path[start(path)..])
    }

    /// Whether a read tool was given what may be a folder.
    pub fn may_open_directory(&self) -> bool {
        self.kind == Kind::Read && self.command.is_none() && self.file_names().any(|name| !shell::is_file_name(name))
    }

    pub fn is_recall_tool(&self) -> bool {
        is_recall_tool(&self.tool)
    }

    /// Whether `name`, from the settings, names this call's tool.
    pub fn is_tool(&self, name: &str) -> bool {
        [self.tool.as_str(), bare_name(&self.tool)].iter().any(|own| own.eq_ignore_ascii_case(name))
    }
}

/// A call's tool and named arguments. Free text is the argument `input`.
fn arguments(call: &Call) -> (String, Map<String, Value>) {
    let input = serde_json::from_slice(call.input.raw()).unwrap_or(Value::Null);
    let Some(tool) = &call.tool else { return written_call(input.as_str().unwrap_or_default()) };
    let named = match input {
        Value::Object(named) => named,
        Value::String(text) => {
            serde_json::from_str(&text).unwrap_or_else(|_| Map::from_iter([("input".to_owned(), text.into())]))
        }
        _ => Map::new(),
    };
    (tool.decode().unwrap_or_default(), named)
}

/// The call in the message of a model without function calling: markup, or else its last shell or code block.
fn written_call(message: &str) -> (String, Map<String, Value>) {
    if let Some((tool, body)) = message.rsplit_once("<function=").and_then(|(_, call)| call.split_once('>')) {
        let parameters = body.split("<parameter=").skip(1).filter_map(|parameter| {
            let (name, value) = parameter.split_once('>')?;
            Some((name.to_owned(), value.split("</parameter>").next()?.into()))
        });
        return (tool.to_owned(), parameters.collect());
    }
    let mut blocks = message.rsplit("```").skip(1).step_by(2);
    let block = blocks
        .clone()
        .find(|block| block.starts_with("bash") || block.contains("_bash_"))
        .or(blocks.next())
        .and_then(|block| block.split_once('\n'));
    ("shell".to_owned(), block.map(|(_, command)| ("command".to_owned(), command.into())).into_iter().collect())
}

/// An argument as text. A command may be a list of words, such as `["bash", "-lc", "ls"]`, or a list of commands.
fn words(value: &Value) -> String {
    let Value::Array(items) = value else { return value.as_str().unwrap_or_default().to_owned() };
    let items: Vec<_> = items.iter().filter_map(Value::as_str).collect();
    match items[..] {
        [_, "-c" | "-lc" | "-Command", script] => script.to_owned(),
        [first, ..] if first.contains(' ') => items.join("\n"),
        _ => items.join(" "),
    }
}

/// The commands of a script that drives the shell from JavaScript, if it calls no other tool and spells them all out.
fn script_commands(input: &Map<String, Value>) -> Option<String> {
    static COMMAND: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?s)cmd["']? *: *(?:("(?:[^"\\]|\\.)*")|'((?:[^'\\]|\\.)*)'|`([^`]*)`)"#)
            .expect("a valid pattern")
    });
    static CALL: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"tools\.[0-9A-Za-z_]+\(").expect("a valid pattern"));
    let script = input.get("input")?.as_str()?;
    let commands = COMMAND.captures_iter(script).filter_map(|found| match found.get(1) {
        Some(quoted) => serde_json::from_str(quoted.as_str()).ok(),
        None => Some(found.get(2).or(found.get(3))?.as_str().to_owned()),
    });
    let commands: Vec<String> = commands.collect();
    (!commands.is_empty() && commands.len() >= CALL.find_iter(script).count()).then(|| commands.join("\n"))
}

fn patched_files(patch: &str) -> impl Iterator<Item = String> {
    patch.lines().filter_map(|line| Some(line.strip_prefix("*** ")?.split_once(" File: ")?.1.to_owned()))
}

fn reads_by_searching(input: &Map<String, Value>) -> bool {
    let context = ["-A", "-B", "-C", "context"].iter().filter_map(|name| input.get(*name)?.as_u64()).max();
    context.is_some_and(|lines| shell::is_reading_context(lines as usize))
        || input.get("pattern").and_then(Value::as_str).is_some_and(shell::matches_every_line)
}

fn without_directory(command: &str) -> &str {
    let after_cd = command.trim().strip_prefix("cd ").and_then(|rest| rest.split_once("&&"));
    after_cd.map_or(command, |(_, rest)| rest).trim()
}

/// As many of a path's last components as fit in a label.
fn path_end(path: &str) -> String {
    let end = end_of(path, LABEL_BYTES * 2 / 3);
    let name = path.rfind(['/', '\\']).map_or(path, |slash| &path[slash..]);
    match end.find(['/', '\\']) {
        _ if path.len() <= LABEL_BYTES => path.to_owned(),
        Some(slash) => format!("…{}", &end[slash..]),
        None => format!("…{}", end_of(name, 2 * LABEL_BYTES)),
    }
}

/// The two ends of a command's first line of work: the program stands at one, and the file usually at the other.
fn abridged(command: &str) -> String {
    let prepares = |line: &&str| {
        !line.contains([';', '&']) && (line.starts_with("set ") || line.contains('=') && !line.contains(' '))
    };
    let line = command.lines().find(|line| !prepares(line)).unwrap_or_default();
    if line.len() <= LABEL_BYTES {
        return line.to_owned();
    }
    let (start, end) = (start_of(line, LABEL_BYTES / 2), end_of(line, LABEL_BYTES * 3 / 5));
    let end = end.find(['/', ' ']).map_or(end, |boundary| &end[boundary..]);
    format!("{}…{end}", start.rfind(' ').map_or(start, |space| &start[..=space]))
}
