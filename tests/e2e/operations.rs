//! The proxy's own routes, its files, and its end.

use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use crate::support::outputs::bulk;
use crate::support::{Conversation, Format, Message, Proxy, Setup, eventually, markers};

#[test]
fn own_routes_refuse_foreign_hosts_and_origins() {
    let proxy = Proxy::start();
    for request in [Message::get("/healthz"), Message::get("/metrics")] {
        assert_eq!(proxy.call(&request).status(), 200);
        assert_eq!(proxy.call(&request.clone().with("host", "elsewhere.test")).status(), 403);
        assert_eq!(proxy.call(&request.with("origin", "https://elsewhere.test")).status(), 403);
    }
    assert!(proxy.upstream.take().is_empty());
}

#[test]
fn a_forwarded_caller_needs_a_token_for_all_but_health() {
    let proxy = Setup::new().env("TROMMEL_ACCESS__USER_TOKEN", "a-token-for-the-team").start();
    let status = |path, token| {
        proxy
            .call(
                &Message::get(path)
                    .with("x-forwarded-for", "192.0.2.1")
                    .with("authorization", format!("Bearer {token}")),
            )
            .status()
    };
    assert_eq!(
        [status("/healthz", ""), status("/metrics", "wrong"), status("/metrics", "a-token-for-the-team")],
        [200, 401, 200]
    );
}

#[test]
fn the_default_address_is_loopback() {
    let printed = Setup::new().command(&["settings"]).output().unwrap().stdout;
    let settings: toml::Table = toml::from_slice(&printed).unwrap();
    assert!(settings["listen"].as_str().unwrap().starts_with("127.0.0.1:"));
}

#[test]
fn metrics_count_requests_savings_and_reported_usage() {
    let (proxy, mut chat) = (Proxy::start(), Conversation::new(Format::Messages));
    let usage = r#"{"usage":{"input_tokens":11,"cache_read_input_tokens":700,"output_tokens":5}}"#;
    proxy.upstream.reply(Message::response(200).with("content-type", "application/json").with_body(usage));
    let sent = proxy.last_result(chat.shell("./ship", &bulk(1)));
    eventually("the usage is counted", || proxy.metric("trommel_provider_tokens_total", &[]) == 716.0);
    assert_eq!(proxy.metric("trommel_requests_total", &["messages", "2xx"]), 1.0);
    assert_eq!(proxy.metric("trommel_added_latency_seconds_count", &[]), 1.0);
    let stages = |name| ["before", "after"].map(|stage| proxy.metric(name, &["tool.admission", stage]) as usize);
    assert_eq!(stages("trommel_rewrite_bytes_total"), [bulk(1).len(), sent.len()]);
    let [before, after] = stages("trommel_rewrite_tokens_total");
    assert!(before > after && after > 0);
}

#[test]
fn files_are_private_and_no_key_is_logged_or_stored() {
    let key = "planted-key-0123456789";
    let (proxy, mut chat) = (Setup::new().env("TROMMEL_LOG__LEVEL", "debug").start(), Conversation::new(Format::Chat));
    let request = chat.shell("./ship", &bulk(1)).request().with("authorization", format!("Bearer {key}"));
    markers::id(&chat.results_in(&proxy.forward(&request))[0]);
    let provider = proxy.upstream.hand_over();
    let mut client = proxy.open(&Message::post(&format!("/v1/messages?key={key}"), "{}").with("x-api-key", key));
    drop(provider());
    assert_eq!(client.read().unwrap().status(), 502);

    assert!(!proxy.call(&Message::get("/metrics")).text().contains(key) && !proxy.log().contains(key));
    let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(&proxy.data_dir), 0o700);
    for file in proxy.files() {
        assert_eq!(mode(&file), 0o600, "{file:?}");
        assert!(!String::from_utf8_lossy(&std::fs::read(&file).unwrap()).contains(key), "{file:?}");
    }
}

#[test]
fn sigterm_lets_a_running_stream_finish() {
    let mut proxy = Proxy::start();
    let provider = proxy.upstream.hand_over();
    let mut client = proxy.open(&Conversation::new(Format::Chat).request());
    let mut provider = provider();
    provider.send(&Message::stream());
    client.read_head().unwrap();

    proxy.terminate();
    eventually("the port closes", || TcpStream::connect(proxy.address).is_err());
    for chunk in ["data: late\n\n", ""] {
        provider.write_chunk(chunk.as_bytes());
        assert_eq!(client.read_chunk().unwrap(), chunk.as_bytes());
    }
    // The client keeps its idle connection, as a harness would.
    assert!(proxy.wait().success());
}

#[test]
#[cfg(target_os = "linux")]
fn memory_levels_off_over_many_large_requests() {
    let (proxy, mut chat) = (Proxy::start(), Conversation::new(Format::Chat));
    chat.task = "x".repeat(200_000);
    let request = chat.shell("./ship", &bulk(1)).request();
    let resident_after = |count| {
        (0..count).for_each(|_| drop(proxy.forward(&request)));
        // Waits for the ledger, which loads its tokenizer on first use.
        proxy.metric("trommel_requests_total", &[]);
        proxy.resident_kib()
    };
    let (warm, later) = (resident_after(200), resident_after(800));
    assert!(later < warm + 50_000, "160 MB of requests took memory from {warm} KiB to {later} KiB");
}
