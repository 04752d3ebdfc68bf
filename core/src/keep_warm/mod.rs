//! `cache.keep-warm`: how often a paused conversation's cache is worth reading, so that it does not lapse.
//!
//! Such a read is a *ping*.

mod gaps;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::gaps::{Gaps, Wait};
use crate::billing::{Counts, Dollars, Rates, Tokens};
use crate::time::Timestamp;

const MOST_PINGS: u32 = 12;
/// A ping has to promise this many times its price, since part of a cache often survives without it.
const MARGIN: f64 = 1.25;
/// Many conversations end with the first or second answer. Until the person has come back this often, pings that wait
/// for them may lose only this share of what the conversation has cost.
const RETURNS_TO_TRUST: u32 = 2;
const STAKE: f64 = 0.02;
/// No provider's cache is shorter-lived. One that is stands in for this, and its gaps are taken to shrink with it.
const SHORTEST_REAL_LIFETIME: Duration = Duration::from_mins(5);
/// How long before the cache lapses a ping leaves: a twentieth of the lifetime, within these bounds.
const LEAD: [Duration; 2] = [Duration::from_millis(400), Duration::from_secs(15)];

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub daily_dollars: f64,
    pub memory_mib: u32,
}

impl Settings {
    pub fn check(&self) -> Result<(), String> {
        let is_sound = self.daily_dollars.is_finite() && self.daily_dollars >= 0.0;
        is_sound.then_some(()).ok_or_else(|| "keep_warm.daily_dollars must be a number from 0 up".to_owned())
    }
}

/// How a conversation has fared so far. The store keeps it with the latest step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PingBalance {
    /// What its own requests have cost.
    pub cost: Dollars,
    /// What its pings have saved, less their price.
    pub net: Dollars,
    /// How often the person has come back.
    pub returns: u32,
    /// Whether it gets no more pings: one went wrong, or the harness sends its own.
    pub is_stopped: bool,
    /// These three are about the pause after the latest step.
    pub waits_for: Option<Wait>,
    pub pinged_at: Option<Timestamp>,
    pub would_have_pinged_at: Option<Timestamp>,
}

impl PingBalance {
    /// The balance after one more request, which cost `cost` and was spared a rewrite worth `saved`.
    pub fn after(self, cost: Dollars, saved: Dollars, waits_for: Option<Wait>) -> Self {
        Self {
            cost: self.cost + cost,
            net: self.net + saved,
            returns: self.returns + u32::from(self.waits_for == Some(Wait::Person)),
            is_stopped: self.is_stopped,
            waits_for,
            pinged_at: None,
            would_have_pinged_at: None,
        }
    }
}

/// The cache that a request has left behind.
#[derive(Clone, Copy, Debug)]
pub struct Cached {
    pub lifetime: Duration,
    pub ping_price: Dollars,
    /// What a ping costs that finds nothing cached.
    pub worst_price: Dollars,
    /// What writing it again would cost beyond reading it.
    rewrite_price: Dollars,
    /// The minutes of recorded work that one of its seconds stands for.
    minutes_per_second: f64,
}

impl Cached {
    /// `lifetimes` are the model's default and long ones. `None` if nothing was cached, or it never lapses.
    pub fn after(counts: &Counts, rates: &Rates, lifetimes: [Option<Duration>; 2], is_long: bool) -> Option<Self> {
        let tokens = counts.cached + counts.written;
        let lifetime =
            lifetimes[usize::from(is_long)].filter(|lifetime| !lifetime.is_zero() && tokens > Tokens::ZERO)?;
        let speed = SHORTEST_REAL_LIFETIME.div_duration_f64(lifetimes[0].unwrap_or(lifetime)).max(1.0);
        Some(Self {
            lifetime,
            ping_price: tokens * rates.cached + counts.new * rates.input,
            worst_price: tokens * rates.write(rates.long_write > rates.write) + counts.new * rates.input,
            rewrite_price: tokens * rates.rewrite(is_long),
            minutes_per_second: speed / 60.0,
        })
    }

    /// The time from the start of one use of the cache to the ping that follows it.
    pub fn interval(&self) -> Duration {
        self.lifetime - (self.lifetime / 20).clamp(LEAD[0], LEAD[1]).min(self.lifetime / 2)
    }

    /// The number of pings with the best expected gain, if no request comes first.
    pub fn pings(&self, balance: &PingBalance, gaps: &Gaps) -> u32 {
        let Some(wait) = balance.waits_for.filter(|_| !balance.is_stopped) else { return 0 };
        let most = if wait == Wait::Person && balance.returns < RETURNS_TO_TRUST {
            MOST_PINGS.min((balance.cost * STAKE + balance.net).share_of(self.ping_price) as u32)
        } else {
            MOST_PINGS
        };
        let [interval, lifetime] = [self.interval(), self.lifetime].map(|span| span.as_secs_f64());
        let waiting = |seconds: f64| gaps.beyond(wait, seconds * self.minutes_per_second);
        let (mut gain, mut best) = (Dollars::ZERO, (Dollars::ZERO, 0));
        for count in 1..=most {
            let sent = f64::from(count) * interval;
            let rescued = waiting(sent - interval + lifetime) - waiting(sent + lifetime);
            gain += self.rewrite_price * (rescued * (1.0 - wait.lost_anyway()))
                - self.ping_price * (waiting(sent) * MARGIN);
            if gain > best.0 {
                best = (gain, count);
            }
        }
        best.1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RATES: Rates = Rates::of([2.0, 0.1, 2.5, 4.0, 10.0]);
    const LIFETIMES: [Option<Duration>; 2] = [Some(Duration::from_mins(5)), Some(Duration::from_hours(1))];

    fn pings(rates: Rates, balance: PingBalance, gaps: &Gaps) -> u32 {
        let counts = Counts { cached: Tokens(90_000), written: Tokens(10_000), ..Counts::default() };
        Cached::after(&counts, &rates, LIFETIMES, false).unwrap().pings(&balance, gaps)
    }

    fn waiting(wait: Wait) -> PingBalance {
        PingBalance { waits_for: Some(wait), returns: RETURNS_TO_TRUST, ..PingBalance::default() }
    }

    #[test]
    fn dearer_reads_get_fewer_pings() {
        let counts = [0.05, 0.2, 2.0].map(|cached| {
            pings(Rates { cached: crate::billing::Price(cached), ..RATES }, waiting(Wait::Person), &Gaps::default())
        });
        assert!(counts[0] > counts[1] && counts[1] > 0 && counts[2] == 0, "{counts:?}");
    }

    #[test]
    fn a_young_conversation_risks_little_on_the_person() {
        let young = |wait, cost| {
            pings(RATES, PingBalance { returns: 0, cost: Dollars(cost), ..waiting(wait) }, &Gaps::default())
        };
        assert_eq!([young(Wait::Person, 0.4), young(Wait::Person, 0.6)], [0, 1]);
        assert!(young(Wait::Tool, 0.0) > 1);
    }

    #[test]
    fn the_persons_own_gaps_outweigh_the_usual_ones() {
        let after = |gap| {
            let mut gaps = Gaps::default();
            (0..1000).for_each(|_| gaps.add(Wait::Person, gap));
            pings(RATES, waiting(Wait::Person), &gaps)
        };
        assert_eq!([after(None), after(Some(Duration::from_mins(40)))], [0, 9]);
    }
}
