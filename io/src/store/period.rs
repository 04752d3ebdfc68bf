//! Stretches of time, in the minutes, hours and days by which totals are kept.

use trommel_core::time::Timestamp;

pub(super) const MINUTE: i64 = 60_000;
pub(super) const HOUR: i64 = 60 * MINUTE;
pub(super) const DAY: i64 = 24 * HOUR;
pub(super) const SPANS: [i64; 3] = [DAY, HOUR, MINUTE];
/// Further back than this, there are only hours and days.
pub(super) const MINUTES_KEPT: i64 = 8 * DAY;

/// A stretch of time whose ends the totals can tell apart.
#[derive(Clone, Copy, Debug)]
pub struct Period {
    pub(super) start: i64,
    pub(super) end: i64,
}

impl Period {
    /// The days (in UTC) from the one of `start` on.
    pub fn days(start: Timestamp, count: i64) -> Self {
        let start = floor(start.0, DAY);
        Self { start, end: start + count * DAY }
    }

    /// The days (in UTC) that a stretch of time touches.
    pub fn whole_days(since: Option<Timestamp>, until: Option<Timestamp>) -> Self {
        let end = until.map_or(i64::MAX / 2, |until| until.0.clamp(0, i64::MAX / 2));
        Self { start: floor(since.map_or(0, |since| since.0.max(0)), DAY), end: ceil(end, DAY) }
    }

    /// Each end moves on to the next whole minute, or to the next whole hour if it is over eight days back.
    pub fn new(since: Timestamp, until: Option<Timestamp>, now: Timestamp) -> Self {
        let last = floor(i64::MAX / 2, DAY);
        let round = |at: Timestamp| ceil(at.0.clamp(0, last), if at.0 < now.0 - MINUTES_KEPT { HOUR } else { MINUTE });
        Self { start: round(since), end: until.map_or(last, round) }
    }

    /// Runs of `spans`, which are in falling order, that cover it exactly with the fewest rows.
    pub(super) fn runs(self, spans: &[i64]) -> Vec<[i64; 3]> {
        let Some((&span, shorter)) = spans.split_first() else { return Vec::new() };
        let (start, end) = (ceil(self.start, span), floor(self.end, span));
        if start >= end {
            return self.runs(shorter);
        }
        let [before, after] = [Self { end: start, ..self }, Self { start: end, ..self }].map(|rest| rest.runs(shorter));
        [before, vec![[span, start, end]], after].concat()
    }
}

pub(super) fn floor(at: i64, span: i64) -> i64 {
    at / span * span
}

fn ceil(at: i64, span: i64) -> i64 {
    floor(at + span - 1, span)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_cover_a_period_once_and_with_few_rows() {
        let times = [0, 1, 59, 60, 61, 1439, 1440, 1441, 1500, 4319, 4320, 10_007].map(|minutes| minutes * MINUTE);
        for (start, end) in times.into_iter().flat_map(|start| times.map(|end| (start, end))) {
            let (mut reached, mut rows) = (start, 0);
            for [span, from, to] in (Period { start, end }).runs(&SPANS) {
                assert_eq!((from, from % span, to % span), (reached, 0, 0));
                (reached, rows) = (to, rows + (to - from) / span);
            }
            assert_eq!(reached, end.max(start));
            assert!(rows <= 2 * (59 + 23) + end / DAY);
        }
    }
}
