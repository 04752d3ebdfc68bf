//! The promises, over random histories with crashes, forks, pruning, locks and two processes.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::support::{Conversation, Format, Proxy, Setup, markers, outputs};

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

fn runner(cases: u32) -> TestRunner {
    let rng_seed = RngSeed::Fixed(7);
    TestRunner::new(Config { cases, max_shrink_iters: 20, rng_seed, failure_persistence: None, ..Config::default() })
}

#[test]
fn nothing_sent_changes_and_nothing_is_lost_or_invented() {
    let histories = (prop::sample::select(&Format::ALL[..]), prop::collection::vec(event(), 10..20));
    let outcome = runner(12).run(&histories, |(format, events)| {
        play(format, events);
        Ok(())
    });
    outcome.unwrap();
}

#[derive(Clone, Debug)]
enum BranchEvent {
    Read,
    /// A log arrives while the store is locked, and with `true` the request is then made again at the other process.
    Locked(bool),
    Fork(Index),
    Prune(Index),
}

/// Plays events, each on some branch and at one of two processes, and returns how many batches there were.
fn play_branches(events: Vec<(Index, bool, BranchEvent)>) -> usize {
    let forgetful = || Setup::new().env("TROMMEL_FORGETTING__OBJECTIVE", "context");
    let (one, mut other) = (forgetful().start(), forgetful());
    other.data_dir = one.data_dir.clone();
    let (proxies, mut chat) = ([one, other.start()], Conversation::new(Format::Chat));
    chat.model = "gpt-5.5";
    let newest_batch = || {
        let query = "SELECT count(*) FROM journal WHERE rowid = (SELECT max(rowid) FROM journal) AND batches IS NULL";
        proxies[0].database().query_row(query, [], |row| row.get::<_, bool>(0)).unwrap()
    };
    // A branch has, for each of its turns, the results that were sent when that turn was the last.
    let (mut branches, mut batches) = (vec![(chat, Vec::<Vec<String>>::new())], 0);
    for (number, (branch, is_second, event)) in events.into_iter().enumerate() {
        let (chat, sent) = branch.get_mut(&mut branches);
        let (proxy, other) = (&proxies[usize::from(is_second)], &proxies[usize::from(!is_second)]);
        chat.calls = number;
        let (now, is_stored) = match event {
            BranchEvent::Fork(at) => {
                let mut fork = (chat.clone(), sent[..at.index(sent.len() + 1)].to_vec());
                fork.0.turns.truncate(fork.1.len());
                branches.push(fork);
                continue;
            }
            // The last turn stays, since dropping it is a fork.
            BranchEvent::Prune(at) if sent.len() > 1 => {
                let at = at.index(sent.len() - 1);
                chat.turns.remove(at);
                sent.remove(at);
                sent[at..].iter_mut().for_each(|results| _ = results.remove(at));
                continue;
            }
            BranchEvent::Locked(is_retried) => {
                chat.shell(&format!("pytest {number}"), &outputs::test_log(number, "", "=== 300 passed in 2.1s ===\n"));
                let lock = proxy.database();
                lock.execute_batch("BEGIN IMMEDIATE").unwrap();
                let first = proxy.results(chat);
                drop(lock);
                (if is_retried { other.results(chat) } else { first }, is_retried)
            }
            _ => (proxy.results(chat.read(&format!("src/dock_{number}.rs"), &outputs::source(number, 0..100))), true),
        };
        let is_batch = is_stored && newest_batch();
        for (old, new) in sent.last().into_iter().flatten().zip(&now).filter(|(old, new)| old != new) {
            assert!(is_batch && new.starts_with("[old output of "), "event {number}: {old:.80} became {new:.80}");
        }
        batches += usize::from(is_batch);
        sent.push(now);
    }
    batches
}

#[test]
fn on_a_model_that_forgets_a_form_changes_only_in_its_own_branchs_batch() {
    let event = prop_oneof![
        20 => Just(BranchEvent::Read),
        1 => any::<bool>().prop_map(BranchEvent::Locked),
        1 => any::<Index>().prop_map(BranchEvent::Fork),
        3 => any::<Index>().prop_map(BranchEvent::Prune),
    ];
    let outcome = runner(5).run(&prop::collection::vec((any::<Index>(), any::<bool>(), event), 45), |events| {
        prop_assert!(play_branches(events) > 0);
        Ok(())
    });
    outcome.unwrap();
}
