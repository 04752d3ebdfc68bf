//! Getting hidden lines back.

use serde_json::json;

use crate::support::markers::{self, Line};
use crate::support::outputs::{bulk, test_log};
use crate::support::{Conversation, Format, Proxy};

/// A conversation whose one result, `bulk(1)`, was shortened, and that result's id.
fn shortened(proxy: &Proxy) -> (Conversation, String) {
    let mut chat = Conversation::new(Format::Responses);
    let id = markers::id(&proxy.last_result(chat.shell("./ship", &bulk(1))));
    (chat, id)
}

fn lines_150_to_152() -> String {
    bulk(1).split('\n').collect::<Vec<_>>()[149..152].join("\n")
}

#[test]
fn recall_is_exact_and_uncut_after_days_a_crash_and_a_compaction() {
    let proxy = Proxy::start();
    let (mut chat, id) = shortened(&proxy);
    let setup = proxy.kill();
    setup.database().execute("UPDATE archive SET used_at = used_at - 2 * 86400000", []).unwrap();
    let proxy = setup.start();
    chat.turns.clear();
    let all = proxy.last_result(chat.recall(&id, ""));
    assert!(all.ends_with(&bulk(1)));
    let sent = proxy.results(chat.recall(&id, "150-152"));
    assert_eq!(sent[0], all);
    let appended = sent[1].strip_prefix(&chat.turns[1].output).unwrap().split_once('\n').unwrap();
    assert_eq!((markers::parse(appended.0), appended.1), (Line::Recalled, lines_150_to_152().as_str()));
}

#[test]
fn quoted_chained_and_code_mode_recalls_work() {
    let proxy = Proxy::start();
    let (chat, id) = shortened(&proxy);
    let directive = format!("trommel:recall {id} 150-152");
    let calls = [
        ("bash", json!({"command": format!("echo \"{directive}\"")}), directive.clone()),
        ("bash", json!({"command": format!("cd src && echo '{directive}' && pwd")}), format!("{directive}\n/src\n")),
        ("shell", json!({"command": ["bash", "-lc", format!("echo {directive}")]}), directive.clone()),
        (
            "exec",
            json!(format!("text((await tools.exec_command({{cmd: 'echo {directive}'}})).output)")),
            directive.clone(),
        ),
    ];
    for (tool, arguments, output) in calls {
        let sent = proxy.last_result(chat.clone().call(tool, arguments.clone(), &output));
        assert!(sent.contains(&lines_150_to_152()), "{arguments}: {sent}");
    }
}

#[test]
fn a_directive_counts_only_if_the_model_gave_it_and_the_shell_ran_it() {
    let proxy = Proxy::start();
    let (chat, id) = shortened(&proxy);
    let directive = format!("trommel:recall {id} 150-152");
    let denied = format!("Permission to run `echo {directive}` was denied.");
    assert_eq!(proxy.last_result(chat.clone().shell(&format!("echo {directive}"), &denied)), denied);
    assert_eq!(proxy.last_result(chat.clone().shell("cat notes.txt", &directive)), directive);
    assert_eq!(proxy.last_result(chat.clone().read(&directive, &directive)), directive);
}

#[test]
fn without_a_shell_nothing_is_hidden() {
    let proxy = Proxy::start();
    let mut chat = Conversation::new(Format::Messages);
    chat.tools = vec!["read", "run_tests"];
    for output in [bulk(1), test_log(1, "", "===== 300 passed in 2.10s =====\n")] {
        assert_eq!(proxy.last_result(chat.clone().call("run_tests", json!({}), &output)), output);
    }
}

#[test]
fn ids_differ_between_stores_and_a_miss_says_to_run_the_call_again() {
    let (ours, theirs) = (Proxy::start(), Proxy::start());
    let ((mut chat, own), (_, foreign)) = (shortened(&ours), shortened(&theirs));
    assert_ne!(own, foreign);
    let sent = ours.last_result(chat.recall(&foreign, "1-5"));
    assert!(markers::lines(&sent).any(|line| line == Line::Miss), "{sent}");
}

#[test]
fn people_recall_on_the_command_line() {
    let proxy = Proxy::start();
    let (_, id) = shortened(&proxy);
    let run = |arguments: &[&str]| proxy.command(arguments).output().unwrap();
    assert_eq!(run(&["recall", &id]).stdout, bulk(1).as_bytes());
    assert_eq!(run(&["recall", &id, "150-152"]).stdout, (lines_150_to_152() + "\n").as_bytes());
    for arguments in [["recall", "000000000000", "1-2"], ["recall", &id, "900-901"], ["recall", &id, "9-3"]] {
        let output = run(&arguments);
        assert!(!output.status.success() && output.stdout.is_empty() && !output.stderr.is_empty(), "{output:?}");
    }
}

#[test]
fn recall_works_in_powershell_and_in_a_loop() {
    let proxy = Proxy::start();
    let (chat, id) = shortened(&proxy);
    let command = format!("echo trommel:recall {id} 150-152");
    let calls = [
        ("powershell", json!({"command": command}), format!("trommel:recall\r\n{id}\r\n150-152\r\n")),
        (
            "exec",
            json!({"input": format!("for (const cmd of ['{command}']) text(await tools.exec_command({{cmd}}))")}),
            format!("trommel:recall {id} 150-152\n"),
        ),
    ];
    for (tool, arguments, echo) in calls {
        assert!(proxy.last_result(chat.clone().call(tool, arguments, &echo)).ends_with(&lines_150_to_152()), "{tool}");
    }
}

#[test]
fn ranges_that_overlap_return_each_line_once() {
    let proxy = Proxy::start();
    let (mut chat, id) = shortened(&proxy);
    let ranges: Vec<_> = (1..=32).rev().map(|first| format!("{first}-")).collect();
    let sent = proxy.last_result(chat.recall(&id, &ranges.join(" ")));
    for line in bulk(1).lines() {
        assert_eq!(sent.lines().filter(|sent| *sent == line).count(), 1, "{line}");
    }
}
