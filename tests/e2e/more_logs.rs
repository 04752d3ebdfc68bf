//! The logs of DeepSeek Harness, OpenCode and Qwen Code.

use std::fs;

use rusqlite::{Connection, params};
use serde_json::{Value, json};

use crate::support::Setup;
use crate::support::home::{self, printed};
use crate::support::logs::{claude, priced, time, write};

const JUNE: i64 = 1_780_272_000_000;
const DATABASE: &str = ".local/share/opencode/opencode.db";

fn report(setup: &Setup) -> Value {
    serde_json::from_str(&printed(setup, &["report", "--json"])).unwrap()
}

/// Requests, side calls, conversations, and tokens that were new, read from the cache and generated.
fn sums(report: &Value) -> Value {
    let tokens = &report["tokens"];
    json!([
        report["requests"],
        report["side_calls"],
        report["conversations"],
        tokens["input"],
        tokens["cache_read"],
        tokens["output"]
    ])
}

fn dsh(kind: &str, second: i64, data: Value) -> Value {
    json!({"type": kind, "time": JUNE + second * 1000, "data": data})
}

/// It adds a frame for each batch of events.
fn write_dsh(setup: &Setup, id: &str, header: Value, events: &[Value]) {
    let mut first = json!({"type": "session", "version": 4, "id": id, "createdAt": JUNE, "cwd": "/work/shop"});
    first.as_object_mut().unwrap().extend(header.as_object().unwrap().clone());
    let frames =
        [&first].into_iter().chain(events).map(|row| zstd::encode_all(format!("{row}\n").as_bytes(), 1).unwrap());
    let file = home::write(setup, &format!(".dsh/sessions/--work-shop--/{id}/session.v4.jsonl.zstd"), "");
    fs::write(file, Vec::from_iter(frames.flatten())).unwrap();
}

#[test]
fn deepseek_harness_is_billed_for_turns_summaries_attempts_and_subagents_but_not_for_a_forks_copy() {
    let setup = priced();
    let usage = |new: u32, read: u32| json!({"inputTokens": new, "cacheReadTokens": read, "outputTokens": 10});
    let reply = |second, usage: Value| {
        let message = json!({"content": [{"type": "text", "text": "Done."}], "source": {"model": "plain"}});
        dsh("assistant/message", second, json!({"message": message, "usage": usage}))
    };
    let events = [
        dsh("user/message", 0, json!({"content": [{"type": "text", "text": "Mend it"}], "source": {"kind": "user"}})),
        reply(1, usage(1000, 0)),
        dsh("assistant/attempt", 2, json!({"stream": [{"chunk": {"type": "usage", "usage": usage(20, 1000)}}]})),
        reply(3, usage(300, 1000)),
        dsh("compaction/summary", 4, json!({"model": "plain", "usage": usage(4, 1300)})),
    ];
    write_dsh(&setup, "one", json!({}), &events);
    write_dsh(&setup, "fork", json!({"parentSession": "one"}), &[&events[..], &[reply(9, usage(50_000, 0))]].concat());
    write_dsh(&setup, "child", json!({"parentSession": "one", "delegationDepth": 1}), &[reply(5, usage(600_000, 0))]);
    assert_eq!(sums(&report(&setup)), json!([4, 2, 2, 651_324, 3300, 60]));
    printed(&setup, &["replay"]);
}

fn opencode(setup: &Setup) -> Connection {
    let database = Connection::open(home::write(setup, DATABASE, "")).unwrap();
    let tables = "PRAGMA journal_mode = WAL;
        CREATE TABLE session (id, parent_id, directory, title);
        CREATE TABLE message (id, session_id, time_created, data);
        CREATE TABLE part (id INTEGER PRIMARY KEY, message_id, time_created, data);
        INSERT INTO session VALUES ('a', NULL, '/work/shop', 'Mend the build'), ('b', 'a', '/work/shop', 'Explore'),
            ('c', NULL, '/work/shop', 'A fork');";
    database.execute_batch(tables).unwrap();
    database
}

fn step(database: &Connection, session: &str, second: i64, is_summary: bool, [new, read]: [u32; 2]) {
    let (id, at) = (format!("{session}{second}"), JUNE + second * 1000);
    let message = json!({"role": "assistant", "modelID": "plain", "summary": is_summary, "time": {"created": at, "completed": at + 500}});
    database.execute("INSERT INTO message VALUES (?, ?, ?, ?)", params![id, session, at, message.to_string()]).unwrap();
    // A fork writes its parts anew.
    let at = if session == "c" { at + 99_000 } else { at };
    let tokens = json!({"total": new + read + 10, "input": new, "output": 7, "reasoning": 3, "cache": {"read": read}});
    for part in [json!({"type": "step-start"}), json!({"type": "step-finish", "tokens": tokens})] {
        database.execute("INSERT INTO part VALUES (NULL, ?, ?, ?)", params![id, at, part.to_string()]).unwrap();
    }
}

#[test]
fn opencodes_database_is_read_while_it_is_locked_and_is_left_as_it_was() {
    let setup = priced();
    let database = opencode(&setup);
    database.execute_batch("PRAGMA locking_mode = EXCLUSIVE").unwrap();
    step(&database, "a", 1, false, [1000, 0]);
    step(&database, "a", 2, true, [200, 1000]);
    step(&database, "b", 3, false, [30, 0]);
    step(&database, "c", 1, false, [1000, 0]);
    let folder = home::path(&setup, DATABASE).with_file_name("");
    let files = || {
        let all = fs::read_dir(&folder).unwrap().map(Result::unwrap);
        std::collections::BTreeMap::from_iter(
            all.map(|file| (file.path(), file.metadata().unwrap().modified().unwrap())),
        )
    };
    let is_read_and_untouched = || {
        let (before, report) = (files(), report(&setup));
        assert_eq!(sums(&report), json!([2, 1, 1, 1230, 1000, 30]));
        assert_eq!(files(), before);
    };
    is_read_and_untouched();
    drop(database);
    assert_eq!(files().len(), 1, "the write-ahead log is gone");
    is_read_and_untouched();
}

#[test]
fn a_damaged_database_is_named_and_the_other_logs_still_count() {
    let setup = priced();
    home::write(&setup, DATABASE, "no database ".repeat(100));
    write(&setup, ".claude/projects/shop/first.jsonl", &[claude("m", 0, [1000, 0, 0])]);
    let said = home::trommel(&setup, "report", 0);
    assert!(said.contains("opencode.db") && said.contains("not a database"), "{said}");
    assert_eq!(report(&setup)["requests"], 1);
}

#[test]
fn qwen_code_is_billed_once_for_each_request_of_its_own_and_its_helpers() {
    let setup = priced();
    let row = |uuid: &str, kind: &str, more: Value| {
        let mut row = json!({"uuid": uuid, "sessionId": "s", "timestamp": time(0), "type": kind, "cwd": "/work/shop"});
        row.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        row
    };
    let told = |uuid: &str, prompt: &str, subagent: Option<&str>, input: u32| {
        let event = json!({
            "event.name": "qwen-code.api_response", "response_id": uuid, "model": "plain", "prompt_id": prompt,
            "subagent_name": subagent, "input_token_count": input, "cached_content_token_count": 100,
            "output_token_count": 10, "thoughts_token_count": 4, "total_token_count": input + 10,
        });
        row(uuid, "system", json!({"subtype": "ui_telemetry", "systemPayload": {"uiEvent": event}}))
    };
    let usage = json!({"promptTokenCount": 1100, "cachedContentTokenCount": 100, "candidatesTokenCount": 10});
    let rows = [
        row("1", "user", json!({"message": {"role": "user", "parts": [{"text": "Mend it"}]}})),
        told("2", "s########0", None, 1100),
        told("3", "side-query:title", None, 300),
        row(
            "4",
            "assistant",
            json!({"model": "plain", "message": {"parts": [{"text": "Done."}]}, "usageMetadata": usage}),
        ),
        told("5", "s#explore-1#0", Some("explore"), 130),
    ];
    write(&setup, ".qwen/projects/-work-shop/chats/s.jsonl", &rows);
    assert_eq!(sums(&report(&setup)), json!([2, 1, 1, 1230, 300, 30]));
    printed(&setup, &["replay"]);
}
