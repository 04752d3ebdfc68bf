//! Seeded mutation fuzzing. `PROPTEST_CASES` makes a run longer, and `PROPTEST_RNG_SEED` makes it another.

use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::detect::is_log;
use super::roles::Log;

const RUNNERS: &str = include_str!("runners.txt");

/// What the rules look for, and characters whose width or case trips byte arithmetic.
const FRAGMENT: &str =
    "[ \t\r:=#()\\[\\]/.0é✓✗İ한🙂\u{a0}\u{3000}-]{0,3}|error|FAILED|ok|  at |: |99999999999999999999";

/// A stretch of the sample logs with some lines damaged, and some repeated until they use up the allowances.
fn log() -> impl Strategy<Value = Vec<String>> {
    let samples: Vec<_> = RUNNERS.lines().filter_map(|line| line.get(1..)).collect();
    let copies = select(&[0, 1, 1, 1, 1, 2, 7, 60][..]);
    let damage = prop::option::of((any::<Index>(), 0..30usize, FRAGMENT));
    (any::<Index>(), prop::collection::vec((copies, damage), 0..25)).prop_map(move |(start, changes)| {
        let mut lines = Vec::new();
        for (sample, (copies, damage)) in samples.iter().cycle().skip(start.index(samples.len())).zip(changes) {
            let mut line: Vec<_> = sample.chars().collect();
            if let Some((at, length, fragment)) = damage {
                let at = at.index(line.len() + 1);
                line.splice(at..line.len().min(at + length), fragment.chars());
            }
            let line = String::from_iter(line);
            lines.extend((0..copies).map(|number: usize| line.replace('@', &number.to_string())));
        }
        lines
    })
}

proptest! {
    #![proptest_config(crate::seeded(200))]

    #[test]
    fn any_log_gets_one_role_a_line_and_the_same_each_time(
        log in log(),
        builds: bool,
    ) {
        let lines: Vec<_> = log.iter().map(String::as_str).collect();
        is_log(builds, &lines);
        prop_assert_eq!(Log::read(&lines).without_noise(builds, &[]).len(), lines.len());
        let roles = Log::read(&lines).essentials(600);
        prop_assert_eq!(roles.len(), lines.len());
        prop_assert_eq!(roles, Log::read(&lines).essentials(600));
    }
}
