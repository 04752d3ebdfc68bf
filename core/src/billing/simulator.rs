//! What a conversation's requests would have cost under a policy, if the agent had taken the same steps.

use std::time::Duration;

use super::rereading::own_rereading;
use super::{Counts, Dollars, REREAD, Rates, Tokens, rereading};
use crate::conversation::Cause;
use crate::forgetting::LAPSE_MARGIN;
use crate::forgetting::sweep::{KEPT_BY_SWEEP, LEAST_SWEPT};
use crate::keep_warm::{Cached, Gaps, PingBalance, Wait};
use crate::time::Timestamp;

/// Pings are sent in the Messages format only. A log does not name the format, but only those caches are so short-lived.
const PINGED_LIFETIME: Duration = Duration::from_mins(5);
/// In recorded conversations of Claude Code, the median by which the prompt after a compaction exceeded the first one.
const KEPT_BY_SUMMARY: Tokens = Tokens(11_000);
/// What the model writes for a summary. This is an assumption.
const SUMMARY: Tokens = Tokens(5_000);
/// A larger first request holds an earlier history, which a summary would replace too.
const LARGEST_OPENING: Tokens = Tokens(60_000);
/// A size that leaves less room than this after a summary is no use to a conversation.
const LEAST_ROOM: Tokens = Tokens(20_000);
/// Results, long arguments and reasoning are this share of recorded long histories.
const SWEPT_SHARE: f64 = 0.65;
/// After a smaller sweep, less is taken to be read again. This is an assumption.
const FULLY_REREAD_FROM: Tokens = Tokens(100_000);

/// Any combination of remedies. The default changes nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Policy {
    /// Whether to ask for the long cache lifetime, or for the short one.
    pub is_long: Option<bool>,
    pub pings: bool,
    /// Whether old history is swept at a person's message, where the cache is known to be lost.
    pub sweeps: bool,
    /// Compactions that did happen still do, at the same cost.
    pub compact_at: Option<Tokens>,
    /// The share of the prefix that is left out.
    pub prefix_cut: f64,
    /// The person spares the history a miss of this cause: by a new conversation after a long break or a change of
    /// model, or by tools that stay the same.
    pub avoids: Option<Cause>,
}

impl Policy {
    pub const NONE: Self =
        Self { is_long: None, pings: false, sweeps: false, compact_at: None, prefix_cut: 0.0, avoids: None };

    /// Leaves out what cannot matter to these requests, so that equal policies are simulated once.
    pub(super) fn for_requests(requests: &[Priced]) -> impl Fn(Self) -> Self + use<> {
        let largest = requests.iter().map(|it| it.counts.input()).max().unwrap_or_default();
        let is_kept = [false, true].map(|is_long| {
            let long_written = |it: &Priced| if is_long { it.counts.written } else { Tokens::ZERO };
            requests.iter().all(|it| it.is_long == is_long && it.counts.long_written == long_written(it))
        });
        move |policy| Self {
            is_long: policy.is_long.filter(|is_long| !is_kept[usize::from(*is_long)]),
            compact_at: policy.compact_at.filter(|size| *size <= largest),
            ..policy
        }
    }
}

/// A request as it was made, with its prices.
#[derive(Clone, Copy, Default)]
pub struct Priced {
    pub at: Timestamp,
    pub duration: Duration,
    pub counts: Counts,
    pub rates: Rates,
    /// How long the model's cache lasts, by default and when the long lifetime is asked for.
    pub lifetimes: [Option<Duration>; 2],
    pub is_long: bool,
    pub prefix: Tokens,
    /// What the cache should have held and did not, and why.
    pub lost: Tokens,
    pub cause: Option<Cause>,
    pub follows_compaction: bool,
    /// What followed it. `None` if nothing could.
    pub waits_for: Option<Wait>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Outcome {
    /// Net, and may be negative.
    pub saved: Dollars,
    /// How many more summaries there would have been.
    pub summaries: u64,
}

/// Only the requests at times that are `counted` add to the outcome. `gaps` are those of earlier conversations.
pub fn simulate(requests: &[Priced], policy: Policy, gaps: &Gaps, counted: impl Fn(Timestamp) -> bool) -> Outcome {
    let Some(first) = requests.first() else { return Outcome::default() };
    let summarised = first.counts.input().min(LARGEST_OPENING).max(first.prefix) + KEPT_BY_SUMMARY;
    let reread = own_rereading(requests).unwrap_or(REREAD);
    let compact_at = policy.compact_at.filter(|size| summarised + reread + LEAST_ROOM <= *size);
    let mut run =
        Run { policy: Policy { compact_at, ..policy }, summarised, reread, gaps: gaps.clone(), ..Run::default() };
    let mut outcome = Outcome::default();
    for (index, request) in requests.iter().enumerate() {
        let gap = requests.get(index + 1).map(|next| next.at.since(request.at));
        let (cost, is_summarised) = run.send(request, requests[..index].last(), gap);
        if counted(request.at) {
            outcome.saved += request.rates.cost(&request.counts) - cost;
            outcome.summaries += u64::from(is_summarised);
        }
    }
    outcome
}

pub fn learn_gaps(requests: &[Priced], gaps: &mut Gaps) {
    for (index, request) in requests.iter().enumerate() {
        let gap = requests.get(index + 1).map(|next| next.at.since(request.at));
        request.waits_for.into_iter().for_each(|wait| gaps.add(wait, gap));
    }
}

/// The conversation that would have been.
#[derive(Default)]
struct Run {
    policy: Policy,
    /// The size of a prompt just after a summary.
    summarised: Tokens,
    /// What the agent then reads again.
    reread: Tokens,
    /// What the history lacks of the real one.
    gone: Tokens,
    /// The start of the prompt that has been swept already.
    swept_size: Tokens,
    /// How long the cache outlasts the previous request, with its pings.
    cache_lasts: Option<Duration>,
    balance: PingBalance,
    gaps: Gaps,
}

impl Run {
    /// The cost of a request with the pings after it, and whether a summary came before it.
    fn send(&mut self, request: &Priced, previous: Option<&Priced>, gap: Option<Duration>) -> (Dollars, bool) {
        let Priced { counts, rates, prefix, .. } = *request;
        // Where the long lifetime has no price of its own, it is not known to be free.
        let asked = self.policy.is_long.filter(|_| rates.long_write > rates.write);
        let cut = prefix.min(counts.input()) * self.policy.prefix_cut;
        let prompt = |size: Tokens, read: Tokens| resized(&counts, size.less(cut), read.less(cut), asked);

        // What the history really lost is taken to be its oldest part.
        let (size, before) = (counts.input(), previous.map(|previous| previous.counts.input()).unwrap_or_default());
        let least = if self.policy.sweeps { prefix } else { self.summarised + self.reread };
        self.gone = self.gone.less(before.less(size)).min(size.less(least));
        self.swept_size = if request.follows_compaction { Tokens::ZERO } else { self.swept_size };
        let held = previous.map_or(counts.cached, |previous| self.held(request, previous));
        let is_long = asked.unwrap_or(request.is_long);
        let swept = previous.and_then(|previous| self.sweep(request, previous));
        let held = if swept.is_some() { held.min(prefix) } else { held };
        self.gone += swept.unwrap_or_default();
        let mut sent = prompt(size - self.gone, held.less(self.gone).max(held.min(prefix)));
        let mut cost = rates.cost(&sent);
        let compacts =
            previous.is_some() && self.policy.compact_at.is_some_and(|limit| size - self.gone - cut >= limit);
        if let Some(swept) = swept {
            let again = self.reread * swept.share_of(FULLY_REREAD_FROM).min(1.0);
            cost += rereading(sent.input(), again, &rates, is_long);
            self.gone -= again;
            self.swept_size = size - self.gone - again - KEPT_BY_SWEEP;
        }
        if compacts {
            // That request asks for the summary instead, and this one follows with only its prefix cached.
            sent = prompt(self.summarised, prefix);
            cost += SUMMARY * rates.output + rates.input_cost(&sent);
            cost += rereading(sent.input(), self.reread, &rates, is_long);
            (self.gone, self.swept_size) = (size - self.summarised - self.reread, Tokens::ZERO);
        }
        self.cache_lasts = request.lifetimes[usize::from(is_long)];
        if self.policy.pings {
            let kept = held.less(counts.cached).less(self.gone) * rates.rewrite(is_long);
            self.balance = self.balance.after(cost, kept, request.waits_for);
            cost += self.ping(request, &sent, is_long, gap);
        }
        (cost, compacts)
    }

    /// What a sweep would have taken off the request, if there would have been one.
    fn sweep(&self, request: &Priced, previous: &Priced) -> Option<Tokens> {
        let has_lapsed =
            self.cache_lasts.is_some_and(|lifetime| request.at.since(previous.at) > lifetime + LAPSE_MARGIN);
        let is_changed = matches!(request.cause, Some(Cause::Model | Cause::Tools | Cause::System));
        let is_due = self.policy.sweeps && previous.waits_for == Some(Wait::Person) && !request.follows_compaction;
        let old = (request.counts.input() - self.gone).less(request.prefix.max(self.swept_size) + KEPT_BY_SWEEP);
        Some(old * SWEPT_SHARE).filter(|swept| is_due && (has_lapsed || is_changed) && *swept >= LEAST_SWEPT)
    }

    /// How much of the real prompt the cache would have held.
    fn held(&self, request: &Priced, previous: &Priced) -> Tokens {
        let (pause, cached) = (request.at.since(previous.at), request.counts.cached);
        let lapses = |lifetime: Option<Duration>| lifetime.is_some_and(|lifetime| pause > lifetime);
        let history = request.lost.less(request.prefix.less(cached));
        match request.cause.filter(|cause| self.policy.avoids == Some(*cause)) {
            Some(Cause::Tools) => cached + request.lost,
            Some(cause) if cause != Cause::Idle || lapses(request.lifetimes[1]) => cached + history,
            _ => match [previous.lifetimes[usize::from(previous.is_long)], self.cache_lasts].map(lapses) {
                [false, true] => Tokens::ZERO,
                [true, false] if request.cause == Some(Cause::Idle) => {
                    cached + request.lost * (1.0 - previous.waits_for.unwrap_or(Wait::Person).lost_anyway())
                }
                _ => cached,
            },
        }
    }

    /// The price of the pings after a request, which make its cache last longer.
    fn ping(&mut self, request: &Priced, sent: &Counts, is_long: bool, gap: Option<Duration>) -> Dollars {
        let can_ping = request.lifetimes[0].is_some_and(|lifetime| lifetime <= PINGED_LIFETIME);
        // A ping follows a reply, and some replies outlast their cache.
        let cached = Cached::after(sent, &request.rates, request.lifetimes, is_long);
        let Some(cached) = cached.filter(|it| can_ping && request.duration < it.lifetime) else { return Dollars::ZERO };
        let due = gap.map_or(u32::MAX, |gap| gap.div_duration_f64(cached.interval()) as u32);
        let pings = if due > 0 { cached.pings(&self.balance, &self.gaps).min(due) } else { 0 };
        self.cache_lasts = Some(cached.interval() * pings + cached.lifetime);
        self.balance.net -= cached.ping_price * f64::from(pings);
        cached.ping_price * f64::from(pings)
    }
}

/// `counts` for a prompt of another size. Its writes are kept as long as the real ones, unless `is_long` says otherwise.
fn resized(counts: &Counts, size: Tokens, read: Tokens, is_long: Option<bool>) -> Counts {
    let cached = read.min(size);
    let new = counts.new.min(size - cached);
    let written = size - cached - new;
    let long_share = is_long.map_or(counts.long_written.share_of(counts.written), f64::from);
    Counts { new, written, long_written: written * long_share, cached, output: counts.output }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn request(minutes: i64, size: i64, lost: i64) -> Priced {
        let written = Tokens(lost.max(1000));
        Priced {
            at: Timestamp(minutes * 60_000),
            counts: Counts { cached: Tokens(size).less(written), written, ..Counts::default() },
            rates: Rates::of([2.0, 0.1, 2.5, 4.0, 10.0]),
            lifetimes: [Some(Duration::from_mins(5)), Some(Duration::from_hours(1))],
            prefix: Tokens(1000),
            lost: Tokens(lost),
            cause: (lost > 0).then_some(Cause::Idle),
            ..Priced::default()
        }
    }

    fn saved(requests: &[Priced], policy: Policy) -> f64 {
        simulate(requests, policy, &Gaps::default(), |_| true).saved.0
    }

    #[test]
    fn every_ping_is_charged_and_only_what_they_reach_is_credited() {
        let first = Priced { waits_for: Some(Wait::Tool), ..request(0, 100_000, 0) };
        let pings = Policy { pings: true, ..Policy::default() };
        assert_eq!(saved(&[first, request(4, 100_000, 0)], pings), 0.0);
        let bridged = [first, request(12, 100_000, 100_000)];
        assert!((saved(&bridged, pings) - (0.24 * 0.97 - 0.02)).abs() < 1e-9);
        assert!(saved(&[first, request(600, 100_000, 100_000)], pings) < -0.02);

        // With the long lifetime the same pause needs no ping, so the two do not add up.
        let long = Policy { is_long: Some(true), ..Policy::default() };
        assert_eq!(saved(&bridged, Policy { pings: true, ..long }), saved(&bridged, long));
    }

    #[test]
    fn a_conversations_own_compactions_say_how_much_is_read_again() {
        let history = |start: i64, growth: i64| {
            (0..=10).map(move |step| Priced { follows_compaction: step == 0, ..request(0, start + step * growth, 0) })
        };
        let own = |growth| own_rereading(&Vec::from_iter(history(150_000, 1000).chain(history(30_000, growth))));
        assert_eq!([own(4000), own(500)], [Some(Tokens(30_000)), Some(Tokens::ZERO)]);
        assert_eq!(own_rereading(&Vec::from_iter(history(150_000, 1000).chain(history(30_000, 9000).take(3)))), None);
    }

    proptest! {
        #![proptest_config(crate::seeded(200))]

        #[test]
        fn no_policy_saves_nothing_and_none_saves_more_than_the_bill(
            steps in prop::collection::vec((0..90i64, 1000..60_000i64, any::<bool>()), 1..20),
            (is_long, pings, limit, prefix_cut) in (any::<Option<bool>>(), any::<bool>(), 50_000..300_000i64, 0.0..1.0),
        ) {
            let requests = Vec::from_iter(steps.iter().scan((0, 0), |(minutes, size), &(pause, growth, is_lost)| {
                (*minutes, *size) = (*minutes + pause, *size + growth);
                Some(Priced { waits_for: Some(Wait::Person), ..request(*minutes, *size, if is_lost { *size } else { 0 }) })
            }));
            prop_assert_eq!(saved(&requests, Policy::default()), 0.0);
            let policy = Policy { is_long, pings, sweeps: pings, compact_at: Some(Tokens(limit)), prefix_cut, avoids: None };
            prop_assert!(saved(&requests, policy) <= requests.iter().map(|it| it.rates.cost(&it.counts).0).sum());
        }
    }
}
