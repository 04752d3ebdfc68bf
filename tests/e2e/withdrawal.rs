//! A provider's refusal of trommel's edits never reaches the agent.

use serde_json::{Value, json};

use crate::support::home::{printed, said};
use crate::support::outputs::{bulk, lines, source, test_log};
use crate::support::store::{Store, on_both};
use crate::support::{Conversation, Format, Message, Proxy, Setup, eventually, gzip, markers};

on_both![
    an_edit_stays_pending_across_a_429_a_crash_and_replicas,
    an_edit_that_one_replica_got_accepted_stays_at_the_other,
];

fn error(status: u16, message: &str) -> Message {
    let body = json!({"type": "error", "error": {"type": "invalid_request_error", "message": message}});
    Message::response(status).with("content-type", "application/json").with_body(body.to_string())
}

/// The status that the agent gets when the upstream answers with `replies`, and what the upstream received.
#[track_caller]
fn answered(proxy: &Proxy, request: &Message, replies: &[Message]) -> (u16, Vec<Message>) {
    replies.iter().for_each(|reply| proxy.upstream.reply(reply.clone()));
    (proxy.call(request).status(), proxy.upstream.take())
}

/// Has the upstream refuse a request once. Returns both tries, which differ.
#[track_caller]
fn refused_once(proxy: &Proxy, request: &Message) -> [Message; 2] {
    let (status, received) = answered(proxy, request, &[error(400, "no")]);
    assert_eq!((status, received.len()), (200, 2));
    assert!(received[0].body != received[1].body);
    received.try_into().unwrap()
}

fn passing(seed: usize) -> String {
    test_log(seed, "", "=== 300 passed in 2.1s ===\n")
}

fn held_back(proxy: &Proxy) -> Vec<Value> {
    proxy.admin("status")["held_back"].as_array().unwrap().iter().map(|held| held["decision"].clone()).collect()
}

#[test]
fn a_refused_edit_is_withdrawn_for_good_and_accepted_ones_stay() {
    for format in Format::ALL {
        let (proxy, mut chat) = (Proxy::start(), Conversation::new(format));
        let accepted = proxy.last_result(chat.shell("./ship", &bulk(1)));
        let request = chat.shell("pytest", &passing(1)).request();
        let [first, second] = refused_once(&proxy, &request).map(|sent| chat.results_in(&sent));
        markers::id(&first[1]);
        assert_eq!(second, [accepted, passing(1)]);

        let proxy = proxy.restart();
        assert_eq!(proxy.results(&chat), second);
        // Only that kind is held back, and the model still gets back what was cut.
        assert_eq!(proxy.last_result(chat.shell("pytest -x", &passing(2))), passing(2));
        markers::id(&proxy.last_result(chat.shell("./ship 2", &bulk(2))));
        assert!(proxy.last_result(chat.recall(&markers::id(&second[0]), "")).ends_with(&bulk(1)));
    }
}

#[test]
fn it_is_held_back_for_one_route_and_model_for_a_day_and_that_is_said() {
    let proxy = Proxy::start();
    let log = |format, model, seed| {
        Conversation { model, ..Conversation::new(format) }.shell("pytest", &passing(seed)).clone()
    };
    refused_once(&proxy, &log(Format::Messages, "claude-sonnet-5-6", 1).request());
    let status = proxy.booked(1);
    assert_eq!((&status["totals"]["failures"], &status["decisions"][1]["applied"]), (&json!(0), &json!(0)));
    assert_eq!(status["explanation"]["reason"], "held_back");
    let words = "127.0.0.1 refused an edit by tool.admission.test-log for claude-sonnet-5-6";
    assert!(printed(&proxy, &["status"]).contains(words));
    assert!(said(proxy.command(&["doctor"]).output().unwrap(), 0).contains(words));
    // The doctor has called the upstream.
    proxy.upstream.take();
    assert_eq!(proxy.metric("trommel_withdrawals_total", &["test-log"]), 1.0);
    let left =
        proxy.metric("trommel_held_back_until_seconds", &[]) - trommel_core::time::Timestamp::now().0 as f64 / 1e3;
    assert!((23.9..=24.0).contains(&(left / 3600.0)), "{left}");

    assert_eq!(proxy.last_result(&log(Format::Messages, "claude-sonnet-5-6", 2)), passing(2));
    markers::id(&proxy.last_result(&log(Format::Messages, "claude-opus-5-6", 3)));
    markers::id(&proxy.last_result(&log(Format::Chat, "claude-sonnet-5-6", 4)));

    let setup = proxy.kill();
    setup.database().execute_batch("UPDATE held_back SET ends_at = ends_at - 86400000").unwrap();
    let proxy = setup.start();
    markers::id(&proxy.last_result(&log(Format::Messages, "claude-sonnet-5-6", 5)));
    assert!(held_back(&proxy).is_empty());
}

#[test]
fn an_agents_own_bad_request_gets_the_providers_error_and_changes_nothing() {
    let (proxy, mut chat) = (Proxy::start(), Conversation::new(Format::Messages));
    let request = chat.shell("./ship", &bulk(1)).request();
    [error(400, "first"), error(400, "max_tokens is missing")].into_iter().for_each(|it| proxy.upstream.reply(it));
    let answer = proxy.call(&request);
    assert_eq!((answer.status(), answer.text()), (400, error(400, "max_tokens is missing").text()));
    let received = proxy.upstream.take();
    assert_eq!((received.len(), &received[1].body), (2, &request.body));
    assert!(held_back(&proxy).is_empty());
    assert_eq!(proxy.forward(&request).body, received[0].body);

    // With nothing pending, and for any other error, there is no second try.
    assert_eq!(answered(&proxy, &request, &[error(400, "no")]).1.len(), 1);
    for status in [401, 429, 500] {
        let request = chat.shell(&format!("./ship {status}"), &bulk(status.into())).request();
        let (got, received) = answered(&proxy, &request, &[error(status, "no")]);
        assert_eq!((got, received.len()), (status, 1));
    }
}

fn an_edit_stays_pending_across_a_429_a_crash_and_replicas(store: &Store) {
    let ([one, other], mut chat) = (store.pair(), Conversation::new(Format::Messages));
    let request = chat.shell("./ship", &bulk(1)).request();
    assert_eq!(answered(&one, &request, &[error(429, "later")]).0, 429);
    assert_eq!(answered(&other, &request, &[error(400, "no"), error(529, "later")]).0, 529);
    let unanswered = other.upstream.hand_over();
    let _open = (other.open(&request), unanswered());
    other.upstream.take_one();

    // The agent has noted the failure as a turn of the model's, so the result looks answered.
    let (other, mut third) = (other.restart(), store.setup());
    third.upstream_url.clone_from(&other.upstream_url);
    let third = third.start();
    let is_whole = |output: String| {
        let mut chat = Conversation::new(Format::Messages);
        third.call(&chat.shell("./ship", &output).request());
        chat.results_in(&other.upstream.take_one()) == [output]
    };
    assert!(!is_whole(bulk(2)));
    assert_eq!(refused_once(&other, &chat.shell("true", "").request())[1].body, chat.request().body);
    assert_eq!(one.results(&chat), [bulk(1), String::new()]);
    assert_eq!(held_back(&one), ["tool.admission"]);
    let mut seeds = 3..;
    eventually("a replica with the same upstream holds back too", || is_whole(bulk(seeds.next().unwrap())));
}

fn an_edit_that_one_replica_got_accepted_stays_at_the_other(store: &Store) {
    let ([one, other], mut chat) = (store.pair(), Conversation::new(Format::Responses));
    assert_eq!(answered(&one, &chat.shell("./ship", &bulk(1)).request(), &[error(429, "later")]).0, 429);
    let accepted = other.last_result(&chat);
    markers::id(&accepted);
    let [_, second] = refused_once(&one, &chat.shell("./ship 2", &bulk(2)).request());
    assert_eq!(chat.results_in(&second), [accepted, bulk(2)]);
}

#[test]
fn a_refusal_may_come_with_another_status_or_after_a_200() {
    let within = |kind, body: &str| Message::response(200).with("content-type", kind).with_body(body);
    let proxy = Proxy::start();
    for (model, refusal) in [
        ("a", error(422, "no")),
        ("b", error(413, "no")),
        ("c", within("application/json", r#"{"error":{"code":400,"message":"no"}}"#)),
        ("d", within("text/event-stream", ": wait\n\ndata: {\"error\":{\"type\":\"invalid_request_error\"}}\n\n")),
    ] {
        let mut chat = Conversation { model, ..Conversation::new(Format::Chat) };
        let plain = chat.shell("./ship", &bulk(model.as_bytes()[0].into())).request();
        let packed = plain.clone().with("content-encoding", "gzip").with_body(gzip(&plain.body));
        proxy.upstream.reply(refusal);
        assert_eq!(proxy.call(&packed).text(), "{}", "{model}");
        let second = proxy.upstream.take().remove(1);
        assert_eq!((&second.body, second.header("content-encoding")), (&packed.body, Some("gzip")));
    }
    // Any other error in a stream is passed on, and confirms nothing.
    let request = Conversation::new(Format::Messages).shell("./ship", &bulk(1)).request();
    let overloaded = within("text/event-stream", "data: {\"error\":{\"type\":\"overloaded_error\"}}\n\n");
    proxy.upstream.reply(overloaded.clone());
    assert_eq!(proxy.call(&request).body, overloaded.body);
    proxy.upstream.take_one();
    refused_once(&proxy, &request);
}

#[test]
fn what_the_store_did_not_take_is_remembered_and_stored_later() {
    for is_refused in [true, false] {
        let (proxy, mut chat) = (Proxy::start(), Conversation::new(Format::Messages));
        let waiting = proxy.upstream.hand_over();
        let (mut client, mut upstream) = (proxy.open(&chat.shell("./ship", &bulk(1)).request()), waiting());
        let lock = proxy.database();
        lock.execute_batch("BEGIN IMMEDIATE").unwrap();
        upstream.send(&if is_refused { error(400, "no") } else { Message::response(200).with_body("{}") });
        drop(upstream);
        assert_eq!(client.read().unwrap().status(), 200);
        drop(lock);
        let taken = chat.results_in(&proxy.upstream.take().pop().unwrap());
        assert_eq!(taken == [bulk(1)], is_refused);
        assert_eq!(answered(&proxy, &chat.request(), &[error(400, "no")]).1.len(), 1);
        let proxy = proxy.restart();
        let (_, received) = answered(&proxy, &chat.request(), &[error(400, "no")]);
        assert_eq!(Vec::from_iter(received.iter().map(|sent| chat.results_in(sent))), [taken]);
    }
}

#[test]
fn a_refused_batch_leaves_the_forms_that_were_there() {
    let proxy = Setup::new().env("TROMMEL_FORGETTING__OBJECTIVE", "context").start();
    let mut chat = Conversation { model: "gpt-5.5", ..Conversation::new(Format::Responses) };
    let cut = proxy.last_result(chat.shell("./ship", &bulk(1)));
    (0..12).for_each(|seed| _ = chat.read("src/pier.rs", &source(seed, 0..250)));
    (0..5).for_each(|step| _ = chat.shell(&format!("touch step_{step}"), "done"));
    let [first, second] = refused_once(&proxy, &chat.request()).map(|sent| chat.results_in(&sent));
    assert!(first[0].len() < cut.len() && first[1].len() < second[1].len());
    assert_eq!(second[..2], [cut, source(0, 0..250)]);
    assert_eq!(held_back(&proxy), ["context.forget"]);
    assert_eq!(proxy.restart().results(&chat), second);
}

#[test]
fn definitions_catalogs_and_markers_are_withdrawn_too() {
    let setup = Setup::new().env("TROMMEL_MODES__TOOLS", "active").env("TROMMEL_TOOLS__SHORTEN", "Plan");
    let proxy = setup.env("TROMMEL_MODES__CACHE_REPAIR", "active").start();
    let poem = "in strict metre, with rhymes, imagery, one volta, plus notes on diction for readers new to verse";
    let skills = lines(0..60, |n| format!("- `poem-{n}x`: Compose sonnet number {n} {poem}."));
    let system = format!("<available_skills>\n{skills}- `mending`: Mend a build.\n</available_skills>");
    let mut chat = Conversation { system, tools: vec!["bash", "Plan"], ..Conversation::new(Format::Messages) };
    let request = |chat: &Conversation| chat.format.post(&chat.described());
    assert_eq!(refused_once(&proxy, &request(&chat))[1].body, request(&chat).body);
    assert_eq!(held_back(&proxy), ["cache.repair", "skills.disclosure", "tools.disclosure"]);
    let next = request(chat.call("Plan", json!({}), "Planned."));
    assert_eq!(proxy.restart().forward(&next).body, next.body);
}

#[test]
fn a_marker_that_has_worked_is_not_blamed_for_another_edit() {
    let proxy = Setup::new().env("TROMMEL_MODES__CACHE_REPAIR", "active").start();
    let mut chat = Conversation::new(Format::Messages);
    proxy.forward(&chat.request());
    let [_, second] = refused_once(&proxy, &chat.shell("./ship", &bulk(1)).request());
    assert!(second.text().contains("cache_control") && !second.text().contains("trommel:recall"));
    assert_eq!(held_back(&proxy), ["tool.admission"]);
}

#[test]
fn a_refused_recall_is_answered_the_next_time() {
    let (proxy, mut chat) = (Proxy::start(), Conversation::new(Format::Chat));
    let id = markers::id(&proxy.last_result(chat.shell("./ship", &bulk(1))));
    refused_once(&proxy, &chat.recall(&id, "").request());
    assert!(held_back(&proxy).is_empty());
    assert!(proxy.last_result(chat.recall(&id, "")).ends_with(&bulk(1)));
}

#[test]
fn a_count_of_tokens_gets_its_answer_and_settles_nothing() {
    let (proxy, mut chat) = (Proxy::start(), Conversation::new(Format::Messages));
    let request = chat.shell("./ship", &bulk(1)).request();
    answered(&proxy, &request, &[error(429, "later")]);
    let count = Message::post("/v1/messages/count_tokens", request.body.clone());
    refused_once(&proxy, &count);
    assert!(held_back(&proxy).is_empty());
    assert!(proxy.forward(&count).body != count.body);
    refused_once(&proxy, &request);
}
