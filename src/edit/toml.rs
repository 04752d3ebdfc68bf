//! Edits that keep a TOML file's layout.

use anyhow::Context;
use toml_edit::{Document, DocumentMut, Item, Table, TableLike, TomlError, Value};

use crate::files::toml_error;

/// Sets a key, which is given from the outermost table inwards, or removes it.
pub fn put(text: &str, key: &[String], value: Option<&serde_json::Value>) -> anyhow::Result<String> {
    let (name, parents) = key.split_last().context("the key is empty")?;
    // The parser would take the comments above the line away with it.
    if let Some(line) = line_of(text, parents, name).filter(|_| value.is_none()) {
        return Ok([&text[..line.start], &text[line.end..]].concat());
    }
    change(text, |document| {
        let mut parent: &mut dyn TableLike = document.as_table_mut();
        for key in parents {
            if !parent.contains_key(key) {
                let mut table = Table::new();
                table.set_implicit(true);
                parent.insert(key, Item::Table(table));
            }
            let inner = parent.get_mut(key).and_then(Item::as_table_like_mut);
            parent = inner.with_context(|| format!("`{key}` is not a table"))?;
        }
        let new = value.map(|value| anyhow::Ok(::toml::Value::try_from(value)?.to_string().parse::<Value>()?));
        match (parent.get_mut(name).and_then(Item::as_value_mut), new.transpose()?) {
            // The comments around the old value stay.
            (Some(old), Some(mut new)) => {
                *new.decor_mut() = old.decor().clone();
                *old = new;
            }
            (None, Some(new)) => drop(parent.insert(name, Item::Value(new))),
            (_, None) => drop(parent.remove(name)),
        }
        Ok(())
    })
}

/// The line of a value that has one to itself.
fn line_of(text: &str, parents: &[String], name: &str) -> Option<std::ops::Range<usize>> {
    let document = Document::parse(text).ok()?;
    let parent = parents.iter().try_fold(document.as_table(), |table, key| table.get(key)?.as_table())?;
    let span = parent.get(name)?.as_value()?.span()?;
    let start = text[..span.start].rfind('\n').map_or(0, |at| at + 1);
    Some(start..text[span.end..].find('\n').map_or(text.len(), |at| span.end + at + 1))
}

pub fn change(text: &str, edit: impl FnOnce(&mut DocumentMut) -> anyhow::Result<()>) -> anyhow::Result<String> {
    let mut document: DocumentMut =
        text.parse().map_err(|error: TomlError| toml_error(text, error.span(), error.message()))?;
    let before = document.to_string();
    edit(&mut document)?;
    let after = document.to_string();
    // Printing turns CRLF into LF.
    Ok(match text.contains("\r\n") {
        _ if after == before => text.to_owned(),
        true => after.replace("\r\n", "\n").replace('\n', "\r\n"),
        false => after,
    })
}
