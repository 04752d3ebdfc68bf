//! Several processes on one store. The suite runs on SQLite and on a real PostgreSQL.

use serde_json::json;

use crate::support::load::Load;
use crate::support::outputs::{bulk, source};
use crate::support::postgres::{PASSWORD, Postgres};
use crate::support::store::{Store, on_both};
use crate::support::{Conversation, Format, Message, Proxy, Setup, eventually, markers};

on_both![
    forms_and_originals_outlive_a_process_until_they_expire,
    the_ledger_is_shared,
    a_conversation_goes_on_at_the_other_replica,
    replicas_may_alternate_and_race,
    a_batch_holds_on_the_other_replica,
    a_newer_format_is_refused_untouched,
];

fn at(url: &str) -> Setup {
    Setup::new().env("TROMMEL_STORE__URL", url)
}

fn shortened(proxy: &Proxy, output: &str) -> (Conversation, String) {
    let mut chat = Conversation::new(Format::Messages);
    let sent = proxy.last_result(chat.shell("./ship", output));
    markers::id(&sent);
    (chat, sent)
}

fn forms_and_originals_outlive_a_process_until_they_expire(store: &Store) {
    let output = bulk(1).replace("dock 7", "d\u{f6}ck \u{1f6a2}");
    let mut proxy = store.setup().start();
    let (mut chat, first) = shortened(&proxy, &output);
    proxy.terminate();
    assert!(proxy.wait().success() && !proxy.log().contains("panicked"), "{}", proxy.log());

    let proxy = store.setup().env("TROMMEL_MODES__DEFAULT", "off").start();
    let id = markers::id(&first);
    let sent = proxy.results(chat.recall(&id, ""));
    assert!(sent[0] == first && sent[1].ends_with(&output));
    for arguments in [&["recall", &id][..], &["status"]] {
        let done = proxy.command(arguments).output().unwrap();
        assert!(done.status.success() && done.stderr.is_empty(), "{done:?}");
    }

    let setup = proxy.kill();
    store.execute("UPDATE archive SET used_at = 1; UPDATE requests SET at = 1");
    assert!(setup.command(&["status"]).output().unwrap().status.success());
    assert_eq!(store.number("SELECT COUNT(*) FROM archive"), 1, "only a proxy may delete");
    let proxy = setup.start();
    eventually("the ledger expires", || store.number("SELECT COUNT(*) FROM requests") == 0);
    assert_eq!(store.number("SELECT COUNT(*) FROM archive"), 0);
    assert!(proxy.results(&chat) == sent);

    let setup = proxy.kill();
    store.execute("UPDATE journal SET used_at = 1");
    let _proxy = setup.start();
    eventually("the journal expires", || store.number("SELECT COUNT(*) FROM journal") == 0);
}

fn the_ledger_is_shared(store: &Store) {
    let [one, other] = store.pair();
    assert_eq!(one.admin("status")["totals"]["requests"], 0);
    let usage = json!({"usage": {"input_tokens": 300, "cache_read_input_tokens": 100, "output_tokens": 9}});
    one.upstream.reply(Message::response(200).with("content-type", "application/json").with_body(usage.to_string()));
    let (mut chat, first) = shortened(&one, &bulk(1));
    other.results(chat.shell("./ship\0", &bulk(2)));
    eventually("both are booked", || {
        [&one, &other].map(|it| it.admin("status")["totals"]["requests"] == 2) == [true; 2]
    });

    let status = other.admin("status?hours=1");
    assert_eq!(json!([status["totals"]["cached_tokens"], status["records"]["originals"]]), json!([100, 2]));
    assert!(status["totals"]["saved"].as_f64().unwrap() > 0.0);
    assert_eq!(status["decisions"][0]["applied"], 2);
    let listed = other.admin("conversations");
    assert_eq!(listed[0]["requests"], 2);
    let conversation = other.admin(&format!("conversations/{}", listed[0]["conversation"].as_str().unwrap()));
    let rewrite = other.admin(&format!("rewrites/{}", conversation["rewrites"][0]["id"].as_str().unwrap()));
    assert_eq!(rewrite, json!({"original": bulk(1), "sent": first}));
    assert_eq!([&one, &other].map(|proxy| proxy.metric("trommel_faults_total", &[])), [0.0; 2]);
}

fn a_conversation_goes_on_at_the_other_replica(store: &Store) {
    let ([one, other], mut chat) = (&store.pair(), Conversation::new(Format::Messages));
    // Claude's misses would be blamed on the lack of a cache marker.
    chat.model = "deepseek-flash";
    let usage = json!({"usage": {"input_tokens": 9000, "cache_read_input_tokens": 0}}).to_string();
    for (step, proxy) in [one, other, one].into_iter().enumerate() {
        // The third request differs from the first in its tools, and from the second in nothing.
        chat.tools.extend((step == 1).then_some("web"));
        proxy.upstream.reply(Message::response(200).with("content-type", "application/json").with_body(&*usage));
        proxy.results(&chat);
        chat.shell("ls", "src");
        let saved = "SELECT COUNT(*) FROM requests JOIN conversations ON id = conversation
                     WHERE last_step IS NOT NULL AND last_at >= at";
        eventually("the step is booked and saved", || store.number(saved) == step as i64 + 1);
    }
    assert_eq!(store.number("SELECT COUNT(*) FROM conversations"), 1);
    for cause in ["tools", "provider"] {
        assert_eq!(store.number(&format!("SELECT COUNT(*) FROM requests WHERE miss_cause = '{cause}'")), 1, "{cause}");
    }
    assert_eq!([one, other].map(|proxy| proxy.metric("trommel_faults_total", &[])), [0.0; 2]);
}

fn replicas_may_alternate_and_race(store: &Store) {
    let [one, other] = &store.pair();
    let audit = Load::on(&[one, other]).audit(&[one, other]);
    assert!(audit.refusals.is_empty() && audit.lost.is_empty());

    let alone = [(one, 8), (other, 9)].map(|(proxy, seed)| shortened(proxy, &bulk(seed)).1.len());
    assert!(alone[0] + 300 < alone[1], "the replicas decide alike: {alone:?}");
    let mut chat = Conversation::new(Format::Responses);
    for seed in 10..22 {
        let request = chat.shell(&format!("./race {seed}"), &bulk(seed)).request();
        let racers = if seed % 2 == 0 { [one, other] } else { [other, one] };
        for mut client in racers.map(|proxy| proxy.open(&request)) {
            assert_eq!(client.read().unwrap().status(), 200);
        }
        let [first, second] = racers.map(|proxy| chat.results_in(&proxy.upstream.take_one()));
        assert!(first == second, "race {seed} had two winners");
        markers::id(first.last().unwrap());
    }
}

fn a_batch_holds_on_the_other_replica(store: &Store) {
    let (one, other) = (store.setup().start(), store.setup().env("TROMMEL_MODES__FORGETTING", "off").start());
    let mut chat = Conversation::new(Format::Chat);
    chat.model = "gpt-5.5";
    // The other replica has sent, and remembers, the whole form.
    assert!(other.last_result(chat.read("src/dock.rs", &source(0, 0..250))) == source(0, 0..250));
    for seed in 1..12 {
        chat.read("src/dock.rs", &source(seed, 0..250));
    }
    for step in 0..5 {
        chat.shell(&format!("touch step_{step}"), "done");
    }
    let batch = one.results(&chat);
    assert!(other.results(&chat) == batch);
    let next = other.results(chat.recall(&markers::id(&batch[0]), ""));
    assert!(next.starts_with(&batch) && next.last().unwrap().ends_with(&source(0, 0..250)));
}

fn a_newer_format_is_refused_untouched(store: &Store) {
    shortened(&store.setup().start(), &bulk(1));
    // Retention would take these.
    store.execute("UPDATE format SET version = 999; UPDATE archive SET used_at = 1");
    let setup = store.setup();
    let file = || std::fs::read(setup.data_dir.join("trommel.db")).ok();
    let before = file();
    assert!(setup.refusal().contains("format version 999"));
    assert!(file() == before);
    assert_eq!(store.number("SELECT version + (SELECT SUM(used_at) FROM archive) FROM format"), 1000);
}

#[test]
fn postgres_may_restart_and_crash_under_load() {
    let Some(server) = Postgres::start() else { return };
    let [one, other] = &[(); 2].map(|()| at(&server.url()).start());
    let load = Load::on(&[one, other]);
    for mode in ["fast", "immediate"] {
        load.was_refused(503);
        server.stop(mode);
        eventually("a bound history is refused", || load.was_refused(503));
        let lone = at(&server.url());
        assert!(lone.refusal().contains("PostgreSQL") && !lone.log().contains(PASSWORD));
        server.resume();
        load.advance(9);
    }
    let audit = load.audit(&[one, other]);
    assert!(audit.lost.is_empty() && audit.refusals.iter().all(|status| *status == 503));
    assert!(!(one.log() + &other.log()).contains(PASSWORD));

    server.stop("fast");
    let mut unbound = Conversation::new(Format::Chat);
    unbound.model = "deepseek-chat";
    assert!(one.last_result(unbound.shell("./ship", &bulk(5))) == bulk(5));
}

#[test]
fn postgres_is_verified_under_sslmode_require_and_its_password_is_never_shown() {
    let Some(server) = Postgres::start() else { return };
    let required = format!("{}?sslmode=require", server.url());
    let refuses = |setup: Setup, naming: &str| {
        let complaint = setup.refusal();
        assert!(complaint.contains(naming) && !complaint.contains(PASSWORD), "{complaint}");
    };
    refuses(at(&required), "TLS");
    refuses(at(&server.url().replace('@', "x@")), "password");
    refuses(at(&format!("{}?sslmode=odd", server.url())), "store.url");

    let authority = server.offer_tls();
    let trusting = |url: &str| at(url).env("TROMMEL_NETWORK__CA_FILE", authority.display());
    refuses(at(&required), "certificate");
    refuses(trusting(&required.replace("127.0.0.1", "localhost").replace('?', "?hostaddr=127.0.0.1&")), "certificate");
    let proxy = trusting(&required).env("TROMMEL_LOG__LEVEL", "debug").start();
    let (chat, first) = shortened(&proxy, &bulk(1));
    let encrypted = "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) \
        WHERE application_name = 'trommel'";
    assert_eq!(server.sql(encrypted), "t");
    let shown = format!("{}{}{}", proxy.admin("settings"), proxy.admin("status"), proxy.log());
    assert!(!shown.contains(PASSWORD));
    drop(proxy);
    // `prefer`, the default, does without the authority, and still encrypts.
    let proxy = at(&server.url()).start();
    assert!(proxy.last_result(&chat) == first);
    assert_eq!(server.sql(encrypted), "t");
}
