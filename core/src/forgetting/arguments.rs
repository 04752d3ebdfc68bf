//! Takes the long values out of an old call. No marker goes in their place, since a model imitates its own calls.

use serde_json::Value;

use crate::history::{Call, Key};
use crate::text::start_of;

const LONG_BYTES: usize = 500;
const FIRST_LINE_BYTES: usize = 160;
/// A patch names its files on lines that start like this.
const PATCH_HEADERS: [&str; 2] = ["*** ", "+++ "];
/// A number with more has been rounded, or may have been.
const EXACT_DIGITS: usize = 15;
const MOST_HEADERS: usize = 40;

pub struct Arguments {
    value: Value,
    /// Whether they are JSON within a JSON string.
    is_quoted: bool,
}

pub struct Shortened {
    pub json: String,
    /// The names of the values, and the values under their names.
    pub names: Vec<String>,
    pub original: String,
}

impl Arguments {
    /// `None` for a call that the model wrote into its reply, and for one with a number that reading would round.
    pub fn of(call: &Call) -> Option<Self> {
        let value: Value = serde_json::from_slice(call.tool.as_ref().map(|_| call.input.raw())?).ok()?;
        let quoted = value.as_str().and_then(|text| serde_json::from_str(text).ok()).filter(Value::is_object);
        let arguments = Self { is_quoted: quoted.is_some(), value: quoted.unwrap_or(value) };
        is_exact(&arguments.value).then_some(arguments)
    }

    pub fn key(&self) -> Key {
        let mut value = self.value.clone();
        value.sort_all_objects();
        Key::of([value.to_string()])
    }

    pub fn long_bytes(mut self) -> usize {
        let mut bytes = 0;
        each_long(&mut self.value, "", &mut |_, text| bytes += text.len().saturating_sub(start(text).len()));
        bytes
    }

    pub fn shorten(mut self) -> Option<Shortened> {
        let (mut names, mut sections) = (Vec::new(), Vec::new());
        each_long(&mut self.value, "input", &mut |name, text| {
            sections.push(format!("{name}:\n{text}"));
            names.extend((!names.iter().any(|own| own == name)).then(|| name.to_owned()));
            *text = start(text);
        });
        let json = if self.is_quoted { Value::from(self.value.to_string()) } else { self.value }.to_string();
        (!names.is_empty()).then(|| Shortened { json, names, original: sections.join("\n") })
    }
}

fn is_exact(value: &Value) -> bool {
    match value {
        Value::Number(number) => !number.is_f64() || number.to_string().len() <= EXACT_DIGITS,
        Value::Array(items) => items.iter().all(is_exact),
        Value::Object(members) => members.values().all(is_exact),
        _ => true,
    }
}

fn each_long(value: &mut Value, name: &str, take: &mut impl FnMut(&str, &mut String)) {
    match value {
        Value::String(text) if text.len() > LONG_BYTES => take(name, text),
        Value::Array(items) => items.iter_mut().for_each(|item| each_long(item, name, take)),
        Value::Object(members) => members.iter_mut().for_each(|(name, member)| each_long(member, name, take)),
        _ => {}
    }
}

fn start(text: &str) -> String {
    let mut lines = text.lines().filter(|line| !line.trim().is_empty());
    let first = lines.next().map(|line| start_of(line, FIRST_LINE_BYTES));
    let headers = lines.filter(|line| line.len() < LONG_BYTES && PATCH_HEADERS.iter().any(|it| line.starts_with(it)));
    Vec::from_iter(first.into_iter().chain(headers.take(MOST_HEADERS))).join("\n")
}
