//! Logs and the ledger as one history, which outlives both.

use std::fs;

use serde_json::{Value, json};

use crate::support::home::printed;
use crate::support::logs::{self, assert_dollars, claude, with};
use crate::support::{Conversation, Format, Message, Proxy, Setup, clock, eventually};

const LOG: &str = ".claude/projects/shop/first.jsonl";

fn report(setup: &Setup, arguments: &[&str]) -> Value {
    serde_json::from_str(&printed(setup, &[&["report", "--json"], arguments].concat())).unwrap()
}

/// Sends a request that writes a million tokens, and returns its row in the agent's log.
fn proxied(proxy: &Proxy, id: Option<&str>) -> Value {
    let usage = json!({"input_tokens": 0, "cache_creation_input_tokens": 1_000_000, "cache_read_input_tokens": 0, "output_tokens": 0});
    let body = json!({"id": id, "usage": usage}).to_string();
    proxy.upstream.reply(Message::response(200).with("content-type", "application/json").with_body(body));
    let request = Conversation { model: "plain", ..Conversation::new(Format::Messages) }.request();
    proxy.forward(&request.with("x-claude-code-session-id", "first"));
    with(claude(id.unwrap_or("unseen"), 0, [1_000_000, 0, 0]), "timestamp", jiff::Timestamp::now().to_string())
}

#[test]
fn a_request_in_both_counts_once_under_the_agents_own_id() {
    let proxy = logs::priced().start();
    let (by_id, by_size) = (proxied(&proxy, Some("both")), proxied(&proxy, None));
    let alike = with(proxied(&proxy, Some("only proxied")), "message/id", "only logged");
    logs::write(&proxy, LOG, &[claude("earlier", 0, [2_000_000, 0, 0]), by_id, by_size, alike]);
    proxy.upstream.reply(Message::response(500).with_body("{}"));
    proxy.call(&Conversation::new(Format::Chat).request());
    eventually("all are booked", || proxy.admin("report")["failures"] == 1);

    for whole in [report(&proxy, &["--by", "conversation"]), proxy.admin("report?by=conversation")] {
        assert_eq!(
            json!([whole["source"], whole["requests"], whole["conversations"], whole["groups"][0]["name"]]),
            json!(["both", 5, 1, "first"])
        );
        assert_dollars(&whole["dollars"], 7.5);
    }
    assert_eq!(report(&proxy, &["--logs"])["requests"], 4);
    eventually("the agent's id names it", || {
        proxy.call(&Message::get("/admin/api/conversations/first")).status() == 200
    });
    assert!(printed(&proxy, &["mode", "tool.admission", "off", "--conversation", "first"]).contains("is off in first"));
}

#[test]
fn the_accounts_logs_are_shown_to_nobody_else() {
    let proxy = logs::priced().start();
    logs::write(&proxy, LOG, &[claude("private", 0, [2_000_000, 0, 0])]);
    assert_eq!(proxy.admin("report")["requests"], 1);
    let added = printed(&proxy, &["user", "add", "ada"]);
    let token = added.split_whitespace().find(|word| word.starts_with(trommel_io::store::TOKEN_PREFIX)).unwrap();
    let ask =
        |token: &str| Message::get("/admin/api/report?by=project").with("authorization", format!("Bearer {token}"));
    eventually("the token works", || proxy.call(&ask(token)).status() == 200);
    for request in [ask(token), ask(&proxy.token()).with("x-forwarded-for", "192.0.2.1")] {
        let seen = proxy.call(&request).json();
        assert_eq!(json!([seen["requests"], seen["groups"]]), json!([0, []]));
    }
}

#[test]
fn totals_outlive_the_logs_to_the_local_day_and_hold_no_text() {
    let setup = logs::priced().env("TZ", "IST-5:30");
    // India's midnight falls between these two.
    let rows = [claude("a", 18 * 60 + 20, [1_000_000, 0, 0]), claude("b", 18 * 60 + 40, [2_000_000, 0, 0])];
    let log = logs::write(&setup, LOG, &rows);
    let days = |report: Value| {
        Vec::from_iter(
            report["groups"].as_array().unwrap().iter().map(|it| json!([it["name"], it["dollars"], it["requests"]])),
        )
    };
    let expected = [json!(["2026-06-01", 1.25, 1]), json!(["2026-06-02", 2.5, 1])];
    for rest in [2, 2, 1, 0, 0] {
        logs::write(&setup, LOG, &rows[..rest]);
        assert_eq!(days(report(&setup, &["--by", "day"])), expected, "with {rest} rows");
    }
    fs::remove_file(log).unwrap();
    assert_eq!(days(report(&setup, &["--by", "day", "--since", "2026-06-02"])), expected[1..]);
    let kept = setup.data_dir.join("totals.json");
    assert!(!["shop", "first"].iter().any(|word| fs::read_to_string(&kept).unwrap().contains(word)));

    fs::write(&kept, "[[").unwrap();
    assert!(report(&setup, &[])["notes"].to_string().contains("totals.json is damaged"));
    assert_eq!(fs::read_to_string(&kept).unwrap(), "[[");
}

#[test]
fn the_ledgers_totals_outlive_its_rows() {
    let Some(setup) = clock::stopped(logs::priced()) else { return };
    let proxy = setup.start();
    proxied(&proxy, Some("old"));
    proxy.booked(1);
    let setup = proxy.kill();
    clock::advance(&setup, 200 * 86_400);
    let proxy = setup.start();
    let rows = || proxy.database().query_row("SELECT COUNT(*) FROM requests", [], |row| row.get::<_, i64>(0)).unwrap();
    eventually("the row has expired", || rows() == 0);
    assert_dollars(&report(&proxy, &[])["dollars"], 1.25);
}

#[test]
fn later_work_of_the_same_day_does_not_hide_a_deleted_log() {
    let setup = logs::priced();
    logs::write(&setup, LOG, &[claude("morning", 3 * 60, [1_000_000, 0, 0])]);
    report(&setup, &[]);
    logs::write(&setup, LOG, &[claude("evening", 15 * 60, [2_000_000, 0, 0])]);
    (0..2).for_each(|_| assert_dollars(&report(&setup, &[])["dollars"], 3.75));
}
