//! The actor for `tool.admission.test-log`.

use trommel_core::planning::Log;
use trommel_core::test_log;

use super::admission::{Shorten, review};
use crate::isolation::{Panicked, isolated};
use crate::judge::Judge;
use crate::worker::Does;

pub struct TestLog(pub Judge);

pub struct Fold {
    pub job: Shorten,
    /// A log is still told from other output when folding is off, so that it goes whole.
    pub only_detect: bool,
}

impl Does<Fold> for TestLog {
    type Answer = Result<Option<Log>, Panicked>;

    async fn run(&self, Fold { job, only_detect }: Fold) -> Self::Answer {
        let result = job.result.clone();
        Ok(match isolated(result.size(), move || test_log::propose(&result)).await? {
            None => None,
            Some(_) if only_detect => Some(Log(None)),
            Some(proposal) => Some(Log(review(proposal, job, &self.0).await?)),
        })
    }
}
