//! Whether the reported saving is the true one.

use serde_json::{Value, json};

use crate::support::{Conversation, Format, PrefixCache, Proxy, eventually, markers, outputs};

/// How an agent gets a text back, given its id and its original.
type Recall = for<'a> fn(&'a mut Conversation, &str, &str) -> &'a mut Conversation;

/// Runs one agent with and without trommel, checks the reported saving against the two bills, and returns the totals.
fn check(model: &'static str, prices: [f64; 3], steps: usize, recall: Option<Recall>) -> Value {
    let proxy = Proxy::start();
    let [mut direct, mut proxied] = [(); 2].map(|()| PrefixCache::new(prices));
    let mut plain = Conversation::new(Format::Chat);
    plain.model = model;
    let (mut through, mut requests) = (plain.clone(), 0);
    let mut send = |conversation: &Conversation| {
        let received = proxied.serve(&proxy, &conversation.request());
        requests += 1;
        conversation.results_in(&received).pop().unwrap()
    };
    for step in 0..steps {
        for conversation in [&mut plain, &mut through] {
            match step % 2 {
                0 => conversation.shell(&format!("./ship {step}"), &outputs::bulk(step)),
                _ => conversation.read(&format!("src/part{step}.rs"), &outputs::source(step, 0..200)),
            };
        }
        direct.answer(&plain.body());
        let sent = send(&through);
        if let Some(recall) = recall.filter(|_| step == 0) {
            send(recall(&mut through, &markers::id(&sent), &outputs::bulk(step)));
        }
    }
    let totals = || proxy.admin("status")["totals"].take();
    eventually("every request is booked", || totals()["requests"] == requests);
    let (reported, truth) = (totals()["saved"].as_f64().unwrap(), direct.bill - proxied.bill);
    eprintln!("{model}: reported {reported:.5}, true {truth:.5}");
    // A recall all but cancels its cut, so the margin has a floor.
    let margin = f64::max(0.05 * truth.abs(), 0.002 * direct.bill);
    assert!((reported - truth).abs() < margin, "reported {reported}, true {truth}");
    totals()
}

#[test]
fn the_saving_is_the_difference_between_two_bills() {
    assert!(check("deepseek-flash", [0.3, 0.006, 1.2], 12, None)["saved"].as_f64().unwrap() > 0.0);
}

#[test]
fn cache_rewrites_are_subtracted() {
    assert!(check("gpt-5.5", [5.0, 0.5, 30.0], 40, None)["batches"].as_u64().unwrap() > 0);
}

#[test]
fn a_run_that_recalls_its_only_cut_is_reported_as_a_loss() {
    let ways: [Recall; 2] = [
        |chat, id, _| chat.recall(id, ""),
        |chat, id, original| chat.call("mcp__trommel__recall", json!({"id": id}), original),
    ];
    for way in ways {
        assert!(check("deepseek-flash", [0.3, 0.006, 1.2], 12, Some(way))["saved"].as_f64().unwrap() < 0.0);
    }
}

#[test]
fn a_cut_saves_a_miss_when_only_a_shared_prefix_was_still_cached() {
    let proxy = Proxy::start();
    let mut chat = Conversation::new(Format::Chat);
    (chat.model, chat.system) = ("deepseek-flash", "Work with care. ".repeat(10_000));
    let opening = chat.body();
    // The source makes the history long enough for its loss to show.
    let source = chat.read("src/part.rs", &outputs::source(0, 0..900)).clone();
    let cut = chat.shell("./ship", &outputs::bulk(0)).clone();
    chat.shell("true", "");
    let (mut truth, totals) = (0.0, || proxy.admin("status")["totals"].take());
    for (sent, requests) in [source, cut, chat].iter().zip(1..) {
        let [mut direct, mut proxied] = [(); 2].map(|()| PrefixCache::new([0.3, 0.006, 1.2]));
        [&mut direct, &mut proxied].into_iter().for_each(|cache| _ = cache.answer(&opening));
        direct.answer(&sent.body());
        proxied.serve(&proxy, &sent.request());
        truth += direct.bill - proxied.bill;
        eventually("the request is booked", || totals()["requests"] == requests);
    }
    let reported = totals()["saved"].as_f64().unwrap();
    assert!((reported / truth - 1.0).abs() < 0.05, "reported {reported}, true {truth}");
}

#[test]
fn a_cut_in_a_repeated_request_saves_only_a_read() {
    let (proxy, mut chat) = (Proxy::start(), Conversation::new(Format::Chat));
    chat.model = "deepseek-flash";
    let [mut direct, mut proxied] = [(); 2].map(|()| PrefixCache::new([0.3, 0.006, 1.2]));
    chat.shell("./ship", &outputs::bulk(0));
    for _ in 0..3 {
        direct.answer(&chat.body());
        proxied.serve(&proxy, &chat.request());
    }
    let totals = || proxy.admin("status")["totals"].take();
    eventually("the requests are booked", || totals()["requests"] == 3);
    let (reported, truth) = (totals()["saved"].as_f64().unwrap(), direct.bill - proxied.bill);
    assert!((reported / truth - 1.0).abs() < 0.05, "reported {reported}, true {truth}");
}
