//! Codex's logs.

use serde::Deserialize;
use serde_json::Value;
use trommel_core::billing::{Counts, Tokens, Usage};

use crate::logs::{Log, LogFormat, Reader, hash};
use crate::wire::Format;

pub const FORMAT: LogFormat = LogFormat {
    folders: |home| ["sessions", "archived_sessions"].map(|name| super::folder(home).join(name)).into(),
    recognises: |row| row["payload"].is_object(),
    reader: || Box::<CodexLog>::default(),
};

#[derive(Deserialize)]
struct Row<'a, P> {
    r#type: &'a str,
    timestamp: Option<&'a str>,
    payload: P,
}

/// The fields that matter. All others are passed over without being copied.
#[derive(Deserialize)]
struct Payload {
    id: Option<String>,
    forked_from_id: Option<String>,
    turn_id: Option<String>,
    cwd: Option<String>,
    model: Option<String>,
    info: Option<TokenCount>,
}

#[derive(Deserialize)]
struct TokenCount {
    total_token_usage: Option<LoggedUsage<u64>>,
    last_token_usage: Option<LoggedUsage<u32>>,
}

/// The input includes the cached and written tokens, and the output includes the reasoning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct LoggedUsage<N> {
    input_tokens: N,
    cached_input_tokens: Option<N>,
    cache_write_input_tokens: Option<N>,
    output_tokens: N,
}

#[derive(Default)]
struct CodexLog {
    /// What a forked log has in common with its source: the turn's id or, in older logs, the source's id.
    scope: Option<String>,
    total: Option<LoggedUsage<u64>>,
}

impl Reader for CodexLog {
    fn read(&mut self, text: &[u8], log: &mut Log) -> serde_json::Result<()> {
        let Row::<Payload> { r#type: kind, timestamp, payload } = serde_json::from_slice(text)?;
        log.row(timestamp, "");
        match kind {
            "session_meta" => {
                if !log.conversation().records.is_empty() {
                    log.end();
                    self.total = None;
                }
                // A fork's own row is followed by a copy of its source's.
                if let Some(id) = payload.id.as_ref().filter(|_| payload.id != self.scope) {
                    log.set_id(id);
                }
                self.scope = payload.forked_from_id.or(payload.id);
                log.set_project(payload.cwd.as_deref());
            }
            "turn_context" => {
                log.set_model(payload.model.as_deref());
                log.set_project(payload.cwd.as_deref());
                self.scope = payload.turn_id.or(self.scope.take());
            }
            "compacted" => log.compacted(),
            "response_item" if log.keeps_text => say(log, serde_json::from_slice::<Row<Value>>(text)?.payload),
            "event_msg" => {
                // Codex logs its counts again whenever it hears of its rate limits.
                if let Some(TokenCount { total_token_usage: total, last_token_usage: Some(last) }) = payload.info
                    && (total.is_none() || total != std::mem::replace(&mut self.total, total))
                {
                    let id = self.scope.as_ref().zip(total).map(|place| hash(&format!("{place:?} {last:?}")));
                    log.bill(id, last.read());
                }
            }
            _ => {}
        }
        Ok(())
    }
}

fn say(log: &mut Log, mut item: Value) {
    item.as_object_mut().into_iter().for_each(|members| members.retain(|name, _| !name.starts_with("internal_")));
    let kind = item["type"].as_str().unwrap_or_default();
    let is_models = item["role"] == "assistant" || kind == "reasoning" || kind.ends_with("_call");
    log.say(Format::Responses, item, is_models);
}

impl LoggedUsage<u32> {
    fn read(self) -> Usage {
        let [cached, written] =
            [self.cached_input_tokens, self.cache_write_input_tokens].map(|it| it.unwrap_or(0).into());
        let (new, output) = (Tokens::from(self.input_tokens).less(cached + written), self.output_tokens.into());
        let counts = Counts { new, written, cached, output, ..Counts::default() };
        Usage { counts, tells_reads: self.cached_input_tokens.is_some(), ..Usage::default() }
    }
}
