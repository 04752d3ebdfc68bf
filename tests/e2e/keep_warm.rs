//! `cache.keep-warm`, on a model whose cache lasts five minutes, and a clock that only the test moves.

use serde_json::{Value, json};

use crate::support::browser::Browser;
use crate::support::clock::{self, advance};
use crate::support::home::printed;
use crate::support::outputs::bulk;
use crate::support::store::{Store, on_both};
use crate::support::{Conversation, Format, Message, Proxy, Setup, eventually, gzip};

on_both![
    the_daily_cap_holds_across_replicas_and_restarts,
    a_replica_leaves_a_conversation_that_another_has_served,
    the_ledgers_gaps_decide_whether_to_ping,
    pings_end_when_another_process_deletes_the_conversation_or_the_person,
];

const MODELS: &str = "[[model]]\nname = 'warm'\nmatches = '^warm'\ninput = 2.0\ncached = 0.1\nwrite = 2.5\n\
    output = 10.0\nlifetime_minutes = 5\nlong_lifetime_minutes = 60\nbinds_history = true\n";
/// The seconds from one use of the cache to the ping that follows it, and to the cache's end.
const INTERVAL: i64 = 285;
const LIFETIME: i64 = 300;
const KEY: &str = "sk-ant-api03-held-in-memory";
/// Reading this prompt costs 10,000 millionths of a dollar, and writing it again 240,000 more.
const TOKENS: u32 = 100_000;

fn priced(setup: Setup) -> Setup {
    std::fs::create_dir_all(&setup.data_dir).unwrap();
    std::fs::write(setup.data_dir.join("models.toml"), MODELS).unwrap();
    setup
}

/// `None` where the clock cannot be stopped.
fn activated(setup: Setup) -> Option<Setup> {
    printed(&setup, &["mode", "cache.keep-warm", "active"]);
    clock::stopped(priced(setup))
}

fn active() -> Option<Proxy> {
    activated(Setup::new()).map(Setup::start)
}

fn chat() -> Conversation {
    Conversation { model: "warm", ..Conversation::new(Format::Messages) }
}

/// The conversation's next request, with `fields` added.
fn request_with(session: &str, chat: &Conversation, fields: Value) -> Message {
    let mut body = chat.body();
    (body["max_tokens"], body["stream"]) = (json!(4096), json!(true));
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    Message::post("/v1/messages?beta=true", body.to_string())
        .with("x-api-key", KEY)
        .with("x-claude-code-session-id", session)
}

fn request(session: &str, chat: &Conversation) -> Message {
    request_with(session, chat, json!({}))
}

fn usage(read: u32, output: u32) -> Value {
    json!({"input_tokens": 0, "cache_read_input_tokens": read, "cache_creation_input_tokens": TOKENS - read, "output_tokens": output})
}

fn streamed(read: u32, stop_reason: &str) -> Message {
    let start = json!({"message": {"stop_reason": null, "usage": usage(read, 1)}});
    let end = json!({"delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": 50}});
    Message::response(200)
        .with("content-type", "text/event-stream")
        .with_body(format!("data: {start}\n\ndata: {end}\n\n"))
}

fn without_output(read: u32) -> Message {
    at_the_limit(usage(read, 0))
}

fn at_the_limit(usage: Value) -> Message {
    let body = json!({"content": [], "stop_reason": "max_tokens", "usage": usage});
    Message::response(200).with("content-type", "application/json").with_body(body.to_string())
}

/// Returns the request as the upstream received it.
fn step(proxy: &Proxy, request: &Message, reply: Message) -> Message {
    proxy.upstream.reply(reply);
    proxy.forward(request)
}

fn call_tool(proxy: &Proxy, request: &Message) -> Message {
    step(proxy, request, streamed(0, "tool_use"))
}

fn pings(proxy: &Proxy, outcome: &str) -> f64 {
    proxy.metric("trommel_pings_total", &[outcome])
}

#[track_caller]
fn await_pings(proxy: &Proxy, outcome: &str, count: u32) {
    eventually(&format!("{count} pings were {outcome}"), || pings(proxy, outcome) == f64::from(count));
}

/// Moves the clock on to the next ping, which finds the cache, and then past the end that the cache would have had.
fn keep_once(proxy: &Proxy) {
    proxy.upstream.reply(without_output(TOKENS));
    advance(proxy, INTERVAL);
    await_pings(proxy, "kept", 1);
    proxy.upstream.take_one();
    advance(proxy, LIFETIME - INTERVAL + 1);
}

/// The seconds between two witnesses.
const APART: i64 = 5;

/// Pauses two new conversations, one after the other, and returns their sessions.
fn witnesses(proxy: &Proxy) -> [String; 2] {
    [0, APART].map(|later| {
        advance(proxy, later);
        let session = format!("witness {}", clock::now(proxy));
        call_tool(proxy, &request(&session, &chat()));
        session
    })
}

/// The sessions that are pinged when their time comes, once there are `at_least` as many. One witness is due with them,
/// and one after them, so its ping shows that they have had their turn. Both pings fail, at the worst price.
fn pinged(proxy: &Proxy, at_least: usize) -> Vec<String> {
    let (witnesses, mut sessions) = (witnesses(proxy), Vec::new());
    for (witness, seconds) in witnesses.iter().zip([INTERVAL - APART, APART]) {
        advance(proxy, seconds);
        eventually(&format!("{witness} and {at_least} more are pinged"), || {
            let session = |ping: &Message| ping.header("x-claude-code-session-id").unwrap().to_owned();
            sessions.extend(proxy.upstream.take().iter().map(session));
            sessions.contains(witness) && sessions.len() > at_least
        });
        sessions.retain(|session| session != witness);
    }
    sessions.sort();
    sessions
}

#[track_caller]
fn assert_pinged(proxy: &Proxy, sessions: &[&str]) {
    assert_eq!(pinged(proxy, sessions.len()), sessions);
}

#[track_caller]
fn await_value(proxy: &Proxy, query: &str, expected: i64) {
    let value = || proxy.database().query_row(query, [], |row| row.get::<_, Option<i64>>(0)).unwrap();
    eventually(&format!("{query} gives {expected}"), || value() == Some(expected));
}

/// A sum over the decision's savings, in millionths of a dollar.
fn millionths(column: &str) -> String {
    format!("SELECT CAST(ROUND(SUM({column}) * 1e6) AS INTEGER) FROM savings WHERE decision = 'cache.keep-warm'")
}

#[test]
fn a_ping_is_the_request_as_it_was_sent_and_the_next_request_gets_the_credit() {
    let (Some(proxy), mut chat) = (active(), chat()) else { return };
    let first = request("a", chat.shell("./ship", &bulk(1)));
    let sent = call_tool(&proxy, &first.clone().with("content-encoding", "gzip").with_body(gzip(&first.body)));
    assert!(sent.body.len() < first.body.len());
    for count in 1..=2 {
        proxy.upstream.reply(without_output(TOKENS));
        advance(&proxy, INTERVAL);
        await_pings(&proxy, "kept", count);
    }

    let expected = sent.text().replace(r#""max_tokens":4096,"stream":true"#, r#""max_tokens":0,"stream":false"#);
    for ping in proxy.upstream.take() {
        assert_eq!((ping.text(), ping.path()), (expected.as_str(), "/v1/messages?beta=true"));
        assert_eq!((ping.header("x-api-key"), ping.header("content-encoding")), (Some(KEY), None));
    }
    step(&proxy, &request("a", chat.shell("true", "")), streamed(TOKENS, "end_turn"));
    await_value(&proxy, &millionths("saved"), 240_000 - 2 * 10_000);
    await_value(&proxy, "SELECT COUNT(*) FROM requests WHERE kind = 'ping' AND ROUND(cost * 1e6) = 10000", 2);
    await_value(&proxy, "SELECT SUM(milliseconds) FROM requests WHERE kind = 'ping'", 0);
    let has_key = |bytes: &[u8]| memchr::memmem::find(bytes, KEY.as_bytes()).is_some();
    assert!(!proxy.log().contains(KEY) && !proxy.files().iter().any(|file| has_key(&std::fs::read(file).unwrap())));
}

#[test]
fn a_miss_after_a_ping_is_not_blamed_on_the_pause() {
    let (Some(proxy), mut chat) = (active(), chat()) else { return };
    call_tool(&proxy, &request("a", &chat));
    keep_once(&proxy);
    chat.system += " Be brief.";
    call_tool(&proxy, &request("a", chat.shell("true", "")));
    await_value(&proxy, "SELECT COUNT(*) FROM requests WHERE miss_cause = 'system'", 1);
    await_value(&proxy, &millionths("saved"), -10_000);
}

#[test]
fn a_cache_that_needed_a_ping_and_a_repair_is_credited_once() {
    let Some(setup) = activated(Setup::new().env("TROMMEL_MODES__CACHE_REPAIR", "active")) else { return };
    let (proxy, mut chat) = (setup.start(), chat());
    let offering = |chat: &Conversation, names: [&str; 2]| {
        let tools = names.map(|name| json!({"name": name, "input_schema": {"type": "object"}}));
        request_with("a", chat, json!({"tools": tools, "cache_control": {"type": "ephemeral"}}))
    };
    call_tool(&proxy, &offering(&chat, ["bash", "read"]));
    keep_once(&proxy);
    let sent = step(&proxy, &offering(chat.shell("true", ""), ["read", "bash"]), streamed(TOKENS, "end_turn"));
    assert!(sent.text().contains(r#""tools":[{"name":"bash""#), "{}", sent.text());
    await_value(&proxy, "SELECT CAST(ROUND(SUM(saved) * 1e6) AS INTEGER) FROM savings", 240_000 - 10_000);
}

#[test]
fn only_an_ordinary_step_with_an_api_key_is_pinged() {
    let (Some(proxy), chat) = (active(), chat()) else { return };
    let keyless = |session| {
        let mut request = request(session, &chat);
        request.headers.retain(|(name, _)| name != "x-api-key");
        request
    };
    let subagent = |session| request(session, &chat).with("x-claude-code-agent-id", "helper");
    for request in [
        Message {
            start: request("", &chat).start.replace("messages", "messages/count_tokens"),
            ..request("count", &chat)
        },
        keyless("no key"),
        keyless("login").with("authorization", "Bearer sk-ant-oat01-x"),
        request("login and key", &chat).with("authorization", "Bearer sk-ant-oat01-x"),
        keyless("web token").with("authorization", "Bearer eyJhbGciOi.x.y"),
        keyless("other login").with("authorization", "Bearer gho_x"),
        keyless("login as key").with("x-api-key", "sk-ant-oat01-x"),
        request("oauth", &chat).with("anthropic-beta", "claude-code-20250219,oauth-2025-04-20"),
        request("side", &chat).with("x-claude-code-request-class", "auxiliary"),
        request("compaction", &chat).with("x-claude-code-request-class", "compaction"),
        request("skipped", &chat).with("x-trommel-skip", "1"),
        request_with("thinking", &chat, json!({"thinking": {"type": "enabled", "budget_tokens": 2000}})),
        request_with("forced", &chat, json!({"tool_choice": {"type": "any"}})),
        request_with("format", &chat, json!({"output_config": {"format": {"type": "json_schema"}}})),
    ] {
        call_tool(&proxy, &request);
    }
    step(&proxy, &subagent("finished subagent"), streamed(0, "end_turn"));
    step(&proxy, &request("first answer", &chat), streamed(0, "end_turn"));
    step(&proxy, &request("own ping", &chat), without_output(TOKENS));
    call_tool(&proxy, &request("own ping", chat.clone().shell("true", "")));
    proxy.upstream.reply(Message::response(500).with_body("{}"));
    proxy.call(&request("failed", &chat));
    proxy.upstream.take_one();
    call_tool(&proxy, &subagent("working subagent"));
    call_tool(&proxy, &request("ordinary", &chat));
    call_tool(&proxy, &keyless("bearer key").with("authorization", "Bearer sk-gateway"));
    call_tool(&proxy, &keyless("named key").with("x-api-key", "gateway"));
    let probed = request("probed", chat.clone().shell("true", ""));
    call_tool(&proxy, &probed);
    step(&proxy, &probed.with("x-claude-code-request-class", "auxiliary"), without_output(0));
    assert_pinged(&proxy, &["bearer key", "named key", "ordinary", "probed", "working subagent"]);
}

#[test]
fn a_harness_that_pings_in_a_side_call_gets_no_pings() {
    let (Some(proxy), mut chat) = (active(), chat()) else { return };
    let first = request("a", chat.shell("true", ""));
    call_tool(&proxy, &first);
    step(&proxy, &first.with("x-claude-code-request-class", "auxiliary"), without_output(TOKENS));
    assert_pinged(&proxy, &[]);
    call_tool(&proxy, &request("a", chat.shell("true", "")));
    assert_pinged(&proxy, &[]);
}

#[test]
fn a_pause_ends_with_a_request_a_compaction_a_switch_or_a_deletion() {
    let (Some(proxy), mut chat) = (active(), chat()) else { return };
    chat.shell("true", "");
    let paused = |session: &str| {
        call_tool(&proxy, &request(session, &chat));
        let query = "SELECT conversation FROM requests WHERE session = ?";
        let id = || proxy.database().query_row(query, [session], |row| row.get::<_, String>(0));
        eventually("it is in the ledger", || id().is_ok());
        format!("/admin/api/conversations/{}", id().unwrap())
    };
    assert_eq!(proxy.call(&Message::request("DELETE", &paused("deleted"))).status(), 200);
    let switch = Message::request("PUT", &format!("{}/modes/cache.keep-warm", paused("switched off")));
    assert_eq!(
        proxy.call(&switch.with("content-type", "application/json").with_body(r#"{"mode": "off"}"#)).status(),
        200
    );
    paused("compacted");
    call_tool(&proxy, &request("compacted", &chat).with("x-claude-code-request-class", "compaction"));
    paused("busy");
    let unanswered = proxy.upstream.hand_over();
    let _open = (proxy.open(&request("busy", chat.shell("true", ""))), unanswered());
    proxy.upstream.take_one();
    assert_pinged(&proxy, &[]);
}

#[test]
fn a_cache_that_lapsed_during_the_reply_is_not_pinged() {
    let Some(proxy) = active() else { return };
    let slow = proxy.upstream.hand_over();
    let (mut client, mut upstream) = (proxy.open(&request("a", &chat())), slow());
    advance(&proxy, LIFETIME + 1);
    upstream.send(&streamed(0, "tool_use"));
    assert_eq!(client.read().unwrap().status(), 200);
    await_pings(&proxy, "too_late", 1);
    proxy.upstream.take_one();
    await_value(&proxy, "SELECT CAST(ROUND(SUM(dollars) * 1e6) AS INTEGER) FROM ping_days", 0);
}

#[test]
fn no_ping_is_sent_unless_it_counts_towards_the_cap() {
    let Some(proxy) = active() else { return };
    proxy.database().execute_batch("DROP TABLE ping_days").unwrap();
    call_tool(&proxy, &request("a", &chat()));
    advance(&proxy, INTERVAL);
    await_pings(&proxy, "store_failed", 1);
    assert!(proxy.upstream.take().is_empty());
}

#[test]
fn a_cap_that_is_no_amount_is_refused() {
    for cap in ["-1", "nan", "inf", "five"] {
        let refusal = Setup::new().env("TROMMEL_KEEP_WARM__DAILY_DOLLARS", cap).refusal();
        assert!(refusal.to_lowercase().contains("daily_dollars"), "{cap}: {refusal}");
    }
}

#[test]
fn a_person_who_keeps_coming_back_is_waited_for() {
    let (Some(proxy), mut chat) = (active(), chat()) else { return };
    for _ in 0..3 {
        step(&proxy, &request("a", chat.shell("true", "")), streamed(TOKENS, "end_turn"));
    }
    assert_pinged(&proxy, &["a"]);
}

#[test]
fn the_control_group_is_not_pinged() {
    let Some(proxy) = active() else { return };
    // The witnesses begin before the experiment, and so stay out of the group.
    witnesses(&proxy);
    advance(&proxy, -APART);
    let proxy = proxy.kill().env("TROMMEL_EXPERIMENT__CONTROL_PERCENT", 100).start();
    call_tool(&proxy, &request("a", &chat()));
    assert_pinged(&proxy, &[]);
}

#[test]
fn an_error_a_rewrite_or_an_answer_ends_a_conversations_pings() {
    let run = |answer: Message, outcome, day: i64| {
        let (Some(proxy), mut chat) = (active(), chat()) else { return };
        call_tool(&proxy, &request("a", &chat));
        proxy.upstream.reply(answer);
        advance(&proxy, INTERVAL);
        await_pings(&proxy, outcome, 1);
        assert_eq!(proxy.upstream.take_one().header("x-claude-code-session-id"), Some("a"));
        assert_pinged(&proxy, &[]);
        let await_books = |proxy: &Proxy, witnesses: i64| {
            await_value(proxy, "SELECT COUNT(*) FROM requests WHERE kind = 'ping'", 1 + witnesses);
            let spent = "SELECT CAST(ROUND(SUM(dollars) * 1e6) AS INTEGER) FROM ping_days";
            await_value(proxy, spent, day + witnesses * 250_000);
        };
        await_books(&proxy, 2);
        let proxy = proxy.restart();
        call_tool(&proxy, &request("a", chat.shell("true", "")));
        assert_pinged(&proxy, &[]);
        await_books(&proxy, 4);
    };
    std::thread::scope(|scope| {
        scope.spawn(|| run(Message::response(529).with_body("{}"), "failed", 0));
        scope.spawn(|| run(Message::response(504).with_body("{}"), "failed", 250_000));
        scope.spawn(|| run(Message::response(307).with("location", "/elsewhere").with_body("{}"), "failed", 0));
        scope.spawn(|| run(at_the_limit(usage(TOKENS, 500)), "answered", 15_000));
        run(without_output(40_000), "rewrote", 154_000);
    });
}

#[test]
fn a_ping_that_breaks_off_behind_the_next_request_is_the_last() {
    let (Some(proxy), mut chat) = (active(), chat()) else { return };
    call_tool(&proxy, &request("a", &chat));
    let ping = proxy.upstream.hand_over();
    advance(&proxy, INTERVAL);
    let ping = ping();
    let next = proxy.upstream.hand_over();
    let (mut client, mut upstream) = (proxy.open(&request("a", chat.shell("true", ""))), next());
    // With the reply's head, the request has learnt how its conversation stands.
    upstream.send(&Message::stream().with("connection", "close"));
    client.read_head().unwrap();
    drop(ping);
    await_pings(&proxy, "failed", 1);
    upstream.write_chunk(&streamed(TOKENS, "tool_use").body);
    upstream.write_chunk(b"");
    assert_eq!(proxy.upstream.take().len(), 2);
    assert_pinged(&proxy, &[]);
    // The two others are the witnesses'.
    await_pings(&proxy, "failed", 3);
    assert_eq!(proxy.metric("trommel_pings_total", &[]), 3.0);
}

#[cfg(target_os = "linux")]
#[test]
fn observing_holds_no_request() {
    let proxy = priced(Setup::new().env("TROMMEL_KEEP_WARM__MEMORY_MIB", 0)).start();
    let pause = |session: u32| {
        let padding = json!({"metadata": {"padding": "x".repeat(1 << 20)}});
        call_tool(&proxy, &request_with(&session.to_string(), &chat(), padding));
    };
    (0..20).for_each(pause);
    let before = proxy.resident_kib();
    (20..80).for_each(pause);
    let grown = proxy.resident_kib().saturating_sub(before);
    assert!(grown < 30 << 10, "60 MiB of requests left {grown} KiB");
    // A key is held only with its request, and none has asked for room.
    assert_eq!(pings(&proxy, "no_memory"), 0.0);
}

#[test]
fn a_request_is_held_only_within_the_budget_and_until_the_mode_is_off() {
    let Some(proxy) = activated(Setup::new().env("TROMMEL_KEEP_WARM__MEMORY_MIB", 1)).map(Setup::start) else { return };
    let large = |session| request(session, &Conversation { system: "Be careful. ".repeat(50_000), ..chat() });
    let set_mode = |mode| {
        printed(&proxy, &["mode", "cache.keep-warm", mode]);
        proxy.admin("status");
    };
    // No ping follows a first answer, so that one's room is free again.
    step(&proxy, &large("done"), streamed(0, "end_turn"));
    call_tool(&proxy, &large("switched off"));
    assert_eq!(pings(&proxy, "no_memory"), 0.0);
    call_tool(&proxy, &large("no room"));
    assert_eq!(pings(&proxy, "no_memory"), 1.0);
    set_mode("off");
    set_mode("active");
    call_tool(&proxy, &large("held"));
    assert_pinged(&proxy, &["held"]);
}

#[test]
fn by_default_it_books_the_saving_and_the_wasted_pings_and_sends_nothing() {
    let Some(setup) = clock::stopped(priced(Setup::new().env("TROMMEL_MODES__DEFAULT", "active"))) else { return };
    let (proxy, mut chat) = (setup.start(), chat());
    ["back", "changed", "gone"].iter().for_each(|session| drop(call_tool(&proxy, &request(session, &chat))));
    advance(&proxy, INTERVAL);
    await_pings(&proxy, "observed", 3);
    advance(&proxy, 30);
    step(&proxy, &request("back", chat.shell("true", "")), streamed(0, "end_turn"));
    chat.system += " Be brief.";
    step(&proxy, &request("changed", &chat), streamed(0, "end_turn"));
    await_value(&proxy, &format!("{} AND would_save > 0", millionths("would_save")), 240_000);
    // The conversation that never goes on gets more.
    advance(&proxy, INTERVAL - 30);
    eventually("a second ping is booked", || {
        let query = format!("{} AND would_save < 0", millionths("would_save"));
        proxy.database().query_row(&query, [], |row| row.get::<_, i64>(0)).unwrap() <= -40_000
    });
    assert!(proxy.upstream.take().is_empty());
    assert!(proxy.metric("trommel_would_save_dollars", &["cache.keep-warm"]) < 0.201);
    let report = proxy.admin("report");
    assert_eq!(report["remedies"].as_array().unwrap().iter().filter(|it| it["name"] == "cache.keep-warm").count(), 1);
    assert_eq!(report["requests"], 5);
}

fn the_daily_cap_holds_across_replicas_and_restarts(store: &Store) {
    let start = || activated(store.setup().env("TROMMEL_KEEP_WARM__DAILY_DOLLARS", 0.3)).map(Setup::start);
    let [Some(one), Some(other)] = [start(), start()] else { return };
    let replicas = [one, other];
    for (number, proxy) in replicas.iter().enumerate() {
        (0..2).for_each(|session| drop(call_tool(proxy, &request(&format!("{number} {session}"), &chat()))));
    }
    let total = |outcome| replicas.iter().map(|proxy| pings(proxy, outcome)).sum::<f64>();
    replicas.iter().for_each(|proxy| advance(proxy, INTERVAL));
    eventually("two are sent", || total("failed") == 2.0);
    // A ping that meets the cap is tried again until the cache's end.
    replicas.iter().for_each(|proxy| advance(proxy, LIFETIME - INTERVAL - 1));
    eventually("all four were due", || total("failed") + total("over_cap") == 4.0);
    assert_eq!(replicas.iter().map(|proxy| proxy.upstream.take().len()).sum::<usize>(), 2);
    drop(replicas);

    let proxy = start().unwrap();
    advance(&proxy, LIFETIME);
    call_tool(&proxy, &request("later", &chat()));
    advance(&proxy, LIFETIME - 1);
    await_pings(&proxy, "over_cap", 1);
    assert!(proxy.upstream.take().is_empty());
}

fn a_replica_leaves_a_conversation_that_another_has_served(store: &Store) {
    let [Some(one), Some(other)] = [(); 2].map(|()| activated(store.setup()).map(Setup::start)) else { return };
    let (mut chat, stored) = (chat(), || store.number("SELECT COALESCE(MAX(LENGTH(last_step)), 0) FROM conversations"));
    for proxy in [&one, &other] {
        let before = stored();
        call_tool(proxy, &request("a", &chat));
        eventually("the longer history is stored", || stored() > before);
        chat.shell("true", "");
        [&one, &other].into_iter().for_each(|proxy| advance(proxy, 1));
    }
    [&one, &other].into_iter().for_each(|proxy| advance(proxy, INTERVAL));
    await_pings(&one, "served_elsewhere", 1);
    await_pings(&other, "failed", 1);
    assert!(one.upstream.take().is_empty());
}

fn the_ledgers_gaps_decide_whether_to_ping(store: &Store) {
    let Some(setup) = activated(store.setup().env("TROMMEL_KEEP_WARM__DAILY_DOLLARS", 1000)) else { return };
    let setup = setup.start().kill();
    store.execute(
        "WITH RECURSIVE numbers (number) AS (SELECT 1 UNION ALL SELECT number + 1 FROM numbers WHERE number < 2000)
         INSERT INTO requests (at, conversation, session, model, status, outcome, tokens_before, tokens_after, cost, saved,
             batches, recalls, kind, priced_as, guessed, reason, role)
         SELECT number, 'left ' || number, '', '', 200, '', 0, 0, 0, 0, 0, 0, 'agent', '', 0, '', 'main' FROM numbers",
    );
    let proxy = setup.env("TROMMEL_STORE__LEDGER_DAYS", 100_000).start();
    // The first pause has the gaps read in the background.
    eventually("a tool is waited for, and a person is not", || {
        let ([tool, person], mut chat) = (["tool", "person"].map(|it| format!("{it} {}", clock::now(&proxy))), chat());
        call_tool(&proxy, &request(&tool, &chat));
        for _ in 0..3 {
            step(&proxy, &request(&person, chat.shell("true", "")), streamed(TOKENS, "end_turn"));
        }
        pinged(&proxy, 1) == [tool]
    });
}

#[test]
fn pings_follow_the_lifetime_that_the_history_was_given() {
    let (Some(proxy), mut chat) = (active(), chat()) else { return };
    chat.shell("true", "");
    let marked = |ttl| json!([{"type": "text", "text": "Go.", "cache_control": {"type": "ephemeral", "ttl": ttl}}]);
    for (session, asked, long_written) in [
        ("mixed", "5m", Some(90_000)),
        ("mixed, and not reported", "5m", None),
        ("less than asked", "1h", Some(0)),
        ("an hour", "1h", Some(TOKENS)),
        ("an hour, and not reported", "1h", None),
    ] {
        let mut messages = chat.body()["messages"].take();
        messages[0]["content"] = marked(asked);
        let mut usage = usage(0, 50);
        usage["cache_creation"] = json!(long_written.map(|tokens| json!({"ephemeral_1h_input_tokens": tokens})));
        let reply =
            at_the_limit(usage.clone()).with_body(json!({"stop_reason": "tool_use", "usage": usage}).to_string());
        step(&proxy, &request_with(session, &chat, json!({"system": marked("1h"), "messages": messages})), reply);
    }
    assert_pinged(&proxy, &["less than asked", "mixed", "mixed, and not reported"]);
    advance(&proxy, LIFETIME - INTERVAL);
    chat.task = "Go.".into();
    call_tool(&proxy, &request("mixed", chat.shell("true", "")));
    await_value(&proxy, "SELECT COUNT(*) FROM requests WHERE miss_cause = 'idle'", 1);
}

#[test]
fn pings_that_all_miss_at_once_pass_the_cap_by_one_at_most() {
    let Some(proxy) = activated(Setup::new().env("TROMMEL_KEEP_WARM__DAILY_DOLLARS", 0.6)).map(Setup::start) else {
        return;
    };
    (0..8).for_each(|session| drop(call_tool(&proxy, &request(&session.to_string(), &chat()))));
    let waiting = [(); 3].map(|()| proxy.upstream.hand_over());
    advance(&proxy, INTERVAL);
    let waiting = waiting.map(|ping| ping());
    advance(&proxy, LIFETIME - INTERVAL - 1);
    await_pings(&proxy, "over_cap", 5);
    waiting.into_iter().for_each(|mut ping| ping.send(&without_output(0)));
    await_value(&proxy, "SELECT CAST(ROUND(SUM(cost) * 1e6) AS INTEGER) FROM requests WHERE kind = 'ping'", 750_000);
    assert_eq!(proxy.upstream.take().len(), 3);
}

fn pings_end_when_another_process_deletes_the_conversation_or_the_person(store: &Store) {
    let [Some(one), Some(other)] = [(); 2].map(|()| activated(store.setup()).map(Setup::start)) else { return };
    let [ada, bob] = ["ada", "bob"].map(|name| printed(&other, &["user", "add", name]));
    call_tool(&one, &request("deleted", &chat()));
    let id = one.admin("conversations")[0]["conversation"].take();
    let delete = Message::request("DELETE", &format!("/admin/api/conversations/{}", id.as_str().unwrap()));
    assert_eq!(other.call(&delete).status(), 200);
    call_tool(&one, &request("ada's", &chat()).with("x-trommel-token", ada.trim()));
    call_tool(&one, &request("bob's", &chat()).with("x-trommel-token", bob.trim()));
    printed(&other, &["user", "remove", "ada"]);
    advance(&one, INTERVAL);
    ["deleted", "person_removed", "failed"].into_iter().for_each(|outcome| await_pings(&one, outcome, 1));
    assert_eq!(one.upstream.take_one().header("x-claude-code-session-id"), Some("bob's"));
}

#[test]
fn a_ping_is_in_time_or_is_not_sent_when_the_clock_jumps() {
    for (seconds, outcome, sent) in [(-3600, "failed", 1), (3600, "too_late", 0)] {
        let Some(setup) = activated(Setup::new()) else { return };
        if seconds < 0 {
            // Only the steady clock brings this ping on, and no test can move that one, so the cache lasts three seconds.
            std::fs::write(setup.data_dir.join("models.toml"), MODELS.replace("= 5\n", "= 0.05\n")).unwrap();
        }
        let proxy = setup.start();
        call_tool(&proxy, &request("a", &chat()));
        advance(&proxy, seconds);
        await_pings(&proxy, outcome, 1);
        assert_eq!(proxy.upstream.take().len(), sent);
    }
}

#[test]
fn pings_count_against_a_budget_and_stop_with_it() {
    // The request costs 25.05 cents, and a ping one cent.
    let setup = Setup::new().env("TROMMEL_BUDGET__DAILY_DOLLARS", 0.255).env("TROMMEL_BUDGET__ACTION", "stop");
    let Some(proxy) = activated(setup).map(Setup::start) else { return };
    call_tool(&proxy, &request("paused", &chat()));
    assert_eq!(proxy.booked(1)["budget"]["limits"][0]["is_reached"], false);
    keep_once(&proxy);
    assert_eq!(proxy.booked(2)["budget"]["limits"][0]["is_reached"], true);
    advance(&proxy, 2 * INTERVAL - LIFETIME);
    await_pings(&proxy, "over_budget", 1);
    assert!(proxy.upstream.take().is_empty());
}

#[test]
fn the_page_blames_pings_for_their_loss_and_shows_a_reached_cap() {
    let (Some(browser), Some(proxy)) = (Browser::start(), active()) else { return };
    crate::admin::save(&proxy, json!({"keep_warm.daily_dollars": 0.015}));
    call_tool(&proxy, &request("mine", chat().shell("pwd", "/a")));
    proxy.booked(1);
    keep_once(&proxy);
    proxy.booked(2);
    browser.visit(&proxy, "overview");
    for text in ["\"Keep the cache warm\" lost $0.01", "· 1 time", "Pings have stopped for today"] {
        browser.sees(text);
    }
    browser.click(".notice a[href*=daily_dollars]");
    eventually("its field has the focus", || {
        browser.evaluate("document.activeElement.id") == "keep_warm.daily_dollars"
    });
}
