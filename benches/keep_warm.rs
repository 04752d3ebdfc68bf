//! What the policy of `cache.keep-warm` saves on recorded Claude conversations, with the pings that it wastes.
//! `cargo bench --bench keep_warm -- USAGE.jsonl.gz`; `docs/figures.md` has the method.

mod usage;

use std::collections::BTreeMap;
use std::time::Duration;

use trommel_core::billing::{Policy, Priced, Rates, learn_gaps, simulate};
use trommel_core::conversation::Cause;
use trommel_core::keep_warm::{Gaps, Wait};
use trommel_core::time::Timestamp;

use self::usage::{Conversation, Request};

const PINGS: Policy = Policy { pings: true, ..Policy::NONE };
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
struct Sums {
    conversations: u32,
    dearer: u32,
    bill: f64,
    saved: f64,
}

/// Whether it mostly wrote to the 1-hour cache.
fn is_long(conversation: &Conversation) -> bool {
    let all = conversation.requests.iter().map(Request::counts).reduce(|sum, counts| sum + counts).unwrap_or_default();
    all.long_written * 2.0 >= all.written
}

fn priced(conversation: &Conversation, rates: Rates, case: Case) -> impl Iterator<Item = Priced> {
    let (requests, is_long) = (&conversation.requests, is_long(conversation));
    requests.iter().enumerate().map(move |(index, request)| {
        let counts = request.counts();
        let is_continued = |previous: &&Request| previous.model == request.model && request.compaction == 0;
        let known = requests[..index].last().filter(is_continued).map(|previous| previous.counts().input());
        let last = (!conversation.is_subagent || case == Case::SubagentsLinger).then_some(&conversation.last);
        let waits_for = requests.get(index + 1).map(|next| &next.waited_for).or(last);
        Priced {
            at: Timestamp((request.start * 1000.0) as i64),
            duration: Duration::from_secs_f64(request.seconds()),
            counts,
            rates,
            lifetimes: LIFETIMES,
            is_long,
            lost: known.unwrap_or_default().min(counts.input()).less(counts.cached),
            cause: known.map(|_| Cause::Idle),
            waits_for: waits_for.map(|name| if name == "tool" { Wait::Tool } else { Wait::Person }),
            ..Priced::default()
        }
    })
}

/// By whether the cache is long-lived, and by the repository's owner. Each repository has a ledger of its own.
fn run(conversations: &[Conversation], rates: Rates, case: Case) -> BTreeMap<(bool, &str), Sums> {
    let (mut ledgers, mut all) = (BTreeMap::<&str, Gaps>::new(), BTreeMap::<_, Sums>::new());
    for conversation in conversations {
        if case == Case::NoLedger {
            ledgers.clear();
        }
        let requests = Vec::from_iter(priced(conversation, rates, case));
        let gaps = ledgers.entry(&conversation.repository).or_default();
        let saved = simulate(&requests, PINGS, gaps, |_| true).saved.0;
        learn_gaps(&requests, gaps);
        let bill: f64 = requests.iter().map(|it| rates.cost(&it.counts).0).sum();
        for name in ["(all)", conversation.repository.split('+').next().unwrap_or_default()] {
            let sums = all.entry((is_long(conversation), name)).or_default();
            sums.conversations += 1;
            sums.dearer += u32::from(saved < -TOLERANCE * bill);
            sums.bill += bill;
            sums.saved += saved;
        }
    }
    all
}

fn main() -> anyhow::Result<()> {
    let Some(mut conversations) = usage::named_file()? else { return Ok(()) };
    conversations.retain(|conversation| conversation.harness == "claude");
    conversations.sort_by_key(|conversation| conversation.order);
    println!("read  case            cache      conversations  bill saved  over 2% dearer  owner");
    for (cached, case) in CASES {
        let rates = Rates::of([1.0, cached, 1.25, 2.0, 5.0]);
        for ((is_long, name), Sums { conversations, dearer, bill, saved }) in run(&conversations, rates, case) {
            let (case, cache) = (format!("{case:?}"), if is_long { "1 hour" } else { "5 minutes" });
            let (saved, dearer) = (100.0 * saved / bill, 100.0 * f64::from(dearer) / f64::from(conversations));
            println!("{cached:<5} {case:15} {cache:10} {conversations:13} {saved:10.1}% {dearer:14.1}%  {name}");
        }
    }
    Ok(())
}
