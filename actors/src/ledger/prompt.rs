//! A request's texts and edits, on their way to the tokenizer.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use foldhash::HashSet;
use quick_cache::sync::Cache;
use trommel_core::calibration::Features;
use trommel_core::decision::Decision;
use trommel_core::history::{Edit, History, Text};
use twox_hash::XxHash3_128;

use super::count_tokens;

/// The texts of some hundreds of long conversations, in about 10 MB.
const MOST_TEXTS: usize = 100_000;

/// The features of the texts that have been counted, by their hashes.
pub struct Counted(Cache<u128, Features>);

impl Default for Counted {
    fn default() -> Self {
        Self(Cache::new(MOST_TEXTS))
    }
}

/// A request's prompt, once the ledger has measured it. It stays empty if the ledger had no room for that.
pub type Measurement = Arc<OnceLock<Measured>>;

#[derive(Debug, Default)]
pub struct Measured {
    /// All of the text that was sent.
    pub sent: Features,
    /// Stands for the parts that were sent and are not text. It is 0 if there are none.
    pub opaque: usize,
    pub changes: Vec<Change>,
    pub results: Unedited,
    pub tools: Unedited,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Unedited {
    pub bytes: i64,
    pub features: Features,
}

/// One decision's edits, in the part of the prompt that is new or in the rest.
#[derive(Debug)]
pub struct Change {
    pub decision: Decision,
    pub is_new: bool,
    /// What they take off the text.
    pub bytes: i64,
    pub original: Features,
    pub replacement: Features,
}

/// Which sum a text belongs to.
#[derive(Clone, Copy)]
enum Sum {
    Sent,
    Results,
    Tools,
    Original(usize),
    Replacement(usize),
}

/// Holds copies of the texts that have not been counted, and nothing else of the request.
pub struct Prompt {
    measured: Measured,
    rest_bytes: usize,
    uncounted: Vec<(Sum, u128, Box<[u8]>)>,
    result: Measurement,
}

impl Prompt {
    pub(super) fn of(body: &Bytes, history: &History, edits: &[Edit], counted: &Counted, result: Measurement) -> Self {
        let edits = edits.iter().filter(|edit| edit.decision != Decision::CacheRepair);
        // What replaces nothing is no text, but the images that a recall gives back.
        let (images, mut edits): (Vec<_>, Vec<_>) = edits.partition(|edit| edit.span.is_empty());
        edits.sort_by_key(|edit| edit.span.start);
        let is_edited = |span: &Range<usize>| {
            edits
                .get(edits.partition_point(|edit| edit.span.end <= span.start))
                .is_some_and(|edit| edit.span.start < span.end)
        };
        let (measured, uncounted) = Default::default();
        let mut prompt = Self { measured, rest_bytes: history.text_bytes, uncounted, result };

        let results = history.results.iter().flat_map(|result| result.parts.iter().map(|part| (part, result.turn)));
        let passages = history.passages.iter().map(|passage| (&passage.text, passage.turn));
        let texts = results.clone().chain(passages.clone());
        let new = HashSet::from_iter(texts.filter(|(_, turn)| history.is_new(*turn)).map(|(text, _)| text.span()));
        let inputs = history.results.iter().filter_map(|result| Some(&result.call.as_ref()?.input));
        let said = passages.map(|(text, _)| text).chain(inputs).map(|text| (Sum::Sent, text));
        let said = said.chain(results.map(|(text, _)| (Sum::Results, text)));
        for (sum, text) in said.chain(history.tool_lists.iter().map(|list: &Text| (Sum::Tools, list))) {
            if !is_edited(&text.span()) {
                prompt.take(sum, text.raw(), counted);
            }
        }

        let mut opaque = history.opaque.clone();
        opaque.sort_by_key(|part| part.start);
        let kept = opaque.iter().filter(|part| !is_edited(part)).map(Range::len);
        prompt.measured.opaque = kept.chain(images.iter().map(|edit| edit.replacement.len())).sum();
        for Edit { span, replacement, decision } in edits.iter().copied() {
            let change = prompt.change(*decision, new.contains(span));
            let mut start = span.start;
            let later = &opaque[opaque.partition_point(|part| part.start < span.start)..];
            for part in later.iter().take_while(|part| part.end <= span.end) {
                prompt.take(Sum::Original(change), &body[start..part.start.max(start)], counted);
                start = part.end.max(start);
            }
            prompt.take(Sum::Original(change), &body[start..span.end], counted);
            prompt.take(Sum::Replacement(change), replacement, counted);
        }
        prompt
    }

    /// The index of the change that such edits belong to.
    fn change(&mut self, decision: Decision, is_new: bool) -> usize {
        let changes = &mut self.measured.changes;
        changes.iter().position(|change| (change.decision, change.is_new) == (decision, is_new)).unwrap_or_else(|| {
            let (bytes, original, replacement) = Default::default();
            changes.push(Change { decision, is_new, bytes, original, replacement });
            changes.len() - 1
        })
    }

    fn take(&mut self, sum: Sum, raw: &[u8], counted: &Counted) {
        match sum {
            Sum::Original(change) => self.measured.changes[change].bytes += raw.len() as i64,
            Sum::Replacement(change) => self.measured.changes[change].bytes -= raw.len() as i64,
            Sum::Results => self.measured.results.bytes += raw.len() as i64,
            Sum::Tools => self.measured.tools.bytes += raw.len() as i64,
            Sum::Sent => {}
        }
        if !matches!(sum, Sum::Replacement(_)) {
            self.rest_bytes = self.rest_bytes.saturating_sub(raw.len());
        }
        let hash = XxHash3_128::oneshot(raw);
        match counted.0.get(&hash) {
            Some(features) => self.add(sum, features),
            None => self.uncounted.push((sum, hash, raw.into())),
        }
    }

    fn add(&mut self, sum: Sum, features: Features) {
        let total = match sum {
            Sum::Sent => &mut self.measured.sent,
            Sum::Results => &mut self.measured.results.features,
            Sum::Tools => &mut self.measured.tools.features,
            Sum::Original(change) => &mut self.measured.changes[change].original,
            Sum::Replacement(change) => &mut self.measured.changes[change].replacement,
        };
        *total = *total + features;
    }

    pub(super) fn kib(&self) -> usize {
        1 + self.uncounted.iter().map(|(.., raw)| 64 + raw.len()).sum::<usize>() / 1024
    }

    /// Runs the tokenizer on what is still uncounted.
    pub(super) fn measure(mut self, counted: &Counted) {
        for (sum, hash, raw) in std::mem::take(&mut self.uncounted) {
            let features = counted.0.get(&hash).unwrap_or_else(|| {
                let text = serde_json::from_slice(&raw).unwrap_or_else(|_| String::from_utf8_lossy(&raw).into_owned());
                Features::of_text(&text, count_tokens(&text))
            });
            counted.0.insert(hash, features);
            self.add(sum, features);
        }
        let Measured { sent, results, tools, .. } = self.measured;
        let unedited = sent + results.features + tools.features + Features::of_frame(self.rest_bytes, tools.features);
        self.measured.sent = self.measured.changes.iter().fold(unedited, |sent, change| sent + change.replacement);
        self.result.set(self.measured).ok();
    }
}

#[cfg(test)]
mod tests {
    use trommel_core::calibration::Calibration;

    use super::*;

    #[test]
    fn an_image_within_an_edit_is_not_counted_as_text_and_no_text_is_copied_twice() {
        let body = Bytes::from(format!(r#"["one two three",{{"data":"{}"}}]"#, "QUJD".repeat(50_000)));
        let history = History { opaque: std::iter::once(17..body.len() - 1).collect(), ..History::default() };
        let edits = [Edit { span: 0..body.len(), replacement: "[]".into(), decision: Decision::Forgetting }];
        let (counted, result) = (Counted::default(), Measurement::default());
        Prompt::of(&body, &history, &edits, &counted, result.clone()).measure(&counted);
        let Measured { opaque, changes, .. } = result.get().unwrap();
        assert_eq!(*opaque, 0);
        assert!((3.0..10.0).contains(&Calibration::default().tokens(changes[0].original)));
        assert!(Prompt::of(&body, &history, &edits, &counted, result).uncounted.is_empty());
    }
}
