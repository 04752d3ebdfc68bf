//! `trommel statusline`.

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{Conversation, Format, Message, Proxy, Setup, eventually, outputs};

pub fn shown(setup: &Setup, input: &str) -> String {
    let mut command = setup.command(&["statusline"]);
    let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    process.stdin.take().unwrap().write_all(input.as_bytes()).ok();
    let output = process.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().strip_suffix('\n').unwrap().to_owned()
}

fn bill(proxy: &Proxy, session: &str, seed: usize) {
    let usage = json!({"input_tokens": 5, "cache_creation_input_tokens": 200_000, "output_tokens": 100});
    let body = json!({"type": "message", "content": [], "usage": usage}).to_string();
    proxy.upstream.reply(Message::response(200).with("content-type", "application/json").with_body(body));
    let request = Conversation::new(Format::Messages).shell("./report", &outputs::bulk(seed)).request();
    proxy.forward(&request.with("x-claude-code-session-id", session));
}

#[test]
fn it_shows_this_sessions_money_and_counts_its_cache_down() {
    let proxy = Proxy::start();
    bill(&proxy, "mine", 1);
    bill(&proxy, "other", 2);
    let input = "\u{feff}{\"session_id\": \"mine\", \"model\": {}}\r\n";
    eventually("both are booked", || proxy.admin("status")["totals"]["requests"] == 2);
    eventually("the step is saved", || shown(&proxy, input).contains("cache"));
    let listed = proxy.admin("conversations?search=mine")[0].take();
    let [cost, saved] = ["cost", "saved"].map(|name| listed[name].as_f64().unwrap());
    assert!(saved > 0.01);

    let setup = proxy.kill();
    let move_step = |field: &str, minutes: i64| {
        let (database, id) = (setup.database(), listed["conversation"].as_str().unwrap());
        let find = "SELECT last_step FROM conversations WHERE id = ?1";
        let step: Vec<u8> = database.query_row(find, [id], |row| row.get(0)).unwrap();
        let mut step: Value = serde_json::from_slice(&step).unwrap();
        let now = trommel_core::time::Timestamp::now().0;
        *step.pointer_mut(field).unwrap() = json!(now - minutes * 60_000);
        let change = "UPDATE conversations SET last_step = ?2 WHERE id = ?1";
        database.execute(change, rusqlite::params![id, serde_json::to_vec(&step).unwrap()]).unwrap();
        shown(&setup, input)
    };
    assert_eq!(move_step("/at", 6), format!("cost ${cost:.2} · saved ${saved:.2} · cache lapsed"));
    assert!(move_step("/standing/pinged_at", 1).ends_with("cache 3m"));
    assert_eq!(shown(&setup, r#"{"session_id": "' OR 1=1 --"}"#), "trommel: no requests yet");
}

#[test]
fn whatever_is_wrong_it_prints_one_calm_line() {
    let (setup, input) = (Setup::new(), r#"{"session_id": "mine"}"#);
    for bad in ["", "{", "[]", r#"{"session_id": 7}"#, &" ".repeat(2 << 20)] {
        assert!(shown(&setup, bad).contains("expects Claude Code's"));
    }
    assert_eq!(shown(&setup, input), "trommel: no requests yet");
    assert!(!setup.data_dir.exists());
    std::fs::create_dir(&setup.data_dir).unwrap();
    for file in ["trommel.db", "trommel.toml"] {
        std::fs::write(setup.data_dir.join(file), "damaged ".repeat(100)).unwrap();
        assert_eq!(shown(&setup, input), "trommel: no figures; see `trommel status`");
    }
}
