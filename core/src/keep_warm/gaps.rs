//! How long conversations pause: what is assumed at first, and what a person's own ledger adds to that.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The ends of the classes of gaps, in minutes. A shorter gap says nothing about pings, and a longer one is for ever.
const ENDS: [f64; 12] = [2.5, 5.0, 7.5, 10.0, 15.0, 20.0, 30.0, 45.0, 60.0, 90.0, 120.0, 240.0];
/// Of a hundred such gaps in recorded work, those in each class and those that never ended. `docs/figures.md` says
/// where they come from. A hundred of the person's own weigh as much.
const USUAL_FOR_TOOLS: [f64; 12] = [38.5, 19.8, 8.8, 12.1, 2.2, 2.2, 1.1, 0.0, 0.0, 0.0, 1.1, 14.3];
const USUAL_FOR_PEOPLE: [f64; 12] = [28.8, 11.2, 6.8, 6.0, 5.2, 4.0, 4.0, 1.6, 3.6, 0.4, 1.2, 27.2];
const NEVER: usize = ENDS.len() - 1;

/// What a conversation waits for after a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Wait {
    Tool,
    Person,
}

impl Wait {
    /// In recorded conversations, a cache that was still alive after such a wait was missed this often anyway.
    pub fn lost_anyway(self) -> f64 {
        match self {
            Self::Tool => 0.03,
            Self::Person => 0.18,
        }
    }
}

/// Counts of the times from one request's start to the next, by what was waited for.
#[derive(Clone, Debug)]
pub struct Gaps([[f64; 12]; 2]);

impl Default for Gaps {
    fn default() -> Self {
        Self([USUAL_FOR_TOOLS, USUAL_FOR_PEOPLE])
    }
}

impl Gaps {
    pub const SHORTEST: Duration = Duration::from_secs((ENDS[0] * 60.0) as u64);
    pub const LONGEST: Duration = Duration::from_mins(ENDS[NEVER] as u64);

    /// Without a `gap`, no request followed.
    pub fn add(&mut self, wait: Wait, gap: Option<Duration>) {
        let minutes = gap.unwrap_or(Self::LONGEST).as_secs_f64() / 60.0;
        let Some(class) = ENDS.partition_point(|end| *end <= minutes).checked_sub(1) else { return };
        let counts = &mut self.0[wait as usize];
        counts[class] += 1.0;
        if wait == Wait::Tool {
            // A ledger does not show which conversations were left while a tool ran, so they keep their usual share.
            counts[NEVER] += USUAL_FOR_TOOLS[NEVER] / (100.0 - USUAL_FOR_TOOLS[NEVER]);
        }
    }

    /// How many of the gaps are longer than `minutes`.
    pub(super) fn beyond(&self, wait: Wait, minutes: f64) -> f64 {
        let counts = &self.0[wait as usize];
        let share = |class: usize| ((ENDS[class + 1] - minutes) / (ENDS[class + 1] - ENDS[class])).clamp(0.0, 1.0);
        counts[NEVER] + (0..NEVER).map(|class| counts[class] * share(class)).sum::<f64>()
    }
}
