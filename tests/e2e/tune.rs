//! `trommel tune`, and the ways to break a report down.

use std::fs;

use serde_json::{Value, json};

use crate::support::Setup;
use crate::support::home::{CLAUDE, printed, read, refusal, snapshot, write};
use crate::support::logs::{self, claude, with};

const OWN: &str = "\u{feff}{\r\n\t\"permissions\": {\"deny\": [\"WebFetch\"]},\r\n\t\"model\": \"opus\"\r\n}";

fn json_of(setup: &Setup, arguments: &[&str]) -> Value {
    serde_json::from_str(&printed(setup, &[arguments, &["--json"]].concat())).unwrap()
}

/// Three conversations of yesterday's that grow to 450,000 tokens, with short pauses and an unused MCP server.
fn worked() -> Setup {
    let setup = logs::priced();
    let start = jiff::Timestamp::now().as_second() - 2 * 86_400;
    for session in ["one", "two", "three"] {
        let tool = |name: &str| json!({"name": name, "description": "It does this. ".repeat(3000)});
        let shape = json!({"system": "Work.", "tools": [tool("Bash"), tool("mcp__maps__find")]});
        let (mut rows, mut second) =
            (vec![json!({"type": "api-request-shape", "sessionId": session, "shape": shape})], start);
        for step in 0..140 {
            let (size, pause) = (
                30_000 + step * 3000,
                if step == 70 {
                    9000
                } else if step % 10 == 0 {
                    420
                } else {
                    20
                },
            );
            second += pause;
            let tokens = if pause > 300 { [size, 0, 300] } else { [3000, size - 3000, 300] };
            let row = with(claude(&format!("{session}{step}"), 0, tokens), "sessionId", session);
            rows.push(with(row, "timestamp", jiff::Timestamp::from_second(second).unwrap().to_string()));
        }
        logs::write(&setup, &format!(".claude/projects/shop/{session}.jsonl"), &rows);
    }
    write(&setup, CLAUDE, OWN);
    setup
}

fn changes(plan: &Value) -> String {
    Vec::from_iter(plan["steps"].as_array().unwrap().iter().map(|step| step["change"].to_string())).join(" ")
}

#[test]
fn it_shows_a_plan_whose_steps_add_up_applies_it_on_a_yes_and_takes_it_back_exactly() {
    let setup = worked().env("ANTHROPIC_API_KEY", "key");
    let (plan, report) = (json_of(&setup, &["tune"]), json_of(&setup, &["report"]));
    for change in ["attach", "cache.keep-warm", "compact_at", r#""servers":["maps"]"#] {
        assert!(changes(&plan).contains(change), "{plan}");
    }
    let (dollars, steps) = (plan["dollars"].as_f64().unwrap(), plan["steps"].as_array().unwrap());
    assert!((steps.iter().map(|step| step["dollars"].as_f64().unwrap()).sum::<f64>() - dollars).abs() < 1e-9);
    let alone = Vec::from_iter(report["remedies"].as_array().unwrap().iter().map(|it| it["dollars"].as_f64().unwrap()));
    assert!(alone[0] < dollars && dollars < alone.iter().sum(), "{alone:?} {dollars}");
    assert!(report["plan"] == plan && report["sentence"].as_str().unwrap().contains("`trommel tune` would have saved"));

    let before = snapshot(&setup);
    let asked = printed(&setup, &["tune"]);
    assert!(
        asked.contains("Nothing was changed") && asked.contains("trommel attach claude") && snapshot(&setup) == before,
        "{asked}"
    );
    printed(&setup, &["tune", "--yes"]);
    let settings: Value = serde_json::from_str(read(&setup, CLAUDE).trim_start_matches('\u{feff}')).unwrap();
    assert_eq!(settings["permissions"]["deny"], json!(["WebFetch", "mcp__maps"]));
    assert!(settings["env"]["CLAUDE_CODE_AUTO_COMPACT_WINDOW"].as_str().unwrap().ends_with("33000"));
    let mode = || {
        json_of(&setup, &["status"])["decisions"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["decision"] == "cache.keep-warm")
            .unwrap()["mode"]
            .clone()
    };
    assert_eq!(mode(), "active");
    assert!(printed(&setup, &["tune", "--yes"]).contains("No setting is left"));

    printed(&setup, &["tune", "--undo"]);
    assert_eq!((read(&setup, CLAUDE), mode()), (OWN.to_owned(), json!("observe")));
    assert!(printed(&setup, &["tune", "--undo"]).contains("nothing to undo"));
}

#[test]
fn undo_keeps_what_the_user_has_changed_since() {
    let setup = worked();
    printed(&setup, &["tune", "--yes"]);
    write(
        &setup,
        CLAUDE,
        read(&setup, CLAUDE).replace("\"WebFetch\"", "\"WebFetch\", \"Bash(rm *)\"").replace("opus", "haiku"),
    );
    printed(&setup, &["tune", "--undo"]);
    let settings: Value = serde_json::from_str(read(&setup, CLAUDE).trim_start_matches('\u{feff}')).unwrap();
    assert_eq!(settings, json!({"permissions": {"deny": ["WebFetch", "Bash(rm *)"]}, "model": "haiku"}));
}

#[test]
fn a_subscriber_is_offered_no_pings_and_a_damaged_file_stops_all_changes() {
    let setup = worked();
    write(&setup, ".claude/.credentials.json", r#"{"claudeAiOauth": {"accessToken": "secret"}}"#);
    let (plan, report) = (changes(&json_of(&setup, &["tune"])), printed(&setup, &["report", "--json"]));
    assert!(plan.contains("compact_at") && !plan.contains("cache") && !report.contains("keep-warm"), "{plan}");
    write(&setup, CLAUDE, "{\"model\": ");
    assert!(refusal(&setup, &["tune", "--yes"]).contains("settings.json"));
    assert!(!setup.data_dir.join("tuned.json").exists());
}

#[test]
fn the_report_breaks_down_two_ways_filters_and_joins_worktrees() {
    let setup = logs::priced();
    let (shop, beside) = (setup.home().join("shop"), setup.home().join("beside"));
    fs::create_dir_all(shop.join(".git/worktrees/beside")).unwrap();
    write(&setup, "beside/.git", format!("gitdir: {}/.git/worktrees/beside\n", shop.display()));
    let folders = [shop.clone(), beside, shop.join(".claude/worktrees/gone"), setup.home().join("docks")];
    for (number, (folder, day)) in folders.iter().zip(["06-01", "06-07", "06-08", "07-31"]).enumerate() {
        let row = with(claude(day, 0, [1_000_000, 0, 0]), "timestamp", format!("2026-{day}T23:00:00Z"));
        let row = with(with(row, "cwd", folder.to_str()), "sessionId", format!("talk{number}"));
        logs::write(&setup, &format!(".claude/projects/all/talk{number}.jsonl"), &[row]);
    }
    let groups = |arguments: &str| {
        let report = json_of(&setup, &Vec::from_iter(["report"].into_iter().chain(arguments.split(' '))));
        Value::from_iter(
            report["groups"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| json!([it["name"], it["second_name"], it["requests"]])),
        )
    };
    assert_eq!(groups("--by month,agent"), json!([["2026-06", "claude-code", 3], ["2026-07", "claude-code", 1]]));
    assert_eq!(groups("--by week --until 2026-06"), json!([["2026-06-01", null, 2], ["2026-06-08", null, 1]]));
    assert_eq!(groups("--by project --by month --project SHOP"), json!([[shop, "2026-06", 3]]));
    assert_eq!(groups("--by conversation --since 2026-07 --until 2026-07"), json!([["talk3", null, 1]]));
    assert_eq!(groups("--by agent --conversation talk2"), json!([["claude-code", null, 1]]));
    let rows = printed(&setup, &["report", "--csv", "--by", "conversation", "--project", "docks"]);
    assert!(rows.contains(",0,1000000,0,0,") && rows.contains("docks,claude-code,2026-07-31"), "{rows}");
    assert!(printed(&setup, &["report", "--project", "pier"]).contains("No project matches \"pier\""));
    assert!(refusal(&setup, &["report", "--since", "1m"]).contains("1min or 1mo"));
    assert!(refusal(&setup, &["report", "--by", "day,week,month"]).contains("at most two"));
}

#[test]
fn the_report_advises_a_newer_model_and_the_standard_tier() {
    let setup = logs::priced();
    let old = with(claude("old", 0, [1_000_000, 0, 0]), "message/model", "claude-opus-4-1");
    let fast = with(
        with(claude("fast", 1, [100_000, 0, 0]), "message/model", "claude-opus-5-6"),
        "message/usage/speed",
        "fast",
    );
    logs::write(&setup, ".claude/projects/shop/first.jsonl", &[old, fast]);
    let report = json_of(&setup, &["report"]);
    let saving = |command| {
        report["remedies"].as_array().unwrap().iter().find(|it| it["command"] == command).unwrap()["dollars"].clone()
    };
    logs::assert_dollars(&saving("/model claude-opus-5-6"), 18.75 - 5.0);
    logs::assert_dollars(&saving("/fast"), 0.5);
}
