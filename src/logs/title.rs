//! What a conversation is called.

use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::Value;
use trommel_core::redact::mask;
use trommel_core::text::{printable, start_of};

const TITLE_BYTES: usize = 80;
/// Redaction reads this much, so that the cut leaves no half of a secret.
const REDACTED_BYTES: usize = 4000;

/// Where a title comes from, the weakest first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Origin {
    FirstWords,
    Agent,
    Person,
}

/// How the texts start that agents send under the person's name.
#[derive(Deserialize)]
struct Openings {
    not_the_persons: Vec<String>,
    notices: Vec<String>,
}

/// The start of `text`, on one line and without credentials.
pub(super) fn of(text: &str) -> String {
    let masked = mask(start_of(text.trim_start(), REDACTED_BYTES), &[]);
    start_of(&printable(&Vec::from_iter(masked.split_whitespace()).join(" ")), TITLE_BYTES).trim_end().to_owned()
}

/// What the person wrote in a message's content, which is a text or a list of blocks.
pub(super) fn words(content: &Value) -> Option<&str> {
    static OPENINGS: LazyLock<Openings> =
        LazyLock::new(|| toml::from_str(include_str!("../../config/harnesses.toml")).expect("it is valid"));
    let blocks = content.as_array().into_iter().flatten().map(|block| &block["text"]);
    let is_agents =
        |text: &str| OPENINGS.not_the_persons.iter().chain(&OPENINGS.notices).any(|it| text.starts_with(it));
    let texts = blocks.chain([content]).filter_map(Value::as_str).map(str::trim).filter(|text| !is_agents(text));
    texts.map(after_tags).find(|text| !text.is_empty())
}

/// Agents put their reminders in tags, before the person's words.
fn after_tags(mut text: &str) -> &str {
    while let Some((name, _)) = text.strip_prefix('<').and_then(|rest| rest.split_once(['>', ' ']))
        && let Some((_, rest)) = text.split_once(&format!("</{name}>"))
    {
        text = rest.trim_start();
    }
    text
}
