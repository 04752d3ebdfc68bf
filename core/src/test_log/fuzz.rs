//! Seeded mutation fuzzing. `PROPTEST_CASES` makes a run longer, and `PROPTEST_RNG_SEED` makes it another.

use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::roles::{Log, Role};
use crate::output::Work;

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

/// The report of one failure among many that open alike: with `padding` lines of source, then its values.
fn report(runner: usize, number: usize, padding: usize, value: u8) -> Vec<String> {
    let (title, opening, label) = [
        ("  @) cart.spec.ts:@:5 › total @", "    Error: expect(received).toBe(expected)", "    Received:"),
        ("FAIL: test_total_@ (shop.Cart)", "AssertionError: totals differ", "+"),
        ("--- FAIL: TestTotal@ (0.00s)", "        Error: Not equal:", "        actual  :"),
        ("  ✗ total @", "    the totals are not the same", "    the basket holds"),
    ][runner];
    let source = (0..padding).map(|line| format!("      const crate{line} = weigh({line});"));
    let values = [format!("{label} <{value}>"), format!("      at total (/srv/shop/cart.js:{number}:7)")];
    [title.replace('@', &number.to_string()), opening.to_owned()].into_iter().chain(source).chain(values).collect()
}

proptest! {
    #![proptest_config(crate::seeded(40))]

    #[test]
    fn failures_are_recognised_and_keep_their_values_whatever_their_number_and_length(
        runner in 0..4usize,
        padding in 0..45usize,
        values in prop::collection::vec(0..40u8, 5..160),
        work in select(&[Work::Other, Work::Build][..]),
    ) {
        let reports = values.iter().zip(1..).flat_map(|(value, number)| report(runner, number, padding, *value));
        let log: Vec<_> = reports.chain([format!("  {} failed", values.len())]).collect();
        let lines: Vec<_> = log.iter().map(String::as_str).collect();
        let log = Log::read(&lines);
        prop_assert!(log.is_log(work));
        let (folded, cut, needed) = (log.clone().without_noise(work, false), log.clone().essentials(), log.needed());
        for start in (0..values.len()).map(|nth| nth * (padding + 4)) {
            for at in [start, start + padding + 2, start + padding + 3] {
                prop_assert!(folded[at] == Role::Keep && cut[at] == Role::Keep && needed.contains(&at), "{}", lines[at]);
            }
        }
    }
}

proptest! {
    #![proptest_config(crate::seeded(200))]

    #[test]
    fn any_log_gets_one_role_a_line_and_the_same_each_time(
        log in log(),
        work in select(&[Work::Other, Work::Task, Work::Build][..]),
    ) {
        let lines: Vec<_> = log.iter().map(String::as_str).collect();
        Log::read(&lines).is_log(work);
        Log::read(&lines).needed();
        prop_assert_eq!(Log::read(&lines).without_noise(work, false).len(), lines.len());
        let roles = Log::read(&lines).essentials();
        prop_assert_eq!(roles.len(), lines.len());
        prop_assert_eq!(roles, Log::read(&lines).essentials());
    }
}
