//! Picks the names that best say what a forgotten text held.

use foldhash::HashMap;

/// Longer words are hashes and encoded data.
const NAME_BYTES: std::ops::RangeInclusive<usize> = 6..=60;
const DEFINERS: [&str; 12] =
    ["fn", "def", "class", "struct", "enum", "trait", "type", "interface", "function", "func", "const", "module"];

/// The file names and code identifiers in `line`, each with a weight: files and definitions count for more.
fn names(line: &str) -> impl Iterator<Item = (&str, u32)> {
    let mut previous = "";
    let in_word = |c: char| c.is_ascii_alphanumeric() || "_-./\\".contains(c);
    line.split(move |c| !in_word(c)).filter(|word| !word.is_empty()).flat_map(move |word| {
        let weight = if DEFINERS.contains(&std::mem::replace(&mut previous, word)) { 4 } else { 1 };
        let file = file_name(word);
        let identifiers =
            if file.is_some() { "" } else { word }.split(['-', '.', '/', '\\']).filter(|word| is_identifier(word));
        file.map(|file| (file, 4)).into_iter().chain(identifiers.map(move |name| (name, weight)))
    })
}

fn file_name(word: &str) -> Option<&str> {
    let (_, file) = word.trim_end_matches('.').rsplit_once(['/', '\\'])?;
    let (stem, extension) = file.rsplit_once('.')?;
    let extension = extension.split('-').next()?;
    let fits = !stem.is_empty()
        && (1..=5).contains(&extension.len())
        && extension.bytes().all(|byte| byte.is_ascii_alphabetic());
    (fits && file.len() <= *NAME_BYTES.end()).then(|| &file[..stem.len() + 1 + extension.len()])
}

fn is_identifier(word: &str) -> bool {
    let bytes = word.as_bytes();
    // A few digits are `Uint8Array`, and many are a hash.
    let is_hump =
        |byte: u8| byte.is_ascii_uppercase() || byte.is_ascii_digit() && word.matches(char::is_numeric).count() <= 3;
    NAME_BYTES.contains(&bytes.len())
        && !bytes[0].is_ascii_digit()
        && bytes.windows(2).any(|pair| pair[0] == b'_' || pair[0].is_ascii_lowercase() && is_hump(pair[1]))
}

/// The weightiest names of `text` that fit in `budget` bytes, in their order there.
pub fn pick(text: &str, budget: usize) -> Vec<&str> {
    let mut found: HashMap<&str, (u32, usize)> = HashMap::default();
    for (order, (name, weight)) in text.lines().flat_map(names).enumerate() {
        found.entry(name).or_insert((0, order)).0 += weight;
    }
    let mut ranked: Vec<_> = found.into_iter().collect();
    ranked.sort_unstable_by_key(|(_, (weight, order))| (std::cmp::Reverse(*weight), *order));
    let mut used = 0;
    ranked.retain(|(name, _)| {
        used += name.len() + 1;
        used <= budget
    });
    ranked.sort_unstable_by_key(|(_, (_, order))| *order);
    ranked.into_iter().map(|(name, _)| name).collect()
}
