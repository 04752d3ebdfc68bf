//! Failing open, retention, and replicas.

use crate::support::outputs::bulk;
use crate::support::{Conversation, Format, Proxy, Setup, eventually, markers};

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
