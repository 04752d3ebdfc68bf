//! Codex's logs.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;
use trommel_core::billing::{Counts, Purpose, ReplyId, Tier, Tokens, Usage};

use crate::logs::{Log, LogFormat, Origin, Reader, hash};
use crate::quota_readings;
use crate::wire::Format;

pub const FORMAT: LogFormat = LogFormat {
    folders: |home| ["sessions", "archived_sessions"].map(|name| super::folder(home).join(name)).into(),
    recognises: |row| row["payload"].is_object(),
    reader: || Box::<CodexLog>::default(),
    database: None,
};

#[derive(Deserialize)]
struct Row<'a, P> {
    r#type: &'a str,
    timestamp: Option<&'a str>,
    payload: P,
}

/// The fields that matter. All others are passed over without being copied.
#[derive(Deserialize)]
struct Payload<'a> {
    r#type: Option<&'a str>,
    role: Option<&'a str>,
    id: Option<String>,
    /// What its requests name, which for a subagent is its parent's id.
    session_id: Option<String>,
    parent_thread_id: Option<IgnoredAny>,
    history_base: Option<IgnoredAny>,
    forked_from_id: Option<String>,
    turn_id: Option<String>,
    thread_name: Option<String>,
    cwd: Option<String>,
    model: Option<String>,
    info: Option<TokenCount>,
    response_id: Option<String>,
    usage: Option<&'a RawValue>,
    service_tier: Option<&'a str>,
    thread_settings: Option<Settings<'a>>,
    rate_limits: Option<Value>,
}

#[derive(Deserialize)]
struct Settings<'a> {
    service_tier: Option<&'a str>,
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
    tier: Tier,
    /// Whether this turn has a row for each request, which its `token_count` events only repeat.
    has_records: bool,
    /// Whether the counts so far are those of the log that this one goes on from.
    is_inherited: bool,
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
                    let is_subagent = payload.parent_thread_id.is_some();
                    log.set_id(payload.session_id.as_ref().filter(|_| is_subagent).unwrap_or(id));
                    log.conversation().is_subagent = is_subagent;
                    self.is_inherited = payload.history_base.is_some();
                }
                self.scope = payload.forked_from_id.or(payload.id);
                log.set_project(payload.cwd.as_deref());
            }
            "turn_context" => {
                log.set_model(payload.model.as_deref());
                log.set_project(payload.cwd.as_deref());
                self.scope = payload.turn_id.or(self.scope.take());
                self.has_records = false;
            }
            "token_usage_record" => {
                let Some(usage) = payload.usage else { return Ok(()) };
                let logged: LoggedUsage<u32> = serde_json::from_str(usage.get())?;
                let (reply, tier) = (payload.response_id.as_deref(), payload.service_tier.and_then(Tier::named));
                let id = reply.map(|reply| hash(&format!("{reply} {:?} {logged:?}", payload.turn_id)));
                log.set_model(payload.model.as_deref());
                log.bill(id, Usage { reply: reply.and_then(ReplyId::of), ..logged.read(tier.unwrap_or(self.tier)) });
                self.has_records = true;
            }
            "compacted" => {
                if let Some(summary) = log.conversation().records.last_mut().filter(|_| self.has_records) {
                    summary.purpose = Purpose::Side;
                }
                log.compacted();
            }
            "response_item" => {
                let kind = payload.r#type.unwrap_or_default();
                let is_models = payload.role == Some("assistant") || kind == "reasoning" || kind.ends_with("_call");
                self.is_inherited &= !is_models;
                if payload.role == Some("user") {
                    log.asked(|| serde_json::from_slice::<Row<Value>>(text).ok()?.payload.get("content").cloned());
                }
                if log.keeps_text {
                    say(log, serde_json::from_slice::<Row<Value>>(text)?.payload, is_models);
                }
            }
            "event_msg" => {
                log.set_title(Origin::Agent, payload.thread_name.as_deref());
                if let Some(settings) = payload.thread_settings {
                    self.tier = settings.service_tier.and_then(Tier::named).unwrap_or_default();
                }
                if let Some(limits) = &payload.rate_limits {
                    quota_readings::add_logged(limits, log.at, &mut log.conversation().quota);
                }
                // Codex logs its counts again whenever it hears of its rate limits.
                if let Some(TokenCount { total_token_usage: total, last_token_usage: Some(last) }) = payload.info
                    && (total.is_none() || total != std::mem::replace(&mut self.total, total))
                {
                    let id = self.scope.as_ref().zip(total).map(|place| hash(&format!("{place:?} {last:?}")));
                    self.count(log, id, last.read(self.tier));
                }
            }
            _ => {}
        }
        Ok(())
    }
}

impl CodexLog {
    fn count(&self, log: &mut Log, id: Option<u64>, usage: Usage) {
        if self.has_records {
            // A fork may have a copy of only this row.
            let same = log.conversation().records.last_mut().filter(|last| last.usage.counts == usage.counts);
            same.zip(id).into_iter().for_each(|(record, id)| record.id = id);
        } else if !self.is_inherited {
            log.bill(id, usage);
        }
    }
}

fn say(log: &mut Log, mut item: Value, is_models: bool) {
    item.as_object_mut().into_iter().for_each(|members| members.retain(|name, _| !name.starts_with("internal_")));
    log.say(Format::Responses, item, is_models);
}

impl LoggedUsage<u32> {
    fn read(self, tier: Tier) -> Usage {
        let [cached, written] =
            [self.cached_input_tokens, self.cache_write_input_tokens].map(|it| it.unwrap_or(0).into());
        let (new, output) = (Tokens::from(self.input_tokens).less(cached + written), self.output_tokens.into());
        let counts = Counts { new, written, cached, output, ..Counts::default() };
        Usage { counts, tier, tells_reads: self.cached_input_tokens.is_some(), ..Usage::default() }
    }
}
