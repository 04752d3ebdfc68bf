use super::roles::{Log, Role};
use crate::output::Work;

fn classify(lines: &[&str]) -> Vec<Role> {
    Log::read(lines).essentials()
}

/// Expands a fixture and checks it. A line starting `+` must stay. One starting `*` stands for 40 lines, with `@` as
/// their number, of which at least 30 must fold. Any other first character leaves the line's treatment open.
#[track_caller]
fn check(command: &str, fixture: &str) {
    let mut lines = Vec::new();
    for (mark, text) in fixture.lines().filter_map(|line| line.split_at_checked(1)) {
        let copies = if mark == "*" { 40 } else { 1 };
        lines.extend((1..=copies).map(|number| (mark, text, text.replace('@', &number.to_string()))));
    }
    let texts: Vec<_> = lines.iter().map(|line| line.2.as_str()).collect();
    assert!(Log::read(&texts).is_log(Work::Build), "`{command}` is not taken for a log");
    let judged: Vec<_> = lines.iter().zip(classify(&texts)).collect();
    for group in judged.chunk_by(|(a, _), (b, _)| a.0 == "*" && a.1 == b.1) {
        let (mark, text, _) = group[0].0;
        let kept = group.iter().filter(|(_, role)| *role == Role::Keep).count();
        assert!(*mark != "+" || kept == 1, "`{command}` lost: {text}");
        assert!(*mark != "*" || kept <= 10, "`{command}` kept {kept} of: {text}");
    }
}

#[test]
fn failures_stay_and_routine_folds() {
    for case in include_str!("runners.txt").split("\n% ").skip(1) {
        let (command, fixture) = case.split_once('\n').unwrap();
        check(command, fixture);
    }
}

#[test]
fn other_output_is_not_a_log() {
    for line in [
        "    return Err(Error::Failed);",
        "  \"error\": \"failed\",",
        "src/lib.rs:12: let total = price * count",
        "-rw-r--r-- 1 dev dev 120 Jan 3 10:00 test_error.py",
        "| login | PASS | 3 ms |",
        "When a test fails, the runner shows where it happened.",
    ] {
        assert!(!Log::read(&[line; 60]).is_log(Work::Other), "{line}");
    }
}

#[test]
fn odd_input_gets_one_role_a_line() {
    let long = "한글 ✓ error: é".repeat(60_000);
    let odd = ["", "[", "[]", "#", "#1", "é:1:", "a\t\t", "✓", "1)", "x=", "C:\\src\\a.rs:7: 🙂", &long];
    assert_eq!(classify(&odd).len(), odd.len());
    assert!(classify(&[]).is_empty());
    for line in ["error: boom", "  at f (a.js:1:1)", "warning: old", "cannot say", "ok 1", "text", ""] {
        let roles = classify(&vec![line; 50_000]);
        assert!(roles.iter().filter(|role| **role == Role::Keep).count() < 100 || line.is_empty(), "{line}");
    }
}
