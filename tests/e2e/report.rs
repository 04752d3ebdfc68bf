//! `trommel report`, and the same from the admin API.

use std::io::Write;

use serde_json::{Value, json};

use crate::support::home::{printed, refusal};
use crate::support::logs::{assert_dollars, claude, long_lived, priced, time, with, write};
use crate::support::postgres::Postgres;
use crate::support::{Conversation, Format, Message, Proxy, Setup, eventually, outputs};

const LOG: &str = ".claude/projects/shop/first.jsonl";

fn report(setup: &Setup, arguments: &[&str]) -> Value {
    serde_json::from_str(&printed(setup, &[&["report", "--json"], arguments].concat())).unwrap()
}

fn report_on(rows: &[Value]) -> Value {
    let setup = priced();
    write(&setup, LOG, rows);
    report(&setup, &[])
}

fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

#[test]
fn each_request_counts_once_across_rows_and_files() {
    let setup = priced();
    let copied = [claude("a", 0, [1000, 0, 1]), claude("a", 0, [1000, 0, 30]), claude("b", 1, [200, 1000, 1])];
    let subagent = with(with(claude("c", 1, [500, 0, 7]), "isSidechain", true), "agentId", "helper");
    let unbilled = with(claude("d", 2, [0, 0, 0]), "message/model", "<synthetic>");
    write(&setup, LOG, &[&copied[..], &[subagent, unbilled]].concat());
    let resumed = [claude("b", 1, [200, 1000, 20]), with(claude("e", 3, [100, 1200, 3]), "sessionId", "second")];
    write(&setup, ".claude/projects/shop/second.jsonl", &[&copied[..], &resumed].concat());

    let codex = |kind: &str, payload: Value| json!({"type": kind, "timestamp": time(0), "payload": payload});
    let usage = |times: u32| json!({"input_tokens": 900 * times, "cached_input_tokens": 600 * times, "output_tokens": 50 * times});
    let count = |times| {
        codex(
            "event_msg",
            json!({"type": "token_count", "info": {"total_token_usage": usage(times), "last_token_usage": usage(1)}}),
        )
    };
    let session = |id: &str, turn: &str, rest: &[Value]| {
        let start = [
            codex("session_meta", json!({"id": id, "cwd": "/work/blog"})),
            codex("turn_context", json!({"turn_id": turn, "model": "plain"})),
            codex("event_msg", json!({"type": "token_count", "info": null})),
        ];
        write(&setup, &format!(".codex/sessions/{id}.jsonl"), &[&start, rest].concat());
    };
    session("source", "one", &[count(1), count(1), count(2)]);
    session("fork", "one", &[count(1), count(2), codex("turn_context", json!({"turn_id": "two"})), count(2), count(3)]);
    session("unrelated", "three", &[count(1)]);

    let usage = json!({"input": 40, "cacheRead": 4, "cacheWrite": 2, "output": 9, "cost": {"total": 1}});
    let pi = json!({"type": "message", "id": "ab12", "timestamp": time(5), "message": {"role": "assistant", "model": "plain", "usage": usage}});
    for name in ["original", "branch"] {
        write(&setup, &format!(".pi/agent/sessions/{name}.jsonl"), std::slice::from_ref(&pi));
    }

    let report = report(&setup, &[]);
    assert_eq!(report["tokens"], json!({"input": 1240, "cache_write": 1802, "cache_read": 4604, "output": 269}));
    assert_eq!(
        [&report["source"], &report["requests"], &report["conversations"]],
        [&json!("logs"), &json!(9), &json!(6)]
    );
    assert_dollars(&report["dollars"], (1240.0 + 1802.0 * 1.25 + 460.4 + 269.0 * 5.0) / 1e6);
    assert!(!setup.data_dir.join("trommel.db").exists());
}

#[test]
fn the_bill_is_split_and_a_compactions_tokens_are_part_of_it() {
    let iterations = json!([{"type": "compaction", "input_tokens": 1000, "output_tokens": 100}, {"type": "message", "input_tokens": 7}]);
    let report = report_on(&[
        claude("a", 0, [10_000, 0, 100]),
        claude("b", 1, [30_000, 10_000, 100]),
        with(claude("c", 11, [41_000, 0, 100]), "message/usage/iterations", iterations),
    ]);
    for (part, dollars) in
        [("prefix", 0.0145), ("history", 0.004), ("new_input", 0.03875), ("misses", 0.046), ("output", 0.002)]
    {
        assert_dollars(&report["spend"][part], dollars);
    }
    assert_eq!([&report["prefix"][0]["kind"], &report["prefix"][0]["tokens"]], [&json!("estimate"), &json!(10_000)]);
}

#[test]
fn a_miss_has_the_cause_that_the_log_shows() {
    let miss = |id, minute, tokens| claude(id, minute, [tokens, 0, 1]);
    let report = report_on(&[
        miss("a", 0, 90_000),
        miss("b", 6, 80_000),
        with(miss("c", 7, 70_000), "message/diagnostics/cache_miss_reason/type", "tools_changed"),
        json!({"type": "system", "subtype": "compact_boundary", "sessionId": "first"}),
        miss("d", 8, 60_000),
        long_lived(miss("e", 9, 30_000)),
        with(miss("f", 30, 20_000), "message/diagnostics/cache_miss_reason/type", "unavailable"),
        with(miss("g", 31, 10_000), "message/model", "plain-2"),
    ]);
    let causes = json!(["idle", "tools", "compaction", "unknown", "unknown", "model"]);
    assert_eq!(column(&report["dearest_misses"], "cause"), causes);
    assert_eq!(report["dearest_misses"][0]["detail"], "6 min passed, and the cache lasts 5 min");
    assert_eq!(column(&report["misses"], "count"), json!([1, 1, 2, 1, 1]));
}

#[test]
fn remedies_are_priced_net_and_ranked() {
    let paused = report_on(&[
        claude("a", 0, [100_000, 0, 0]),
        claude("b", 10, [100_000, 0, 0]),
        claude("c", 20, [100_000, 0, 0]),
        claude("d", 21, [20_000, 100_000, 0]),
        claude("e", 31, [120_000, 0, 0]),
        claude("f", 200, [120_000, 0, 0]),
    ]);
    let remedies = &paused["remedies"];
    assert_eq!(column(remedies, "command"), json!(["ENABLE_PROMPT_CACHING_1H=1 claude", "/clear"]));
    assert_dollars(&remedies[0]["dollars"], 0.32 * 0.82 * 1.9 - 0.56 * 0.75);
    assert_dollars(&remedies[1]["share"], 0.02 * 1.15 / 0.71);

    let steady =
        |minute| report_on(&[claude("a", 0, [100_000, 0, 0]), claude("b", minute, [0, 100_000, 0])].map(long_lived));
    assert_dollars(&steady(1)["remedies"][0]["dollars"], 0.075);
    assert_eq!(steady(10)["remedies"], json!([]));
}

/// A first request of 20,000 tokens, and `steps` of 210,000.
fn long_conversation(steps: u32) -> Vec<Value> {
    let tokens = |step| [[20_000, 0, 0], [190_000, 20_000, 0], [0, 210_000, 0]][step as usize];
    (0..=steps).map(|step| claude(&format!("r{step}"), step, tokens(step.min(2)))).collect()
}

#[test]
fn compaction_is_recommended_only_where_it_repays_the_summary() {
    // The summary's output, then the prefix read and 11,000 tokens written; each later step reads 167,000 fewer.
    // Three more steps write 12,000 tokens again, read 31,000, 35,000 and 39,000, and each make a call.
    let (cost, gain) = (0.025 + 0.002 + 0.01375 + 0.015 + 0.0105 + 0.0006, 0.0167);
    let short = report_on(&long_conversation(3));
    assert_dollars(&short["compaction"][2]["dollars"], 2.0 * gain - cost);
    assert_eq!(column(&short["compaction"], "summaries"), json!([1, 1, 1, 0, 0]));
    assert_eq!(short["remedies"], json!([]));

    let setup = priced();
    write(&setup, LOG, &long_conversation(21));
    let remedy = &report(&setup, &[])["remedies"][0];
    let command = format!("trommel run --compact-at 200k --data-dir '{}' -- claude", setup.data_dir.display());
    assert_eq!(remedy["command"], command);
    assert_dollars(&remedy["dollars"], 20.0 * gain - cost);
    assert!(remedy["note"].as_str().unwrap().contains("loses detail"));

    // A miss writes less again, and nothing is saved once the agent has compacted by itself.
    let rest =
        [claude("miss", 20, [210_000, 0, 0]), claude("own", 21, [10_000, 20_000, 0]), claude("on", 22, [0, 30_000, 0])];
    let mixed = report_on(&[long_conversation(1), rest.into()].concat());
    assert_dollars(&mixed["compaction"][2]["dollars"], 0.167 * 1.25 - cost);
}

#[test]
fn keeping_the_cache_warm_is_priced_with_its_wasted_pings() {
    let result =
        json!({"type": "user", "sessionId": "first", "parentUuid": "u", "cwd": "/work/shop", "toolUseResult": {}});
    let [first, second] = [claude("a", 0, [100_000, 0, 0]), claude("b", 12, [100_000, 0, 0])];
    let saving = |rows: &[Value]| {
        let remedies = report_on(rows)["remedies"].as_array().unwrap().clone();
        remedies.into_iter().find(|remedy| remedy["name"] == "cache.keep-warm").map(|remedy| remedy["dollars"].clone())
    };
    // Two pings bridge the wait for the tool, and their gain pays for one more after the last answer.
    let waiting = [first.clone(), result, second.clone()];
    assert_dollars(&saving(&waiting).unwrap(), 0.1 * 0.97 * 1.15 - 3.0 * 0.01);
    assert_eq!(saving(&[first, second]), None);

    let setup = priced();
    write(&setup, LOG, &waiting);
    assert!(printed(&setup, &["report"]).contains("cache.keep-warm"));
    printed(&setup, &["mode", "cache.keep-warm", "active"]);
    assert!(!printed(&setup, &["report"]).contains("cache.keep-warm"));
}

#[test]
fn dates_are_local_and_both_are_included() {
    let setup = priced().env("TZ", "JST-9");
    write(
        &setup,
        LOG,
        &[claude("a", 899, [9000, 0, 1]), claude("b", 910, [9000, 0, 1]), claude("c", 2340, [9000, 0, 1])],
    );
    assert_eq!(
        column(&report(&setup, &["--by", "day"])["groups"], "name"),
        json!(["2026-06-01", "2026-06-02", "2026-06-03"])
    );
    let day = report(&setup, &["--since", "2026-06-02", "--until", "2026-06-02"]);
    assert_eq!([&day["requests"], &day["misses"][0]["count"]], [1, 1]);
    assert_eq!(report(&setup, &["--since", "2026-06-01T15:00Z"])["requests"], 2);
    assert_eq!(report(&setup, &["--since", "5000w"])["requests"], 3);
    assert_eq!(
        printed(&setup, &["report", "--until", "2026-05-31"]),
        "The logs record no requests up to 2026-05-31.\n"
    );
    for wrong in ["2026-02-30", "06/01/2026", "7", "soon", ""] {
        assert!(refusal(&setup, &["report", "--since", wrong]).contains(&format!("since cannot be {wrong:?}")));
    }
    assert!(refusal(&setup, &["report", "--since", "1d", "--until", "7d"]).contains("must come before"));
}

#[test]
fn damage_is_named_and_costs_no_other_line() {
    let setup = priced();
    assert!(refusal(&setup, &["report"]).contains("found no logs"));
    let path = write(&setup, LOG, &[json!({"type": "summary", "message": "Shipped."})]);
    assert!(refusal(&setup, &["report"]).contains("no recorded usage"));

    let [a, b, c] = ["a", "b", "c"].map(|id| claude(id, 0, [100, 0, 1]));
    let (huge, odd) = ("x".repeat(17 << 20), with(a.clone(), "message/usage/output_tokens", -1));
    std::fs::write(&path, format!("\u{feff}{a}\r\n\r\n{{\"cut\r\n{huge}\n{odd}\n{b}")).unwrap();
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    writeln!(packed, "{c}").unwrap();
    std::fs::write(path.with_extension("JSONL.GZ"), packed.finish().unwrap()).unwrap();
    let output = setup.command(&["report"]).output().unwrap();
    let (screen, warnings) = (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
    assert!(screen.starts_with("3 requests"), "{screen}");
    assert!(warnings.contains("3 lines of the logs") && warnings.contains("line 3 is not JSON"), "{warnings}");
}

#[test]
fn a_logs_text_stays_text_and_a_guess_is_marked() {
    let setup = priced();
    let odd =
        |id, minute| with(with(claude(id, minute, [9000, 0, 1]), "cwd", "=SUM(1,\"2\")\n"), "sessionId", "\u{1b}[2J");
    write(&setup, LOG, &[odd("a", 0), with(odd("b", 1), "message/model", "home\u{1b}]0;made\u{7}")]);
    let csv = printed(&setup, &["report", "--csv", "--by", "project"]);
    let row = csv.lines().nth(1).unwrap();
    assert!(row.starts_with("\"'=SUM(1,\"\"2\"\")\u{fffd}\",2,") && row.contains(",true,"), "{csv}");
    let screen = printed(&setup, &["report"]);
    assert!(!screen.contains(|c: char| c.is_control() && c != '\n'), "{screen:?}");
    assert!(screen.contains("made\u{fffd} *") && screen.contains("models.toml"), "{screen}");
}

/// Sends a request as Claude Code does, and answers it with that many tokens written and read.
fn send(proxy: &Proxy, conversation: &Conversation, [written, read]: [u32; 2]) {
    let usage = json!({"input_tokens": 0, "cache_creation_input_tokens": written, "cache_read_input_tokens": read, "output_tokens": 100});
    let reply = Message::response(200).with("content-type", "application/json");
    proxy.upstream.reply(reply.with_body(json!({"usage": usage}).to_string()));
    proxy.forward(&conversation.request().with("user-agent", "claude-cli/2.1.0"));
}

#[test]
fn the_ledger_gives_the_same_report_to_the_command_and_the_api() {
    check_ledger(priced(), |proxy, statement| proxy.database().execute_batch(statement).unwrap());
}

#[test]
fn the_report_reads_a_postgres_ledger() {
    let Some(server) = Postgres::start() else { return };
    check_ledger(priced().env("TROMMEL_STORE__URL", server.url()), |_, statement| drop(server.sql(statement)));
}

fn check_ledger(setup: Setup, execute: impl Fn(&Proxy, &str)) {
    let proxy = setup.env("TROMMEL_MODES__ADMISSION", "observe").env("TROMMEL_MODES__FORGETTING", "off").start();
    for number in 0..3 {
        let mut conversation = Conversation::new(Format::Messages);
        (conversation.model, conversation.task) = ("plain", format!("Mend part {number}."));
        conversation.tools.extend(["mcp__tickets__search", "mcp__tickets__close", "Workflow"]);
        send(&proxy, &conversation, [10_000, 0]);
        conversation.shell("./ship", &outputs::bulk(number)).model = "plain-2";
        send(&proxy, &conversation, [20_000, 0]);
    }
    eventually("every request is booked", || proxy.admin("report")["requests"] == 6);
    eventually("the conversations are saved", || proxy.admin("report")["remedies"].to_string().contains("mcp remove"));

    let whole = proxy.admin("report");
    assert_eq!(whole["sentence"], report(&proxy, &[])["sentence"]);
    assert_eq!([&whole["source"], &whole["conversations"]], [&json!("ledger"), &json!(3)]);
    assert_eq!(whole["tokens"], json!({"input": 0, "cache_write": 90_000, "cache_read": 0, "output": 600}));
    assert_dollars(&whole["dollars"], 0.1155);
    assert_dollars(&whole["spend"]["unsplit"], 0.0);
    assert_dollars(&whole["misses"][0]["dollars"], 0.0345);
    assert_eq!(column(&whole["dearest_misses"], "cause"), json!(["model", "model", "model"]));
    let commands = column(&whole["remedies"], "command");
    for command in [
        "trommel mode tool.admission active",
        "claude mcp remove tickets",
        "/clear",
        "claude --disallowedTools=Workflow",
    ] {
        assert!(commands.as_array().unwrap().contains(&json!(command)), "{whole:#}");
    }
    let screen = printed(&proxy, &["report"]);
    assert!(screen.contains(&format!("admission active --data-dir '{}'", proxy.data_dir.display())), "{screen}");
    assert!(screen.contains("server tickets") && screen.contains("context.forget is off"), "{screen}");
    for (by, groups) in [("model", 2), ("project", 1), ("conversation", 3)] {
        let names = column(&proxy.admin(&format!("report?by={by}&since=7d"))["groups"], "requests");
        assert_eq!(names, json!(vec![6 / groups; groups]));
    }

    // The first request of each conversation falls out of the period.
    let earlier = "UPDATE requests SET at = at - 864000000 WHERE model = 'plain';
        UPDATE request_totals SET at = at - 864000000 WHERE name = 'plain';
        UPDATE conversation_totals SET first_at = first_at - 864000000";
    execute(&proxy, earlier);
    std::fs::remove_file(proxy.data_dir.join("totals.json")).unwrap();
    let week = proxy.admin("report?by=conversation&since=7d");
    assert_eq!([&week["conversations"], &column(&week["groups"], "requests")], [&json!(3), &json!([1, 1, 1])]);
    assert_eq!(proxy.admin("report?by=day&since=0&until=2020-01-01")["groups"], json!([]));
    write(&proxy, LOG, &[claude("a", 0, [100, 0, 1])]);
    assert_eq!(report(&proxy, &["--logs"])["requests"], 1);
    assert_eq!(report(&proxy, &[])["source"], "both");
    for query in ["since=soon", "by=colour"] {
        assert_eq!(proxy.call(&Message::get(&format!("/admin/api/report?{query}"))).status(), 400);
    }
}
