//! A request's lists of tools, and the edits that shorten and sort them. The three formats use no field's name in
//! different ways, so one reading serves all.

use std::ops::Range;

use bytes::Bytes;
use foldhash::HashMap;

use crate::decision::Decision;
use crate::history::{Edit, Form, Key, Text};
use crate::json::{Outline, Value};

const BREAKPOINT: &[u8] = b"cache_control";

/// What holds for every request with the same lists. Spans count from the start of their list.
#[derive(Default)]
pub struct ToolList {
    /// The tools that can be shortened.
    pub definitions: Vec<Definition>,
    /// The entries of the first list. Any later list is part of the history.
    entries: Vec<Entry>,
}

/// A tool of the client's own that is loaded from the start, and has a description and a schema.
pub struct Definition {
    /// `namespace.tool` for a member of a namespace.
    pub name: String,
    /// Of its name, description and schema, however they are escaped and ordered. It is part of the stored format.
    pub subject: Key,
    list: usize,
    /// The description's and the schema's.
    spans: [Range<usize>; 2],
}

struct Entry {
    name: String,
    span: Range<usize>,
    is_deferred: bool,
    /// Its cache breakpoint's value, and the whole member with one comma.
    breakpoint: Option<[Range<usize>; 2]>,
}

impl Definition {
    /// Its description and its schema, as JSON.
    pub(super) fn parts<'a>(&self, lists: &'a [Text]) -> [&'a [u8]; 2] {
        self.spans.clone().map(|span| &lists[self.list].raw()[span])
    }

    /// A call may leave out the namespace.
    pub fn answers_to(&self, called: &str) -> bool {
        self.name == called || self.name.split_once('.').is_some_and(|(_, own)| own == called)
    }

    /// The bytes of its description and its schema.
    pub fn size(&self) -> usize {
        self.spans.iter().map(Range::len).sum()
    }

    /// The bytes that `form` takes off it.
    pub fn removed(&self, form: &Form) -> i64 {
        self.replacements(form).map(|(span, new)| span.len() as i64 - new.len() as i64).sum()
    }

    /// A definition's form holds JSON texts.
    fn replacements<'a>(&self, form: &'a Form) -> impl Iterator<Item = (Range<usize>, &'a [u8])> {
        self.spans.clone().into_iter().zip(&form.parts).filter_map(|(span, new)| Some((span, new.as_ref()?.as_bytes())))
    }
}

impl ToolList {
    pub fn read(lists: &[Text]) -> Self {
        let mut tool_list = Self::default();
        for (list, text) in lists.iter().enumerate() {
            let Some(outline) = Outline::scan(text.raw()) else { continue };
            for tool in outline.root().items() {
                tool_list.entries.extend((list == 0).then(|| Entry::read(tool)));
                if tool.tag("type") != b"namespace" {
                    tool_list.definitions.extend(definition(tool, name_of(tool), list));
                } else if !is_deferred(tool) {
                    let member = |member| definition(member, format!("{}.{}", name_of(tool), name_of(member)), list);
                    tool_list.definitions.extend(tool.list("tools").filter_map(member));
                }
            }
        }
        tool_list
    }

    /// About what it takes in memory.
    pub fn size(&self) -> usize {
        let names = self.definitions.iter().map(|it| &it.name).chain(self.entries.iter().map(|it| &it.name));
        names.map(|name| name.len() + size_of::<Entry>()).sum()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().map(|entry| entry.name.as_str())
    }

    /// The index of the tool for each place, if `names` are the tools on offer. A deferred tool that has come since is
    /// not part of the prompt, and keeps its place.
    pub fn order_of<'a>(&self, names: impl Iterator<Item = &'a str>) -> Option<Vec<usize>> {
        let mut others: HashMap<_, _> = self.names().zip(0..).collect();
        let mut known = names.map(|name| others.remove(name)).collect::<Option<Vec<_>>>()?.into_iter();
        let index = |(place, entry): (usize, &Entry)| match others.get(entry.name.as_str()) {
            Some(_) => entry.is_deferred.then_some(place),
            None => known.next(),
        };
        self.entries.iter().enumerate().map(index).collect()
    }

    /// Gives the `shortened` their forms, and puts the tools in `order`.
    pub fn edits(&self, lists: &[Text], shortened: &[(&Definition, &Form)], order: Option<&[usize]>) -> Vec<Edit> {
        let mut changes: Vec<Vec<Change<'_>>> = vec![Vec::new(); lists.len()];
        for (definition, form) in shortened {
            changes[definition.list].extend(definition.replacements(form));
        }
        let sorted =
            order.filter(|order| !order.is_sorted()).map(|order| self.sorted(lists[0].raw(), order, &changes[0]));
        if let Some(sorted) = &sorted {
            changes[0] = self.entries.iter().zip(sorted).map(|(entry, new)| (entry.span.clone(), &new[..])).collect();
        }
        let changed = lists.iter().zip(changes).filter(|(_, changes)| !changes.is_empty());
        let edit = |(list, changes): (&Text, _)| Edit {
            span: list.span(),
            replacement: Bytes::from(apply(list.raw(), 0..list.size(), changes)),
            decision: Decision::Tools,
        };
        changed.map(edit).collect()
    }

    /// The text for each place in the list. A cache breakpoint stays in its place, since it marks all that comes before.
    fn sorted(&self, list: &[u8], order: &[usize], changes: &[Change<'_>]) -> Vec<Vec<u8>> {
        let mut breakpoints = vec![None; order.len()];
        for (place, entry) in self.entries.iter().enumerate() {
            let Some([value, _]) = &entry.breakpoint else { continue };
            // A deferred tool cannot carry one.
            if let Some(place) = order[..=place].iter().rposition(|index| !self.entries[*index].is_deferred) {
                breakpoints[place] = Some([b",\"", BREAKPOINT, b"\":", &list[value.clone()]].concat());
            }
        }
        let text = |(index, breakpoint): (&usize, &Option<Vec<u8>>)| {
            let Entry { span, breakpoint: own, .. } = &self.entries[*index];
            let mut changes: Vec<_> = changes.iter().filter(|(at, _)| span.contains(&at.start)).cloned().collect();
            changes.extend(own.as_ref().map(|[_, member]| (member.clone(), &b""[..])));
            changes.extend(breakpoint.as_deref().map(|breakpoint| (span.end - 1..span.end - 1, breakpoint)));
            apply(list, span.clone(), changes)
        };
        order.iter().zip(&breakpoints).map(text).collect()
    }
}

type Change<'a> = (Range<usize>, &'a [u8]);

fn apply(source: &[u8], within: Range<usize>, mut changes: Vec<Change<'_>>) -> Vec<u8> {
    changes.sort_by_key(|(span, _)| span.start);
    let (mut text, mut copied) = (Vec::with_capacity(within.len()), within.start);
    for (span, new) in changes {
        text.extend_from_slice(&source[copied..span.start]);
        text.extend_from_slice(new);
        copied = span.end;
    }
    text.extend_from_slice(&source[copied..within.end]);
    text
}

impl Entry {
    fn read(tool: Value<'_>) -> Self {
        let (span, mut breakpoint, mut previous_end) = (tool.span(), None, None);
        for (key, value) in tool.members() {
            let end = value.span().end;
            if key == BREAKPOINT && value.raw() != b"null" {
                let comma = || memchr::memchr(b',', &tool.raw()[end - span.start..]);
                let member = previous_end.map(|start| start..end).or_else(|| Some(span.start + 1..end + comma()? + 1));
                breakpoint = member.map(|member| [value.span(), member]);
            }
            previous_end = Some(end);
        }
        Self { name: name_of(tool), span, is_deferred: is_deferred(tool), breakpoint }
    }
}

/// Chat Completions keep a tool's fields one level down.
fn fields(tool: Value<'_>) -> Value<'_> {
    tool.get("function").or(tool.get("custom")).unwrap_or(tool)
}

/// A provider's own tool may have only a type.
fn name_of(tool: Value<'_>) -> String {
    let name = fields(tool).get("name").or(tool.get("server_label")).or(tool.get("type"));
    name.and_then(Value::decode).unwrap_or_default()
}

fn is_deferred(tool: Value<'_>) -> bool {
    [tool, fields(tool)].iter().any(|it| it.get("defer_loading").is_some_and(|flag| flag.raw() == b"true"))
}

fn definition(tool: Value<'_>, name: String, list: usize) -> Option<Definition> {
    if !matches!(tool.tag("type"), b"" | b"function" | b"custom") || is_deferred(tool) {
        return None;
    }
    let fields = fields(tool);
    let (description, schema) = (fields.get("description")?, fields.get("input_schema").or(fields.get("parameters"))?);
    let mut plain = schema.decode::<serde_json::Value>()?;
    plain.sort_all_objects();
    let subject = Key::of([&name, &description.decode::<String>()?, &plain.to_string()]);
    Some(Definition { name, subject, list, spans: [description.span(), schema.span()] })
}
