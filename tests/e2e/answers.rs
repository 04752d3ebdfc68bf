//! With the settings as shipped, what the agent asked for arrives, and only noise goes.

mod folding;

use serde_json::json;

use crate::support::home::printed;
use crate::support::outputs::{lines, test_log};
use crate::support::{Conversation, Format, Proxy, Setup, markers};

const PASSED: &str = "===== 300 passed in 2.10s =====\n";

fn shipped() -> Proxy {
    Setup::as_shipped().start()
}

fn chat() -> Conversation {
    Conversation::new(Format::Chat)
}

/// A name without digits, which rules would take for a counter.
fn name(number: usize) -> String {
    const PARTS: [&str; 10] = ["ka", "lo", "mi", "nu", "pe", "ra", "si", "to", "vu", "ze"];
    format!("{number:03}").bytes().map(|digit| PARTS[usize::from(digit - b'0')]).collect()
}

fn each(count: usize, line: impl Fn(&str, usize) -> String) -> String {
    lines(0..count, |number| line(&name(number), number))
}

fn hits(count: usize) -> String {
    lines(0..count, |n| format!("src/{}/dock.rs:{}:    weigh({}, scale)", name(n / 400), n + 1, name(n)))
}

#[test]
fn each_kind_of_answer_goes_whole() {
    let json = json!({"items": (0..400).map(|n| json!({"name": name(n), "status": "ok"})).collect::<Vec<_>>()});
    let cases = [
        ("git log --format=%s -300", each(300, |name, _| format!("Building the {name} on demand"))),
        ("git blame dock.py", each(200, |name, n| format!("5e1f00d{n} (Dev 2031-01-02 {n}) {name} = {n}"))),
        ("grep -h PASSED old.log", each(200, |name, _| format!("tests/a.py::test_{name} PASSED"))),
        ("pytest -v | grep -i passed", test_log(1, "", PASSED)),
        ("find . -name '*.yaml'", each(700, |name, _| format!("./services/{name}/deploy.yaml"))),
        ("ls -l db", each(300, |name, n| format!("-rw-r--r-- 1 dev dev {n} Mar 3 10:36 {n:04}_{name}.sql"))),
        ("psql -c 'select * from jobs'", each(300, |name, n| format!(" {name} | {n} | passed"))),
        ("./health", each(300, |name, _| format!("{name}.internal OK"))),
        ("python report.py", each(300, |name, n| format!("Processing {name}.csv: {} rows", n * 37 % 911))),
        ("python train.py", each(300, |_, n| format!("epoch {n}/300 loss 0.{}", n * 37 % 911))),
        ("cat prices.csv", each(900, |name, n| format!("{name},EUR,{n}.50"))),
        ("cat export.csv", each(300, |name, n| format!("{name},EUR,{n}.50")).replace('\n', "\r")),
        ("curl -s localhost/items", json.to_string()),
        ("kubectl get pods -o json", format!("{json:#}")),
        ("shipctl build --help", each(200, |name, _| format!("  --{name}  Building the {name}, skipped if ok"))),
        ("rsync -ain --delete a/ b/", each(400, |name, n| format!("{} {name}.js", [">f.st", "*deleting"][n / 390]))),
        ("make -n install", each(200, |name, _| format!("gcc -c -o {name}.o {name}.c"))),
        ("pip install --dry-run x", each(200, |name, _| format!("Collecting {name}"))),
        (
            "go test -cover ./...",
            each(200, |name, n| format!("ok  \tship/{name}\t0.01s\tcoverage: {}.0% of statements", n % 97)),
        ),
        ("ruff check .", each(300, |name, n| format!("src/{name}.py:{n}:5: B006 Do not use mutable defaults"))),
        ("gcc -Wall -c a.c", each(200, |name, n| format!("a.c:{n}:7: warning: unused variable '{name}'"))),
        (
            "docker logs api | tail -300",
            each(300, |name, n| format!("2031-01-02T03:04:{:02}Z INFO Starting {name}", n % 60)),
        ),
        (
            "make check",
            each(300, |name, n| format!("проверка {name}: {}", ["успешно", "ожидалось 120"][usize::from(n == 77)])),
        ),
    ];
    let proxy = shipped();
    for model in ["claude-sonnet-5-6", "gpt-5.5", "deepseek-flash"] {
        let chat = || Conversation { model, ..chat() };
        for (command, output) in &cases {
            let sent = proxy.last_result(chat().shell(command, output));
            assert!(sent == *output, "{command}:\n{sent:.600}");
        }
        for tool in ["mcp__tracker__search_issues", "wait_agent", "Glob", "Grep"] {
            let report = each(400, |name, _| format!("- The {name} is checked before it ships: OK"));
            assert!(proxy.last_result(chat().call(tool, json!({"query": model}), &report)) == report, "{tool}");
        }
    }
}

#[test]
fn every_hit_arrives_grouped_and_with_nothing_to_recall() {
    let sent = shipped().last_result(chat().shell("rg -n weigh", &hits(900)));
    assert!(sent.len() < hits(900).len() && !sent.contains("trommel") && markers::gaps(&sent).is_empty());
    markers::assert_extractive(&hits(900), &sent);
}

#[test]
fn each_kind_of_noise_folds_and_its_verdict_stays() {
    let cases = [
        (
            "pip install -r r.txt",
            each(150, |name, _| format!("Collecting {name}\n  Downloading {name}.whl (9 kB)")),
            "Successfully installed ship-1.0",
        ),
        ("cargo build", each(300, |name, _| format!("   Compiling {name} v0.1.0")), "    Finished `dev` profile in 9s"),
        ("./run.sh", each(300, |name, _| format!("test dock::{name} ... ok")), "test result: ok. 300 passed; 0 failed"),
        ("npx jest", each(300, |name, _| format!("    ✓ weighs the {name} (2 ms)")), "Tests: 300 passed, 300 total"),
        (
            "go test -v",
            each(150, |name, _| format!("=== RUN   Test{name}\n--- PASS: Test{name} (0.00s)")),
            "PASS\nok  \tship\t0.01s",
        ),
        ("docker pull ship", lines(0..300, |n| format!("{n:012x}: Pull complete")), "Status: Downloaded newer image"),
        ("python index.py", lines(0..300, |n| format!("indexed {n}/300 documents")), "done"),
        (
            "python index.py -q",
            lines(0..300, |n| format!("{:3}%|###   | {n}/300\r", n / 3)).replace('\n', "") + "\n",
            "done",
        ),
        ("./wait", lines(0..300, |_| "waiting for the database".to_owned()), "ready"),
    ];
    let proxy = shipped();
    for (command, noise, verdict) in cases {
        let sent = proxy.last_result(chat().shell(command, &format!("{noise}{verdict}\n")));
        assert!(sent.len() < noise.len() / 10 && sent.contains(verdict), "{command}:\n{sent:.600}");
    }
}

#[test]
fn reports_skips_and_slow_tests_outlast_the_passes_around_them() {
    let coverage = each(500, |name, n| format!("src/{name}.py     100    {}    {}%", n % 90, 100 - n % 90));
    let telling = "tests/a.py::test_far SKIPPED (no network)\n--- PASS: TestCrane (12.40s)\n";
    let log = test_log(1, "", "").repeat(3) + &test_log(2, telling, &format!("{coverage}{PASSED}"));
    let sent = shipped().last_result(chat().shell("pytest -v --cov", &log));
    assert!(sent.contains(&coverage) && sent.contains(telling) && sent.len() < coverage.len() + 1500, "{sent}");
}

#[test]
fn noise_in_one_part_of_a_chain_is_no_reason_to_cut_another() {
    let (proxy, noise) = (shipped(), (1..4).map(|seed| test_log(seed, "", PASSED)).collect::<String>());
    let answers = [
        ("git log --oneline -300", each(300, |name, n| format!("{n:07} Updating the {name}"))),
        ("./health", each(300, |name, _| format!("✓ {name}.internal"))),
        ("ls", each(300, |name, _| format!("test_{name}.py"))),
    ];
    for (command, answer) in answers {
        let sent = proxy.last_result(chat().shell(&format!("pytest -v; {command}"), &format!("{noise}{answer}")));
        assert!(sent.contains(&answer) && sent.len() < answer.len() + 1500, "{command}:\n{sent}");
    }
}

#[test]
fn long_output_is_cut_only_when_that_pays() {
    let proxy = shipped();
    let rows = |count| each(count, |name, n| format!("{name} weighs {} kg at the dock of the harbour", n * 37 % 911));
    assert!(proxy.last_result(chat().shell("./ship", &rows(800))) == rows(800));
    assert!(rows(800).len() > 34_000);
    let sent = proxy.last_result(chat().shell("./ship", &rows(2000)));
    assert!(sent.len() < 14_000 && sent.contains(" rows]"), "{sent}");

    // An extra step costs the whole prompt again.
    let mut long = Conversation { system: "Weigh twice. ".repeat(600_000), ..chat() };
    assert!(proxy.last_result(long.shell("./ship", &rows(2100))) == rows(2100));
}

#[test]
fn a_marker_counts_what_is_missing_and_names_whole_paths() {
    let proxy = shipped();
    let sent = proxy.last_result(chat().shell("rg -n weigh", &hits(4000)));
    markers::assert_extractive(&hits(4000), &sent);
    let [(omitted, None)] = &markers::gaps(&sent)[..] else { panic!("{sent}") };
    let counted = format!("{} lines of matches in 10 files: ", omitted.clone().count());
    assert!(sent.contains(&counted) && sent.contains(&format!(" src/{}/dock.rs (400),", name(5))), "{sent}");

    let paths = lines(0..4000, |n| format!("assets/{}/photo_{}.png", name(n / 500), name(n)));
    let sent = proxy.last_result(chat().shell("find assets", &paths));
    assert!(sent.contains("paths in 8 folders: ") && sent.contains(&format!(" assets/{}/ (500),", name(3))), "{sent}");
}

#[test]
fn after_a_recall_that_kind_of_output_is_left_alone_and_the_recall_is_counted() {
    let (proxy, mut chat) = (shipped(), chat());
    let id = markers::id(&proxy.last_result(chat.shell("rg -n weigh", &hits(4000))));
    proxy.results(chat.recall(&id, "2000-2010"));
    let again = hits(4000).replace("weigh", "stow");
    assert!(markers::gaps(&proxy.last_result(chat.shell("rg -n stow", &again))).is_empty());
    markers::id(&proxy.last_result(chat.shell("pytest", &test_log(1, "", PASSED))));

    let counts = &proxy.admin("status")["recalls"]["claude-sonnet-5-6"];
    assert_eq!([&counts["search"]["cuts"], &counts["search"]["recalls"], &counts["log"]["recalls"]], [1, 1, 0]);
    assert_eq!(proxy.metric("trommel_cuts_recalled_total", &["search"]), 1.0);
    let status = printed(&proxy, &["status"]);
    assert!(status.contains("search 1 of 1"), "{status}");
}

#[test]
fn a_model_that_fetches_cuts_again_gets_fewer_also_after_a_restart() {
    let search = |proxy: &Proxy, model, word: &str| {
        let mut chat = Conversation { model, task: word.to_owned(), ..chat() };
        let sent = proxy.last_result(chat.shell(&format!("rg -n {word}"), &hits(4000).replace("weigh", word)));
        (chat, sent)
    };
    // The ledger keeps only the start of a name as long as the second.
    let long = "arn:aws:bedrock:ap-southeast-2:123456789012:inference-profile/global.anthropic.claude-sonnet-4-5-20250929-v1:0";
    for model in ["claude-sonnet-5-6", long] {
        let proxy = shipped();
        let (mut chat, sent) = search(&proxy, model, "weigh");
        proxy.results(chat.recall(&markers::id(&sent), ""));
        let (mut chat, sent) = search(&proxy, model, "stowe");
        if !markers::gaps(&sent).is_empty() {
            proxy.results(chat.recall(&markers::id(&sent), ""));
        }
        proxy.admin("status");
        let proxy = proxy.restart();
        assert!(markers::gaps(&search(&proxy, model, "hoist").1).is_empty());
        assert!(!markers::gaps(&search(&proxy, "gpt-5.5", "lower").1).is_empty());
    }
}

#[test]
fn odd_lines_of_a_long_output_stay_in_any_language() {
    let proxy = shipped();
    let cases = [
        ("make check", "проверка @: успешно", "проверка @: ожидалось 120, получено 118", "make: *** [check] Ошибка 1"),
        ("python import.py", "[10:00:00] 信息 批次 @ 导入完成", "[10:00:00] 批次 @ 字段“税号”为空", "导入结束"),
        ("./prüfen", "Prüfung @ bestanden", "Prüfung @ gescheitert", "Ende"),
    ];
    for (command, usual, odd, end) in cases {
        let is_odd = |n: usize| n % 100 == 50;
        let output = each(4000, |name, n| if is_odd(n) { odd } else { usual }.replace('@', name)) + end;
        let sent = proxy.last_result(chat().shell(command, &output));
        assert!(sent.len() < output.len() / 4 && sent.contains(end), "{command}: {}", sent.len());
        for n in (0..4000).filter(|n| is_odd(*n)) {
            assert!(sent.contains(&odd.replace('@', &name(n))), "{command} lost line {n}");
        }
    }
}

#[test]
fn every_distinct_failure_of_a_long_log_keeps_its_name_message_and_location() {
    type Report = fn(&str, usize, &str) -> String;
    let runners: [(&str, Report); 4] = [
        ("pytest", |name, n, filler| {
            format!("______ test_{name} ______\n{filler}E   KeyError: '{name} is wrong'\n\nsrc/{name}.py:{n}: KeyError")
        }),
        ("npx jest", |name, n, filler| {
            format!("  ● dock › test_{name}\n\n    {name} is wrong\n{filler}      at Object.run (src/{name}.js:{n}:5)")
        }),
        ("npx vitest run", |name, n, filler| {
            format!(" FAIL  dock > test_{name}\nTypeError: {name} is wrong\n{filler} ❯ src/{name}.ts:{n}:5")
        }),
        ("rspec", |name, n, filler| {
            format!(
                "  {n}) test_{name}\n     Failure/Error: weigh\n       {name} is wrong\n{filler}     # ./src/{name}.rb:{n}:in 'weigh'"
            )
        }),
    ];
    let proxy = shipped();
    for (command, report) in runners {
        let filler = |own: &str| each(50, |name, _| format!("        {own}_{name} = crate({name})"));
        let failures = lines(1..200, |n| report(&name(n), n, &filler(&name(n))));
        let cleanup = each(60, |name, _| format!("stopped the {name}"));
        let log = format!("##[group]Run tests\n{failures}Quality gate: not met\n##[group]Clean up\n{cleanup}");
        let sent = proxy.last_result(chat().shell(command, &log));
        assert!(sent.len() < log.len() / 2 && sent.contains("Quality gate: not met"), "{command}: {}", sent.len());
        for (name, n) in (1..200).map(|n| (name(n), n)) {
            let has_location =
                ["py", "js", "ts", "rb"].iter().any(|end| sent.contains(&format!("src/{name}.{end}:{n}:")));
            assert!(
                sent.contains(&format!("test_{name}")) && sent.contains(&format!("{name} is wrong")),
                "{command}: {name}"
            );
            assert!(has_location, "{command}: the place of {name}");
        }
    }
}
