//! A data directory that an earlier version wrote still gives the same bytes, originals and ledger.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use rusqlite::types::Value as Column;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::support::home::printed;
use crate::support::store::{Store, on_both};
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

/// A later version may add fields, sum in another order, and put a stored `reason` into other words.
fn covers(found: &Value, recorded: &Value) -> bool {
    match (found, recorded) {
        (_, Value::Object(fields)) => fields.iter().all(|(name, field)| name == "why" || covers(&found[name], field)),
        (Value::Array(found), Value::Array(items)) => {
            found.len() == items.len() && found.iter().zip(items).all(|(found, item)| covers(found, item))
        }
        (Value::Number(a), Value::Number(b)) => (a.as_f64().unwrap() - b.as_f64().unwrap()).abs() < 1e-9,
        _ => found == recorded,
    }
}

fn unpack(version: u32, name: &str) -> Vec<u8> {
    ::zstd::decode_all(fs::File::open(fixture(version).join(name)).unwrap()).unwrap()
}

/// Gives `store` the fixture's database. A server gets its tables and rows from the file.
fn restore(store: &Store, version: u32) {
    let bytes = unpack(version, "trommel.db.zst");
    if let Store::File(folder) = store {
        return fs::write(folder.path().join("trommel.db"), bytes).unwrap();
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    let database = rusqlite::Connection::open(&file).unwrap();
    let rows = |query: &str| -> Vec<Vec<Column>> {
        let mut statement = database.prepare(query).unwrap();
        let width = statement.column_count();
        let rows = statement.query_map([], |row| (0..width).map(|column| row.get(column)).collect());
        rows.unwrap().map(Result::unwrap).collect()
    };
    let literal = |value: &Column| match value {
        Column::Null => "NULL".to_owned(),
        Column::Integer(number) => number.to_string(),
        Column::Real(number) => format!("{number:e}"),
        Column::Text(text) => format!("'{}'", text.replace('\'', "''")),
        Column::Blob(bytes) => format!("'\\x{}'", String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")))),
    };
    for entry in rows("SELECT sql, type, name FROM sqlite_master WHERE sql IS NOT NULL ORDER BY type DESC") {
        let [Column::Text(definition), Column::Text(kind), Column::Text(name)] = &entry[..] else { unreachable!() };
        let own = if kind == "table" { rows(&format!("SELECT * FROM {name}")) } else { Vec::new() };
        let values = own.iter().map(|row| Vec::from_iter(row.iter().map(literal)).join(", "));
        let inserts = String::from_iter(values.map(|values| format!("INSERT INTO {name} VALUES ({values});")));
        store.execute(&format!("{definition}; {inserts}"));
    }
}

fn a_store_of_format_1_opens(store: &Store) {
    opens_whole(store, 1);
}

fn a_store_of_format_2_opens(store: &Store) {
    opens_whole(store, 2);
}

fn opens_whole(store: &Store, version: u32) {
    let record: Record = serde_json::from_slice(&unpack(version, "record.json.zst")).unwrap();
    restore(store, version);
    // With no rule at work, only the journal can produce the recorded bytes.
    let mut setup = store.as_shipped().env("TROMMEL_MODES__DEFAULT", "off").env("TROMMEL_MODES__TOOLS", "off");
    for part in ["ARCHIVE", "JOURNAL", "LEDGER"] {
        setup = setup.env(&format!("TROMMEL_STORE__{part}_DAYS"), 1_000_000);
    }
    fs::create_dir_all(&setup.data_dir).unwrap();
    fs::copy(fixture(version).join("saved.toml"), setup.data_dir.join("saved.toml")).unwrap();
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

on_both![a_store_of_format_1_opens, a_store_of_format_2_opens, a_large_ledger_keeps_its_sums];

const REQUESTS: i64 = 50_000;

/// Gives `store` the tables of the format 1 fixture, and 58 days of traffic. Money is in sixteenths, which add up exactly.
fn fill_format_1(store: &Store, now: i64) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, unpack(1, "trommel.db.zst")).unwrap();
    let tables = "SELECT GROUP_CONCAT(sql, ';') FROM sqlite_master";
    let tables: String = rusqlite::Connection::open(&file).unwrap().query_row(tables, [], |row| row.get(0)).unwrap();
    let (mode, secret) = match store {
        Store::File(_) => ("PRAGMA journal_mode = WAL;", "RANDOMBLOB(32)"),
        Store::Server(_) => ("", "SHA256('')"),
    };
    store.execute(&format!(
        "{mode} {tables}; INSERT INTO format VALUES (1, {secret});
        WITH RECURSIVE numbers (n) AS (SELECT CAST(1 AS BIGINT) UNION ALL SELECT n + 1 FROM numbers WHERE n < {REQUESTS})
        INSERT INTO requests SELECT
            {now} - n * 100000, CASE WHEN n % 97 = 0 THEN '' ELSE 'c' || (n / 100) END, 's', 'model-' || (n % 3),
            CASE WHEN n % 50 = 0 THEN 502 ELSE 200 END, CASE WHEN n % 4 = 0 THEN 'nothing_to_cut' ELSE 'shortened' END,
            90000 + n, 80000 + n, NULLIF(n % 5, 0) * 9000, n % 700, n % 11, n % 900, n % 13 / 16.0, (n % 7 - 1) / 16.0,
            n % 2, n % 3
        FROM numbers;
        INSERT INTO savings SELECT at, conversation, model, 'tool.admission', 10000, saved FROM requests WHERE saved <> 0;
        INSERT INTO judgments
        SELECT at, conversation, 'tool.admission', 'q', 'j', 250, 9, 0.0625, 'answered' FROM requests WHERE new_tokens = 0;
        INSERT INTO savings SELECT at, conversation, 'judge', asker, 0, -cost FROM judgments;
        INSERT INTO rewrites SELECT 'r' || at, at, conversation, 'tool.admission', batches, 'ls', 'long', 900, 100, NULL, NULL
        FROM requests WHERE recalls = 0"
    ));
}

fn a_large_ledger_keeps_its_sums(store: &Store) {
    const HOUR: i64 = 3_600_000;
    let now = trommel_core::time::Timestamp::now().0;
    fill_format_1(store, now);
    // No row lies near the start of a period, which moves while the test runs.
    let periods =
        [("", 0), ("?hours=5", now - 5 * HOUR), ("?hours=100", now - 100 * HOUR), ("?hours=700", now - 700 * HOUR)];
    for (table, (_, start)) in
        ["requests", "savings", "rewrites", "judgments"].into_iter().flat_map(|table| periods.map(|it| (table, it)))
    {
        store.execute(&format!("DELETE FROM {table} WHERE at BETWEEN {start} AND {start} + 2 * {HOUR}"));
    }
    let sums = [
        ("/totals/requests", "COUNT(*)", "requests WHERE"),
        ("/totals/failures", "COUNT(*)", "requests WHERE status = 502 AND"),
        ("/totals/cost", "SUM(cost)", "requests WHERE"),
        ("/totals/saved", "SUM(saved)", "savings WHERE"),
        ("/totals/tokens_before", "SUM(tokens_before)", "requests WHERE"),
        ("/totals/tokens_after", "SUM(tokens_after)", "requests WHERE"),
        ("/totals/cached_tokens", "SUM(cached_tokens)", "requests WHERE"),
        ("/totals/input_tokens", "SUM(cached_tokens + written_tokens + new_tokens)", "requests WHERE"),
        ("/totals/output_tokens", "SUM(output_tokens)", "requests WHERE"),
        ("/totals/batches", "SUM(batches)", "requests WHERE"),
        ("/totals/recalls", "SUM(recalls)", "requests WHERE"),
        ("/models/0/saved", "-SUM(cost)", "judgments WHERE"),
        ("/models/2/cost", "SUM(cost)", "requests WHERE model = 'model-1' AND"),
        ("/outcomes/0/count", "COUNT(*)", "requests WHERE outcome = 'nothing_to_cut' AND"),
        ("/decisions/0/applied", "SUM(applied)", "rewrites WHERE"),
        ("/decisions/0/observed_tokens", "SUM(800)", "rewrites WHERE applied = 0 AND"),
        ("/decisions/0/tokens", "SUM(tokens)", "savings WHERE"),
        ("/decisions/0/saved", "SUM(saved)", "savings WHERE"),
        ("/judgments/0/count", "COUNT(*)", "judgments WHERE"),
        ("/judgments/0/milliseconds", "AVG(milliseconds)", "judgments WHERE"),
    ];
    let exact =
        |sum: &str, rows: &str| store.number(&format!("SELECT CAST(16 * {sum} AS BIGINT) FROM {rows}")) as f64 / 16.0;
    let of_rows = || periods.map(|(_, start)| sums.map(|(_, sum, rows)| exact(sum, &format!("{rows} at >= {start}"))));
    let before = of_rows();
    let dearest = exact(
        "MAX(cost)",
        "(SELECT SUM(cost) AS cost FROM requests WHERE conversation <> '' GROUP BY conversation) AS costs",
    );
    let of_one = |sum, table| exact(sum, &format!("{table} WHERE conversation = 'c7'"));
    let saved_in_one = of_one("SUM(saved)", "requests") - of_one("SUM(cost)", "judgments");

    let [one, other] = store.pair();
    assert_eq!(of_rows(), before);
    for ((query, _), expected) in periods.into_iter().zip(before) {
        let status = one.admin(&format!("status{query}"));
        assert_eq!(sums.map(|(path, ..)| status.pointer(path).unwrap().as_f64().unwrap()), expected, "{query}");
        let steps = status["timeline"].as_array().unwrap().iter().map(|step| step["requests"].as_f64().unwrap());
        assert_eq!(steps.sum::<f64>(), expected[0]);
    }
    assert_eq!(other.admin("conversations?sort=cost")[0]["cost"], dearest);
    assert_eq!(other.admin("conversations/c7")["summary"]["saved"], saved_in_one);
    let pages = [0, 200, 400].map(|offset| other.admin(&format!("conversations?offset={offset}")));
    let listed = pages.iter().flat_map(|page| page.as_array().unwrap()).map(|row| row["requests"].as_f64().unwrap());
    assert_eq!(listed.sum::<f64>(), exact("COUNT(*)", "requests WHERE conversation <> ''"));

    // As a format 1 process that is still running would write. The totals would lack its row.
    assert!(
        store.refuses("INSERT INTO requests VALUES (1, 'c', 's', 'm', 200, 'o', 1, 1, 1, 1, 1, 1, 0.5, 0.5, 0, 0)")
    );
    other.results(Conversation::new(Format::Chat).shell("./ship", &outputs::bulk(1)));
    eventually("a new request is added", || one.admin("status")["totals"]["requests"] == before[0][0] as i64 + 1);
}

impl Record {
    fn send(&mut self, proxy: &Proxy, chat: &Conversation) -> Message {
        self.post(proxy, chat.request())
    }

    fn post(&mut self, proxy: &Proxy, request: Message) -> Message {
        let usage = json!({"usage": {"input_tokens": 900, "prompt_tokens": 900, "output_tokens": 9}}).to_string();
        proxy.upstream.reply(Message::response(200).with("content-type", "application/json").with_body(usage));
        let path = request.path().to_owned();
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
    let setup = Setup::as_shipped().env("TROMMEL_MODES__TOOLS", "active").env("TROMMEL_TOOLS__SHORTEN", "Plan");
    let (mut proxy, mut record) = (setup.start(), Record::default());
    let save = Message::request("PATCH", "/admin/api/settings").with("content-type", "application/json");
    assert_eq!(
        proxy.call(&save.with_body(r#"{"admission.keep_bytes": 900, "admission.always_cut": true}"#)).status(),
        200
    );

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

    let mut chat = Conversation::new(Format::Messages);
    (chat.task, chat.tools) = ("Plan the dredging.".into(), vec!["bash", "Plan"]);
    // A first request that is sent again begins another conversation, so this one is not recorded.
    proxy.forward(&chat.format.post(&chat.described()));
    record.post(&proxy, chat.format.post(&chat.call("Plan", json!({}), "Planned.").described()));

    eventually("all is booked", || proxy.admin("status")["totals"]["requests"] == record.exchanges.len() + 1);
    let (status, listed) = (proxy.admin("status"), proxy.admin("conversations"));
    let sums = ["totals", "outcomes", "models", "records"].map(|part| (part, status[part].clone()));
    record.ledger.insert("status".into(), sums.into_iter().collect());
    let latest = listed[0]["conversation"].as_str().unwrap();
    printed(&proxy, &["mode", "context.forget", "observe", "--conversation", latest]);
    for conversation in listed.as_array().unwrap() {
        let path = format!("conversations/{}", conversation["conversation"].as_str().unwrap());
        let mut stored = proxy.admin(&path);
        // These come from the settings of the process that answers.
        stored.as_object_mut().unwrap().remove("decisions");
        record.ledger.insert(path, stored);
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
