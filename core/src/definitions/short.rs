//! The short form of a definition, and the text that gives the rest back.

use super::Definition;
use super::schema::without_prose;
use crate::decision::Decision;
use crate::history::{Form, Rewrite, Text, ToolResult};
use crate::output::{RecallMarkers, RecallRoute};
use crate::text::start_of;

/// Only a description without full stops comes near this.
const SENTENCE_BYTES: usize = 1000;
/// A smaller gain is not worth a model's doubt.
const LEAST_GAIN: i64 = 200;
/// Later requests find the appended definition by these words, so they are part of the stored format.
const NOTICE: &str = "\n\n[trommel had shortened this tool's definition. This is all of it.]\n";

/// `None` for a definition that is short already.
pub fn shorten(definition: &Definition, lists: &[Text], markers: &RecallMarkers) -> Option<Rewrite> {
    let ([description, schema], original) = (definition.parts(lists), whole_text(definition, lists)?);
    let id = markers.id(&original);
    let way = match &markers.route {
        RecallRoute::Tool(tool) => format!("The tool {tool}, given `trommel:recall {id}`,"),
        _ => format!("The shell command `echo trommel:recall {id}`"),
    };
    let description = format!(
        "{} [trommel shortened this definition. {way} returns its rules of use and what its parameters mean.]",
        first_sentence(&serde_json::from_slice::<String>(description).ok()?)
    );
    let schema = String::from_utf8(without_prose(schema)).ok()?;
    let sent = text(&definition.name, &description, &schema);
    let parts = vec![Some(serde_json::Value::from(description).to_string()), Some(schema)];
    let (form, label) = (Form::new(Decision::Tools, parts, Some(id)), definition.name.clone());
    (definition.removed(&form) >= LEAST_GAIN).then(|| Rewrite { form, original, sent, label, reason: String::new() })
}

/// What a recall returns.
fn whole_text(definition: &Definition, lists: &[Text]) -> Option<String> {
    let [description, schema] = definition.parts(lists);
    Some(text(&definition.name, &serde_json::from_slice::<String>(description).ok()?, str::from_utf8(schema).ok()?))
}

fn text(name: &str, description: &str, schema: &str) -> String {
    format!("Tool: {name}\n{description}\nParameters: {schema}")
}

/// Appends a tool's definition to `result`, which has `form` so far. `None` if it has no text to append to.
pub fn with_definition(
    result: &ToolResult,
    form: Option<&Form>,
    definition: &Definition,
    lists: &[Text],
) -> Option<Rewrite> {
    let texts = result.decode()?;
    let mut parts = form.map_or_else(|| vec![None; texts.len()], |form| form.parts.clone());
    let shown: Vec<_> = parts.iter().zip(texts).map(|(part, text)| part.clone().unwrap_or(text)).collect();
    let appendix = NOTICE.to_owned() + &whole_text(definition, lists)?;
    *parts.last_mut()? = Some(shown.last()?.clone() + &appendix);
    Some(Rewrite {
        form: Form::new(Decision::Tools, parts, None),
        sent: shown.join("\n") + &appendix,
        original: shown.join("\n"),
        label: definition.name.clone(),
        reason: "the first call of a shortened tool".to_owned(),
    })
}

/// About the bytes that [`with_definition`] adds.
pub fn appended_bytes(definition: &Definition) -> i64 {
    (NOTICE.len() + text(&definition.name, "", "").len() + definition.size()) as i64
}

pub fn has_definition(form: &Form) -> bool {
    form.parts.last().and_then(Option::as_ref).is_some_and(|text| text.contains(NOTICE))
}

fn first_sentence(description: &str) -> String {
    let text = description.trim();
    let ends_here = |&(at, letter): &(usize, char)| {
        let (before, after) = (&text[..at], &text[at + letter.len_utf8()..]);
        match letter {
            '.' if ["e.g", "i.e", " vs"].iter().any(|short| before.ends_with(short)) => false,
            '.' | '!' | '?' => after.starts_with(char::is_whitespace),
            '\n' => after.starts_with(['\n', '\r', '-', '*']) && !before.starts_with('#'),
            _ => matches!(letter, '。' | '！' | '？'),
        }
    };
    let end = text.char_indices().find(ends_here).map_or(text.len(), |(at, letter)| at + letter.len_utf8());
    match text[..end].trim_end() {
        long if long.len() > SENTENCE_BYTES => format!("{}…", start_of(long, SENTENCE_BYTES)),
        sentence => sentence.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_sentence_ends_where_a_reader_would_end_it() {
        for (description, expected) in [
            ("\n Opens v1.2 files, e.g. maps. More.", "Opens v1.2 files, e.g. maps."),
            ("Wrapped over\ntwo lines.\nMore.", "Wrapped over\ntwo lines."),
            ("No full stop\r\n\r\nMore.", "No full stop"),
            ("# Maps\n\nDraws a map. More.", "# Maps\n\nDraws a map."),
            ("地図を描く。続き。", "地図を描く。"),
            ("", ""),
        ] {
            assert_eq!(first_sentence(description), expected);
        }
        assert_eq!(first_sentence(&"é".repeat(900)), "é".repeat(500) + "…");
    }
}
