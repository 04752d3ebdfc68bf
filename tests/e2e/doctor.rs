//! `trommel doctor`. Every upstream that is attached or used here is on loopback, and doctor asks no other.

use std::fs::{self, File};

use serde_json::json;

use crate::support::harness::dsh;
use crate::support::home::{CLAUDE, CODEX, OPENCODE, PI_EXTENSION, PI_MODELS, output, path, read, trommel, write};
use crate::support::{Conversation, Format, Message, Proxy, Setup, Upstream};

/// Nothing listens on this port.
const DEAD: &str = "http://127.0.0.1:9";

#[track_caller]
fn assert_says(report: &str, level: &str, words: &[&str]) {
    let is_wanted = |line: &str| line.starts_with(level) && words.iter().all(|word| line.contains(word));
    assert!(report.lines().any(is_wanted), "{report}");
}

fn attach_claude(setup: &Setup, upstream: &str) {
    write(setup, CLAUDE, json!({"env": {"ANTHROPIC_BASE_URL": upstream, "ANTHROPIC_API_KEY": "sk-planted"}}));
    trommel(setup, "attach claude", 0);
}

#[test]
fn a_whole_chain_passes_and_only_upstreams_in_use_are_asked_without_a_key() {
    let (proxy, gateway) = (Proxy::start(), Upstream::start());
    attach_claude(&proxy, &gateway.url());
    write(&proxy, CODEX, "");
    let report = trommel(&proxy, "doctor", 0);
    for words in
        [&["Settings"][..], &["Store"], &["Service", "runs at"], &["Claude Code", "attached"], &[&gateway.url()]]
    {
        assert_says(&report, "ok", words);
    }
    assert_says(&report, "note", &["Codex", "`trommel attach codex`"]);
    assert_says(&report, "note", &["Judge", "fetch-model"]);
    assert_says(&report, "warning", &["Traffic", "no model request"]);
    assert!(!report.contains("OpenCode") && proxy.upstream.connections() == 0, "{report}");
    let probe = gateway.take_one();
    assert_eq!((probe.path(), probe.header("x-api-key"), probe.header("authorization")), ("/", None, None));

    proxy.forward(&Conversation::new(Format::Messages).shell("ls", "a").request());
    let report = trommel(&proxy, "doctor", 0);
    assert_says(&report, "ok", &["Traffic", "1 request "]);
    assert_says(&report, "note", &["nothing was saved", "all of it was short"]);
    assert_says(&report, "ok", &["Upstream", &proxy.upstream.url()]);

    proxy.call(&Message::post("/v1beta/models/m:generateContent", "{}"));
    assert_says(&trommel(&proxy, "doctor", 0), "warning", &["without being understood: 1 × "]);
    proxy.call(&Message::post("/v1/messages", "not json"));
    assert_says(&trommel(&proxy, "doctor", 0), "warning", &["1 passed on without being understood"]);
}

#[test]
fn what_overrides_an_attachment_is_named() {
    let proxy = Proxy::start();
    attach_claude(&proxy, &proxy.upstream.url());
    let provider = |id: &str, url: &str| json!({"provider": {id: {"options": {"baseURL": url}}}});
    write(&proxy, OPENCODE, provider("own", &proxy.upstream.url()));
    trommel(&proxy, "attach opencode", 0);
    write(&proxy, "project/.claude/settings.local.json", json!({"env": {"ANTHROPIC_BASE_URL": DEAD}}));
    write(&proxy, "project/opencode.json", provider("new", DEAD));

    let report = output(proxy.command(&["doctor"]).current_dir(path(&proxy, "project")), 1);
    assert_says(&report, "BROKEN", &["Claude Code", "settings.local.json", "goes direct"]);
    assert_says(&report, "warning", &["OpenCode", "provider.new", "goes direct"]);
    let report =
        output(proxy.command(&["doctor"]).env("OPENCODE_CONFIG_CONTENT", provider("own", DEAD).to_string()), 1);
    assert_says(&report, "BROKEN", &["OpenCode", "the variable OPENCODE_CONFIG_CONTENT"]);
    let report = output(proxy.command(&["doctor"]).env("ANTHROPIC_BASE_URL", DEAD), 1);
    assert_says(&report, "BROKEN", &["Claude Code", "ANTHROPIC_BASE_URL is ignored"]);
    output(proxy.command(&["doctor"]).env("ANTHROPIC_BASE_URL", proxy.upstream.url()), 0);
}

#[test]
fn a_dead_port_and_an_unknown_or_unreachable_upstream_fail() {
    let proxy = Proxy::start();
    attach_claude(&proxy, DEAD);
    assert_says(&trommel(&proxy, "doctor", 1), "BROKEN", &["Upstream", DEAD, "cannot be reached"]);
    fs::remove_file(proxy.data_dir.join("saved.toml")).unwrap();
    assert_says(&trommel(&proxy, "doctor", 1), "BROKEN", &["Claude Code", "does not know", "`trommel detach claude`"]);

    trommel(&proxy, "detach", 0);
    write(&proxy, CODEX, format!("openai_base_url = '{DEAD}/via/openai/v1'"));
    assert_says(&trommel(&proxy, "doctor", 1), "BROKEN", &["Codex", "nothing listens", "correct openai_base_url"]);
    write(&proxy, CODEX, read(&proxy, CODEX).replace(DEAD, &format!("http://{}", proxy.address)));
    assert_says(&trommel(&proxy, "doctor", 0), "ok", &["Codex", "a setting of your own"]);

    write(&proxy, CODEX, "");
    attach_claude(&proxy, &proxy.upstream.url());
    let setup = proxy.kill();
    write(&setup, "data/trommel.toml", "not = [toml");
    let report = trommel(&setup, "doctor", 1);
    assert_says(&report, "BROKEN", &["Settings", "trommel.toml, line 1"]);
    assert_says(&report, "BROKEN", &["Claude Code", "nothing listens", "`trommel detach claude`"]);
}

#[test]
fn pis_extension_is_compared_with_its_models() {
    let proxy = Proxy::start();
    write(&proxy, PI_MODELS, json!({"providers": {"own": {"baseUrl": proxy.upstream.url() + "/v1"}}}));
    trommel(&proxy, "attach pi", 0);
    let report = trommel(&proxy, "doctor", 0);
    assert_says(&report, "ok", &["pi", "attached"]);
    assert_eq!(report.matches("Upstream").count(), 1, "{report}");
    write(&proxy, PI_MODELS, json!({"providers": {"new": {"baseUrl": DEAD}}}));
    assert_says(&trommel(&proxy, "doctor", 0), "warning", &["pi", DEAD, "goes direct"]);
    fs::remove_file(path(&proxy, PI_EXTENSION)).unwrap();
    assert_says(&trommel(&proxy, "doctor", 1), "BROKEN", &["pi", "is gone"]);
}

#[test]
fn a_damaged_store_an_older_server_and_an_absent_judge_fail() {
    let setup = Setup::new();
    assert_says(&trommel(&setup, "doctor", 0), "note", &["Service", "no server runs"]);

    let mut command = setup.command(&["doctor"]);
    command.env("TROMMEL_JUDGE__TYPE", "laya").env("TROMMEL_JUDGE__LAYA_URL", DEAD);
    assert_says(&output(&mut command, 1), "BROKEN", &["Judge", "cannot be reached"]);

    // The mock announces itself as a server does.
    let lock = File::create(setup.data_dir.join("serving.lock")).unwrap();
    lock.lock().unwrap();
    write(&setup, "data/serving.address", setup.upstream.url().trim_start_matches("http://"));
    setup
        .upstream
        .reply(Message::response(200).with("content-type", "application/json").with_body(r#"{"version":"0.0.1"}"#));
    assert_says(&trommel(&setup, "doctor", 1), "BROKEN", &["Service", "version 0.0.1", "restart"]);

    let setup = Setup::new();
    write(&setup, "data/trommel.db", "not a database, but long enough to be read as the header of one");
    assert_says(&trommel(&setup, "doctor", 1), "BROKEN", &["Store", "cannot open"]);
}

#[test]
fn settings_that_are_newer_than_the_server_call_for_a_restart() {
    let proxy = Proxy::start();
    let said = trommel(&proxy, "mode tools.disclosure active", 0);
    assert!(said.contains("named no tools") && said.contains(path(&proxy, "data/trommel.toml").to_str().unwrap()));
    assert!(!trommel(&proxy, "doctor", 0).contains("has changed"));

    write(&proxy, "data/trommel.toml", "tools.shorten = ['Plan']");
    assert_says(&trommel(&proxy, "doctor", 0), "warning", &["trommel.toml has changed", "restart"]);
    assert!(dsh(&proxy, &proxy.upstream).end(0).1.contains("trommel.toml has changed"));

    let proxy = proxy.restart();
    assert!(!trommel(&proxy, "doctor", 0).contains("has changed"));
    assert!(!trommel(&proxy, "mode tools.disclosure active", 0).contains("named no tools"));
}
