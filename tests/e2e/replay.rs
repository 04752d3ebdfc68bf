//! `trommel replay`.

use serde_json::{Value, json};

use crate::support::home::{printed, refusal};
use crate::support::logs::{assert_dollars, claude, long_lived, priced, with, write};
use crate::support::{Conversation, Format, Setup, outputs};

/// One run in the logs of Claude Code, Codex and pi, each with its place in a home folder.
fn logs() -> [(&'static str, Vec<Value>); 3] {
    let (output, command) = (outputs::bulk(1), json!({"command": "./ship"}));
    let claude = |role: &str, id: &str, block: Value| json!({"type": role, "timestamp": "2026-01-02T03:04:05.678Z", "message": {"role": role, "id": id, "model": "claude-opus-5-6", "content": [block]}});
    let codex = |item: Value| json!({"type": "response_item", "payload": item});
    let pi = |message: Value| json!({"type": "message", "message": message});
    let text = |text: &str| json!({"type": "text", "text": text});
    [
        (
            ".claude/projects/p/a.jsonl",
            vec![
                claude("user", "", text("Ship it.")),
                claude("assistant", "m1", text("Shipping.")),
                claude("assistant", "m1", json!({"type": "tool_use", "id": "a", "name": "Bash", "input": command})),
                claude("user", "", json!({"type": "tool_result", "tool_use_id": "a", "content": output})),
                claude("assistant", "m2", text("Done.")),
            ],
        ),
        (
            ".codex/sessions/2026/01/02/b.jsonl",
            vec![
                json!({"type": "turn_context", "payload": {"model": "gpt-5.5"}}),
                codex(json!({"type": "message", "role": "user", "content": "Ship it."})),
                codex(
                    json!({"type": "function_call", "call_id": "b", "name": "shell", "arguments": command.to_string()}),
                ),
                codex(json!({"type": "function_call_output", "call_id": "b", "output": output})),
                codex(json!({"type": "message", "role": "assistant", "content": "Done."})),
            ],
        ),
        (
            ".pi/agent/sessions/p/c.jsonl",
            vec![
                pi(json!({"role": "user", "content": "Ship it."})),
                pi(
                    json!({"role": "assistant", "model": "deepseek-flash", "content": [{"type": "toolCall", "id": "c", "name": "bash", "arguments": command}]}),
                ),
                pi(json!({"role": "toolResult", "toolCallId": "c", "content": [text(&output)]})),
                pi(json!({"role": "assistant", "content": [text("Done.")]})),
            ],
        ),
    ]
}

#[test]
fn replay_finds_the_logs_skips_damage_and_stores_nothing() {
    let (setup, home) = (Setup::new(), tempfile::tempdir().unwrap());
    for (path, rows) in logs() {
        let lines: String = rows.iter().map(|row| format!("{row}\r\n\r\n")).collect();
        std::fs::create_dir_all(home.path().join(path).parent().unwrap()).unwrap();
        std::fs::write(home.path().join(path), format!("\u{feff}{lines}{{\"type\": \"cut sho")).unwrap();
    }
    let mut command = setup.command(&["replay", "--json"]);
    command.env("HOME", home.path()).env("TYPESAFE_API_KEY", "paid-key").env("TYPESAFE_BASE_URL", setup.upstream.url());
    let output = command.env("TROMMEL_JUDGE__WAIT_DOLLARS", "0").output().unwrap();

    assert_eq!(String::from_utf8(output.stderr).unwrap().matches("3 lines of the logs could not be read").count(), 1);
    let result: Value = serde_json::from_slice(&output.stdout).unwrap();
    let models = result["models"].as_array().unwrap();
    assert_eq!(
        models.iter().map(|row| &row["model"]).collect::<Vec<_>>(),
        ["claude-opus-5-6", "deepseek-flash", "gpt-5.5"]
    );
    assert!(models.iter().all(|row| row["requests"] == 2 && row["saved"].as_f64().unwrap() > 0.0), "{result}");
    assert!(setup.upstream.take().is_empty() && !setup.data_dir.join("trommel.db").exists());
}

#[test]
fn replay_reads_message_files_and_names_one_that_is_not() {
    let (setup, folder) = (Setup::new(), tempfile::tempdir().unwrap());
    let request = Conversation::new(Format::Chat).shell("./ship", &outputs::bulk(1)).shell("true", "").body();
    let file = folder.path().join("run.json");
    for (text, succeeds) in
        [(format!("{request:#}"), true), (request["messages"].to_string(), true), ("notes".to_owned(), false)]
    {
        std::fs::write(&file, text).unwrap();
        let output = setup.command(&["replay", file.to_str().unwrap()]).output().unwrap();
        assert_eq!(output.status.success(), succeeds);
        let (said, expected) =
            if succeeds { (output.stdout, "for 1 conversation,") } else { (output.stderr, "no conversation") };
        assert!(String::from_utf8(said).unwrap().contains(expected));
    }
}

/// A run of Claude Code in which each step but the last makes one call, and gets what `step` gives.
fn recorded_run(steps: u32, minutes: u32, step: fn(usize) -> (&'static str, Value, String)) -> Vec<Value> {
    let said = |content: Value| json!({"type": "user", "sessionId": "first", "parentUuid": "u", "message": {"role": "user", "content": content}});
    let mut rows = vec![said(json!("Ship it."))];
    for number in 0..steps {
        let (id, (name, input, output)) = (format!("call{number}"), step(number as usize));
        let reply = claude(&id, number * minutes, [5000, 20_000 + 5000 * number, 100]);
        rows.push(with(
            reply,
            "message/content",
            json!([{"type": "tool_use", "id": id, "name": name, "input": input}]),
        ));
        rows.push(said(json!([{"type": "tool_result", "tool_use_id": id, "content": output}])));
    }
    rows
}

fn replayed(setup: &Setup, arguments: &[&str]) -> Value {
    serde_json::from_str(&printed(setup, &[&["replay", "--json"], arguments].concat())).unwrap()
}

#[test]
fn replay_sets_a_net_saving_against_the_recorded_bill_and_counts_a_copy_once() {
    let setup = priced();
    let rows =
        recorded_run(3, 1, |number| ("Bash", json!({"command": format!("./ship {number}")}), outputs::bulk(number)));
    write(&setup, ".claude/projects/shop/first.jsonl", &rows);
    let once = replayed(&setup, &[]);
    let tokens = json!({"input": 0, "cache_write": 15_000, "cache_read": 75_000, "output": 300});
    assert_eq!([&once["recorded"]["requests"], &once["recorded"]["tokens"]], [&json!(3), &tokens]);
    assert_dollars(&once["recorded"]["dollars"], 0.02775);
    assert_dollars(&once["totals"]["cost"], 0.02775 - once["totals"]["saved"].as_f64().unwrap());
    assert_dollars(&once["expected_recalls"]["count"], 1.8);
    let decisions = once["decisions"].as_array().unwrap();
    assert!(decisions.iter().all(|row| row["saved"] == 0.0 || row["applied"].as_u64().unwrap() > 0), "{once:#}");
    assert_dollars(&once["totals"]["saved"], decisions.iter().filter_map(|row| row["saved"].as_f64()).sum());

    write(&setup, ".claude/projects/shop/copy.jsonl", &rows);
    let twice = replayed(&setup, &[]);
    assert_eq!([&twice["recorded"], &twice["totals"]["requests"]], [&once["recorded"], &json!(3)]);
    assert_dollars(&twice["totals"]["saved"], once["totals"]["saved"].as_f64().unwrap());
}

#[test]
fn replay_takes_the_lifetime_from_the_log_and_says_what_current_models_would_not_save() {
    let setup = priced();
    let read = |number| ("Read", json!({"file_path": format!("src/part{number}.rs")}), outputs::source(number, 0..200));
    let batches = |rows: &[Value]| {
        write(&setup, ".claude/projects/shop/first.jsonl", rows);
        replayed(&setup, &[])["totals"]["batches"].as_u64().unwrap()
    };
    let rows = recorded_run(16, 10, read);
    let warm = batches(&rows.iter().cloned().map(long_lived).collect::<Vec<_>>());
    assert!(batches(&rows) > warm);
    assert!(printed(&setup, &["replay"]).replace('\n', " ").contains("comes from forgetting"));
}

#[test]
fn replay_counts_and_names_the_repeated_calls_that_it_charges() {
    let setup = priced();
    let rows = recorded_run(3, 1, |_| ("Bash", json!({"command": "./ship"}), outputs::bulk(1)));
    write(&setup, ".claude/projects/shop/first.jsonl", &rows);
    let result = replayed(&setup, &[]);
    let row = result["decisions"].as_array().unwrap().iter().find(|row| row["decision"] == "recall").unwrap();
    let sum = |field: &str| {
        ["expected_recalls", "repeated_calls"].map(|it| result[it][field].as_f64().unwrap()).iter().sum::<f64>()
    };
    assert_dollars(&row["saved"], -sum("dollars"));
    assert_dollars(&row["applied"], sum("count").ceil());
    assert!(printed(&setup, &["replay"]).contains("1 repeated call"), "{result:#}");
}

#[test]
fn replay_refuses_a_misspelt_model() {
    let said = refusal(&priced(), &["replay", "--model", "plian"]);
    assert!(said.contains("no price is known for the model \"plian\"; did you mean"), "{said}");
}
