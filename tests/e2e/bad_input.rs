//! Odd requests, and starts that cannot work.

use crate::support::outputs::bulk;
use crate::support::{Conversation, Format, Message, Proxy, Setup, gzip, markers, zstd};

#[test]
fn a_body_that_is_not_understood_goes_as_it_came_and_the_answer_comes_back() {
    let proxy = Proxy::start();
    let deep = "[".repeat(100_000);
    for format in Format::ALL {
        let whole = Conversation::new(format).shell("./ship", &bulk(1)).request().body;
        let odd: [&[u8]; 5] = [
            b"",
            b"\xff\x00 no JSON",
            b"[1]",
            br#"{"messages":7,"input":7}"#,
            br#"{"messages":[null,{"role":"tool"}],"input":[3]}"#,
        ];
        let requests = odd
            .into_iter()
            .chain([deep.as_bytes(), &whole[..whole.len() - 1]])
            .map(|body| Message::post(format.path(), body));
        let encoded =
            ["gzip", "unheard-of"].map(|name| Message::post(format.path(), &*whole).with("content-encoding", name));
        for request in requests.chain(encoded) {
            proxy.upstream.reply(Message::response(400).with_body("the provider's words"));
            let response = proxy.call(&request);
            assert_eq!((response.status(), response.text()), (400, "the provider's words"));
            assert_eq!(proxy.upstream.take_one().body, request.body);
        }
    }
}

#[test]
fn an_odd_new_result_never_undoes_earlier_edits() {
    let (proxy, mut chat) = (Proxy::start(), Conversation::new(Format::Chat));
    let first = proxy.last_result(chat.shell("./ship", &bulk(1)));
    markers::id(&first);
    let body = chat.shell("./odd", "ODD").body().to_string();
    let prefix = body
        .split_once("ODD")
        .unwrap()
        .0
        .replace(&serde_json::json!(bulk(1)).to_string(), &serde_json::json!(first).to_string());
    for odd in [r"half \ud83d a pair\n".repeat(900), r"\u0000".repeat(9000), " ".repeat(1 << 20), "x".repeat(1 << 20)] {
        let received = proxy.forward(&Message::post(chat.format.path(), body.replace("ODD", &odd)));
        assert!(received.text().starts_with(&prefix), "{odd:.20}");
        serde_json::from_slice::<serde::de::IgnoredAny>(&received.body).unwrap();
    }
    assert_eq!(proxy.metric("trommel_faults_total", &[]), 0.0);
}

#[test]
fn an_oversized_body_is_refused_before_it_is_sent() {
    let proxy = Proxy::start();
    let response = proxy.call(&Message::request("POST", "/v1/messages").with("content-length", 1 << 30));
    assert_eq!((response.status(), &response.json()["error"]["type"]), (413, &"request_too_large".into()));
    assert!(proxy.upstream.take().is_empty());
}

#[test]
fn the_limit_also_holds_after_decompression() {
    let proxy = Setup::new().env("TROMMEL_LIMITS__BODY_MIB", 1).start();
    let spaces = vec![b' '; (1 << 20) + 1];
    for (name, body) in [("gzip", gzip(&spaces)), ("zstd", zstd(&spaces))] {
        assert_eq!(proxy.call(&Message::post("/v1/responses", body).with("content-encoding", name)).status(), 413);
    }
    assert_eq!(proxy.forward(&Message::post("/v1/responses", &spaces[1..])).body.len(), 1 << 20);
}

#[track_caller]
fn assert_refuses(setup: &Setup, naming: &str) {
    let complaint = setup.refusal();
    assert!(complaint.lines().count() == 1 && complaint.to_lowercase().contains(naming), "{complaint}");
}

#[test]
fn a_bad_setting_stops_the_start_by_name() {
    assert_refuses(&Setup::new().env("TROMMEL_MODES__DEFAULT", "sometimes"), "default");
    assert_refuses(&Setup::new().env("TROMMEL_LIMITS__BODY_MIB", "lots"), "body_mib");
    let setup = Setup::new();
    std::fs::create_dir(&setup.data_dir).unwrap();
    for (file, naming) in [("[admission]\nkeep_bites = 1\n", "keep_bites"), ("[admission\n", "trommel.toml")] {
        std::fs::write(setup.data_dir.join("trommel.toml"), file).unwrap();
        assert_refuses(&setup, naming);
    }
}

#[test]
fn settings_files_work_with_any_line_ends() {
    for end in ["\r", "\r\n"] {
        let setup = Setup::new();
        std::fs::create_dir(&setup.data_dir).unwrap();
        for (file, text) in [
            (".env", "# mine\n\nTROMMEL_LOG__LEVEL=info\nTROMMEL_LIMITS__BODY_MIB=1\n"),
            ("trommel.toml", "# mine\n[access]\nhosts = ['mine.test']\n"),
        ] {
            std::fs::write(setup.data_dir.join(file), text.replace('\n', end)).unwrap();
        }
        let proxy = setup.start();
        assert_eq!(proxy.call(&Message::post("/v1/messages", "").with("content-length", 2 << 20)).status(), 413);
        assert_eq!(proxy.call(&Message::get("/healthz").with("host", "mine.test")).status(), 200);
    }
}

#[test]
fn a_busy_port_stops_the_start() {
    let mut setup = Setup::new();
    setup.listen = setup.upstream.url().replace("http://", "");
    assert_refuses(&setup, "--listen");
}

#[test]
fn an_unusable_data_directory_stops_the_start() {
    let mut setup = Setup::new();
    // Permissions would not stop root.
    std::fs::write(&setup.data_dir, "a file").unwrap();
    setup.data_dir.push("below");
    assert_refuses(&setup, "--data-dir");
}

#[test]
fn a_result_of_too_many_lines_goes_whole() {
    let (proxy, mut chat) = (Proxy::start(), Conversation::new(Format::Chat));
    let (many, too_many) = ("ok\n".repeat(1000), "no\n".repeat(100_001));
    assert!(proxy.last_result(chat.shell("./ship", &many)).len() < 1000);
    assert!(proxy.last_result(chat.shell("./ship more", &too_many)) == too_many);
}
