//! The vocabulary that every API format is translated into, and that edits are expressed in.

mod fingerprints;
mod form;
mod key;

use std::ops::Range;

use bytes::Bytes;
use memchr::memmem;

pub(crate) use self::fingerprints::Fingerprint;
pub use self::fingerprints::Fingerprints;
pub use self::form::{Form, Hidden, Rewrite, ShortCall};
pub use self::key::{Key, RecallId};

use crate::decision::Decision;
use crate::repair::BreakpointPlace;
use crate::text::start_of;

/// A task says what it is about early on. The rest is pasted logs and standing instructions.
const TASK_BYTES: usize = 4000;

/// One request's view of a conversation. It shares the request's bytes and decodes nothing until asked.
#[derive(Default)]
pub struct History {
    pub model: String,
    /// The names of the tools on offer.
    pub tools: Vec<String>,
    /// The JSON arrays that define them.
    pub tool_lists: Vec<Text>,
    /// The tool that the model is made to call.
    pub forced_tool: Option<String>,
    /// Only a request for Claude that has no cache breakpoint has this.
    pub breakpoint_place: Option<BreakpointPlace>,
    pub results: Vec<ToolResult>,
    /// What the system and the person said.
    pub passages: Vec<Passage>,
    /// How many turns the model has had.
    pub turns: usize,
    /// Whether the request returns reasoning that the provider signed.
    pub signed_reasoning: bool,
    /// What would go if the model's earlier reasoning were left out, in order.
    pub reasoning: Vec<Reasoning>,
    /// Whether it has reasoning that the provider requires back, whichever model this is.
    pub has_fixed_reasoning: bool,
    /// A hash of the words of each of the model's turns.
    pub replies: Vec<u64>,
    /// Whether the model's last turn has words and no call, and every earlier call has its result.
    pub is_turn_ended: bool,
    /// The type that a text has among the parts of a result.
    pub text_type: &'static str,
    /// Bytes of the request that are billed as text, which leaves out images, signatures and metadata.
    pub text_bytes: usize,
    /// Where the parts stand that are not billed by their length, such as images and sealed reasoning.
    pub opaque: Vec<Range<usize>>,
    /// The part of `text_bytes` from the model's last turn on, which no earlier request had.
    pub new_bytes: usize,
    /// The part of `text_bytes` that is tools and opening system text.
    pub prefix_bytes: usize,
    /// The content blocks of each model turn and of what answers it. A run of calls is one, and so is a run of results.
    pub blocks_by_turn: Vec<usize>,
}

impl History {
    /// A called tool's name among those on offer, since a call may leave out the namespace.
    pub fn offered_as<'a>(&'a self, called: &'a str) -> &'a str {
        let is_it = |tool: &&String| tool.split_once('.').is_some_and(|(_, own)| own == called);
        let member = self.tools.iter().find(is_it).filter(|_| !self.tools.iter().any(|tool| tool == called));
        member.map_or(called, String::as_str)
    }

    /// Whether something that came after `turn` model turns is still unanswered.
    pub fn is_new(&self, turn: usize) -> bool {
        turn == self.turns
    }

    /// How many of the latest turns have fewer than `blocks` blocks together, so that a search of that many blocks from
    /// the end reaches the block before them.
    pub fn turns_within(&self, blocks: usize) -> usize {
        let totals = self.blocks_by_turn.iter().rev().scan(0, |total, own| {
            *total += own;
            Some(*total)
        });
        totals.take_while(|total| *total < blocks).count()
    }

    /// What the person wants: their latest words and, since those may be a mere "go on", their first.
    pub fn task(&self) -> String {
        let mut asked = self.asked().map(|(_, words)| words);
        let (first, latest) = (asked.next(), asked.next_back());
        latest.iter().chain(&first).map(|words| start_of(words, TASK_BYTES)).collect::<Vec<_>>().join("\n")
    }

    /// The person's own words in each turn that has any, with that turn's number.
    pub fn asked(&self) -> impl DoubleEndedIterator<Item = (usize, String)> {
        self.passages.chunk_by(|a, b| a.turn == b.turn).filter_map(|turn| {
            let words = turn.iter().filter_map(Passage::words).collect::<Vec<_>>().join("\n");
            (!words.is_empty()).then_some((turn[0].turn, words))
        })
    }
}

/// A message without the blocks that harnesses add to it, which change while the person's words do not.
/// Catalogs are journalled under these words, so the list of tags is part of the stored format.
pub fn own_words(text: &str) -> String {
    let mut words = text.to_owned();
    for tag in ["system-reminder", "environment_context", "available_skills", "INSTRUCTIONS"] {
        let (open, close) = (format!("<{tag}>"), format!("</{tag}>"));
        let starts: Vec<_> = memmem::find_iter(words.as_bytes(), &open).chain([words.len()]).collect();
        if starts.len() == 1 {
            continue;
        }
        let after_block = |bounds: &[usize]| {
            let piece = &words[bounds[0] + open.len()..bounds[1]];
            memmem::find(piece.as_bytes(), close.as_bytes()).map_or(piece, |end| &piece[end + close.len()..])
        };
        words = std::iter::once(&words[..starts[0]]).chain(starts.windows(2).map(after_block)).collect();
    }
    words
}

/// A span of the request without which it is still valid, and has less reasoning.
pub struct Reasoning {
    pub span: Range<usize>,
    /// The model's turn that has it, counted from 1.
    pub turn: usize,
    /// Its part of the history's `text_bytes`, and the bytes of text that would be billed like the rest of it.
    pub text_bytes: usize,
    pub sealed_bytes: usize,
}

#[derive(Clone, Default)]
pub struct ToolResult {
    /// What pairs the result with its call: the call's id or, without function calling, the model's message.
    pub call_id: Text,
    pub call: Option<Call>,
    /// The text parts and the images. Other parts are not listed, and so are never touched.
    pub parts: Texts,
    pub images: Vec<Text>,
    /// The string or the list that holds them, if it could hold an image.
    pub content: Option<Text>,
    pub is_error: bool,
    /// How many of the prompt's `text_bytes` come before its message.
    pub offset: usize,
    /// How many model turns came before it.
    pub turn: usize,
}

impl ToolResult {
    pub fn size(&self) -> usize {
        self.parts.iter().map(Text::size).sum()
    }

    /// `None` if a part is not valid Unicode. Such a result is sent as it came.
    pub fn decode(&self) -> Option<Vec<String>> {
        self.parts.iter().map(Text::decode).collect()
    }
}

#[derive(Clone)]
pub struct Call {
    /// `None` when the model wrote its command into its message, which `input` then holds.
    pub tool: Option<Text>,
    pub input: Text,
}

#[derive(Clone)]
pub struct Passage {
    pub speaker: Speaker,
    pub text: Text,
    pub turn: usize,
}

impl Passage {
    /// The person's own words in it, if it has any.
    pub fn words(&self) -> Option<String> {
        let text = (self.speaker == Speaker::Person).then(|| self.text.decode())??;
        Some(own_words(&text).trim().to_owned()).filter(|words| !words.is_empty())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Speaker {
    System,
    Person,
}

/// A JSON value of the request, nearly always a string, still in the client's encoding.
#[derive(Clone, Default)]
pub struct Text {
    raw: Bytes,
    start: usize,
}

impl Text {
    pub fn within(body: &Bytes, span: Range<usize>) -> Self {
        Self { start: span.start, raw: body.slice(span) }
    }

    /// A text that stands in no request.
    pub fn of(text: &str) -> Self {
        Self { raw: encode(text), start: 0 }
    }

    pub fn raw(&self) -> &[u8] {
        &self.raw
    }

    pub fn size(&self) -> usize {
        self.raw.len()
    }

    pub fn span(&self) -> Range<usize> {
        self.start..self.start + self.raw.len()
    }

    /// The same however a client escapes it.
    pub fn hash(&self) -> u64 {
        let is_plain = [b"\\u", b"\\/"].iter().all(|escape| memmem::find(&self.raw, *escape).is_none());
        let plain = if is_plain { None } else { self.decode().map(|text| encode(&text)) };
        twox_hash::XxHash3_64::oneshot(plain.as_ref().unwrap_or(&self.raw))
    }

    pub fn decode(&self) -> Option<String> {
        serde_json::from_slice(&self.raw).ok()
    }
}

/// The text parts of one content. Nearly always there is one, and a long history has hundreds of contents.
pub type Texts = smallvec::SmallVec<[Text; 1]>;

/// `text` as a JSON string.
pub fn encode(text: &str) -> Bytes {
    serde_json::Value::from(text).to_string().into()
}

/// Bytes to put in the place of a span of the request.
#[derive(Clone)]
pub struct Edit {
    pub span: Range<usize>,
    pub replacement: Bytes,
    /// The one that is credited with what this takes off the prompt.
    pub decision: Decision,
}
