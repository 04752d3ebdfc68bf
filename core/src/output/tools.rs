//! The table of harness knowledge, `tools.toml`.

use std::ops::Deref;

use regex::Regex;
use serde::Deserialize;

use super::RecallRoute;
use crate::history::{Text, encode};
use crate::text::Pattern;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tools {
    pub(super) tools: ToolNames,
    pub(super) arguments: ArgumentNames,
    pub(super) programs: Programs,
    pub(super) files: Files,
    pub(super) output: Wrappers,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ToolNames {
    pub shell: Names,
    pub run: Names,
    pub read: Names,
    pub edit: Names,
    pub editor: Names,
    pub search: Names,
    pub list: Names,
    pub lasting: Names,
    pub essential: Names,
    pub reading_words: Vec<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ArgumentNames {
    pub command: Vec<String>,
    pub path: Vec<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Programs {
    pub read: Names,
    pub search: Names,
    pub list: Names,
    pub query: Names,
    pub build: Names,
    pub task_runners: Names,
    pub asking_words: Names,
    pub quiet: Names,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Files {
    pub bulk: AnyOf,
    pub lasting: AnyOf,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Wrappers {
    pub heads: AnyOf<true, false>,
    pub tails: AnyOf<false, true>,
    pub notes: AnyOf,
    pub unchanged: AnyOf,
    pub failed_edit: AnyOf,
    pub envelope_marks: Vec<String>,
    pub envelope_fields: Vec<String>,
    message_starts: Vec<String>,
    message_ends: Vec<String>,
    markup_starts: Vec<String>,
}

impl Tools {
    /// Whether a user message is a command's output, in the wrapper of a harness without function calling.
    pub fn wraps_output(&self, message: &Text, call: &Text) -> bool {
        let starts =
            |start: &String| encode(start).split_last().is_some_and(|(_, open)| message.raw().starts_with(open));
        let ends = |end: &String| message.raw().ends_with(&encode(end)[1..]);
        self.output.message_starts.iter().any(starts)
            || self.output.message_ends.iter().any(ends)
            || (self.output.markup_starts.iter().any(starts)
                && memchr::memmem::find(call.raw(), b"function=").is_some())
    }

    /// How a model that is offered these tools can ask for hidden lines.
    pub fn recall_route(&self, offered: &[String]) -> RecallRoute {
        if let Some(tool) = offered.iter().find(|tool| is_recall_tool(tool)) {
            RecallRoute::Tool(tool.clone())
        } else if offered.iter().any(|tool| self.tools.shell.has(bare_name(tool))) {
            RecallRoute::Shell
        } else {
            RecallRoute::None
        }
    }

    /// Whether a tool's definition always goes whole: the shell, file and skill tools, and the one that recalls.
    pub fn is_essential(&self, tool: &str) -> bool {
        let ToolNames { shell, run, edit, editor, search, list, essential, .. } = &self.tools;
        let own = bare_name(tool);
        // On an MCP server, these words seldom mean files.
        let is_vague = tool.starts_with("mcp__")
            && ["find", "list", "open", "view", "wait", "patch", "replace"]
                .iter()
                .any(|it| it.eq_ignore_ascii_case(own));
        is_recall_tool(tool)
            || (!is_vague && [shell, run, edit, editor, search, list, essential].iter().any(|names| names.has(own)))
    }

    pub fn says_unchanged(&self, text: &str) -> bool {
        self.output.unchanged.is_match(crate::text::start_of(text, 400))
    }

    pub fn says_failed(&self, text: &str) -> bool {
        self.output.failed_edit.is_match(crate::text::start_of(text, 400))
    }

    #[cfg(test)]
    pub fn built_in() -> &'static Self {
        static TOOLS: std::sync::LazyLock<Tools> =
            std::sync::LazyLock::new(|| toml::from_str(include_str!("../../../config/tools.toml")).unwrap());
        &TOOLS
    }
}

/// Hosts put the server's name before a tool's, each in its own way. Other servers have a `recall` too.
pub(super) fn is_recall_tool(tool: &str) -> bool {
    tool.ends_with("recall") && tool.contains("trommel")
}

/// A tool's name without its MCP server or namespace.
pub(super) fn bare_name(tool: &str) -> &str {
    let tool = tool.rsplit_once("__").map_or(tool, |(_, name)| name);
    tool.rsplit_once('.').map_or(tool, |(_, name)| name)
}

#[derive(Debug, Deserialize)]
pub(super) struct Names(Vec<String>);

impl Names {
    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|known| known.eq_ignore_ascii_case(name))
    }

    /// Whether one of them is this program with some of these arguments, or is a flag among them.
    pub fn matches(&self, program: &str, arguments: &[String]) -> bool {
        // Flags of one letter can be written together, as in `-Bn`.
        let joins = |given: &str, word: &str| {
            let letters = given.strip_prefix('-').filter(|letters| letters.len() < 5 && !letters.starts_with('-'));
            letters.zip(word.strip_prefix('-')).is_some_and(|(letters, flag)| flag.len() == 1 && letters.contains(flag))
        };
        let is_given =
            |word: &str| arguments.iter().any(|given| given.split('=').next() == Some(word) || joins(given, word));
        self.0.iter().any(|known| {
            let mut words = known.split(' ');
            (known.starts_with('-') || words.next().is_some_and(|first| first.eq_ignore_ascii_case(program)))
                && words.all(is_given)
        })
    }
}

/// A list of regular expressions as one, optionally held to the start or the end of the text.
#[derive(Debug, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub(super) struct AnyOf<const AT_START: bool = false, const AT_END: bool = false>(Pattern);

impl<const AT_START: bool, const AT_END: bool> TryFrom<Vec<String>> for AnyOf<AT_START, AT_END> {
    type Error = String;

    fn try_from(sources: Vec<String>) -> Result<Self, String> {
        let (start, end) = (if AT_START { r"\A" } else { "" }, if AT_END { r"\z" } else { "" });
        let choices: Vec<_> = sources.iter().map(|source| format!("(?:{source})")).collect();
        // Unicode classes cost milliseconds to compile, and no harness's wrapper needs them.
        let choices = choices.join("|").replace(r"\w", "[0-9a-z_]").replace(r"\d", "[0-9]");
        format!("{start}(?:{choices}){end}").try_into().map(Self)
    }
}

impl<const AT_START: bool, const AT_END: bool> Deref for AnyOf<AT_START, AT_END> {
    type Target = Regex;

    fn deref(&self) -> &Regex {
        &self.0
    }
}
