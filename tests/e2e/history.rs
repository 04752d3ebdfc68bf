//! What went out stays, and only tool output changes.

use serde_json::json;

use crate::support::outputs::{bulk, source};
use crate::support::{Conversation, Format, Message, Proxy, markers};

#[test]
fn each_request_extends_the_last_across_retries_crashes_new_settings_and_new_keys() {
    let (mut proxy, mut chat) = (Proxy::start(), Conversation::new(Format::Messages));
    let mut before = Vec::new();
    for turn in 0..50 {
        proxy = match turn {
            10 => proxy.restart(),
            20 => proxy.kill().env("TROMMEL_ADMISSION__KEEP_BYTES", 700).start(),
            40 => proxy.kill().env("TROMMEL_MODES__DEFAULT", "off").start(),
            _ => proxy,
        };
        let output = if turn % 4 == 0 { bulk(turn) } else { format!("done {turn}") };
        chat.shell(&format!("./ship {turn}"), &output).system = format!("It is minute {turn}.");
        let sent = chat.results_in(&proxy.forward(&chat.request().with("x-api-key", format!("key-{turn}"))));
        assert_eq!(sent[..turn], before);
        assert_eq!(sent[turn] != output, turn % 4 == 0 && turn < 40, "turn {turn}");
        if turn % 8 == 0 {
            assert_eq!(proxy.results(&chat), sent, "a retry");
        }
        before = sent;
    }
}

#[test]
fn a_crash_before_the_answer_does_not_undo_what_was_sent() {
    let (proxy, mut chat) = (Proxy::start(), Conversation::new(Format::Chat));
    let provider = proxy.upstream.hand_over();
    let _connections = (proxy.open(&chat.shell("./ship", &bulk(1)).request()), provider());
    let first = proxy.upstream.take_one();
    markers::id(&chat.results_in(&first)[0]);
    let proxy = proxy.kill().env("TROMMEL_MODES__DEFAULT", "off").start();
    assert_eq!(proxy.forward(&chat.request()).text(), first.text());
}

#[test]
fn a_result_first_seen_in_the_old_part_of_a_history_stays_whole() {
    let proxy = Proxy::start();
    for format in Format::ALL {
        let sent = proxy.results(Conversation::new(format).shell("./ship 1", &bulk(1)).shell("./ship 2", &bulk(2)));
        assert_eq!(sent[0], bulk(1));
        markers::id(&sent[1]);
    }
}

#[test]
fn interleaved_histories_of_one_session_go_out_as_they_would_alone() {
    let run = |proxy: &Proxy, agents: &[usize]| {
        let mut chats = vec![Conversation::new(Format::Chat); 3];
        let mut sent = vec![Vec::new(); 3];
        for turn in 0..3 {
            for &agent in agents {
                let chat = &mut chats[agent];
                match turn {
                    0 => chat.shell("./ship", &bulk(agent)),
                    _ => chat.read("src/dock.rs", &source(0, 0..100 * turn)),
                };
                let results = chat.results_in(&proxy.forward(&chat.request().with("x-session-id", "shared")));
                // Each store has ids of its own.
                sent[agent] = results
                    .iter()
                    .map(|result| {
                        markers::lines(result)
                            .filter(|line| !matches!(line, markers::Line::Footer { .. }))
                            .map(|line| format!("{line:?}"))
                            .collect::<String>()
                    })
                    .collect();
            }
        }
        sent
    };
    for (agent, together) in run(&Proxy::start(), &[0, 1, 2]).into_iter().enumerate() {
        assert_eq!(together, run(&Proxy::start(), &[agent])[agent]);
    }
}

#[test]
fn results_under_one_call_id_keep_their_own_text_and_recall_id() {
    let (proxy, mut chat) = (Proxy::start(), Conversation::new(Format::Chat));
    let mut ids = std::collections::HashSet::new();
    for turn in 0..30 {
        chat.shell(&format!("./ship {turn}"), &bulk(turn)).turns[turn].id = "bash:0".to_owned();
        let sent = proxy.last_result(&chat);
        markers::assert_extractive(&bulk(turn), &sent);
        assert!(ids.insert(markers::id(&sent)));
    }
}

#[test]
fn bytes_outside_a_rewritten_string_are_the_clients() {
    let before = r#"{ "zeta":1.50e+2, "model" : "claude-sonnet-5-6", "big":123456789012345678901234567890,
        "tools":[{"name":"bash","input_schema":{"z":{},"a":"\u00e9\/"}}], "messages":[ {"role":"user","content":"go"},
        {"content":[{"type":"tool_use","id":"a","name":"bash","input":{"command":"./ship"}}],"role":"assistant"},
        {"role":"user","content":[{"is_error":true,"tool_use_id":"a","type":"tool_result","content":[{"text":  "#;
    let after = r#" ,"type":"text"},{"type":"image","source":{"type":"base64","data":"AAAA"}}],
        "cache_control":{"type":"ephemeral","ttl":"1h"}}]}] }  "#;
    let received = Proxy::start().forward(&Message::post("/v1/messages", format!("{before}{}{after}", json!(bulk(1)))));
    let string = received.text().strip_prefix(before).unwrap().strip_suffix(after).unwrap();
    markers::id(&serde_json::from_str::<String>(string).unwrap());
}

#[test]
fn a_persons_words_and_a_calls_arguments_are_never_cut() {
    let proxy = Proxy::start();
    for format in Format::ALL {
        let mut chat = Conversation::new(format);
        chat.task = bulk(1);
        assert_eq!(proxy.forward(&chat.request()).body, chat.request().body);
        chat.shell(&format!("./ship <<END\n{}END", bulk(2)), &bulk(3));
        markers::id(&proxy.last_result(&chat));
    }
}

#[test]
fn counting_and_compaction_get_earlier_edits_and_decide_nothing() {
    let proxy = Proxy::start();
    let paths = [
        (Format::Messages, "/v1/messages/count_tokens"),
        (Format::Responses, "/v1/responses/compact"),
        (Format::Responses, "/v1/responses/input_tokens"),
    ];
    for (seed, (format, path)) in paths.into_iter().enumerate() {
        let mut chat = Conversation::new(format);
        let first = proxy.last_result(chat.shell("./ship", &bulk(seed)));
        markers::id(&first);
        chat.shell("./ship more", &bulk(seed + 10));
        let counted = chat.results_in(&proxy.forward(&Message::post(path, chat.request().body)));
        assert_eq!(counted, [first, bulk(seed + 10)]);
        markers::id(&proxy.last_result(&chat));
    }
}

#[test]
fn a_history_that_the_provider_holds_gets_no_new_decisions() {
    let mut body = Conversation::new(Format::Responses).shell("./ship", &bulk(1)).body();
    body["previous_response_id"] = json!("resp_1");
    assert_eq!(Proxy::start().forward(&Message::post("/v1/responses", body.to_string())).text(), body.to_string());
}
