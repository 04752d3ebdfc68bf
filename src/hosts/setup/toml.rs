//! Edits that keep a TOML file's layout: of any one key, and of the `mcp_servers` of Codex.

use anyhow::{Context, anyhow};
use toml_edit::visit_mut::{self, VisitMut};
use toml_edit::{Array, Document, DocumentMut, Item, RawString, Table, TableLike, TomlError, Value};

use super::{Launch, NAME, reached_by_url};

const SERVERS: &str = "mcp_servers";

pub(super) fn edit(text: &str, launch: Option<&Launch>) -> anyhow::Result<String> {
    change(text, |document| {
        match launch {
            Some(launch) => register(document, launch)?,
            None => remove(document),
        }
        Ok(())
    })
}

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
            parent = table(parent, key)?;
        }
        match value {
            Some(value) => set(parent, name, ::toml::Value::try_from(value)?.to_string().parse()?),
            None => drop(parent.remove(name)),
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

fn change(text: &str, edit: impl FnOnce(&mut DocumentMut) -> anyhow::Result<()>) -> anyhow::Result<String> {
    // The parser's own report quotes the line, which may hold a key.
    let mut document: DocumentMut = text.parse().map_err(|error: TomlError| {
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        anyhow!("line {}: {}", 1 + before.filter(|byte| *byte == b'\n').count(), error.message().replace('\n', "; "))
    })?;
    let before = document.to_string();
    edit(&mut document)?;
    let after = document.to_string();
    // Printing turns CRLF into LF.
    Ok(if after == before {
        text.to_owned()
    } else if text.contains("\r\n") {
        after.replace("\r\n", "\n").replace('\n', "\r\n")
    } else {
        after
    })
}

fn register(document: &mut DocumentMut, launch: &Launch) -> anyhow::Result<()> {
    let entry = table(table(document.as_table_mut(), SERVERS)?, NAME)?;
    if entry.contains_key("url") {
        return Err(reached_by_url());
    }
    if entry.get("command").and_then(Item::as_str) != Some(&launch.command) {
        set(entry, "command", launch.command.as_str().into());
    }
    let is_right = |old: &Array| old.iter().map(Value::as_str).eq(launch.args.iter().map(|arg| Some(arg.as_str())));
    if !entry.get("args").and_then(Item::as_array).is_some_and(is_right) {
        set(entry, "args", launch.args.iter().collect());
    }
    Ok(())
}

fn table<'a>(parent: &'a mut dyn TableLike, key: &str) -> anyhow::Result<&'a mut dyn TableLike> {
    if !parent.contains_key(key) {
        let mut table = Table::new();
        table.set_implicit(true);
        parent.insert(key, Item::Table(table));
    }
    parent.get_mut(key).and_then(Item::as_table_like_mut).with_context(|| format!("`{key}` is not a table"))
}

/// Keeps the comments around a value that it replaces.
fn set(entry: &mut dyn TableLike, key: &str, mut value: Value) {
    if let Some(old) = entry.get_mut(key).and_then(Item::as_value_mut) {
        *value.decor_mut() = old.decor().clone();
        *old = value;
    } else {
        entry.insert(key, Item::Value(value));
    }
}

fn remove(document: &mut DocumentMut) {
    let removed = document.get_mut(SERVERS).and_then(Item::as_table_like_mut).and_then(|servers| servers.remove(NAME));
    let Some(Item::Table(removed)) = removed else { return };
    // The parser gives our header all the comments above it, though they may close the section before.
    let comments = text(removed.decor().prefix());
    if !comments.contains('#') {
        return;
    }
    let mut next = None;
    let mut find = Headers(|table: &mut Table| {
        if table.position() > removed.position() && (next.is_none() || table.position() < next) {
            next = table.position();
        }
    });
    find.visit_document_mut(document);
    if next.is_none() {
        return document.set_trailing(format!("{comments}{}", text(Some(document.trailing()))));
    }
    let mut hand_over = Headers(|table: &mut Table| {
        if table.position() == next {
            let prefix = format!("{comments}{}", text(table.decor().prefix()));
            table.decor_mut().set_prefix(prefix);
        }
    });
    hand_over.visit_document_mut(document);
}

fn text(raw: Option<&RawString>) -> &str {
    raw.and_then(RawString::as_str).unwrap_or_default()
}

/// Visits each table that has a header.
struct Headers<F>(F);

impl<F: FnMut(&mut Table)> VisitMut for Headers<F> {
    fn visit_table_mut(&mut self, table: &mut Table) {
        if !table.is_implicit() && !table.is_dotted() {
            self.0(table);
        }
        visit_mut::visit_table_mut(self, table);
    }
}
