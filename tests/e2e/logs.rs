//! What `trommel report` reads from agents' logs: all that was billed, and only that.

use serde_json::{Value, json};

use crate::support::home::{self, printed};
use crate::support::logs::{assert_dollars, claude, priced, time, with, write};
use crate::support::{Conversation, Format, Message, Proxy, Setup, eventually};

const CLAUDE: &str = ".claude/projects/shop/first.jsonl";
const CODEX: &str = ".codex/sessions/first.jsonl";
const PI: &str = ".pi/agent/sessions/first.jsonl";

fn report(setup: &Setup, arguments: &[&str]) -> Value {
    serde_json::from_str(&printed(setup, &[&["report", "--json"], arguments].concat())).unwrap()
}

fn logged(files: &[(&str, &[Value])]) -> Setup {
    let setup = priced();
    files.iter().for_each(|(path, rows)| drop(write(&setup, path, rows)));
    setup
}

/// Requests, side calls, conversations, tokens of input and tokens of output.
fn sums(report: &Value) -> [u64; 5] {
    let tokens = |kind: &str| report["tokens"][kind].as_u64().unwrap();
    let [requests, side_calls, conversations] =
        ["requests", "side_calls", "conversations"].map(|it| report[it].as_u64().unwrap());
    [
        requests,
        side_calls,
        conversations,
        tokens("input") + tokens("cache_write") + tokens("cache_read"),
        tokens("output"),
    ]
}

fn codex(kind: &str, payload: Value) -> Value {
    json!({"type": kind, "timestamp": time(0), "payload": payload})
}

fn codex_start(meta: Value, model: &str) -> Vec<Value> {
    vec![codex("session_meta", meta.clone()), codex("turn_context", json!({"turn_id": meta["id"], "model": model}))]
}

fn token_count(total: u64, input: u64, output: u64) -> Value {
    let info = json!({"total_token_usage": {"input_tokens": total}, "last_token_usage": {"input_tokens": input, "output_tokens": output}});
    codex("event_msg", json!({"type": "token_count", "info": info}))
}

fn pi(kind: &str, minute: u32, path: &str, input: u32) -> Value {
    let row = json!({"type": kind, "id": format!("r{minute}"), "timestamp": time(minute)});
    let row =
        if kind == "message" { with(row, "message", json!({"role": "assistant", "model": "plain"})) } else { row };
    with(row, path, json!({"input": input, "output": 100}))
}

#[test]
fn a_subagent_counts_once_in_progress_rows_and_in_its_own_file() {
    let own = |id, minute| with(with(claude(id, minute, [500, 0, 40]), "isSidechain", true), "agentId", "scout");
    let progress = |row: Value| {
        let data = json!({"type": "agent_progress", "agentId": "scout", "message": with(row, "message/usage/output_tokens", 2)});
        json!({"type": "progress", "sessionId": "first", "parentUuid": "u", "cwd": "/work/shop", "data": data})
    };
    let parent =
        [claude("a", 0, [9000, 0, 10]), progress(own("b", 1)), progress(own("c", 2)), claude("d", 3, [0, 9000, 10])];
    let setup = logged(&[(CLAUDE, &parent)]);
    assert_eq!(sums(&report(&setup, &[])), [4, 0, 1, 19_000, 24]);
    write(&setup, ".claude/projects/shop/first/subagents/agent-scout.jsonl", &[own("b", 1), own("c", 2), own("e", 2)]);
    let both = report(&setup, &["--by", "conversation"]);
    assert_eq!(sums(&both), [5, 0, 1, 19_500, 140]);
    assert_eq!([&both["groups"][0]["name"], &both["misses"]], [&json!("first"), &json!([])]);
}

#[test]
fn claude_codes_compaction_is_billed_as_a_side_call() {
    let call = |id: &str, half: &str, what: Value| {
        json!({
            "type": "attachment", "sessionId": "first", "uuid": id, "cwd": "/work/shop", "timestamp": time(1),
            "isSidechain": true, "agentId": "model-calls", "attachment": {"type": "model_call", half: what},
        })
    };
    let usage = json!({"usage": {"input_tokens": 10_000, "output_tokens": 1000}});
    let calls = [call("x", "sent", json!({"model": "plain"})), call("y", "came", usage)];
    let file = ".claude/projects/shop/first/subagents/model-calls/calls.jsonl.record";
    let report = report(&logged(&[(CLAUDE, &[claude("a", 0, [8000, 0, 0])]), (file, &calls)]), &[]);
    assert_eq!(sums(&report), [1, 1, 1, 18_000, 1000]);
    assert_dollars(&report["dollars"], 0.025);
}

#[test]
fn an_advisor_is_billed_at_its_own_price_and_causes_no_miss() {
    let pass = |written: u32, read: u32| json!({"type": "message", "cache_creation_input_tokens": written, "cache_read_input_tokens": read, "output_tokens": 50});
    let advice =
        json!({"type": "advisor_message", "model": "claude-opus-5-6", "input_tokens": 100_000, "output_tokens": 5000});
    let advised = with(
        claude("a", 0, [21_000, 20_000, 100]),
        "message/usage/iterations",
        json!([pass(20_000, 0), advice, pass(1000, 20_000)]),
    );
    let report = report(&logged(&[(CLAUDE, &[advised, claude("b", 1, [24_000, 21_000, 0])])]), &[]);
    assert_dollars(&report["dollars"], 0.5 + 0.045 * 1.25 + 0.0041 + 0.0005);
    assert_eq!(report["misses"], json!([]));
}

#[test]
fn a_relays_one_id_hides_no_reply_and_a_copy_still_counts_once() {
    let asked = json!({"type": "user", "sessionId": "first", "parentUuid": "u", "message": {"role": "user", "content": "Again."}});
    let reply = |minute, size| claude("same", minute, [size, 0, 10]);
    // The first has two blocks, and the last two have prompts of one size.
    let rows = [
        reply(0, 100),
        reply(0, 100),
        reply(1, 200),
        reply(2, 300),
        reply(3, 400),
        reply(4, 500),
        asked,
        reply(5, 500),
    ];
    let setup = logged(&[(CLAUDE, &rows), (".claude/projects/shop/copy.jsonl", &rows)]);
    assert_eq!(sums(&report(&setup, &[])), [6, 0, 1, 2000, 60]);
}

#[test]
fn output_that_was_logged_early_is_said_to_be_so() {
    let reply = |id, minute, output, end: Value| with(claude(id, minute, [100, 0, output]), "message/stop_reason", end);
    let rows = [reply("a", 0, 2, Value::Null), reply("b", 90, 2, Value::Null), reply("b", 90, 9, "end_turn".into())];
    let setup = logged(&[(CLAUDE, &rows)]);
    assert!(report(&setup, &[])["notes"].to_string().contains("output of 1 request before the reply had ended"));
    assert!(!report(&setup, &["--since", &time(60)])["notes"].to_string().contains("had ended"));
}

#[test]
fn codex_counts_each_request_once_through_compaction_subagents_and_forks() {
    let record = |id: &str, input: u32| {
        codex("token_usage_record", json!({"response_id": id, "usage": {"input_tokens": input, "output_tokens": 10}}))
    };
    let start = |meta| codex_start(meta, "plain");
    let first = [record("a", 1000), token_count(1000, 1000, 10)];
    let compaction =
        vec![record("b", 1100), codex("compacted", json!({})), record("c", 300), token_count(1300, 300, 10)];
    let main = [start(json!({"id": "main"})), first.to_vec(), compaction].concat();
    let subagent =
        [start(json!({"id": "scout", "session_id": "main", "parent_thread_id": "main"})), vec![record("d", 50)]];
    // It repeats its source's last count before it has an answer of its own.
    let fork = [start(json!({"id": "fork", "history_base": {}})), vec![token_count(1300, 300, 10), record("e", 7)]];
    let setup = logged(&[(CODEX, &main), (".codex/sessions/scout.jsonl", &subagent.concat())]);
    let text = String::from_iter(fork.concat().iter().map(|row| format!("{row}\n")));
    std::fs::write(write(&setup, ".codex/sessions/fork.jsonl.zst", &[]), zstd::encode_all(text.as_bytes(), 1).unwrap())
        .unwrap();
    assert_eq!(sums(&report(&setup, &[])), [4, 1, 2, 2457, 50]);
}

#[test]
fn codex_is_billed_at_the_tier_of_its_settings() {
    let tier = |name: Value| {
        codex("event_msg", json!({"type": "thread_settings_applied", "thread_settings": {"service_tier": name}}))
    };
    let rest =
        vec![tier("priority".into()), token_count(1, 100_000, 1000), tier(Value::Null), token_count(2, 100_000, 1000)];
    let rows = [codex_start(json!({"id": "main"}), "gpt-5.5"), rest].concat();
    assert_dollars(&report(&logged(&[(CODEX, &rows)]), &[])["dollars"], 1.325 + 0.53);
}

#[test]
fn all_of_pis_usage_counts_wherever_it_keeps_its_logs() {
    let rows = [
        json!({"type": "session", "id": "one"}),
        pi("message", 0, "message/usage", 1000),
        with(pi("message", 1, "message/usage", 2000), "message/role", "toolResult"),
        pi("compaction", 2, "usage", 4000),
        pi("branch_summary", 3, "usage", 8000),
        with(with(pi("usage", 4, "usage", 16_000), "kind", "cache_warm"), "model", "plain-2"),
    ];
    let setup = logged(&[("elsewhere/one.jsonl", &rows), ("elsewhere/fork.jsonl", &rows)]);
    let report = report(&setup.env("PI_CODING_AGENT_SESSION_DIR", "~/elsewhere"), &[]);
    assert_eq!(sums(&report), [1, 3, 1, 31_000, 500]);
    assert_eq!([&report["groups"][1]["name"], &report["groups"][1]["pings"]], [&json!("plain-2"), &json!(1)]);
}

#[test]
fn mythos_5_has_the_prices_of_fable_5() {
    let row = with(claude("a", 0, [0, 1_000_000, 0]), "message/model", "claude-mythos-5");
    assert_dollars(&report(&logged(&[(CLAUDE, &[row])]), &[])["dollars"], 1.0);
}

#[test]
fn all_damage_is_one_warning_and_only_in_its_period() {
    let absurd = vec![token_count(1, 10_u64.pow(15), 1), token_count(2, 4_000_000_000, 1), token_count(3, 100, 1)];
    let rows = [claude("a", 0, [100, 0, 1]), claude("b", 30, [100, 0, 1]), claude("c", 3000, [100, 0, 1])];
    let setup = logged(&[(CODEX, &[codex_start(json!({"id": "main"}), "plain"), absurd].concat())]);
    home::write(&setup, CLAUDE, format!("{}\n{{\"cut\n{}\n{}\n", rows[0], rows[1], rows[2]));
    let warning = |arguments: &[&str]| {
        String::from_utf8(setup.command(&[&["report"], arguments].concat()).output().unwrap().stderr).unwrap()
    };
    let all = warning(&[]);
    assert!(
        all.lines().count() == 1 && all.contains("3 lines") && all.contains("first.jsonl, line 2 is not JSON"),
        "{all}"
    );
    assert!(warning(&["--since", &time(10)]).contains("A line of the logs"));
    assert_eq!([warning(&["--since", &time(31)]), warning(&["--until", "2026-05-31"])], ["", ""]);
    assert_eq!(sums(&report(&setup, &[]))[3], 400);

    let proxy = setup.start();
    assert!(proxy.admin("report")["notes"].to_string().contains("3 lines of the logs could not be read"));
    assert!(!proxy.admin("report?since=2026-06-02")["notes"].to_string().contains("could not be read"));
}

#[test]
fn no_remedy_saves_more_than_its_period_cost() {
    let early = (0..20).map(|step| claude(&format!("r{step}"), step * 6, [100_000 + 10_000 * step, 0, 0]));
    let setup = logged(&[(CLAUDE, &Vec::from_iter(early.chain([claude("now", 360, [300_000, 0, 0])])))]);
    let report = report(&setup, &["--since", &time(300)]);
    let shares = Vec::from_iter(report["remedies"].as_array().unwrap().iter().map(|it| it["share"].as_f64().unwrap()));
    assert!(!shares.is_empty() && shares.iter().all(|share| *share < 1.0), "{shares:?}");
}

#[test]
fn report_and_replay_count_the_same_conversations() {
    let failed = with(with(claude("x", 0, [0, 0, 0]), "message/model", "<synthetic>"), "sessionId", "failed");
    let subagent = with(with(claude("b", 1, [500, 0, 7]), "isSidechain", true), "agentId", "scout");
    let rows = [claude("a", 0, [100, 0, 1]), subagent];
    let asked = json!({"type": "user", "sessionId": "failed", "message": {"role": "user", "content": "Ship it."}});
    let setup = logged(&[
        (CLAUDE, &rows),
        (".claude/projects/shop/copy.jsonl", &rows),
        (".claude/projects/shop/failed.jsonl", &[asked, failed]),
    ]);
    let replayed: Value = serde_json::from_str(&printed(&setup, &["replay", "--json"])).unwrap();
    assert_eq!([&replayed["conversations"], &report(&setup, &[])["conversations"]], [1, 1]);
}

fn answer(proxy: &Proxy, request: Message, reply: Value) {
    proxy.upstream.reply(Message::response(200).with("content-type", "application/json").with_body(reply.to_string()));
    proxy.forward(&request);
}

fn part<'a>(report: &'a Value, name: &str) -> &'a Value {
    report["prefix"].as_array().unwrap().iter().find(|part| part["name"] == name).unwrap()
}

#[test]
fn claude_codes_logs_show_what_fills_the_prefix_with_or_without_a_ledger() {
    let tool = |name: &str, bytes| json!({"name": name, "description": "x".repeat(bytes)});
    let tools = [
        tool("Bash", 3800),
        tool("Workflow", 7600),
        tool("mcp__tickets__close", 3800),
        with(tool("Later", 9000), "defer_loading", true),
    ];
    let shape = json!({"type": "api-request-shape", "sessionId": "first", "shape": {"system": "x".repeat(22_800), "tools": tools}});
    let setup = priced();
    for name in ["one", "two", "three"] {
        let call = json!([{"type": "tool_use", "id": name, "name": "Bash", "input": {}}]);
        let reply = with(with(claude(name, 0, [10_000, 0, 0]), "message/content", call), "sessionId", name);
        let reply = with(reply, "timestamp", jiff::Timestamp::now().to_string());
        for copy in 0..2 {
            write(&setup, &format!(".claude/projects/shop/{name}{copy}.jsonl"), &[shape.clone(), reply.clone()]);
        }
    }
    let check = |report: &Value| {
        let own = report["prefix"].as_array().unwrap().iter().filter(|part| part["kind"] != "server");
        assert_dollars(&report["spend"]["prefix"], own.map(|part| part["dollars"].as_f64().unwrap()).sum());
        assert_eq!(
            [&report["requests"], &part(report, "Workflow")["conversations"], &part(report, "tickets")["calls"]],
            [3, 3, 0]
        );
        let remedies = report["remedies"].to_string();
        assert!(
            remedies.contains("claude mcp remove tickets") && remedies.contains("--disallowedTools=Workflow"),
            "{report:#}"
        );
    };
    let alone = report(&setup, &[]);
    check(&alone);
    assert_eq!(part(&alone, "Bash")["calls"], 3);
    assert!((1980..2020).contains(&part(&alone, "Workflow")["tokens"].as_u64().unwrap()), "{alone:#}");
    assert!(printed(&setup, &["report"]).contains("Never called ($0.01): Workflow, tickets\n"));

    let (proxy, mut conversation) = (setup.start(), Conversation::new(Format::Messages));
    conversation.model = "plain";
    conversation.tools.extend(["Workflow", "mcp__tickets__close"]);
    let request = conversation.request().with("user-agent", "claude-cli/2.1.0").with("x-claude-code-session-id", "one");
    answer(
        &proxy,
        request,
        json!({"id": "one", "usage": {"input_tokens": 0, "cache_creation_input_tokens": 10_000, "output_tokens": 0}}),
    );
    proxy.booked(1);
    let both = report(&proxy, &[]);
    assert_eq!(both["source"], "both");
    check(&both);
}

#[test]
fn an_unused_server_is_removed_from_the_agent_that_has_it() {
    let proxy = logged(&[(CLAUDE, &[claude("a", 0, [90_000, 0, 0])])]).start();
    for number in 0..3 {
        let mut conversation = Conversation::new(Format::Responses);
        (conversation.model, conversation.task) = ("plain", format!("Mend part {number}."));
        conversation.tools.push("mcp__tickets__close");
        let request = conversation.request().with("user-agent", "codex_exec/0.177.3").with("session-id", number);
        answer(&proxy, request, json!({"usage": {"input_tokens": 20_000, "output_tokens": 1}}));
    }
    proxy.booked(3);
    let remedies = || proxy.admin("report")["remedies"].to_string();
    eventually("the conversations are saved", || remedies().contains("mcp remove"));
    assert!(remedies().contains("\"codex mcp remove tickets\""), "{}", remedies());
}

#[test]
fn a_server_reads_a_log_again_only_when_it_has_changed() {
    let proxy = priced().start();
    let path = write(&proxy, PI, &[pi("message", 0, "message/usage", 1000)]);
    assert_eq!(sums(&proxy.admin("report"))[3], 1000);
    let changed_at = path.metadata().unwrap().modified().unwrap();
    write(&proxy, PI, &[pi("message", 0, "message/usage", 2000)]);
    std::fs::File::options().write(true).open(&path).unwrap().set_modified(changed_at).unwrap();
    assert_eq!(sums(&proxy.admin("report"))[3], 1000);
    write(&proxy, PI, &[pi("message", 0, "message/usage", 30_000)]);
    assert_eq!(sums(&proxy.admin("report"))[3], 30_000);
}

#[test]
fn a_compaction_that_pi_logs_as_one_sum_counts_once_beside_the_ledger() {
    let proxy = priced().start();
    for input in [1000, 300, 700] {
        let mut conversation = Conversation::new(Format::Chat);
        (conversation.model, conversation.task) = ("plain", format!("Take {input} tokens."));
        answer(&proxy, conversation.request(), json!({"usage": {"prompt_tokens": input + 5, "completion_tokens": 50}}));
    }
    proxy.booked(3);
    let rows = [pi("message", 0, "message/usage", 1005), pi("compaction", 1, "usage", 1010)];
    write(&proxy, PI, &rows.map(|row| with(row, "timestamp", jiff::Timestamp::now().to_string())));
    assert_eq!(sums(&report(&proxy, &[]))[3..], [2015, 150]);
}
