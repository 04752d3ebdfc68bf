//! Tool output, far above every threshold. Texts with different seeds share no line.

use std::ops::Range;

pub fn lines(range: Range<usize>, line: impl Fn(usize) -> String) -> String {
    range.map(|number| line(number) + "\n").collect()
}

/// What some program printed.
pub fn bulk(seed: usize) -> String {
    lines(0..300, |n| format!("shipment {seed}-{n} weighs {} kg and waits at dock {}", n * 37 % 911, n % 13))
}

pub fn source(seed: usize, range: Range<usize>) -> String {
    lines(range, |n| format!("    let total_{seed}_{n} = weigh(&crates[{n}], Unit::Kilogram) + {};", n * 7))
}

pub fn search(seed: usize) -> String {
    lines(0..300, |n| format!("src/harbour_{seed}/dock_{}.rs:{}:    weigh(crate_{seed}_{n}, scale)", n / 30, n + 1))
}

pub fn listing(seed: usize) -> String {
    lines(0..600, |n| format!("assets/harbour_{seed}/pier_{}/photograph_{seed}_{n}.png", n / 100))
}

/// 300 passing tests, with `middle` among them and `end` after them.
pub fn test_log(seed: usize, middle: &str, end: &str) -> String {
    let passes =
        |range| lines(range, |n| format!("tests/test_dock_{seed}.py::test_weighs_crate_{n} PASSED [{:3}%]", n / 3));
    format!(
        "===== test session starts =====\ncollected 300 items\n\n{}{middle}{}{end}",
        passes(0..150),
        passes(150..300)
    )
}
