//! Folds a progress meter that prints a line for each reading.

use std::sync::LazyLock;

use regex::Regex;

use crate::output::{Draft, Gap};
use crate::test_log::is_failure;

static COUNTER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"([0-9]+)(?:\.[0-9]+)? ?(?:%|/ ?[0-9]| of [0-9])").expect("a valid pattern"));
static MEASURES: LazyLock<Regex> = LazyLock::new(|| {
    let measures =
        r"[0-9.,]+ ?(%|(/| of ) ?[0-9.,]+|[kKMG]i?B?|B|it/s|s/it|m?s(?-u:\b))|[0-9]+(:[0-9]+)+|[0-9]{4}-[0-9-]+";
    Regex::new(measures).expect("a valid pattern")
});

/// Leaves only the last reading.
pub fn fold_meters(draft: &mut Draft) {
    let overtaken = overtaken_meters(&draft.texts());
    draft.lines.iter_mut().zip(overtaken).filter(|(_, is)| *is).for_each(|(line, _)| line.omit(Gap::Progress));
}

/// For each line, whether it is a meter that a later line overtakes: the same words, a counter that has risen, and no
/// other numbers than times and sizes. Failures that are numbered so are no meter.
fn overtaken_meters(lines: &[&str]) -> Vec<bool> {
    let reading = |line: &&str| {
        let count: u64 = COUNTER.captures(crate::text::start_of(line, 400))?[1].parse().ok()?;
        let rest = MEASURES.replace_all(line, "");
        let words: String = rest.chars().filter(|letter| letter.is_alphanumeric()).collect();
        (!words.contains(|letter: char| letter.is_ascii_digit()) && !is_failure(line)).then_some((words, count))
    };
    let readings: Vec<_> = lines.iter().map(reading).collect();
    let runs = readings.chunk_by(|a, b| a.as_ref().zip(b.as_ref()).is_some_and(|(a, b)| a.0 == b.0 && a.1 <= b.1));
    runs.flat_map(|run| (1..=run.len()).map(|nth| run.len() >= 8 && nth < run.len())).collect()
}
