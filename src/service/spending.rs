//! What has been spent against the budgets. It is read from the ledger, so it holds across restarts and replicas.

use std::time::{Duration, Instant};

use jiff::ZonedDateTime;
use jiff::civil::Date;
use tokio::sync::Mutex;
use trommel_core::budget::{Action, Budget, Limit, Period, Settings, Spent};
use trommel_core::time::Timestamp;
use trommel_io::store::{self, Store};

use super::Service;

/// Whoever only wants to know of limits goes on without them after this long.
pub const PATIENCE: Duration = Duration::from_secs(1);
/// Requests share one reading for this long. The ledger itself is half a second behind.
const FRESH_FOR: Duration = Duration::from_secs(1);
/// After a failure, the store is left alone for this long, so that few requests wait for it.
const REST: Duration = Duration::from_secs(10);

/// The limits that hold for `person`, or without one all limits. It blocks on the store.
pub fn budget(store: &Store, settings: &Settings, person: Option<&str>) -> store::Result<Budget> {
    Ok(settings.budget(&if settings.is_set() { spent(store)? } else { Vec::new() }, person))
}

/// Days and months are those of the local time zone.
fn spent(store: &Store) -> store::Result<Vec<Spent>> {
    let now = ZonedDateTime::now();
    let start = |day: Date| -> store::Result<_> {
        let start = day.to_zoned_datetime(now.time_zone().clone()).map_err(store::Error::of)?;
        Ok(Timestamp(start.timestamp().as_millisecond()))
    };
    let read = |(period, first, last): (Period, Date, Date)| {
        let ends_at = start(last.tomorrow().map_err(store::Error::of)?)?;
        let by_person = store.billed(store::Period::new(start(first)?, Some(ends_at), Timestamp::now()))?;
        Ok(Spent { period, ends_at, by_person })
    };
    let today = now.date();
    let periods = [(Period::Day, today, today), (Period::Month, today.first_of_month(), today.last_of_month())];
    periods.into_iter().map(read).collect()
}

/// A server's latest reading, with its time. The figures are `None` if the store did not give them.
#[derive(Default)]
pub struct Spending(Mutex<Option<(Instant, Option<Vec<Spent>>)>>);

impl Spending {
    /// The limit that stops this person's requests, if one does.
    pub async fn stop(&self, service: &Service, person: &str) -> Option<Limit> {
        if service.settings().settings.budget.action != Action::Stop {
            return None;
        }
        let person = Some(person).filter(|name| !name.is_empty());
        self.budget(service, person, FRESH_FOR).await.reached(person).cloned()
    }

    /// It has no limits while the store cannot be read: that must not stop anyone's work.
    pub async fn budget(&self, service: &Service, person: Option<&str>, fresh_for: Duration) -> Budget {
        let settings = service.settings().settings.budget;
        if !settings.is_set() {
            return settings.budget(&[], person);
        }
        let mut latest = self.0.lock().await;
        let is_good = latest.as_ref().is_some_and(|(at, spent)| match spent {
            Some(spent) => at.elapsed() < fresh_for && spent.iter().all(|it| Timestamp::now() < it.ends_at),
            None => at.elapsed() < REST,
        });
        if !is_good {
            let read = tokio::time::timeout(PATIENCE, service.shared.store.ask(spent)).await;
            let read = read.unwrap_or(Err(store::Error::Busy)).inspect_err(|error| {
                service.shared.metrics.fault("budget", &format!("budgets stop nothing for now: {error}"));
            });
            *latest = Some((Instant::now(), read.ok()));
        }
        settings.budget(latest.as_ref().and_then(|(_, spent)| spent.as_deref()).unwrap_or_default(), person)
    }
}
