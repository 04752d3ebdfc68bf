//! Turns one file's rows into conversations.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::path::Path;
use std::sync::Arc;

use memchr::memmem;
use trommel_core::conversation::Cause;
use trommel_core::text::start_of;
use trommel_core::time::Timestamp;

use super::rows::{CodexUsage, Payload, Row};
use super::{Conversation, Counts, Request};

const NAME_BYTES: usize = 300;

#[derive(Default)]
pub struct Parser {
    file: usize,
    /// The name of a conversation whose log gives none.
    file_name: String,
    ended: Vec<Conversation>,
    /// By subagent, since their rows may stand between their parent's.
    open: BTreeMap<String, Open>,
    agent: String,
    line: usize,
    at: Timestamp,
    model: Arc<str>,
    /// What a forked Codex log has in common with its source: the turn's id or, in older logs, the source's id.
    codex_scope: String,
    codex_total: Option<CodexUsage>,
}

#[derive(Default)]
struct Open {
    conversation: Conversation,
    is_compacted: bool,
    has_result: bool,
}

impl Parser {
    pub fn new(file: usize, path: &Path) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let file_name = name.trim_end_matches(".gz").trim_end_matches(".jsonl").to_owned();
        Self { file, codex_scope: path.to_string_lossy().into(), file_name, ..Self::default() }
    }

    /// The error says what is wrong with the line.
    pub fn add(&mut self, number: usize, line: &[u8]) -> Result<(), &'static str> {
        let mut row: Row = match serde_json::from_slice(line) {
            Ok(row) => row,
            Err(error) if !error.is_data() => return Err("is not JSON in UTF-8"),
            Err(_) if memmem::find(line, b"usage\":").is_some() => return Err("has usage in an unknown form"),
            // Other kinds of row use these fields' names for other things.
            Err(_) => return Ok(()),
        };
        self.line = number;
        if let Some(time) = row.timestamp.as_ref().and_then(|text| text.parse::<jiff::Timestamp>().ok()) {
            self.at = Timestamp(time.as_millisecond());
        }
        self.agent = match row.is_sidechain {
            Some(true) => row.agent_id.as_deref().map_or("subagent".to_owned(), name),
            _ => String::new(),
        };
        match (row.payload.take(), row.kind.as_str()) {
            (Some(payload), kind) => self.add_codex(kind, payload),
            (None, "session" | "message" | "compaction") => self.add_pi(row),
            (None, _) if row.cwd.is_some() || row.message.is_some() || row.subtype.is_some() => self.add_claude(row),
            _ => {}
        }
        Ok(())
    }

    pub fn finish(mut self) -> Vec<Conversation> {
        self.ended.extend(self.open.into_values().map(|open| open.conversation));
        self.ended.retain(|conversation| !conversation.requests.is_empty());
        self.ended.iter_mut().for_each(|conversation| conversation.requests.shrink_to_fit());
        self.ended
    }

    fn add_claude(&mut self, row: Row) {
        if let Some(session) = row.session_id {
            let own = name(&if self.agent.is_empty() { session } else { format!("{session}/{}", self.agent) });
            // A resumed log goes on from its copied rows under a new id.
            if row.parent_uuid.is_none() && self.current().conversation.name != own {
                self.end();
            }
            self.current().conversation.name = own;
        }
        self.set_project(row.cwd);
        self.current().is_compacted |= row.subtype.as_deref() == Some("compact_boundary");
        self.current().has_result |= row.tool_use_result.is_some();
        let Some(message) = row.message.filter(|_| row.kind == "assistant") else { return };
        let Some(usage) = &message.usage else { return };
        let id = message.id.as_ref().or(row.request_id.as_ref()).filter(|id| !id.is_empty());
        let id = id.map_or_else(|| self.place(), hash);
        self.set_model(message.model.as_deref());
        self.push("claude-code", id, usage.counts(), message.diagnosis());
    }

    fn add_codex(&mut self, kind: &str, payload: Payload) {
        match kind {
            "session_meta" => {
                if !self.current().conversation.requests.is_empty() {
                    self.end();
                    self.codex_total = None;
                }
                // A fork's own row is followed by a copy of its source's.
                if let Some(id) = payload.id.as_ref().filter(|id| **id != self.codex_scope) {
                    self.current().conversation.name = name(id);
                }
                self.codex_scope = payload.forked_from_id.or(payload.id).unwrap_or_default();
                self.set_project(payload.cwd);
            }
            "turn_context" => {
                self.set_model(payload.model.as_deref());
                self.set_project(payload.cwd);
                if let Some(turn) = payload.turn_id {
                    self.codex_scope = turn;
                }
            }
            "compacted" => self.current().is_compacted = true,
            "event_msg" => {
                let Some((last, total)) =
                    payload.info.and_then(|info| Some((info.last_token_usage?, info.total_token_usage)))
                else {
                    return;
                };
                // Codex logs its counts again whenever it hears of its rate limits.
                if total.is_none() || total != self.codex_total {
                    self.codex_total = total;
                    let id = total.map_or_else(|| self.place(), |total| hash((&self.codex_scope, total, last)));
                    self.push("codex", id, last.counts(), None);
                }
            }
            _ => {}
        }
    }

    fn add_pi(&mut self, row: Row) {
        if row.kind == "session" {
            self.end();
            if let Some(id) = &row.id {
                self.current().conversation.name = name(id);
            }
            self.set_project(row.cwd);
        }
        self.current().is_compacted |= row.kind == "compaction";
        self.current().has_result |= row.message.as_ref().is_some_and(|it| it.role.as_deref() == Some("toolResult"));
        let Some(message) = row.message.filter(|message| message.role.as_deref() == Some("assistant")) else { return };
        let Some(usage) = &message.usage else { return };
        // Its ids are too short to be unique without their times.
        let id = row.id.map_or_else(|| self.place(), |id| hash((id, self.at.0)));
        self.set_model(message.model.as_deref());
        self.push("pi", id, usage.counts(), None);
    }

    fn push(&mut self, harness: &'static str, id: u64, counts: Counts, diagnosis: Option<Cause>) {
        if counts.is_empty() {
            return;
        }
        let (at, line, model) = (self.at, self.line, self.model.clone());
        let is_subagent = !self.agent.is_empty();
        let Open { conversation, is_compacted, has_result } = self.current();
        conversation.is_subagent = is_subagent;
        conversation.harness = harness;
        // Claude Code logs each block of a reply on a row of its own.
        if let Some(same) = conversation.requests.last_mut().filter(|last| last.id == id) {
            same.counts.complete(counts);
            same.diagnosis = same.diagnosis.or(diagnosis);
        } else {
            let follows_compaction = std::mem::take(is_compacted);
            let follows_tool = std::mem::take(has_result) || is_subagent;
            let request =
                Request { id, at, line, model, counts, follows_compaction, follows_tool, diagnosis, is_repeat: false };
            conversation.requests.push(request);
        }
    }

    fn current(&mut self) -> &mut Open {
        self.open.entry(self.agent.clone()).or_insert_with(|| Open {
            conversation: Conversation { name: self.file_name.clone(), file: self.file, ..Conversation::default() },
            is_compacted: false,
            has_result: false,
        })
    }

    fn end(&mut self) {
        let ended = self.open.remove(&self.agent).map(|open| open.conversation);
        self.ended.extend(ended.filter(|conversation| !conversation.requests.is_empty()));
    }

    /// The first folder counts, since an agent may change into others.
    fn set_project(&mut self, folder: Option<String>) {
        let project = &mut self.current().conversation.project;
        if project.is_empty() {
            *project = name(&folder.unwrap_or_default());
        }
    }

    fn set_model(&mut self, model: Option<&str>) {
        if let Some(model) = model.filter(|model| **model != *self.model && !model.starts_with('<')) {
            self.model = name(model).into();
        }
    }

    /// The id of a request that has none.
    fn place(&self) -> u64 {
        hash((self.file, self.line))
    }
}

fn name(text: &str) -> String {
    start_of(text, NAME_BYTES).to_owned()
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}
