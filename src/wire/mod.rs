//! Translates between the providers' API formats and the history vocabulary.

mod breakpoint;
mod chat;
mod digest;
mod event_stream;
mod format;
#[cfg(test)]
mod fuzz;
mod messages;
mod reader;
mod responses;
pub mod unread;
mod usage;

use bytes::Bytes;
use trommel_core::billing::Tier;
use trommel_core::conversation::{Digest, Shape};
use trommel_core::history::{Edit, History};
use trommel_core::json::Outline;
use trommel_core::output::Tools;

pub use self::event_stream::Unframer;
use self::format::Purpose;
pub use self::format::{FORMATS, Format};
use self::reader::Reader;
pub use self::usage::ReplyReader;

/// A path at which histories are posted.
#[derive(Clone, Copy)]
pub struct Endpoint {
    pub format: Format,
    /// False for counting and compaction.
    pub generates: bool,
    pub compacts: bool,
    /// Whether the path names the model, as on Bedrock and Vertex.
    pub names_model: bool,
}

pub struct Parsed {
    pub history: History,
    pub shape: Shape,
    pub digest: Digest,
    /// Stands for what comes before its first result, if it has one.
    pub head: Option<u64>,
    pub long_cache: bool,
    /// Whether it can be sent again without output, to keep its cache warm.
    pub can_ping: bool,
    /// The tier that it asks for.
    pub tier: Tier,
}

impl Endpoint {
    /// Services put different prefixes before the same APIs, so only the end of the path counts.
    pub fn at(path: &str) -> Option<Self> {
        FORMATS.iter().find_map(|&format| {
            let own = format.paths.iter().find(|(end, _)| path.trim_end_matches('/').ends_with(end));
            let purpose = own.map(|(_, purpose)| *purpose).or_else(|| Some((format.cloud_path)(path)?.1))?;
            let (generates, compacts) = (purpose == Purpose::Generate, purpose == Purpose::Compact);
            Some(Self { format, generates, compacts, names_model: own.is_none() })
        })
    }

    pub fn is_billed(self) -> bool {
        self.generates || self.compacts
    }

    /// The model that `path` names.
    pub fn model(self, path: &str) -> Option<String> {
        Some((self.format.cloud_path)(path).filter(|_| self.names_model)?.0)
    }
}

impl Format {
    /// The format that a client probably speaks, by its headers.
    pub fn of_client(has_header: impl Fn(&str) -> bool) -> Self {
        *FORMATS.iter().find(|format| format.header.is_some_and(&has_header)).unwrap_or(&FORMATS[0])
    }

    pub fn name(self) -> &'static str {
        self.name
    }

    /// `None` for a body that is not a request of this format. `model` is the one that its path names, if any.
    pub fn parse(self, model: Option<String>, body: &Bytes, tools: &Tools) -> Option<Parsed> {
        let outline = Outline::scan(body)?;
        let mut reader = Reader::new(self, model, body, tools, outline.root());
        (self.read)(outline.root(), &mut reader)?;
        let tier = str::from_utf8(outline.root().tag("service_tier")).ok().and_then(Tier::named).unwrap_or_default();
        let parsed = reader.finish(digest::of(self, outline.root()), tier);
        let head = (!parsed.history.results.is_empty()).then(|| digest::head(self, outline.root(), &parsed.digest));
        Some(Parsed { head, ..parsed })
    }

    /// The kind of a request of this format whose body could not be read.
    pub fn unread_kind(self) -> &'static str {
        self.unread_kind
    }

    /// One of trommel's own errors, in the shape that this format's clients understand.
    pub fn error(self, status: u16, message: &str) -> serde_json::Value {
        (self.error)(status, message)
    }
}

/// The pieces of `body` with the edits made, and every other byte as it was.
pub fn splice(body: &Bytes, mut edits: Vec<Edit>) -> Vec<Bytes> {
    edits.sort_by_key(|edit| (edit.span.start, edit.span.end));
    let (mut pieces, mut copied) = (Vec::with_capacity(2 * edits.len() + 1), 0);
    for edit in edits {
        pieces.extend([body.slice(copied..edit.span.start), edit.replacement]);
        copied = edit.span.end;
    }
    pieces.push(body.slice(copied..));
    pieces
}
