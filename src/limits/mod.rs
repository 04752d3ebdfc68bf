//! A subscription's quota and the budgets: where their figures come from, and how they are put. See `docs/limits.md`.

pub mod quota;
pub mod readings;
pub mod spending;
pub mod words;

use std::time::Duration;

use trommel_actors::ledger::render_limits;
use trommel_core::time::Timestamp;

use crate::service::Service;

/// Whoever only wants to know of limits goes on without them after this long.
const PATIENCE: Duration = Duration::from_secs(1);

/// What cannot be read is left out.
pub async fn metrics(service: &Service) -> String {
    let (loaded, now) = (service.settings(), Timestamp::now());
    let budget = service.spending.budget(service, None, Duration::ZERO).await;
    let read = service.shared.store.ask(move |store| {
        let own = readings::remembered(&loaded.data_dir);
        quota::windows(Some(store), own, [Some(now), None], now)
    });
    let quota = tokio::time::timeout(PATIENCE, read).await.ok().and_then(Result::ok);
    render_limits(&quota.unwrap_or_default(), &budget)
}
