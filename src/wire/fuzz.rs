//! Seeded mutation fuzzing. `PROPTEST_CASES` makes a run longer, and `PROPTEST_RNG_SEED` makes it another.

use std::io::Write;
use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde::de::IgnoredAny;
use trommel_core::decision::Decision;
use trommel_core::history::{Text, encode};
use trommel_core::json::Value;

use super::*;

/// One for each format, in the order of the registry.
const REQUESTS: [&str; FORMATS.len()] = [
    r#"{"model":"m","tools":[{"type":"function","function":{"name":"bash"}}],"messages":[
        {"role":"system","content":"Be brief."},{"role":"user","content":[{"type":"text","text":"é\n"}]},
        {"role":"assistant","content":"ls","reasoning_details":[{"signature":"s"}],
         "tool_calls":[{"id":"a","function":{"name":"bash","arguments":"{\"command\":\"ls\"}"}}]},
        {"role":"tool","tool_call_id":"a","content":"one\\\"two"},{"role":"assistant","content":"ls"},
        {"role":"user","content":"<returncode>0</returncode>\n<output>\nx</output>"}]}"#,
    r#"{"model":"m","system":[{"type":"text","text":"s","cache_control":{"ttl":"1h"}}],"messages":[
        {"role":"user","content":"Go."},{"role":"assistant","content":[{"type":"thinking","signature":"s"},
         {"type":"tool_use","id":"a","name":"bash","input":{"command":"ls"}}]},
        {"role":"user","content":[{"type":"tool_result","tool_use_id":"a","is_error":true,"content":[
         {"type":"text","text":"😀"},{"type":"image","source":{"data":"AA"}}]},{"type":"text","text":"On."}]}]}"#,
    r#"{"model":"m","instructions":"s","tools":[{"name":"n","tools":[{"name":"f"}]}],"input":[
        {"role":"user","content":[{"type":"input_text","text":"Go."}]},{"type":"reasoning","encrypted_content":"s"},
        {"type":"function_call","call_id":"a","namespace":"n","name":"f","arguments":"{}"},
        {"type":"function_call_output","call_id":"a","output":"one\r\ntwo"},
        {"type":"shell_call","call_id":"b","action":{"commands":["ls"]}},
        {"type":"shell_call_output","call_id":"b","output":[{"stderr":"e","stdout":"o"}]}]}"#,
];

const EVENTS: [&str; 5] = [
    r#"{"choices":[],"usage":{"prompt_tokens":9,"prompt_tokens_details":{"cached_tokens":4},"completion_tokens":2}}"#,
    r#"{"message":{"usage":{"input_tokens":1,"cache_read_input_tokens":4,"cache_creation_input_tokens":3}}}"#,
    r#"{"response":{"usage":{"input_tokens":9,"input_tokens_details":{"cache_write_tokens":4},"output_tokens":2}}}"#,
    r#"{"usage":{"output_tokens":2},"input_transformations":[{"reason":"prefix_changed"}]}"#,
    r#"{"error":{"message":"The block is bound to a different conversation"}}"#,
];

const ODD_VALUES: [&str; 12] = [
    "null",
    "true",
    "-1",
    "4294967295",
    "1e999",
    "[]",
    "{}",
    r#""""#,
    r#""\ud800""#,
    r#""\\""#,
    r#""tool""#,
    r#"[[[[[[[[[["deep"]]]]]]]]]]"#,
];

static TOOLS: LazyLock<Tools> = LazyLock::new(|| toml::from_str(include_str!("../../config/tools.toml")).unwrap());

/// The first three keep a text valid JSON, and so reach past the scanner.
#[derive(Clone, Debug)]
enum Mutation {
    Replace(Index, &'static str),
    Graft(Index, Index),
    Rename(Index, Index),
    Insert(Index, u8),
    Delete(Index, usize),
}

impl Mutation {
    fn apply(&self, text: &[u8]) -> Option<Vec<u8>> {
        let outline = Outline::scan(text);
        let (mut values, mut keys) = (Vec::<Value<'_>>::from_iter(outline.iter().map(Outline::root)), Vec::new());
        let mut next = 0;
        while let Some(&value) = values.get(next) {
            keys.extend(value.members().map(|(key, _)| key).filter(|key| !key.is_empty()));
            values.extend(value.items().chain(value.members().map(|(_, member)| member)));
            next += 1;
        }
        let place = |at: &Index| at.index(text.len() + 1);
        let (span, new) = match self {
            Self::Replace(at, odd) => (pick(at, &values)?.span(), odd.as_bytes()),
            Self::Graft(at, from) => (pick(at, &values)?.span(), pick(from, &values)?.raw()),
            Self::Rename(at, from) => {
                let key = pick(at, &keys)?;
                let start = key.as_ptr().addr() - text.as_ptr().addr();
                (start..start + key.len(), pick(from, &keys)?)
            }
            Self::Insert(at, byte) => (place(at)..place(at), std::slice::from_ref(byte)),
            Self::Delete(at, length) => (place(at)..text.len().min(place(at) + length), &[][..]),
        };
        Some([&text[..span.start], new, &text[span.end..]].concat())
    }
}

fn pick<T: Copy>(at: &Index, all: &[T]) -> Option<T> {
    (!all.is_empty()).then(|| *at.get(all))
}

fn mutated(seeds: &'static [&'static str]) -> impl Strategy<Value = Vec<u8>> {
    let at = any::<Index>;
    let mutation = prop_oneof![
        3 => (at(), select(&ODD_VALUES[..])).prop_map(|(at, odd)| Mutation::Replace(at, odd)),
        4 => (at(), at()).prop_map(|(at, from)| Mutation::Graft(at, from)),
        2 => (at(), at()).prop_map(|(at, from)| Mutation::Rename(at, from)),
        1 => (at(), select(&b"\"\\{}[],:\n\0\xff"[..])).prop_map(|(at, byte)| Mutation::Insert(at, byte)),
        1 => (at(), 1..40usize).prop_map(|(at, length)| Mutation::Delete(at, length)),
    ];
    (select(seeds), prop::collection::vec(mutation, 0..6)).prop_map(|(seed, mutations)| {
        mutations.iter().fold(seed.as_bytes().to_vec(), |text, mutation| mutation.apply(&text).unwrap_or(text))
    })
}

/// Every text that a decision may replace.
fn editable(history: &History) -> Vec<&Text> {
    let parts = history.results.iter().flat_map(|result| &result.parts);
    parts.chain(history.passages.iter().map(|passage| &passage.text)).collect()
}

fn is_json(text: &[u8]) -> bool {
    serde_json::from_slice::<IgnoredAny>(text).is_ok()
}

#[test]
fn the_seeds_hold_results() {
    for (format, seed) in FORMATS.iter().zip(REQUESTS) {
        assert!(!format.parse(None, &seed.into(), &TOOLS).unwrap().history.results.is_empty());
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: RngSeed::Fixed(8750),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_request_splices_cleanly(body in mutated(&REQUESTS), new in r#"[a"\\\n\x00é😀]{0,6}"#) {
        let body = Bytes::from(body);
        prop_assert!(!is_json(&body) || Outline::scan(&body).is_some());
        for &format in FORMATS {
            let Some(Parsed { history, .. }) = format.parse(None, &body, &TOOLS) else { continue };
            history.task();
            let mut texts = editable(&history);
            let spliced = |replacement: &dyn Fn(&Text) -> Bytes| {
                let edits = texts.iter().map(|text| Edit { span: text.span(), replacement: replacement(text), decision: Decision::Tools });
                Bytes::from(splice(&body, edits.collect()).concat())
            };
            prop_assert_eq!(&spliced(&|text| Bytes::copy_from_slice(text.raw())), &body);

            let edited = spliced(&|_| encode(&new));
            prop_assert!(!is_json(&body) || is_json(&edited));
            let again = format.parse(None, &edited, &TOOLS).unwrap().history;
            prop_assert_eq!((again.turns, editable(&again).len()), (history.turns, texts.len()));
            prop_assert!(editable(&again).iter().all(|text| text.decode().as_ref() == Some(&new)));

            texts.sort_by_key(|text| text.span().start);
            prop_assert!(texts.iter().all(|text| body.get(text.span()) == Some(text.raw())));
            prop_assert!(texts.is_sorted_by(|a, b| a.span().end <= b.span().start));
        }
    }

    #[test]
    fn any_reply_reads_the_same_however_it_is_split(
        events in prop::collection::vec(mutated(&EVENTS), 1..4),
        end in select(&["\n\n", "\r\n\r\n", ""][..]),
        size in 1..60usize,
    ) {
        let stream: Vec<u8> = events.iter().flat_map(|event| [b"data: ", &event[..], end.as_bytes()].concat()).collect();
        for &format in FORMATS {
            for (bytes, is_stream) in [(&stream, true), (&events[0], false)] {
                let read = |size| {
                    let mut reader = ReplyReader::new(format, is_stream, true);
                    bytes.chunks(size).for_each(|chunk| reader.write_all(chunk).unwrap());
                    reader.finish()
                };
                prop_assert_eq!(read(size), read(usize::MAX));
            }
        }
    }
}
