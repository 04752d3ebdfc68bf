//! Tells the lines that a program prints over and over from the odd ones, without knowing their language.

use std::hash::{BuildHasher, Hasher};

use foldhash::HashMap;
use foldhash::fast::FixedState;

use crate::text::start_of;

/// A word or a form of line has to occur this often to belong to a template.
const RECURRING: usize = 6;
/// A template with less than this share of the commonest one's lines may be a failure that recurs.
const RARER: usize = 8;

/// For each line, which of the output's main templates it follows, if any. A template is the recurring words of a line,
/// in their order, whatever stands between them.
pub fn followed<'a>(lines: impl Iterator<Item = &'a str> + Clone) -> Vec<Option<u64>> {
    let words = |line: &'a str| {
        let parts = start_of(line, 300).split(|letter: char| letter.is_whitespace() || ",;=|\"，".contains(letter));
        parts.filter(|word| !word.is_empty()).map(|word| {
            let mut hasher = FixedState::default().build_hasher();
            word.split(|letter: char| letter.is_ascii_digit())
                .flat_map(str::bytes)
                .for_each(|byte| hasher.write_u8(byte));
            hasher.finish()
        })
    };
    let count = |items: &mut dyn Iterator<Item = u64>| {
        let mut counts = HashMap::<u64, usize>::default();
        items.for_each(|item| *counts.entry(item).or_default() += 1);
        let commonest = counts.values().copied().max().unwrap_or(0);
        (counts, commonest)
    };
    let (word_counts, _) = count(&mut lines.clone().flat_map(words));
    // Names recur too, so a template's word has to be in a good part of the lines.
    let enough = RECURRING.max(lines.clone().count() / (2 * RARER));
    let template = |line| {
        let masked = words(line).map(|word| if word_counts[&word] >= enough { word } else { 0 });
        masked.fold((1u64, false), |(hash, has_word), word| {
            (hash.rotate_left(7).wrapping_mul(31) ^ word, has_word || word != 0)
        })
    };
    let templates: Vec<_> = lines.map(template).collect();
    let (counts, commonest) = count(&mut templates.iter().map(|(hash, _)| *hash));
    // Lines that share nothing but their number of words are alike only if they are a table's or a listing's.
    let needed = |has_word: bool| RECURRING.max(if has_word { commonest / RARER } else { templates.len() / 3 });
    templates.iter().map(|(hash, has_word)| (counts[hash] >= needed(*has_word)).then_some(*hash)).collect()
}
