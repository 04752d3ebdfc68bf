//! Failing open, the ledger's patience, retention, and deletion.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::{Value, json};

use crate::support::outputs::bulk;
use crate::support::postgres::Postgres;
use crate::support::store::{Store, on_both};
use crate::support::{Conversation, Format, Message, Proxy, Setup, eventually, markers};

fn shortened(proxy: &Proxy) -> (Conversation, String) {
    let mut chat = Conversation::new(Format::Messages);
    let sent = proxy.last_result(chat.shell("./ship 1", &bulk(1)));
    markers::id(&sent);
    (chat, sent)
}

#[test]
fn with_a_locked_store_the_new_result_goes_whole_and_stays_whole() {
    let proxy = Proxy::start();
    let (mut chat, first) = shortened(&proxy);
    let lock = proxy.database();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    let sent = proxy.results(chat.shell("./ship 2", &bulk(2)));
    assert_eq!(sent, [first, bulk(2)]);
    drop(lock);
    assert_eq!(proxy.results(&chat), sent);
    let proxy = proxy.restart();
    assert_eq!(proxy.results(&chat), sent);
    markers::id(&proxy.last_result(chat.shell("./ship 3", &bulk(3))));
}

#[test]
fn nothing_is_hidden_unless_the_original_is_archived() {
    let proxy = Proxy::start();
    let (mut chat, first) = shortened(&proxy);
    proxy.database().execute_batch("ALTER TABLE archive RENAME TO away").unwrap();
    assert_eq!(proxy.results(chat.shell("./ship 2", &bulk(2))), [first, bulk(2)]);
    assert!(proxy.metric("trommel_faults_total", &["store_write"]) >= 1.0);
}

#[test]
fn an_unreadable_journal_refuses_only_a_model_that_binds_its_history() {
    let proxy = Proxy::start();
    let (mut chat, first) = shortened(&proxy);
    let proxy = proxy.restart();
    proxy.database().execute_batch("ALTER TABLE journal RENAME TO away").unwrap();
    let refusal = proxy.call(&chat.shell("true", "ok").request());
    assert_eq!((refusal.status(), refusal.header("retry-after").is_some()), (503, true));
    assert_eq!(refusal.json()["type"], "error");
    assert!(proxy.upstream.take().is_empty());

    let mut unbound = chat.clone();
    unbound.model = "deepseek-chat";
    assert_eq!(proxy.results(&unbound)[0], bulk(1));
    proxy.database().execute_batch("ALTER TABLE away RENAME TO journal").unwrap();
    assert_eq!(proxy.results(&chat)[0], first);
}

#[test]
fn originals_expire_by_age_and_by_size_while_the_edits_stay() {
    for change in ["used_at = used_at - 31 * 86400000", "size = 3000 << 20"] {
        let proxy = Proxy::start();
        let (mut chat, first) = shortened(&proxy);
        let setup = proxy.kill();
        setup.database().execute(&format!("UPDATE archive SET {change}"), []).unwrap();
        let proxy = setup.start();
        let id = markers::id(&first);
        eventually("the original expires", || !proxy.command(&["recall", &id]).output().unwrap().status.success());
        assert_eq!(proxy.results(chat.shell("true", "ok"))[0], first);
    }
}

#[test]
fn two_processes_on_one_store_send_the_same_form() {
    let one = Proxy::start();
    let mut setup = Setup::new().env("TROMMEL_ADMISSION__KEEP_BYTES", 700);
    setup.data_dir = one.data_dir.clone();
    let other = setup.start();
    let (chat, first) = shortened(&one);
    assert_eq!(other.last_result(&chat), first);
}

#[test]
fn a_form_that_another_process_stored_overrules_what_this_one_could_not_store() {
    let (one, mut setup) = (Proxy::start(), Setup::new());
    setup.data_dir = one.data_dir.clone();
    let (other, mut chat) = (setup.start(), Conversation::new(Format::Messages));
    let lock = one.database();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_eq!(one.last_result(chat.shell("./ship", &bulk(1))), bulk(1));
    drop(lock);
    let answered = other.last_result(&chat);
    markers::id(&answered);
    for proxy in [&one, &other, &one, &other] {
        assert_eq!(proxy.results(chat.shell("true", "ok"))[0], answered);
    }
}

/// Requests that the ledger records and that need nothing of the store.
fn send_plain(proxy: &Proxy, count: usize) {
    for _ in 0..count {
        proxy.forward(&Message::post(Format::Chat.path(), r#"{"prompt":"hello"}"#));
    }
}

fn await_failed_write(proxy: &Proxy) {
    eventually("a write fails", || proxy.metric("trommel_faults_total", &["ledger_write"]) > 0.0);
}

#[test]
fn requests_wait_for_a_locked_store_even_at_shutdown() {
    let mut proxy = Proxy::start();
    let lock = proxy.database();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    send_plain(&proxy, 10);
    await_failed_write(&proxy);
    send_plain(&proxy, 10);
    proxy.terminate();
    eventually("it stops listening", || TcpStream::connect(proxy.address).is_err());
    // Longer than one attempt waits.
    std::thread::sleep(std::time::Duration::from_secs(3));
    drop(lock);
    assert!(proxy.wait().success());
    assert_eq!(proxy.restart().admin("status")["totals"]["requests"], 20);
}

#[test]
fn a_process_that_cannot_store_its_last_requests_says_so() {
    let mut proxy = Proxy::start();
    proxy.database().execute_batch("ALTER TABLE requests RENAME TO away").unwrap();
    send_plain(&proxy, 3);
    proxy.terminate();
    proxy.wait();
    assert!(proxy.log().contains("the ledger lacks 3 records"), "{}", proxy.log());
}

#[test]
fn requests_wait_for_a_server_that_is_down() {
    let Some(server) = Postgres::start() else { return };
    let proxy = Setup::new().env("TROMMEL_STORE__URL", server.url()).start();
    server.stop("fast");
    send_plain(&proxy, 20);
    await_failed_write(&proxy);
    server.resume();
    eventually("all are booked", || server.sql("SELECT COUNT(*) FROM requests") == "20");
    assert_eq!(proxy.admin("status")["totals"]["requests"], 20);
}

/// Relays to a PostgreSQL server, and hangs up in place of the answer to the first commit of a request's row.
fn lose_one_answer(server: String, was_lost: Arc<AtomicBool>) -> SocketAddr {
    fn relay(mut from: TcpStream, mut to: TcpStream, mut passes: impl FnMut(&str) -> bool + Send + 'static) {
        std::thread::spawn(move || {
            let mut buffer = [0; 1 << 16];
            while let Ok(size @ 1..) = from.read(&mut buffer) {
                if !passes(&String::from_utf8_lossy(&buffer[..size])) || to.write_all(&buffer[..size]).is_err() {
                    break;
                }
            }
            to.shutdown(Shutdown::Both).ok();
        });
    }
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (server, was_lost) = (TcpStream::connect(&server).unwrap(), was_lost.clone());
            let has_row = Arc::new(AtomicBool::new(false));
            let found = has_row.clone();
            relay(client.try_clone().unwrap(), server.try_clone().unwrap(), move |sent| {
                found.fetch_or(sent.contains("INSERT INTO requests (at, conversation, session, kind"), SeqCst);
                true
            });
            relay(server, client, move |answer| {
                !(has_row.load(SeqCst) && answer.contains("COMMIT")) || was_lost.swap(true, SeqCst)
            });
        }
    });
    address
}

#[test]
fn a_commit_whose_answer_is_lost_counts_once() {
    let Some(server) = Postgres::start() else { return };
    let (mut url, was_lost) = (url::Url::parse(&server.url()).unwrap(), Arc::<AtomicBool>::default());
    let relay = lose_one_answer(format!("127.0.0.1:{}", url.port().unwrap()), was_lost.clone());
    url.set_port(Some(relay.port())).unwrap();
    let proxy = Setup::new().env("TROMMEL_STORE__URL", url).start();
    send_plain(&proxy, 1);
    eventually("an answer is lost", || was_lost.load(SeqCst));
    send_plain(&proxy, 1);
    eventually("both are booked", || proxy.admin("status")["totals"]["requests"].as_u64() >= Some(2));
    assert_eq!(proxy.admin("status")["totals"]["requests"], 2);
    assert_eq!(server.sql("SELECT COUNT(*) FROM requests"), "2");
}

on_both![
    a_request_is_recorded_and_summed,
    what_was_sent_expires_with_the_originals,
    a_deleted_conversation_keeps_its_forms
];

fn id_of(listed: &Value) -> &str {
    listed["conversation"].as_str().unwrap()
}

fn a_request_is_recorded_and_summed(store: &Store) {
    let (proxy, mut chat) = (store.setup().start(), Conversation::new(Format::Messages));
    (chat.model, chat.task) = ("claude-sonnet-5-6", "Paint the pier.".into());
    let usage = json!({"usage": {"input_tokens": 3, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20, "output_tokens": 9}});
    for (step, status) in [200, 200, 529].into_iter().enumerate() {
        proxy
            .upstream
            .reply(Message::response(status).with("content-type", "application/json").with_body(usage.to_string()));
        proxy.call(&chat.shell(&format!("./ship {step}"), &bulk(step)).request());
        eventually("it is booked", || proxy.admin("status")["totals"]["requests"] == step + 1);
    }
    let (status, listed) = (proxy.admin("status"), proxy.admin("conversations")[0].take());
    let rows = proxy.admin(&format!("conversations/{}", id_of(&listed)))["requests"].take();
    let fields = ["model", "priced_as", "guessed", "host", "kind", "reason", "written_tokens"];
    assert_eq!(
        json!(fields.map(|name| &rows[0][name])),
        json!([chat.model, "claude-sonnet-5-6", false, "127.0.0.1", "agent", "", 20])
    );
    let reasons = status["reasons"].as_array().unwrap().iter().map(|row| json!([row["reason"], row["count"]]));
    assert_eq!(reasons.collect::<Vec<_>>(), [json!(["failed", 1])]);
    for name in ["cost", "saved", "tokens_before", "cached_tokens", "written_tokens", "output_tokens", "milliseconds"] {
        let sum: f64 = rows.as_array().unwrap().iter().filter_map(|row| row[name].as_f64()).sum();
        for sums in [&status["totals"], &status["models"][0], &proxy.admin("status?hours=1")["totals"], &listed] {
            assert!((sums[name].as_f64().unwrap() - sum).abs() < 1e-9, "{name} in {sums}");
        }
    }
    assert_eq!([&listed["first_at"], &listed["last_at"]], [&rows[0]["at"], &rows[2]["at"]]);
    let found = |search: &str| proxy.admin(&format!("conversations?search={search}")).as_array().unwrap().len();
    assert_eq!(["SONNET-5", "the+pier", "opus", "%25", "s_nnet", "'"].map(found), [1, 1, 0, 0, 0, 0]);
}

fn what_was_sent_expires_with_the_originals(store: &Store) {
    let proxy = store.setup().start();
    let (mut chat, _) = shortened(&proxy);
    let later = proxy.last_result(chat.shell("./ship 2", &bulk(2)));
    eventually("both are booked", || proxy.admin("status")["totals"]["requests"] == 2);
    let rewrites =
        proxy.admin(&format!("conversations/{}", id_of(&proxy.admin("conversations")[0])))["rewrites"].take();
    let [old, new] = [0, 1].map(|index| rewrites[index]["id"].as_str().unwrap());
    store.execute(&format!("UPDATE rewrites SET at = at - 31 * CAST(86400000 AS BIGINT) WHERE id = '{old}'"));
    store.execute("UPDATE request_totals SET at = at - 92 * CAST(86400000 AS BIGINT)");
    let proxy = proxy.restart();
    let sent = |id: &str| proxy.admin(&format!("rewrites/{id}"))["sent"].take();
    eventually("the text expires", || sent(old).is_null());
    assert_eq!(sent(new), later);
    let kept = "SELECT COUNT(*) FROM request_totals WHERE dimension <> 'model' OR span < 3600000";
    eventually("only the bill's totals are left", || store.number(kept) == 0);
    assert_eq!(proxy.admin("status")["totals"]["requests"], 2);
}

fn a_deleted_conversation_keeps_its_forms(store: &Store) {
    let (proxy, mut chat, mut other) =
        (store.setup().start(), Conversation::new(Format::Messages), Conversation::new(Format::Messages));
    (chat.task, other.task) = ("Find the planted-words.".into(), "Paint the pier.".into());
    proxy.results(chat.shell("./ship 1", &bulk(1)));
    let sent = proxy.results(chat.shell("./ship planted-argument", &bulk(2)));
    eventually("they are booked", || proxy.admin("status")["totals"]["requests"] == 2);
    let path = format!("/admin/api/conversations/{}", id_of(&proxy.admin("conversations")[0]));
    let shared = proxy.last_result(other.shell("true", "ok").shell("./ship 3", &bulk(1)));
    eventually("all are booked", || proxy.admin("status")["totals"]["requests"] == 3);
    let is_on_disk = || {
        let holds = |file| String::from_utf8_lossy(&std::fs::read(file).unwrap_or_default()).contains("planted-");
        proxy.files().into_iter().any(holds)
    };
    assert_eq!(is_on_disk(), matches!(store, Store::File(_)));

    let status = |method| proxy.call(&Message::request(method, &path)).status();
    assert_eq!(["DELETE", "DELETE", "GET"].map(status), [200, 404, 404]);
    assert!(!is_on_disk());
    assert_eq!(proxy.admin("conversations").as_array().unwrap().len(), 1);
    assert_eq!(proxy.admin("status")["totals"]["requests"], 3);
    let can_recall = |sent: &String| proxy.command(&["recall", &markers::id(sent)]).output().unwrap().status.success();
    assert_eq!([&sent[1], &shared].map(can_recall), [false, true]);
    assert_eq!(proxy.restart().results(&chat), sent);
}
