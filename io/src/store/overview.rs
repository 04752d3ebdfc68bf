//! A period's figures, read from the totals.

use std::collections::BTreeMap;

use trommel_core::pricing::RecallCounts;
use trommel_core::time::Timestamp;

use super::period::{DAY, HOUR, MINUTE, MINUTES_KEPT, floor};
use super::{DecisionSums, Dimension, JudgmentSums, Period, Result, Size, Store, Sums, params};

const TIMELINE_POINTS: i64 = 96;

/// Savings are net of judges' fees, which `models` holds as the model `judge`.
pub struct Overview {
    pub totals: Sums,
    pub models: BTreeMap<String, Sums>,
    /// By person. The name is empty for requests without one.
    pub users: BTreeMap<String, Sums>,
    pub outcomes: BTreeMap<String, Sums>,
    pub reasons: BTreeMap<String, Sums>,
    /// The requests that were not understood, by kind.
    pub unread: BTreeMap<String, Sums>,
    /// By the start of each step.
    pub timeline: BTreeMap<Timestamp, Sums>,
    pub decisions: BTreeMap<String, DecisionSums>,
    /// By outcome.
    pub judgments: BTreeMap<String, JudgmentSums>,
    /// These two are not kept by person, so a person gets neither.
    pub recalls: RecallCounts,
    pub records: Option<Size>,
}

impl Store {
    /// Everything from `since` on.
    pub fn overview(&self, since: Timestamp, now: Timestamp) -> Result<Overview> {
        let period = Period::new(since, None, now);
        let models: BTreeMap<_, Sums> = self.by_name(Dimension::MODEL, period)?;
        let is_whole = self.viewer().is_empty();
        Ok(Overview {
            totals: Sums::of(models.values()),
            models,
            users: self.by_name(Dimension::USER, period)?,
            outcomes: self.by_name(Dimension::OUTCOME, period)?,
            reasons: self.by_name(Dimension::REASON, period)?,
            unread: self.by_name(Dimension::UNREAD, period)?,
            timeline: self.timeline(period, now)?,
            decisions: self.decision_sums(period)?,
            judgments: self.by_name(Dimension::JUDGMENT, period)?,
            recalls: if is_whole { self.recall_counts(Timestamp(floor(since.0, DAY)))? } else { RecallCounts::new() },
            records: is_whole.then(|| self.size()).transpose()?,
        })
    }

    /// The upstream hosts that requests have gone to.
    pub fn hosts_since(&self, since: Timestamp) -> Result<Vec<String>> {
        let statement = "SELECT DISTINCT host FROM requests WHERE at >= $1";
        let rows = self.read(|sql| sql.query(statement, params![since.0]))?;
        Ok(rows.iter().map(|row| row.text(0).to_owned()).collect())
    }

    /// How it went when this judge was last asked.
    pub fn latest_outcome(&self, judge: &str) -> Result<Option<String>> {
        let statement =
            "SELECT outcome FROM judgments WHERE judge = $1 AND outcome <> 'resting' ORDER BY at DESC LIMIT 1";
        Ok(self.read(|sql| sql.query(statement, params![judge]))?.first().map(|row| row.text(0).to_owned()))
    }

    fn timeline(&self, period: Period, now: Timestamp) -> Result<BTreeMap<Timestamp, Sums>> {
        let statement = "SELECT MIN(at) FROM request_totals
                         WHERE span = $1 AND dimension = 'model' AND viewer = $2 AND at >= $3";
        let values = params![HOUR, self.viewer(), floor(period.start, HOUR)];
        let first = self.read(|sql| sql.query(statement, values))?[0].integer(0);
        let length = (now.0 - first.max(period.start)).max(0);
        let span = match length {
            _ if length <= 4 * HOUR => MINUTE,
            ..=MINUTES_KEPT => HOUR,
            _ => DAY,
        };
        let step = (length / TIMELINE_POINTS / span + 1) * span;
        self.gather(Dimension::MODEL, period, span, |at, _| Timestamp(floor(at, step)))
    }
}
