//! What compacting earlier would have saved, if the agent had then taken the same steps.

use serde::Serialize;

use super::steps::Step;

/// The sizes that are tried, in tokens.
pub const SIZES: [u64; 5] = [100_000, 150_000, 200_000, 300_000, 400_000];
/// In recorded conversations of Claude Code, the median by which the prompt after a compaction exceeded the first one.
const KEPT_TOKENS: u64 = 11_000;
/// What the model writes for a summary. Logs do not record it, so this is an assumption.
const SUMMARY_TOKENS: f64 = 5_000.0;
/// A larger first request holds an earlier history, which a summary would replace too.
const LARGEST_OPENING: u64 = 60_000;
/// A size that leaves less room than this after a summary is no use to a conversation.
const LEAST_ROOM: u64 = 20_000;
/// Each summary loses detail, so a larger size is preferred if it saves this share of what the best one does.
const NEARLY: f64 = 0.8;

/// What one size would have saved in all of a harness's conversations.
#[derive(Clone, Serialize)]
pub struct Compaction {
    pub harness: &'static str,
    pub tokens: u64,
    /// Net, and may be negative.
    pub dollars: f64,
    /// How many more summaries there would have been.
    pub summaries: u64,
}

impl Compaction {
    /// Adds one conversation. Compactions that did happen in it still do, at the same cost.
    pub fn add(&mut self, steps: &[Step]) {
        let Some(first) = steps.first() else { return };
        let after = first.usage.input().min(LARGEST_OPENING).max(first.prefix_tokens) + KEPT_TOKENS;
        if after + LEAST_ROOM > self.tokens {
            return;
        }
        let (mut gone, mut previous) = (0_u64, 0_u64);
        for step in steps {
            let (size, cached) = (step.usage.input(), step.usage.cached.unwrap_or(0));
            // What the history really lost is taken to be its oldest part.
            gone = gone.saturating_sub(previous.saturating_sub(size)).min(size.saturating_sub(after));
            let shorter =
                input_cost(step, size - gone, cached.saturating_sub(gone).max(cached.min(step.prefix_tokens)));
            self.dollars += input_cost(step, size, cached) - shorter;
            if previous > 0 && size - gone >= self.tokens {
                // That request asks for the summary instead, and the step follows with only its prefix cached.
                self.dollars -= SUMMARY_TOKENS * step.rates.output / 1e6 + input_cost(step, after, step.prefix_tokens);
                self.summaries += 1;
                gone = size - after;
            }
            previous = size;
        }
    }

    /// Of one harness's sizes, in rising order.
    pub fn recommended(sizes: &[Self]) -> Option<&Self> {
        let best = sizes.iter().map(|size| size.dollars).fold(0.0, f64::max);
        sizes.iter().rfind(|size| size.dollars > 0.0 && size.dollars >= NEARLY * best)
    }
}

fn input_cost(step: &Step, tokens: u64, cached: u64) -> f64 {
    let (cached, rates) = (cached.min(tokens), &step.rates);
    (cached as f64 * rates.cached + (tokens - cached) as f64 * rates.uncached(&step.usage)) / 1e6
}
