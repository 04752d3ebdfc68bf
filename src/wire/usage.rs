//! Reads along in a response, for what the provider says about usage and about dropped reasoning.

use std::io;

use memchr::memmem;
use trommel_core::billing::{Dollars, ReplyId, Tier, Tokens, Usage};
use trommel_core::conversation::{Failure, FirstReply, Reply, Unreported};
use trommel_core::json::{Outline, Value};

use super::Format;

/// The event that ends a Responses stream repeats the whole response. A larger one is passed over.
const MAX_EVENT_BYTES: usize = 8 << 20;
/// No request costs this much, and one absurd figure would spoil every total.
const MOST_DOLLARS: f64 = 10_000.0;

/// Gateways give a status as the code, and vendors a word as the code or the type.
fn failure(error: Value<'_>) -> Failure {
    let status = error.get("code").and_then(|code| str::from_utf8(code.raw()).ok()?.trim_matches('"').parse().ok());
    let is_invalid = ["type", "code"].iter().any(|key| error.tag(key).starts_with(b"invalid_"));
    status.map_or(if is_invalid { Failure::Invalid } else { Failure::Other }, Failure::of_status)
}

/// Takes a response's decoded bytes, split anywhere.
pub struct ReplyReader {
    format: Format,
    is_stream: bool,
    is_first: bool,
    has_begun: bool,
    pending: Vec<u8>,
    reply: Reply,
}

impl ReplyReader {
    pub fn new(format: Format, is_stream: bool, is_first: bool) -> Self {
        Self { format, is_stream, is_first, has_begun: false, pending: Vec::new(), reply: Reply::default() }
    }

    pub fn finish(&mut self) -> Reply {
        self.read_pending();
        std::mem::take(&mut self.reply)
    }

    fn read_pending(&mut self) {
        let event = std::mem::take(&mut self.pending);
        let has = |words: &str| memmem::find(&event, words.as_bytes()).is_some();
        let line = event.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&event).trim_ascii_start();
        // A captive portal or a gateway's front page answers with HTML.
        if !self.has_begun && line.starts_with(b"<") {
            self.reply.failure = Some(Failure::Other);
        }
        self.has_begun |= !line.is_empty();
        if !self.is_first && !has("\"delta\"") && !has("\"usage\"") && !has("\"error\"") {
            return;
        }
        let Some(outline) = Outline::scan(event.strip_prefix(b"data:").unwrap_or(&event)) else { return };
        let root = outline.root();
        let body = self.format.envelope.and_then(|key| root.get(key)).unwrap_or(root);
        if self.is_first {
            (self.format.listen)(root, &mut self.reply.said);
        }
        let error = root.get("error").or(body.get("error")).or((root.tag("type") == b"error").then_some(root));
        self.reply.failure = self.reply.failure.or(error.map(failure));
        let deltas = root.list("choices").chain([root]).filter_map(|holder| holder.get("delta"));
        deltas.for_each(|delta| note_written(delta, &mut self.reply.unreported));
        if let Some(usage) = body.get("usage") {
            let counts = (self.format.usage)(usage, self.reply.usage.take().unwrap_or_default());
            let named = tier(body, usage);
            self.reply.names_tier |= named.is_some();
            let tier = named.unwrap_or(counts.tier);
            let reply = body.get("id").and_then(|id| ReplyId::of(&id.decode::<String>()?)).or(counts.reply);
            // Some gateways put a usage of zeros into every event.
            if counts.counts.output > Tokens::ZERO {
                self.reply.unreported = Unreported::default();
            }
            self.reply.usage = Some(Usage { tier, reply, cost: cost(usage).or(counts.cost), ..counts });
        }
        self.reply.ending = (self.format.ending)(root, body).or(self.reply.ending);
        // Gateways pass these on in any format.
        let is_dropped = |change: Value<'_>| change.tag("reason").starts_with(b"prefix_");
        self.reply.lost_reasoning |= body.list("input_transformations").any(is_dropped)
            || (root.get("error").is_some() && has("The block is bound to a different conversation"));
    }
}

impl io::Write for ReplyReader {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let line_end = memchr::memchr(b'\n', bytes).filter(|_| self.is_stream);
        let taken = line_end.map_or(bytes.len(), |end| end + 1);
        if self.pending.len() < MAX_EVENT_BYTES {
            self.pending.extend_from_slice(&bytes[..taken]);
        }
        if line_end.is_some() {
            self.read_pending();
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Notes the text, the reasoning and the arguments in a stream's `delta`.
fn note_written(delta: Value<'_>, written: &mut Unreported) {
    const KEYS: [&str; 6] = ["content", "text", "thinking", "reasoning_content", "reasoning", "partial_json"];
    let arguments = delta.list("tool_calls").filter_map(|call| call.get("function")?.get("arguments"));
    let texts = KEYS.iter().filter_map(|key| delta.get(key)).chain(arguments).chain([delta]);
    texts.filter(|text| text.is_string()).filter_map(Value::decode::<String>).for_each(|text| written.add(&text));
}

/// Notes a call's id and a piece of text.
pub fn note(said: &mut FirstReply, call: Option<Value<'_>>, text: Option<Value<'_>>) {
    said.call(call.and_then(Value::decode).unwrap_or_default());
    said.say(&text.and_then(Value::decode::<String>).unwrap_or_default());
}

pub fn count(holder: Option<Value<'_>>, key: &str) -> Option<Tokens> {
    holder?.get(key)?.decode::<u32>().map(Tokens::from)
}

/// Anthropic names the speed and the tier in the usage, and OpenAI names the tier beside it.
fn tier(body: Value<'_>, usage: Value<'_>) -> Option<Tier> {
    let names = [usage.get("speed"), usage.get("service_tier"), body.get("service_tier")];
    let tiers = names.into_iter().filter_map(|name| name?.decode::<String>()).map(|name| Tier::named(&name));
    tiers.reduce(Option::or).map(Option::unwrap_or_default)
}

/// What OpenRouter charged. With the user's own key that is only its fee, and the provider bills the rest.
fn cost(usage: Value<'_>) -> Option<Dollars> {
    let dollars = |value: Option<Value<'_>>| value?.decode::<f64>().filter(|cost| (0.0..MOST_DOLLARS).contains(cost));
    let has_own_key = usage.get("is_byok").is_some_and(|flag| flag.raw() == b"true");
    let upstream = if has_own_key { dollars(usage.get("cost_details")?.get("upstream_inference_cost"))? } else { 0.0 };
    Some(Dollars(dollars(usage.get("cost"))? + upstream))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use trommel_core::billing::Counts;

    use super::*;

    const STREAMS: [(Format, &str); 3] = [
        (
            Format::Chat,
            ": keep-alive\n\ndata: {\"choices\":[{\"delta\":{\"content\":\"你好\"}}],\"usage\":null}\n\n\
             data: {\"usage\":{\"prompt_tokens\":100,\"completion_tokens\":5,\"prompt_cache_hit_tokens\":80,\
             \"prompt_tokens_details\":{\"cached_tokens\":80,\"cache_write_tokens\":15}}}\r\n\r\ndata: [DONE]\n\n",
        ),
        (
            Format::Messages,
            "event: message_start\ndata: {\"message\":{\"usage\":{\"input_tokens\":5,\"cache_read_input_tokens\":80,\
             \"cache_creation_input_tokens\":15,\"output_tokens\":1}}}\n\n\
             event: message_delta\ndata: {\"usage\":{\"input_tokens\":null,\"output_tokens\":5}}\n\n",
        ),
        (
            Format::Responses,
            "event: response.completed\ndata: {\"response\":{\"usage\":{\"input_tokens\":100,\"output_tokens\":5,\
             \"input_tokens_details\":{\"cached_tokens\":80,\"cache_write_tokens\":15}}}}",
        ),
    ];

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn usage_is_found_however_a_stream_is_split(stream in 0..STREAMS.len(), size in 1..300usize, noise: Vec<u8>) {
            let (format, text) = STREAMS[stream];
            let mut reader = ReplyReader::new(format, true, true);
            for chunk in [&noise, b"\n".as_slice(), text.as_bytes()].concat().chunks(size) {
                reader.write_all(chunk).unwrap();
            }
            let [cached, written, new, output] = [80, 15, 5, 5].map(Tokens);
            let counts = Counts { cached, written, new, output, ..Counts::default() };
            prop_assert_eq!(reader.finish().usage, Some(Usage { counts, tells_reads: true, ..Usage::default() }));
        }
    }
}
