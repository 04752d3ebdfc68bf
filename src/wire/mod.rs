//! Translates between the providers' API formats and the history vocabulary.

mod breakpoint;
mod chat;
mod cloud;
mod digest;
mod event_stream;
#[cfg(test)]
mod fuzz;
mod messages;
mod ping;
mod reader;
mod responses;
pub mod unread;
mod usage;

use bytes::Bytes;
use serde_json::json;
use trommel_core::conversation::{Digest, Shape};
use trommel_core::history::{Edit, History};
use trommel_core::json::Outline;
use trommel_core::output::Tools;

pub use self::event_stream::Unframer;
pub use self::ping::without_output;
use self::reader::Reader;
pub use self::usage::{Failure, Reply, ReplyReader};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Chat,
    Messages,
    Responses,
}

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
    pub long_cache: bool,
    /// Whether it can be sent again without output, to keep its cache warm.
    pub can_ping: bool,
}

impl Endpoint {
    /// Services put different prefixes before the same APIs, so only the end of the path counts.
    pub fn at(path: &str) -> Option<Self> {
        let known = [
            ("/chat/completions", Format::Chat, true),
            ("/messages", Format::Messages, true),
            ("/messages/count_tokens", Format::Messages, false),
            ("/responses", Format::Responses, true),
            ("/responses/compact", Format::Responses, false),
            ("/responses/input_tokens", Format::Responses, false),
        ];
        let Some((end, format, generates)) =
            known.into_iter().find(|(end, ..)| path.trim_end_matches('/').ends_with(end))
        else {
            let generates = cloud::model(path)? != cloud::COUNTER;
            return Some(Self { format: Format::Messages, generates, compacts: false, names_model: true });
        };
        Some(Self { format, generates, compacts: end.ends_with("/compact"), names_model: false })
    }

    /// The model that `path` names.
    pub fn model(self, path: &str) -> Option<String> {
        self.names_model.then(|| cloud::model(path))?
    }
}

impl Format {
    pub fn name(self) -> &'static str {
        match self {
            Self::Chat => "chat",
            Self::Messages => "messages",
            Self::Responses => "responses",
        }
    }

    /// `None` for a body that is not a request of this format. `model` is the one that its path names, if any.
    pub fn parse(self, model: Option<String>, body: &Bytes, tools: &Tools) -> Option<Parsed> {
        let outline = Outline::scan(body)?;
        // Bedrock serves other makers' models at the same path, in formats of their own.
        if model.is_some() && outline.root().get("anthropic_version").is_none() {
            return None;
        }
        let mut reader = Reader::new(body, tools, outline.root());
        match self {
            Self::Chat => chat::read(outline.root(), &mut reader),
            Self::Messages => messages::read(outline.root(), &mut reader),
            Self::Responses => responses::read(outline.root(), &mut reader),
        }?;
        // A cloud may refuse a cache breakpoint on an older model, and none documents a request without output.
        let is_on_cloud = model.is_some() || reader.is_for_bedrock();
        if !is_on_cloud {
            reader.find_breakpoint_place(outline.root());
        }
        if let Some(model) = model {
            reader.default_model(model);
        }
        let can_ping = self == Self::Messages && !is_on_cloud && ping::is_possible(outline.root());
        Some(Parsed { can_ping, ..reader.finish(digest::of(outline.root())) })
    }

    /// The kind of a request of this format whose body could not be read.
    pub fn unread_kind(self) -> &'static str {
        match self {
            Self::Chat => "Unreadable bodies (/chat/completions)",
            Self::Messages => "Unreadable bodies (/messages)",
            Self::Responses => "Unreadable bodies (/responses)",
        }
    }

    /// One of trommel's own errors, in the shape that this format's clients understand.
    pub fn error(self, status: u16, message: &str) -> serde_json::Value {
        let kind = match (self, status) {
            (_, 401) => "authentication_error",
            (Self::Messages, 413) => "request_too_large",
            (_, ..500) => "invalid_request_error",
            (Self::Messages, _) => "api_error",
            _ => "server_error",
        };
        match self {
            Self::Messages => json!({"type": "error", "error": {"type": kind, "message": message}}),
            _ => json!({"error": {"message": message, "type": kind, "param": null, "code": null}}),
        }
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
