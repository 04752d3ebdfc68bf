//! Faults under load. Each test ends with an audit of the promises, which also requires that service has resumed.

use std::fs::{self, File};
use std::io::Read;
use std::net::TcpListener;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use crate::support::load::{Load, roll};
use crate::support::outputs::bulk;
use crate::support::{Conversation, Format, Message, Proxy, Setup, Upstream, eventually, gzip, markers};

/// Audits a load that may have met `refusals` and no others, and returns how many long results went whole.
#[track_caller]
fn audit(load: Load, proxy: &Proxy, refusals: &[u16]) -> usize {
    let audit = load.audit(&[proxy]);
    assert!(audit.refusals.iter().all(|status| refusals.contains(status)), "{:?}", audit.refusals);
    assert!(audit.lost.is_empty(), "{:?}", audit.lost);
    audit.whole
}

fn await_failed_writes(proxy: &Proxy) {
    eventually("writes fail", || proxy.metric("trommel_faults_total", &["store_write"]) >= 3.0);
}

#[test]
fn kill_9_at_random_moments_changes_no_form() {
    let mut proxy = Proxy::start();
    let load = Load::on(&[&proxy]);
    for crash in 0..10 {
        load.advance(1);
        std::thread::sleep(Duration::from_millis(roll(crash, 40) as u64));
        proxy = load.crash(proxy, |_| {});
    }
    audit(load, &proxy, &[]);
    assert_eq!(proxy.database().query_row("PRAGMA integrity_check", [], |row| row.get::<_, String>(0)).unwrap(), "ok");
}

/// No file can be written, the log included.
#[cfg(target_os = "linux")]
#[test]
fn on_a_full_disk_new_results_go_whole() {
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

    let mut setup = Setup::new();
    setup.launcher = &["/bin/sh", "-c", "trap '' XFSZ; exec \"$@\"", "sh"];
    let proxy = setup.start();
    let (pid, usual) = (Pid::from_raw(proxy.pid() as i32), getrlimit(Resource::Fsize));
    let load = Load::on(&[&proxy]);
    prlimit(pid, Resource::Fsize, Rlimit { current: Some(0), ..usual }).unwrap();
    load.advance(12);
    await_failed_writes(&proxy);
    prlimit(pid, Resource::Fsize, usual).unwrap();
    load.advance(6);
    let proxy = load.crash(proxy, |_| {});
    assert!(audit(load, &proxy, &[]) > 0);
}

#[test]
fn while_the_database_is_locked_new_results_go_whole() {
    let proxy = Proxy::start();
    let (load, lock) = (Load::on(&[&proxy]), proxy.database());
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    await_failed_writes(&proxy);
    drop(lock);
    assert!(audit(load, &proxy, &[]) > 0);
}

#[test]
fn a_retry_keeps_its_form_while_the_database_is_locked() {
    let (proxy, mut chat) = (Proxy::start(), Conversation::new(Format::Messages));
    let first = proxy.last_result(chat.shell("./ship", &bulk(1)));
    markers::id(&first);
    let proxy = proxy.restart();
    let lock = proxy.database();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert!(proxy.last_result(&chat) == first);
}

#[test]
fn a_damaged_journal_refuses_bound_histories_until_it_is_mended() {
    let proxy = Proxy::start();
    let load = Load::on(&[&proxy]);
    let file = File::options().read(true).write(true).open(proxy.data_dir.join("trommel.db")).unwrap();
    let (mut page, mut offset) = ([0; 4096], 0);
    let proxy = load.crash(proxy, |setup| {
        let root = "SELECT rootpage FROM sqlite_master WHERE name = 'sqlite_autoindex_journal_1'";
        // Closing the last connection moves the write-ahead log into the file.
        let root: u32 = setup.database().query_row(root, [], |row| row.get(0)).unwrap();
        offset = u64::from(root - 1) * page.len() as u64;
        file.read_exact_at(&mut page, offset).unwrap();
        file.write_all_at(&page.map(|byte| !byte), offset).unwrap();
    });
    eventually("a request is refused", || load.was_refused(503));
    file.write_all_at(&page, offset).unwrap();
    audit(load, &proxy, &[503]);
}

#[test]
fn a_file_that_is_no_database_stops_the_start_untouched() {
    let setup = Setup::new();
    let file = setup.data_dir.join("trommel.db");
    fs::create_dir(&setup.data_dir).unwrap();
    fs::write(&file, bulk(1)).unwrap();
    assert!(setup.refusal().contains("cannot open the store"));
    assert!(fs::read_to_string(file).unwrap() == bulk(1));
}

#[test]
fn an_upstream_that_resets_is_a_502_and_the_retry_has_the_same_form() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = Setup::new().env("TROMMEL_UPSTREAMS__OPENAI", format!("http://{}", listener.local_addr().unwrap()));
    let proxy = proxy.start();
    let load = Load::on(&[&proxy]);
    for seed in 0..5 {
        let body = Conversation::new(Format::Chat).shell("./reset", &bulk(seed)).request().body;
        let mut client = proxy.open(&Message::post("/via/openai/v1/chat/completions", body));
        // Closing a socket with unread bytes resets it.
        listener.accept().unwrap().0.read_exact(&mut [0]).unwrap();
        assert_eq!(client.read().unwrap().status(), 502);
        drop(proxy.upstream.hand_over()());
    }
    audit(load, &proxy, &[502]);
}

#[test]
fn streams_that_stall_or_break_off_hold_up_no_other() {
    let proxy = Proxy::start();
    let load = Load::on(&[&proxy]);
    for _ in 0..3 {
        let (mut silent, mut broken) = (proxy.upstream.hand_over()(), proxy.upstream.hand_over()());
        broken.send(&Message::stream());
        broken.write_chunk(b"data: {\"half\":");
        load.advance(3);
        drop(broken);
        silent.send(&Message::response(200).with("connection", "close").with_body("{}"));
    }
    audit(load, &proxy, &[]);
}

#[test]
fn a_slow_client_holds_up_no_other_and_gets_every_byte() {
    let upstream = Upstream::start();
    let proxy = Setup::new().env("TROMMEL_UPSTREAMS__OPENAI", upstream.url()).start();
    let load = Load::on(&[&proxy]);
    let mut chat = Conversation::new(Format::Chat);
    let body = chat.shell("./slow", &bulk(7)).request().body;
    // More than the sockets' buffers take.
    let answer = bulk(8).repeat(1000).into_bytes();
    upstream.reply(Message::response(200).with_body(&*answer));
    let mut client =
        proxy.open(&Message::post("/via/openai/v1/chat/completions", "").with("content-length", body.len()));
    for piece in body.chunks(4000) {
        load.advance(2);
        client.write(piece);
    }
    load.advance(9);
    assert!(client.read().unwrap().body == answer);
    audit(load, &proxy, &[]);
    assert_eq!(chat.results_in(&upstream.take_one()), proxy.results(&chat));
}

#[test]
fn retention_takes_only_old_originals_from_a_live_conversation() {
    let proxy = Proxy::start();
    let (load, database) = (Load::on(&[&proxy]), proxy.database());
    let mut ageing = database.prepare("UPDATE archive SET used_at = 1 RETURNING id").unwrap();
    let aged: Vec<String> = ageing.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
    // Retention runs when a process starts.
    let mut setup = Setup::new();
    setup.data_dir = proxy.data_dir.clone();
    let _other = setup.start();
    let old = || database.query_row("SELECT COUNT(*) FROM archive WHERE used_at = 1", [], |row| row.get::<_, i64>(0));
    eventually("retention has run", || old().unwrap() == 0);
    let proxy = load.crash(proxy, |_| {});
    let audit = load.audit(&[&proxy]);
    assert!(audit.refusals.is_empty() && !audit.lost.is_empty());
    assert!(audit.lost.iter().all(|id| aged.contains(id)));
}

#[test]
fn overload_gets_a_503_with_retry_after() {
    let proxy = Setup::new().env("TROMMEL_LIMITS__IN_FLIGHT_MIB", 1).start();
    let load = Load::on(&[&proxy]);
    // A body that lacks only its last byte fills the budget, unless it is refused itself.
    let large = Message::post("/v1/messages", vec![b' '; (1 << 20) - 1]).with("content-length", 1 << 20);
    let mut waiting = Vec::new();
    eventually("the budget is spent", || {
        waiting.push(proxy.open(&large));
        std::thread::sleep(Duration::from_millis(50));
        load.was_refused(503)
    });
    drop(waiting);
    audit(load, &proxy, &[503]);
}

#[test]
fn bodies_that_are_only_announced_hold_up_no_other() {
    let proxy = Proxy::start();
    let large = Message::post("/v1/messages", "{").with("content-length", 64 << 20);
    let mut trickling: Vec<_> = (0..8).map(|_| proxy.open(&large)).collect();
    let load = Load::on(&[&proxy]);
    for client in &mut trickling {
        client.write(b" ");
        load.advance(1);
    }
    audit(load, &proxy, &[]);
}

#[test]
fn decompressed_bytes_count_as_they_come() {
    let proxy = Setup::new().env("TROMMEL_LIMITS__IN_FLIGHT_MIB", 1).env("TROMMEL_LIMITS__BODY_MIB", 2).start();
    let bomb = Message::post("/v1/messages", gzip(&vec![b' '; 3 << 20])).with("content-encoding", "gzip");
    assert_eq!(proxy.call(&bomb).status(), 413);
    // Beside another request, it runs out of budget before it reaches the limit of a body.
    let mut other = proxy.open(&Message::post("/v1/messages", "{").with("content-length", 2));
    eventually("the bomb is stopped at the budget", || proxy.call(&bomb).status() == 503);
    other.write(b"}");
    assert_eq!(other.read().unwrap().status(), 200);
}

#[test]
fn a_bomb_and_deep_json_hold_up_no_other() {
    let upstream = Upstream::start();
    let setup = Setup::new().env("TROMMEL_UPSTREAMS__OPENAI", upstream.url()).env("TROMMEL_LIMITS__BODY_MIB", 1);
    let (proxy, path) = (setup.start(), "/via/openai/v1/chat/completions");
    let load = Load::on(&[&proxy]);
    let bomb = Message::post(path, gzip(&vec![b' '; 8 << 20])).with("content-encoding", "gzip");
    let deep = Message::post(path, "[".repeat(100_000) + &"]".repeat(100_000));
    for _ in 0..3 {
        assert_eq!([&bomb, &deep].map(|request| proxy.call(request).status()), [413, 200]);
        assert!(upstream.take_one().body == deep.body);
        load.advance(3);
    }
    audit(load, &proxy, &[]);
}
