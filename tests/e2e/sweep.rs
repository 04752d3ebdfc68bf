//! Forgetting at a person's message, when the cache is lost anyway.

use regex::Regex;
use serde_json::{Value, json};

use crate::support::browser::Browser;
use crate::support::home::printed;
use crate::support::judge::{Judge, Protocol};
use crate::support::store::{Store, on_both};
use crate::support::thinker::{IMAGE, Thinker, history, source};
use crate::support::{Format, Message, Proxy, Setup, clock, eventually};

on_both![every_replica_knows_when_the_cache_was_last_used_and_sends_the_same_sweep];

/// Longer than any of these caches lasts.
const LONG_BREAK: i64 = 2 * 3600;

fn start() -> Option<Proxy> {
    Some(clock::stopped(Setup::as_shipped())?.start())
}

/// The server has taken in the last reply before the clock moves.
fn pause(proxy: &Proxy, seconds: i64) {
    proxy.admin("status");
    clock::advance(proxy, seconds);
}

fn text(items: &[Value]) -> String {
    json!(items).to_string()
}

/// Whether a history goes without the first file of the work of that name.
#[track_caller]
fn is_swept(proxy: &Proxy, agent: &Thinker, name: &str) -> bool {
    !text(&agent.send(proxy)).contains(&format!("weigh(200, {name}0)"))
}

fn id_after(words: &str, sent: &str) -> String {
    let marker = Regex::new(&format!(r"{words}[^\]]*trommel:recall (\w{{12}})")).unwrap();
    marker.captures(sent).unwrap_or_else(|| panic!("no {words} in {sent:.3000}"))[1].to_owned()
}

fn recall(proxy: &Proxy, agent: &mut Thinker, id: &str) -> String {
    agent.call(
        proxy,
        "bash",
        json!({"command": format!("echo trommel:recall {id}")}),
        format!("trommel:recall {id}\n"),
    );
    agent.send(proxy).pop().unwrap().to_string()
}

#[test]
fn results_arguments_images_and_reasoning_go_and_all_but_reasoning_comes_back() {
    for (format, is_pretty) in Format::ALL.into_iter().flat_map(|format| [(format, false), (format, true)]) {
        let Some(proxy) = start() else { return };
        let mut agent = Thinker { is_pretty, ..Thinker::new(format, "Mend the scales.") };
        agent.call(&proxy, "skill", json!({"name": "weighing"}), source("skill"));
        agent.call(&proxy, "read", json!({"file_path": "AGENTS.md"}), source("rules"));
        agent.call(&proxy, "write", json!({"file_path": "src/new.rs", "content": source("new")}), "File created.");
        if format != Format::Chat {
            agent.call(&proxy, "read", json!({"file_path": "shot.png"}), json!([agent.image()]));
        }
        agent.work(&proxy, "old").say("Now the docks.");
        pause(&proxy, LONG_BREAK);
        let swept = agent.send(&proxy);
        let sent = text(&swept);
        for gone in ["weigh(200, old0)", "weigh(200, new)", "sssss", "Hm.", IMAGE] {
            assert!(!sent.contains(gone), "{format:?} has {gone}");
        }
        for kept in [
            "Mend the scales.",
            "That is done",
            "weigh(200, skill)",
            "weigh(200, rules)",
            "src/new.rs",
            "File created.",
            "weigh(200, old9)",
        ] {
            assert!(sent.contains(kept), "{format:?} lacks {kept}");
        }
        let by_model = swept.iter().filter(|item| item["role"] == "assistant" || item["type"] == "function_call");
        assert!(
            by_model.into_iter().all(|item| !item.to_string().contains("trommel")),
            "a marker is in the model's turn"
        );

        assert!(recall(&proxy, &mut agent, &id_after("old0.rs omitted", &sent)).contains("weigh(349, old0)"));
        assert!(recall(&proxy, &mut agent, &id_after("its full content", &sent)).contains("weigh(349, new)"));
        if format != Format::Chat {
            assert!(recall(&proxy, &mut agent, &id_after("image omitted", &sent)).contains(&agent.image().to_string()));
        }
        agent.call(&proxy, "read", json!({"file_path": "src/old1.rs"}), "File unchanged since last read.");
        let proxy = proxy.restart();
        let later = Thinker { is_pretty: !is_pretty, ..agent }.send(&proxy);
        assert_eq!(later[..swept.len()], swept);
        assert!(text(&later).contains("weigh(349, old1)") && text(&later).contains("sssss"));
    }
}

#[test]
fn the_cache_counts_as_lost_a_minute_after_its_granted_lifetime() {
    let granted = |short: u32, long: u32| {
        let lifetimes = json!({"ephemeral_5m_input_tokens": short, "ephemeral_1h_input_tokens": long});
        json!({"usage": {"input_tokens": 1, "cache_creation_input_tokens": short + long, "cache_creation": lifetimes}})
    };
    for (reply, seconds, expected) in [
        (granted(9, 0), 359, false),
        (granted(9, 0), 361, true),
        (granted(0, 9), 3659, false),
        (granted(0, 9), 3661, true),
    ] {
        let Some(proxy) = start() else { return };
        let mut agent = Thinker { reply, ..Thinker::new(Format::Messages, "Mend the scales.") };
        agent.work(&proxy, "old").say("Now the docks.");
        proxy.booked(11);
        pause(&proxy, seconds);
        assert_eq!(is_swept(&proxy, &agent, "old"), expected, "after {seconds} s");
    }
}

#[test]
fn a_changed_prefix_is_a_lost_cache_unless_it_has_changed_back() {
    type Change = fn(&mut Thinker);
    let changes: [(Change, bool); 5] = [
        (|agent| agent.model = "claude-opus-5-6", true),
        (|agent| agent.tools.push("grep"), true),
        (|agent| agent.system += " It is Tuesday.", true),
        (
            |agent| agent.items[0]["content"] = "<system-reminder>New rules.</system-reminder>Mend the scales.".into(),
            true,
        ),
        (|agent| agent.tools.reverse(), false),
    ];
    for (change, expected) in changes {
        let Some(proxy) = start() else { return };
        let mut agent = Thinker::new(Format::Messages, "Mend the scales.");
        agent.work(&proxy, "old");
        let mut changed = agent.clone();
        change(changed.say("Now the docks."));
        assert_eq!(is_swept(&proxy, &changed, "old"), expected);
        assert!(!is_swept(&proxy, agent.say("Now the quay."), "old"));
    }
}

#[test]
fn reasoning_that_a_changed_prefix_has_voided_is_no_saving() {
    let tokens_cut = |is_changed: bool| {
        let proxy = start()?;
        let mut agent = Thinker::new(Format::Messages, "Mend the scales.");
        agent.work(&proxy, "old").say("Now the docks.");
        if is_changed {
            agent.system += " It is Tuesday.";
        } else {
            pause(&proxy, LONG_BREAK);
        }
        assert!(is_swept(&proxy, &agent, "old"));
        let status = proxy.booked(12);
        status["decisions"].as_array()?.iter().find(|row| row["decision"] == "context.forget")?["tokens"].as_i64()
    };
    if start().is_some() {
        let [lapsed, changed] = [false, true].map(|is_changed| tokens_cut(is_changed).unwrap());
        assert!(changed > 10_000 && changed < lapsed - 100, "{changed} after a change, and {lapsed} after a lapse");
    }
}

#[test]
fn a_sweep_saves_nothing_where_the_agent_would_have_compacted_without_it() {
    for (input, saves) in [(10_000, true), (160_000, false), (250_000, true)] {
        let Some(proxy) = start() else { return };
        let mut agent = Thinker::new(Format::Messages, "Mend the scales.");
        agent.work(&proxy, "old").say("Now the docks.");
        pause(&proxy, LONG_BREAK);
        agent.reply = json!({"type": "message", "content": [], "usage": {"input_tokens": input, "output_tokens": 9}});
        assert!(is_swept(&proxy, &agent, "old"));
        let status = proxy.booked(12);
        let row = status["decisions"].as_array().unwrap().iter().find(|row| row["decision"] == "context.forget");
        assert_eq!(row.unwrap()["saved"].as_f64() > Some(0.0), saves, "at {input} tokens");
    }
}

#[test]
fn only_a_persons_message_to_the_main_agent_after_an_ended_turn_sweeps() {
    type Follow = fn(&mut Thinker, &Proxy);
    let cases: [Follow; 7] = [
        |agent, _| _ = agent.say("<task-notification>The build is done.</task-notification> Read it."),
        |agent, _| _ = agent.say("Stop hook feedback: the tests fail."),
        |agent, _| _ = agent.say("<system-reminder>Go on.</system-reminder>"),
        |agent, _| _ = agent.say("Your task is to create a detailed summary of the conversation."),
        |agent, _| agent.say("Suggest something.").headers.push(("x-claude-code-request-class", "auxiliary")),
        |agent, proxy| _ = agent.say("Read on.").read(proxy, "more"),
        |agent, proxy| {
            agent.say("Read on.").read(proxy, "more");
            agent.say("Stop, and do the docks.");
        },
    ];
    let Some(proxy) = start() else { return };
    for (number, follow) in cases.into_iter().enumerate() {
        let (name, mut agent) = (format!("case{number}x"), Thinker::new(Format::Messages, &format!("Task {number}.")));
        follow(agent.work(&proxy, &name), &proxy);
        pause(&proxy, LONG_BREAK);
        assert!(!is_swept(&proxy, &agent, &name), "case {number}");
    }
    let headers = vec![("x-claude-code-session-id", "one"), ("x-claude-code-agent-id", "helper")];
    let mut subagent = Thinker { headers, ..Thinker::new(Format::Messages, "Help.") };
    subagent.work(&proxy, "helper").say("Now the docks.");
    pause(&proxy, LONG_BREAK);
    assert!(!is_swept(&proxy, &subagent, "helper"));
}

#[test]
fn a_side_call_renews_the_cache_and_a_token_count_does_not() {
    for is_count in [false, true] {
        let Some(proxy) = start() else { return };
        let mut agent = Thinker::new(Format::Messages, "Mend the scales.");
        let beside = agent.work(&proxy, "old").clone().say("[SUGGESTION MODE: what next?]").request();
        pause(&proxy, 200);
        proxy.forward(&if is_count {
            Message::post("/v1/messages/count_tokens", beside.text().to_string())
        } else {
            beside
        });
        pause(&proxy, 200);
        assert_eq!(is_swept(&proxy, agent.say("Now the docks."), "old"), is_count);
    }
}

#[test]
fn a_history_of_unknown_age_counts_as_warm() {
    let (Some(elsewhere), Some(proxy)) = (start(), start()) else { return };
    let mut agent = Thinker::new(Format::Messages, "Mend the scales.");
    agent.work(&elsewhere, "old").say("Now the docks.");
    assert!(!is_swept(&proxy, &agent, "old"));
}

fn every_replica_knows_when_the_cache_was_last_used_and_sends_the_same_sweep(store: &Store) {
    let (Some(one), Some(other)) = (clock::stopped(store.as_shipped()), clock::stopped(store.as_shipped())) else {
        return;
    };
    let (one, other, mut agent) = (one.start(), other.start(), Thinker::new(Format::Messages, "Mend the scales."));
    let pause_both = |seconds| [&one, &other].map(|proxy| pause(proxy, seconds));
    agent.work(&one, "old");
    pause_both(300);
    agent.clone().say("A fork.").send(&other);
    pause_both(300);
    assert!(!is_swept(&one, agent.clone().say("Now the docks."), "old"));
    pause_both(400);
    assert!(is_swept(&other, agent.say("Now the quay."), "old"));
    assert_eq!(agent.send(&one), agent.send(&other));
}

#[test]
fn rewinds_edits_and_older_branches_keep_their_reasoning_valid() {
    for format in Format::ALL {
        let Some(proxy) = start() else { return };
        let mut trunk = Thinker::new(format, "Mend the scales.");
        let mut older = trunk.work(&proxy, "old").clone();
        older.say("Now the docks.").read(&proxy, "docks");
        older.end_turn(&proxy);
        pause(&proxy, LONG_BREAK);

        // Reasoning has been bound to this message as it went the first time.
        let mut newer = trunk.clone();
        assert!(is_swept(&proxy, newer.say("Now the quay."), "old"));
        let swept = newer.read(&proxy, "quay");
        let edited = trunk.clone().say("Now the pier.").send(&proxy);
        assert_eq!(edited[..edited.len() - 1], swept[..swept.len() - 1], "an edit reads the cache of the sweep");
        assert!(!is_swept(&proxy, trunk.clone().say("Now the docks."), "old"));
        assert!(!is_swept(&proxy, older.say("And on."), "old") && is_swept(&proxy, &newer, "old"));
    }
}

#[test]
fn counts_compactions_and_retries_get_the_same_sweep_and_a_refusal_withdraws_it() {
    let Some(proxy) = start() else { return };
    let [mut kept, mut refused] =
        ["kept", "refused"].map(|name| Thinker::new(Format::Messages, name).work(&proxy, name).say("Go on.").clone());
    pause(&proxy, LONG_BREAK);
    proxy.upstream.reply(Message::response(429).with_body("{}"));
    assert_eq!(proxy.call(&kept.request()).status(), 429);
    let swept = history(&proxy.upstream.take_one());
    assert!(kept.end_turn(&proxy) == swept && !text(&swept).contains("sssss"));
    let count = Message::post("/v1/messages/count_tokens", kept.request().text().to_string());
    assert!(history(&proxy.forward(&count)).starts_with(&swept));
    kept.say("Sum up.").headers.push(("x-claude-code-request-class", "compaction"));
    assert!(kept.send(&proxy).starts_with(&swept));

    proxy.upstream.reply(Message::response(400).with_body("{}"));
    assert_eq!(proxy.call(&refused.request()).status(), 200);
    let tries = proxy.upstream.take();
    assert!(tries.len() == 2 && history(&tries[0]) != refused.items && history(&tries[1]) == refused.items);
    let proxy = proxy.restart();
    refused.read(&proxy, "more");
    assert_eq!(refused.send(&proxy), refused.items);
}

#[test]
fn reasoning_that_is_dropped_unexpectedly_holds_further_sweeps_back() {
    let Some(proxy) = start() else { return };
    let [mut first, second] =
        ["first", "second"].map(|name| Thinker::new(Format::Responses, name).work(&proxy, name).say("Go on.").clone());
    pause(&proxy, LONG_BREAK);
    first.reply = json!({"usage": {}, "input_transformations": [{"action": "removed", "reason": "prefix_mismatch"}]});
    assert!(is_swept(&proxy, &first, "first"));
    eventually("forgetting is held back", || proxy.admin("status")["held_back"][0]["decision"] == "context.forget");
    assert!(!is_swept(&proxy, &second, "second"));
}

#[test]
fn deepseek_keeps_its_reasoning_and_a_setting_keeps_binding_models_out() {
    let Some(setup) = clock::stopped(Setup::as_shipped()) else { return };
    let proxy = setup.env("TROMMEL_FORGETTING__BINDING_MODELS", false).start();
    for (model, expected) in [("deepseek-v4-pro", true), ("claude-sonnet-5-6", false)] {
        let (name, mut agent) = (&model[..6], Thinker { model, ..Thinker::new(Format::Messages, model) });
        agent.work(&proxy, name).work(&proxy, &format!("more_{name}")).say("Go on.").system += " It is Tuesday.";
        let sent = text(&agent.send(&proxy));
        assert_eq!((sent.contains("omitted"), sent.matches("signature").count()), (expected, 22));
    }
}

#[test]
fn reading_a_forgotten_file_again_is_charged_and_makes_the_next_sweep_warier() {
    let Some(proxy) = start() else { return };
    let mut agent = Thinker::new(Format::Messages, "Mend the scales.");
    agent.work(&proxy, "old").say("Now the docks.");
    pause(&proxy, LONG_BREAK);
    (0..7).for_each(|number| _ = agent.read(&proxy, &format!("old{number}")));
    agent.read(&proxy, "fresh");
    agent.end_turn(&proxy);
    let status = proxy.booked(20);
    let swept = &status["recalls"]["claude-sonnet-5-6"]["swept"];
    assert_eq!((&swept["cuts"], &swept["recalls"]), (&json!(1), &json!(7)));
    let recall = status["decisions"].as_array().unwrap().iter().find(|row| row["decision"] == "recall").unwrap();
    assert!(recall["saved"].as_f64().unwrap() < -0.02, "{recall}");
}

#[test]
fn random_work_on_a_binding_model_never_breaks_a_signature() {
    let Some(mut proxy) = start() else { return };
    let (mut random, mut sweeps) = (fastrand::Rng::with_seed(7), 0);
    for format in Format::ALL {
        let mut branches =
            vec![Thinker::new(format, &format!("{format:?}")).work(&proxy, &format!("{format:?}")).clone()];
        for step in 0..12 {
            let mut agent = branches[random.usize(..branches.len())].clone();
            pause(&proxy, [10, LONG_BREAK][random.usize(..2)]);
            proxy = if random.u8(..6) == 0 { proxy.restart() } else { proxy };
            agent.is_pretty = random.bool();
            agent.say(["Go on.", "Try again."][random.usize(..2)]);
            (0..random.usize(..5))
                .for_each(|file| _ = agent.read(&proxy, &format!("file{}", random.usize(..step + file + 1))));
            sweeps += usize::from(text(&agent.end_turn(&proxy)).contains("omitted"));
            branches.push(agent);
        }
    }
    assert!(sweeps > 6, "{sweeps}");
}

#[test]
fn a_file_that_the_message_names_stays() {
    let Some(proxy) = start() else { return };
    let mut agent = Thinker::new(Format::Messages, "Mend the scales.");
    agent.work(&proxy, "old").work(&proxy, "more").say("Rename the weights in old3.rs, old2.rs and old1.rs.");
    pause(&proxy, LONG_BREAK);
    let sent = text(&agent.send(&proxy));
    assert_eq!(
        [0, 1, 2, 3].map(|file| sent.contains(&format!("weigh(200, old{file})"))),
        [false, false, false, true],
        "one fits"
    );
}

#[test]
fn a_history_of_twice_the_window_is_named_by_detach_and_can_be_compacted() {
    const WINDOW_BYTES: usize = 260_000;
    let Some(proxy) = start() else { return };
    let headers = vec![("x-claude-code-session-id", "long-one"), ("user-agent", "claude-cli/2.1.0")];
    let mut agent = Thinker { headers, ..Thinker::new(Format::Messages, "Mend the scales.") };
    for name in ["a", "b", "c", "d"] {
        agent.work(&proxy, name).say("Go on.");
        pause(&proxy, LONG_BREAK);
    }
    agent.end_turn(&proxy);
    proxy.booked(45);
    let setup = proxy.kill();
    let said = printed(&setup, &["detach"]);
    assert!(said.contains("Claude Code, long-one: about") && said.contains("/compact"), "{said}");
    assert!(!printed(&setup, &["detach", "codex"]).contains("long-one"));

    agent.say("Sum up.").headers.push(("x-claude-code-request-class", "compaction"));
    let sent = agent.send(&setup.start());
    assert!(text(&agent.items).len() > 2 * WINDOW_BYTES && text(&sent).len() < WINDOW_BYTES);
}

#[test]
fn a_remote_judge_says_which_old_results_the_message_needs() {
    let judge = Judge::wanting("old4");
    let Some(setup) = clock::stopped(judge.setup(Protocol::SystemOne)) else { return };
    let (proxy, mut agent) =
        (setup.env("TROMMEL_JUDGE__DEADLINE_MS", 30_000).start(), Thinker::new(Format::Messages, "Mend the scales."));
    agent.work(&proxy, "old").work(&proxy, "more").say("Now the fifth crate.");
    pause(&proxy, LONG_BREAK);
    let sent = text(&agent.send(&proxy));
    assert_eq!([3, 4].map(|file| sent.contains(&format!("weigh(200, old{file})"))), [false, true]);
    assert!(judge.take().iter().any(|question| question.text().contains("Now the fifth crate.")));
}

#[test]
fn a_sweep_holds_when_the_agent_changes_something_older_or_is_interrupted() {
    let Some(proxy) = start() else { return };
    let mut agent = Thinker::new(Format::Messages, "Mend the scales.");
    let mut interrupted = agent.work(&proxy, "old").say("Now the docks.").clone();
    pause(&proxy, LONG_BREAK);
    let swept = agent.end_turn(&proxy);
    assert!(interrupted.say("[Request interrupted by user]").say("And the piers.").send(&proxy).starts_with(&swept));

    agent.say("Thanks.");
    type Change = fn(&mut Vec<Value>);
    let changes: [Change; 3] = [
        |items| _ = items.drain(1..3),
        |items| items[20]["content"][0]["content"] = "[cleared]".into(),
        |items| items[0]["content"] = "Mend the old scales.".into(),
    ];
    for change in changes {
        let mut changed = agent.clone();
        change(&mut changed.items);
        let sent = text(&history(&proxy.forward(&changed.request())));
        assert_eq!((sent.contains("weigh(200, old3)"), sent.matches("signature").count()), (false, 1));
    }
}

#[test]
fn another_spelling_of_the_same_request_is_no_lost_cache_and_no_number_is_rounded() {
    let Some(proxy) = start() else { return };
    let mut agent = Thinker::new(Format::Chat, "Mend the scalés.");
    agent.call(
        &proxy,
        "write",
        json!({"file_path": "a.rs", "content": source("exact"), "seed": 1.2345678901234567e22}),
        "Done.",
    );
    agent.work(&proxy, "old").say("Now the docks.").is_pretty = true;
    let spelt =
        agent.request().text().replace('é', r"\u00e9").replace("claude-sonnet-5-6", "claude-sonnet-5-6-20261221");
    assert!(proxy.forward(&Message::post(Format::Chat.path(), spelt)).text().contains("weigh(200, old0)"));
    pause(&proxy, LONG_BREAK);
    let sent = text(&agent.say("And the piers.").send(&proxy));
    assert!(!sent.contains("weigh(200, old0)") && sent.contains("weigh(200, exact)"));
}

#[test]
fn a_conversations_page_shows_what_a_sweep_took() {
    let (Some(browser), Some(proxy)) = (Browser::start(), start()) else { return };
    let mut agent = Thinker::new(Format::Messages, "Mend the scales.");
    agent.work(&proxy, "old").say("Now the docks.");
    pause(&proxy, LONG_BREAK);
    assert!(is_swept(&proxy, &agent, "old"));
    browser.visit(&proxy, &format!("conversations/{}", crate::admin::only_conversation(&proxy)));
    browser.sees("of earlier reasoning went, and cannot be recalled");
    browser.sees(&format!("A sweep took {} old results", browser.texts(".sweep ~ details").len()));
    assert!(!browser.texts("summary code").contains(&"the history".to_owned()));
}
