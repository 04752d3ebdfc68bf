//! `cache.repair`: a missing cache marker, and tools that come in another order.

use serde_json::{Value, json};

use crate::support::outputs::{bulk, source};
use crate::support::{Conversation, Format, Message, PrefixCache, Proxy, Setup, Upstream, eventually, markers};

const DECISION: &str = "cache.repair";
const COMMAND: &str = "trommel mode cache.repair active";

fn repairing() -> Setup {
    Setup::new().env("TROMMEL_MODES__CACHE_REPAIR", "active")
}

fn marker() -> Value {
    json!({"type": "ephemeral"})
}

fn marked(text: &Value) -> Value {
    json!([{"type": "text", "text": text, "cache_control": marker()}])
}

#[track_caller]
fn assert_untouched(proxy: &Proxy, request: &Message) {
    assert_eq!(proxy.forward(request).text(), request.text());
}

#[test]
fn a_messages_request_gets_one_marker_on_its_last_block() {
    let (proxy, mut chat) = (repairing().start(), Conversation::new(Format::Messages));
    let mut expected = chat.body();
    expected["messages"][0]["content"] = marked(&json!(chat.task));
    assert_eq!(proxy.forward(&chat.request()).json(), expected);

    // Some libraries write a null for each field that is not set.
    let mut with_null = expected.clone();
    with_null["messages"][0]["content"][0]["cache_control"] = Value::Null;
    assert_eq!(proxy.forward(&chat.format.post(&with_null)).json(), expected);

    let mut expected = chat.shell("cat request.json", r#"{"cache_control": {"type": "ephemeral"}}"#).body();
    expected["messages"][2]["content"][0]["cache_control"] = marker();
    assert_eq!(proxy.forward(&chat.request()).json(), expected);
}

#[test]
fn chat_completions_get_a_marker_through_openrouter_only() {
    let openrouter = Upstream::start();
    let proxy = repairing().env("TROMMEL_UPSTREAMS__OPENROUTER", openrouter.url()).start();
    let via_openrouter = |chat: &Conversation| {
        proxy.call(&Message::post("/via/openrouter/v1/chat/completions", chat.body().to_string()));
        openrouter.take_one().json()
    };
    let mut chat = Conversation { model: "anthropic/claude-sonnet-5.6", ..Conversation::new(Format::Chat) };
    assert_untouched(&proxy, &chat.request());
    let mut expected = chat.body();
    expected["messages"][1]["content"] = marked(&json!(chat.task));
    assert_eq!(via_openrouter(&chat), expected);

    // The marker goes on a result as it is sent, and the next request has that result without it.
    let sent = via_openrouter(chat.shell("./ship", &bulk(1)))["messages"][3]["content"].take();
    markers::id(sent[0]["text"].as_str().unwrap());
    assert_eq!(sent, marked(&via_openrouter(chat.shell("pwd", "/src"))["messages"][3]["content"]));

    let other = Conversation { model: "openai/gpt-5.5", ..Conversation::new(Format::Chat) };
    assert_eq!(via_openrouter(&other), other.body());
}

#[test]
fn a_request_that_has_a_marker_or_needs_none_is_untouched() {
    let (proxy, chat) = (repairing().start(), Conversation::new(Format::Messages));
    let changes: [fn(&mut Value); 5] = [
        |body| body["cache_control"] = marker(),
        |body| body["tools"][1]["cache_control"] = marker(),
        |body| body["system"] = marked(&body["system"]),
        |body| body["messages"][0]["content"] = marked(&body["messages"][0]["content"]),
        |body| body["model"] = "deepseek-flash".into(),
    ];
    for change in changes {
        let mut body = chat.body();
        change(&mut body);
        assert_untouched(&proxy, &Message::post("/v1/messages", format!("{body:#}")));
    }
    assert_untouched(&proxy, &Conversation::new(Format::Responses).request());
    assert_untouched(&proxy, &chat.request().with("x-trommel-skip", 1));
}

/// On a model that needs no marker.
fn with_tools(format: Format) -> Conversation {
    let (model, tools) = ("deepseek-flash", vec!["bash", "read", "Plan", "mcp__maps__route"]);
    Conversation { model, tools, ..Conversation::new(format) }
}

#[test]
fn the_same_tools_go_in_their_first_order_also_after_a_crash_and_with_the_mode_off() {
    for format in Format::ALL {
        let (proxy, mut chat) = (repairing().start(), with_tools(format));
        assert_untouched(&proxy, &chat.request());
        let mut shuffled = chat.shell("pwd", "/src").clone();
        shuffled.tools.reverse();
        assert_eq!(proxy.forward(&shuffled.request()).text(), chat.request().text());

        let proxy = proxy.kill().env("TROMMEL_MODES__CACHE_REPAIR", "off").start();
        shuffled.tools.rotate_left(1);
        assert_eq!(
            proxy.forward(&shuffled.shell("id", "me").request()).text(),
            chat.shell("id", "me").request().text()
        );

        // Other tools, and another conversation's, go as they came.
        shuffled.tools.push("Web");
        assert_untouched(&proxy, &shuffled.request());
        shuffled.tools.drain(3..);
        assert_untouched(&proxy, &shuffled.request());
        let mut other = Conversation { task: "Mend the docs.".into(), ..with_tools(format) };
        other.tools.reverse();
        assert_untouched(&proxy, &other.request());
    }
}

#[test]
fn sorted_tools_keep_their_short_forms_and_the_marker_stays_at_their_end() {
    let proxy = repairing().env("TROMMEL_MODES__TOOLS", "active").env("TROMMEL_TOOLS__SHORTEN", "Plan,maps").start();
    let tools = |chat: &Conversation| {
        let mut body = chat.described();
        body["tools"][3]["cache_control"] = marker();
        proxy.forward(&chat.format.post(&body)).json()["tools"].take()
    };
    let mut chat = with_tools(Format::Messages);
    let first = tools(&chat);
    assert_eq!(first.to_string().matches("trommel:recall").count(), 2);
    chat.shell("pwd", "/src").tools.reverse();
    assert_eq!(tools(&chat), first);
}

#[test]
fn the_default_and_the_control_group_change_no_byte() {
    for setup in [Setup::new(), repairing().env("TROMMEL_EXPERIMENT__CONTROL_PERCENT", 100)] {
        let proxy = setup.env("TROMMEL_MODES__DEFAULT", "active").start();
        for format in Format::ALL {
            let mut chat = Conversation { task: format!("Mend {format:?}."), ..Conversation::new(format) };
            assert_untouched(&proxy, &chat.request());
            chat.shell("pwd", "/src").tools.reverse();
            assert_untouched(&proxy, &chat.request());
        }
    }
}

/// Runs a conversation in both modes, and checks the ledger, the metrics and the report against the two bills.
fn check_money(kind: &str, repairs: f64, bill_of: impl Fn(&Proxy) -> f64) {
    let [observing, active] = [Setup::new(), repairing()].map(Setup::start);
    let truth = bill_of(&observing) - bill_of(&active);
    let assert_true = |dollars: f64| assert!((dollars / truth - 1.0).abs() < 0.05, "{dollars}, and not {truth}");
    for (proxy, mode, column, metric) in [
        (&observing, "observe", "would_save", "trommel_would_save_dollars"),
        (&active, "active", "saved", "trommel_net_saved_dollars"),
    ] {
        eventually("every request is booked", || proxy.admin("report")["requests"] == 5);
        let query = format!("SELECT SUM({column}) FROM savings WHERE decision = '{DECISION}'");
        assert_true(proxy.database().query_row(&query, [], |row| row.get(0)).unwrap());
        assert_true(proxy.metric(metric, &[DECISION]));
        assert_eq!(proxy.metric("trommel_cache_repairs_total", &[kind, mode]), repairs);
    }
    assert_true(observing.remedy(COMMAND).unwrap());
    assert_eq!((active.remedy(COMMAND), active.metric("trommel_cache_misses_total", &[])), (None, 0.0));
}

#[test]
fn the_saving_of_a_marker_is_net_of_the_fee_for_writing() {
    check_money("marker", 5.0, |proxy| {
        let mut chat = Conversation { model: "claude-sonnet-4-5", ..Conversation::new(Format::Messages) };
        let (mut cached, mut bill) = (0, 0.0);
        for step in 0..5 {
            let handed = proxy.upstream.hand_over();
            let mut client = proxy.open(&chat.request());
            let (mut upstream, tokens) = (handed(), 10_000 + 1000 * step);
            let written = if proxy.upstream.take_one().text().contains("cache_control") { tokens - cached } else { 0 };
            let new = tokens - cached - written;
            let usage = json!({"usage": {
                "input_tokens": new, "cache_creation_input_tokens": written, "cache_read_input_tokens": cached,
                "output_tokens": 0,
            }});
            let reply = Message::response(200).with("content-type", "application/json").with("connection", "close");
            upstream.send(&reply.with_body(usage.to_string()));
            assert_eq!(client.read().unwrap().status(), 200);
            bill += (new as f64 * 3.0 + written as f64 * 3.75 + cached as f64 * 0.3) / 1e6;
            cached += written;
            chat.read(&format!("{step}.rs"), &source(step, 0..20));
        }
        bill
    });
}

#[test]
fn the_saving_of_the_first_order_is_the_misses_that_it_avoids() {
    check_money("tool_order", 3.0, |proxy| {
        let (mut provider, mut chat) = (PrefixCache::new([0.3, 0.006, 1.2]), with_tools(Format::Chat));
        for step in 0..5 {
            provider.serve(proxy, &chat.format.post(&chat.described()));
            chat.read(&format!("{step}.rs"), &source(step, 0..20)).tools.rotate_left(usize::from(step > 0));
        }
        provider.bill
    });
}
