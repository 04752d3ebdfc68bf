//! Collects a history while a format's module walks the request.

use std::ops::Range;

use bytes::Bytes;
use foldhash::{HashMap, HashMapExt};
use trommel_core::billing::Tier;
use trommel_core::conversation::{Digest, Shape};
use trommel_core::history::{Call, History, Passage, Reasoning, Speaker, Text, Texts, ToolResult};
use trommel_core::json::Value;
use trommel_core::output::Tools;

use super::format::any_lists;
use super::{Format, Parsed, breakpoint};

/// About what a call and its result take in a request.
const BYTES_PER_CALL: usize = 2000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Block {
    Call,
    Result,
    Other,
}

pub struct Reader<'a> {
    format: Format,
    body: &'a Bytes,
    tools: &'a Tools,
    history: History,
    /// By id, with the turn that made each. An id that one turn uses twice names no call.
    calls: HashMap<&'a [u8], (usize, Option<Call>)>,
    /// Whether the last thing read was the model's.
    in_turn: bool,
    /// The prompt's size before the current message.
    offset: usize,
    /// What the model wrote last, if nothing has answered it yet.
    said: Option<Text>,
    last_block: Block,
    /// Calls less their results.
    open_calls: isize,
    /// Whether the model's latest turn has words, and whether it has a call.
    has_words: bool,
    has_call: bool,
    /// Whether a content part has a cache breakpoint, which spares a search for one.
    is_marked: bool,
    pub shape: Shape,
    pub long_cache: bool,
    pub can_ping: bool,
    pub path_names_model: bool,
}

impl<'a> Reader<'a> {
    pub fn new(format: Format, model: Option<String>, body: &'a Bytes, tools: &'a Tools, request: Value<'a>) -> Self {
        let fixed = ["tools"].into_iter().chain(format.system_key).filter_map(|key| request.get(key));
        let prefix_bytes = fixed.map(|value| value.raw().len()).sum();
        let expected_calls = body.len() / BYTES_PER_CALL;
        let own_model = request.get("model").and_then(Value::decode::<String>).filter(|name| !name.is_empty());
        let path_names_model = model.is_some();
        let history = History {
            results: Vec::with_capacity(expected_calls),
            model: own_model.or(model).unwrap_or_default(),
            forced_tool: request.get("tool_choice").and_then(|it| format.definition(it).get("name")?.decode()),
            text_bytes: prefix_bytes,
            prefix_bytes,
            text_type: str::from_utf8(format.text_parts[0]).unwrap_or_default(),
            ..History::default()
        };
        let calls = HashMap::with_capacity(expected_calls);
        let mut reader = Self {
            format,
            body,
            tools,
            history,
            calls,
            in_turn: false,
            offset: 0,
            said: None,
            last_block: Block::Other,
            open_calls: 0,
            has_words: false,
            has_call: false,
            is_marked: false,
            shape: Shape::default(),
            long_cache: false,
            can_ping: false,
            path_names_model,
        };
        reader.offer(request);
        reader
    }

    pub fn finish(mut self, digest: Digest, tier: Tier) -> Parsed {
        if self.history.turns == 0 {
            self.history.new_bytes = self.history.text_bytes;
        }
        self.history.is_turn_ended = self.has_words && !self.has_call && self.open_calls <= 0 && !self.in_turn;
        self.history.reasoning.sort_by_key(|reasoning| reasoning.turn);
        let Self { history, shape, long_cache, can_ping, .. } = self;
        Parsed { history, shape, digest, head: None, long_cache, can_ping, tier }
    }

    /// A cloud may refuse a cache breakpoint on an older model, and none documents a request without output.
    pub fn is_on_cloud(&self) -> bool {
        self.path_names_model || self.history.model.starts_with("anthropic.")
    }

    pub fn find_breakpoint_place(&mut self, request: Value<'a>) {
        if !self.is_marked && !self.is_on_cloud() && self.history.model.contains("claude") {
            self.history.breakpoint_place = breakpoint::place(request);
        }
    }

    /// Notes `holder`'s list of tools.
    pub fn offer(&mut self, holder: Value<'a>) {
        let list = holder.get("tools").filter(|list| list.items().next().is_some()).map(|list| self.text(list));
        self.history.tool_lists.extend(list);
        self.note_names(holder);
    }

    /// A built-in tool has only a type.
    fn note_names(&mut self, holder: Value<'a>) {
        for tool in holder.list("tools") {
            let definition = self.format.definition(tool);
            let name =
                definition.get("name").or(tool.get("type")).and_then(Value::decode::<String>).unwrap_or_default();
            let first_member = self.history.tools.len();
            self.note_names(tool);
            self.history.tools[first_member..].iter_mut().for_each(|member| *member = format!("{name}.{member}"));
            self.history.tools.push(name);
        }
    }

    /// Starts on the next message or item.
    pub fn enter(&mut self, message: Value<'a>, by_model: bool) {
        if by_model && !self.in_turn {
            self.history.turns += 1;
            self.history.new_bytes = 0;
            self.history.blocks_by_turn.push(0);
            self.history.replies.push(0);
            (self.has_words, self.has_call) = (false, false);
        }
        if self.history.prefix_bytes == self.history.text_bytes
            && matches!(message.tag("role"), b"system" | b"developer")
        {
            self.history.prefix_bytes += message.raw().len();
        }
        self.in_turn = by_model;
        self.offset = self.history.text_bytes;
        self.history.text_bytes += message.raw().len();
        self.history.new_bytes += message.raw().len();
    }

    fn count(&mut self, block: Block) {
        let continues_run = std::mem::replace(&mut self.last_block, block) == block && block != Block::Other;
        if let Some(blocks) = self.history.blocks_by_turn.last_mut() {
            *blocks += usize::from(!continues_run);
        }
    }

    /// Leaves a value out of the prompt's size: an image or a signature is not billed by its length.
    pub fn opaque(&mut self, value: Value<'a>) {
        self.history.opaque.push(value.span());
        self.history.text_bytes = self.history.text_bytes.saturating_sub(value.raw().len());
        self.history.new_bytes = self.history.new_bytes.saturating_sub(value.raw().len());
    }

    pub fn signature(&mut self, value: Option<Value<'a>>) {
        if let Some(value) = value.filter(|value| !value.word().is_empty()) {
            self.history.signed_reasoning = true;
            self.count(Block::Other);
            self.opaque(value);
        }
    }

    /// Notes a span that holds reasoning, or has to go with it. `seal` is the part of it that is in cipher.
    pub fn reasoning(&mut self, span: Range<usize>, seal: Option<Value<'a>>) {
        let sealed = seal.map_or(0, |seal| seal.raw().len());
        let sealed_bytes = sealed * self.format.reasoning_percent / 100;
        let (turn, text_bytes) = (self.history.turns, span.len().saturating_sub(sealed));
        self.history.reasoning.push(Reasoning { span, turn, text_bytes, sealed_bytes });
    }

    pub fn fix_reasoning(&mut self) {
        self.history.has_fixed_reasoning = true;
    }

    pub fn text(&self, value: Value<'a>) -> Text {
        Text::within(self.body, value.span())
    }

    /// The text of a content that is a string or a list of parts.
    pub fn texts(&mut self, content: Option<Value<'a>>) -> Texts {
        let Some(content) = content else { return Texts::new() };
        if content.is_string() {
            return Texts::from([self.text(content)]);
        }
        let mut texts = Texts::new();
        for part in content.items() {
            if let Some(breakpoint) = part.get("cache_control") {
                self.is_marked = true;
                // Lifetimes can be mixed, and the history has that of the last breakpoint.
                self.long_cache = breakpoint.tag("ttl") == b"1h";
            }
            let kind = part.tag("type");
            if any_lists(|format| format.text_parts, kind) {
                texts.extend(self.string(part, "text"));
            } else if any_lists(|format| format.opaque_parts, kind) {
                self.opaque(part);
            }
        }
        texts
    }

    pub fn string(&self, holder: Value<'a>, key: &str) -> Option<Text> {
        holder.get(key).filter(|value| value.is_string()).map(|value| self.text(value))
    }

    pub fn prose(&mut self, role: &[u8], content: Option<Value<'a>>) {
        let texts = self.texts(content);
        texts.iter().filter(|text| text.raw() != b"\"\"").for_each(|_| self.count(Block::Other));
        let speaker = match role {
            b"assistant" => {
                if self.history.turns == 1 && self.shape.first_reply.is_none() {
                    self.shape.first_reply = texts.first().cloned();
                }
                for text in texts.iter().filter(|text| text.size() > 2) {
                    self.history
                        .replies
                        .last_mut()
                        .into_iter()
                        .for_each(|hash| *hash = hash.rotate_left(1) ^ text.hash());
                    self.has_words = true;
                }
                return self.said = texts.last().cloned();
            }
            b"user" => Speaker::Person,
            _ => Speaker::System,
        };
        let has_functions = !self.history.tools.is_empty() || !self.calls.is_empty();
        let turn = self.history.turns;
        match (self.said.take(), &texts[..]) {
            (Some(said), [output])
                if speaker == Speaker::Person && !has_functions && self.tools.wraps_output(output, &said) =>
            {
                let call = Some(Call { tool: None, input: said.clone() });
                self.history.results.push(ToolResult {
                    call_id: said,
                    call,
                    parts: texts,
                    offset: self.offset,
                    turn,
                    ..ToolResult::default()
                });
            }
            _ => self.history.passages.extend(texts.into_iter().map(|text| Passage { speaker, text, turn })),
        }
    }

    pub fn call(&mut self, id: Option<Value<'a>>, tool: Option<Text>, input: Option<Value<'a>>) {
        self.count(Block::Call);
        (self.open_calls, self.has_call) = (self.open_calls + 1, true);
        let Some((id, tool)) = id.zip(tool) else { return };
        let turn = self.history.turns;
        let is_ambiguous = self.calls.get(id.raw()).is_some_and(|(made_in, _)| *made_in == turn);
        let call = Call { tool: Some(tool), input: input.map(|input| self.text(input)).unwrap_or_default() };
        self.calls.insert(id.raw(), (turn, (!is_ambiguous).then_some(call)));
    }

    /// The call of the result that was read last has another one to come.
    pub fn keep_call_open(&mut self) {
        self.open_calls += 1;
    }

    /// Reads a result whose `content` may hold images.
    pub fn result_with_images(&mut self, id: Option<Value<'a>>, content: Option<Value<'a>>, is_error: bool) {
        let (parts, all) = (self.texts(content), content.into_iter().flat_map(Value::items));
        let images = all.filter(|part| part.tag("type").ends_with(b"image")).map(|image| self.text(image)).collect();
        let content = content.filter(|_| !parts.is_empty()).map(|content| self.text(content));
        self.result(id, parts, is_error);
        if let Some(result) = self.history.results.last_mut() {
            (result.images, result.content) = (images, content);
        }
    }

    pub fn result(&mut self, id: Option<Value<'a>>, parts: Texts, is_error: bool) {
        self.count(Block::Result);
        self.open_calls -= 1;
        let call = id.and_then(|id| self.calls.get(id.raw())?.1.clone());
        let call_id = id.map(|id| self.text(id)).unwrap_or_default();
        self.history.results.push(ToolResult {
            call_id,
            call,
            parts,
            is_error,
            offset: self.offset,
            turn: self.history.turns,
            ..ToolResult::default()
        });
    }
}

/// The spans that take elements out of an array or an object, with their commas. It is given each element's value in turn.
pub struct Remover<'a> {
    container: Value<'a>,
    /// The end of what has been passed.
    passed: usize,
    has_kept: bool,
}

impl<'a> Remover<'a> {
    pub fn new(container: Value<'a>) -> Self {
        Self { container, passed: container.span().start + 1, has_kept: false }
    }

    /// The span of an element that `goes`.
    pub fn pass(&mut self, value: Value<'a>, goes: bool) -> Option<Range<usize>> {
        self.has_kept |= !goes;
        let (start, end) = (self.passed, value.span().end);
        let rest = &self.container.raw()[end - self.container.span().start..];
        // Before anything is kept, there is no earlier comma to take.
        self.passed = if self.has_kept { end } else { end + memchr::memchr(b',', rest).map_or(0, |comma| comma + 1) };
        goes.then_some(start..self.passed)
    }
}
