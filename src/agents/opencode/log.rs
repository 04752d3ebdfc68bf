//! OpenCode's database. It has neither the ids of replies nor the usage of the call that makes a title.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;
use trommel_core::billing::{Counts, Purpose, Tokens, Usage};

use crate::files::path_in;
use crate::logs::{Database, Log, LogFormat, Origin, Reader, Turn, hash};

pub const FORMAT: LogFormat = LogFormat {
    folders,
    recognises: |row| row["session"].is_string() && row["part"].is_object(),
    reader: || Box::<OpenCodeLog>::default(),
    database: Some(DATABASE),
};

/// A row for each part of a message. A fork's parts are new, but its messages keep their times.
const DATABASE: Database = Database {
    stem: "opencode",
    query: r#"
        SELECT '{"part":' || p.data || ',' || substr(json_object(
            'session', s.id, 'parent', s.parent_id, 'folder', s.directory, 'title', s.title,
            'role', m.data ->> '$.role', 'model', m.data ->> '$.modelID', 'begun', m.data ->> '$.time.created',
            'summary', json_type(m.data, '$.summary'),
            'at', min(p.time_created, coalesce(m.data ->> '$.time.completed', p.time_created))
        ), 2)
        FROM session s
        CROSS JOIN message m ON m.session_id = s.id AND json_valid(m.data)
        CROSS JOIN part p ON p.message_id = m.id
        ORDER BY s.id, m.time_created, m.id, p.id"#,
};

/// Each release channel has a database of its own. The folder also holds snapshots of whole projects.
fn folders(home: &Path) -> Vec<PathBuf> {
    let folder = super::data_folder(home);
    let own = crate::files::entries(&folder).map(|entry| entry.path()).filter(|file| DATABASE.names(file));
    own.chain(path_in("OPENCODE_DB").map(|chosen| folder.join(chosen))).collect()
}

#[derive(Deserialize)]
struct Row<'a> {
    session: &'a str,
    parent: Option<&'a str>,
    folder: Option<String>,
    title: Option<String>,
    role: Option<&'a str>,
    model: Option<String>,
    begun: Option<i64>,
    summary: Option<&'a str>,
    at: Option<i64>,
    part: Part<'a>,
}

#[derive(Deserialize)]
struct Part<'a> {
    r#type: &'a str,
    synthetic: Option<bool>,
    tokens: Option<LoggedUsage>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct LoggedUsage {
    total: Option<u32>,
    input: u32,
    output: u32,
    reasoning: u32,
    cache: Cache,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Cache {
    read: u32,
    write: u32,
}

#[derive(Default)]
struct OpenCodeLog {
    session: String,
    /// It logs no reads also where the provider tells none.
    tells_reads: bool,
    /// The step so far. A call and its result are one part, and the step's usage comes last.
    turn: Turn,
    calls: Vec<Value>,
    has_call: bool,
}

impl Reader for OpenCodeLog {
    fn read(&mut self, text: &[u8], log: &mut Log) -> serde_json::Result<()> {
        let row: Row = serde_json::from_slice(text)?;
        if row.session != self.session {
            *self = Self { session: row.session.to_owned(), ..Self::default() };
            log.end();
            log.set_id(row.parent.unwrap_or(row.session));
            log.conversation().is_subagent = row.parent.is_some();
            log.set_project(row.folder.as_deref());
            log.set_title(Origin::Agent, row.title.as_deref().filter(|title| !title.starts_with("New session - ")));
        }
        let part = || serde_json::from_slice::<Value>(text).map(|mut row| row["part"].take());
        let words = || part().map(|part| part["text"].as_str().unwrap_or_default().to_owned());
        match row.part.r#type {
            "text" if row.role == Some("user") => {
                log.row_at(row.at);
                if row.part.synthetic != Some(true) {
                    log.asked(|| words().ok().map(Value::from));
                }
                if log.keeps_text {
                    log.say_text("user", &words()?);
                }
            }
            "step-start" => {
                log.row_at(row.at);
                (self.turn, self.calls) = Default::default();
            }
            "text" if log.keeps_text => self.turn.text += &words()?,
            "reasoning" if log.keeps_text => self.turn.reasoning += &words()?,
            "tool" => {
                self.has_call = true;
                if log.keeps_text {
                    let call = part()?;
                    self.turn.call(&call["callID"], &call["tool"], &call["state"]["input"]);
                    self.calls.push(call);
                }
            }
            "step-finish" => self.finish_step(row, log),
            _ => {}
        }
        Ok(())
    }
}

impl OpenCodeLog {
    fn finish_step(&mut self, row: Row<'_>, log: &mut Log) {
        let (logged, turn) = (row.part.tokens.unwrap_or_default(), std::mem::take(&mut self.turn));
        let id = row.begun.map(|begun| hash(&format!("{begun} {logged:?}")));
        self.tells_reads |= logged.cache.read > 0 || logged.cache.write > 0;
        let usage = Usage { counts: logged.counts(), tells_reads: self.tells_reads, ..Usage::default() };
        log.set_model(row.model.as_deref());
        if row.summary == Some("true") {
            log.bill_aside(id, Purpose::Side, usage);
            log.compacted();
            if log.keeps_text {
                log.say_text("user", &turn.text);
            }
            return;
        }
        if log.keeps_text {
            log.say_turn(turn);
        }
        log.bill(id, usage);
        for call in self.calls.drain(..) {
            log.say_result(&call["callID"], call["state"].get("output").unwrap_or(&call["state"]["error"]));
        }
        if std::mem::take(&mut self.has_call) {
            log.tool_result();
        }
    }
}

impl LoggedUsage {
    fn counts(&self) -> Counts {
        let [new, written, cached, output, reasoning] =
            [self.input, self.cache.write, self.cache.read, self.output, self.reasoning].map(Tokens::from);
        // Older versions count the reasoning within the output too.
        let is_apart = self.total.is_some_and(|total| Tokens::from(total) > new + written + cached + output);
        Counts { new, written, cached, output: if is_apart { output + reasoning } else { output }, ..Counts::default() }
    }
}
