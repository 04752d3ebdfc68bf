//! Traffic that is not one of the three APIs as their makers serve them: clouds, logins, threads, and the unknown.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::browser::Browser;
use crate::support::home::{CODEX, printed, read, write};
use crate::support::outputs::bulk;
use crate::support::store::{Store, on_both};
use crate::support::{Conversation, Format, Message, Proxy, Setup, Upstream, eventually, markers};

on_both![what_is_not_understood_is_counted_by_kind_and_harmless_calls_are_not];

const BEDROCK: &str = "/model/eu.anthropic.claude-opus-5-6/invoke-with-response-stream";
const VERTEX: &str = "/v1/projects/p/locations/eu/publishers/anthropic/models/claude-sonnet-4-5@20250929";
const MANTLE: &str = "/anthropic/v1/messages";

/// The conversation as Claude Code sends it to the cloud that serves `path`.
fn on_cloud(path: &str, chat: &Conversation) -> Message {
    let mut body = chat.body();
    body["max_tokens"] = json!(4096);
    if path == MANTLE {
        body["model"] = json!("anthropic.claude-opus-5-6");
    } else {
        body.as_object_mut().unwrap().remove("model");
        body["anthropic_version"] = json!("bedrock-2023-05-31");
    }
    Message::post(path, body.to_string())
}

fn result(request: &Message, turn: usize) -> String {
    request.json()["messages"][2 * turn + 2]["content"][0]["content"].as_str().unwrap().to_owned()
}

/// A million tokens read from the cache, and 100,000 of output.
fn events() -> [Value; 2] {
    let usage = json!({"input_tokens": 0, "cache_read_input_tokens": 1_000_000, "output_tokens": 1});
    [
        json!({"type": "message_start", "message": {"usage": usage}}),
        json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 100_000}}),
    ]
}

fn framed() -> Message {
    let frame = |event: Value| {
        let payload = json!({"bytes": BASE64_STANDARD.encode(event.to_string()), "p": "abcd"}).to_string();
        let headers = b"\x0b:event-type\x07\x00\x05chunk";
        let lengths = [16 + headers.len() + payload.len(), headers.len(), 0].map(|it| (it as u32).to_be_bytes());
        [lengths.as_flattened(), headers, payload.as_bytes(), &[0; 4]].concat()
    };
    let body = events().map(frame).concat();
    Message::response(200).with("content-type", "application/vnd.amazon.eventstream").with_body(body)
}

fn streamed() -> Message {
    let body = events().map(|event| format!("data: {event}\n\n")).concat();
    Message::response(200).with("content-type", "text/event-stream").with_body(body)
}

fn whole() -> Message {
    let usage = json!({"input_tokens": 0, "cache_read_input_tokens": 1_000_000, "output_tokens": 100_000});
    Message::response(200).with("content-type", "application/json").with_body(json!({"usage": usage}).to_string())
}

#[test]
fn a_clouds_requests_are_shortened_and_billed_at_its_prices() {
    let profile = "inference-profile/global.anthropic.claude-opus-5-6";
    let arn = format!("/model/arn%3Aaws%3Abedrock%3Aeu-west-1%3A123456%3A{}/invoke", profile.replace('/', "%2F"));
    for (path, reply, model, dollars) in [
        (BEDROCK.to_owned(), framed(), "eu.anthropic.claude-opus-5-6", 0.22 + 2.2),
        (arn, whole(), profile, 0.2 + 2.0),
        (MANTLE.to_owned(), streamed(), "anthropic.claude-opus-5-6", 0.22 + 2.2),
        (VERTEX.replace("sonnet", "haiku") + ":streamRawPredict", streamed(), "claude-haiku-4-5@20250929", 0.1 + 0.5),
        (VERTEX.replace("sonnet", "haiku") + ":rawPredict", whole(), "claude-haiku-4-5@20250929", 0.1 + 0.5),
    ] {
        let (proxy, mut chat) = (Proxy::start(), Conversation::new(Format::Messages));
        proxy.upstream.reply(reply.clone());
        assert_eq!(proxy.call(&on_cloud(&path, chat.shell("./ship", &bulk(1)))).body, reply.body);
        let received = proxy.upstream.take_one();
        let sent = result(&received, 0);
        markers::id(&sent);
        let mut expected = chat.clone();
        expected.turns[0].output = sent.clone();
        assert_eq!((received.path(), received.text()), (&*path, on_cloud(&path, &expected).text()));

        let status = proxy.booked(1);
        let row = &status["models"][0];
        assert_eq!((&row["model"], &row["guessed_cost"]), (&json!(model), &json!(0.0)));
        assert!((row["cost"].as_f64().unwrap() - dollars).abs() < 1e-6, "{row}");
        assert_eq!(status["not_understood"], json!([]));

        let proxy = proxy.restart();
        assert_eq!(result(&proxy.forward(&on_cloud(&path, chat.shell("pwd", "/"))), 0), sent);
    }
}

#[test]
fn vertex_counts_tokens_with_the_edits_and_leaves_no_trace() {
    let (proxy, mut chat) = (Proxy::start(), Conversation::new(Format::Messages));
    let sent = result(&proxy.forward(&on_cloud(&format!("{VERTEX}:rawPredict"), chat.shell("./ship", &bulk(1)))), 0);
    let counter = VERTEX.replace("claude-sonnet-4-5@20250929", "count-tokens:rawPredict");
    let counted = proxy.forward(&on_cloud(&counter, chat.shell("./ship again", &bulk(2))));
    assert_eq!([result(&counted, 0), result(&counted, 1)], [sent, bulk(2)]);
    assert_eq!(proxy.booked(1)["not_understood"], json!([]));
}

#[test]
fn a_cloud_gets_no_cache_marker_and_no_ping() {
    let setup = Setup::new().env("TROMMEL_MODES__KEEP_WARM", "active").env("TROMMEL_MODES__CACHE_REPAIR", "active");
    // The request is too large to hold, so one that would be pinged is counted at once.
    let proxy = setup.env("TROMMEL_KEEP_WARM__MEMORY_MIB", 1).start();
    let mut chat = Conversation::new(Format::Messages);
    chat.system = "Be brief. ".repeat(120_000);
    let is_touched = |request: Message| {
        let received = proxy.forward(&request.clone().with("x-api-key", "key"));
        (received.body != request.body, proxy.metric("trommel_pings_total", &["no_memory"]))
    };
    for path in [BEDROCK, MANTLE, &format!("{VERTEX}:streamRawPredict")] {
        assert_eq!(is_touched(on_cloud(path, &chat)), (false, 0.0), "{path}");
    }
    let mut direct = chat.body();
    direct["max_tokens"] = json!(4096);
    assert_eq!(is_touched(Message::post("/v1/messages", direct.to_string())), (true, 1.0));
}

#[test]
fn a_signed_request_is_refused_with_the_remedy() {
    let proxy = Proxy::start();
    let signature = "AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE/20261229/eu-west-1/bedrock/aws4_request, Signature=5d67";
    for path in [BEDROCK, MANTLE] {
        let answer = proxy.call(&on_cloud(path, &Conversation::new(Format::Messages)).with("authorization", signature));
        assert_eq!(answer.status(), 400);
        assert!(answer.json()["error"]["message"].as_str().unwrap().contains("AWS_BEARER_TOKEN_BEDROCK"));
    }
    assert!(proxy.upstream.take().is_empty() && !proxy.log().contains("AKIDEXAMPLE"));
}

#[test]
fn a_thread_is_declined_unless_nothing_would_be_shortened() {
    let (proxy, mut chat) = (Proxy::start(), Conversation::new(Format::Messages));
    let mut body = chat.shell("./ship", &bulk(1)).body();
    body["thread"] = json!({"type": "create"});
    let threaded = Message::post("/v1/messages", body.to_string());
    let answer = proxy.call(&threaded);
    assert_eq!(answer.status(), 400);
    assert_eq!(answer.json()["error"]["details"]["error_code"], "thread_unsupported_request");
    markers::id(&proxy.last_result(&chat));
    assert_eq!(proxy.booked(1)["totals"]["failures"], 0);

    assert!(proxy.forward(&threaded.clone().with("x-trommel-skip", "1")).json()["thread"].is_object());
    let observer = Setup::new().env("TROMMEL_MODES__DEFAULT", "observe").start();
    assert_eq!(observer.forward(&threaded).body, threaded.body);
}

fn with_chatgpt() -> Proxy {
    let setup = Setup::new();
    let url = format!("{}/backend-api/codex", setup.upstream_url);
    setup.env("TROMMEL_UPSTREAMS__CHATGPT", url).start()
}

fn logged_in(chat: &Conversation, token: &str) -> Message {
    Message::post("/via/chatgpt/v1/responses", chat.request().body)
        .with("authorization", format!("Bearer {token}"))
        .with("chatgpt-account-id", "work")
}

fn workspace(origin: &str, routing: &str) -> Message {
    let entry = |id, origin, routing| json!({"id": id, "workspace_backend_origin": origin, "account_routing_override": routing});
    let accounts = [entry("home", "NO_CONSTRAINT", "NO_CONSTRAINT"), entry("work", origin, routing)];
    Message::response(200).with_body(json!({"accounts": accounts}).to_string())
}

#[test]
fn a_chatgpt_workspace_keeps_its_origin_and_its_routing_header() {
    let (proxy, region, mut chat) = (with_chatgpt(), Upstream::start(), Conversation::new(Format::Responses));
    proxy.upstream.reply(workspace(&region.url(), "us_cr"));
    for step in 0..2 {
        assert_eq!(proxy.call(&logged_in(chat.shell(&format!("./ship {step}"), &bulk(step)), "one")).status(), 200);
        let received = region.take_one();
        assert_eq!(received.path(), "/backend-api/codex/responses");
        assert_eq!(received.header("x-openai-account-routing-override"), Some("us_cr"));
        markers::id(&chat.results_in(&received)[step]);
    }
    let question = proxy.upstream.take_one();
    assert_eq!(question.start, "GET /backend-api/wham/accounts/check HTTP/1.1");
    assert_eq!((question.header("authorization"), question.body.len()), (Some("Bearer one"), 0));

    let mut from_pi = logged_in(&chat, "one");
    from_pi.start = from_pi.start.replace("/v1/", "/codex/");
    assert_eq!(proxy.call(&from_pi).status(), 200);
    assert_eq!(region.take_one().path(), "/backend-api/codex/responses");

    region.reply(Message::response(307).with("location", &proxy.upstream_url).with_body(""));
    assert_eq!(proxy.call(&logged_in(&chat, "one")).status(), 502);

    proxy.upstream.reply(workspace("NO_CONSTRAINT", "NO_CONSTRAINT"));
    assert_eq!(proxy.call(&logged_in(&chat, "two")).status(), 200);
    let received = proxy.upstream.take().remove(1);
    assert_eq!(received.path(), "/backend-api/codex/responses");
    assert_eq!(received.header("x-openai-account-routing-override"), None);
}

#[test]
fn nothing_is_sent_for_an_attached_codex_that_has_since_got_a_chatgpt_host_of_its_own() {
    let (proxy, chat) = (with_chatgpt(), Conversation::new(Format::Responses));
    let request = logged_in(&chat, "one").with("originator", "codex_cli_rs");
    printed(&proxy, &["attach", "codex"]);
    proxy.upstream.reply(workspace("NO_CONSTRAINT", "NO_CONSTRAINT"));
    assert_eq!((proxy.call(&request).status(), proxy.upstream.take().len()), (200, 2));

    write(&proxy, CODEX, format!("chatgpt_base_url = 'http://127.0.0.1:9/backend-api'\n{}", read(&proxy, CODEX)));
    assert!(proxy.call(&request).text().contains("trommel detach codex") && proxy.upstream.take().is_empty());
}

#[test]
fn nothing_is_sent_while_a_workspaces_region_is_unknown() {
    let (proxy, chat) = (with_chatgpt(), Conversation::new(Format::Responses));
    for (answer, status, words) in [
        (Message::response(401).with_body(""), 401, "sign in again"),
        (Message::response(503).with_body(""), 502, "it answered 503"),
        (Message::response(200).with_body("<html>"), 502, "region"),
        (Message::response(200).with_body(r#"{"accounts": []}"#), 502, "does not name the workspace"),
        (workspace("", "us"), 502, "no usable origin"),
        (workspace(&format!("{}/path", proxy.upstream_url), "us"), 502, "no usable origin"),
        (workspace("NO_CONSTRAINT", "us\n"), 502, "no usable routing"),
    ] {
        proxy.upstream.reply(answer);
        let refusal = proxy.call(&logged_in(&chat, "secret-login"));
        assert!(refusal.status() == status && refusal.text().contains(words), "{}", refusal.text());
        assert!(proxy.upstream.take_one().start.starts_with("GET "));
    }
    assert!(!proxy.log().contains("secret-login"));
}

fn what_is_not_understood_is_counted_by_kind_and_harmless_calls_are_not(store: &Store) {
    let proxy = store.setup().start();
    proxy.forward(&Message::get("/v1/models"));
    for path in ["/v1/embeddings", "/model/m/count-tokens", "/v1/messages/count_tokens", "/api/event_logging/batch"] {
        proxy.forward(&Message::post(path, "{}"));
    }
    assert_eq!(proxy.admin("status")["not_understood"], json!([]));

    for number in 0..3 {
        proxy.forward(&Message::post(&format!("/secret-{number}/infer?key=secret"), "{}"));
    }
    proxy.forward(&Message::post("/v1beta/models/gemini:streamGenerateContent?key=secret", "{}"));
    let total = |status: Value| {
        status["not_understood"].as_array().unwrap().iter().map(|row| row["count"].as_u64().unwrap()).sum::<u64>()
    };
    eventually("they are counted", || total(proxy.admin("status")) == 4);
    assert_eq!(proxy.admin("status")["explanation"]["reason"], "not_understood");

    let nova = Message::post("/model/amazon.nova-pro/invoke", r#"{"messages": [{"role": "user", "content": "Go."}]}"#);
    assert_eq!(proxy.forward(&nova).body, nova.body);
    proxy.forward(&Message::post("/v1/responses", "{"));
    eventually("they are counted", || total(proxy.admin("status")) == 6);
    let status = printed(&proxy, &["status", "--json"]);
    let expected = json!([
        {"kind": "Bedrock, not Claude (/invoke)", "count": 1},
        {"kind": "Gemini (:generateContent)", "count": 1},
        {"kind": "Unknown paths", "count": 3},
        {"kind": "Unreadable bodies (/responses)", "count": 1},
    ]);
    assert_eq!(serde_json::from_str::<Value>(&status).unwrap()["not_understood"], expected);
    assert!(!status.contains("secret"));
    assert!(printed(&proxy, &["status"]).contains("without being understood: 3 × Unknown paths"));
}

#[test]
fn the_page_shows_what_was_not_understood() {
    let Some(browser) = Browser::start() else { return };
    let proxy = Proxy::start();
    proxy.forward(&Message::post("/model/m/converse", "{}"));
    eventually("it is counted", || proxy.admin("status")["not_understood"] != json!([]));
    browser.visit(&proxy, "overview");
    browser.sees("1 × Bedrock Converse (/converse)");
}
