//! How much of a subscription's quota is used, as its provider has said. `docs/limits.md` describes it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::billing::Dollars;
use crate::time::Timestamp;

/// No window is longer.
const MOST_MINUTES: f64 = 366.0 * 24.0 * 60.0;
/// Use can pass the limit, but not by this factor.
const MOST_USED: f64 = 10.0;
/// One reset is given with times that differ by up to this much. It also allows for a clock that is a little off.
const DRIFT: Duration = Duration::from_mins(5);
/// A provider has two windows at a time. Any others are those of an earlier plan.
const WINDOWS_SHOWN: usize = 2;
const HITS_SHOWN: usize = 100;
const CONVERSATIONS_SHOWN: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Subscription {
    Claude,
    Codex,
}

impl Subscription {
    pub const ALL: [Self; 2] = [Self::Claude, Self::Codex];

    pub fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
        }
    }
}

/// The latest that is known of a window between two of its resets.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub subscription: Subscription,
    /// The window's length.
    pub minutes: u32,
    /// The limit is at 1.
    pub used: f64,
    pub observed_at: Timestamp,
    pub resets_at: Timestamp,
    /// When it was first seen at its limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hit_at: Option<Timestamp>,
}

impl Reading {
    /// `None` for figures that cannot be true at the time `at`. `reset` is in seconds since 1970.
    pub fn new(subscription: Subscription, minutes: f64, used: f64, reset: f64, at: Timestamp) -> Option<Self> {
        if !((1.0..=MOST_MINUTES).contains(&minutes) && (0.0..=MOST_USED).contains(&used)) {
            return None;
        }
        // Codex has called five hours 299 minutes.
        let minutes = minutes as u32 + u32::from(minutes as u32 % 60 == 59);
        let resets_at = Timestamp((reset as i64).saturating_mul(1000));
        let hit_at = (used >= 1.0).then_some(at);
        let reading = Self { subscription, minutes, used, observed_at: at, resets_at, hit_at };
        (at < resets_at && reading.start() <= at.plus(DRIFT)).then_some(reading)
    }

    pub fn start(&self) -> Timestamp {
        self.resets_at.minus(Duration::from_mins(self.minutes.into()))
    }

    /// Whether both are of one window, between the same two resets.
    pub fn goes_with(&self, other: &Self) -> bool {
        (self.subscription, self.minutes) == (other.subscription, other.minutes)
            && u128::from(self.resets_at.0.abs_diff(other.resets_at.0)) <= DRIFT.as_millis()
    }

    /// Keeps one reading in `known` for each reset.
    pub fn add_to(self, known: &mut Vec<Self>) {
        let Some(same) = known.iter_mut().rfind(|known| known.goes_with(&self)) else { return known.push(self) };
        let hit_at = same.hit_at.into_iter().chain(self.hit_at).min();
        *same = Self { hit_at, ..if self.observed_at >= same.observed_at { self } else { *same } };
    }

    /// Such as `5h` or `7d`.
    pub fn window(&self) -> String {
        match self.minutes {
            minutes if minutes % 1440 == 0 => format!("{}d", minutes / 1440),
            minutes if minutes % 60 == 0 => format!("{}h", minutes / 60),
            minutes => format!("{minutes}min"),
        }
    }
}

/// One window of one person's subscription.
#[derive(Clone, Debug, Serialize)]
pub struct Quota {
    /// `None` for requests that name nobody, and for this account's logs and status line.
    pub user: Option<String>,
    pub window: String,
    #[serde(flatten)]
    pub latest: Reading,
    /// Whether the window has begun anew since, so that its use now is not known.
    pub has_reset: bool,
    /// The latest first.
    pub limit_hits: Vec<Hit>,
    /// The largest first.
    pub conversations: Vec<Share>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Hit {
    pub at: Timestamp,
    pub resets_at: Timestamp,
}

#[derive(Clone, Debug, Serialize)]
pub struct Share {
    pub conversation: String,
    pub title: String,
    /// Of the window's recorded requests, by their list prices. Providers do not publish their own weights.
    pub estimated_share: f64,
}

impl Quota {
    /// One person's windows, with the limits that were hit from `since` on, and without their conversations.
    pub fn all(user: &str, mut readings: Vec<Reading>, since: Timestamp, now: Timestamp) -> Vec<Self> {
        readings.sort_by_key(|reading| reading.observed_at);
        let mut windows = BTreeMap::<_, Vec<Reading>>::new();
        readings.into_iter().for_each(|it| it.add_to(windows.entry((it.subscription, it.minutes)).or_default()));
        let quota = |resets: Vec<Reading>| {
            let latest = *resets.iter().max_by_key(|reading| reading.observed_at)?;
            let hits = resets.iter().rev().filter_map(|it| Some(Hit { at: it.hit_at?, resets_at: it.resets_at }));
            Some(Self {
                user: Some(user.to_owned()).filter(|name| !name.is_empty()),
                window: latest.window(),
                latest: Reading { hit_at: None, ..latest },
                has_reset: latest.resets_at <= now,
                limit_hits: hits.filter(|hit| hit.resets_at > since).take(HITS_SHOWN).collect(),
                conversations: Vec::new(),
            })
        };
        let mut all = Vec::from_iter(windows.into_values().filter_map(quota));
        all.retain(|quota| quota.latest.resets_at > since);
        all.sort_by_key(|quota| (quota.latest.subscription, std::cmp::Reverse(quota.latest.observed_at)));
        let by_subscription = all.chunk_by(|a, b| a.latest.subscription == b.latest.subscription);
        let mut shown = Vec::from_iter(by_subscription.flat_map(|own| own.iter().take(WINDOWS_SHOWN).cloned()));
        shown.sort_by_key(|quota| (quota.latest.subscription, quota.latest.minutes));
        shown
    }

    /// Takes each conversation's id, title and cost in the window.
    pub fn share_out(&mut self, costs: impl IntoIterator<Item = (String, String, Dollars)>) {
        let mut costs = Vec::from_iter(costs.into_iter().filter(|(.., cost)| *cost > Dollars::ZERO));
        let whole = Dollars(costs.iter().map(|(.., cost)| cost.0).sum());
        costs.sort_by(|a, b| b.2.0.total_cmp(&a.2.0));
        let share = |(conversation, title, cost): (_, _, Dollars)| Share {
            conversation,
            title,
            estimated_share: cost.share_of(whole),
        };
        self.conversations = costs.into_iter().take(CONVERSATIONS_SHOWN).map(share).collect();
    }
}
