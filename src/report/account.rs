//! The logs of the account that trommel runs under, as a server reads them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{History, Scope, Window, kept_file, report};
use crate::agents;
use crate::logs::{self, Cache, Damage};
use crate::service::Service;

/// What was read is dropped once nobody has asked for this long.
const CACHED_FOR: Duration = Duration::from_mins(10);
/// Agents delete their logs after some weeks.
const KEEP_EVERY: Duration = Duration::from_hours(24);

#[derive(Default)]
pub struct AccountLogs(Mutex<Option<(Cache, Instant)>>);

impl AccountLogs {
    /// It blocks, and reads only the files that have changed.
    pub fn history(&self, service: &Service, window: &Window) -> anyhow::Result<History> {
        let (loaded, formats, mut held) = (service.settings(), agents::log_formats(), self.0.lock());
        let mut cache = held.take().map(|(cache, _)| cache).unwrap_or_default();
        cache.refresh(&logs::find(&[], &formats)?, &formats, false);
        let notes = Vec::from_iter(Damage::warning(cache.damage(), [window.since, window.until]));
        let logged = held.insert((cache, Instant::now())).0.clone().conversations(&loaded.policy.models);
        Ok(History {
            store: Some(service.shared.store.clone()),
            logged,
            kept: Some(kept_file(&loaded.data_dir)),
            home: crate::files::home().ok(),
            notes,
        })
    }

    /// Keeps the totals once a day, whether or not anyone asks for a report.
    pub async fn upkeep(self: Arc<Self>, service: Arc<Service>) {
        let age = kept_file(&service.settings().data_dir).metadata().and_then(|file| file.modified());
        let mut wait = KEEP_EVERY.saturating_sub(age.ok().and_then(|at| at.elapsed().ok()).unwrap_or(KEEP_EVERY));
        loop {
            tokio::time::sleep(CACHED_FOR).await;
            self.0.try_lock().and_then(|mut held| held.take_if(|(_, used)| used.elapsed() >= CACHED_FOR));
            wait = wait.saturating_sub(CACHED_FOR);
            if wait.is_zero() {
                wait = KEEP_EVERY;
                let own = service.clone();
                let keep = move || {
                    let window = Window::parse(None, None)?;
                    report(Self::default().history(&own, &window)?, &own.settings().policy, &Scope::of(window))
                };
                if let Ok(Err(error)) = tokio::task::spawn_blocking(keep).await {
                    service.shared.metrics.fault("store", &format!("the day's totals were not kept: {error:#}"));
                }
            }
        }
    }
}
