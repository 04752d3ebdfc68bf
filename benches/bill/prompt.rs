//! A request as the provider's cache sees it: blocks, in the order tools, system, messages.

use anyhow::{Context, ensure};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::provider::BYTES_PER_TOKEN;
use crate::seal::{MISMATCH, Past, Seal};

#[derive(Clone)]
pub struct Block {
    /// In a prompt, these three count everything up to the block's end.
    pub hash: u64,
    pub tokens: f64,
    /// A run of calls is one position, and so is a run of results.
    pub position: usize,
    pub is_prefix: bool,
    /// If it is a breakpoint, whether it asks for the long lifetime.
    pub breakpoint: Option<bool>,
    seal: Option<Seal>,
}

pub struct Prompt {
    pub blocks: Vec<Block>,
    /// What the reply's reasoning is bound to.
    pub past: Past,
    /// The request's other fields.
    pub settings: Value,
}

/// Remembers the previous request's parts: the tools, the system text and each message. Most come again, and are then
/// only compared.
#[derive(Default)]
pub struct Reader(Vec<(String, Vec<Block>)>);

impl Reader {
    /// Takes compact JSON, with the parts in the cache's order, and checks every signature.
    pub fn read(&mut self, body: &str) -> anyhow::Result<Prompt> {
        let (mut rest, mut settings, mut count) = (body, json!({}), 0);
        while skip(&mut rest, ['{', ',']) {
            let key: String = serde_json::from_str(take_value(&mut rest)?)?;
            ensure!(skip(&mut rest, [':']), "a colon is missing");
            match key.as_str() {
                "tools" | "system" => self.take_part(&mut rest, &mut count)?,
                "messages" => {
                    while skip(&mut rest, ['[', ',']) {
                        self.take_part(&mut rest, &mut count)?;
                    }
                    ensure!(skip(&mut rest, [']']), "the messages do not end");
                }
                _ => settings[key] = serde_json::from_str(take_value(&mut rest)?)?,
            }
        }
        ensure!(rest == "}", "the body is not compact JSON");

        let (mut prompt, mut past) = (Vec::<Block>::new(), Past::default());
        for block in self.0[..count].iter().flat_map(|(_, blocks)| blocks) {
            match block.seal {
                Some(seal) => {
                    ensure!(seal.holds_after(past), MISMATCH);
                    past.reasoning = block.hash;
                }
                None => past.words = chain(past.words, block.hash),
            }
            let (hash, tokens, position) = prompt.last().map_or((0, 0.0, 0), |it| (it.hash, it.tokens, it.position));
            prompt.push(Block {
                hash: chain(hash, block.hash),
                tokens: tokens + block.tokens,
                position: position + block.position,
                ..*block
            });
        }
        if let Some((marker, last)) = settings.get("cache_control").zip(prompt.last_mut()) {
            last.breakpoint = Some(marker["ttl"] == "1h");
        }
        Ok(Prompt { blocks: prompt, past, settings })
    }

    fn take_part(&mut self, rest: &mut &str, count: &mut usize) -> anyhow::Result<()> {
        match self.0.get(*count).and_then(|(known, _)| rest.strip_prefix(known.as_str())) {
            Some(after) => *rest = after,
            None => {
                let part = take_value(rest)?;
                self.0.truncate(*count);
                self.0.push((part.to_owned(), read(part)));
            }
        }
        *count += 1;
        Ok(())
    }
}

fn chain(before: u64, hash: u64) -> u64 {
    (before.rotate_left(5) ^ hash).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn skip<const N: usize>(rest: &mut &str, signs: [char; N]) -> bool {
    rest.strip_prefix(signs).map(|after| *rest = after).is_some()
}

fn take_value<'a>(rest: &mut &'a str) -> anyhow::Result<&'a str> {
    let mut values = serde_json::Deserializer::from_str(rest).into_iter::<IgnoredAny>();
    values.next().context("a value is missing")??;
    let (value, after) = rest.split_at(values.byte_offset());
    *rest = after;
    Ok(value)
}

/// The tools, the system text or one message.
fn read(part: &str) -> Vec<Block> {
    let mut part: Value = serde_json::from_str(part).expect("it was parsed before");
    let is_prefix = !part.is_object();
    let blocks = match if is_prefix { part } else { part["content"].take() } {
        Value::Array(blocks) => blocks,
        text => vec![json!({"type": "text", "text": text})],
    };
    let mut previous = Value::Null;
    let read = |mut block: Value| {
        let marker = block.as_object_mut().and_then(|fields| fields.shift_remove("cache_control"));
        let open = || block["signature"].as_str().and_then(Seal::open).unwrap_or_default();
        let seal = (block["type"] == "thinking").then(open);
        let goes_on = previous == block["type"] && (previous == "tool_use" || previous == "tool_result");
        previous = block["type"].clone();
        let text = block.to_string();
        Block {
            hash: u64::from_le_bytes(*blake3::hash(text.as_bytes()).as_bytes().first_chunk().expect("32 bytes")),
            tokens: seal.map_or(text.len() as f64 / BYTES_PER_TOKEN, |seal| seal.tokens as f64),
            position: usize::from(!goes_on),
            is_prefix,
            breakpoint: marker.map(|marker| marker["ttl"] == "1h"),
            seal,
        }
    };
    blocks.into_iter().filter(|block| block["defer_loading"] != true).map(read).collect()
}
