//! Which conversation a request is booked under, and why it missed the cache.

use serde_json::{Value, json};

use crate::support::outputs::{bulk, source};
use crate::support::{Conversation, Format, Message, Proxy, Setup, eventually};

const SUMMARY: &str =
    "The conversation history before this point was compacted into the following summary: all is well.";

/// A column of the ledger, once it has `count` requests.
#[track_caller]
fn booked(proxy: &Proxy, column: &str, count: usize) -> Vec<String> {
    let mut found = Vec::new();
    eventually("the requests are booked", || {
        let database = proxy.database();
        let query = format!("SELECT COALESCE(CAST({column} AS TEXT), '') FROM requests ORDER BY at, rowid");
        found = database.prepare(&query).unwrap().query_map([], |row| row.get(0)).unwrap().flatten().collect();
        found.len() == count
    });
    found
}

/// A column of each request's conversation.
#[track_caller]
fn known(proxy: &Proxy, column: &str, count: usize) -> Vec<String> {
    booked(proxy, &format!("(SELECT {column} FROM conversations WHERE id = conversation)"), count)
}

/// A letter for each value, the same for equal ones.
fn pattern(values: &[String]) -> String {
    let mut distinct = Vec::new();
    let letter = |value| {
        if !distinct.contains(&value) {
            distinct.push(value);
        }
        char::from(b'a' + distinct.iter().position(|known| *known == value).unwrap() as u8)
    };
    values.iter().map(letter).collect()
}

fn is_cut(proxy: &Proxy, chat: &mut Conversation, seed: usize, headers: &[(&str, &str)]) -> bool {
    chat.shell(&format!("./ship {seed}"), &bulk(seed));
    chat.results_in(&send(proxy, chat, headers)).pop().unwrap() != bulk(seed)
}

fn send(proxy: &Proxy, chat: &Conversation, headers: &[(&str, &str)]) -> Message {
    proxy.forward(&headers.iter().fold(chat.request(), |request, (name, value)| request.with(name, value)))
}

fn asking(format: Format, task: &str) -> Conversation {
    Conversation { task: task.into(), ..Conversation::new(format) }
}

/// Stops as on a signal, which saves what is pending.
fn stop(mut proxy: Proxy) -> Setup {
    proxy.terminate();
    proxy.wait();
    proxy.kill()
}

#[test]
fn two_runs_of_one_prompt_are_apart_and_have_their_own_switch() {
    for format in Format::ALL {
        let proxy = Proxy::start();
        let [mut one, mut other] = [1, 2].map(|seed| {
            let mut chat = Conversation::new(format);
            send(&proxy, &chat, &[]);
            assert!(is_cut(&proxy, &mut chat, seed, &[]));
            chat
        });
        let ids = booked(&proxy, "conversation", 4);
        assert_eq!(pattern(&ids), "aabb");
        let off = Message::request("PUT", &format!("/admin/api/conversations/{}/modes/tool.admission", ids[0]));
        let off = off.with("content-type", "application/json").with_body(r#"{"mode": "off"}"#);
        assert_eq!(proxy.call(&off).status(), 200);

        let proxy = proxy.restart();
        assert!(!is_cut(&proxy, &mut one, 3, &[]) && is_cut(&proxy, &mut other, 4, &[]));
        assert_eq!(pattern(&booked(&proxy, "conversation", 6)), "aabbab");
    }
}

#[test]
fn runs_that_differ_only_in_their_project_are_apart() {
    let proxy = Proxy::start();
    let mut chats = ["/srv/shop", "/srv/blog"]
        .map(|folder| Conversation { system: format!("<cwd>\n{folder}\n</cwd>"), ..Conversation::new(Format::Chat) });
    for _ in 0..2 {
        for chat in &mut chats {
            send(&proxy, chat, &[("user-agent", "pi/1.10.0 (linux)")]);
            chat.shell("ls", "src");
        }
    }
    assert_eq!(pattern(&booked(&proxy, "conversation", 4)), "abab");
    assert_eq!(known(&proxy, "harness || ' ' || project", 4)[..2], ["pi /srv/shop", "pi /srv/blog"]);
}

#[test]
fn first_words_are_redacted_and_optional() {
    for (is_kept, expected) in [(true, "Log in with [redacted] and mend it."), (false, "")] {
        let proxy = Setup::new().env("TROMMEL_STORE__FIRST_WORDS", is_kept).start();
        send(
            &proxy,
            &asking(Format::Messages, "Log in with my-own-key-123\nand mend it."),
            &[("x-api-key", "my-own-key-123")],
        );
        assert_eq!(known(&proxy, "first_words", 1), [expected]);
    }
}

#[test]
fn a_session_goes_on_after_each_sign_of_compaction() {
    let session = ("x-session-id", "one");
    let proxy = Proxy::start();
    send(&proxy, Conversation::new(Format::Messages).shell("ls", "src"), &[session]);
    let mut summarised = asking(Format::Messages, SUMMARY);
    send(&proxy, summarised.shell("ls", "src"), &[session]);
    send(&proxy, &summarised, &[session, ("x-deepseek-harness-compact", "1")]);
    booked(&proxy, "conversation", 3);

    let proxy = proxy.restart();
    send(&proxy, &asking(Format::Messages, "Unknown wording."), &[session]);
    send(&proxy, &asking(Format::Messages, "Other wording."), &[session, ("x-claude-code-context-compacted", "1")]);
    send(&proxy, &asking(Format::Messages, "Search the docs."), &[session]);
    send(&proxy, &summarised, &[("x-session-id", "two")]);
    assert_eq!(pattern(&booked(&proxy, "conversation", 7)), "aaaaabc");
}

#[test]
fn without_a_session_a_compacted_history_is_known_by_the_end_that_it_kept() {
    let proxy = Proxy::start();
    let chats = ["one", "other"].map(|name| {
        let mut chat = Conversation::new(Format::Chat);
        send(&proxy, chat.shell("ls", name).shell("pwd", name), &[]);
        chat
    });
    for mut chat in chats {
        chat.task = SUMMARY.into();
        let first = chat.turns.remove(0);
        send(&proxy, chat.shell("ls", &first.output), &[]);
    }
    send(&proxy, asking(Format::Chat, SUMMARY).shell("ls", "a stranger"), &[]);
    assert_eq!(pattern(&booked(&proxy, "conversation", 5)), "ababc");
}

#[test]
fn subagents_and_side_calls_belong_to_the_family_of_their_session() {
    let (proxy, mut main) = (Proxy::start(), Conversation::new(Format::Messages));
    let session = [("user-agent", "claude-cli/2.1.358"), ("x-claude-code-session-id", "one")];
    send(&proxy, &Conversation { tools: Vec::new(), ..asking(Format::Messages, "Name this.") }, &session);
    send(&proxy, &main, &session);
    // The subagents are both at the upstream while the main conversation goes on.
    let waiting = ["first", "second"].map(|agent| {
        let arrival = proxy.upstream.hand_over();
        let request = asking(Format::Messages, "Search.").request().with(session[1].0, session[1].1);
        (proxy.open(&request.with("x-claude-code-agent-id", agent)), arrival())
    });
    proxy.upstream.take();
    send(&proxy, main.shell("ls", "src"), &session);
    for (mut client, mut upstream) in waiting {
        upstream.send(&Message::response(200).with_body("{}"));
        assert_eq!(client.read().unwrap().status(), 200);
    }
    let mut found = known(&proxy, "role", 5);
    found.sort();
    assert_eq!(found, ["main", "main", "side", "subagent", "subagent"]);
    assert_eq!(pattern(&known(&proxy, "family", 5)), "aaaaa");
    assert_eq!(pattern(&booked(&proxy, "conversation", 5)).chars().max(), Some('d'), "four conversations");
}

#[test]
fn the_control_group_stays_untouched_through_compaction_a_restart_and_another_share() {
    let (session, subagent) = (("x-session-id", "one"), ("x-claude-code-agent-id", "a"));
    let proxy = Setup::new().env("TROMMEL_EXPERIMENT__CONTROL_PERCENT", 100).start();
    let mut chat = Conversation::new(Format::Messages);
    assert!(!is_cut(&proxy, &mut chat, 1, &[session]));

    let proxy = stop(proxy).env("TROMMEL_EXPERIMENT__CONTROL_PERCENT", 0).start();
    assert!(!is_cut(&proxy, &mut chat, 2, &[session]));
    assert!(!is_cut(&proxy, &mut asking(Format::Messages, SUMMARY), 3, &[session]));
    assert!(!is_cut(&proxy, &mut asking(Format::Messages, "Search."), 4, &[session, subagent]));
    assert!(is_cut(&proxy, &mut Conversation::new(Format::Messages), 5, &[("x-session-id", "two")]));
    assert_eq!(known(&proxy, "experiment_group", 5), ["control", "control", "control", "control", ""]);

    let refusal = Setup::new().env("TROMMEL_EXPERIMENT__CONTROL_PERCENT", 101).refusal();
    assert!(refusal.contains("experiment.control_percent is 101"), "{refusal}");
}

#[test]
fn a_locked_store_leaves_a_session_its_id_and_its_group() {
    let proxy = Setup::new().env("TROMMEL_EXPERIMENT__CONTROL_PERCENT", 100).start();
    let (mut chat, session) = (Conversation::new(Format::Chat), [("x-session-id", "one")]);
    let lock = proxy.database();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    send(&proxy, &chat, &session);
    drop(lock);
    assert!(proxy.metric("trommel_faults_total", &["conversation_store"]) >= 1.0);

    let proxy = stop(proxy).env("TROMMEL_EXPERIMENT__CONTROL_PERCENT", 0).start();
    assert!(!is_cut(&proxy, &mut chat, 1, &session));
    assert_eq!(pattern(&booked(&proxy, "conversation", 2)), "aa");
}

#[test]
fn a_conversation_expires_with_the_ledger() {
    let proxy = Proxy::start();
    for task in ["Old.", "New."] {
        send(&proxy, asking(Format::Chat, task).shell("ls", "src"), &[]);
    }
    let setup = stop(proxy);
    let age = "UPDATE conversations SET last_at = 0 WHERE first_words = 'Old.'; UPDATE conversation_keys SET at = 0";
    setup.database().execute_batch(age).unwrap();
    let proxy = setup.start();
    let left = "SELECT GROUP_CONCAT(DISTINCT COALESCE(first_words, 'an orphan'))
                FROM conversation_keys LEFT JOIN conversations ON id = conversation";
    eventually("only the new one has keys", || {
        proxy.database().query_row(left, [], |row| row.get::<_, String>(0)).unwrap() == "New."
    });
}

/// Sends `body`, of whose 10,000 tokens the provider has `cached`.
fn bill(proxy: &Proxy, body: &Value, cached: u64) {
    let usage = json!({"input_tokens": 10_000 - cached, "cache_read_input_tokens": cached, "output_tokens": 9});
    let reply = Message::response(200).with("content-type", "application/json");
    proxy.upstream.reply(reply.with_body(json!({"usage": usage}).to_string()));
    proxy.forward(&Message::post(Format::Messages.path(), body.to_string()).with("x-session-id", "one"));
}

const MISS: &str = "miss_cause || ': ' || miss_detail";

#[test]
fn each_miss_is_booked_with_its_cause() {
    let (proxy, mut body) = (Proxy::start(), Conversation::new(Format::Messages).shell("ls", "src").body());
    bill(&proxy, &body, 0);
    bill(&proxy, &body, 9000);
    type Change = fn(&mut Value);
    let changes: [(Change, &str); 7] = [
        (|body| body["system"] = json!([{"type": "text", "text": body["system"]}]), "provider: nothing changed"),
        (|body| body["tools"][1]["description"] = "Reads.".into(), "tools: the tool read changed"),
        (
            |body| body["system"] = "You are a coding agent.\nIt rains.".into(),
            "system: the system text differs from line 2",
        ),
        (|body| body["thinking"] = json!({"type": "adaptive"}), "settings: the setting thinking was added"),
        (|body| body["messages"][2]["content"][0]["content"] = "[pruned]".into(), "history: message 3 of 3 changed"),
        (|body| body["messages"][0]["content"] = SUMMARY.into(), "compaction: a summary"),
        (
            |body| body["model"] = "claude-opus-5-6".into(),
            "model: the model changed from claude-sonnet-5-6 to claude-opus",
        ),
    ];
    for (change, _) in changes {
        change(&mut body);
        bill(&proxy, &body, 1000);
    }
    let misses = booked(&proxy, MISS, 9);
    assert_eq!(misses[..2], [": ", ": "]);
    for (found, (_, expected)) in misses[2..].iter().zip(changes) {
        assert!(found.starts_with(expected), "{found}");
    }
    assert_eq!(booked(&proxy, "miss_tokens", 9)[8], "9000");

    let setup = stop(proxy);
    let age = "UPDATE conversations SET last_step = CAST(json_set(CAST(last_step AS TEXT), '$.at', last_at - 600000) AS BLOB)";
    setup.database().execute(age, []).unwrap();
    let proxy = setup.start();
    bill(&proxy, &body, 0);
    assert_eq!(booked(&proxy, MISS, 10)[9], "idle: 10 min passed, and the cache lasts 5 min");
}

#[test]
fn a_forgetting_batch_is_blamed_for_its_own_miss() {
    let proxy = Setup::new().start();
    let mut chat = Conversation { model: "gpt-5.5", ..Conversation::new(Format::Messages) };
    bill(&proxy, &chat.body(), 0);
    for seed in 0..12 {
        chat.read("src/dock.rs", &source(seed, 0..250));
    }
    for step in 0..5 {
        chat.shell(&format!("touch step_{step}"), "done");
    }
    bill(&proxy, &chat.body(), 1000);
    assert_eq!(booked(&proxy, "batches || ' ' || miss_cause", 2)[1], "1 trommel");
}

#[test]
fn side_calls_and_failures_are_not_what_the_next_step_is_compared_with() {
    let (proxy, mut chat) = (Proxy::start(), Conversation::new(Format::Messages));
    // Claude's misses would be blamed on the lack of a cache marker.
    chat.model = "deepseek-flash";
    bill(&proxy, &chat.shell("ls", "src").body(), 0);
    let system = "You are now acting as the managed memory extraction subagent.".to_owned();
    bill(&proxy, &Conversation { system, ..chat.clone() }.body(), 0);
    proxy.upstream.reply(Message::response(529).with_body("{}"));
    proxy.call(&Conversation { model: "claude-opus-5-6", ..chat.clone() }.request().with("x-session-id", "one"));
    proxy.upstream.take();
    let mut body = chat.shell("false", "no").body();
    body["messages"][4]["content"][0]["is_error"] = true.into();
    bill(&proxy, &body, 0);
    body["messages"].as_array_mut().unwrap().extend([
        json!({"role": "assistant", "content": "It fails."}),
        json!({"role": "user", "content": "Try again."}),
    ]);
    bill(&proxy, &body, 10_000);

    assert_eq!(pattern(&booked(&proxy, "conversation", 5)), "aaaaa");
    let facts = booked(&proxy, "role || ' ' || tool_errors || from_person || ' ' || miss_cause", 5);
    assert_eq!(facts, ["main 00 ", "side 00 ", "main 00 ", "main 10 provider", "main 01 "]);
}

#[test]
fn a_thread_of_the_control_group_is_untouched() {
    let proxy = Setup::new().env("TROMMEL_EXPERIMENT__CONTROL_PERCENT", 100).start();
    let mut body = Conversation::new(Format::Messages).shell("./ship", &crate::support::outputs::bulk(1)).body();
    body["thread"] = json!({"type": "create"});
    let request = Format::Messages.post(&body);
    assert_eq!(proxy.forward(&request).body, request.body);
}

#[test]
fn a_deleted_conversation_takes_its_title_and_its_subagents_along() {
    let proxy = Proxy::start();
    let chat = |task: &str| Conversation { task: task.into(), ..Conversation::new(Format::Messages) }.request();
    let title = |task: &str| chat(&format!("Name this: {task}")).with("x-claude-code-request-class", "auxiliary");
    for (session, task) in [("a", "Ask about the merger"), ("b", "Water the plants")] {
        let helper = chat(&format!("Help to: {task}")).with("x-claude-code-agent-id", "helper");
        for request in [title(task), chat(task), helper] {
            proxy.forward(&request.with("x-claude-code-session-id", session));
        }
    }
    // Nothing ties this one to its conversation.
    proxy.forward(&title("Ask about the merger"));
    proxy.booked(7);
    let main =
        proxy.admin("conversations?search=merger").as_array().unwrap().iter().find(|it| it["role"] == "main").cloned();
    let path = format!("/admin/api/conversations/{}", main.unwrap()["conversation"].as_str().unwrap());
    assert_eq!(proxy.call(&Message::request("DELETE", &path)).status(), 200);
    let listed = proxy.admin("conversations");
    let mut sessions = Vec::from_iter(listed.as_array().unwrap().iter().map(|it| it["session"].as_str().unwrap()));
    sessions.sort_unstable();
    assert_eq!(sessions, ["", "b", "b", "b"]);
    assert!(!listed.to_string().contains("merger"), "{listed}");
}
