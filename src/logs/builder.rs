//! Collects what an agent's reader finds in one file.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};
use trommel_core::billing::{Conversation, Purpose, Record, Tokens, Usage};
use trommel_core::text::start_of;
use trommel_core::time::Timestamp;
use twox_hash::XxHash3_64;

use super::prefix::Prefix;
use super::title::{self, Origin};
use crate::wire::Format;

const NAME_BYTES: usize = 300;
/// No model takes or gives nearly as much, even where a row adds up several requests.
const MOST_INPUT: Tokens = Tokens(100_000_000);
const MOST_OUTPUT: Tokens = Tokens(10_000_000);

#[derive(Default)]
pub struct Logged {
    pub conversation: Conversation,
    pub transcripts: Vec<Transcript>,
    /// Whether it records usage, even if that was none.
    pub tells_usage: bool,
}

/// A history that only ever grew. A compaction starts a new one.
pub struct Transcript {
    pub format: Format,
    /// The request's members other than its messages and its model.
    pub frame: Value,
    pub messages: Vec<Message>,
}

pub struct Message {
    pub json: Value,
    pub at: Timestamp,
    /// Set if it opens a turn of that model's. The name is empty if the log does not say.
    pub model: Option<Arc<str>>,
    /// The index of the record that the turn was billed in.
    pub record: Option<usize>,
}

#[derive(Default)]
pub struct Log {
    /// Whether messages are wanted too, and not only usage.
    pub keeps_text: bool,
    /// The system text and the tools, where a log has them.
    pub frame: Option<Value>,
    pub(super) agent: &'static str,
    pub(super) line: usize,
    /// Whether the row's counts were left out, as they cannot be true.
    pub(super) is_absurd: bool,
    path: String,
    /// The name of a conversation whose log gives none.
    file_name: String,
    ended: Vec<Logged>,
    /// By subagent, since their rows may stand between their parent's.
    open: BTreeMap<String, Open>,
    subagent: String,
    pub at: Timestamp,
    model: Arc<str>,
}

#[derive(Default)]
struct Open {
    logged: Logged,
    prefix: Prefix,
    title_origin: Option<Origin>,
    is_compacted: bool,
    has_result: bool,
    /// Whether the last transcript goes on, and whether its last message is the model's.
    has_transcript: bool,
    in_turn: bool,
}

impl Open {
    fn close(mut self) -> Logged {
        self.logged.conversation.records.shrink_to_fit();
        self.logged
    }
}

impl Log {
    pub(super) fn new(path: &Path, keeps_text: bool) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let file_name = name.split(".jsonl").next().unwrap_or_default().to_owned();
        Self { keeps_text, path: path.to_string_lossy().into(), file_name, ..Self::default() }
    }

    pub(super) fn finish(mut self) -> Vec<Logged> {
        self.ended.extend(self.open.into_values().map(Open::close));
        self.ended
    }

    /// Begins a row. What follows is about this `subagent`, or about the main agent if that is empty.
    pub fn row(&mut self, time: Option<&str>, subagent: &str) {
        if let Some(time) = time.and_then(|text| text.parse::<jiff::Timestamp>().ok()) {
            self.at = Timestamp(time.as_millisecond());
        }
        start_of(subagent, NAME_BYTES).clone_into(&mut self.subagent);
    }

    /// Begins a row of the main agent's, with its time in milliseconds.
    pub fn row_at(&mut self, time: Option<i64>) {
        self.at = time.filter(|time| jiff::Timestamp::from_millisecond(*time).is_ok()).map_or(self.at, Timestamp);
    }

    pub fn conversation(&mut self) -> &mut Conversation {
        &mut self.current().logged.conversation
    }

    pub fn prefix(&mut self) -> &mut Prefix {
        &mut self.current().prefix
    }

    /// Names a conversation that is one line of its file.
    pub(super) fn set_id_by_line(&mut self) {
        self.conversation().id = format!("{} {} {}", self.path, self.line, self.ended.len());
    }

    pub fn set_id(&mut self, id: &str) {
        start_of(id, NAME_BYTES).clone_into(&mut self.current().logged.conversation.id);
    }

    /// The first folder counts, since an agent may change into others.
    pub fn set_project(&mut self, folder: Option<&str>) {
        let project = &mut self.current().logged.conversation.project;
        if project.is_empty() {
            start_of(folder.unwrap_or_default(), NAME_BYTES).clone_into(project);
        }
    }

    /// The latest title of the strongest origin counts. A subagent goes by its parent's.
    pub fn set_title(&mut self, origin: Origin, text: Option<&str>) {
        let open = self.current();
        let is_taken = Some(origin) >= open.title_origin && !open.logged.conversation.is_subagent;
        if let Some(title) = text.filter(|_| is_taken).map(title::of).filter(|title| !title.is_empty()) {
            (open.logged.conversation.title, open.title_origin) = (title, Some(origin));
        }
    }

    /// Notes a message under the person's name. Its `content` is read only while there is no title.
    pub fn asked(&mut self, content: impl FnOnce() -> Option<Value>) {
        let open = self.current();
        if open.title_origin.is_none() && !open.logged.conversation.is_subagent {
            self.set_title(Origin::FirstWords, content().as_ref().and_then(title::words));
        }
    }

    pub fn set_model(&mut self, model: Option<&str>) {
        if let Some(model) = model.filter(|model| **model != *self.model && !model.starts_with('<')) {
            self.model = start_of(model, NAME_BYTES).into();
        }
    }

    /// What follows is another conversation.
    pub fn end(&mut self) {
        let ended = self.open.remove(&self.subagent).map(Open::close);
        self.ended.extend(ended.filter(|it| !(it.conversation.records.is_empty() && it.transcripts.is_empty())));
    }

    pub fn compacted(&mut self) {
        let open = self.current();
        (open.is_compacted, open.has_transcript) = (true, false);
    }

    pub fn tool_result(&mut self) {
        self.current().has_result = true;
    }

    /// Notes a request, unless it used nothing. An `id` is the same in every log that has the request.
    pub fn bill(&mut self, id: Option<u64>, usage: Usage) -> Option<&mut Record> {
        let record = self.record(id, usage)?;
        let Open { logged: Logged { conversation, transcripts, .. }, prefix, is_compacted, has_result, .. } =
            self.current();
        let Conversation { records, offers, .. } = conversation;
        // A reply may be logged in several rows.
        let same = records.iter().rposition(|it| it.purpose == Purpose::Work || it.id == record.id);
        let same = same.filter(|at| records[*at].id == record.id);
        let mut messages = transcripts.last_mut().into_iter().flat_map(|transcript| &mut transcript.messages);
        if let Some(turn) = messages.rfind(|message| message.model.is_some()) {
            turn.record.get_or_insert(same.unwrap_or(records.len()));
        }
        if let Some(same) = same {
            complete(&mut records[same], &record);
            return records.get_mut(same);
        }
        let follows_tool = std::mem::take(has_result) || conversation.is_subagent;
        let follows_compaction = std::mem::take(is_compacted);
        offers.extend(prefix.offer(record.usage.counts.input()).filter(|offer| offers.last() != Some(offer)));
        let offer = offers.len().checked_sub(1).and_then(|last| last.try_into().ok());
        let prefix = offers.last().into_iter().flatten().map(|(.., tokens)| *tokens).sum();
        records.push(Record { follows_compaction, follows_tool, offer, prefix, ..record });
        records.last_mut()
    }

    /// Notes a request that is no turn of the conversation.
    pub fn bill_aside(&mut self, id: Option<u64>, purpose: Purpose, usage: Usage) -> Option<&mut Record> {
        let (record, records) = (self.record(id, usage)?, &mut self.conversation().records);
        records.push(Record { purpose, ..record });
        records.last_mut()
    }

    fn record(&mut self, id: Option<u64>, usage: Usage) -> Option<Record> {
        let billed = usage.billed();
        self.current().logged.tells_usage = true;
        self.is_absurd = billed.input() > MOST_INPUT || billed.output > MOST_OUTPUT;
        (!self.is_absurd && billed != Default::default()).then(|| {
            let id = id.unwrap_or_else(|| hash(&format!("{} {}", self.line, self.path)));
            Record { id, at: self.at, model: self.model.clone(), usage, ..Record::default() }
        })
    }

    /// Adds a message, as a request of `format` would have it.
    pub fn say(&mut self, format: Format, json: Value, is_models: bool) {
        let (at, model, frame) = (self.at, self.model.clone(), self.frame.clone());
        let open = self.current();
        if !std::mem::replace(&mut open.has_transcript, true) {
            open.logged.transcripts.push(Transcript { format, frame: Value::Null, messages: Vec::new() });
            open.in_turn = true;
        }
        let opens_turn = !std::mem::replace(&mut open.in_turn, is_models) && is_models;
        let Some(transcript) = open.logged.transcripts.last_mut() else { return };
        // Most logs leave out the tools, and every one of these agents offers a shell.
        if transcript.messages.iter().all(|message| message.model.is_none()) {
            transcript.frame = frame.unwrap_or_else(|| json!({"tools": [{"name": "bash"}]}));
        }
        transcript.messages.push(Message { json, at, model: opens_turn.then_some(model), record: None });
    }

    /// The message that opened the model's latest turn.
    pub fn latest_turn(&mut self) -> Option<&mut Value> {
        let messages = &mut self.current().logged.transcripts.last_mut()?.messages;
        messages.iter_mut().rfind(|message| message.model.is_some()).map(|message| &mut message.json)
    }

    fn current(&mut self) -> &mut Open {
        self.open.entry(self.subagent.clone()).or_insert_with(|| {
            let (id, agent, is_subagent) = (self.file_name.clone(), self.agent.to_owned(), !self.subagent.is_empty());
            let conversation = Conversation { id, agent, is_subagent, ..Conversation::default() };
            Open { logged: Logged { conversation, ..Logged::default() }, ..Open::default() }
        })
    }
}

/// Takes another row's usage for the same request. Rows that were logged as it streamed have less output.
pub(super) fn complete(known: &mut Record, other: &Record) {
    if other.usage.billed().output >= known.usage.billed().output {
        (known.usage, known.is_output_early) = (other.usage.clone(), other.is_output_early);
    }
}

/// A request's id, from whatever names it.
pub fn hash(name: &str) -> u64 {
    XxHash3_64::oneshot(name.as_bytes()) | 1
}
