//! Folding loses no own frame, no distinct failure and no verdict, and takes no answer for a log.

use super::{PASSED, chat, each, name, shipped};
use crate::support::outputs::{lines, test_log};
use crate::support::{Conversation, Proxy, markers};

/// What the model gets of `output`, which has to hold every line of `needed`.
#[track_caller]
fn sent_with(proxy: &Proxy, command: &str, output: &str, needed: &str) -> String {
    let sent = proxy.last_result(chat().shell(command, output));
    markers::assert_extractive(output, &sent);
    for line in needed.lines() {
        assert!(sent.lines().any(|kept| kept == line), "`{command}` lost: {line}\n{sent:.6000}");
    }
    sent
}

/// A program's own rows, too many to go whole.
fn rows(seed: usize) -> String {
    lines(0..1500, |n| format!("shipment {seed}-{n} weighs {} kg and waits at the dock", n * 37 % 911))
}

/// `report` in a short log, in a log that is cut to its essentials, and in long output that is no log.
fn assert_stays_everywhere(proxy: &Proxy, report: &str, needed: &str) -> [String; 3] {
    let failed = "===== 1 failed, 300 passed in 2.10s =====\n";
    [
        ("npm test", test_log(1, report, failed)),
        ("make check", format!("{}{}{failed}", rows(1), test_log(1, report, &rows(2)))),
        ("./ship", format!("{}{report}{}", rows(1), rows(2))),
    ]
    .map(|(command, output)| {
        let sent = sent_with(proxy, command, &output, needed);
        assert!(report.len() > 12_000 || sent.len() < 28_000, "{command}: {}", sent.len());
        sent
    })
}

#[test]
fn own_frames_stay_wherever_the_project_lives() {
    let node = "    at run (/usr/src/app/node_modules/jest/build/@.js:9:1)";
    let python = "  File \"/usr/local/lib/python3.12/site-packages/flask/@.py\", line 9, in run";
    let java = "\tat org.junit.runners.Runner.@(Runner.java:9)";
    let cases = [
        ("    at weigh (/usr/src/app/src/@.js:4:2)", node),
        ("    at weigh (/usr/local/lib/shop/internal/@.js:4:2)", node),
        ("    at weigh (/home/dev/my-packages/vendor/@.ts:4:2)", node),
        ("    at weigh (C:\\shop\\src\\@.js:4:2)", "    at run (C:\\shop\\node_modules\\jest\\@.js:9:1)"),
        ("  File \"/usr/src/app/@.py\", line 4, in weigh", python),
        ("  File \"/srv/shop/lib/python/@.py\", line 4, in weigh", python),
        ("  File \"/srv/shop/.tox/py/lib/python3.12/site-packages/shop/@.py\", line 4, in weigh", python),
        ("\tfrom /usr/share/shop/app/gems/@.rb:4:in 'weigh'", "\tfrom /usr/local/bundle/gems/rack-3.1/@.rb:9:in 'run'"),
        ("\tat org.springframework.samples.CartTests.@(CartTests.java:4)", java),
        ("   at Shop.Cart.Weigh() in /usr/src/app/@.cs:line 4", "   at System.Threading.Tasks.Task.@()"),
    ];
    let proxy = shipped();
    for (own, library) in cases {
        let frames = |frame: &str, range| lines(range, |n| frame.replace('@', &name(n)));
        let (inner, outer) = (frames(own, 0..25), frames(own, 25..30));
        let entry = "    at main (src/main.js:1:1)\n";
        let stack = format!("{}{inner}{}{outer}{entry}", frames(library, 0..10), frames(library, 10..30));
        let [folded, cut, _] =
            assert_stays_everywhere(&proxy, &format!("TypeError: no scale\n{stack}"), &(inner + &outer));
        for sent in [folded, cut] {
            assert!(!sent.contains(&library.replace('@', &name(20))), "{library} is a library's");
        }
    }
}

#[test]
fn own_frames_stay_in_traces_of_any_form() {
    let proxy = shipped();
    for frame in [
        "shop/internal/cart.@(0x1)\n\t/usr/src/app/internal/cart/@.go:4 +0x1d",
        "  7: shop::cart::@\n             at ./src/@.rs:4:9",
        "#7 /usr/src/app/src/@.php(4): Cart->weigh()",
        "    #7 0x55d0 in @ /usr/src/app/@.c:4",
        " ❯ weigh src/@.ts:4:9",
    ] {
        let stack = each(70, |name, _| frame.replace('@', name));
        assert_stays_everywhere(&proxy, &format!("panic: no scale\n{stack}"), &stack);
    }
}

#[test]
fn skipped_tests_are_not_counted_as_passing() {
    let skips = each(120, |name, _| format!("tests/a.py::test_{name} SKIPPED"));
    let sent = sent_with(&shipped(), "pytest -v", &test_log(1, &skips, PASSED), PASSED);
    assert!(sent.contains("300 lines of passing tests, 120 lines of skipped tests"), "{sent}");
}

#[test]
fn a_project_that_is_installed_as_a_package_keeps_its_frames() {
    let stack =
        each(12, |name, n| format!("  File \"/venv/lib/python3.12/site-packages/shop/{name}.py\", line {n}, in f"));
    assert_stays_everywhere(&shipped(), &format!("Traceback (most recent call last):\n{stack}KeyError: 7\n"), &stack);
}

#[test]
fn failures_that_differ_only_in_their_values_all_keep_them() {
    let source = lines(0..14, |n| format!("      {n} |   await page.click('#crate-{n}');"));
    let playwright = "  #) [chromium] › cart.spec.ts:#:5 › total\n\n    Error: expect(received).toBe(expected)\n\n";
    let cases = [
        (format!("{playwright}    Expected: 100\n"), "    Received: #", format!("\n{source}\n")),
        (
            format!("  ● cart › total\n\n    expect(received).toEqual(expected)\n{source}"),
            "    +   \"sum\": #,",
            String::new(),
        ),
        (
            "thread 'total' panicked at src/cart.rs:7:5:\nassertion failed\n".to_owned(),
            "  left: #",
            " right: 0\n".to_owned(),
        ),
        ("Failure:\nCartTest [test/cart_test.rb:7]:\nExpected: OK\n".to_owned(), "  Actual: # SKIPPED", String::new()),
        (format!("FAILED: total\n{source}"), "    the basket holds # pears", source.clone()),
        (String::new(), "error: shard #/80 is out of step", String::new()),
    ];
    let proxy = shipped();
    for (before, value, after) in cases {
        let numbered = |text: &str, n: usize| text.replace("#crate", "crate").replace('#', &n.to_string());
        let count = 80;
        let reports: String = (1..=count).map(|n| numbered(&format!("{before}{value}\n{after}"), n)).collect();
        let values = lines(1..count + 1, |n| numbered(value, n));
        assert_stays_everywhere(&proxy, &reports, &values);
        sent_with(&proxy, "npx playwright test", &format!("{reports}  {count} failed\n"), &values);
    }
}

#[test]
fn a_long_message_keeps_the_value_in_its_middle() {
    let crates = "crate, ".repeat(400);
    let message =
        format!("AssertionError: [{crates}barrel, {crates}] is not empty\nReceived: {crates}cask, {crates}\n");
    assert_stays_everywhere(&shipped(), &message, &message);
}

#[test]
fn a_log_is_recognised_whatever_the_length_of_its_reports() {
    let proxy = shipped();
    for length in 0..14 {
        let source = lines(0..length, |n| format!("      const crate{n} = weigh({n});"));
        let stack = lines(0..6, |n| format!("      at run (/app/node_modules/jest/run.js:{n}:1)"));
        let log =
            each(60, |name, _| format!("  ● {name}\n{source}{}", stack.clone() + "      at test (/app/cart.js:4:1)"))
                + "Tests: 60 failed\n";
        let sent = sent_with(&proxy, "./suite", &log, &each(60, |name, _| format!("  ● {name}")));
        assert!(sent.contains("lines of stack frames"), "{length}:\n{sent:.600}");
    }
}

/// Seven modules with the same dependencies, in about 37 KB.
fn modules(heading: &str, row: &str) -> String {
    let rows = each(70, |name, n| row.replace('@', &format!("org.harbour.{name}:harbour-{name}-client:jar:2.{n}.0")));
    (0..7).map(|n| format!("{}\n{rows}", heading.replace('@', &name(n)))).collect()
}

#[test]
fn what_a_build_tool_answers_goes_whole() {
    let tree = modules("[INFO] Building @ 1.0\n[INFO] --- dependency:3.6:tree ---", "[INFO] |  |  +- @:compile");
    let maven = format!("[INFO] Scanning for projects...\n{tree}[INFO] BUILD SUCCESS\n");
    let gradle =
        modules("> Task :@:dependencies", "|    |    +--- @ (*)") + "\\--- a:b:1 FAILED\nBUILD SUCCESSFUL in 2s\n";
    let recipes = modules("make[1]: Entering directory '/src/@'", "gcc -O2 -Wall -c -o @.o");
    let cases = [
        ("mvn dependency:tree", maven.clone()),
        ("./mvnw -B -pl core dependency:list 2>&1", maven.replace("SUCCESS", "FAILURE")),
        ("mvn -q compile && mvn dependency:tree", maven.clone()),
        ("mvn install dependency:tree", maven.clone()),
        ("mvn com.harbour:bom-plugin:1.2:bom", maven.clone()),
        (
            "mvn help:effective-pom",
            modules("[INFO] Building @", "    <artifactId>@</artifactId>") + "[INFO] BUILD SUCCESS\n",
        ),
        ("./gradlew dependencies --configuration testRuntimeClasspath", gradle),
        ("cargo tree -p build", modules("@ v0.1.0", "│   ├── @ v1")),
        ("npm ls --all jest", modules("@@1.0.0", "│ ├── @ deduped") + "npm error code ELSPROBLEMS\n"),
        ("make -nB", recipes.clone()),
        ("make --recon install", recipes),
        ("make sizes", modules("@:", "Checking @ takes 12 kB")),
    ];
    let proxy = shipped();
    for model in ["claude-sonnet-5-6", "gpt-5.5", "deepseek-flash"] {
        for (command, output) in &cases {
            let sent = proxy.last_result(Conversation { model, ..chat() }.shell(command, output));
            assert!(sent == *output, "{command}, {} bytes:\n{sent:.1500}", output.len());
        }
    }
    let downloads = each(900, |name, _| format!("[INFO] Downloading from central: https://repo.test/{name}.pom"));
    let sent = sent_with(&proxy, "mvn dependency:tree", &format!("{downloads}{maven}"), &maven);
    assert!(sent.len() < maven.len() + 500);
}

#[test]
fn what_follows_the_totals_and_a_verdict_before_more_steps_stay() {
    let details = "The totals of the basket\nwere compared with the record of last week\nand the record holds more:\n";
    let (value, place) = ("  should be 1200 but is 1180\n", "  spec/basket_spec.rb line 41, spec/basket_spec.rb:41\n");
    let verdicts = ["Quality gate: not met\n", "Licence review: REJECTED\n", "Size budget: PASSED\n"];
    let proxy = shipped();
    for step in ["##[group]Run ./@", "$ ./@", "##[section]Starting: @", "==> @", "+ ./@"] {
        let step = |title: &str| step.replace('@', title) + "\n";
        let tests = test_log(1, "", &format!("300 examples, 1 off\n{details}{}{value}{place}", details.repeat(3)));
        let gates: String = verdicts.iter().zip(2..).map(|(verdict, n)| step("gate") + &rows(n) + verdict).collect();
        let later: String = (5..9).map(|n| step("store") + &rows(n)).collect();
        let log = format!("{}{tests}{gates}{later}{}{PASSED}exit status 1\n", step("suite"), step("smoke"));
        for command in ["gh run view 7 --log", "make ci", "./ci.sh; git status"] {
            let sent = sent_with(&proxy, command, &log, &format!("{value}{place}{}", verdicts.concat()));
            assert!(sent.len() < 20_000, "{command}: {}", sent.len());
        }
    }
}

#[test]
fn a_line_that_calls_itself_a_verdict_stays_amid_any_text() {
    let text = |range| lines(range, |n| (0..n % 23 + 2).map(|word| name(n + word * 7) + " ").collect());
    let verdict = "Coverage gate: 71.2% is below 80%\n";
    let log = format!("{}{verdict}{}exit status 1\n", test_log(1, "", &text(0..400)), text(400..800));
    assert!(sent_with(&shipped(), "make ci", &log, verdict).len() < log.len() / 4);
}

#[test]
fn a_ci_systems_own_steps_go_unless_they_stop_the_job() {
    let checkout = format!("##[group]Run actions/checkout@v4\n{}The token cannot read this repository\n", rows(1));
    let tests = format!("##[group]Run pytest\n{}", test_log(1, "", "1 failed, 300 passed\n"));
    let (proxy, exit) = (shipped(), "##[error]Process completed with exit code 1.\n");
    assert!(!sent_with(&proxy, "./job", &format!("{checkout}{tests}{exit}"), exit).contains("The token"));
    sent_with(&proxy, "./job", &format!("{checkout}{exit}"), "The token cannot read this repository");
}

#[test]
fn a_line_that_names_what_the_command_names_stays() {
    let cases = [
        ("sudo apt-get install -y graphviz", "Setting up @:amd64 (2.42.2-7) ...", "graphviz"),
        ("apt-get install -y git cmake=3.25.1-1", "Preparing to unpack .../@_3.25.1-1_amd64.deb ...", "cmake"),
        ("pip install 'Flask_Login[test]>=0.6'", "Requirement already satisfied: @>=0.6 in /venv", "flask-login"),
        ("cargo install ripgrep@14", "   Compiling @ v14.1.0", "ripgrep"),
        ("dnf install -y tree", "  Installing : @-2.1.0-1.x86_64", "tree"),
        ("go get example.test/dock/crane@latest", "go: downloading example.test/dock/@ v1.2.0", "crane"),
        ("docker exec box sh -c 'gem install rails'", "Installing @ 7.1.0", "rails"),
        ("./provision postgres", "host @ has answered in good time and is ready for the next shipment", "postgres"),
    ];
    let proxy = shipped();
    for (command, line, named) in cases {
        let (others, named) = (each(900, |name, _| line.replace('@', name)), line.replace('@', named));
        let output = format!("{others}{named}\n{}done\n", others.replace("ka", "ko"));
        assert!(sent_with(&proxy, command, &output, &named).len() < output.len() / 5, "{command}");
    }
    // Every test names the file that it is in.
    let log = test_log(1, "", PASSED);
    assert!(sent_with(&proxy, "pytest -v tests/test_dock_1.py", &log, PASSED).len() < 1000);
}

#[test]
fn a_line_that_the_command_searched_for_outlasts_the_cut_of_a_long_log() {
    let log = format!("{}the crane is idle\n{}FAILED test_dock\n", rows(1), rows(2));
    sent_with(&shipped(), "make check | grep -A7 crane", &log, "the crane is idle");
}

#[test]
fn failures_in_another_language_stay_also_when_they_are_many() {
    let line =
        |name: &str, n: usize| format!("Prüfung {name} {}", ["bestanden", "gescheitert"][usize::from(n % 4 == 1)]);
    let log = each(6000, line) + "make: *** [check] Fehler 1\n";
    let failures: String = log.split_inclusive('\n').filter(|line| line.contains("gescheitert")).collect();
    sent_with(&shipped(), "make check", &log, &failures);
}
