//! What a command names, such as the packages to install, and the lines of its output that name the same.

use foldhash::{HashMap, HashSet};

use crate::text::start_of;

/// A name on more lines than this is where the work takes place, such as the file that lists the packages.
const MOST_LINES: usize = 30;

#[derive(Debug, Default)]
pub struct Subjects(HashSet<String>);

impl Subjects {
    pub(super) fn add(&mut self, operand: &str) {
        self.0.extend(words(operand).map(name).filter(|name| name.contains(char::is_alphabetic)));
    }

    /// The numbers of the lines that name one. Of very many, those count that name it in a way of their own.
    pub fn named_in(&self, lines: &[&str]) -> Vec<usize> {
        let mut mentions = HashMap::<&String, Vec<_>>::default();
        for (at, line) in lines.iter().enumerate().filter(|_| !self.0.is_empty()) {
            let line = start_of(line, 400);
            for (position, word) in words(line).enumerate() {
                if let Some(subject) = self.0.get(&name(word)) {
                    mentions.entry(subject).or_default().push((position, at));
                }
            }
        }
        let mut named = Vec::new();
        for mut mentions in mentions.into_values() {
            mentions.sort_unstable();
            let most = if mentions.len() > MOST_LINES { MOST_LINES / 3 } else { MOST_LINES };
            let ways = mentions.chunk_by(|a, b| a.0 == b.0).filter(|way| way.len() <= most);
            named.extend(ways.flatten().map(|(_, at)| at));
        }
        named.sort_unstable();
        named
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || "(),;'\"`".contains(c)).filter(|word| !word.is_empty())
}

/// A package's or a file's name, without its folder, version, architecture or extras.
fn name(word: &str) -> String {
    let word = word.trim_matches(|c: char| !c.is_alphanumeric() && c != '+');
    let word = word.rsplit(['/', '\\']).next().unwrap_or(word);
    let ends = |&(at, letter): &(usize, char)| match letter {
        '-' | '_' => word[at + 1..].starts_with(|next: char| next.is_ascii_digit()),
        // What follows `::` is a test in that file.
        ':' => !word.contains("::"),
        _ => "=<>~![@".contains(letter),
    };
    let name = &word[..word.char_indices().find(ends).map_or(word.len(), |(at, _)| at)];
    let name = [".x86_64", ".aarch64", ".noarch"].iter().find_map(|machine| name.strip_suffix(machine)).unwrap_or(name);
    name.to_lowercase().replace('_', "-")
}
