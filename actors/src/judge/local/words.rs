//! BM25 over words, the parts of identifiers, and pairs of CJK characters.

use foldhash::HashMap;

const SATURATION: f32 = 1.2;
const LENGTH_WEIGHT: f32 = 0.6;
/// Among a few items these can be rare, and still say nothing.
const FILLERS: [&str; 48] = [
    "the", "and", "for", "are", "but", "not", "you", "all", "can", "has", "have", "how", "what", "when", "which",
    "why", "that", "this", "with", "from", "into", "does", "do", "is", "it", "in", "on", "of", "to", "an", "as", "at",
    "be", "by", "or", "if", "my", "me", "we", "so", "was", "will", "should", "there", "then", "your", "please", "its",
];

/// How well each item matches `query`. Sharing one word that no other item has gives about ln(number of items).
pub fn scores(query: &str, items: &[String]) -> Vec<f32> {
    let mut terms: HashMap<String, usize> = HashMap::default();
    each_term(query, &mut |term| {
        let next = terms.len();
        if !FILLERS.contains(&term) {
            terms.entry(stem(term).to_owned()).or_insert(next);
        }
    });
    let mut holders = vec![0.0f32; terms.len()];
    let count = |item: &String| {
        let (mut found, mut length) = (Vec::new(), 0.0f32);
        each_term(item, &mut |term| {
            length += 1.0;
            found.extend(terms.get(stem(term)).copied());
        });
        found.sort_unstable();
        let counts: Vec<_> = found.chunk_by(usize::eq).map(|same| (same[0], same.len() as f32)).collect();
        counts.iter().for_each(|(term, _)| holders[*term] += 1.0);
        (counts, length)
    };
    let counted: Vec<_> = items.iter().map(count).collect();
    let total = items.len() as f32;
    let mean_length = (counted.iter().map(|(_, length)| length).sum::<f32>() / total).max(1.0);
    let score = |(counts, length): &(Vec<(usize, f32)>, f32)| {
        let damping = SATURATION * (1.0 - LENGTH_WEIGHT + LENGTH_WEIGHT * length / mean_length);
        let rarity = |term: usize| (1.0 + (total - holders[term] + 0.5) / (holders[term] + 0.5)).ln();
        counts.iter().map(|(term, count)| rarity(*term) * count * (SATURATION + 1.0) / (count + damping)).sum::<f32>()
    };
    counted.iter().map(score).collect()
}

/// Scripts that are written without spaces: kana, Han, Hangul and Thai.
fn is_unspaced(letter: char) -> bool {
    matches!(letter, '\u{e00}'..='\u{e7f}' | '\u{3040}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}' | '\u{f900}'..='\u{faff}')
}

fn each_term(text: &str, emit: &mut impl FnMut(&str)) {
    let mut lowered = String::new();
    let mut emit = |term: &str| {
        if term.len() > 1 {
            lowered.clear();
            lowered.extend(term.chars().filter(|letter| *letter != '_').flat_map(char::to_lowercase));
            emit(&lowered);
        }
    };
    for word in text.split(|letter: char| !(letter.is_alphanumeric() || letter == '_') || is_unspaced(letter)) {
        emit(word);
        let (mut start, mut previous) = (0, ' ');
        for (at, letter) in word.char_indices() {
            if previous == '_' || (previous.is_lowercase() && letter.is_uppercase()) {
                emit(&word[start..at]);
                start = at;
            }
            previous = letter;
        }
        if start > 0 {
            emit(&word[start..]);
        }
    }
    if !text.is_ascii() {
        let pairs = text.char_indices().zip(text.char_indices().skip(1));
        for ((start, _), (next, second)) in
            pairs.filter(|((_, first), (_, second))| is_unspaced(*first) && is_unspaced(*second))
        {
            emit(&text[start..next + second.len_utf8()]);
        }
    }
}

/// Enough to join the common forms of an English word.
fn stem(word: &str) -> &str {
    let stems = ["ing", "ies", "ed", "es", "s", "e", "y"].into_iter().filter_map(|ending| word.strip_suffix(ending));
    stems.into_iter().find(|stem| stem.len() >= 3 && !word.ends_with("ss")).unwrap_or(word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_item_about_the_query_wins() {
        let items =
            ["fn parseHttpHeader(raw)", "缓存过期后会重新请求", "the colours of the theme", "retries are delayed"]
                .map(String::from);
        for (query, expected) in [
            ("fix parse_http_header", 0),
            ("the HTTP headers", 0),
            ("缓存什么时候过期？", 1),
            ("why is the retry slow", 3),
        ] {
            let matching: Vec<_> =
                scores(query, &items).iter().enumerate().filter(|(_, score)| **score > 0.0).map(|(at, _)| at).collect();
            assert_eq!(matching, [expected], "{query}");
        }
    }
}
