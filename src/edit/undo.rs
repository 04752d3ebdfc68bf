//! Settings that were put into a file, with what it takes to take them out again.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::layout::Layout;
use super::{HEADER, Syntax, lookup};

/// A key, from the outermost table inwards, and its value. The empty key stands for a whole file.
pub type Setting = (Vec<String>, Value);

#[derive(Serialize, Deserialize)]
pub struct Undo {
    pub edits: Vec<Edit>,
    /// `None` if there was no file.
    layout: Option<Layout>,
}

#[derive(Serialize, Deserialize)]
pub struct Edit {
    pub key: Vec<String>,
    old: Option<Value>,
    pub new: Value,
    /// How many of the tables on the way to the key were there before.
    tables: usize,
}

impl Undo {
    /// Puts `settings` into the user's `own` text. If the outcome says the same as `current`, that is taken as it is.
    pub fn put(
        syntax: Syntax,
        own: Option<&str>,
        current: Option<&str>,
        settings: Vec<Setting>,
    ) -> anyhow::Result<(Self, String)> {
        let before = syntax.parse(own)?;
        let (mut after, mut edits) = (own.unwrap_or_default().to_owned(), Vec::new());
        for (key, new) in settings {
            after = syntax.put(&after, &key, Some(&new))?;
            let tables = (1..key.len()).take_while(|depth| lookup(&before, &key[..*depth]).is_some()).count();
            edits.push(Edit { old: lookup(&before, &key).cloned(), key, new, tables });
        }
        if let Some(text) = current
            && syntax.parse(Some(text))? == syntax.parse(Some(&after))?
        {
            after = text.to_owned();
        }
        Ok((Self { edits, layout: own.map(|own| Layout::new(own, &after)) }, after))
    }

    /// The file without the edits. A value that the user has changed since is theirs, and stays.
    pub fn apply(&self, syntax: Syntax, text: Option<&str>) -> anyhow::Result<Option<String>> {
        let Some(text) = text else { return Ok(None) };
        if syntax == Syntax::Generated {
            return Ok((!text.starts_with(HEADER)).then(|| text.to_owned()));
        }
        if let Some(exact) = self.layout.as_ref().and_then(|layout| layout.restore(text)) {
            return Ok(Some(exact));
        }
        let mut text = text.to_owned();
        for edit @ Edit { key, tables, .. } in self.edits.iter().rev() {
            if let Some(value) = lookup(&syntax.parse(Some(&text))?, key).and_then(|value| edit.without(value)) {
                text = syntax.put(&text, key, value.as_ref())?;
            }
            for table in (tables + 1..key.len()).rev().map(|depth| &key[..depth]) {
                let settings = syntax.parse(Some(&text))?;
                if lookup(&settings, table).and_then(Value::as_object).is_some_and(|table| table.is_empty()) {
                    text = syntax.put(&text, table, None)?;
                }
            }
        }
        let is_empty = text.chars().all(|c| c.is_whitespace() || "{}".contains(c));
        Ok((self.layout.is_some() || !is_empty).then_some(text))
    }
}

impl Edit {
    /// What is left of `value` without this edit, if it has any of it. A list keeps what the user has added since.
    fn without(&self, value: &Value) -> Option<Option<Value>> {
        if *value == self.new {
            return Some(self.old.clone());
        }
        let had =
            |list: Option<&Value>, item: &Value| list.and_then(Value::as_array).is_some_and(|list| list.contains(item));
        let is_added = |item: &&Value| had(Some(&self.new), item) && !had(self.old.as_ref(), item);
        let items = value.as_array().filter(|items| items.iter().any(|item| is_added(&item)))?;
        Some(Some(items.iter().filter(|item| !is_added(item)).cloned().collect()))
    }
}
