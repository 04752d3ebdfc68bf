//! The promises, over random histories with crashes, forks and pruning.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::support::{Conversation, Format, Proxy, markers, outputs};

#[derive(Clone, Debug)]
enum Event {
    Run(usize, usize),
    Read {
        file: usize,
        from: usize,
        length: usize,
    },
    Crash,
    /// Goes back by some turns, and on from there.
    Fork(usize),
    /// The harness drops its oldest turns.
    Prune(usize),
}

fn event() -> impl Strategy<Value = Event> {
    prop_oneof![
        5 => (0..5usize, 0..2usize).prop_map(|(kind, seed)| Event::Run(kind, seed)),
        5 => (0..2usize, 0..60usize, 5..120usize).prop_map(|(file, from, length)| Event::Read { file, from, length }),
        1 => Just(Event::Crash),
        1 => (1..4usize).prop_map(Event::Fork),
        1 => (1..4usize).prop_map(Event::Prune),
    ]
}

fn play(format: Format, events: Vec<Event>) {
    let (mut proxy, mut chat) = (Proxy::start(), Conversation::new(format));
    let mut before: Vec<String> = Vec::new();
    for event in events {
        match event {
            Event::Run(0, seed) => chat.shell("./ship", &outputs::bulk(seed)),
            Event::Run(1, seed) => chat.shell("grep -rn weigh src", &outputs::search(seed)),
            Event::Run(2, seed) => chat.shell("find assets", &outputs::listing(seed)),
            Event::Run(3, seed) => chat.shell("pytest", &outputs::test_log(seed, "", "=== 300 passed in 2.1s ===\n")),
            Event::Run(..) => chat.shell("true", "ok"),
            Event::Read { file, from, length } => {
                chat.read(&format!("src/dock_{file}.rs"), &outputs::source(file, from..from + length))
            }
            Event::Crash => {
                proxy = proxy.restart();
                continue;
            }
            Event::Fork(turns) => {
                before.truncate(before.len().saturating_sub(turns));
                chat.turns.truncate(before.len());
                continue;
            }
            Event::Prune(turns) => {
                chat.turns.drain(..turns.min(before.len()));
                before.drain(..turns.min(before.len()));
                continue;
            }
        };
        let mut sent = proxy.results(&chat);
        let (new, turn) = (sent.pop().unwrap(), chat.turns.last().unwrap());
        assert_eq!(sent, before, "a result has changed its form");
        markers::assert_extractive(&turn.output, &new);

        let original: Vec<_> = turn.output.split('\n').collect();
        let gaps = markers::gaps(&new);
        for (lines, _) in gaps.iter().filter(|(_, same_as)| same_as.is_some() && turn.tool == "read") {
            for line in &original[lines.start() - 1..*lines.end()] {
                assert!(before.iter().any(|earlier| earlier.contains(line)), "{line:?} is not visible earlier");
            }
        }
        assert!(turn.tool != "read" || gaps.iter().all(|(_, same_as)| same_as.is_some()), "a read was cut:\n{new}");
        if !gaps.is_empty() {
            let ranges: Vec<_> = gaps.iter().map(|(lines, _)| format!("{}-{}", lines.start(), lines.end())).collect();
            let recalled = proxy.last_result(chat.clone().recall(&markers::id(&new), &ranges.join(" ")));
            for (lines, _) in gaps {
                assert!(
                    recalled.contains(&original[lines.start() - 1..*lines.end()].join("\n")),
                    "lines {lines:?} are lost"
                );
            }
        }
        before.push(new);
    }
}

#[test]
fn nothing_sent_changes_and_nothing_is_lost_or_invented() {
    let config = Config {
        cases: 12,
        max_shrink_iters: 20,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    };
    let histories = (prop::sample::select(&Format::ALL[..]), prop::collection::vec(event(), 10..20));
    let outcome = TestRunner::new(config).run(&histories, |(format, events)| {
        play(format, events);
        Ok(())
    });
    outcome.unwrap();
}
