//! What a judge is asked, what its answers change, and what happens when it fails.

use std::sync::{Arc, Barrier};

use serde_json::json;

use crate::support::judge::{Fault, Judge, Overflow, Protocol};
use crate::support::{Conversation, Format, Message, Proxy, Setup, Upstream, eventually, markers, outputs};

/// In the middle of [`bulk`] and of [`log`], where the rules cut.
const WANTED: &str = "-150 weighs";
const FAILURE: &str = "FAILED tests/test_dock.py::test_tare - AssertionError: 3 != 4";

fn ran(command: &str, output: &str) -> Conversation {
    Conversation::new(Format::Messages).shell(command, output).clone()
}

fn bulk(seed: usize) -> Conversation {
    ran("./ship", &outputs::bulk(seed))
}

pub fn log(seed: usize) -> Conversation {
    let end = format!("{FAILURE}\n===== 1 failed, 300 passed in 2.00s =====\n");
    ran("pytest -v", &outputs::test_log(seed, &outputs::bulk(seed), &end))
}

/// The last result without its recall id, which differs from one store to the next.
fn shortened(proxy: &Proxy, conversation: &Conversation) -> String {
    let sent = proxy.last_result(conversation);
    sent.replace(&markers::id(&sent), "")
}

fn by_rules(conversation: &Conversation) -> String {
    shortened(&Judge::start(|_, _, _| 0.0).setup(Protocol::SystemOne).start(), conversation)
}

/// A proxy and its judge, with a deadline that a busy machine does not reach.
fn start(protocol: Protocol) -> (Judge, Proxy) {
    let judge = Judge::wanting(WANTED);
    let proxy = judge.setup(protocol).env("TROMMEL_JUDGE__DEADLINE_MS", 30_000).start();
    (judge, proxy)
}

fn await_outcome(proxy: &Proxy, outcome: &str, count: f64) {
    eventually(outcome, || proxy.metric("trommel_judgments_total", &[&format!("\"{outcome}\"")]) == count);
}

fn refusal(status: u16) -> Message {
    Message::response(status).with_body(r#"{"detail":"no"}"#)
}

#[test]
fn a_block_that_the_judge_wants_is_kept() {
    for mut conversation in [bulk(1), log(1)] {
        // The sidecar is asked only about the blocks that share most words with the task.
        conversation.task = "What is the weight of shipment 1-150?".into();
        assert!(!by_rules(&conversation).contains(WANTED));
        for protocol in [Protocol::SystemOne, Protocol::Sidecar] {
            let (judge, proxy) = start(protocol);
            let sent = proxy.last_result(&conversation);
            assert!(sent.contains(WANTED), "{protocol:?}: {sent}");
            markers::assert_extractive(&conversation.turns[0].output, &sent);
            assert_eq!(judge.take()[0].json()["state"]["goal"], conversation.task);
            await_outcome(&proxy, "answered", 1.0);
        }
    }
}

#[test]
fn probabilities_may_be_off_by_rounding_and_no_more() {
    let (judge, proxy) = start(Protocol::SystemOne);
    judge.script(Fault::Garble(|text| text.replace(r#""other":0.0"#, r#""other":0.01"#)));
    judge.script(Fault::Garble(|text| text.replace("0.97", "0.96")));
    judge.script(Fault::Garble(|text| text.replace("0.97", "0.9")));
    assert_eq!([1, 2, 3].map(|seed| proxy.last_result(&log(seed)).contains(WANTED)), [true, true, false]);
}

#[test]
fn an_invalid_answer_or_a_refusal_leaves_the_result_to_the_rules() {
    let faults = [
        (Fault::Edit(|reply| drop(reply["answers"].as_object_mut().unwrap().remove("i0q0"))), "invalid"),
        (Fault::Edit(|reply| reply["answers"]["extra"] = json!({"type": "noul", "noul": 1})), "invalid"),
        (Fault::Garble(|text| text.replace(r#""i0q0":"#, r#""i0q0":{},"i0q0":"#)), "invalid"),
        (Fault::Edit(|reply| reply["answers"]["i0q0"] = json!({"type": "refusal"})), "invalid"),
        (Fault::Edit(|reply| reply["answers"]["i0q0"]["noul"] = json!("0.5")), "invalid"),
        (Fault::Edit(|reply| reply["answers"]["i0q0"]["noul"] = json!(1.2)), "invalid"),
        (Fault::Edit(|reply| reply["usage"] = json!({})), "invalid"),
        (Fault::Garble(|_| "<html>".into()), "invalid"),
        (Fault::Reply(refusal(401)), "unauthorized"),
        (Fault::Reply(refusal(429).with("retry-after", 50)), "rate_limited"),
    ];
    let expected = by_rules(&bulk(1));
    for (fault, outcome) in faults {
        let (judge, proxy) = start(Protocol::SystemOne);
        judge.script(fault);
        assert_eq!([0, 1].map(|_| shortened(&proxy, &bulk(1))), [expected.as_str(); 2]);
        assert_eq!(judge.take().len(), 1);
        await_outcome(&proxy, outcome, 1.0);
    }
}

#[test]
fn a_422_that_splitting_does_not_cure_is_given_up() {
    let (judge, proxy) = start(Protocol::SystemOne);
    (0..100).for_each(|_| judge.script(Fault::Reply(refusal(422))));
    assert_eq!(shortened(&proxy, &bulk(1)), by_rules(&bulk(1)));
    assert!(judge.take().len() < 10);
    await_outcome(&proxy, "refused", 1.0);
}

#[test]
fn a_state_that_overflows_is_split() {
    let (judge, proxy) = start(Protocol::SystemOne);
    let ways = [Overflow::TypeSafe, Overflow::OpenRouter, Overflow::TooLarge, Overflow::Truncate];
    for (seed, overflow) in ways.into_iter().enumerate() {
        judge.limit(2000, overflow);
        assert!(proxy.last_result(&bulk(seed)).contains(WANTED), "{overflow:?}");
        assert!(judge.take().len() > 2);
    }
}

#[test]
fn the_sidecars_truncation_is_recorded() {
    let (judge, proxy) = start(Protocol::Sidecar);
    judge.limit(100, Overflow::Truncate);
    proxy.results(&bulk(1));
    await_outcome(&proxy, "truncated", 1.0);
}

#[test]
fn a_busy_judge_is_asked_again() {
    let (judge, proxy) = start(Protocol::SystemOne);
    judge.script(Fault::Reply(refusal(429).with("retry-after", 1)));
    judge.script(Fault::Reply(refusal(529)));
    assert!(proxy.last_result(&bulk(1)).contains(WANTED));
    assert_eq!(judge.take().len(), 3);
}

#[test]
fn a_judge_that_hangs_is_soon_left_alone() {
    let judge = Judge::wanting(WANTED);
    (0..6).for_each(|_| judge.script(Fault::Hang));
    let proxy = judge.setup(Protocol::SystemOne).env("TROMMEL_JUDGE__DEADLINE_MS", 700).start();
    assert_eq!(shortened(&proxy, &bulk(0)), by_rules(&bulk(0)));
    (1..6).for_each(|seed| assert!(!proxy.last_result(&bulk(seed)).contains(WANTED)));
    assert!(judge.take().len() <= 3);
    eventually("the judge rests", || proxy.metric("trommel_judgments_total", &["resting"]) > 0.0);
}

#[test]
fn no_result_is_judged_twice() {
    let (judge, proxy) = start(Protocol::SystemOne);
    let first = proxy.results(&bulk(1));
    assert_eq!(proxy.results(&bulk(1)), first);
    assert_eq!(proxy.restart().results(&bulk(1)), first);
    assert_eq!(judge.take().len(), 1);
}

#[test]
fn new_results_are_judged_side_by_side() {
    let (judge, proxy) = start(Protocol::SystemOne);
    let all_asked = Arc::new(Barrier::new(3));
    for barrier in std::iter::repeat_n(all_asked, 3) {
        judge.script(Fault::After(Box::new(move || _ = barrier.wait())));
    }
    let call = |n| json!({"type": "tool_use", "id": format!("c{n}"), "name": "bash", "input": {"command": "./ship"}});
    let result = |n| json!({"type": "tool_result", "tool_use_id": format!("c{n}"), "content": outputs::bulk(n)});
    let mut body = bulk(1).body();
    body["messages"][1]["content"] = (1..=3).map(call).collect();
    body["messages"][2]["content"] = (1..=3).map(result).collect();
    let sent = proxy.forward(&Message::post(Format::Messages.path(), body.to_string()));
    assert_eq!(sent.text().matches(WANTED).count(), 3);
    await_outcome(&proxy, "answered", 3.0);
}

#[test]
fn secrets_never_reach_the_judge() {
    let long = "Zq9x".repeat(16);
    let planted = format!(
        "pushed with ghp_{long} today\nDB_PASSWORD=Zq9a\n{{\"apiKey\": \"Zq9b\"}}\nsaw Zq9-process and Zq9-client\n\
         -----BEGIN PRIVATE KEY-----\n{}Zq9=\n-----END PRIVATE KEY-----\n",
        outputs::lines(0..12, |n| format!("{n:02}{}", &long[2..]))
    );
    let judge = Judge::wanting(WANTED);
    let proxy = judge.setup(Protocol::SystemOne).env("DEPLOY_TOKEN", "Zq9-process").start();
    for (seed, (name, value)) in
        [("x-api-key", "Zq9-client"), ("authorization", "Bearer Zq9-client")].iter().enumerate()
    {
        let output = [outputs::bulk(seed), planted.repeat(20), outputs::bulk(seed + 10)].concat();
        let mut conversation = ran("API_TOKEN=Zq9c ./ship", &output);
        conversation.task = format!("Ship it with sk-{long} today.");
        proxy.forward(&conversation.request().with(name, value));
        let seen: String =
            judge.take().iter().map(|request| format!("{:?}{}", request.headers, request.text())).collect();
        assert!(seen.contains("pushed with [redacted] today") && !seen.contains("Zq9"), "{seen}");
    }
}

#[test]
fn only_a_key_that_was_given_for_the_judge_is_used() {
    let names = ["OPENROUTER_API_KEY", "SIEVE_JUDGE_OPENROUTER_API_KEY", "JEV_API_KEY", "TYPESAFE_API_KEY"];
    for (at, winner) in names.iter().enumerate() {
        let judge = Judge::wanting(WANTED);
        let setup = Setup::new().env("TYPESAFE_BASE_URL", judge.url());
        let proxy = names[..=at].iter().fold(setup, |setup, name| setup.env(name, format!("of-{name}"))).start();
        proxy.results(&bulk(1));
        let (asked, log) = (judge.take(), proxy.log());
        if at == 0 {
            assert!(asked.is_empty() && log.contains("judge local"), "{log}");
        } else {
            assert_eq!(asked[0].header("authorization").unwrap(), format!("Bearer of-{winner}"));
            assert!(log.contains(&format!("judge jev-latest at {} (paid", judge.url())) && !log.contains(winner));
        }
    }
}

#[test]
fn a_paid_judge_is_asked_only_for_enough_and_its_fee_is_booked() {
    let judge = Judge::wanting(WANTED);
    let setup = judge.setup(Protocol::SystemOne).env("TYPESAFE_API_KEY", "stand-in");
    let proxy = setup.env("TROMMEL_JUDGE__WAIT_DOLLARS", 100).start();
    assert!(!proxy.last_result(&bulk(1)).contains(WANTED) && judge.take().is_empty());

    let proxy = proxy.kill().env("TROMMEL_JUDGE__WAIT_DOLLARS", 0).start();
    proxy.results(&bulk(2));
    let query = "SELECT asker || ' ' || model || ' ' || tokens || ' ' || outcome, cost FROM judgments";
    let row = || proxy.database().query_row(query, [], |row| <(String, f64)>::try_from(row));
    eventually("the judgment is booked", || row().is_ok());
    let (judgment, cost) = row().unwrap();
    assert_eq!(judgment, format!("tool.admission {} {} answered", Judge::MODEL, Judge::TOKENS));
    assert!((cost - Judge::TOKENS as f64 * 0.042e-6).abs() < 1e-12);
    assert_eq!(proxy.metric("trommel_judge_tokens_total", &[]), Judge::TOKENS as f64);
    assert!((proxy.metric("trommel_judge_dollars_total", &[]) - cost).abs() < 1e-12);
}

#[test]
fn a_judge_that_answers_at_random_removes_no_failure() {
    let judge = Judge::start(|_, item, _| f64::from(blake3::hash(item.as_bytes()).as_bytes()[0]) / 255.0);
    let proxy = judge.setup(Protocol::SystemOne).start();
    for conversation in (0..8).map(log) {
        let sent = proxy.last_result(&conversation);
        assert!(sent.contains(FAILURE) && sent.contains("1 failed, 300 passed"), "{sent}");
        markers::assert_extractive(&conversation.turns[0].output, &sent);
    }
    assert_eq!(judge.take().len(), 8);
}

/// The match that the task names. The rules cut it, though their marker may give the name.
pub const NEEDLE: &str = "weigh(tare_offset, scale)";

pub fn needle() -> Conversation {
    let mut conversation = ran("rg -n weigh", &outputs::search(1).replace("crate_1_166,", "tare_offset,"));
    conversation.task = "Find out why tare_offset is wrong.".into();
    assert!(!by_rules(&conversation).contains(NEEDLE));
    conversation
}

#[test]
fn the_local_judge_keeps_a_block_that_names_the_tasks_identifier() {
    let sent = Proxy::start().last_result(&needle());
    assert!(sent.contains(NEEDLE), "{sent}");
}

#[test]
fn fetch_model_refuses_a_wrong_file() {
    let (hub, cache) = (Upstream::start(), tempfile::tempdir().unwrap());
    let setup = Setup::new().env("HF_ENDPOINT", hub.url()).env("XDG_CACHE_HOME", cache.path().display());
    let output = setup.command(&["fetch-model"]).output().unwrap();
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("not the expected file"));
    assert!(hub.take_one().path().ends_with("tokenizer.json"));
    assert_eq!(cache.path().read_dir().unwrap().count(), 0);
}
