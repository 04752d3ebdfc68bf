//! Takes a result's output out of the harness's wrapper, and puts other text back in.

use std::ops::Range;

use super::Tools;
use crate::json::Outline;

/// A result's text parts, and the stretches of them that are the tool's own output.
pub struct Output {
    parts: Vec<String>,
    bodies: Vec<Body>,
}

struct Body {
    part: usize,
    span: Range<usize>,
    /// The text of a body that stands in its part as a JSON string.
    unquoted: Option<String>,
}

impl Output {
    pub fn unwrap(parts: Vec<String>, tools: &Tools) -> Self {
        let mut bodies = Vec::new();
        for (part, text) in parts.iter().enumerate() {
            let span = within_wrapper(text, tools);
            match envelopes(text, span.clone(), tools) {
                Some(fields) => {
                    bodies.extend(fields.into_iter().map(|(span, text)| Body { part, span, unquoted: Some(text) }))
                }
                None if span.is_empty() => {}
                None => bodies.push(Body { part, span, unquoted: None }),
            }
        }
        Self { parts, bodies }
    }

    pub fn bodies(&self) -> impl Iterator<Item = &str> {
        self.bodies
            .iter()
            .map(|body| body.unquoted.as_deref().unwrap_or_else(|| &self.parts[body.part][body.span.clone()]))
    }

    /// The text that is archived, and whose lines markers count.
    pub fn text(&self) -> String {
        self.bodies().collect::<Vec<_>>().join("\n")
    }

    /// The parts with `texts` in the place of their bodies; `None` for each part that stays as it is.
    pub fn rewrap(&self, texts: Vec<String>) -> Vec<Option<String>> {
        let mut parts: Vec<(Option<String>, usize)> = vec![(None, 0); self.parts.len()];
        for ((body, old), new) in self.bodies.iter().zip(self.bodies()).zip(texts).filter(|((_, old), new)| old != new)
        {
            let (part, copied) = &mut parts[body.part];
            let part = part.get_or_insert_with(|| String::with_capacity(old.len()));
            part.push_str(&self.parts[body.part][*copied..body.span.start]);
            part.push_str(&if body.unquoted.is_some() { serde_json::Value::from(new).to_string() } else { new });
            *copied = body.span.end;
        }
        parts.into_iter().zip(&self.parts).map(|((part, copied), old)| Some(part? + &old[copied..])).collect()
    }
}

fn within_wrapper(text: &str, tools: &Tools) -> Range<usize> {
    let start = tools.output.heads.find(text).map_or(0, |head| head.end());
    // Reminders are appended after everything else. One in the middle of the output is found as a note.
    let mut rest = &text[start..];
    while rest.trim_end().ends_with("</system-reminder>")
        && let Some(reminder) = rest.rfind("<system-reminder>")
    {
        rest = rest[..reminder].trim_end_matches('\n');
    }
    start..start + tools.output.tails.find(rest).map_or(rest.len(), |tail| tail.start())
}

type Field = (Range<usize>, String);

/// The output fields, if the span is one JSON envelope or has one on every line.
fn envelopes(text: &str, span: Range<usize>, tools: &Tools) -> Option<Vec<Field>> {
    let inside = &text[span.clone()];
    if !inside.trim_start().starts_with('{') {
        return None;
    }
    envelope(inside, span.start, tools).or_else(|| {
        let (mut fields, mut offset) = (Vec::new(), span.start);
        for line in inside.split_inclusive('\n') {
            if !line.trim().is_empty() {
                fields.extend(envelope(line, offset, tools)?);
            }
            offset += line.len();
        }
        Some(fields)
    })
}

fn envelope(text: &str, offset: usize, tools: &Tools) -> Option<Vec<Field>> {
    let outline = Outline::scan(text.as_bytes())?;
    let among = |names: &[String], key: &[u8]| names.iter().any(|name| name.as_bytes() == key);
    outline.root().members().find(|(key, _)| among(&tools.output.envelope_marks, key))?;
    let fields = outline.root().members().filter(|(key, _)| among(&tools.output.envelope_fields, key));
    let fields =
        fields.filter_map(|(_, value)| Some((offset + value.span().start..offset + value.span().end, value.decode()?)));
    let mut fields: Vec<Field> = fields.collect();
    (!fields.is_empty()).then(|| {
        fields.retain(|(_, text)| !text.is_empty());
        fields
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_output_is_replaced() {
        let wrappers = [
            "OUT",
            "Exit code 2\nOUT\n\n<system-reminder>\nrules\n</system-reminder>",
            "Chunk ID: a1\nWall time: 1 seconds\nProcess exited with code 0\nOriginal token count: 9\nOutput:\nOUT",
            "<path>a</path>\n<type>file</type>\n<content>\nOUT\n\n(End of file - total 1 lines)\n</content>",
            "Command: ls\nDirectory: (root)\nOutput: OUT\nError: (none)\nExit Code: 0\nSignal: (none)\nProcess Group PGID: 1",
            "{\n  \"returncode\": 0,\n  \"output\": \"OUT\",\n  \"note\": \"\\u20ac\"\n}",
            "{\"exit_code\":0,\"output\":\"OUT\"}\n{\"exit_code\":1,\"output\":\"OUT\"}\n",
            "<returncode>1</returncode>\n<output>\nOUT\n</output>",
        ];
        for wrapped in wrappers {
            let output = Output::unwrap(vec![wrapped.to_owned()], Tools::built_in());
            assert!(output.bodies().all(|body| body == "OUT"), "{wrapped}");
            let texts = output.bodies().map(|_| "new".to_owned()).collect();
            assert_eq!(output.rewrap(texts), [Some(wrapped.replace("OUT", "new"))]);
        }
    }
}
