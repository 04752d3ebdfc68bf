//! What has been learnt of each model's tokenizer.

use trommel_core::calibration::Calibration;
use trommel_core::history::Key;
use trommel_core::time::Timestamp;

use super::{Booking, Error, Result, Sql, Store, params};

impl Booking {
    pub(super) fn keep_calibrations(&self, sql: &mut dyn Sql, now: Timestamp) -> Result<()> {
        let statement = "INSERT INTO calibrations (model, at, state) VALUES ($1, $2, $3)
            ON CONFLICT (model) DO UPDATE SET at = excluded.at, state = excluded.state";
        for (model, calibration) in &self.calibrations {
            sql.execute(statement, params![model, now, &serde_json::to_string(calibration).map_err(Error::of)?])?;
        }
        Ok(())
    }
}

impl Store {
    /// Those of the models that were used last. One that cannot be read is learnt again.
    pub fn calibrations(&self, most: usize) -> Result<Vec<(Key, Calibration)>> {
        let statement = "SELECT model, state FROM calibrations ORDER BY at DESC LIMIT $1";
        let rows = self.read(|sql| sql.query(statement, params![most]))?;
        let read = |model: &str, state| Some((model.to_owned().try_into().ok()?, serde_json::from_str(state).ok()?));
        Ok(rows.iter().filter_map(|row| read(row.text(0), row.text(1))).collect())
    }
}
