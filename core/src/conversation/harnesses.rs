//! What is known about coding agents' requests. `config/harnesses.toml` explains each field.

use memchr::memmem::Finder;
use serde::Deserialize;

use crate::history::{History, Passage, Text, encode};
use crate::redact::mask_words;
use crate::secret::Secret;
use crate::text::start_of;

/// How far into a text a phrase is looked for.
const PHRASE_REACH: usize = 1000;
const MAX_PATH_BYTES: usize = 500;
const FIRST_WORDS_BYTES: usize = 120;
/// Redaction reads this much, so that the cut leaves no half of a secret.
const REDACTED_BYTES: usize = 4000;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Harnesses {
    pub(super) session_headers: Vec<String>,
    pub(super) agent_headers: Vec<String>,
    pub(super) parent_headers: Vec<String>,
    project_after: Vec<Phrase>,
    rules_after: Vec<Phrase>,
    rules_before: Vec<Phrase>,
    not_the_persons: Vec<String>,
    notices: Vec<String>,
    pub(super) main: Signs,
    pub(super) subagent: Signs,
    pub(super) side: Signs,
    pub(super) compaction: Signs,
    pub(super) summary: Signs,
    #[serde(rename = "harness")]
    known: Vec<Harness>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Harness {
    pub name: String,
    user_agent: String,
    #[serde(default)]
    pub offers_tools: bool,
}

/// What gives a kind of request away.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Signs {
    headers: Vec<String>,
    phrases: Vec<Phrase>,
}

/// Words as they stand inside a JSON string, so that a request is searched without being decoded.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct Phrase(Finder<'static>);

impl TryFrom<String> for Phrase {
    type Error = &'static str;

    fn try_from(words: String) -> Result<Self, Self::Error> {
        if words.trim().is_empty() {
            return Err("an empty phrase would match every request");
        }
        let quoted = encode(&words);
        Ok(Self(Finder::new(&quoted[1..quoted.len() - 1]).into_owned()))
    }
}

impl Signs {
    pub fn in_headers<'a>(&self, header: &impl Fn(&str) -> Option<&'a str>) -> bool {
        self.headers.iter().any(|sign| match sign.split_once(':') {
            Some((name, value)) => header(name.trim()).is_some_and(|found| found.eq_ignore_ascii_case(value.trim())),
            None => header(sign.trim()).is_some_and(|found| !["0", "false"].contains(&found)),
        })
    }

    pub fn in_text<'a>(&self, mut texts: impl Iterator<Item = &'a Text>) -> bool {
        texts.any(|text| {
            let start = &text.raw()[..text.size().min(PHRASE_REACH)];
            self.phrases.iter().any(|phrase| phrase.0.find(start).is_some())
        })
    }
}

impl Harnesses {
    pub(super) fn find(&self, user_agent: &str) -> Option<&Harness> {
        let opens_with = |start: &str| user_agent.get(..start.len()).is_some_and(|own| own.eq_ignore_ascii_case(start));
        self.known.iter().find(|harness| opens_with(&harness.user_agent))
    }

    /// The folder in which the agent works.
    pub(super) fn project(&self, opening: &[Passage]) -> Option<String> {
        self.project_after.iter().find_map(|Phrase(phrase)| {
            opening
                .iter()
                .map(|passage| passage.text.raw())
                .find_map(|raw| phrase.find_iter(raw).find_map(|start| path_at(&raw[start + phrase.needle().len()..])))
        })
    }

    /// The size of the project's rules in a text.
    pub(super) fn rules_bytes(&self, text: &Text) -> usize {
        let first = |phrases: &[Phrase], raw: &[u8]| phrases.iter().filter_map(|phrase| phrase.0.find(raw)).min();
        let rules = first(&self.rules_after, text.raw()).map_or(&[][..], |start| &text.raw()[start..]);
        first(&self.rules_before, rules).unwrap_or(rules.len())
    }

    /// Whether the person surely began this message. Words that are all one tag are taken for the agent's.
    pub(super) fn is_the_persons(&self, message: &[Passage]) -> bool {
        let words = Vec::from_iter(message.iter().filter_map(Passage::words));
        let is_own = |words: &String| {
            !(self.not_the_persons.iter().any(|start| words.starts_with(start))
                || words.starts_with('<') && words.ends_with('>'))
        };
        let is_notice = |words: &String| self.notices.iter().any(|notice| start_of(words, 200).contains(notice));
        words.iter().find(|words| is_own(words) || is_notice(words)).is_some_and(|first| !is_notice(first))
    }

    /// The start of what the person first asked, on one line and without credentials.
    pub fn first_words(&self, history: &History, secrets: &[Secret]) -> Option<String> {
        let is_own = |words: &String| !self.not_the_persons.iter().any(|start| words.starts_with(start));
        let words = history.passages.iter().filter_map(Passage::words).find(is_own)?;
        let redacted = mask_words(start_of(&words, REDACTED_BYTES), secrets);
        Some(start_of(&redacted.split_whitespace().collect::<Vec<_>>().join(" "), FIRST_WORDS_BYTES).to_owned())
    }

    #[cfg(test)]
    pub(super) fn built_in() -> Self {
        toml::from_str(include_str!("../../../config/harnesses.toml")).unwrap()
    }
}

/// The absolute path with which the rest of a JSON string opens.
fn path_at(mut rest: &[u8]) -> Option<String> {
    while let [b' ', after @ ..] | [b'\\', b'n' | b'r' | b'"', after @ ..] = rest {
        rest = after;
    }
    let mut end = 0;
    while end <= MAX_PATH_BYTES {
        match rest.get(end..)? {
            [b'"' | b'<', ..] | [b'\\', b'n' | b'r' | b'"', ..] => {
                let path: String = serde_json::from_slice(&[b"\"", &rest[..end], b"\""].concat()).ok()?;
                let is_absolute = matches!(path.as_bytes(), [b'/' | b'~' | b'\\', ..] | [_, b':', b'/' | b'\\', ..]);
                return is_absolute.then(|| path.trim_end().to_owned());
            }
            [b'\\', ..] => end += 2,
            _ => end += 1,
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::Speaker;

    fn said(text: &str) -> Passage {
        Passage { speaker: Speaker::Person, text: Text::of(text), turn: 0 }
    }

    #[test]
    fn the_project_is_found_in_each_agents_wording() {
        let harnesses = Harnesses::built_in();
        for (text, expected) in [
            (" - Primary working directory: /srv/my shop\n - Is a git repository", Some("/srv/my shop")),
            ("Current working directory: \"/srv/café\".\n", Some("/srv/café")),
            ("<env>\r\n  Working directory: C:\\new\\repo\r\n", Some("C:\\new\\repo")),
            ("<cwd>/srv/shop</cwd>", Some("/srv/shop")),
            ("Paths are relative to <cwd>.\n<cwd>\n/srv/shop\n</cwd>", Some("/srv/shop")),
            ("I'm currently working in the directory: /srv/shop", Some("/srv/shop")),
            ("Working directory: unknown", None),
            (&format!("<cwd>/{}</cwd>", "a".repeat(600)), None),
        ] {
            assert_eq!(harnesses.project(&[said(text)]).as_deref(), expected, "{text}");
        }
    }

    #[test]
    fn first_words_are_the_persons_own_short_and_redacted() {
        let asked = format!("Deploy\n  with DB_PASSWORD=hunter22 {}", "é".repeat(200));
        let texts = ["<system-reminder>Be brief.</system-reminder>", "# AGENTS.md instructions for /srv", &asked];
        let history = History { passages: texts.map(said).into(), ..History::default() };
        let words = Harnesses::built_in().first_words(&history, &[]).unwrap();
        assert!(words.starts_with("Deploy with DB_PASSWORD=[redacted] é") && words.len() <= 120, "{words}");
    }
}
