//! The relay: where requests go, and how responses come back.

use std::net::{TcpListener, TcpStream};

use crate::support::outputs::bulk;
use crate::support::{Conversation, Format, Message, Proxy, Setup, Upstream, Wire, gzip, markers, zstd};

/// The client's and the provider's connection, once a request has arrived.
fn exchange(proxy: &Proxy, request: &Message) -> (Wire, Wire) {
    let provider = proxy.upstream.hand_over();
    (proxy.open(request), provider())
}

fn question() -> Message {
    Conversation::new(Format::Chat).request()
}

#[test]
fn other_paths_and_methods_pass_through() {
    let proxy = Proxy::start();
    let history = Conversation::new(Format::Chat).shell("./ship", &bulk(1)).request().body;
    let requests = [
        Message::get("/v1/models?after=a%2Fb&x"),
        Message::request("DELETE", "/v1/responses/resp_1"),
        Message::request("OPTIONS", "/v1/messages"),
        Message::request("PUT", "/v1/chat/completions").with_body(&*history),
        Message::post("/v1/embeddings", &*history),
    ];
    for request in requests {
        let received = proxy.forward(&request);
        assert_eq!((received.start, received.body), (request.start, request.body));
    }
}

#[test]
fn the_upstream_gets_the_clients_headers_and_no_others() {
    let proxy = Proxy::start();
    let request = question().with("anthropic-beta", "a,b").with("authorization", "Bearer key");
    let mut received = proxy.forward(&request.clone().with("connection", "x-hop").with("x-hop", 1)).headers;
    let mut expected = request.with("host", proxy.upstream.url().replace("http://", "")).headers;
    // The HTTP client dates every request.
    received.retain(|(name, _)| name != "date");
    received.sort();
    expected.sort();
    assert_eq!(received, expected);
}

#[test]
fn a_login_that_tries_a_websocket_and_then_posts_zstd_reaches_its_named_upstream() {
    let named = Upstream::start();
    let proxy = Setup::new().env("TROMMEL_UPSTREAMS__CHATGPT", named.url() + "/backend-api/codex").start();
    let path = "/via/chatgpt/v1/responses";
    assert_eq!(
        proxy.call(&Message::get(path).with("connection", "Upgrade").with("upgrade", "websocket")).status(),
        426
    );

    let mut chat = Conversation::new(Format::Responses);
    let request = Message::post(path, zstd(&chat.shell("./ship", &bulk(1)).request().body));
    assert_eq!(proxy.call(&request.with("content-encoding", "zstd").with("chatgpt-account-id", "7")).status(), 200);
    let received = named.take_one();
    assert_eq!(received.path(), "/backend-api/codex/responses");
    assert_eq!((received.header("content-encoding"), received.header("chatgpt-account-id")), (None, Some("7")));
    markers::id(&chat.results_in(&received)[0]);

    assert_eq!(proxy.call(&Message::get("/via/nobody/v1/models")).status(), 404);
    assert!(proxy.upstream.take().is_empty());
}

#[test]
fn a_compressed_body_is_unpacked_only_if_it_changes() {
    let (proxy, mut chat) = (Proxy::start(), Conversation::new(Format::Chat));
    let packed =
        |chat: &Conversation| chat.request().with_body(gzip(&chat.request().body)).with("content-encoding", "gzip");
    let received = proxy.forward(&packed(&chat));
    assert_eq!((received.header("content-encoding"), &received.body), (Some("gzip"), &packed(&chat).body));
    let received = proxy.forward(&packed(chat.shell("./ship", &bulk(1))));
    assert_eq!(received.header("content-encoding"), None);
    markers::id(&chat.results_in(&received)[0]);
}

#[test]
fn a_chunked_request_is_shortened_too() {
    let (proxy, mut chat) = (Proxy::start(), Conversation::new(Format::Chat));
    let mut client = proxy.open(&Message::request("POST", chat.format.path()).with("transfer-encoding", "chunked"));
    chat.shell("./ship", &bulk(1)).request().body.chunks(999).for_each(|chunk| client.write_chunk(chunk));
    client.write_chunk(b"");
    assert_eq!(client.read().unwrap().status(), 200);
    markers::id(&chat.results_in(&proxy.upstream.take_one())[0]);
}

#[test]
fn thirty_megabytes_pass() {
    let body = format!(r#"{{"messages":[{{"role":"user","content":"{}"}}]}}"#, "A".repeat(30 << 20));
    assert!(Proxy::start().forward(&Message::post("/v1/messages", body.as_str())).body == body.as_bytes());
}

#[test]
fn errors_redirects_and_compressed_replies_arrive_as_they_are() {
    let proxy = Proxy::start();
    let replies = [
        Message::response(429).with("retry-after", 17).with("x-ratelimit-remaining", 0).with_body("slow down"),
        Message::response(529).with("request-id", "r1").with_body(r#"{"type": "error"}"#),
        Message::response(307).with("location", proxy.upstream.url() + "/moved").with_body(""),
        Message::response(200).with("content-encoding", "gzip").with_body(gzip(b"{}")),
    ];
    for reply in replies {
        proxy.upstream.reply(reply.clone());
        let response = proxy.call(&question());
        assert_eq!((response.status(), &response.body), (reply.status(), &reply.body));
        assert!(reply.headers.iter().all(|header| response.headers.contains(header)), "{response:?}");
        proxy.upstream.take_one();
    }
}

#[test]
fn an_unreachable_upstream_is_a_502_in_the_apis_shape() {
    let mut setup = Setup::new();
    // The near end of a connection holds a port on which nothing can listen.
    let held = TcpStream::connect(setup.upstream.url().replace("http://", "")).unwrap();
    setup.upstream_url = format!("http://{}", held.local_addr().unwrap());
    let proxy = setup.start();
    for format in Format::ALL {
        let response = proxy.call(&Conversation::new(format).request());
        assert_eq!(response.status(), 502);
        assert!(response.json()["error"]["message"].is_string());
        assert_eq!(response.json()["type"] == "error", format == Format::Messages);
    }
}

#[test]
fn each_byte_of_a_stream_arrives_before_the_next_is_sent() {
    let proxy = Proxy::start();
    let (mut client, mut provider) = exchange(&proxy, &question());
    provider.send(&Message::stream().with("x-ratelimit-remaining", 9));
    assert_eq!(client.read_head().unwrap().header("x-ratelimit-remaining"), Some("9"));
    for byte in "data: {\"text\":\"你好，港口\"}\r\n\r\n".bytes() {
        provider.write_chunk(&[byte]);
        assert_eq!(client.read_chunk().unwrap(), [byte]);
    }
    provider.write_chunk(b"");
    assert_eq!(client.read_chunk().unwrap(), b"");
}

#[test]
fn a_provider_may_be_silent_for_longer_than_the_http_libraries_timeouts() {
    let proxy = Proxy::start();
    let (mut waiting, mut thinking) = exchange(&proxy, &question());
    let (mut reading, mut streaming) = exchange(&proxy, &question());
    streaming.send(&Message::stream());
    // The silence is the input here: awc and actix-web both default to five seconds.
    std::thread::sleep(std::time::Duration::from_secs(6));
    thinking.send(&Message::response(200).with_body("late"));
    streaming.write_chunk(b"late");
    streaming.write_chunk(b"");
    assert_eq!([waiting.read().unwrap().text(), reading.read().unwrap().text()], ["late"; 2]);
}

#[test]
fn a_client_that_hangs_up_closes_the_upstream() {
    let proxy = Proxy::start();
    for has_begun in [false, true] {
        let (mut client, mut provider) = exchange(&proxy, &question());
        if has_begun {
            provider.send(&Message::stream());
            client.read_head().unwrap();
        }
        drop(client);
        assert!(provider.is_closed(), "has_begun: {has_begun}");
    }
}

#[test]
fn a_stream_that_breaks_off_does_not_look_complete() {
    let proxy = Proxy::start();
    let (mut client, mut provider) = exchange(&proxy, &question());
    provider.send(&Message::stream());
    provider.write_chunk(b"data: half");
    drop(provider);
    client.read_head().unwrap();
    assert_eq!((client.read_chunk(), client.read_chunk()), (Some(b"data: half".to_vec()), None));
}

#[test]
fn a_response_that_ends_with_its_connection_arrives_whole() {
    let proxy = Proxy::start();
    for head in ["HTTP/1.0 200 OK", "HTTP/1.1 200 OK", "HTTP/1.1 200 OK\r\nconnection: close"] {
        let (mut client, mut provider) = exchange(&proxy, &question());
        provider.write(format!("{head}\r\n\r\nto the end").as_bytes());
        drop(provider);
        assert_eq!(client.read().unwrap().text(), "to the end", "{head}");
    }
}

#[test]
fn interim_responses_are_not_taken_for_the_answer() {
    let proxy = Proxy::start();
    let (mut client, mut provider) = exchange(&proxy, &question());
    provider.send(&Message::response(100));
    provider.send(&Message::response(103).with("link", "</a>"));
    provider.send(&Message::response(201).with_body("final"));
    let response = client.read().unwrap();
    assert_eq!((response.status(), response.text()), (201, "final"));
}

#[test]
fn responses_without_a_body_leave_the_connection_usable() {
    let proxy = Proxy::start();
    proxy.upstream.reply(Message::response(200).with("content-length", 1234));
    let mut client = proxy.open(&Message::request("HEAD", "/v1/files/1"));
    assert_eq!(client.read_head().unwrap().header("content-length"), Some("1234"));
    for reply in [Message::response(204), Message::response(304), Message::response(200).with_body("next")] {
        proxy.upstream.reply(reply.clone());
        client.send(&Message::get("/v1/files/1"));
        let response = client.read().unwrap();
        assert_eq!((response.status(), &response.body), (reply.status(), &reply.body));
    }
}

#[test]
fn upstream_connections_are_reused() {
    let proxy = Proxy::start();
    let mut client = proxy.open(&question());
    for _ in 0..5 {
        assert_eq!(client.read().unwrap().status(), 200);
        client.send(&question());
    }
    assert_eq!(proxy.upstream.connections(), 1);
}

#[test]
fn a_refusal_that_comes_before_the_body_is_read_is_relayed() {
    let (listener, mut setup) = (TcpListener::bind("127.0.0.1:0").unwrap(), Setup::new());
    setup.upstream_url = format!("http://{}", listener.local_addr().unwrap());
    let proxy = setup.start();
    let mut client = Wire::new(TcpStream::connect(proxy.address).unwrap());
    // A provider that stays is kept open here, so each `accept` also shows that its connection was not reused.
    let mut staying = Vec::new();
    for stays in [false, true, false] {
        // More than the sockets' buffers hold.
        client.send(&Message::post("/v1/files", vec![b' '; 24 << 20]));
        let mut provider = Wire::new(listener.accept().unwrap().0);
        provider.read_head().unwrap();
        provider.send(&Message::response(413).with_body("too large for the provider"));
        staying.extend(Some(provider).filter(|_| stays));
        let response = client.read().unwrap();
        assert_eq!((response.status(), response.text()), (413, "too large for the provider"), "stays: {stays}");
    }
}

#[test]
fn a_success_that_comes_before_the_body_is_read_does_not_cut_it_short() {
    let (listener, mut setup) = (TcpListener::bind("127.0.0.1:0").unwrap(), Setup::new());
    setup.upstream_url = format!("http://{}", listener.local_addr().unwrap());
    let proxy = setup.start();
    let mut client = proxy.open(&Message::post("/v1/files", vec![b' '; 24 << 20]));
    let mut provider = Wire::new(listener.accept().unwrap().0);
    provider.send(&Message::response(200).with_body("early"));
    assert_eq!(provider.read().unwrap().body.len(), 24 << 20);
    assert_eq!(client.read().unwrap().text(), "early");
}

#[test]
fn an_http_1_0_connection_is_not_reused() {
    let proxy = Proxy::start();
    let mut client = Wire::new(TcpStream::connect(proxy.address).unwrap());
    let old = Message { start: "HTTP/1.0 200 OK".to_owned(), ..Message::response(200).with_body("old") };
    for reply in [old.clone(), old.clone().with("connection", "keep-alive"), old] {
        proxy.upstream.reply(reply);
        client.send(&question());
        assert_eq!(client.read().unwrap().text(), "old");
    }
    assert_eq!(proxy.upstream.connections(), 3);
}

#[test]
fn only_a_reused_connection_that_dies_without_a_byte_is_tried_again_and_only_once() {
    let cases: [(bool, &[&str], u16, usize); 4] =
        [(true, &[""], 200, 2), (true, &["", ""], 502, 2), (true, &["HTTP/1.1 2"], 502, 1), (false, &[""], 502, 1)];
    for (is_reused, last_words, status, tries) in cases {
        let proxy = Proxy::start();
        // Each of the server's threads has its own pool, and one client connection stays with one thread.
        let mut client = Wire::new(TcpStream::connect(proxy.address).unwrap());
        if is_reused {
            client.send(&question());
            client.read().unwrap();
            proxy.upstream.take_one();
        }
        let providers: Vec<_> = last_words.iter().map(|_| proxy.upstream.hand_over()).collect();
        client.send(&Conversation::new(Format::Chat).shell("./ship", &bulk(1)).request());
        providers.into_iter().zip(last_words).for_each(|(provider, words)| provider().write(words.as_bytes()));
        assert_eq!(client.read().unwrap().status(), status, "{last_words:?}");
        let received = proxy.upstream.take();
        assert_eq!(received.len(), tries, "{last_words:?}");
        assert!(received.iter().all(|request| request.body == received[0].body));
    }
}

#[test]
fn a_users_shapes_add_a_vendor_or_overrule_one_for_an_upstream() {
    let setup = Setup::new();
    let own = "[vendors.local]\r\nhosts = ['127.0.0.1']\r\nshared = ['sk-\\d+']\r\n[upstreams]\r\nOpenAI = ['gsk_.+']";
    crate::support::home::write(&setup, "data/keys.toml", own);
    let proxy = setup.start();
    for (path, key, cause) in [
        ("/v1/models", "sk-1234", None),
        ("/v1/models", "AIzaSy0", Some("/via/google")),
        ("/v1/models", "gsk_0", Some("/via/groq")),
        ("/v1/models", "xai-0", Some("/via/xai")),
        ("/v1/models?key=AIzaSy0", "sk-1234", Some("/via/google")),
        ("/via/deepseek/v1/models", "gsk_0", Some("/via/groq")),
        ("/via/openai/v1/models", "gsk_0", None),
        ("/via/openai/v1/models", "sk-1234", Some("keys.toml")),
    ] {
        let response = proxy.call(&Message::get(path).with("authorization", format!("Bearer {key}")));
        assert_eq!(
            (response.status(), proxy.upstream.take().len()),
            cause.map_or((200, 1), |_| (400, 0)),
            "{path} {key}"
        );
        let said = response.json().to_string();
        assert!(
            said.contains(cause.unwrap_or_default()) && !said.contains(key) && !proxy.log().contains(key),
            "{said}"
        );
    }

    let setup = proxy.kill();
    crate::support::home::write(&setup, "data/keys.toml", "upstreams.openai = ['(']");
    assert!(setup.refusal().contains("keys.toml: upstreams.openai"));
}
