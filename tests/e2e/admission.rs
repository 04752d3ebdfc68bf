//! What a new result loses, and what it never does.

use serde_json::{Value, json};

use crate::support::markers::{self, Line};
use crate::support::outputs::{bulk, lines, listing, search, source, test_log};
use crate::support::{Conversation, Format, Message, Proxy, Setup};

const PASSED: &str = "===== 300 passed in 2.10s =====\n";

fn chat() -> Conversation {
    Conversation::new(Format::Chat)
}

#[test]
fn long_output_of_each_kind_shrinks_in_each_format() {
    let proxy = Proxy::start();
    for (seed, format) in Format::ALL.into_iter().enumerate() {
        let log = test_log(seed, "", PASSED);
        for (command, output) in
            [("./ship", bulk(seed)), ("rg -n weigh", search(seed)), ("find .", listing(seed)), ("pytest", log)]
        {
            let sent = proxy.last_result(Conversation::new(format).shell(command, &output));
            assert!(sent.len() < output.len() / 2, "{command} in {format:?}");
            markers::assert_extractive(&output, &sent);
        }
    }
}

#[test]
fn a_load_error_among_passes_stays_and_no_verdict_is_added() {
    let error = "ERROR collecting tests/test_crane.py\ntests/test_crane.py:3: in <module>\n    import winch\nE   ModuleNotFoundError: No module named 'winch'\n";
    let totals = "===== 300 passed, 1 error in 2.10s =====\n";
    let log = test_log(1, error, totals);
    let sent = Proxy::start().last_result(chat().shell("pytest", &log));
    assert!(sent.len() < log.len() / 4 && sent.contains(error) && sent.contains(totals), "{sent}");
    markers::assert_extractive(&log, &sent);
}

#[test]
fn a_passing_tests_own_printout_survives() {
    let printout = "the crane settled at 41.5 degrees\n";
    let sent = Proxy::start().last_result(chat().shell("pytest -v -s", &test_log(1, printout, PASSED)));
    assert!(!markers::gaps(&sent).is_empty() && sent.contains(printout), "{sent}");
}

#[test]
fn a_command_repeated_straight_after_a_cut_comes_back_whole() {
    let (proxy, mut chat, log) = (Proxy::start(), chat(), test_log(1, "", PASSED));
    markers::id(&proxy.last_result(chat.shell("pytest", &log)));
    assert_eq!(proxy.last_result(chat.shell("pytest", &log)), log);
}

#[test]
fn a_back_reference_names_a_visible_call_also_when_line_numbers_have_shifted() {
    let numbered = |text: String| text.lines().zip(1..).map(|(line, n)| format!("{n:6}\t{line}\n")).collect::<String>();
    let (proxy, mut chat) = (Proxy::start(), chat());
    let (old, new) = (numbered(source(1, 0..200)), numbered(source(2, 0..3) + &source(1, 0..200)));
    assert_eq!(proxy.last_result(chat.read("src/dock.rs", &old)), old);
    let sent = proxy.last_result(chat.read("src/dock.rs", &new));
    let [(lines, Some(call))] = &markers::gaps(&sent)[..] else { panic!("{sent}") };
    assert!(call.contains("read") && call.contains("src/dock.rs") && *lines.start() > 3, "{sent}");
    markers::assert_extractive(&new, &sent);
    markers::id(&sent);
}

#[test]
fn a_short_result_is_never_folded() {
    let (proxy, mut chat) = (Proxy::start(), chat());
    let conflicts = lines(0..8, |n| format!("UU src/harbour/dock_{n}.rs"));
    for _ in 0..3 {
        assert_eq!(proxy.last_result(chat.shell("./conflicts", &conflicts)), conflicts);
    }
}

#[test]
fn references_point_only_at_text_in_the_same_request() {
    let (proxy, mut chat, file) = (Proxy::start(), chat(), source(1, 0..200));
    proxy.results(chat.read("src/dock.rs", &file));
    markers::id(&proxy.last_result(chat.read("src/dock.rs", &file)));

    let mut rewound = chat.clone();
    rewound.turns.clear();
    assert_eq!(proxy.last_result(rewound.read("src/dock.rs", &file)), file);
    // The harness has blanked the first read, and the second is only a reference to it.
    chat.turns[0].output = "[Old tool result content cleared]".to_owned();
    chat.shell("true", "ok");
    let sent = proxy.results(chat.read("src/dock.rs", &file)).concat();
    assert!(file.lines().all(|line| sent.contains(line)), "{sent}");
}

#[test]
fn what_the_agent_asked_to_read_is_exact() {
    let proxy = Proxy::start();
    let diff = format!(
        "diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -0,0 +1,300 @@\n{}",
        lines(0..300, |n| format!("+cargo manifest entry number {n}"))
    );
    for (command, output) in [
        ("wc -l a && sed -n 1,300p b", format!("300 a\n{}", bulk(1))),
        ("git diff", diff),
        ("cd docs; cat notes.md", bulk(2)),
    ] {
        assert_eq!(proxy.last_result(chat().shell(command, &output)), output, "{command}");
    }
    assert_eq!(proxy.last_result(chat().read("notes.txt", &bulk(3))), bulk(3));
    assert_eq!(proxy.last_result(chat().call("task", json!({"prompt": "Survey"}), &bulk(4))), bulk(4));
}

#[test]
fn output_is_shortened_inside_its_json_envelope() {
    let envelope = json!({"output": bulk(1), "metadata": {"exit_code": 3}});
    let sent: Value =
        serde_json::from_str(&Proxy::start().last_result(chat().shell("./ship", &envelope.to_string()))).unwrap();
    assert_eq!(sent["metadata"], envelope["metadata"]);
    markers::id(sent["output"].as_str().unwrap());
    markers::assert_extractive(&bulk(1), sent["output"].as_str().unwrap());
}

#[test]
fn skills_rules_and_exempt_tools_stay_whole_even_when_repeated() {
    let (proxy, mut chat) = (Setup::new().env("TROMMEL_ADMISSION__EXEMPT_TOOLS", "ledger,crane").start(), chat());
    for _ in 0..2 {
        assert_eq!(proxy.last_result(chat.call("skill", json!({"name": "ship"}), &bulk(1))), bulk(1));
        assert_eq!(proxy.last_result(chat.read("skills/ship/SKILL.md", &bulk(2))), bulk(2));
        assert_eq!(proxy.last_result(chat.shell("cat AGENTS.md", &bulk(3))), bulk(3));
        assert_eq!(proxy.last_result(chat.call("crane", json!({}), &bulk(4))), bulk(4));
    }
    markers::id(&proxy.last_result(chat.call("winch", json!({}), &bulk(5))));
}

#[test]
fn a_harnesss_reminder_outlasts_the_cut_around_it() {
    let reminder =
        format!("<system-reminder>\n{}</system-reminder>\n", lines(0..40, |n| format!("Rule {n}: weigh twice.")));
    let sent = Proxy::start().last_result(chat().shell("./ship", &format!("{}{reminder}{}", bulk(1), bulk(2))));
    assert!(!markers::gaps(&sent).is_empty() && sent.contains(&reminder), "{sent}");
}

#[test]
fn the_first_marker_says_that_the_source_is_intact() {
    let sent = Proxy::start().last_result(chat().shell("./ship", &bulk(1)));
    assert!(
        markers::lines(&sent).any(|line| matches!(line, Line::Footer { says_source_is_intact: true, .. })),
        "{sent}"
    );
}

#[test]
fn cuts_respect_wide_characters_crlf_and_drive_letters() {
    for cap in [500, 1001, 2402] {
        let proxy = Setup::new().env("TROMMEL_ADMISSION__KEEP_BYTES", cap).start();
        for (pad, command) in (0..4).flat_map(|pad| [(pad, "rg -n 항구"), (pad, "./ship")]) {
            let line = |n: usize| {
                format!("C:\\src\\a{}.rs:{}:{}{}\r", n / 20, n + 1, "x".repeat(pad), "항구🚢港".repeat(1 + n % 5 * 20))
            };
            let output = lines(0..100, line);
            let sent = proxy.last_result(chat().shell(command, &output));
            markers::id(&sent);
            markers::assert_extractive(&output, &sent);
        }
    }
}

#[test]
fn observing_records_a_saving_and_changes_nothing() {
    let proxy = Setup::new().env("TROMMEL_MODES__DEFAULT", "observe").start();
    let mut chat = chat();
    assert_eq!(proxy.last_result(chat.shell("./ship", &bulk(1))), bulk(1));
    crate::support::eventually("it is recorded", || proxy.metric("trommel_rewrites_total", &["observe"]) == 1.0);
    let proxy = proxy.kill().env("TROMMEL_MODES__DEFAULT", "active").start();
    assert_eq!(proxy.last_result(&chat), bulk(1), "it went out whole");
}

#[test]
fn each_decision_has_its_own_mode() {
    let log = test_log(1, "", PASSED);
    let proxy = Setup::new().env("TROMMEL_MODES__ADMISSION", "off").start();
    assert_eq!(proxy.last_result(chat().shell("./ship", &bulk(1))), bulk(1));
    markers::id(&proxy.last_result(chat().shell("pytest", &log)));
    let proxy = Setup::new().env("TROMMEL_MODES__TEST_LOG", "off").start();
    markers::id(&proxy.last_result(chat().shell("./ship", &bulk(1))));
    assert_eq!(proxy.last_result(chat().shell("pytest", &log)), log);
}

#[test]
fn the_skip_header_spares_one_requests_new_results_for_good() {
    let (proxy, mut chat) = (Proxy::start(), chat());
    let first = proxy.last_result(chat.shell("./ship 1", &bulk(1)));
    markers::id(&first);
    let received: Message = proxy.forward(&chat.shell("./ship 2", &bulk(2)).request().with("x-trommel-skip", 1));
    assert_eq!(received.header("x-trommel-skip"), None);
    assert_eq!(chat.results_in(&received), [first, bulk(2)]);
    assert_eq!(proxy.last_result(&chat), bulk(2));
}

#[test]
fn documents_and_reports_go_whole_whatever_tool_brings_them() {
    let proxy = Proxy::start();
    let report = format!("Findings\n## Docks\n{}## Piers\n{}", bulk(1), bulk(2));
    assert!(proxy.last_result(chat().call("oracle", json!({}), &report)) == report);
    assert!(proxy.last_result(chat().read("SOURCES.txt", &listing(1))) == listing(1));
    assert!(proxy.last_result(chat().call("task", json!({}), &listing(2))) == listing(2));
    markers::id(&proxy.last_result(chat().read("src", &listing(3))));
    let script = r#"await Promise.all([tools.exec_command({cmd: "rg -n weigh"}), tools.read_resource({})])"#;
    assert!(proxy.last_result(chat().call("exec", json!({"input": script}), &search(1))) == search(1));
}

#[test]
fn every_conflict_stays_and_a_marker_says_that_it_hides_errors() {
    let proxy = Proxy::start();
    let conflicts = lines(0..80, |n| format!("\tboth modified:   src/dock_{n}.rs"));
    assert!(proxy.last_result(chat().shell("git status", &(bulk(1) + &conflicts + &bulk(2)))).contains(&conflicts));
    let errors = bulk(3) + &lines(0..120, |n| format!("error: crate {n} is too heavy")) + &bulk(4);
    assert!(proxy.last_result(chat().shell("psql -f log.sql", &errors)).contains("lines with errors"));
}

#[test]
fn rows_that_end_in_a_bare_carriage_return_are_never_dropped_unmarked() {
    let (proxy, rows) = (Proxy::start(), bulk(1).replace('\n', "\r"));
    assert!(proxy.last_result(chat().shell("./export", &rows)).contains("before a carriage return omitted"));
    let (mut without_shell, rows) = (chat(), bulk(2).replace('\n', "\r"));
    without_shell.tools = vec!["read"];
    assert!(proxy.last_result(without_shell.read("other.csv", &rows)) == rows);
}

#[test]
fn redrawn_progress_folds_with_the_rest_of_a_log() {
    let redrawn = (0..=100).map(|n| format!("Receiving objects: {n}% ({n}/100)\r")).collect::<String>() + "\n";
    let log = test_log(1, &redrawn.repeat(5), PASSED);
    let sent = Proxy::start().last_result(chat().shell("pytest", &log));
    assert!(sent.contains(PASSED) && !sent.contains("Receiving"), "{sent}");
}
