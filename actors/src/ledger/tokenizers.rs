//! Each model's tokenizer, as far as its counts have shown it, and what a request's edits come to by that.

use quick_cache::unsync::Cache;
use trommel_core::billing::{Tokens, Usage};
use trommel_core::calibration::{Calibration, Features};
use trommel_core::history::Key;
use trommel_core::planning::Effect;
use trommel_core::saving::{CountedEdits, Edited};
use trommel_io::store::{Booking, Store};

use super::Proxied;
use super::prompt::Measured;

const MOST_MODELS: usize = 500;
const MOST_CONVERSATIONS: usize = 20_000;

pub struct Tokenizers {
    by_model: Cache<Key, Calibration>,
    /// By model and conversation.
    latest: Cache<Key, Latest>,
}

/// A prompt, and the provider's count for it.
#[derive(Clone, Copy)]
struct Latest {
    sent: Features,
    opaque: usize,
    input: Tokens,
}

impl Tokenizers {
    /// It blocks on the store.
    pub fn stored(store: &Store) -> Vec<(Key, Calibration)> {
        store.calibrations(MOST_MODELS).unwrap_or_default()
    }

    pub fn new(known: Vec<(Key, Calibration)>) -> Self {
        let latest = Cache::new(MOST_CONVERSATIONS);
        let mut by_model = Cache::new(MOST_MODELS);
        known.into_iter().for_each(|(model, calibration)| by_model.insert(model, calibration));
        Self { by_model, latest }
    }

    /// Learns from a request, and counts its edits. There are none if its prompt was not measured.
    pub fn count(&mut self, proxied: &Proxied, booking: &mut Booking) -> CountedEdits {
        let measured = proxied.facts.prompt.get().filter(|_| !proxied.facts.is_ping);
        let Some((measured, effect)) = measured.zip(proxied.effect.as_ref()) else { return CountedEdits::default() };
        let model = Key::of([&effect.host, &effect.model_name]);
        let mut calibration = self.by_model.get(&model).cloned().unwrap_or_default();
        if let Some((text, tokens)) =
            proxied.usage.as_ref().and_then(|usage| self.sample(model, effect, measured, usage))
        {
            calibration.learn(text, tokens.0 as f64);
            self.by_model.insert(model, calibration.clone());
            booking.calibrations.insert(model.into(), calibration.clone());
        }
        let edited = measured.changes.iter().map(|change| Edited {
            decision: change.decision,
            is_new: change.is_new,
            bytes: change.bytes,
            tokens: calibration.tokens(change.original) - calibration.tokens(change.replacement),
        });
        let [results, tools] = [measured.results, measured.tools].map(|it| (it.bytes, calibration.tokens(it.features)));
        CountedEdits { edited: edited.collect(), results, tools }
    }

    /// Some text, and the provider's count for that alone: what a prompt adds to the one before, if the two have the
    /// same images and sealed reasoning, or else a whole prompt that has none.
    fn sample(
        &mut self,
        model: Key,
        effect: &Effect,
        measured: &Measured,
        usage: &Usage,
    ) -> Option<(Features, Tokens)> {
        let (&Measured { sent, opaque, .. }, input) = (measured, usage.counts.input());
        if input == Tokens::ZERO || !usage.passes.is_empty() {
            return None;
        }
        let conversation = model.then(Key::of([&effect.conversation]));
        let previous = self.latest.get(&conversation).copied().filter(|previous| previous.opaque == opaque);
        self.latest.insert(conversation, Latest { sent, opaque, input });
        previous.map(|it| (sent - it.sent, input - it.input)).or((opaque == 0).then_some((sent, input)))
    }
}
