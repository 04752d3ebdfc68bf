//! A catalog keeps every name, and the descriptions that fit the task.

use serde_json::{Value, json};

use crate::support::judge::{Fault, Judge, Protocol};
use crate::support::{Conversation, Format, Message, Proxy, Setup, eventually, markers};

const TASK: &str = "Calibrate the harbour crane.";
const CRANE: &str = "Calibrate a harbour crane and check its load sensor.";
const SOURDOUGH: &str = "Bake sourdough bread from a rye starter.";

type Skills = Vec<(String, String)>;

fn skills(others: usize) -> Skills {
    let other = |n| {
        let description = format!(
            "Compose sonnet number {n} in strict metre, with rhymes, imagery, one volta, plus notes on diction for readers new to verse."
        );
        (format!("poem-{n}x"), description)
    };
    let known = [("lifting", CRANE), ("oven-craft", SOURDOUGH)].map(|(name, text)| (name.to_owned(), text.to_owned()));
    (0..others).map(other).chain(known).collect()
}

fn entries(skills: &Skills, entry: impl Fn(&str, &str) -> String) -> String {
    skills.iter().map(|(name, description)| entry(name, description)).collect()
}

/// DeepSeek Harness's format.
fn reminder(skills: &Skills) -> String {
    let list = entries(skills, |name, text| format!("- `{name}`: {text}\n"));
    format!("<system-reminder>\n<available_skills>\n{list}</available_skills>\n</system-reminder>")
}

/// OpenCode's and pi's.
fn elements(skills: &Skills) -> String {
    let list = entries(skills, |name, text| {
        format!(
            "  <skill>\n    <name>{name}</name>\n    <description>{text}</description>\n    <location>/s/{name}/SKILL.md</location>\n  </skill>\n"
        )
    });
    format!("<available_skills>\n{list}</available_skills>")
}

fn user(parts: &[&str]) -> Value {
    json!({"role": "user", "content": parts.iter().map(|text| json!({"type": "text", "text": text})).collect::<Vec<_>>()})
}

fn say(role: &str, text: &str) -> Value {
    json!({"role": role, "content": text})
}

fn request(format: Format, system: &str, messages: &[Value]) -> Message {
    let mut conversation = Conversation::new(format);
    conversation.system = system.to_owned();
    let mut body = conversation.body();
    let items = body[if format == Format::Responses { "input" } else { "messages" }].as_array_mut().unwrap();
    items.pop();
    items.extend_from_slice(messages);
    Message::post(format.path(), body.to_string())
}

fn messages(messages: &[Value]) -> Message {
    request(Format::Messages, "You are a coding agent.", messages)
}

fn opening() -> Vec<Value> {
    vec![user(&[TASK, &reminder(&skills(60))])]
}

/// The messages, as the upstream received them.
fn sent(proxy: &Proxy, history: &[Value]) -> Vec<Value> {
    proxy.forward(&messages(history)).json()["messages"].as_array().unwrap().clone()
}

/// A judge that knows which skill is for which goal.
fn jev() -> Judge {
    let fits =
        |goal: &str, item: &str| ["crane", "sourdough"].iter().any(|word| goal.contains(word) && item.contains(word));
    Judge::start(move |goal, item, _| if fits(goal, item) { 0.97 } else { 0.001 })
}

fn with_jev() -> (Judge, Proxy) {
    let judge = jev();
    let proxy = judge.setup(Protocol::SystemOne).start();
    (judge, proxy)
}

#[track_caller]
fn assert_whole(proxy: &Proxy, request: &Message) {
    assert_eq!(proxy.forward(request).text(), request.text());
}

#[test]
fn every_catalog_format_keeps_all_names_and_the_fitting_description() {
    let all = skills(60);
    let claude = format!(
        "The following skills are available for use with the Skill tool:\n\n- bare\n{}\nThe date is unknown.",
        entries(&all, |name, text| format!("- {name}: {text}\n"))
    );
    let qwen = entries(&all, |name, text| {
        format!("<skill>\n<name>\n{name}\n</name>\n<description>\n{text}\n</description>\n</skill>\n")
    });
    let qwen = format!("<system-reminder>\n<available_skills>\n{qwen}</available_skills>\n</system-reminder>");
    let codex = entries(&all, |name, text| format!("- {name}: {text} (file: r1/{name}/SKILL.md)\n"));
    let codex = format!("<skills_instructions>\n### Available skills\n{codex}</skills_instructions>");
    let task = || say("user", TASK);
    let cases = [
        ("dsh", messages(&opening())),
        ("opencode", request(Format::Chat, &elements(&all).replace("one volta", "a <b>\nvolta"), &[task()])),
        ("pi", request(Format::Chat, &format!("<skills>\n{}\n</skills>", elements(&all)), &[task()])),
        ("claude code", messages(&[task(), say("system", &claude)])),
        ("older claude code", messages(&[user(&[&format!("<system-reminder>\n{claude}\n</system-reminder>"), TASK])])),
        ("qwen", request(Format::Chat, "Be brief.", &[user(&[&qwen, TASK])])),
        ("codex", request(Format::Responses, "Be brief.", &[say("developer", &codex), task()])),
    ];
    for (harness, request) in cases {
        let (judge, proxy) = with_jev();
        let received = proxy.forward(&request);
        let text = received.text();
        assert!(
            text.contains(CRANE) && !text.contains(SOURDOUGH) && !text.contains("sonnet number"),
            "{harness}: {text}"
        );
        assert!(all.iter().all(|(name, _)| text.contains(name)), "{harness} lost a name");
        for kept in ["SKILL.md", "The date is unknown.", "</system-reminder>", "</available_skills>", TASK] {
            assert_eq!(text.matches(kept).count(), request.text().matches(kept).count(), "{harness}: {kept}");
        }
        assert!(!judge.take().is_empty());
    }
}

#[test]
fn the_local_judge_filters_without_its_model() {
    let request = messages(&opening());
    let received = Proxy::start().forward(&request);
    assert!(received.body.len() < request.body.len() && received.text().contains(CRANE));
}

#[test]
fn small_bare_unknown_and_pasted_catalogs_stay() {
    let (_judge, proxy) = with_jev();
    let bare = entries(&skills(200), |name, _| format!("- {name}: (file: r1/{name}/SKILL.md)\n"));
    let unknown = entries(&skills(60), |name, text| format!("* {name} = {text}\n"));
    for system in
        [elements(&skills(3)), format!("### Available skills\n{bare}"), format!("<available_skills>\n{unknown}")]
    {
        assert_whole(&proxy, &request(Format::Chat, &system, &[say("user", TASK)]));
    }
    assert_whole(&proxy, &messages(&[say("user", &format!("Proofread this:\n{}", elements(&skills(60))))]));
}

#[test]
fn a_skill_that_the_person_names_is_described() {
    let (_judge, proxy) = with_jev();
    let received = proxy.forward(&messages(&[user(&["Use /oven-craft here.", &reminder(&skills(60))])]));
    assert!(received.text().contains(SOURDOUGH) && !received.text().contains(CRANE));
}

#[test]
fn a_skill_that_turns_relevant_is_announced_once_and_that_stays() {
    let ((_judge, mut proxy), mut history) = (with_jev(), opening());
    let mut last = sent(&proxy, &history);
    for turn in 2..=7 {
        let words = if turn == 5 || turn == 7 { "Now make sourdough." } else { "Go on." };
        history.extend([say("assistant", "Done."), say("user", words)]);
        let now = sent(&proxy, &history);
        assert!(now.starts_with(&last), "turn {turn} edited what was sent");
        let newest = now.last().unwrap()["content"].as_str().unwrap();
        assert!(
            if turn == 5 { newest.starts_with(words) && newest.contains(SOURDOUGH) } else { newest == words },
            "{turn}: {newest}"
        );
        proxy = proxy.restart();
        assert_eq!(sent(&proxy, &history), now);
        last = now;
    }
    let proxy = proxy.kill().env("TROMMEL_MODES__DISCLOSURE", "off").start();
    assert_eq!(sent(&proxy, &history), last);
}

#[test]
fn an_appended_catalog_is_a_new_decision() {
    let ((_judge, proxy), mut history) = (with_jev(), opening());
    let first = sent(&proxy, &history);
    history.extend([say("assistant", "Done."), user(&["Go on.", &reminder(&skills(61))])]);
    let second = sent(&proxy, &history);
    let newest = second[2].to_string();
    assert!(second.starts_with(&first) && newest.contains("poem-60x") && !newest.contains("sonnet number"), "{newest}");
}

#[test]
fn a_catalog_rewritten_in_place_is_a_new_decision() {
    let ((_judge, proxy), mut conversation) = (with_jev(), Conversation::new(Format::Chat));
    (conversation.system, conversation.task) = (elements(&skills(60)), TASK.into());
    proxy.forward(&conversation.request());
    proxy.forward(&conversation.shell("ls", "crane.rs").request());
    conversation.system = elements(&skills(61));
    let system = proxy.forward(&conversation.shell("pwd", "/quay").request()).json()["messages"][0].clone();
    assert!(system.to_string().contains("poem-60x") && !system.to_string().contains("sonnet number"));
    assert_eq!(proxy.restart().forward(&conversation.shell("id", "me").request()).json()["messages"][0], system);
}

#[test]
fn a_catalog_first_seen_in_old_history_stays_whole() {
    let ((_judge, proxy), mut conversation) = (with_jev(), Conversation::new(Format::Chat));
    (conversation.system, conversation.task) = (elements(&skills(60)), TASK.into());
    let mut history = opening();
    for step in 0..3 {
        assert_whole(&proxy, &conversation.shell("ls", &format!("crane_{step}.rs")).request());
        history.extend([say("assistant", "Done."), say("user", "Now make sourdough.")]);
        assert_whole(&proxy, &messages(&history));
    }
}

#[test]
fn a_large_shared_system_text_stays_whole() {
    let (_judge, proxy) = with_jev();
    let system = format!("{}\n{}", elements(&skills(20)), "Follow the house style at all times.\n".repeat(5000));
    assert_whole(&proxy, &request(Format::Messages, &system, &[say("user", TASK)]));
}

#[test]
fn hidden_descriptions_can_be_recalled() {
    let ((_judge, proxy), mut conversation) = (with_jev(), Conversation::new(Format::Messages));
    (conversation.system, conversation.task) = (elements(&skills(60)), TASK.into());
    let id = markers::id(proxy.forward(&conversation.request()).json()["system"].as_str().unwrap());
    let received = proxy.restart().forward(&conversation.recall(&id, "").request()).json();
    let recalled = received["messages"][2]["content"][0]["content"].as_str().unwrap();
    assert!(skills(60).iter().all(|(_, description)| recalled.contains(description)));
}

#[test]
fn observing_records_a_filter_and_changes_nothing() {
    let proxy = Setup::new().env("TROMMEL_MODES__DISCLOSURE", "observe").start();
    assert_whole(&proxy, &messages(&opening()));
    eventually("it is recorded", || proxy.metric("trommel_rewrites_total", &["skills.disclosure", "observe"]) == 1.0);
}

#[test]
fn a_failing_judge_hides_nothing_that_fits_and_its_recovery_changes_nothing() {
    let ((judge, proxy), mut history) = (with_jev(), opening());
    judge.script(Fault::Reply(Message::response(401).with_body("{}")));
    let first = sent(&proxy, &history);
    assert!(first[0].to_string().contains(CRANE));
    history.extend([say("assistant", "Done."), say("user", "Go on.")]);
    assert!(sent(&proxy.restart(), &history).starts_with(&first));
}

#[test]
fn an_announcement_outlasts_a_move_to_a_personal_token_and_reaches_no_other_person() {
    let (_judge, proxy) = with_jev();
    let [ada, bob] = ["ada", "bob"].map(|name| crate::team::add(&proxy, name));
    let go_on = |history: &mut Vec<Value>, words| history.extend([say("assistant", "Done."), say("user", words)]);
    let sent_by = |token: &str, history: &[Value]| {
        proxy.forward(&messages(history).with("x-trommel-token", token)).json()["messages"].as_array().unwrap().clone()
    };
    let mut history = opening();
    sent(&proxy, &history);
    go_on(&mut history, "Now make sourdough.");
    let before = sent(&proxy, &history);
    assert!(json!(before).to_string().contains(SOURDOUGH));
    go_on(&mut history, "Go on.");
    assert!(sent_by(&ada, &history).starts_with(&before));

    for (token, all, is_announced) in [(&ada, skills(60), true), (&bob, skills(61)[..62].to_vec(), false)] {
        let mut history = vec![user(&[TASK, &reminder(&all)])];
        sent_by(token, &history);
        go_on(&mut history, "Some sourdough, please.");
        assert_eq!(json!(sent_by(token, &history)).to_string().contains(SOURDOUGH), is_announced);
    }
}
