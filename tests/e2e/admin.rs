//! The admin API, the commands that share its state, and the page in a browser.

use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::browser::{Browser, ENTER};
use crate::support::judge::Judge;
use crate::support::{Conversation, Format, Message, Proxy, Setup, Upstream, Wire, eventually, outputs};

const KEY: &str = "planted-key-0123456789";
const MARKUP: &str = "</pre><img src=x onerror=\"window.ran=1\"><script>window.ran=1</script>";

fn change(method: &str, path: &str, body: Value) -> Message {
    let request = Message::request(method, &format!("/admin/api/{path}"));
    request.with("content-type", "application/json").with_body(body.to_string())
}

fn save(proxy: &Proxy, changes: Value) -> Message {
    proxy.call(&change("PATCH", "settings", changes))
}

fn setting(proxy: &Proxy, key: &str) -> Value {
    proxy.admin("settings").as_array().unwrap().iter().find(|setting| setting["key"] == key).unwrap().clone()
}

#[track_caller]
fn run(setup: &Setup, arguments: &[&str]) -> String {
    let output = setup.command(arguments).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Adds a long result to the conversation, and says whether it was shortened.
fn is_cut(proxy: &Proxy, chat: &mut Conversation, seed: usize) -> bool {
    proxy.last_result(chat.shell(&format!("./ship {seed}"), &outputs::bulk(seed))) != outputs::bulk(seed)
}

fn only_conversation(proxy: &Proxy) -> String {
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
fn the_mode_command_applies_to_a_running_proxy() {
    let (proxy, mut chat) = (Proxy::start(), Conversation::new(Format::Messages));
    assert_eq!(run(&proxy, &["mode", "tool.admission", "off"]), "tool.admission is off\n");
    assert!(!is_cut(&proxy, &mut chat, 1));
    run(&proxy, &["mode", "tool.admission", "reset"]);
    assert!(is_cut(&proxy, &mut chat, 2));
}

#[test]
fn status_says_why_nothing_is_saved() {
    let (proxy, mut chat) = (Proxy::start(), Conversation::new(Format::Chat));
    let expect = |code: Value, words: &str| {
        eventually(words, || proxy.admin("status")["explanation"]["code"] == code);
        let status: Value = serde_json::from_str(&run(&proxy, &["status", "--json"])).unwrap();
        assert_eq!(status["explanation"]["code"], code);
        assert!(run(&proxy, &["status"]).contains(words));
    };
    expect("no_traffic".into(), "No request has arrived");
    proxy.forward(&Message::post(Format::Chat.path(), r#"{"prompt":"hello"}"#));
    expect("unknown_format".into(), "pass unchanged");
    proxy.results(chat.shell("pwd", "/home"));
    expect("nothing_to_cut".into(), "all of it was short");
    assert!(is_cut(&proxy, &mut chat, 1));
    expect(Value::Null, "Net saving");
}

#[test]
fn the_mcp_server_serves_the_page_too() {
    let setup = Setup::new();
    let mut command = setup.command(&["mcp", "--ui"]);
    let mut process = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
    let address = log.find_map(|line| Some(line.split_once("page is at http://")?.1.split_once('/')?.0.to_owned()));
    let mut wire = Wire::new(TcpStream::connect(address.unwrap()).unwrap());
    wire.send(&Message::get("/admin"));
    assert!(wire.read().unwrap().text().contains("<title>trommel"));
    process.wait().unwrap();
}

#[test]
fn the_page_follows_traffic_and_shows_markup_as_text() {
    let Some(browser) = Browser::start() else { return };
    let (proxy, mut chat) = (Proxy::start(), Conversation::new(Format::Messages));
    browser.visit(&proxy, "");
    browser.sees("Connect an agent");
    let output = format!("{MARKUP}\n{}", outputs::bulk(1));
    let sent = proxy.last_result(chat.shell(&format!("./ship '{MARKUP}'"), &output));
    browser.sees("Net saving (estimate)");
    browser.sees("claude-sonnet");

    browser.click("nav a[href='#conversations']");
    browser.click("td a");
    browser.type_in("summary", &ENTER.to_string());
    browser.sees("Original");
    let texts = browser.evaluate("[...document.querySelectorAll('details pre')].map(pre => pre.textContent)");
    assert_eq!(texts, json!([output, sent]));
    assert_eq!(browser.evaluate("[window.ran, document.querySelector('main img, main script')]"), json!([null, null]));
    browser.find("svg .main");

    browser.click("select[name='tool.admission'] option:last-child");
    browser.sees("tool.admission is off");
    assert!(!is_cut(&proxy, &mut chat, 2));
}

#[test]
fn a_key_saved_on_the_page_takes_effect() {
    let Some(browser) = Browser::start() else { return };
    let judge = Judge::wanting("-150 weighs");
    let setup = Setup::new().env("TYPESAFE_BASE_URL", judge.url()).env("TROMMEL_JUDGE__DEADLINE_MS", 30_000);
    let proxy = setup.env("TROMMEL_JUDGE__PRICE", 0).env("TROMMEL_JUDGE__WAIT_DOLLARS", 0).start();
    browser.visit(&proxy, "settings");
    browser.sees("From TROMMEL_JUDGE__DEADLINE_MS, locked");
    browser.find("[id='judge.deadline_ms']:disabled");
    browser.type_in("[id='forgetting.keep_turns']", &format!("x{ENTER}"));
    browser.find("output.bad");
    browser.type_in("[id='judge.api_key']", &format!("{KEY}{ENTER}"));
    browser.sees("Saved.");
    assert_eq!(browser.evaluate("document.getElementById('judge.api_key').value"), "");

    let sent = proxy.last_result(Conversation::new(Format::Messages).shell("./ship", &outputs::bulk(1)));
    assert!(sent.contains("-150 weighs"));
    assert_eq!(judge.take()[0].header("authorization"), Some(format!("Bearer {KEY}").as_str()));
    browser.visit(&proxy, "overview");
    browser.sees("It answered the latest inquiry");
}

#[test]
fn the_page_shows_research_evidence_and_its_funnel() {
    let Some(browser) = Browser::start() else { return };
    let site = Upstream::start();
    let reply = |media, body: String| site.reply(Message::response(200).with("content-type", media).with_body(body));
    let hit = json!({"title": "Semaphores", "url": format!("{}/guide", site.url()), "description": "A semaphore limits access"});
    reply("application/json", json!({"type": "search", "web": {"results": [hit]}}).to_string());
    reply("text/html", "<h1>Guide</h1><p>A semaphore limits access with &lt;img src=x&gt; permits.".into());
    let setup = Setup::new().env("BRAVE_API_KEY", KEY).env("BRAVE_BASE_URL", site.url());
    let proxy =
        setup.env("TROMMEL_RESEARCH__PROVIDER", "brave").env("TROMMEL_RESEARCH__ALLOW_HOSTS", "127.0.0.1").start();
    browser.visit(&proxy, "research");
    browser.type_in("[name=query]", &format!("How does a semaphore limit access?{ENTER}"));
    browser.sees("with <img src=x> permits");
    assert_eq!(browser.evaluate("document.querySelectorAll('progress').length"), 4);
}
