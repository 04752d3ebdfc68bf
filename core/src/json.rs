//! Finds where a JSON text's values stand, in one pass and without decoding them.
//!
//! Edits are spliced into the client's own bytes, so positions are what is needed. A deserializer would read a nested
//! history once for each level, and would give up on a whole request for one lone surrogate or one deep value.

use std::ops::Range;

/// No API format keeps text deeper than this. What lies below is checked, and not indexed.
const INDEXED_DEPTH: usize = 8;
/// The values of some 50,000 messages. It bounds the memory of everything that is built from an outline.
const MAX_NODES: usize = 1 << 20;

pub struct Outline<'a> {
    source: &'a [u8],
    nodes: Vec<Node>,
}

/// A value or a key. Nodes stand in source order, and `next` is the first one after this one's children.
struct Node {
    start: u32,
    end: u32,
    next: u32,
}

impl<'a> Outline<'a> {
    /// `None` if `source` is not one JSON value, or has too many. The insides of strings are not checked.
    pub fn scan(source: &'a [u8]) -> Option<Self> {
        u32::try_from(source.len()).ok()?;
        let mut scanner = Scanner {
            source,
            at: 0,
            nodes: Vec::with_capacity((source.len() / 64).min(MAX_NODES)),
            closers: Vec::new(),
            open: Vec::new(),
        };
        scanner.run()?;
        Some(Self { source, nodes: scanner.nodes })
    }

    pub fn root(&self) -> Value<'_> {
        Value { outline: self, index: 0 }
    }
}

struct Scanner<'a> {
    source: &'a [u8],
    at: usize,
    nodes: Vec<Node>,
    /// The bracket that ends each open container.
    closers: Vec<u8>,
    /// The node of each open container that is indexed.
    open: Vec<usize>,
}

impl Scanner<'_> {
    fn run(&mut self) -> Option<()> {
        loop {
            (self.nodes.len() < MAX_NODES).then_some(())?;
            if self.closers.last() == Some(&b'}') {
                (self.peek()? == b'"').then_some(())?;
                self.scalar()?;
                self.expect(b':')?;
            }
            match self.peek()? {
                bracket @ (b'{' | b'[') => {
                    let closer = if bracket == b'{' { b'}' } else { b']' };
                    self.enter(closer);
                    if self.peek()? != closer {
                        continue;
                    }
                }
                _ => self.scalar()?,
            }
            while self.peek().is_some_and(|byte| self.closers.last() == Some(&byte)) {
                self.leave();
            }
            if self.closers.is_empty() {
                return self.peek().is_none().then_some(());
            }
            self.expect(b',')?;
        }
    }

    fn peek(&mut self) -> Option<u8> {
        while matches!(self.source.get(self.at)?, b' ' | b'\n' | b'\r' | b'\t') {
            self.at += 1;
        }
        Some(self.source[self.at])
    }

    fn expect(&mut self, byte: u8) -> Option<()> {
        (self.peek()? == byte).then(|| self.at += 1)
    }

    fn enter(&mut self, closer: u8) {
        if self.closers.len() <= INDEXED_DEPTH {
            self.open.push(self.nodes.len());
            self.nodes.push(Node { start: self.at as u32, end: 0, next: 0 });
        }
        self.closers.push(closer);
        self.at += 1;
    }

    fn leave(&mut self) {
        self.closers.pop();
        self.at += 1;
        if self.closers.len() <= INDEXED_DEPTH
            && let Some(index) = self.open.pop()
        {
            self.nodes[index].end = self.at as u32;
            self.nodes[index].next = self.nodes.len() as u32;
        }
    }

    fn scalar(&mut self) -> Option<()> {
        let start = self.at;
        let rest = &self.source[start..];
        self.at += if rest[0] == b'"' { string_length(rest)? } else { literal_length(rest)? };
        if self.closers.len() <= INDEXED_DEPTH {
            self.nodes.push(Node { start: start as u32, end: self.at as u32, next: self.nodes.len() as u32 + 1 });
        }
        Some(())
    }
}

fn string_length(rest: &[u8]) -> Option<usize> {
    let is_escaped = |quote: usize| rest[..quote].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1;
    memchr::memchr_iter(b'"', rest).skip(1).find(|quote| !is_escaped(*quote)).map(|quote| quote + 1)
}

fn literal_length(rest: &[u8]) -> Option<usize> {
    let length = rest.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte)).count();
    serde_json::from_slice::<serde::de::IgnoredAny>(&rest[..length]).ok().map(|_| length)
}

#[derive(Clone, Copy)]
pub struct Value<'a> {
    outline: &'a Outline<'a>,
    index: usize,
}

impl<'a> Value<'a> {
    #[inline]
    pub fn span(self) -> Range<usize> {
        let node = &self.outline.nodes[self.index];
        node.start as usize..node.end as usize
    }

    #[inline]
    pub fn raw(self) -> &'a [u8] {
        &self.outline.source[self.span()]
    }

    #[inline]
    pub fn is_string(self) -> bool {
        self.raw()[0] == b'"'
    }

    pub fn is_array(self) -> bool {
        self.raw()[0] == b'['
    }

    /// What stands between a string's quotes, escapes included: right for keys, roles and types. Empty for a non-string.
    #[inline]
    pub fn word(self) -> &'a [u8] {
        match self.raw() {
            [b'"', inside @ .., b'"'] => inside,
            _ => b"",
        }
    }

    pub fn decode<T: serde::de::DeserializeOwned>(self) -> Option<T> {
        serde_json::from_slice(self.raw()).ok()
    }

    /// An object's member. A `null` counts as absent.
    #[inline]
    pub fn get(self, key: &str) -> Option<Self> {
        let value = self.member(key.as_bytes())?;
        (value.raw() != b"null").then_some(value)
    }

    #[inline]
    fn member(self, key: &[u8]) -> Option<Self> {
        let Outline { source, nodes } = self.outline;
        let own = &nodes[self.index];
        let mut index = if source[own.start as usize] == b'{' { self.index + 1 } else { usize::MAX };
        while index < own.next as usize {
            let name = &nodes[index];
            if (name.end - name.start) as usize == key.len() + 2 && source[name.start as usize + 1..].starts_with(key) {
                return Some(Self { outline: self.outline, index: index + 1 });
            }
            index = nodes[index + 1].next as usize;
        }
        None
    }

    /// The `word` of an object's member.
    #[inline]
    pub fn tag(self, key: &str) -> &'a [u8] {
        self.get(key).map_or(b"", Self::word)
    }

    /// An object's members; none for any other value.
    pub fn members(self) -> impl Iterator<Item = (&'a [u8], Self)> {
        let mut children = self.children(b'{');
        std::iter::from_fn(move || Some((children.next()?.word(), children.next()?)))
    }

    /// An array's items; none for any other value.
    pub fn items(self) -> impl Iterator<Item = Self> {
        self.children(b'[')
    }

    /// The items of an object's member.
    pub fn list(self, key: &str) -> impl Iterator<Item = Self> + use<'a> {
        self.get(key).into_iter().flat_map(Self::items)
    }

    fn children(self, bracket: u8) -> impl Iterator<Item = Self> {
        let Self { outline, index } = self;
        let end = if self.raw()[0] == bracket { outline.nodes[index].next as usize } else { 0 };
        let within = move |index: usize| (index < end).then_some(index);
        std::iter::successors(within(index + 1), move |index| within(outline.nodes[*index].next as usize))
            .map(move |index| Self { outline, index })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn any_json() -> impl Strategy<Value = serde_json::Value> {
        let leaf = prop_oneof![
            Just(serde_json::Value::Null),
            any::<i32>().prop_map(Into::into),
            any::<bool>().prop_map(Into::into),
            r#"[a"\\\n{\]é😀]{0,6}|(a{0,40}["\\]{0,3}){0,5}"#.prop_map(Into::into),
        ];
        leaf.prop_recursive(5, 40, 5, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..5).prop_map(Into::into),
                prop::collection::vec(("[a-c]{1,2}", inner), 0..5).prop_map(|members| members.into_iter().collect()),
            ]
        })
    }

    fn rebuild(value: Value<'_>) -> serde_json::Value {
        match value.raw()[0] {
            b'[' => value.items().map(rebuild).collect(),
            b'{' => value.members().map(|(key, value)| (String::from_utf8_lossy(key), rebuild(value))).collect(),
            _ => value.decode().unwrap(),
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn finds_what_a_deserializer_finds(json in any_json(), pretty: bool) {
            let text = if pretty { format!("{json:#}") } else { json.to_string() };
            prop_assert_eq!(rebuild(Outline::scan(text.as_bytes()).unwrap().root()), json);
        }

        #[test]
        fn refuses_what_a_deserializer_refuses(text in r#"(\[|\]|\{|\}|,|:|"a"|1|-|null| ){0,9}"#) {
            let valid = serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok();
            prop_assert_eq!(Outline::scan(text.as_bytes()).is_some(), valid);
        }
    }

    #[test]
    fn a_very_deep_value_leaves_its_siblings_readable() {
        let text = format!(r#"{{"deep":{}{},"after":"\ud800"}}"#, "[".repeat(100_000), "]".repeat(100_000));
        let outline = Outline::scan(text.as_bytes()).unwrap();
        assert_eq!(outline.root().tag("after"), br"\ud800");
        assert!(outline.nodes.len() < 20);
    }
}
