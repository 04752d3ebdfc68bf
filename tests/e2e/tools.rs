//! `tools.disclosure`: which definitions are shortened, how the model gets them back, and what that is said to save.

use serde_json::{Value, json};

use crate::support::definitions::{description, fields, schema};
use crate::support::outputs::{bulk, source};
use crate::support::{Conversation, Format, Message, PrefixCache, Proxy, Setup, eventually, markers};

const DECISION: &str = "tools.disclosure";

fn shortening(tools: &str) -> Setup {
    Setup::new().env("TROMMEL_MODES__TOOLS", "active").env("TROMMEL_TOOLS__SHORTEN", tools)
}

/// No two have the same first words.
fn conversation(format: Format, label: &str) -> Conversation {
    let tools = vec!["bash", "read", "Plan", "mcp__maps__route", "mcp__maps__find", "mcp__mail__send"];
    Conversation { tools, task: format!("Mend {label} in {format:?}."), ..Conversation::new(format) }
}

fn request(chat: &Conversation) -> Message {
    chat.format.post(&chat.described())
}

/// The names of the tools that arrive changed. It checks that none has come or gone.
#[track_caller]
fn shortened(proxy: &Proxy, request: &Message) -> Vec<String> {
    let [mut sent, mut own] = [proxy.forward(request).json(), request.json()].map(|mut body| body["tools"].take());
    let (sent, own) = (sent.as_array_mut().unwrap(), own.as_array_mut().unwrap());
    assert_eq!(sent.len(), own.len());
    let changed = sent.iter_mut().zip(own).filter(|(sent, own)| sent != own);
    changed.map(|(sent, _)| fields(sent)["name"].as_str().unwrap().to_owned()).collect()
}

fn result(format: Format, body: &Value, index: usize) -> String {
    let text = match format {
        Format::Chat => &body["messages"][2 * index + 3]["content"],
        Format::Messages => &body["messages"][2 * index + 2]["content"][0]["content"],
        Format::Responses => &body["input"][2 * index + 2]["output"],
    };
    text.as_str().unwrap().to_owned()
}

fn last_result(proxy: &Proxy, chat: &Conversation) -> String {
    result(chat.format, &proxy.forward(&request(chat)).json(), chat.turns.len() - 1)
}

fn whole_definition(tool: &str) -> String {
    format!("Tool: {tool}\n{}\nParameters: {}", description(tool), schema())
}

#[test]
fn a_short_form_keeps_the_name_the_first_sentence_and_the_schema_without_its_prose() {
    let proxy = shortening("Plan").start();
    for format in Format::ALL {
        let chat = conversation(format, "it");
        let sent = proxy.forward(&request(&chat));
        let words = fields(&mut sent.json()["tools"][2])["description"].take();
        assert!(words.as_str().unwrap().starts_with("Does what Plan does. [trommel"), "{words}");

        let mut expected = chat.described();
        let plan = fields(&mut expected["tools"][2]);
        plan["description"] = words;
        plan[format.schema_key()] = json!({
            "type": "object",
            "properties": {
                "description": {"type": "string"},
                "stops": {"type": "array", "items": {"enum": ["title", "end"]}},
                "delay": {"type": "number", "minimum": 60, "default": 90},
            },
            "required": ["description"],
            "additionalProperties": false,
        });
        assert_eq!(sent.text(), expected.to_string());
        // Conversations share the provider's cache of their tools.
        assert_eq!(proxy.forward(&request(&conversation(format, "more"))).json()["tools"], expected["tools"]);
    }
}

#[test]
fn the_whole_definition_can_be_recalled_after_a_crash() {
    for format in Format::ALL {
        let (proxy, mut chat) = (shortening("Plan").start(), conversation(format, "it"));
        let sent = proxy.forward(&request(&chat));
        let id = &sent.text().split_once("echo trommel:recall ").unwrap().1[..12];
        let recalled = last_result(&proxy.restart(), chat.recall(id, ""));
        assert!(recalled.ends_with(&whole_definition("Plan")), "{recalled}");
    }
}

#[test]
fn the_definition_is_appended_to_the_first_result_only_and_stays_there() {
    for format in Format::ALL {
        let (proxy, mut chat) = (shortening("Plan,maps").start(), conversation(format, "it"));
        proxy.forward(&request(&chat));
        let first = last_result(&proxy, chat.call("Plan", json!({}), "Planned."));
        assert!(first.starts_with("Planned.\n\n[trommel") && first.ends_with(&whole_definition("Plan")), "{first}");
        assert_eq!(last_result(&proxy, chat.call("Plan", json!({"delay": 70}), "Again.")), "Again.");
        assert_eq!(last_result(&proxy, chat.call("mcp__mail__send", json!({}), "Sent.")), "Sent.");

        // A result that is cut gets it too, and so does one that comes after the decision was turned off.
        let proxy = proxy.kill().env("TROMMEL_MODES__TOOLS", "off").start();
        let cut = last_result(&proxy, chat.call("mcp__maps__route", json!({}), &bulk(1)));
        assert!(cut.ends_with(&whole_definition("mcp__maps__route")), "{cut}");
        let sent = proxy.forward(&request(chat.recall(&markers::id(&cut), ""))).json();
        assert_eq!([0, 3].map(|index| result(format, &sent, index)), [first, cut]);
        assert!(result(format, &sent, 4).ends_with(&bulk(1)));
    }
}

#[test]
fn the_setting_names_tools_and_whole_servers() {
    for (setting, expected) in [
        ("plan, mcp__mail__send", &["Plan", "mcp__mail__send"][..]),
        ("maps", &["mcp__maps__route", "mcp__maps__find"]),
        ("mcp__mail", &["mcp__mail__send"]),
        ("Pla,map", &[]),
    ] {
        let proxy = shortening(setting).start();
        for format in Format::ALL {
            assert_eq!(shortened(&proxy, &request(&conversation(format, "it"))), expected, "{setting}");
        }
    }
}

#[test]
fn a_namespaces_members_are_shortened_and_answer_to_their_own_names() {
    let (proxy, mut chat) = (shortening("maps").start(), conversation(Format::Responses, "it"));
    chat.tools = vec!["bash", "route"];
    let send = |chat: &Conversation| {
        let mut body = chat.described();
        body["tools"][1] = json!({"type": "namespace", "name": "mcp__maps", "tools": [body["tools"][1]]});
        proxy.forward(&chat.format.post(&body)).json()
    };
    assert!(send(&chat)["tools"][1]["tools"][0]["description"].as_str().unwrap().contains("trommel:recall"));
    let sent = send(chat.call("route", json!({}), "North."));
    assert!(result(chat.format, &sent, 0).contains(&description("route")));
}

#[test]
fn shell_file_skill_forced_deferred_and_providers_tools_stay_whole() {
    let proxy = shortening("*").start();
    for format in Format::ALL {
        let mut chat = conversation(format, "it");
        chat.tools = vec!["forced", "deferred", "web_search", "Plan", "mcp__trommel__recall", "mcp__disk__read_file"];
        chat.tools.extend(["Bash", "exec_command", "Read", "Edit", "Write", "apply_patch", "Glob", "Grep", "Skill"]);
        let mut body = chat.described();
        body["tool_choice"] = match format {
            Format::Chat => json!({"type": "function", "function": {"name": "forced"}}),
            Format::Messages => json!({"type": "tool", "name": "forced"}),
            Format::Responses => json!({"type": "function", "name": "forced"}),
        };
        body["tools"][1]["defer_loading"] = true.into();
        body["tools"][2]["type"] = "web_search_20250305".into();
        assert_eq!(shortened(&proxy, &format.post(&body)), ["Plan"]);

        // Nothing could be recalled.
        let no_shell = Conversation { tools: vec!["read", "Plan"], ..conversation(format, "more") };
        assert!(shortened(&proxy, &request(&no_shell)).is_empty());
    }
}

#[test]
fn tools_that_many_conversations_never_called_are_shortened_once_the_week_is_over() {
    let mut proxy = Setup::new().env("TROMMEL_MODES__TOOLS", "active").start();
    let mut chat = conversation(Format::Messages, "the first");
    proxy.forward(&request(&chat));
    proxy.forward(&request(chat.call("mcp__maps__route", json!({}), "North.")));
    for number in 0..20 {
        let mut chat = conversation(Format::ALL[number % 3], &format!("part {number}"));
        chat.tools.extend((number == 0).then_some("Rare"));
        proxy.forward(&request(&chat));
    }
    eventually("every request is booked", || proxy.admin("report")["requests"] == 22);

    let (longer, unused) =
        ("requests = requests * 50, tokens = tokens * 50", ["Plan", "mcp__maps__find", "mcp__mail__send"]);
    for (change, expected, why) in [
        (longer, &[][..], "this week"),
        ("at = at - 14 * 86400000", &unused, "a past week"),
        ("requests = requests / 50, tokens = tokens / 50", &[], "a gain below the price of a new prefix"),
    ] {
        let setup = proxy.kill();
        setup.database().execute(&format!("UPDATE prefix_totals SET {change}"), []).unwrap();
        proxy = setup.start();
        for format in Format::ALL {
            let mut fresh = conversation(format, why);
            fresh.tools.push("Rare");
            assert_eq!(shortened(&proxy, &request(&fresh)), expected, "{why}");
        }
        assert!(shortened(&proxy, &request(&chat)).is_empty());
    }
}

#[test]
fn a_conversation_keeps_its_definitions_through_crashes_and_other_settings() {
    for (format, has_session) in Format::ALL.into_iter().flat_map(|format| [(format, true), (format, false)]) {
        let tools = |proxy: &Proxy, chat: &Conversation| {
            let request = if has_session { request(chat).with("x-session-id", &chat.task) } else { request(chat) };
            proxy.forward(&request).json()["tools"].take()
        };
        let (mut whole, mut short) = (conversation(format, "one"), conversation(format, "two"));
        let proxy = Proxy::start();
        assert_eq!(tools(&proxy, &whole), whole.described()["tools"]);
        let mut proxy =
            proxy.kill().env("TROMMEL_MODES__TOOLS", "active").env("TROMMEL_TOOLS__SHORTEN", "Plan").start();
        let first = tools(&proxy, &short);
        assert_ne!(first, short.described()["tools"]);

        for (name, value) in [("TROMMEL_TOOLS__SHORTEN", "maps"), ("TROMMEL_MODES__TOOLS", "off")] {
            proxy = proxy.kill().env(name, value).start();
            assert_eq!(tools(&proxy, short.shell("pwd", "/src")), first, "{format:?}, {has_session}, {name}");
            assert_eq!(tools(&proxy, whole.shell("pwd", "/src")), whole.described()["tools"]);
        }
        let skipped_fork = request(&short).with("x-session-id", "fork").with("x-trommel-skip", 1);
        assert_eq!(proxy.forward(&skipped_fork).json()["tools"], first);
    }
}

#[test]
fn a_count_of_tokens_sees_the_same_definitions() {
    let (proxy, mut chat) = (shortening("Plan").start(), conversation(Format::Messages, "it"));
    proxy.forward(&request(&chat));
    proxy.forward(&request(chat.shell("pwd", "/src")));
    assert_eq!(shortened(&proxy, &Message::post("/v1/messages/count_tokens", chat.described().to_string())), ["Plan"]);
}

#[test]
fn a_conversation_that_began_elsewhere_stays_whole() {
    let proxy = shortening("Plan").start();
    for format in Format::ALL {
        let request = request(conversation(format, "it").call("Plan", json!({}), "Planned."));
        assert_eq!(proxy.forward(&request).text(), request.text());
    }
}

#[test]
fn the_default_and_the_control_group_change_no_byte() {
    let by_default = |mode| Setup::new().env("TROMMEL_TOOLS__SHORTEN", "Plan").env("TROMMEL_MODES__DEFAULT", mode);
    let control = shortening("Plan").env("TROMMEL_EXPERIMENT__CONTROL_PERCENT", 100);
    for (setup, observed) in [(by_default("active"), 3.0), (by_default("off"), 3.0), (control, 0.0)] {
        let proxy = setup.start();
        for format in Format::ALL {
            let mut chat = conversation(format, "it");
            for request in [request(&chat), request(chat.call("Plan", json!({}), "Planned."))] {
                assert_eq!(proxy.forward(&request).text(), request.text());
            }
        }
        eventually("every request is booked", || proxy.admin("report")["requests"] == 6);
        assert_eq!(proxy.metric("trommel_rewrites_total", &[DECISION, "observe"]), observed);
        assert_eq!(proxy.metric("trommel_would_save_dollars", &[DECISION]) != 0.0, observed > 0.0);
    }
}

#[test]
fn the_report_suggests_tools_to_shorten_until_some_are_named() {
    let setting = r#"shorten = ["mail", "mcp__maps__find", "Plan"]"#;
    for (setup, is_suggested) in [(Setup::new(), true), (shortening("Plan"), false)] {
        let (proxy, mut provider) = (setup.start(), PrefixCache::new([0.3, 0.006, 1.2]));
        for label in ["one", "two", "three"] {
            let mut chat = conversation(Format::Chat, label);
            chat.tools.push("mcp__mail__draft");
            provider.serve(&proxy, &request(&chat));
            provider.serve(&proxy, &request(chat.call("mcp__maps__route", json!({}), "North.")));
        }
        eventually("every request is booked", || proxy.admin("report")["requests"] == 6);
        let remedies = proxy.admin("report")["remedies"].take();
        let mut notes = remedies.as_array().unwrap().iter().filter_map(|remedy| remedy["note"].as_str());
        assert_eq!(notes.any(|note| note.contains(setting)), is_suggested, "{remedies:#}");
    }
}

#[test]
fn the_ledger_has_the_true_saving_and_observing_foretells_it() {
    let run = |mode| {
        let proxy = shortening("Plan,maps").env("TROMMEL_MODES__TOOLS", mode).start();
        let mut provider = PrefixCache::new([0.3, 0.006, 1.2]);
        let mut chat = Conversation { model: "deepseek-flash", ..conversation(Format::Chat, "it") };
        for step in 0..8 {
            provider.serve(&proxy, &request(&chat));
            match step {
                3 => chat.call("Plan", json!({}), "Planned."),
                _ => chat.read(&format!("{step}.rs"), &source(step, 0..20)),
            };
        }
        eventually("every request is booked", || proxy.admin("report")["requests"] == 8);
        (proxy, provider.bill)
    };
    let ((observing, whole_bill), (active, bill)) = (run("observe"), run("active"));
    let assert_true = |dollars: f64| {
        assert!((dollars / (whole_bill - bill) - 1.0).abs() < 0.15, "{dollars}, and not {whole_bill} - {bill}");
    };
    assert_true(active.admin("report")["saved"].as_f64().unwrap());
    assert_true(active.metric("trommel_net_saved_dollars", &[DECISION]));
    assert_true(observing.metric("trommel_would_save_dollars", &[DECISION]));
    assert_true(observing.remedy("trommel mode tools.disclosure active").unwrap());
    assert_eq!(active.remedy("trommel mode tools.disclosure active"), None);

    // A shortened tool costs what was sent of it, and the others cost what they did.
    let cost = |proxy: &Proxy, tool: &str| {
        let parts = proxy.admin("report")["prefix"].take();
        parts.as_array().unwrap().iter().find(|part| part["name"] == tool).unwrap()["dollars"].as_f64().unwrap()
    };
    let [plan, mail] = ["Plan", "mcp__mail__send"].map(|tool| cost(&active, tool) / cost(&observing, tool));
    assert!(plan < 0.7 && (mail - 1.0).abs() < 0.05, "{plan} and {mail}");

    let count = |rows: &str| -> i64 {
        let query = format!("SELECT COUNT(*) FROM {rows} AND decision = '{DECISION}'");
        active.database().query_row(&query, [], |row| row.get(0)).unwrap()
    };
    assert_eq!([count("savings WHERE tokens > 0"), count("rewrites WHERE applied = 1")], [8, 2]);
    assert_eq!(active.metric("trommel_rewrites_total", &[DECISION, "active"]), 2.0);
}

#[test]
fn the_providers_reserved_tools_stay_whole_and_are_not_advised() {
    let with_namespaces = |label: &str| {
        let mut body =
            Conversation { tools: vec!["bash", "spawn_agent"], ..conversation(Format::Responses, label) }.described();
        let namespace = |name| json!({"type": "namespace", "name": name, "tools": [body["tools"][1]]});
        let tools = ["collaboration", "web", "image_gen", "errands"].map(namespace);
        body["tools"].as_array_mut().unwrap().splice(1.., tools);
        Format::Responses.post(&body)
    };
    assert_eq!(shortened(&shortening("*").start(), &with_namespaces("it")), ["errands"]);

    let proxy = Proxy::start();
    for label in ["one", "two", "three"] {
        proxy.upstream.reply(json_reply(&json!({"usage": {"input_tokens": 5000, "output_tokens": 1}})));
        proxy.forward(&with_namespaces(label));
    }
    proxy.booked(3);
    let remedies = proxy.admin("report")["remedies"].to_string();
    assert!(remedies.contains(r#"shorten = [\"errands\"]"#), "{remedies}");
}

fn json_reply(body: &Value) -> Message {
    Message::response(200).with("content-type", "application/json").with_body(body.to_string())
}

/// A streamed reply with a call of this id, or else with these words.
fn streamed(format: Format, call: Option<&str>, words: &str) -> Message {
    let halves = <[&str; 2]>::from(words.split_at(words.len() / 2));
    let events = match (format, call) {
        (Format::Messages, Some(id)) => vec![json!({"content_block": {"type": "tool_use", "id": id}})],
        (Format::Messages, None) => halves.map(|text| json!({"delta": {"type": "text_delta", "text": text}})).into(),
        (Format::Chat, Some(id)) => vec![json!({"choices": [{"delta": {"tool_calls": [{"index": 0, "id": id}]}}]})],
        (Format::Chat, None) => halves.map(|text| json!({"choices": [{"delta": {"content": text}}]})).into(),
        (Format::Responses, _) => {
            vec![json!({"type": "response.output_item.done", "item": {"call_id": call, "content": [{"text": words}]}})]
        }
    };
    let body = String::from_iter(events.iter().map(|event| format!("data: {event}\n\n")));
    Message::response(200).with("content-type", "text/event-stream").with_body(body)
}

#[test]
fn a_second_request_finds_its_own_first_one_among_those_with_the_same_words() {
    let proxy = shortening("Plan").start();
    let mut booked = 0;
    for (format, is_call, has_session) in Format::ALL
        .into_iter()
        .flat_map(|it| [(it, true, true), (it, false, true), (it, true, false), (it, false, false)])
    {
        let chat = conversation(format, &format!("hi {is_call} {has_session}"));
        let mut is_short = |request: Message, session: &str| {
            let request =
                if has_session { request.with("x-session-id", format!("{session} {}", chat.task)) } else { request };
            let is_short = !shortened(&proxy, &request).is_empty();
            booked += 1;
            proxy.booked(booked);
            is_short
        };
        let second = |name: &str| {
            let mut chat = chat.clone();
            if is_call {
                chat.shell("pwd", "/src").turns[0].id = name.to_owned();
                return request(&chat);
            }
            let mut body = chat.described();
            let list = body[if format == Format::Responses { "input" } else { "messages" }].as_array_mut().unwrap();
            list.extend([json!({"role": "assistant", "content": name}), json!({"role": "user", "content": "Go on."})]);
            format.post(&body)
        };
        for (name, is_skipped) in [("one", true), ("two", false), ("three", true)] {
            proxy.upstream.reply(streamed(format, is_call.then_some(name), &format!(" {name}\n")));
            assert_eq!(is_short(request(&chat).with("x-trommel-skip", is_skipped), name), !is_skipped);
        }
        let found = ["one", "two", "three", "elsewhere"].map(|name| is_short(second(name), &format!("after {name}")));
        assert_eq!(found, [false, true, false, false], "{format:?}, {}", chat.task);
    }
}

#[test]
fn a_call_is_answered_under_a_new_session_after_a_crash() {
    for format in Format::ALL {
        let (proxy, mut chat) = (shortening("Plan").start(), conversation(format, "it"));
        assert_eq!(shortened(&proxy, &request(&chat).with("x-session-id", "old")), ["Plan"]);
        assert_eq!(shortened(&proxy.restart(), &request(chat.shell("pwd", "/")).with("x-session-id", "new")), ["Plan"]);
    }
}
