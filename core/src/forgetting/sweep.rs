//! A sweep: the batch at a person's message, when the whole history has to be written to the cache again anyway.

use foldhash::{HashMap, HashSet};

use super::stub::{self, NAMES_IN_SWEEP};
use super::{Arguments, Item, OldResults, State};
use crate::billing::{REREAD, REREAD_STEPS, Tokens, recall_trip};
use crate::decision::Decision;
use crate::history::{Form, Hidden, Key, Rewrite, ShortCall};
use crate::output::{Kind, Output};

/// A smaller sweep is not worth what the agent loses.
pub const LEAST_SWEPT: Tokens = Tokens(20_000);
/// The end of the history, which the new message is most likely about, stays.
pub const KEPT_BY_SWEEP: Tokens = Tokens(8_000);
/// No request says how large the agent takes its window to be. This is the smallest usual one, with the size at which
/// agents compact in it.
pub const USUAL_WINDOW: Tokens = Tokens(200_000);
pub const USUAL_COMPACTION: Tokens = Tokens(167_000);
/// A usual screenshot is billed like this much text.
pub const IMAGE_BYTES: usize = 5_000;
/// A sweep has to gain this many times what the re-reading is expected to cost.
const MARGIN: f64 = 1.25;
/// How many sweeps the built-in re-reading counts for, beside those that the ledger has seen.
const PRIOR_SWEEPS: f64 = 3.0;
/// The room for results that the new message is likely to need.
const NEEDED_BYTES: usize = 24_000;
/// About what the note on a shortened call takes.
const NOTE_BYTES: usize = 150;
/// A result is left alone unless this much can go.
const LEAST_BYTES: usize = 200;

/// A result's new form, with what the archive and the ledger need to know of it.
pub struct Forgotten {
    pub index: usize,
    pub form: Form,
    pub rewrites: Vec<Rewrite>,
}

/// The results that a sweep would take, each with the bytes that it would save. Those in `needed` stay.
pub fn choose(items: &[Item], turns: usize, keep_turns: usize, needed: &[usize]) -> Vec<(usize, usize)> {
    let (mut chosen, mut referred_to) = (Vec::new(), HashSet::<Key>::default());
    for (index, item) in items.iter().enumerate().rev() {
        let is_recent = turns - item.turn < keep_turns || Tokens::of_bytes(item.depth) <= KEPT_BY_SWEEP;
        let stays =
            item.is_lasting || item.is_swept || is_recent || needed.contains(&index) || referred_to.contains(&item.key);
        let saving = text_saving(item) + argument_saving(item) + item.images * IMAGE_BYTES;
        if stays || saving < LEAST_BYTES {
            referred_to.extend(&item.targets);
        } else {
            chosen.push((index, saving));
        }
    }
    chosen.reverse();
    chosen
}

fn text_saving(item: &Item) -> usize {
    let is_readable = item.profile.lines.count() > 0;
    item.size.saturating_sub(stub::bytes(item, NAMES_IN_SWEEP)) * usize::from(is_readable)
}

fn argument_saving(item: &Item) -> usize {
    // The note goes into the result's text.
    item.profile.long_argument_bytes.saturating_sub(NOTE_BYTES) * usize::from(item.profile.lines.count() > 0)
}

impl OldResults {
    /// The latest read of each file that `message` names. In recorded runs, the agent went on to use over half of these.
    pub fn named_in(&self, message: &str) -> Vec<usize> {
        let mut seen = HashSet::default();
        let is_named = |file: &str| file.contains('.') && message.contains(file);
        let reads = self.items.iter().enumerate().rev().filter(|(_, item)| item.profile.intent.kind == Kind::Read);
        reads
            .filter(|(_, item)| item.profile.intent.file_names().any(|file| is_named(file) && seen.insert(file)))
            .map(|(index, _)| index)
            .collect()
    }

    /// What a sweep takes, if those of the `needed` results stay that fit in the budget. The likeliest come first.
    pub fn choose_without(&self, needed: impl IntoIterator<Item = usize>) -> Vec<(usize, usize)> {
        let all = |kept: &[usize]| choose(&self.items, self.history.turns, self.settings.keep_turns, kept);
        let (mut open, mut room) = (HashMap::from_iter(all(&[])), NEEDED_BYTES);
        let fits = |index: &usize| {
            open.remove(index).and_then(|bytes| room.checked_sub(bytes)).map(|left| room = left).is_some()
        };
        all(&Vec::from_iter(needed.into_iter().filter(fits)))
    }

    /// Whether it clearly pays to sweep `removed` bytes off a prompt that keeps `left`.
    pub fn sweep_pays(&self, removed: usize, left: usize) -> bool {
        let (costs, seen) = (&self.costs, self.recall_count);
        let expected = |seen_in_all: f64, prior: f64| {
            ((seen_in_all + prior * PRIOR_SWEEPS) / (seen.cuts as f64 + PRIOR_SWEEPS)).max(prior / 2.0)
        };
        let again = Tokens(expected(Tokens::of_bytes(seen.recalled_bytes as usize).0 as f64, REREAD.0 as f64) as i64);
        let trip = recall_trip((Tokens::of_bytes(left) + again) * costs.cached, costs.output);
        let rereading =
            again * (costs.write + costs.carrying()) + trip * expected(seen.recalls as f64, REREAD_STEPS as f64);
        Tokens::of_bytes(removed) >= LEAST_SWEPT && costs.lifelong(removed) >= rereading * MARGIN
    }

    /// A sweep is whole or nothing, like any batch.
    pub fn sweep(&self, chosen: &[(usize, usize)]) -> Option<Vec<Forgotten>> {
        chosen.iter().map(|(index, _)| self.forget(*index)).collect()
    }

    fn forget(&self, index: usize) -> Option<Forgotten> {
        const REASON: &str = "the cache was lost anyway";
        let (item, result) = (&self.items[index], &self.history.results[index]);
        let (label, mut rewrites) = (&item.profile.intent.label, Vec::new());
        // An earlier form may refer to text that is about to go.
        let has_form = item.size != item.original_size || item.state == State::Forgotten;
        if item.profile.lines.count() > 0 && (text_saving(item) >= LEAST_BYTES || has_form) {
            rewrites.push(stub::of(index, REASON, NAMES_IN_SWEEP, self)?);
        }
        let mut form = rewrites
            .first()
            .map_or_else(|| Form::new(Decision::Forgetting, Vec::new(), None), |stub| stub.form.clone());
        let rewrite = |id, original, sent, label| Rewrite {
            form: Form::new(Decision::Forgetting, Vec::new(), Some(id)),
            original,
            sent,
            label,
            reason: REASON.to_owned(),
        };
        if item.images > 0 {
            let hashes = result.images.iter().map(|image| image.hash().to_le_bytes());
            let original = format!(
                "[{} of {label}, {}]",
                if item.images == 1 { "the image" } else { "the images" },
                &String::from(Key::of(hashes))[..8]
            );
            let id = form.recall.get_or_insert_with(|| self.markers.id(&original)).clone();
            let sent = form.for_images.insert(format!("[old image omitted; recall: {}]", self.markers.way_to(&id)));
            rewrites.extend(rewrites.is_empty().then(|| rewrite(id, original, sent.clone(), label.clone())));
        }
        let arguments = result.call.as_ref().filter(|_| argument_saving(item) > 0).and_then(Arguments::of);
        if let Some(short) = arguments.and_then(Arguments::shorten) {
            let id = self.markers.id(&short.original);
            let (names, way) = (short.names.join(", "), self.markers.way_to(&id));
            let note =
                format!("[this old call ran with its full {names}, of which only the start is shown; recall: {way}]");
            let old = result.decode()?;
            form.parts.resize(old.len(), None);
            let output = Output::unwrap(
                form.parts.iter().zip(old).map(|(new, old)| new.clone().unwrap_or(old)).collect(),
                &self.tools,
            );
            let mut texts = Vec::from_iter(output.bodies().map(str::to_owned));
            texts.last_mut()?.extend(["\n", &note]);
            form.parts = output.rewrap(texts).into_iter().zip(form.parts).map(|(noted, part)| noted.or(part)).collect();
            form.call = Some(ShortCall { of: item.profile.arguments, json: short.json.clone(), recall: id.clone() });
            rewrites.push(rewrite(id, short.original, short.json, format!("the arguments of {label}")));
        }
        rewrites.iter_mut().for_each(|rewrite| rewrite.form.hides = None);
        Some(Forgotten { index, form: Form { hides: Some(Hidden::Swept), ..form }, rewrites })
    }
}
