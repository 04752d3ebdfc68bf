//! A request is booked at what its provider charges for it.

use serde_json::{Value, json};

use crate::support::home::printed;
use crate::support::{Conversation, Format, Message, Proxy, eventually};

/// Has the provider answer with `reply`, and returns the request's row in the ledger.
fn book(proxy: &Proxy, conversation: &Conversation, reply: &Value) -> Value {
    let booked = || proxy.admin("status")["totals"]["requests"].as_u64().unwrap();
    let before = booked();
    proxy.upstream.reply(Message::response(200).with("content-type", "application/json").with_body(reply.to_string()));
    proxy.call(&conversation.request());
    eventually("it is booked", || booked() > before);
    let query = "SELECT conversation FROM requests ORDER BY at DESC LIMIT 1";
    let id: String = proxy.database().query_row(query, [], |row| row.get(0)).unwrap();
    let mut rows = proxy.admin(&format!("conversations/{id}"));
    rows["requests"].as_array_mut().unwrap().iter_mut().max_by_key(|row| row["at"].as_i64()).unwrap().take()
}

fn begun(format: Format, model: &'static str, task: &str) -> Conversation {
    let mut conversation = Conversation::new(format);
    (conversation.model, conversation.task) = (model, task.to_owned());
    conversation.shell("ls", "dock.rs");
    conversation
}

fn millionths(dollars: &Value) -> i64 {
    (dollars.as_f64().unwrap() * 1e6).round() as i64
}

#[test]
fn every_part_of_the_usage_is_priced() {
    let writes = json!({"usage": {"input_tokens": 10, "cache_read_input_tokens": 1000, "cache_creation_input_tokens": 300,
        "cache_creation": {"ephemeral_5m_input_tokens": 100, "ephemeral_1h_input_tokens": 200}, "output_tokens": 7}});
    let fast =
        json!({"usage": {"input_tokens": 100, "output_tokens": 10, "speed": "fast", "service_tier": "standard"}});
    let compacted = json!({"usage": {"input_tokens": 100, "output_tokens": 10, "iterations": [
        {"type": "compaction", "input_tokens": 5000, "output_tokens": 300},
        {"type": "message", "input_tokens": 100, "output_tokens": 10}]}});
    let long_lived = json!({"usage": {"input_tokens": 1000, "output_tokens": 0, "input_tokens_details":
        {"cached_tokens": 0, "cache_write_tokens": 1000, "cache_write_tokens_details": {"ttl_12h_tokens": 400}}}});
    let priority = json!({"service_tier": "priority", "usage": {"input_tokens": 100, "output_tokens": 10}});
    let chat =
        |tokens: u64, cost: Value| json!({"usage": {"prompt_tokens": tokens, "completion_tokens": 10, "cost": cost}});
    let cases = [
        (Format::Messages, "claude-sonnet-5-6", writes, 20 + 100 + 250 + 800 + 70, json!({"long_written_tokens": 200})),
        (Format::Messages, "claude-opus-5-6", fast, 800 + 400, json!({"service_tier": "fast"})),
        (Format::Messages, "claude-sonnet-5-6", compacted, 10_200 + 3100, json!({"new_tokens": 5100})),
        (Format::Responses, "gpt-6.2-sol", long_lived, 1500 + 1600, json!({"long_written_tokens": 400})),
        (Format::Responses, "gpt-5.5", priority, 1250 + 750, json!({"service_tier": "priority"})),
        (Format::Chat, "gpt-5.5", chat(300_000, Value::Null), 3_000_000 + 450, json!({"guessed": false})),
        (Format::Chat, "gpt-4o-mini", chat(1000, json!(-1)), 150 + 6, json!({"priced_as": "gpt-4o-mini"})),
        (Format::Chat, "harbour-1", chat(1000, json!(0.25)), 250_000, json!({"guessed": false})),
        (Format::Chat, "harbour-1", chat(1000, Value::Null), 1040, json!({"guessed": true, "model": "harbour-1"})),
    ];
    let proxy = Proxy::start();
    for (format, model, reply, cost, fields) in cases {
        let row = book(&proxy, &begun(format, model, &reply.to_string()), &reply);
        assert_eq!(millionths(&row["cost"]), cost, "{reply}");
        fields.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(row[name], *value, "{name} of {reply}"));
    }
    let status = printed(&proxy, &["status"]);
    assert!(status.contains("\"harbour-1\" is a guess") && status.contains("models.toml"), "{status}");
    assert!(proxy.metric("trommel_provider_tokens_total", &["model=\"unknown\"", "kind=\"new\""]) == 2000.0);
}

#[test]
fn the_cost_is_split_into_prefix_history_new_input_misses_and_output() {
    for format in [Format::Messages, Format::Chat] {
        let (proxy, mut conversation) = (Proxy::start(), begun(format, "claude-sonnet-5-6", &"Paint. ".repeat(30_000)));
        conversation.system = "Be brief. ".repeat(7000);
        let unread = |tokens: u64| match format {
            Format::Messages => {
                json!({"usage": {"input_tokens": tokens, "cache_read_input_tokens": 0, "output_tokens": 5}})
            }
            _ => json!({"usage": {"prompt_tokens": tokens, "prompt_cache_hit_tokens": 0, "completion_tokens": 5}}),
        };
        book(&proxy, &conversation, &unread(80_000));
        let row = book(&proxy, conversation.shell("pwd", "/pier"), &unread(80_100));
        let [prefix, history, new_input, misses, output] =
            ["prefix_cost", "history_cost", "new_input_cost", "miss_cost", "output_cost"]
                .map(|name| millionths(&row[name]));
        assert!((1950..2100).contains(&prefix) && (7999..=8001).contains(&(prefix + history)), "{row}");
        assert_eq!([new_input, misses, output], [200, 152_000, 50]);
    }
}
