//! Wall-clock time as a value, so that rules take it as an argument.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// Milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timestamp(pub i64);

impl Timestamp {
    pub fn now() -> Self {
        Self(millis(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()))
    }

    pub fn minus(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(millis(span)))
    }

    pub fn plus(self, span: Duration) -> Self {
        Self(self.0.saturating_add(millis(span)))
    }

    /// The hour in UTC, on Monday to Friday.
    pub fn weekday_hour(self) -> Option<i64> {
        let hours = self.0 / 3_600_000;
        // The epoch was a Thursday.
        ((hours / 24 + 3) % 7 < 5).then_some(hours % 24)
    }

    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }
}

/// A moment by two clocks. The wall clock can be set back, and the steady one stands still while a machine sleeps.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub wall: Timestamp,
    steady: Instant,
}

impl Moment {
    pub fn now() -> Self {
        Self { wall: Timestamp::now(), steady: Instant::now() }
    }

    /// The most that may have passed since.
    pub fn elapsed(self) -> Duration {
        Timestamp::now().since(self.wall).max(self.steady.elapsed())
    }
}

pub fn days(count: u32) -> Duration {
    Duration::from_hours(24 * u64::from(count))
}

fn millis(span: Duration) -> i64 {
    span.as_millis().try_into().unwrap_or(i64::MAX)
}
