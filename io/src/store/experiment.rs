//! What the experiment's two groups have cost.

use trommel_core::experiment::{Comparison, Outcome};

use super::{Period, Result, Store, Value, params};

/// One row for each conversation with its subagents. Judges' fees and pings are part of the cost, and no steps.
const OUTCOMES: &str = "
    SELECT
        MAX(experiment_group), CAST(SUM(person_messages) AS DOUBLE PRECISION),
        SUM(cost + COALESCE((SELECT SUM(cost) FROM judgments WHERE conversation = id), 0)),
        CAST(SUM(requests - pings) AS DOUBLE PRECISION), CAST(SUM(tool_errors) AS DOUBLE PRECISION),
        CAST(SUM(milliseconds) AS DOUBLE PRECISION) / 1000
    FROM conversations JOIN conversation_totals ON conversation = id
    WHERE experiment_group IS NOT NULL AND ($3 = '' OR user_name = $3)
    GROUP BY family
    HAVING MIN(conversations.first_at) >= $1 AND MIN(conversations.first_at) < $2
    ORDER BY family";

impl Store {
    /// Over the conversations that began in the period. `None` if none of them was in an experiment.
    pub fn experiment(&self, period: Period) -> Result<Option<Comparison>> {
        let (mut control, mut treated) = (Vec::new(), Vec::new());
        for row in self.read(|sql| sql.query(OUTCOMES, params![period.start, period.end, self.viewer()]))? {
            let number = |column: usize| if let Value::Real(number) = row.0[column] { number } else { 0.0 };
            let group = if row.text(0) == "control" { &mut control } else { &mut treated };
            group.push(Outcome { messages: number(1), amounts: [2, 3, 4, 5].map(number) });
        }
        Ok(Comparison::of(&control, &treated))
    }
}
