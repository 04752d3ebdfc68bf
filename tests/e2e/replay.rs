//! `trommel replay`.

use serde_json::{Value, json};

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

    assert_eq!(String::from_utf8(output.stderr).unwrap().matches("skipped line").count(), 3);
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
            if succeeds { (output.stdout, "1 conversations") } else { (output.stderr, "no conversation") };
        assert!(String::from_utf8(said).unwrap().contains(expected));
    }
}
