//! A data directory that an earlier version wrote still gives the same bytes, originals and ledger.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::support::{Conversation, Format, Message, Proxy, Setup, eventually, markers, outputs, zstd};

/// What the version that wrote a store did with it.
#[derive(Default, Deserialize, Serialize)]
struct Record {
    exchanges: Vec<Exchange>,
    /// By recall id.
    originals: BTreeMap<String, String>,
    /// By path under `/admin/api`.
    ledger: BTreeMap<String, Value>,
}

#[derive(Deserialize, Serialize)]
struct Exchange {
    path: String,
    request: String,
    forwarded: String,
}

fn fixture(version: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/format-{version}"))
}

/// A later version may add fields, and sum in another order.
fn covers(found: &Value, recorded: &Value) -> bool {
    match (found, recorded) {
        (_, Value::Object(fields)) => fields.iter().all(|(name, field)| covers(&found[name], field)),
        (Value::Array(found), Value::Array(items)) => {
            found.len() == items.len() && found.iter().zip(items).all(|(found, item)| covers(found, item))
        }
        (Value::Number(a), Value::Number(b)) => (a.as_f64().unwrap() - b.as_f64().unwrap()).abs() < 1e-9,
        _ => found == recorded,
    }
}

#[test]
fn a_store_of_format_1_opens() {
    let unpack = |name| ::zstd::decode_all(fs::File::open(fixture(1).join(name)).unwrap()).unwrap();
    let record: Record = serde_json::from_slice(&unpack("record.json.zst")).unwrap();
    // With no rule at work, only the journal can produce the recorded bytes.
    let mut setup = Setup::as_shipped().env("TROMMEL_MODES__DEFAULT", "off");
    for part in ["ARCHIVE", "JOURNAL", "LEDGER"] {
        setup = setup.env(&format!("TROMMEL_STORE__{part}_DAYS"), 1_000_000);
    }
    fs::create_dir(&setup.data_dir).unwrap();
    fs::write(setup.data_dir.join("trommel.db"), unpack("trommel.db.zst")).unwrap();
    fs::copy(fixture(1).join("saved.toml"), setup.data_dir.join("saved.toml")).unwrap();
    let proxy = setup.start();

    for (path, recorded) in &record.ledger {
        let found = proxy.admin(path);
        assert!(covers(&found, recorded), "{path} was {recorded}, and is {found}");
    }
    for (number, Exchange { path, request, forwarded }) in record.exchanges.iter().enumerate() {
        assert!(proxy.forward(&Message::post(path, &**request)).text() == forwarded, "request {number} changed");
    }
    for (id, original) in &record.originals {
        assert!(proxy.last_result(Conversation::new(Format::Chat).recall(id, "")).ends_with(original), "{id}");
    }
    let saved = json!({"key": "admission.keep_bytes", "value": 900});
    assert!(proxy.admin("settings").as_array().unwrap().iter().any(|setting| covers(setting, &saved)));
}

impl Record {
    fn send(&mut self, proxy: &Proxy, chat: &Conversation) -> Message {
        let usage = json!({"usage": {"input_tokens": 900, "prompt_tokens": 900, "output_tokens": 9}}).to_string();
        proxy.upstream.reply(Message::response(200).with("content-type", "application/json").with_body(usage));
        let (path, request) = (chat.format.path().to_owned(), chat.request());
        let received = proxy.forward(&request);
        assert!(received.body != request.body);
        self.exchanges.push(Exchange { path, request: request.text().into(), forwarded: received.text().into() });
        received
    }

    /// Sends a conversation in which the result of `turn` is shortened, and returns that result.
    fn shorten(&mut self, proxy: &Proxy, chat: &Conversation, turn: usize) -> String {
        let sent = chat.results_in(&self.send(proxy, chat)).remove(turn);
        self.originals.insert(markers::id(&sent), chat.turns[turn].output.clone());
        sent
    }
}

#[test]
#[ignore = "writes the fixture of a format version that has none yet"]
fn record_the_current_format() {
    let (mut proxy, mut record) = (Setup::as_shipped().start(), Record::default());
    let save = Message::request("PATCH", "/admin/api/settings").with("content-type", "application/json");
    assert_eq!(proxy.call(&save.with_body(r#"{"admission.keep_bytes": 900}"#)).status(), 200);

    let mut chat = Conversation::new(Format::Messages);
    let cut = record.shorten(&proxy, chat.shell("./ship", &outputs::bulk(1)), 0);
    record.shorten(&proxy, chat.shell("pytest", &outputs::test_log(1, "", "=== 300 passed in 2.1s ===\n")), 1);
    record.send(&proxy, chat.read("src/dock.rs", &outputs::source(1, 0..80)));
    let reference = record.shorten(&proxy, chat.read("src/dock.rs", &outputs::source(1, 0..90)), 3);
    assert!(markers::gaps(&reference)[0].1.is_some());
    record.send(&proxy, chat.recall(&markers::id(&cut), "150-152"));

    let mut chat = Conversation::new(Format::Responses);
    (chat.model, chat.task) = ("gpt-5.5", "Tidy the pier.".into());
    for seed in 0..12 {
        chat.read("src/pier.rs", &outputs::source(seed, 0..250));
    }
    for step in 0..5 {
        chat.shell(&format!("touch step_{step}"), "done");
    }
    record.shorten(&proxy, &chat, 0);

    let poem = "in strict metre, with rhymes, imagery, one volta, plus notes on diction for readers new to verse";
    let skills = outputs::lines(0..60, |n| format!("- `poem-{n}x`: Compose sonnet number {n} {poem}."));
    let mut chat = Conversation::new(Format::Chat);
    chat.task = "Calibrate the harbour crane.".into();
    chat.system = format!(
        "<system-reminder>\n<available_skills>\n{skills}- `lifting`: Calibrate a harbour crane.\n</available_skills>\n</system-reminder>"
    );
    record.send(&proxy, &chat);

    eventually("all is booked", || proxy.admin("status")["totals"]["requests"] == record.exchanges.len());
    let (status, listed) = (proxy.admin("status"), proxy.admin("conversations"));
    let sums = ["totals", "outcomes", "models", "records"].map(|part| (part, status[part].clone()));
    record.ledger.insert("status".into(), sums.into_iter().collect());
    for conversation in listed.as_array().unwrap() {
        let path = format!("conversations/{}", conversation["conversation"].as_str().unwrap());
        record.ledger.insert(path.clone(), proxy.admin(&path));
    }
    record.ledger.insert("conversations".into(), listed);
    proxy.terminate();
    proxy.wait();

    // Closing the last connection moves the write-ahead log into the file.
    let folder = fixture(proxy.database().query_row("SELECT version FROM format", [], |row| row.get(0)).unwrap());
    fs::create_dir(&folder).expect("a fixture is never rewritten");
    fs::write(folder.join("trommel.db.zst"), zstd(&fs::read(proxy.data_dir.join("trommel.db")).unwrap())).unwrap();
    fs::write(folder.join("record.json.zst"), zstd(&serde_json::to_vec(&record).unwrap())).unwrap();
    fs::write(folder.join("saved.toml"), fs::read(proxy.data_dir.join("saved.toml")).unwrap()).unwrap();
}
