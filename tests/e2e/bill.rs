//! What the ledger says about a request beside its cost: the reason for no saving, what observing would save, what
//! fills the prefix, and the experiment.

use serde_json::json;

use crate::support::home::printed;
use crate::support::outputs::{bulk, source};
use crate::support::{Conversation, Format, Message, Proxy, Setup, eventually};

/// One value of a query, once the ledger has `requests` rows.
#[track_caller]
fn ask<T: rusqlite::types::FromSql>(proxy: &Proxy, requests: i64, query: &str) -> T {
    let count = || proxy.database().query_row("SELECT COUNT(*) FROM requests", [], |row| row.get::<_, i64>(0));
    eventually("the requests are booked", || count().unwrap() == requests);
    proxy.database().query_row(query, [], |row| row.get(0)).unwrap()
}

#[test]
fn a_request_that_saves_nothing_has_its_real_reason() {
    let mut chat = Conversation::new(Format::Chat);
    let request = chat.shell("./ship", &bulk(1)).request();
    let reason = |proxy: &Proxy, request: &Message| {
        proxy.call(request);
        ask::<String>(proxy, 1, "SELECT reason FROM requests")
    };
    let with = |name, value| Setup::new().env(name, value).start();
    assert_eq!(reason(&Proxy::start(), &request), "");
    assert_eq!(reason(&with("TROMMEL_MODES__DEFAULT", "observe"), &request), "observe");
    assert_eq!(reason(&with("TROMMEL_MODES__ADMISSION", "off"), &request), "off");
    assert_eq!(reason(&with("TROMMEL_EXPERIMENT__CONTROL_PERCENT", "100"), &request), "control_group");
    assert_eq!(reason(&Proxy::start(), &chat.request().with("x-trommel-skip", "1")), "skip_header");
    let misspelt = Message::post("/via/opneai/v1/chat/completions", chat.body().to_string());
    assert_eq!(reason(&Proxy::start(), &misspelt), "unknown_upstream");
    let no_shell = Conversation { tools: vec!["read"], ..chat.clone() };
    assert_eq!(reason(&Proxy::start(), &no_shell.request()), "no_recall_route");

    let proxy = Proxy::start();
    let handed = proxy.upstream.hand_over();
    let mut client = proxy.open(&Conversation::new(Format::Chat).request());
    handed().send(&Message::response(401).with_body("{}"));
    assert_eq!(client.read().unwrap().status(), 401);
    assert_eq!(ask::<String>(&proxy, 1, "SELECT reason FROM requests"), "unauthorized");
}

#[test]
fn observing_reports_about_what_being_active_saves_also_across_a_restart() {
    let run = |mode, column: &str| {
        let (mut proxy, mut chat) =
            (Setup::new().env("TROMMEL_MODES__DEFAULT", mode).start(), Conversation::new(Format::Messages));
        for step in 0..6 {
            proxy.results(chat.shell(&format!("./ship {step}"), &bulk(step)));
            if step == 2 {
                ask::<i64>(&proxy, 3, "SELECT 1");
                proxy = proxy.restart();
            }
        }
        assert_eq!(ask::<i64>(&proxy, 6, "SELECT COUNT(*) FROM rewrites JOIN archive ON archive.id = original"), 6);
        ask::<f64>(&proxy, 6, &format!("SELECT SUM({column}) FROM savings"))
    };
    let (saved, would_save) = (run("active", "saved"), run("observe", "would_save"));
    assert!(saved > 0.0 && (would_save / saved - 1.0).abs() < 0.05, "{would_save} against {saved}");
}

#[test]
fn the_prefix_is_booked_by_part_with_each_tools_calls() {
    let (proxy, mut chat) = (Proxy::start(), Conversation::new(Format::Messages));
    chat.tools = vec!["bash", "read", "mcp__docs__find"];
    chat.task = format!("<INSTRUCTIONS>{}</INSTRUCTIONS> Mend the build.", "Be careful. ".repeat(100));
    proxy.results(&chat);
    proxy.results(chat.read("a.rs", &source(0, 0..5)));
    proxy.results(chat.read("b.rs", &source(1, 0..5)));
    proxy.results(chat.call("mcp__docs__find", json!({}), "nothing"));
    let query = "SELECT group_concat(part, ', ') FROM (
        SELECT kind || ' ' || name || ' ' || SUM(requests) || '/' || SUM(conversations) || '/' || SUM(calls) AS part
        FROM prefix_totals GROUP BY kind, name ORDER BY SUM(tokens) DESC)";
    let expected = "rules  4/1/0, tool mcp__docs__find 4/1/1, tool bash 4/1/0, tool read 4/1/2, system  4/1/0";
    assert_eq!(ask::<String>(&proxy, 4, query), expected);
}

#[test]
fn the_experiment_says_that_it_cannot_tell_until_it_can() {
    let proxy = Setup::new().env("TROMMEL_EXPERIMENT__CONTROL_PERCENT", 50).start();
    let converse = |numbers: std::ops::Range<usize>| {
        for number in numbers.clone() {
            let mut chat = Conversation { task: format!("Mend part {number}."), ..Conversation::new(Format::Chat) };
            let send = |chat: &Conversation| proxy.forward(&chat.request().with("x-session-id", number));
            send(&chat);
            send(chat.shell("./ship", &bulk(number)));
        }
        ask::<i64>(&proxy, 2 * numbers.end as i64, "SELECT 1");
        proxy.admin("report")["experiment"].take()
    };
    let early = converse(0..6);
    assert!(
        early["measures"][0]["verdict"] == "unknown" && early["more_conversations"].as_u64() >= Some(34),
        "{early}"
    );
    let later = converse(6..60);
    let verdicts = [0, 1].map(|measure| &later["measures"][measure]["verdict"]);
    assert_eq!(verdicts, ["lower", "unknown"], "{later}");
    let screen = printed(&proxy, &["report"]);
    assert!(screen.contains("For each message") && screen.contains("% less"), "{screen}");
}
