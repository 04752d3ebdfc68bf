//! What the policy of `cache.keep-warm` saves on recorded Claude conversations, with the pings that it wastes.
//! `cargo bench --bench keep_warm -- USAGE.jsonl.gz`; `docs/figures.md` has the method.

mod usage;

use std::collections::BTreeMap;
use std::time::Duration;

use trommel_core::bill::{Rates, Split};
use trommel_core::keep_warm::{Gaps, Recorded, Wait, simulate};
use trommel_core::time::Timestamp;

use self::usage::{Conversation, Request};

const LIFETIMES: [Option<Duration>; 2] = [Some(Duration::from_mins(5)), Some(Duration::from_hours(1))];
/// A conversation counts as dearer past this share of its own bill.
const TOLERANCE: f64 = 0.02;

/// The price of a read relative to input, and what else a run assumes.
const CASES: [(f64, Case); 4] =
    [(0.05, Case::Shipped), (0.1, Case::Shipped), (0.05, Case::NoLedger), (0.05, Case::SubagentsLinger)];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Case {
    Shipped,
    /// Every conversation goes by the built-in gaps.
    NoLedger,
    /// Every subagent ends by calling a tool, so that it is not seen to have finished.
    SubagentsLinger,
}

#[derive(Default)]
struct Tally {
    conversations: u32,
    dearer: u32,
    bill: f64,
    saved: f64,
}

/// Whether it mostly wrote to the 1-hour cache.
fn is_long(conversation: &Conversation) -> bool {
    let usages = || conversation.requests.iter().map(Request::usage);
    2 * usages().filter_map(|usage| usage.long_written).sum::<u64>() >= usages().map(|usage| usage.written).sum()
}

fn steps(conversation: &Conversation, rates: Rates, case: Case) -> impl Iterator<Item = Recorded> {
    let (requests, is_long) = (&conversation.requests, is_long(conversation));
    requests.iter().enumerate().map(move |(index, request)| {
        let usage = request.usage();
        let is_continued = |previous: &&Request| previous.model == request.model && request.compaction == 0;
        let known = requests[..index].last().filter(is_continued).map_or(0, |previous| previous.usage().input());
        let last = (!conversation.is_subagent || case == Case::SubagentsLinger).then_some(&conversation.last);
        let waits_for = requests.get(index + 1).map(|next| &next.waited_for).or(last);
        Recorded {
            at: Timestamp((request.start * 1000.0) as i64),
            duration: Duration::from_secs_f64(request.seconds()),
            usage,
            rates,
            lifetimes: LIFETIMES,
            is_long,
            lapsed_tokens: known.min(usage.input()).saturating_sub(usage.cached.unwrap_or(0)),
            waits_for: waits_for.map(|name| if name == "tool" { Wait::Tool } else { Wait::Person }),
        }
    })
}

/// By whether the cache is long-lived, and by the repository's owner. Each repository has a ledger of its own.
fn run(conversations: &[Conversation], rates: Rates, case: Case) -> BTreeMap<(bool, &str), Tally> {
    let (mut ledgers, mut tallies) = (BTreeMap::<&str, Gaps>::new(), BTreeMap::<_, Tally>::new());
    for conversation in conversations {
        if case == Case::NoLedger {
            ledgers.clear();
        }
        let saved = simulate(steps(conversation, rates, case), ledgers.entry(&conversation.repository).or_default());
        let bill: f64 = conversation.requests.iter().map(|it| Split::of(&it.usage(), &rates, 0, 0).total()).sum();
        for name in ["(all)", conversation.repository.split('+').next().unwrap_or_default()] {
            let tally = tallies.entry((is_long(conversation), name)).or_default();
            tally.conversations += 1;
            tally.dearer += u32::from(saved < -TOLERANCE * bill);
            tally.bill += bill;
            tally.saved += saved;
        }
    }
    tallies
}

fn main() -> anyhow::Result<()> {
    let Some(mut conversations) = usage::named_file()? else { return Ok(()) };
    conversations.retain(|conversation| conversation.harness == "claude");
    conversations.sort_by_key(|conversation| conversation.order);
    println!("read  case            cache      conversations  bill saved  over 2% dearer  owner");
    for (cached, case) in CASES {
        let rates = Rates { input: 1.0, cached, write: 1.25, long_write: 2.0, output: 5.0 };
        for ((is_long, name), Tally { conversations, dearer, bill, saved }) in run(&conversations, rates, case) {
            let (case, cache) = (format!("{case:?}"), if is_long { "1 hour" } else { "5 minutes" });
            let (saved, dearer) = (100.0 * saved / bill, 100.0 * f64::from(dearer) / f64::from(conversations));
            println!("{cached:<5} {case:15} {cache:10} {conversations:13} {saved:10.1}% {dearer:14.1}%  {name}");
        }
    }
    Ok(())
}
