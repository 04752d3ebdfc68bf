//! A subscription's quota, and budgets.

use serde_json::{Value, json};
use trommel_core::time::Timestamp;

use crate::statusline::shown;
use crate::support::home::{self, printed};
use crate::support::store::{Store, on_both};
use crate::support::{Conversation, Format, Message, Proxy, Setup, clock, eventually, logs, outputs};
use crate::team::add;

on_both![
    replies_give_the_quota_and_what_filled_it,
    a_person_sees_only_their_own_quota,
    a_budget_holds_across_replicas_and_restarts,
    a_persons_budget_stops_only_that_person,
    a_store_that_cannot_be_read_stops_nothing,
];

const HOUR: i64 = 3600;

fn now() -> i64 {
    Timestamp::now().0 / 1000
}

/// A reply that costs so many cents, whatever the model.
fn costing(cents: u32) -> Message {
    let usage = json!({"input_tokens": 10, "output_tokens": 10, "cost": f64::from(cents) / 100.0});
    let body = json!({"type": "message", "content": [], "usage": usage});
    Message::response(200).with("content-type", "application/json").with_body(body.to_string())
}

fn with_quota(reply: Message, window: &str, used: impl ToString, reset: impl ToString) -> Message {
    let name = |field| format!("anthropic-ratelimit-unified-{window}-{field}");
    reply.with(&name("utilization"), used).with(&name("reset"), reset)
}

fn request(session: &str) -> Message {
    let chat = Conversation { task: format!("Mend the {session}."), ..Conversation::new(Format::Messages) };
    chat.request().with("x-claude-code-session-id", session)
}

fn spend(proxy: &Proxy, request: &Message, reply: Message) {
    proxy.upstream.reply(reply);
    proxy.forward(request);
}

fn seen_by(proxy: &Proxy, token: &str, path: &str) -> Value {
    proxy.call(&Message::get(&format!("/admin/api/{path}")).with("x-trommel-token", token)).json()
}

fn save(proxy: &Proxy, settings: Value) -> Message {
    let request = Message::request("PATCH", "/admin/api/settings").with("content-type", "application/json");
    proxy.call(&request.with_body(settings.to_string()))
}

fn columns(rows: &Value, fields: &[&str]) -> Value {
    rows.as_array().unwrap().iter().map(|row| Value::from_iter(fields.iter().map(|it| row[it].clone()))).collect()
}

fn report(setup: &Setup) -> Value {
    serde_json::from_str(&printed(setup, &["report", "--json"])).unwrap()
}

/// The error that a request gets, once a budget stops it.
#[track_caller]
fn stopped(proxy: &Proxy, request: &Message) -> Message {
    // This makes the server read the ledger now.
    proxy.metric("trommel_budgets_reached", &[]);
    let response = proxy.call(request);
    let status = if request.path() == Format::Messages.path() { 402 } else { 400 };
    assert_eq!((response.status(), response.header("x-should-retry")), (status, Some("false")));
    assert!(proxy.upstream.take().is_empty());
    response
}

fn replies_give_the_quota_and_what_filled_it(store: &Store) {
    let (proxy, reset) = (store.setup().start(), now() + HOUR);
    let both = |cents, used| with_quota(with_quota(costing(cents), "5h", used, reset), "7d", 0.25, reset + 48 * HOUR);
    spend(&proxy, &request("pump"), both(75, 0.5));
    spend(&proxy, &request("valve"), both(25, 0.75));
    spend(&proxy, &request("on a key"), costing(900));
    let quota = proxy.booked(3)["quota"].take();
    assert_eq!(
        columns(&quota, &["subscription", "window", "used", "resets_at", "has_reset", "limit_hits"]),
        json!([
            ["claude", "5h", 0.75, reset * 1000, false, []],
            ["claude", "7d", 0.25, (reset + 48 * HOUR) * 1000, false, []]
        ])
    );
    let shares = &quota[0]["conversations"];
    assert_eq!(
        columns(shares, &["conversation", "title"]),
        json!([["pump", "Mend the pump."], ["valve", "Mend the valve."]])
    );
    logs::assert_dollars(&shares[0]["estimated_share"], 0.75);
    assert_eq!(proxy.metric("trommel_quota_used_ratio", &["claude", "5h"]), 0.75);

    // The same reset, given a second later.
    let refusal = with_quota(Message::response(429).with_body("{}"), "5h", 0.99, reset + 1);
    for _ in 0..2 {
        proxy.upstream.reply(refusal.clone().with("anthropic-ratelimit-unified-5h-status", "rejected"));
        assert_eq!(proxy.call(&request("pump")).header("anthropic-ratelimit-unified-5h-status"), Some("rejected"));
    }
    proxy.booked(5);
    let setup = proxy.kill();
    let quota = report(&setup)["quota"].take();
    assert_eq!((&quota[0]["used"], quota[0]["limit_hits"].as_array().unwrap().len()), (&json!(0.99), 1));
    for screen in ["report", "status"].map(|command| printed(&setup, &[command])) {
        assert!(screen.contains("1 time, last") && screen.contains("estimated from list prices: pump"), "{screen}");
    }
}

fn a_person_sees_only_their_own_quota(store: &Store) {
    let [ann, bob] = ["ann", "bob"].map(|name| add(&store.setup(), name));
    let (proxy, reset) = (store.setup().start(), now() + HOUR);
    shown(&proxy, &status_input(11.0, reset));
    spend(&proxy, &request("pump").with("x-trommel-token", &ann), with_quota(costing(1), "5h", 0.5, reset));
    let codex = costing(1).with("x-codex-primary-used-percent", "12.5").with("x-codex-primary-window-minutes", 300);
    spend(&proxy, &request("valve").with("x-trommel-token", &bob), codex.with("x-codex-primary-reset-at", reset));
    let fields = ["user", "subscription", "used"];
    let all = json!([[null, "claude", 0.11], ["ann", "claude", 0.5], ["bob", "codex", 0.125]]);
    assert_eq!(columns(&proxy.booked(2)["quota"], &fields), all);
    for path in ["status", "report"] {
        let quota = seen_by(&proxy, &ann, path)["quota"].take();
        assert_eq!(columns(&quota, &fields), json!([all[1]]));
        assert_eq!(columns(&quota[0]["conversations"], &["conversation"]), json!([["pump"]]));
    }
    assert!(!proxy.call(&Message::get("/metrics")).text().contains("\"ann\""));
}

#[test]
fn headers_that_cannot_be_true_are_relayed_and_not_believed() {
    let (proxy, reset) = (Proxy::start(), (now() + HOUR).to_string());
    let uses = ["NaN", "inf", "-0.1", "1e300", "<b>", ""].map(|used| (used, &*reset));
    let resets = ["NaN", "0", "-1e99", "1e99", "9223372036854775807", "soon"].map(|reset| ("0.5", reset));
    for (used, reset) in uses.into_iter().chain(resets) {
        spend(&proxy, &request("pump"), with_quota(costing(1), "5h", used, reset));
    }
    for minutes in ["0", "-300", "1e18", "NaN"] {
        let reply = costing(1).with("x-codex-primary-used-percent", 5).with("x-codex-primary-reset-at", &reset);
        spend(&proxy, &request("pump"), reply.with("x-codex-primary-window-minutes", minutes));
    }
    assert_eq!(proxy.booked(16)["quota"], json!([]));
}

#[test]
fn codexs_logs_give_the_quota_without_a_proxy() {
    let (setup, now) = (logs::priced(), now());
    let write = |id: &str, steps: &[(i64, u32, Value)]| {
        let row = |ago: i64, kind, payload| {
            let time = jiff::Timestamp::from_second(now - ago).unwrap().to_string();
            json!({"timestamp": time, "type": kind, "payload": payload})
        };
        let mut rows = vec![
            row(9 * HOUR, "session_meta", json!({"id": id})),
            row(9 * HOUR, "turn_context", json!({"model": "plain"})),
        ];
        rows.extend(steps.iter().map(|(ago, output, limits)| {
            let info = json!({"last_token_usage": {"output_tokens": output}});
            row(*ago, "event_msg", json!({"type": "token_count", "info": info, "rate_limits": limits}))
        }));
        logs::write(&setup, &format!(".codex/sessions/{id}.jsonl"), &rows);
    };
    let limits =
        |used, reset: i64| json!({"primary": {"used_percent": used, "window_minutes": 300, "resets_at": now + reset}});
    let older = json!({"primary": {"used_percent": 100, "window_minutes": 299, "resets_in_seconds": 2 * HOUR}});
    let mut of_one_model = limits(3, HOUR);
    of_one_model["limit_id"] = json!("codex_small");
    write("early", &[(8 * HOUR, 9000, older), (7 * HOUR, 9000, limits(100, -6 * HOUR)), (HOUR, 100, limits(10, HOUR))]);
    write("late", &[(60, 100, limits(40, HOUR)), (50, 100, of_one_model), (40, 100, json!({"primary": "none"}))]);
    let quota = report(&setup)["quota"].take();
    assert_eq!(columns(&quota, &["subscription", "window", "used"]), json!([["codex", "5h", 0.4]]));
    assert_eq!(columns(&quota[0]["limit_hits"], &["at"]), json!([[(now - 8 * HOUR) * 1000]]));
    assert_eq!(columns(&quota[0]["conversations"], &["conversation"]), json!([["late"], ["early"]]));
    logs::assert_dollars(&quota[0]["conversations"][0]["estimated_share"], 0.75);
}

fn status_input(percent: f64, reset: i64) -> String {
    let limits = json!({"five_hour": {"used_percentage": percent, "resets_at": reset}, "seven_day": null});
    json!({"session_id": "mine", "rate_limits": limits}).to_string()
}

#[test]
fn the_status_line_shows_its_quota_and_remembers_it_for_the_report() {
    let (setup, reset) = (logs::priced(), now() + HOUR);
    let mut row = logs::claude("a", 0, [1000, 0, 10]);
    (row["timestamp"], row["message"]["model"]) =
        (json!(jiff::Timestamp::now().to_string()), json!("claude-sonnet-4-5"));
    logs::write(&setup, ".claude/projects/p/mine.jsonl", &[row]);
    home::write(&setup, "data/quota.json", "damaged");
    let until = jiff::Timestamp::from_second(reset).unwrap().strftime("%H:%M");
    assert!(shown(&setup, &status_input(42.0, reset)).ends_with(&format!(" · 5h 42% until {until}")));
    // An idle session gives what it heard last.
    shown(&setup, &status_input(30.0, reset));
    assert!(!shown(&setup, &status_input(90.0, reset - 2 * HOUR)).contains("5h"));
    let quota = report(&setup)["quota"].take();
    assert_eq!(columns(&quota, &["subscription", "used"]), json!([["claude", 0.42]]));
    assert_eq!(quota[0]["conversations"][0]["estimated_share"], 1.0);
    assert!(!setup.data_dir.join("trommel.db").exists());
}

fn with_budget(setup: Setup, setting: &str) -> Option<Setup> {
    clock::stopped(setup.env(&format!("TROMMEL_BUDGET__{setting}"), 1).env("TROMMEL_BUDGET__ACTION", "Stop"))
}

fn a_budget_holds_across_replicas_and_restarts(store: &Store) {
    let start = || with_budget(store.setup(), "MONTHLY_DOLLARS").map(Setup::start);
    let Some((one, other)) = start().zip(start()) else { return };
    spend(&one, &request("pump"), costing(60));
    one.booked(1);
    spend(&other, &request("valve"), costing(60));
    other.booked(2);
    let error = stopped(&one, &request("pump")).json();
    assert_eq!((&error["type"], &error["error"]["type"]), (&json!("error"), &json!("billing_error")));
    for format in Format::ALL {
        let error = stopped(&other, &Conversation::new(format).request().with("x-trommel-skip", 1)).json();
        assert!(error["error"]["message"].as_str().unwrap().contains("budget.monthly_dollars"));
    }
    assert_eq!(
        [other.metric("trommel_budget_stops_total", &[]), other.metric("trommel_faults_total", &[])],
        [3.0, 0.0]
    );
    other.forward(&Message::post("/v1/messages/count_tokens", request("pump").body));

    let one = one.restart();
    assert_eq!(one.call(&request("pump")).status(), 402);
    clock::advance(&one, 31 * 24 * HOUR);
    one.forward(&request("pump"));
}

fn a_persons_budget_stops_only_that_person(store: &Store) {
    let [ann, bob] = ["ann", "bob"].map(|name| add(&store.setup(), name));
    let Some(setup) = with_budget(store.setup(), "PERSON_DAILY_DOLLARS") else { return };
    let proxy = setup.env("TROMMEL_BUDGET__DAILY_DOLLARS", 5).start();
    let by = |token: &str| request("pump").with("x-trommel-token", token);
    spend(&proxy, &by(&ann), costing(150));
    proxy.booked(1);
    assert!(stopped(&proxy, &by(&ann)).text().contains("your daily budget"));
    spend(&proxy, &by(&bob), costing(50));
    proxy.booked(3);
    let limits = seen_by(&proxy, &bob, "status")["budget"]["limits"].take();
    assert_eq!(columns(&limits, &["user", "dollars", "is_reached"]), json!([[null, 5.0, false], ["bob", 1.0, false]]));
    assert!(limits[0]["spent"].is_null());
    logs::assert_dollars(&limits[1]["spent"], 0.5);
    spend(&proxy, &request("valve"), costing(400));
    logs::assert_dollars(&proxy.booked(4)["budget"]["limits"][0]["spent"], 6.0);
    assert!(stopped(&proxy, &by(&bob)).text().contains("the shared daily budget"));
}

fn a_store_that_cannot_be_read_stops_nothing(store: &Store) {
    let Some(proxy) = with_budget(store.setup(), "DAILY_DOLLARS").map(Setup::start) else { return };
    spend(&proxy, &request("pump"), costing(200));
    proxy.booked(1);
    stopped(&proxy, &request("pump"));
    store.execute("ALTER TABLE request_totals RENAME TO lost");
    eventually("the fault is counted", || proxy.metric("trommel_faults_total", &["\"budget\""]) > 0.0);
    proxy.forward(&request("pump"));
}

#[test]
fn a_budget_warns_by_default_and_its_day_is_the_servers() {
    let Some(setup) = clock::stopped(Setup::new()) else { return };
    // It is 22:00 there.
    let proxy = setup.env("TZ", "EAST-10").start();
    for (key, bad) in [("daily_dollars", json!(-1)), ("monthly_dollars", json!("nan")), ("action", json!("halt"))] {
        let key = format!("budget.{key}");
        let refusal = save(&proxy, json!({&key: bad}));
        assert!(refusal.status() == 400 && refusal.text().contains(&key), "{}", refusal.text());
    }
    assert_eq!(save(&proxy, json!({"budget.daily_dollars": 2})).status(), 200);
    spend(&proxy, &request("pump"), costing(300));
    let budget = proxy.booked(1)["budget"].take();
    let midnight = (clock::now(&proxy) + 2 * HOUR) * 1000;
    assert_eq!(columns(&budget["limits"], &["period", "is_reached", "resets_at"]), json!([["day", true, midnight]]));
    assert_eq!(proxy.metric("trommel_budgets_reached", &["everyone", "daily"]), 1.0);
    assert!(shown(&proxy, r#"{"session_id": "pump"}"#).ends_with(" · daily budget spent"));
    assert!(printed(&proxy, &["status"]).contains("$3.00 of $2.00 daily for everyone"));
    proxy.forward(&request("pump"));

    assert_eq!(save(&proxy, json!({"budget.action": "stop"})).status(), 200);
    stopped(&proxy, &request("pump"));
    clock::advance(&proxy, 2 * HOUR);
    proxy.forward(&request("pump"));
}

#[test]
fn a_month_needs_a_ledger_that_remembers_it() {
    let setup = Setup::new().env("TROMMEL_BUDGET__MONTHLY_DOLLARS", 5).env("TROMMEL_STORE__LEDGER_DAYS", 7);
    assert!(setup.refusal().contains("store.ledger_days to be at least 31"));
}

#[test]
fn a_trommel_on_the_way_does_not_blame_its_edits_for_a_stop() {
    let Some(far) = with_budget(Setup::new(), "DAILY_DOLLARS").map(Setup::start) else { return };
    spend(&far, &request("pump"), costing(200));
    far.booked(1);
    let near = Proxy::start();
    let mut chat = Conversation::new(Format::Responses);
    near.upstream.reply(stopped(&far, &chat.request()));
    assert_eq!(near.call(&chat.shell("./report", &outputs::bulk(1)).request()).status(), 400);
    assert_ne!(chat.results_in(&near.upstream.take_one()), [outputs::bulk(1)]);
    assert_eq!(near.booked(1)["held_back"], json!([]));
}
