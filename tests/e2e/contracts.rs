//! The providers' streams and the judges' routes as they are documented, and the same against the real services.
//! The search services' stand-ins are in `research_web`, and TypeSafe's and the Laya sidecar's in `judge`.

use serde_json::{Value, json};

use crate::admin::only_conversation;
use crate::judge::{NEEDLE, needle};
use crate::research_web::research;
use crate::support::judge::{Fault, Judge, Overflow, Protocol};
use crate::support::{Conversation, Format, Message, Proxy, Setup, eventually, outputs};

/// A streamed request with a long result, as an agent would send it.
fn request(format: Format, model: &str, key: &str) -> Message {
    let mut body = Conversation::new(format).shell("./ship", &outputs::bulk(1)).body();
    (body["model"], body["stream"]) = (model.into(), true.into());
    match format {
        Format::Messages => body["max_tokens"] = 256.into(),
        Format::Chat => body["stream_options"] = json!({"include_usage": true}),
        Format::Responses => body["store"] = false.into(),
    }
    let request = Message::post(format.path(), body.to_string());
    match format {
        Format::Messages => request.with("x-api-key", key).with("anthropic-version", "2023-06-01"),
        Format::Chat | Format::Responses => request.with("authorization", format!("Bearer {key}")),
    }
}

/// The response, and its row in the ledger. The result must have gone out shortened, and been accepted.
fn exchange(proxy: &Proxy, request: &Message) -> (Message, Value) {
    let response = proxy.call(request);
    assert_eq!(response.status(), 200, "{}", response.text());
    proxy.booked(1);
    let row = proxy.admin(&format!("conversations/{}", only_conversation(proxy)))["requests"][0].take();
    assert_eq!(row["outcome"], "shortened", "{row}");
    (response, row)
}

/// Each stream reports 100 new, 600 cached and 20 output tokens.
fn check_stream(format: Format, events: &[Value]) {
    let event = |event: &Value| match event["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {event}\n\n"),
        None => format!(": keep-alive\n\ndata: {event}\n\n"),
    };
    let end = if format == Format::Chat { "data: [DONE]\n\n" } else { "" };
    let stream = events.iter().map(event).collect::<String>() + end;
    let (proxy, request) = (Proxy::start(), request(format, "claude-sonnet-5-6", "key-of-the-test"));
    let connection = proxy.upstream.hand_over();
    let (response, row) = std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut wire = connection();
            wire.send(&Message::stream());
            // A network splits lines and characters anywhere.
            stream.as_bytes().chunks(7).chain([&[][..]]).for_each(|chunk| wire.write_chunk(chunk));
        });
        exchange(&proxy, &request)
    });
    assert_eq!(response.text(), stream);
    assert_eq!(json!([row["new_tokens"], row["cached_tokens"], row["output_tokens"]]), json!([100, 600, 20]));
    let received = proxy.upstream.take_one();
    assert_eq!(received.path(), format.path());
    for name in ["x-api-key", "anthropic-version", "authorization"] {
        assert_eq!(received.header(name), request.header(name));
    }
}

#[test]
fn a_messages_stream_is_relayed_and_its_cumulative_usage_is_booked() {
    let usage = json!({"input_tokens": 100, "cache_read_input_tokens": 600, "cache_creation_input_tokens": 0, "output_tokens": 1});
    let events = [
        json!({"type": "message_start", "message": {"id": "msg_1", "role": "assistant", "content": [], "usage": usage}}),
        json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
        json!({"type": "ping"}),
        json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "已经发货了"}}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"input_tokens": null, "output_tokens": 20}}),
        json!({"type": "message_stop"}),
    ];
    check_stream(Format::Messages, &events);
}

#[test]
fn a_chat_stream_is_relayed_and_each_vendors_usage_is_booked() {
    let openai =
        json!({"prompt_tokens": 700, "completion_tokens": 20, "prompt_tokens_details": {"cached_tokens": 600}});
    let deepseek = json!({"prompt_tokens": 700, "completion_tokens": 20, "prompt_cache_hit_tokens": 600, "prompt_cache_miss_tokens": 100});
    for usage in [openai, deepseek] {
        let events = [
            json!({"choices": [{"index": 0, "delta": {"role": "assistant", "content": "已经发货了"}}], "usage": null}),
            json!({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": null}),
            json!({"choices": [], "usage": usage}),
        ];
        check_stream(Format::Chat, &events);
    }
}

#[test]
fn a_responses_stream_is_relayed_and_booked_however_it_ends() {
    let usage = json!({"input_tokens": 700, "input_tokens_details": {"cached_tokens": 600}, "output_tokens": 20});
    for end in ["response.completed", "response.incomplete"] {
        let events = [
            json!({"type": "response.created", "sequence_number": 0, "response": {"id": "resp_1", "usage": null}}),
            json!({"type": "response.output_text.delta", "sequence_number": 1, "output_index": 0, "delta": "已经发货了"}),
            json!({"type": end, "sequence_number": 2, "response": {"id": "resp_1", "output": [], "usage": usage}}),
        ];
        check_stream(Format::Responses, &events);
    }
}

/// Has the judge asked once, and returns what was sent in place of the result.
fn consult(setup: Setup) -> (Proxy, String) {
    let proxy = setup.env("TROMMEL_JUDGE__DEADLINE_MS", 30_000).env("TROMMEL_JUDGE__WAIT_DOLLARS", 0).start();
    let sent = proxy.last_result(&needle());
    let health = || proxy.admin("status")["judge"]["health"].take();
    eventually("the judgment is booked", || health() != "not_asked");
    assert!(health() == "answered" || health() == "truncated", "{}", health());
    (proxy, sent)
}

#[test]
fn jev_through_openrouter_is_booked_at_the_cost_that_it_reports() {
    let judge = Judge::wanting("tare_offset");
    for _ in 0..20 {
        judge.script(Fault::Edit(|reply| {
            (reply["id"], reply["provider"]) = ("gen-1".into(), "TypeSafe".into());
            (reply["model"], reply["usage"]["cost"]) = ("typesafe/jev-1.14-20261014".into(), 0.25.into());
        }));
    }
    let setup = Setup::new().env("TYPESAFE_BASE_URL", judge.url()).env("SIEVE_JUDGE_OPENROUTER_API_KEY", "routed");
    let (proxy, sent) = consult(setup);
    let asked = judge.take();
    assert!(sent.contains(NEEDLE), "{sent}");
    assert_eq!(
        (asked[0].header("authorization"), &asked[0].json()["model"]),
        (Some("Bearer routed"), &json!("jev-latest"))
    );
    assert_eq!(proxy.admin("status")["judgments"][0]["cost"], 0.25 * asked.len() as f64);
}

#[test]
fn laya_serve_is_asked_without_a_key_and_within_its_caps() {
    let judge = Judge::wanting("tare_offset");
    judge.limit(1024, Overflow::Truncate);
    let (_proxy, sent) = consult(judge.setup(Protocol::SystemOne).env("TROMMEL_JUDGE__WINDOW_TOKENS", 1024));
    assert!(sent.contains(NEEDLE), "{sent}");
    for asked in judge.take() {
        assert!(asked.header("authorization").is_none() && asked.json()["questions"].as_object().unwrap().len() <= 64);
    }
}

/// None of these runs unless it is asked for by name, as `docs/figures.md` shows. `LIVE_MODEL` chooses another model.
mod live {
    use super::*;
    use crate::support::thinker::source;

    fn variable(name: &str) -> String {
        std::env::var(name).unwrap_or_else(|_| panic!("this test needs {name}"))
    }

    /// With these variables of the user's, and those that their network may need.
    fn setup(names: &[&str]) -> Setup {
        let network = ["HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy", "TROMMEL_NETWORK__CA_FILE"];
        let setup =
            network.iter().fold(Setup::new(), |setup, name| setup.env(name, std::env::var(name).unwrap_or_default()));
        names.iter().fold(setup, |setup, name| setup.env(name, variable(name)))
    }

    fn provider(format: Format, url: &str, key: &str, model: &str) {
        let mut setup = setup(&[]);
        setup.upstream_url = url.to_owned();
        let model = std::env::var("LIVE_MODEL").unwrap_or_else(|_| model.to_owned());
        let (_, row) = exchange(&setup.start(), &request(format, &model, &variable(key)));
        assert!(row["output_tokens"].as_u64() > Some(0) && row["cost"].as_f64() > Some(0.0), "{row}");
    }

    fn search(provider: &str, setup: Setup) {
        let result = research(
            &setup.env("TROMMEL_RESEARCH__PROVIDER", provider),
            "How does tokio's Semaphore limit concurrency?",
        );
        assert!(result["sources"].to_string().to_lowercase().contains("permit"), "{result}");
    }

    #[test]
    #[ignore = "needs ANTHROPIC_API_KEY, and costs a fee"]
    fn anthropic_messages() {
        provider(Format::Messages, "https://api.anthropic.com", "ANTHROPIC_API_KEY", "claude-haiku-4-5");
    }

    /// The model reads files and thinks. A ping then keeps its cache, and after a change of the system text it goes on
    /// through a sweep, with its signatures checked.
    #[test]
    #[ignore = "needs ANTHROPIC_API_KEY, and costs a fee"]
    fn anthropic_sweep_and_ping() {
        let mut setup = setup(&[]).env("TROMMEL_MODES__KEEP_WARM", "active");
        setup.upstream_url = "https://api.anthropic.com".to_owned();
        let (proxy, model) = (setup.start(), std::env::var("LIVE_MODEL").unwrap_or("claude-sonnet-5-6".to_owned()));
        let tool = |name, key: &str| json!({"name": name, "input_schema": {"type": "object", "properties": {key: {"type": "string"}}}});
        let tools = [tool("read", "file_path"), tool("bash", "command")];
        let mut body = json!({"model": model, "max_tokens": 4000, "cache_control": {"type": "ephemeral"}, "tools": tools, "messages": []});
        let mut ask = |system: &str, words: &str| {
            body["system"] = system.into();
            let mut content = json!(words);
            while content != json!([]) {
                body["messages"].as_array_mut().unwrap().push(json!({"role": "user", "content": content}));
                let request = Message::post("/v1/messages", body.to_string()).with("anthropic-version", "2023-06-01");
                let response = proxy.call(&request.with("x-api-key", variable("ANTHROPIC_API_KEY")));
                assert_eq!(response.status(), 200, "{}", response.text());
                let reply = response.json()["content"].take();
                let calls = reply.as_array().unwrap().iter().filter(|block| block["type"] == "tool_use");
                let output = |call: &Value| {
                    call["input"]["file_path"]
                        .as_str()
                        .map_or("There is no shell.".to_owned(), |path| source(&path.replace(['.', '/'], "_")))
                };
                content = calls
                    .map(|call| json!({"type": "tool_result", "tool_use_id": call["id"], "content": output(call)}))
                    .collect();
                body["messages"].as_array_mut().unwrap().push(json!({"role": "assistant", "content": reply}));
            }
        };
        ask("It is Monday.", "Read a1.rs to a12.rs, one file in each turn. Then say how they differ.");
        std::thread::sleep(std::time::Duration::from_mins(5));
        assert!(proxy.metric("trommel_pings_total", &["kept"]) >= 1.0, "no ping kept the cache");
        ask("It is Tuesday.", "Read b1.rs and then b2.rs. Think about whether they follow the same pattern.");
        eventually("the sweep is booked", || proxy.admin("status")["recalls"][&model]["swept"]["cuts"] == 1);
        assert_eq!(proxy.admin("status")["held_back"], json!([]));
    }

    #[test]
    #[ignore = "needs OPENAI_API_KEY, and costs a fee"]
    fn openai_chat() {
        provider(Format::Chat, "https://api.openai.com/v1", "OPENAI_API_KEY", "gpt-4o-mini");
    }

    #[test]
    #[ignore = "needs OPENAI_API_KEY, and costs a fee"]
    fn openai_responses() {
        provider(Format::Responses, "https://api.openai.com/v1", "OPENAI_API_KEY", "gpt-4o-mini");
    }

    #[test]
    #[ignore = "needs BRAVE_API_KEY, and costs a fee"]
    fn brave() {
        search("brave", setup(&["BRAVE_API_KEY"]));
    }

    #[test]
    #[ignore = "needs a SearXNG at SEARXNG_URL"]
    fn searxng() {
        search("searxng", setup(&["SEARXNG_URL"]));
    }

    #[test]
    #[ignore = "needs TAVILY_API_KEY"]
    fn tavily_with_a_key() {
        search("tavily", setup(&["TAVILY_API_KEY"]));
    }

    #[test]
    #[ignore = "needs the internet"]
    fn tavily_without_a_key() {
        search("tavily", setup(&[]));
    }

    #[test]
    #[ignore = "needs TYPESAFE_API_KEY, and costs a fee"]
    fn jev_at_typesafe() {
        let (proxy, sent) = consult(setup(&["TYPESAFE_API_KEY"]));
        assert!(sent.contains(NEEDLE), "{sent}");
        // A test log is judged by choices, and not by yes or no.
        proxy.results(&crate::judge::log(1));
        eventually("both are answered", || proxy.metric("trommel_judgments_total", &["answered"]) == 2.0);
    }

    #[test]
    #[ignore = "needs SIEVE_JUDGE_OPENROUTER_API_KEY, and costs a fee"]
    fn jev_at_openrouter() {
        assert!(consult(setup(&["SIEVE_JUDGE_OPENROUTER_API_KEY"])).1.contains(NEEDLE));
    }

    /// Laya's makers promise no accuracy without training, so these two ask only for a valid answer.
    #[test]
    #[ignore = "needs a laya-serve at TYPESAFE_BASE_URL"]
    fn laya_serve() {
        consult(
            setup(&["TYPESAFE_BASE_URL"])
                .env("TROMMEL_JUDGE__TYPE", "system-one")
                .env("TROMMEL_JUDGE__WINDOW_TOKENS", 512),
        );
    }

    #[test]
    #[ignore = "needs a Laya sidecar at TROMMEL_JUDGE__LAYA_URL"]
    fn laya_sidecar() {
        consult(setup(&["TROMMEL_JUDGE__LAYA_URL"]).env("TROMMEL_JUDGE__TYPE", "laya"));
    }
}
