//! `trommel run` beside a running server, and Claude Code's background jobs.

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::support::harness::{Session, command, dsh, post, status_of};
use crate::support::home::{CODEX, OPENCODE, output, printed, write};
use crate::support::{Conversation, Format, Message, Proxy, Setup, Upstream, eventually, markers, outputs};

fn chat(seed: usize) -> Conversation {
    let mut chat = Conversation::new(Format::Messages);
    chat.task = format!("Mend part {seed}.");
    chat.shell("./report", &outputs::bulk(seed));
    chat
}

/// Sends a request, and checks that it reaches `upstream` once, shortened.
fn step(base: &str, upstream: &Upstream, seed: usize) {
    post(base, "/v1/messages", &chat(seed).body().to_string(), "key");
    let received = upstream.take_one();
    assert_eq!(received.path(), "/v1/messages");
    markers::id(&chat(seed).results_in(&received)[0]);
}

fn booked(setup: &Setup) -> Value {
    serde_json::from_str::<Value>(&printed(setup, &["status", "--json"])).unwrap()["totals"]["requests"].take()
}

fn base(session: &Session) -> String {
    let names = ["DEEPSEEK_BASE_URL", "ANTHROPIC_BASE_URL"];
    names.iter().find_map(|name| session.values(name).pop()).unwrap().to_owned()
}

fn claude(setup: &Setup, arguments: &[&str]) -> Session {
    Session::start(command(setup, "claude", arguments).env("ANTHROPIC_BASE_URL", &setup.upstream_url))
}

fn status_at(proxy: &Proxy, base: &str, path: &str) -> u16 {
    proxy.call(&Message::post(&format!("{}{path}", url::Url::parse(base).unwrap().path()), "{}")).status()
}

#[test]
fn runs_share_a_protected_server_and_each_ends_with_its_own_saving() {
    let setup = Setup::new().env("TROMMEL_ACCESS__TRUST_LOOPBACK", false).env("TROMMEL_ACCESS__PROTECT_PROXY", true);
    let (proxy, other) = (setup.env("TROMMEL_ACCESS__ADMIN_TOKEN", "token-of-the-admin").start(), Upstream::start());
    let (one, two) = (dsh(&proxy, &proxy.upstream), dsh(&proxy, &other));
    let address = base(&one);
    assert!(address.starts_with(&format!("http://{}/", proxy.address)));
    step(&address, &proxy.upstream, 1);
    step(&base(&two), &other, 2);
    step(&base(&two), &other, 3);
    let said = one.end(0).1;
    assert!(said.contains(&format!("http://{}/admin", proxy.address)), "{said}");
    assert!(said.contains("net saving") && said.contains("in 1 request "), "{said}");
    assert_eq!(status_at(&proxy, &address, "/v1/models"), 401);
    assert!(two.end(0).1.contains("in 2 requests"));
    assert_eq!(booked(&proxy), 3);
}

#[test]
fn a_harness_that_points_at_the_server_is_counted_once_whether_that_is_up_or_not() {
    let proxy = Proxy::start();
    let port = proxy.address.port();
    let check = |setup: &Setup, url: &str, seed: usize| {
        let session = Session::start(command(setup, "dsh", &[]).env("DEEPSEEK_BASE_URL", url));
        step(&base(&session), &setup.upstream, seed);
        let said = session.end(0).1;
        assert!(said.contains("in 1 request "), "{said}");
        assert_eq!(booked(setup), seed);
    };
    let attached = format!("http://127.0.0.1:{port}/via/anthropic");
    check(&proxy, &attached, 1);
    check(&proxy, &format!("http://localhost:{port}"), 2);
    let setup = proxy.kill();
    check(&setup, &attached, 3);
    let outer = dsh(&setup, &setup.upstream);
    check(&setup, &base(&outer), 4);
    outer.end(0);
}

#[test]
fn a_runs_own_settings_hold_or_it_is_told_that_they_do_not() {
    let proxy = Proxy::start();
    let start = |url: &str| {
        Session::start(command(&proxy, "dsh", &[]).env("DEEPSEEK_BASE_URL", url).env("TROMMEL_MODES__DEFAULT", "off"))
    };
    let session = start(&proxy.upstream_url);
    post(&base(&session), "/v1/messages", &chat(1).body().to_string(), "key");
    assert_eq!(chat(1).results_in(&proxy.upstream.take_one()), [outputs::bulk(1)]);
    assert!(session.end(0).1.contains("a proxy of its own, as the server differs in modes.default"));
    assert!(start(&format!("http://{}", proxy.address)).end(0).1.contains("and not this run's modes.default"));
}

#[test]
fn a_run_outlasts_a_restart_and_does_not_use_a_server_that_is_stopping() {
    let proxy = Proxy::start();
    let (session, address) = (dsh(&proxy, &proxy.upstream), proxy.address);
    let mut setup = proxy.kill();
    setup.listen = address.to_string();
    let proxy = setup.start();
    step(&base(&session), &proxy.upstream, 1);
    assert!(session.end(0).1.contains("since the server restarted, net saving"));

    let (session, handed) = (dsh(&proxy, &proxy.upstream), proxy.upstream.hand_over());
    let _streams = (proxy.open(&chat(2).request()), handed());
    proxy.terminate();
    eventually("it takes no more", || std::net::TcpStream::connect(address).is_err());
    assert!(dsh(&proxy, &proxy.upstream).end(0).1.contains("this run's admin page"));
    let (code, said) = session.end(3);
    assert!(code == Some(3) && said.contains("stopped answering"), "{said}");
}

#[test]
fn a_background_job_keeps_its_settings_and_its_address_for_as_long_as_it_exists() {
    let proxy = Proxy::start();
    let session = claude(&proxy, &["--bg", "task"]);
    let address = session.settings()["env"]["ANTHROPIC_BASE_URL"].as_str().unwrap().to_owned();
    let file = session.values("argument")[1].to_owned();
    assert_eq!(base(&session), proxy.upstream_url);
    assert!(session.end(0).1.contains("background jobs go on"));
    step(&address, &proxy.upstream, 1);

    let job = write(&proxy, ".claude/jobs/ab12/state.json", json!({"respawnFlags": ["--settings", file]}));
    let lock = File::open(Path::new(&file).with_file_name("lock")).unwrap();
    lock.set_modified(SystemTime::now() - Duration::from_hours(8 * 24)).unwrap();
    claude(&proxy, &[]).end(0);
    assert!(fs::read_to_string(&file).unwrap().contains(&address));
    fs::remove_file(job).unwrap();
    claude(&proxy, &[]).end(0);
    assert_eq!(fs::read_dir(proxy.data_dir.join("runs")).unwrap().count(), 0);
    assert_eq!(status_at(&proxy, &address, "/v1/models"), 404);
}

#[test]
fn without_a_server_a_background_job_goes_direct_and_the_user_is_told() {
    let setup = Setup::new();
    let session = claude(&setup, &["--bg", "task"]);
    assert_eq!((session.values("argument"), base(&session)), (vec!["--bg", "task"], setup.upstream_url.clone()));
    assert!(session.end(0).1.contains("starts without trommel"));

    let session = claude(&setup, &[]);
    let file = session.values("argument")[1].to_owned();
    write(&setup, ".claude/jobs/ab12/state.json", json!({"respawnFlags": ["--settings", file]}));
    assert!(session.end(0).1.contains("`claude respawn ab12`"));
    let settings: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    assert_eq!(settings["env"]["ANTHROPIC_BASE_URL"], setup.upstream_url);
}

#[test]
fn nothing_in_a_harnesss_arguments_lets_anyone_in() {
    let word = regex::Regex::new("[0-9a-f]{32}").unwrap();
    for is_protected in [true, false] {
        let setup = Setup::new().env("TROMMEL_ACCESS__PROTECT_PROXY", is_protected);
        let setup =
            setup.env("TROMMEL_ACCESS__TRUST_LOOPBACK", false).env("TROMMEL_ACCESS__ADMIN_TOKEN", "of-the-admin");
        let url = format!("{}/key-in-path/v1", setup.upstream_url);
        write(&setup, CODEX, format!("model_provider = 'p'\nmodel_providers.p.base_url = '{url}'"));
        write(&setup, OPENCODE, json!({"provider": {"p": {"options": {"baseURL": url}}}}));
        write(&setup, ".pi/agent/models.json", json!({"providers": {"p": {"baseUrl": url}}}));
        let proxy =
            setup.env("OPENAI_BASE_URL", &url).env("ANTHROPIC_BASE_URL", &url).env("DEEPSEEK_BASE_URL", &url).start();
        let mut tried = 0;
        for harness in ["claude", "codex", "opencode", "pi", "dsh", "qwen", "mini"] {
            let session = Session::start(&mut command(&proxy, harness, &[]));
            let arguments = session.values("argument").join(" ");
            assert!(!arguments.contains("key-in-path"), "{arguments}");
            for word in word.find_iter(&arguments).map(|word| word.as_str()) {
                let base = format!("http://{}/via/run-{word}", proxy.address);
                let status = status_of(&base, "-0/responses", "{}", ("x-trommel-run", word));
                assert_eq!(status, if is_protected { 401 } else { 404 }, "{harness}");
                assert_ne!(status_of(&base, "", "{}", ("content-type", "application/json")), 200);
                tried += 1;
                for secret in session.values("CODEX_TROMMEL_TOKEN") {
                    assert!(arguments.contains(r#"p.env_http_headers.x-trommel-run="CODEX_TROMMEL_TOKEN""#));
                    assert_eq!(status_of(&base, "-0/responses", "{}", ("x-trommel-run", secret)), 200);
                    let received = proxy.upstream.take_one();
                    assert_eq!(
                        (received.path(), received.header("x-trommel-run")),
                        ("/key-in-path/v1/responses", None)
                    );
                }
            }
            assert_eq!(session.end(0).0, Some(0), "{harness}");
        }
        assert!(tried == 3 && proxy.upstream.take().is_empty());

        // Codex's built-in provider sends no header, so its address is as open as any other.
        write(&proxy, CODEX, format!("openai_base_url = '{url}'"));
        if is_protected {
            assert!(output(&mut command(&proxy, "codex", &[]), 1).contains("access.protect_proxy"));
            continue;
        }
        let session = Session::start(&mut command(&proxy, "codex", &[]));
        let base = session.values("argument")[1].split('"').nth(1).unwrap().to_owned();
        post(&base, "/responses", "{}", "key");
        assert_eq!(proxy.upstream.take_one().path(), "/key-in-path/v1/responses");
        assert_eq!(status_of(base.trim_end_matches("-0"), "", "{}", ("content-type", "application/json")), 404);
        assert!(!session.end(0).1.contains("no request arrived"));
    }
}
