//! Old results become stubs, in batches, where that pays and the model allows it.

use serde_json::json;

use crate::support::judge::{Fault, Judge, Protocol};
use crate::support::{Conversation, Format, Message, Proxy, Setup, eventually, markers, outputs};

/// A cache so cheap that only a free rewrite pays.
const THRIFTY: &str = "[[model]]\nname = 'thrifty'\nmatches = 'thrifty'\ninput = 1.0\ncached = 0.001\noutput = 4.0\n\
                       lifetime_minutes = 60\nbinds_history = false\n";

fn file(seed: usize) -> String {
    outputs::source(seed, 0..250)
}

fn on(model: &'static str, format: Format) -> Conversation {
    let mut conversation = Conversation::new(format);
    conversation.model = model;
    conversation
}

fn small_steps(conversation: &mut Conversation, count: usize) {
    for _ in 0..count {
        let step = conversation.turns.len();
        conversation.shell(&format!("touch step_{step}"), &format!("done {step}"));
    }
}

/// Twelve reads of a file, each superseded by the next, and a few steps since.
fn pile_up(conversation: &mut Conversation, path: &str) {
    for _ in 0..12 {
        conversation.read(path, &file(conversation.turns.len()));
    }
    small_steps(conversation, 5);
}

fn stale(model: &'static str, format: Format) -> Conversation {
    let mut conversation = on(model, format);
    pile_up(&mut conversation, "src/dock.rs");
    conversation
}

/// A batch would spoil the cache of a long text that has to stay.
fn buried() -> Conversation {
    let mut conversation = stale("thrifty", Format::Chat);
    conversation.call("skill", json!({"name": "weighing"}), &outputs::source(99, 0..800));
    small_steps(&mut conversation, 1);
    conversation
}

fn with_models(setup: Setup, table: &str) -> Proxy {
    std::fs::create_dir_all(&setup.data_dir).unwrap();
    std::fs::write(setup.data_dir.join("models.toml"), table).unwrap();
    setup.start()
}

fn is_stub(result: &str) -> bool {
    result.starts_with("[old output of ")
}

#[track_caller]
fn assert_whole(proxy: &Proxy, conversation: &Conversation) {
    let request = conversation.request();
    assert!(proxy.forward(&request).body == request.body, "a request to {} was changed", conversation.model);
}

/// The results of a request in which the first is forgotten.
#[track_caller]
fn batch(proxy: &Proxy, conversation: &Conversation) -> Vec<String> {
    let results = proxy.results(conversation);
    assert!(is_stub(&results[0]), "nothing was forgotten: {:.200}", results[0]);
    results
}

#[test]
fn superseded_reads_become_stubs_that_recall_exactly() {
    for format in Format::ALL {
        let (proxy, mut conversation) = (Proxy::start(), stale("gpt-5.5", format));
        let results = batch(&proxy, &conversation);
        assert!(results[0].contains("src/dock.rs") && results[0].len() < file(0).len() / 5);
        let proxy = proxy.restart();
        assert!(proxy.last_result(conversation.recall(&markers::id(&results[0]), "")).contains(file(0).trim_end()));
        let part = proxy.last_result(conversation.recall(&markers::id(&results[1]), "11-20"));
        assert!(part.contains(outputs::source(1, 10..20).trim_end()) && !part.contains("total_1_20"));
    }
}

#[test]
fn a_short_run_has_no_batch() {
    let (proxy, mut conversation) = (Proxy::start(), on("deepseek-flash", Format::Chat));
    for step in 0..8 {
        assert_whole(&proxy, conversation.read(&format!("src/dock_{step}.rs"), &outputs::source(step, 0..40)));
    }
}

#[test]
fn between_rare_batches_each_request_extends_the_last() {
    let (proxy, mut conversation) = (Proxy::start(), on("gpt-5.5", Format::Responses));
    let (mut last, mut batches) = (Vec::new(), 0);
    for step in 0..40 {
        let results =
            proxy.results(conversation.shell(&format!("cat src/dock_{step}.rs"), &outputs::source(step, 0..40)));
        assert!(!is_stub(&results[step]), "a result was forgotten before the model answered it");
        assert!(
            last.iter().zip(&results).all(|(old, new): (&String, _)| old == new || (!is_stub(old) && is_stub(new)))
        );
        batches += usize::from(!results.starts_with(&last));
        last = results;
    }
    assert!(batches <= 10, "{batches} batches");
}

#[test]
fn a_batch_outlasts_a_retry_a_restart_and_being_switched_off() {
    let (proxy, mut conversation) = (Proxy::start(), stale("gpt-5.5", Format::Chat));
    let first = batch(&proxy, &conversation);
    assert!(proxy.results(&conversation) == first);
    let proxy = proxy.restart();
    assert!(proxy.results(&conversation) == first);
    let proxy = proxy.kill().env("TROMMEL_MODES__FORGETTING", "off").start();
    small_steps(&mut conversation, 1);
    assert!(proxy.results(&conversation).starts_with(&first));
}

#[test]
fn only_a_fork_after_a_batch_inherits_it() {
    let (proxy, mut trunk) = (Proxy::start(), on("gpt-5.5", Format::Messages));
    assert_whole(&proxy, trunk.read("src/dock.rs", &file(0)));
    let mut early = trunk.clone();
    pile_up(&mut trunk, "src/dock.rs");
    let forgotten = batch(&proxy, &trunk);
    let mut late = trunk.clone();
    proxy.results(trunk.shell("true", "trunk"));
    let proxy = proxy.restart();
    assert_whole(&proxy, &early);
    assert_whole(&proxy, early.shell("true", "early"));
    assert!(proxy.results(late.shell("true", "late")).starts_with(&forgotten));
}

#[test]
fn stubs_stay_when_the_harness_prunes_its_own_history() {
    let (proxy, mut conversation) = (Proxy::start(), stale("gpt-5.5", Format::Chat));
    let mut expected = batch(&proxy, &conversation);
    let proxy = proxy.kill().env("TROMMEL_MODES__FORGETTING", "off").start();
    conversation.turns[1].output = "[Old tool result content cleared]".into();
    expected[1] = conversation.turns[1].output.clone();
    small_steps(&mut conversation, 1);
    assert!(proxy.results(&conversation).starts_with(&expected), "after a result was cleared");
    conversation.turns.drain(..3);
    small_steps(&mut conversation, 1);
    assert!(proxy.results(&conversation).starts_with(&expected[3..]), "after turns were dropped");
}

#[test]
fn a_model_that_binds_history_forgets_nothing() {
    let proxy = Setup::new().env("TROMMEL_FORGETTING__OBJECTIVE", "context").start();
    for model in
        ["claude-sonnet-5-6", "anthropic/claude-sonnet-5.6", "us.anthropic.claude-sonnet-5-6-v1:0", "openai/gpt-6.2"]
    {
        let mut conversation = stale(model, Format::Chat);
        assert_whole(&proxy, conversation.shell("true", model));
    }
}

#[test]
fn signed_reasoning_binds_unless_the_table_says_otherwise() {
    for (model, is_signed, forgets) in [("novel", false, true), ("novel", true, false), ("gpt-5.5", true, true)] {
        let proxy = Setup::new().env("TROMMEL_FORGETTING__OBJECTIVE", "context").start();
        let mut body = stale(model, Format::Messages).body();
        if is_signed {
            let thinking = json!({"type": "thinking", "thinking": "Hm.", "signature": "c2lnbmVk"});
            body["messages"][1]["content"].as_array_mut().unwrap().insert(0, thinking);
        }
        let received = proxy.forward(&Message::post(Format::Messages.path(), body.to_string()));
        assert_eq!(received.json() != body, forgets, "{model}, signed: {is_signed}");
    }
}

#[test]
fn a_users_table_overrides_the_built_in_one() {
    let entry = |name: &str, binds: bool| {
        format!(
            "[[model]]\nname = '{name}'\nmatches = '{name}'\ninput = 5.0\ncached = 0.5\noutput = 30.0\nbinds_history = {binds}\n"
        )
    };
    let proxy = with_models(Setup::new(), &(entry("gpt-5.5", true) + &entry("claude-sonnet-5-6", false)));
    assert_whole(&proxy, &stale("gpt-5.5", Format::Chat));
    batch(&proxy, stale("claude-sonnet-5-6", Format::Chat).shell("true", "next"));
}

#[test]
fn a_batch_that_does_not_pay_waits_until_the_cache_lapses() {
    let (mut proxy, mut conversation) = (with_models(Setup::new(), THRIFTY), buried());
    assert_whole(&proxy, &conversation);
    for (idle_minutes, has_lapsed) in [(10, false), (600, true)] {
        let setup = proxy.kill();
        setup.database().execute("UPDATE journal SET decided_at = decided_at - ?1", [idle_minutes * 60_000]).unwrap();
        proxy = setup.start();
        small_steps(&mut conversation, 1);
        assert_eq!(is_stub(&proxy.results(&conversation)[0]), has_lapsed);
    }
}

#[test]
fn a_request_that_only_keeps_the_cache_warm_counts_against_idle_time() {
    let (proxy, mut conversation) = (with_models(Setup::new(), THRIFTY), buried());
    assert_whole(&proxy, &conversation);
    let setup = proxy.kill();
    setup.database().execute("UPDATE journal SET decided_at = decided_at - ?1", [600 * 60_000]).unwrap();
    let proxy = setup.start();
    assert_whole(&proxy, &conversation);
    small_steps(&mut conversation, 1);
    assert_whole(&proxy, &conversation);
}

#[test]
fn a_batch_beyond_the_lookback_is_priced_as_a_rewrite_of_everything() {
    let model = THRIFTY.replace("0.001", "0.1");
    // The reads are 12 to 19 turns back, and a turn has two or three blocks.
    for (lookback, forgets) in
        [("lookback = 20", true), ("lookback_blocks = 20", false), ("lookback_blocks = 60", true)]
    {
        let proxy = with_models(Setup::new(), &format!("{model}{lookback}"));
        for format in Format::ALL {
            let mut conversation = on("thrifty", format);
            conversation.task = "Weigh every crate on the pier. ".repeat(15_000);
            (0..8).for_each(|seed| _ = conversation.read("src/dock.rs", &file(seed)));
            small_steps(&mut conversation, 11);
            assert_eq!(is_stub(&proxy.results(&conversation)[0]), forgets, "{lookback}");
        }
    }
}

#[test]
fn only_repeated_reports_of_no_cached_tokens_make_a_batch_cheap() {
    let cached = |tokens: u64| json!({"usage": {"prompt_tokens": 60_000, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": tokens}}});
    let silent = json!({"usage": {"prompt_tokens": 60_000, "completion_tokens": 1}});
    for (reply, forgets) in [(cached(0), true), (cached(59_000), false), (silent, false), (json!({}), false)] {
        let (proxy, mut conversation) = (with_models(Setup::new(), THRIFTY), buried());
        let step = |_| {
            let response = Message::response(200).with("content-type", "application/json");
            proxy.upstream.reply(response.with_body(reply.to_string()));
            small_steps(&mut conversation, 1);
            is_stub(&proxy.results(&conversation)[0])
        };
        let forgotten: Vec<_> = (0..10).map(step).collect();
        assert_eq!((forgotten[1], forgotten[9]), (false, forgets), "{reply}");
    }
}

#[test]
fn the_context_objective_forgets_what_the_bill_would_keep() {
    batch(&with_models(Setup::new().env("TROMMEL_FORGETTING__OBJECTIVE", "context"), THRIFTY), &buried());
}

#[test]
fn observing_records_a_batch_and_changes_nothing() {
    let proxy = Setup::new().env("TROMMEL_MODES__FORGETTING", "observe").start();
    assert_whole(&proxy, &stale("gpt-5.5", Format::Chat));
    eventually("it is recorded", || proxy.metric("trommel_rewrites_total", &["context.forget", "observe"]) > 0.0);
}

#[test]
fn nothing_is_forgotten_without_a_way_to_recall() {
    let mut conversation = stale("gpt-5.5", Format::Chat);
    conversation.tools = vec!["read"];
    conversation.turns.truncate(12);
    assert_whole(&Proxy::start(), &conversation);
}

#[test]
fn skills_rules_plans_answers_and_exempt_tools_outlast_a_batch() {
    let setup = Setup::new();
    std::fs::create_dir_all(&setup.data_dir).unwrap();
    std::fs::write(setup.data_dir.join("trommel.toml"), "[admission]\nexempt_tools = ['ledger_notes']\n").unwrap();
    let (proxy, mut conversation) = (setup.start(), on("gpt-5.5", Format::Chat));
    let rules = "<system-reminder>\nAlways weigh in kilograms.\n</system-reminder>";
    let one_line = "<system-reminder>Never weigh twice.</system-reminder>";
    conversation.read("src/dock.rs", &format!("{}\n{rules}", file(50)));
    conversation.read("src/dock.rs", &format!("{}\n{one_line}", file(51)));
    for (seed, tool) in ["skill", "todowrite", "askuserquestion", "ledger_notes"].into_iter().enumerate() {
        conversation.call(tool, json!({}), &outputs::source(60 + seed, 0..60));
    }
    conversation.read("skills/weighing/SKILL.md", &outputs::source(70, 0..60));
    conversation.shell("cat AGENTS.md", &outputs::source(71, 0..60));
    pile_up(&mut conversation, "src/dock.rs");
    let results = batch(&proxy, &conversation);
    for (turn, result) in conversation.turns.iter().zip(&results).take(8).skip(2) {
        assert!(turn.output == *result, "{} {} was changed", turn.tool, turn.arguments);
    }
    assert!(results[0].contains(rules), "{}", results[0]);
    assert!(results[1].contains(one_line), "{}", results[1]);
}

#[test]
fn what_was_fetched_again_is_spared_by_the_next_batch_and_after_a_recall_there_is_none() {
    let (proxy, mut conversation) = (Proxy::start(), stale("gpt-5.5", Format::Chat));
    let first = batch(&proxy, &conversation);
    assert!(proxy.last_result(conversation.read("src/dock.rs", &file(1))) == file(1), "it refers to forgotten text");
    pile_up(&mut conversation, "src/pier.rs");
    let second = proxy.results(&conversation);
    assert!(is_stub(&second[first.len() + 1]), "there was no second batch");
    assert!(second[first.len()] == file(1));

    let third = proxy.results(conversation.recall(&markers::id(&first[0]), ""));
    pile_up(&mut conversation, "src/quay.rs");
    let last = proxy.results(&conversation);
    assert!(last.starts_with(&third) && !last[third.len()..].iter().any(|result| is_stub(result)));
}

#[test]
fn a_reference_never_outlives_its_target() {
    let (proxy, mut conversation) = (Proxy::start(), on("gpt-5.5", Format::Chat));
    proxy.results(conversation.read("src/pier.rs", &file(80)));
    pile_up(&mut conversation, "src/dock.rs");
    let results = proxy.results(conversation.read("src/pier.rs", &file(80)));
    assert!(results.iter().any(|result| is_stub(result)));
    assert!(results[0] == file(80) || results[results.len() - 1] == file(80), "the file is nowhere to be seen");
}

#[test]
fn an_unchanged_notice_gets_the_forgotten_text_back() {
    let (proxy, mut conversation) = (Proxy::start(), on("gpt-5.5", Format::Chat));
    conversation.read("src/pier.rs", &file(80));
    conversation.call("edit", json!({"file_path": "src/dock.rs"}), "ok");
    pile_up(&mut conversation, "src/dock.rs");
    small_steps(&mut conversation, 40);
    batch(&proxy, &conversation);
    let notice = "[File src/pier.rs unchanged since last read in this session]";
    let restored = proxy.last_result(conversation.read("src/pier.rs", notice));
    assert!(restored.starts_with(notice) && restored.contains(file(80).trim_end()), "{restored:.300}");
}

#[test]
fn a_read_that_an_unchanged_notice_points_at_stays() {
    let (proxy, mut conversation) = (Proxy::start(), on("gpt-5.5", Format::Chat));
    conversation.read("src/pier.rs", &file(80));
    conversation.read("src/pier.rs", "[File src/pier.rs unchanged since last read in this session]");
    pile_up(&mut conversation, "src/dock.rs");
    small_steps(&mut conversation, 40);
    let results = proxy.results(&conversation);
    assert!(results[0] == file(80) && results.iter().any(|result| is_stub(result)));
}

#[test]
fn a_providers_complaint_about_a_changed_history_is_counted() {
    let proxy = Proxy::start();
    let dropped = json!({"input_transformations": [{"reason": "prefix_mismatch"}], "usage": {"input_tokens": 1}});
    let refused = json!({"type": "error", "error": {"message": "The block is bound to a different conversation"}});
    for (count, status, body) in [(1.0, 200, dropped), (2.0, 400, refused)] {
        proxy
            .upstream
            .reply(Message::response(status).with("content-type", "application/json").with_body(body.to_string()));
        assert_eq!(proxy.call(&Conversation::new(Format::Messages).request()).json(), body);
        eventually("it is counted", || proxy.metric("trommel_faults_total", &["history_mismatch"]) == count);
    }
    eventually("it is logged", || proxy.log().contains("history_mismatch"));
}

#[test]
fn a_result_that_jev_finds_needed_stays() {
    let judge = Judge::wanting("total_3_0 ");
    let results = batch(&judge.setup(Protocol::SystemOne).start(), &stale("gpt-5.5", Format::Chat));
    assert!(results[3] == file(3) && is_stub(&results[4]));
    assert!(!judge.take().is_empty());
}

#[test]
fn the_rules_batch_stands_when_jev_fails() {
    let judge = Judge::wanting("total_");
    (0..20).for_each(|_| judge.script(Fault::Reply(Message::response(401).with_body("{}"))));
    batch(&judge.setup(Protocol::SystemOne).start(), &stale("gpt-5.5", Format::Chat));
}

#[test]
fn only_an_edit_that_worked_outdates_a_read() {
    let reason = |edit: &str| {
        let (proxy, mut conversation) =
            (Setup::new().env("TROMMEL_FORGETTING__OBJECTIVE", "context").start(), on("gpt-5.5", Format::Chat));
        conversation.read("src/dock.rs", &file(1)).call("edit", json!({"file_path": "src/dock.rs"}), edit);
        small_steps(&mut conversation, 30);
        batch(&proxy, &conversation);
        let id = proxy.admin("conversations")[0]["conversation"].as_str().unwrap().to_owned();
        proxy.admin(&format!("conversations/{id}"))["rewrites"][0]["reason"].clone()
    };
    assert_eq!(reason("The file src/dock.rs has been updated.\n12\treturn Err(error);"), "the file was edited since");
    for failed in [
        "<tool_use_error>String to replace not found in file.</tool_use_error>",
        "Could not find the exact text in src/dock.rs.",
        "apply_patch verification failed: no such lines",
        "No replacement was performed, old_str did not appear verbatim",
        "Found 3 occurrences of the text in src/dock.rs.",
        "Error: oldString has multiple matches",
    ] {
        assert_eq!(reason(failed), "not used lately", "{failed}");
    }
}
