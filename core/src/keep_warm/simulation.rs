//! What pings would have saved in a conversation that had none.

use std::time::Duration;

use super::{Cached, Gaps, PingBalance, Wait};
use crate::bill::{Rates, Split, Usage};
use crate::time::Timestamp;

/// One request, as a log has it.
pub struct Recorded {
    pub at: Timestamp,
    pub duration: Duration,
    pub usage: Usage,
    pub rates: Rates,
    /// The model's default and long ones.
    pub lifetimes: [Option<Duration>; 2],
    pub is_long: bool,
    /// What it wrote again, for no other known reason than the pause before it.
    pub lapsed_tokens: u64,
    /// `None` if no ping can follow it.
    pub waits_for: Option<Wait>,
}

/// The net saving, with the pings after the last request. Afterwards `gaps` has this conversation's too.
pub fn simulate(steps: impl IntoIterator<Item = Recorded>, gaps: &mut Gaps) -> f64 {
    let (mut steps, known) = (steps.into_iter().peekable(), gaps.clone());
    let mut balance = PingBalance::default();
    while let Some(step) = steps.next() {
        balance = balance.after(Split::of(&step.usage, &step.rates, 0, 0).total(), 0.0, step.waits_for);
        let Some(wait) = step.waits_for else { continue };
        let gap = steps.peek().map(|next| next.at.since(step.at));
        gaps.add(wait, gap);
        let cached = Cached::after(&step.usage, &step.rates, step.lifetimes, step.is_long);
        // A ping follows a reply, and some replies outlast their cache.
        let Some(cached) = cached.filter(|cached| step.duration < cached.lifetime) else { continue };
        let due = gap.map_or(u32::MAX, |gap| gap.div_duration_f64(cached.interval()) as u32);
        let pings = if due > 0 { cached.pings(&balance, &known).min(due) } else { 0 };
        balance.net -= f64::from(pings) * cached.ping_price;
        if let Some((next, gap)) = steps.peek().zip(gap)
            && gap > cached.lifetime
            && gap <= cached.interval() * pings + cached.lifetime
        {
            let kept = next.lapsed_tokens as f64 * (1.0 - wait.lost_anyway());
            balance.net += kept * next.rates.rewrite(step.is_long) / 1e6;
        }
    }
    balance.net
}
