//! Reads an agent's own settings. A file that is missing is empty; one that is damaged could hide the user's
//! gateway, so it is an error.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use serde_json::{Value, json};

/// The parser's defaults would pass a damaged file, such as one that lacks a comma.
pub const JSON_SYNTAX: jsonc_parser::ParseOptions = jsonc_parser::ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

/// A variable that is empty counts as not set.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

pub fn path_in(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub fn home() -> anyhow::Result<PathBuf> {
    etcetera::home_dir().context("there is no home folder")
}

pub fn entries(folder: &Path) -> impl Iterator<Item = std::fs::DirEntry> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten()
}

pub fn string(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.trim().is_empty()).map(str::to_owned)
}

pub fn text(path: &Path) -> anyhow::Result<String> {
    match std::fs::read_to_string(path) {
        Ok(text) => Ok(text.trim_start_matches('\u{feff}').to_owned()),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(String::new()),
        Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
    }
}

pub fn json(path: &Path) -> anyhow::Result<Value> {
    parse_json(&text(path)?).with_context(|| path.display().to_string())
}

/// An object, which may have comments.
pub fn parse_json(text: &str) -> anyhow::Result<Value> {
    let value = jsonc_parser::parse_to_ast(text, &Default::default(), &JSON_SYNTAX)?.value;
    let value = value.map_or_else(|| json!({}), Value::from);
    ensure!(value.is_object(), "expected a JSON object");
    Ok(value)
}

pub fn toml(path: &Path) -> anyhow::Result<Value> {
    parse_toml(&text(path)?).map_err(|error| anyhow!("{}: {error}", path.display()))
}

pub fn parse_toml(text: &str) -> anyhow::Result<Value> {
    Ok(serde_json::to_value(toml_table(text)?)?)
}

pub fn toml_table(text: &str) -> anyhow::Result<toml::Table> {
    text.parse().map_err(|error: toml::de::Error| toml_error(text, error.span(), error.message()))
}

/// A parser's own report quotes the line, which may hold a key.
pub fn toml_error(text: &str, span: Option<std::ops::Range<usize>>, message: &str) -> anyhow::Error {
    let before = text.bytes().take(span.map_or(0, |span| span.start));
    anyhow!("line {}: {}", 1 + before.filter(|byte| *byte == b'\n').count(), message.replace('\n', "; "))
}

/// The agents' own readers skip a line that they do not understand.
pub fn dotenv(path: &Path) -> anyhow::Result<BTreeMap<String, String>> {
    let text = text(path)?;
    let pairs = text.lines().filter_map(|line| dotenvy::from_read_iter(line.as_bytes()).next()?.ok());
    Ok(pairs.filter(|(_, value)| !value.is_empty()).collect())
}

/// Lays `over` on `base`, object by object.
pub fn merge(base: &mut Value, over: Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            over.into_iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value));
        }
        (base, over) => *base = over,
    }
}

/// Lays one value on `base`, at a key that is given from the outermost object inwards.
pub fn merge_at(base: &mut Value, key: &[impl AsRef<str>], value: Value) {
    merge(base, key.iter().rfold(value, |inner, name| json!({name.as_ref(): inner})));
}

/// Every text under the key `name`, at any depth.
pub fn fields<'a>(value: &'a mut Value, name: &str) -> Vec<&'a mut String> {
    match value {
        Value::Array(items) => items.iter_mut().flat_map(|item| fields(item, name)).collect(),
        Value::Object(entries) => entries
            .iter_mut()
            .flat_map(|(key, value)| match value {
                Value::String(text) => Vec::from_iter((key == name).then_some(text)),
                other => fields(other, name),
            })
            .collect(),
        _ => Vec::new(),
    }
}
