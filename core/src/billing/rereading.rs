//! What an agent reads again once a summary, or forgetting, has taken its history away.

use super::{Dollars, Priced, Rates, Tokens, recall_trip};

/// In recorded conversations, this much more arrived in the steps after a compaction than in those before it.
pub const REREAD: Tokens = Tokens(12_000);
/// The extra requests in which it arrives.
pub const REREAD_STEPS: i64 = 3;
/// How many steps on either side of a compaction are compared. Fewer than the least say too little.
const COMPARED: std::ops::RangeInclusive<usize> = 5..=25;

/// What the extra steps cost that add `again` to a cached `prompt`. Every later request has those tokens too, which is
/// for the caller to count.
pub fn rereading(prompt: Tokens, again: Tokens, rates: &Rates, is_long: bool) -> Dollars {
    let trip = |step| recall_trip((prompt + Tokens(again.0 * step / REREAD_STEPS)) * rates.cached, rates.output);
    let steps = if again > Tokens::ZERO { REREAD_STEPS } else { 0 };
    again * rates.write(is_long) + (0..steps).map(trip).sum()
}

/// The mean of what was read again after a conversation's real compactions, if it has any that show it.
pub(super) fn own_rereading(requests: &[Priced]) -> Option<Tokens> {
    let histories = Vec::from_iter(requests.chunk_by(|_, next| !next.follows_compaction));
    let growth = |steps: &[Priced]| steps[steps.len() - 1].counts.input().less(steps[0].counts.input());
    let extra = Vec::from_iter(histories.windows(2).filter_map(|pair| {
        let (before, after) = (pair[0], pair[1]);
        let steps = (before.len().min(after.len()) - 1).min(*COMPARED.end());
        COMPARED.contains(&steps).then(|| growth(&after[..=steps]) - growth(&before[before.len() - 1 - steps..]))
    }));
    let sum = extra.iter().copied().sum::<Tokens>().max(Tokens::ZERO);
    sum.0.checked_div(extra.len() as i64).map(Tokens)
}
