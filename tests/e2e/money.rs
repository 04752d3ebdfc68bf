//! What the ledger books for replies and requests that are out of the ordinary.

use serde_json::{Value, json};

use crate::support::{Conversation, Format, Message, PrefixCache, Proxy, markers, outputs};

fn reply(body: &Value) -> Message {
    Message::response(200).with("content-type", "application/json").with_body(body.to_string())
}

fn status_screen(proxy: &Proxy) -> String {
    String::from_utf8(proxy.command(&["status"]).output().unwrap().stdout).unwrap()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

#[test]
fn images_and_sealed_reasoning_do_not_inflate_a_saving() {
    let data = "QUJD".repeat(2000);
    let image = json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}});
    let thinking = json!({"type": "thinking", "thinking": "", "signature": data});
    let cut_beside = |blocks: Vec<Value>, message: usize| {
        let (proxy, mut chat) = (Proxy::start(), Conversation::new(Format::Messages));
        let (mut body, input) = (chat.shell("./ship", &outputs::bulk(0)).body(), 450 + 150 * blocks.len());
        body["messages"][message]["content"].as_array_mut().unwrap().extend(blocks);
        proxy.upstream.reply(reply(&json!({"usage": {"input_tokens": input, "output_tokens": 5}})));
        proxy.forward(&Message::post("/v1/messages", body.to_string()));
        let totals = proxy.booked(1)["totals"].take();
        number(&totals["tokens_before"]) - number(&totals["tokens_after"])
    };
    let whole = trommel_actors::ledger::count_tokens(&outputs::bulk(0)) as f64;
    for cut in [cut_beside(vec![image; 10], 2), cut_beside(vec![thinking; 10], 1)] {
        assert!((0.9 * whole..whole).contains(&cut), "{cut} of {whole}");
    }
}

#[test]
fn a_batch_that_is_retried_after_a_429_costs_what_it_would_have() {
    let run = |refused: Option<usize>| {
        let (proxy, mut cache) = (Proxy::start(), PrefixCache::new([5.0, 0.5, 30.0]));
        let (mut chat, mut sent) = (Conversation::new(Format::Chat), Vec::new());
        chat.model = "gpt-5.5";
        for step in 0..25 {
            chat.read(&format!("src/part{step}.rs"), &outputs::source(step, 0..200));
            if refused == Some(step) {
                proxy.upstream.reply(Message::response(429).with("connection", "close").with_body("{}"));
                assert_eq!(proxy.call(&chat.request()).status(), 429);
                proxy.upstream.take_one();
            }
            sent.push(cache.serve(&proxy, &chat.request()).body.len());
        }
        let totals = proxy.booked(25 + u64::from(refused.is_some()))["totals"].take();
        let causes =
            Vec::from_iter(proxy.admin("report")["misses"].as_array().unwrap().iter().map(|it| it["cause"].clone()));
        (sent.windows(2).position(|pair| pair[1] < pair[0]).expect("no batch was made") + 1, totals, causes)
    };
    let (batch, plain, causes) = run(None);
    let (_, retried, retried_causes) = run(Some(batch));
    assert_eq!((&retried["batches"], retried_causes), (&plain["batches"], causes));
    assert!((number(&retried["saved"]) - number(&plain["saved"])).abs() < 0.002, "{retried} against {plain}");
}

#[test]
fn a_200_with_only_an_error_or_a_web_page_is_a_failure() {
    let error = json!({"type": "error", "error": {"type": "overloaded_error", "message": "Busy."}});
    let typed = |kind, body: &str| Message::response(200).with("content-type", kind).with_body(body);
    let answers = [
        reply(&error),
        reply(&json!({"error": {"code": 503}, "usage": {"input_tokens": 0, "prompt_tokens": 0}})),
        typed("text/event-stream", &format!(": wait\n\nevent: error\ndata: {error}\n\n")),
        typed("text/html", "\u{feff}\r\n<!DOCTYPE html>\r\n<title>Sign in</title>"),
    ];
    for format in Format::ALL {
        let (proxy, mut chat) = (Proxy::start(), Conversation::new(format));
        chat.shell("./ship", &outputs::bulk(0));
        for answer in &answers {
            proxy.upstream.reply(answer.clone());
            let response = proxy.call(&chat.request());
            assert_eq!((response.status(), &response.body), (200, &answer.body));
        }
        let (totals, report) = (proxy.booked(4)["totals"].take(), proxy.admin("report"));
        assert_eq!([&totals["failures"], &totals["cost"], &totals["saved"]], [&json!(4), &json!(0.0), &Value::Null]);
        assert_eq!([&report["requests"], &report["failures"], &report["conversations"]], [0, 4, 0]);
        assert!(status_screen(&proxy).contains("$0.00 for 0 requests"));
    }
}

#[test]
fn a_hang_up_gets_an_estimate_of_its_output() {
    let words = " harbour".repeat(1000);
    for (format, delta) in [
        (Format::Chat, json!({"choices": [{"delta": {"content": words}}], "usage": null})),
        (Format::Messages, json!({"type": "content_block_delta", "delta": {"type": "text_delta", "text": words}})),
        (Format::Responses, json!({"type": "response.output_text.delta", "delta": words})),
    ] {
        let proxy = Proxy::start();
        let handed = proxy.upstream.hand_over();
        let (mut client, mut upstream) = (proxy.open(&Conversation::new(format).request()), handed());
        upstream.send(&Message::stream());
        let start = json!({"message": {"usage": {"input_tokens": 60, "output_tokens": 1}}});
        let events = format!("data: {start}\n\n{}", format!("data: {delta}\n\n").repeat(8));
        upstream.write_chunk(events.as_bytes());
        client.read_head().unwrap();
        let mut received = 0;
        while received < events.len() {
            received += client.read_chunk().unwrap().len();
        }
        drop(client);
        let totals = proxy.booked(1)["totals"].take();
        for name in ["output_tokens", "estimated_output"] {
            assert!((7900.0..8100.0).contains(&number(&totals[name])), "{totals}");
        }
        assert!(number(&totals["cost"]) > 0.07);
        assert!(status_screen(&proxy).contains("tokens of output are an estimate"));
    }
}

#[test]
fn a_compaction_is_billed() {
    let (proxy, mut chat) = (Proxy::start(), Conversation::new(Format::Responses));
    chat.model = "gpt-5.5";
    proxy.upstream.reply(reply(&json!({"usage": {"input_tokens": 100_000, "output_tokens": 1000}})));
    proxy.forward(&Message::post("/v1/responses/compact", chat.shell("ls", "src").body().to_string()));
    assert!((number(&proxy.booked(1)["totals"]["cost"]) - 0.53).abs() < 1e-9);
}

#[test]
fn an_advisor_is_priced_at_its_own_model() {
    let cost = |iterations: Value| {
        let proxy = Proxy::start();
        let usage = json!({"input_tokens": 10_000, "output_tokens": 1000, "iterations": iterations});
        proxy.upstream.reply(reply(&json!({"usage": usage})));
        proxy.forward(&Conversation::new(Format::Messages).request());
        number(&proxy.booked(1)["totals"]["cost"])
    };
    let own = |input| json!({"type": "message", "input_tokens": input, "output_tokens": 500});
    let advisor =
        json!({"type": "advisor_message", "model": "claude-opus-4-5", "input_tokens": 100_000, "output_tokens": 5000});
    // That model takes $5 for a million tokens in, and $25 for a million out.
    assert!((cost(json!([own(4000), advisor, own(6000)])) - cost(json!([])) - 0.625).abs() < 1e-9);
}

#[test]
fn side_calls_and_failures_are_counted_apart_as_in_the_report() {
    let (proxy, mut chat) = (Proxy::start(), Conversation::new(Format::Messages));
    let mut title = chat.clone();
    (title.tools, title.system) = (Vec::new(), "You are a title generator. You output ONLY a thread title.".to_owned());
    proxy.forward(&title.request());
    proxy.forward(&chat.request());
    proxy.upstream.reply(Message::response(529).with_body("{}"));
    proxy.call(&chat.shell("ls", "src").request());
    let (totals, report) = (proxy.booked(3)["totals"].take(), proxy.admin("report"));
    assert_eq!([&report["requests"], &report["side_calls"], &report["failures"], &totals["side_calls"]], [1; 4]);
    let screen = status_screen(&proxy);
    assert!(screen.contains("for 1 request,") && screen.contains("1 side call, 1 failed request"), "{screen}");
}

#[test]
fn recalls_have_one_count_and_repeated_calls_another() {
    let (proxy, mut chat) = (Proxy::start(), Conversation::new(Format::Chat));
    let id = markers::id(&proxy.last_result(chat.shell("./ship 0", &outputs::bulk(0))));
    proxy.results(chat.recall(&id, "1-5"));
    proxy.results(chat.call("mcp__trommel__recall", json!({"id": id}), &outputs::bulk(0)));
    let mut other = Conversation::new(Format::Chat);
    other.task = "Weigh the crates.".to_owned();
    (0..2).for_each(|_| drop(proxy.results(other.shell("./ship 1", &outputs::bulk(1)))));
    let status = proxy.booked(5);
    let row = status["decisions"].as_array().unwrap().last().unwrap();
    let by_kind: f64 =
        status["recalls"][chat.model].as_object().unwrap().values().map(|it| number(&it["recalls"])).sum();
    assert_eq!([number(&status["totals"]["recalls"]), number(&row["applied"]), by_kind], [2.0; 3]);
    assert_eq!(status["totals"]["repeats"], 1);
    assert!(status_screen(&proxy).contains("1 repeated call "));
}

#[test]
fn the_tier_that_was_asked_for_is_billed_unless_the_reply_names_one() {
    let cost = |asked: Value, named: Value| {
        let (proxy, mut body) = (Proxy::start(), Conversation::new(Format::Responses).body());
        (body["model"], body["service_tier"]) = (json!("gpt-5.5"), asked);
        proxy
            .upstream
            .reply(reply(&json!({"service_tier": named, "usage": {"input_tokens": 9000, "output_tokens": 50}})));
        proxy.forward(&Message::post("/v1/responses", body.to_string()));
        number(&proxy.booked(1)["totals"]["cost"])
    };
    let [standard, priority] = ["default", "priority"].map(|named| cost(Value::Null, json!(named)));
    assert!(priority > standard);
    assert_eq!([Value::Null, json!("default")].map(|named| cost(json!("priority"), named)), [priority, standard]);
}

#[test]
fn a_sessions_compaction_is_a_side_call() {
    let (proxy, mut chat) = (Proxy::start(), Conversation::new(Format::Responses));
    for path in ["/v1/responses", "/v1/responses/compact"] {
        proxy.forward(&Message::post(path, chat.shell("ls", "src").body().to_string()).with("session-id", "mine"));
    }
    assert_eq!(proxy.booked(2)["totals"]["side_calls"], 1);
    let report = proxy.admin("report");
    assert_eq!(["requests", "side_calls", "conversations"].map(|name| number(&report[name])), [1.0; 3]);
}
