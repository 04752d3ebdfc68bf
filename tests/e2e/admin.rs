//! The admin API, and the commands that share its state.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::home::printed;
use crate::support::{Conversation, Format, Message, Proxy, Setup, eventually, outputs};

pub const KEY: &str = "planted-key-0123456789";

fn change(method: &str, path: &str, body: Value) -> Message {
    let request = Message::request(method, &format!("/admin/api/{path}"));
    request.with("content-type", "application/json").with_body(body.to_string())
}

pub fn save(proxy: &Proxy, changes: Value) -> Message {
    proxy.call(&change("PATCH", "settings", changes))
}

pub fn setting(proxy: &Proxy, key: &str) -> Value {
    proxy.admin("settings").as_array().unwrap().iter().find(|setting| setting["key"] == key).unwrap().clone()
}

/// Adds a long result to the conversation, and says whether it was shortened.
pub fn is_cut(proxy: &Proxy, chat: &mut Conversation, seed: usize) -> bool {
    proxy.last_result(chat.shell(&format!("./ship {seed}"), &outputs::bulk(seed))) != outputs::bulk(seed)
}

pub fn only_conversation(proxy: &Proxy) -> String {
    eventually("a conversation is listed", || proxy.admin("conversations") != json!([]));
    proxy.admin("conversations")[0]["conversation"].as_str().unwrap().to_owned()
}

#[test]
fn no_other_site_can_read_or_change_anything() {
    let proxy = Proxy::start();
    let write = change("PATCH", "settings", json!({"modes.default": "off"}));
    for request in [Message::get("/admin"), Message::get("/admin/api/status"), write.clone()] {
        for (name, value) in [("host", "other.example"), ("origin", "http://other.example"), ("origin", "null")] {
            assert_eq!(proxy.call(&request.clone().with(name, value)).status(), 403, "{name}: {value}");
        }
    }
    assert_eq!(proxy.call(&write.with("content-type", "text/plain")).status(), 400);
    assert_eq!(setting(&proxy, "modes.default")["value"], "active");
    let page = proxy.call(&Message::get("/admin"));
    assert!(page.header("content-security-policy").unwrap().starts_with("default-src 'none'"));
    assert_eq!(proxy.call(&Message::get("/admin/api/nothing")).status(), 404);
    assert!(proxy.upstream.take().is_empty());
}

#[test]
fn a_forwarded_caller_needs_the_admins_token() {
    let proxy =
        Setup::new().env("TROMMEL_ACCESS__USER_TOKEN", "team").env("TROMMEL_ACCESS__ADMIN_TOKEN", "boss").start();
    let request = Message::get("/admin/api/settings").with("x-forwarded-for", "192.0.2.1");
    let status = |value| proxy.call(&request.clone().with("authorization", value)).status();
    // The last is `me:boss`.
    assert_eq!(["", "Bearer team", "Bearer boss", "Basic bWU6Ym9zcw=="].map(status), [401, 401, 200, 200]);
}

#[test]
fn what_is_saved_is_private_and_survives_a_restart() {
    let proxy = Setup::as_shipped().env("TROMMEL_ACCESS__ADMIN_TOKEN", format!("{KEY}-admin")).start();
    let saved = save(&proxy, json!({"research.brave_api_key": KEY, "admission.keep_bytes": 900}));
    assert!(saved.status() == 200 && !saved.text().contains(KEY), "{}", saved.text());
    assert_eq!(proxy.data_dir.join("saved.toml").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!proxy.log().contains(KEY));

    let proxy = proxy.restart();
    assert_eq!(setting(&proxy, "admission.keep_bytes")["value"], 900);
    assert_eq!(setting(&proxy, "research.brave_api_key")["is_set"], true);
    assert!(!format!("{}{}", proxy.admin("settings"), proxy.admin("status")).contains(KEY));
    save(&proxy, json!({"research.brave_api_key": null}));
    assert!(!std::fs::read_to_string(proxy.data_dir.join("saved.toml")).unwrap().contains(KEY));
}

#[test]
fn variables_addresses_and_bad_values_are_refused() {
    let proxy = Setup::as_shipped().env("TROMMEL_MODES__DEFAULT", "observe").start();
    let locked = setting(&proxy, "modes.default");
    assert_eq!(json!([locked["source"], locked["editable"]]), json!(["TROMMEL_MODES__DEFAULT", false]));
    let address = proxy.upstream.url();
    for (key, value) in [("modes.default", "off"), ("judge.base_url", &address), ("admission.keep_bytes", "many")] {
        let response = save(&proxy, json!({key: value, "forgetting.keep_turns": 9}));
        assert!(response.status() == 400 && response.text().contains(key), "{}", response.text());
    }
    assert_eq!(setting(&proxy, "forgetting.keep_turns")["saved"], false);
}

#[test]
fn an_override_governs_one_conversation() {
    let (proxy, mut chat) = (Proxy::start(), Conversation::new(Format::Chat));
    assert!(is_cut(&proxy, &mut chat, 1));
    let path = format!("conversations/{}/modes/tool.admission", only_conversation(&proxy));
    assert_eq!(proxy.call(&change("PUT", &path, json!({"mode": "off"}))).status(), 200);
    assert!(!is_cut(&proxy, &mut chat, 2));

    let mut other = Conversation::new(Format::Chat);
    other.task = "Paint the shed.".into();
    assert!(is_cut(&proxy, &mut other, 3));
    proxy.call(&change("PUT", &path, json!({"mode": null})));
    assert!(is_cut(&proxy, &mut chat, 4));
}

#[test]
fn the_default_mode_stops_its_followers_and_what_is_still_on_is_named() {
    let (proxy, mut chat) = (Proxy::start(), Conversation::new(Format::Messages));
    assert!(is_cut(&proxy, &mut chat, 1));
    printed(&proxy, &["mode", "cache.repair", "active"]);
    let said = printed(&proxy, &["mode", "Default", "OFF"]);
    assert!(
        said.contains("Off: tool.admission, tool.admission.test-log, context.forget, skills.disclosure\n"),
        "{said}"
    );
    assert!(said.contains("Still active, by a setting of its own: cache.repair\n"), "{said}");
    assert!(said.contains("changes nothing: tools.disclosure, cache.keep-warm\n"), "{said}");
    printed(&proxy, &["mode", "cache.repair", "reset"]);
    assert!(!is_cut(&proxy, &mut chat, 2));
    assert_ne!(proxy.results(&chat)[0], outputs::bulk(1));

    let id = only_conversation(&proxy);
    printed(&proxy, &["mode", "context.forget", "active", "--conversation", &id]);
    assert!(
        printed(&proxy, &["mode", "default", "observe"]).contains(&format!("Still active in {id}: context.forget"))
    );
    assert!(!is_cut(&proxy, &mut chat, 3));
    assert!(printed(&proxy, &["mode", "default", "reset"]).starts_with("default is active\n"));
    assert!(is_cut(&proxy, &mut chat, 4));
    assert!(!proxy.command(&["mode", "default", "off", "--conversation", &id]).output().unwrap().status.success());
}

#[test]
fn the_mode_command_applies_to_a_running_proxy() {
    let (proxy, mut chat) = (Proxy::start(), Conversation::new(Format::Messages));
    assert_eq!(printed(&proxy, &["mode", "tool.admission", "off"]), "tool.admission is off\n");
    assert!(!is_cut(&proxy, &mut chat, 1));
    printed(&proxy, &["mode", "tool.admission", "reset"]);
    assert!(is_cut(&proxy, &mut chat, 2));
}

#[test]
fn status_says_why_nothing_is_saved() {
    let (proxy, mut chat) = (Proxy::start(), Conversation::new(Format::Chat));
    let expect = |code: Value, words: &str| {
        eventually(words, || proxy.admin("status")["explanation"]["reason"] == code);
        let status: Value = serde_json::from_str(&printed(&proxy, &["status", "--json"])).unwrap();
        assert_eq!(status["explanation"]["reason"], code);
        assert!(printed(&proxy, &["status"]).contains(words));
    };
    expect("no_traffic".into(), "No request has arrived");
    proxy.forward(&Message::post(Format::Chat.path(), r#"{"prompt":"hello"}"#));
    expect("not_understood".into(), "pass unchanged");
    proxy.results(chat.shell("pwd", "/home"));
    expect("nothing_to_cut".into(), "all of it was short");
    assert!(is_cut(&proxy, &mut chat, 1));
    expect(Value::Null, "Net saving");
}

#[test]
fn status_gives_the_real_reason() {
    type Cause = fn(&Proxy, Message) -> Message;
    let causes: [(&str, &str, Cause); 6] = [
        ("unauthorized", "1 of 1 requests failed. The key was refused", |proxy, request| {
            proxy.upstream.reply(Message::response(401).with_body("{}"));
            request
        }),
        ("failed", "answered with an error", |proxy, request| {
            proxy.upstream.reply(Message::response(529).with_body("{}"));
            request
        }),
        ("unknown_upstream", "after /via/", |_, request| {
            Message::post("/via/antropic/v1/messages", request.text().to_string())
        }),
        ("skip_header", "x-trommel-skip", |_, request| request.with("x-trommel-skip", "1")),
        ("observe", "only observe", |proxy, request| {
            save(proxy, json!({"modes.default": "observe"}));
            request
        }),
        ("off", "that would apply is off", |proxy, request| {
            save(proxy, json!({"modes.default": "off"}));
            request
        }),
    ];
    for (reason, words, cause) in causes {
        let proxy = Proxy::start();
        proxy.call(&cause(&proxy, Conversation::new(Format::Messages).shell("./ship", &outputs::bulk(1)).request()));
        eventually("the request is booked", || proxy.admin("status")["totals"]["requests"] == 1);
        assert_eq!(proxy.admin("status")["explanation"]["reason"], reason);
        assert_eq!(printed(&proxy, &["status"]).matches(words).count(), 1, "{reason}");
    }
}

#[test]
fn neither_a_stray_failure_nor_an_empty_period_is_blamed_on_the_setup() {
    let (proxy, mut chat) = (Proxy::start(), Conversation::new(Format::Chat));
    proxy.upstream.reply(Message::response(500).with_body("{}"));
    for folder in ["/a", "/b", "/c"] {
        proxy.call(&chat.shell("pwd", folder).request());
    }
    eventually("the requests are booked", || proxy.admin("status")["totals"]["requests"] == 3);
    assert_eq!(proxy.admin("status")["explanation"]["reason"], "nothing_to_cut");
    assert!(printed(&proxy, &["status"]).contains("1 of 3 requests failed"));
    proxy.database().execute("UPDATE request_totals SET at = at - 3 * 86400000", []).unwrap();
    assert_eq!(proxy.admin("status?hours=1")["explanation"]["reason"], "empty_period");
}
