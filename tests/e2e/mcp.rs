//! The MCP server, over both transports and in both eras of the protocol.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::support::judge::{Fault, Judge};
use crate::support::{Conversation, Format, Message, Proxy, Setup, markers, outputs};

const MODERN: &str = "2026-07-28";

struct Client {
    process: Child,
    replies: BufReader<ChildStdout>,
}

impl Client {
    fn start(setup: &Setup) -> Self {
        let mut process =
            setup.command(&["mcp"]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut client = Self { replies: BufReader::new(process.stdout.take().unwrap()), process };
        let greeting = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
        assert_eq!(client.ask("initialize", greeting)["result"]["protocolVersion"], "2025-06-18");
        client.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        client
    }

    fn send(&mut self, message: Value) {
        writeln!(self.process.stdin.as_ref().unwrap(), "{message}").unwrap();
    }

    fn next(&mut self) -> Value {
        serde_json::from_str(&self.replies.by_ref().lines().next().unwrap().unwrap()).unwrap()
    }

    fn ask(&mut self, method: &str, params: Value) -> Value {
        self.send(json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}));
        self.next()
    }

    /// A tool's text, or its error's.
    fn call(&mut self, name: &str, arguments: Value) -> Result<String, String> {
        let result = self.ask("tools/call", json!({"name": name, "arguments": arguments}))["result"].take();
        let text = result["content"][0]["text"].as_str().unwrap().to_owned();
        if result["isError"] == true { Err(text) } else { Ok(text) }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        drop(self.process.stdin.take());
        assert!(self.process.wait().unwrap().success() || std::thread::panicking());
    }
}

pub fn modern(method: &str, mut params: Value) -> Message {
    params["_meta"] =
        json!({"io.modelcontextprotocol/protocolVersion": MODERN, "io.modelcontextprotocol/clientCapabilities": {}});
    let message =
        Message::post("/mcp", json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string())
            .with("content-type", "application/json")
            .with("accept", "application/json, text/event-stream")
            .with("mcp-protocol-version", MODERN)
            .with("mcp-method", method);
    match params["name"].as_str() {
        Some(name) => message.with("mcp-name", name),
        None => message,
    }
}

fn yes_or_no(state: &str) -> Value {
    json!({"state": state, "questions": {"q": {"type": "noul", "instructions": "Did it fail?"}}})
}

#[test]
fn recall_reads_what_a_proxy_on_the_same_data_archived() {
    let proxy = Proxy::start();
    let original = outputs::bulk(1);
    let id = markers::id(&proxy.last_result(Conversation::new(Format::Chat).shell("./ship", &original)));
    let line = original.lines().nth(99).unwrap();

    for mut client in [Client::start(&proxy), Client::start(&proxy)] {
        assert_eq!(client.call("recall", json!({"id": id, "lines": "100-100"})).unwrap(), line);
        assert_eq!(client.call("recall", json!({"id": id})).unwrap(), original);
        assert!(client.call("recall", json!({"id": "aaaaaaaaaaaa"})).unwrap_err().contains("run again"));
        assert!(client.call("recall", json!({"id": id, "lines": "9-2"})).unwrap_err().contains("range"));
    }
    let reply = proxy.call(&modern("tools/call", json!({"name": "recall", "arguments": {"id": id, "lines": 100}})));
    assert_eq!(reply.json()["result"]["content"][0]["text"], line);
}

#[test]
fn markers_point_to_the_recall_tool_where_it_is_offered() {
    let mut body = Conversation::new(Format::Messages).shell("./ship", &outputs::bulk(1)).body();
    body["tools"] = json!([{"name": "mcp__trommel__recall", "input_schema": {}}]);
    let sent = Proxy::start().forward(&Message::post("/v1/messages", body.to_string()));
    assert!(sent.text().contains("the tool mcp__trommel__recall") && !sent.text().contains("echo trommel"));
}

#[test]
fn the_modern_protocol_lists_the_tools_and_refuses_other_sites() {
    let proxy = Proxy::start();
    let versions = proxy.call(&modern("server/discover", json!({}))).json()["result"]["supportedVersions"].to_string();
    assert!(versions.contains(MODERN) && versions.contains("2025-06-18"), "{versions}");

    let listed = proxy.call(&modern("tools/list", json!({}))).json()["result"].take();
    let tools = listed["tools"].as_array().unwrap();
    assert_eq!(tools.iter().map(|tool| tool["name"].as_str().unwrap()).collect::<Vec<_>>(), ["research", "recall"]);
    assert!(tools.iter().all(|tool| tool["description"].as_str().unwrap().len() < 2048));
    assert!(listed["ttlMs"].is_u64() && listed["cacheScope"].is_string());

    assert_eq!(proxy.call(&modern("tools/list", json!({})).with("origin", "https://elsewhere.test")).status(), 403);
    assert_eq!(proxy.call(&modern("tools/list", json!({})).with("x-forwarded-for", "203.0.113.9")).status(), 401);
}

#[test]
fn what_is_missing_or_wrong_comes_back_as_a_tool_error() {
    let setup = Setup::new();
    let mut client = Client::start(&setup);
    assert!(client.call("evaluate", yes_or_no("x")).unwrap_err().contains("TYPESAFE_API_KEY"));
    assert!(client.call("research", json!({"query": "x", "max_sources": "many"})).unwrap_err().contains("max_sources"));
    assert_eq!(client.ask("tools/call", json!({"name": "nothing"}))["error"]["code"], -32602);
}

#[test]
fn evaluate_returns_a_valid_reply_byte_for_byte_and_names_a_bad_one() {
    let judge = Judge::wanting("x");
    let setup = Setup::new()
        .env("OPENROUTER_API_KEY", "or-key-123")
        .env("TYPESAFE_API_URL", format!("{}/v1/systemone", judge.url()));
    let mut client = Client::start(&setup);
    let reply = |answer: &str| {
        format!(
            r#"{{ "model":"m", "usage":{{"input_tokens":1,"output_tokens":0}}, "answers":{{"q":{answer}}}, "x":1.50 }}"#
        )
    };

    let valid = reply(r#"{"type":"noul","noul":0.970}"#);
    judge.script(Fault::Reply(Message::response(200).with_body(valid.clone())));
    assert_eq!(client.ask("tools/list", json!({}))["result"]["tools"][1]["name"], "evaluate");
    assert_eq!(client.call("evaluate", yes_or_no("API_TOKEN=hunter2222 failed")).unwrap(), valid);
    let sent = judge.take().remove(0);
    assert_eq!(sent.header("authorization"), Some("Bearer or-key-123"));
    assert!(!sent.text().contains("hunter2222"));

    judge.script(Fault::Reply(Message::response(200).with_body(reply(r#"{"type":"noul","noul":7}"#))));
    assert!(client.call("evaluate", yes_or_no("x")).unwrap_err().contains(r#"answer "q""#));
    judge.take();

    let too_many = json!({"state": "x", "questions": {"s": {"type": "score", "criteria": vec!["level"; 11]}}});
    assert!(client.call("evaluate", too_many).unwrap_err().contains("1 to 10 levels"));
    assert!(judge.take().is_empty());
}

#[test]
fn research_reports_progress_and_a_cancellation_ends_its_search() {
    let setup = Setup::new();
    let searching = setup.upstream.hand_over();
    let url = setup.upstream.url();
    let setup = setup.env("SEARXNG_URL", url);
    let mut client = Client::start(&setup);
    let params = json!({"name": "research", "arguments": {"query": "tare weight"}, "_meta": {"progressToken": "p"}});
    client.send(json!({"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": params}));
    assert_eq!(client.next()["params"]["progressToken"], "p");

    let mut search = searching();
    client.send(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 7}}));
    assert!(search.is_closed());
    assert_eq!(client.ask("ping", json!({}))["id"], 1);
}
