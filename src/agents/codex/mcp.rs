//! The entry in the `mcp_servers` of Codex.

use toml_edit::visit_mut::{self, VisitMut};
use toml_edit::{DocumentMut, Item, RawString, Table};

use crate::agents::mcp::{NAME, Server, register};
use crate::edit::Syntax;
use crate::edit::toml::change;

const SERVERS: &str = "mcp_servers";

pub(super) fn edit(text: Option<&str>, server: Option<&Server>) -> anyhow::Result<Option<String>> {
    match (text.unwrap_or_default(), server) {
        (text, Some(server)) => register(Syntax::Toml, text, SERVERS, server),
        (text, None) => change(text, |document| {
            remove(document);
            Ok(())
        })
        .map(Some),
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
