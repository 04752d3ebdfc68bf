//! How the time that status takes grows with the ledger. `cargo bench --bench ledger [-- REQUESTS]`.

use std::time::{Duration, Instant};

use trommel_core::billing::Dollars;
use trommel_core::time::{Timestamp, days};
use trommel_io::store::{Booking, BookingId, Listing, RequestRow, SavingRow, Sort, Store};

const DAYS: u32 = 90;

/// A team's ledger, with its requests spread evenly over the days that are kept.
fn fill(store: &Store, requests: usize, now: Timestamp) {
    let request = |number: usize| RequestRow {
        at: now.minus(days(DAYS).mul_f64(1.0 - number as f64 / requests as f64)),
        conversation: format!("{:012x}", number / 60),
        kind: "agent".into(),
        model: format!("model-{}", number % 3),
        project: format!("project-{}", number / 60 % 20),
        user_name: format!("user-{}", number / 60 % 10),
        status: 200,
        outcome: "shortened".into(),
        cost: Dollars((number % 101) as f64 / 1000.0),
        saved: Dollars(0.001),
        ..RequestRow::default()
    };
    let saving = |row: &RequestRow| SavingRow {
        at: row.at,
        decision: "tool.admission".into(),
        saved: row.saved,
        ..SavingRow::default()
    };
    for first in (0..requests).step_by(1000) {
        let requests: Vec<_> = (first..requests.min(first + 1000)).map(request).collect();
        let booking = Booking { savings: requests.iter().map(saving).collect(), requests, ..Booking::default() };
        store.book(BookingId { writer: 0, number: first as i64 }, &booking, now).unwrap();
    }
}

/// The best of twenty runs, which is the one that other work disturbed least.
fn best<T>(job: impl Fn() -> T) -> Duration {
    let time = |_| {
        let start = Instant::now();
        std::hint::black_box(job());
        start.elapsed()
    };
    (0..20).map(time).min().unwrap()
}

fn measure(requests: usize, now: Timestamp) -> [(&'static str, Duration); 5] {
    let (folder, settings) = (tempfile::tempdir().unwrap(), include_str!("../config/trommel.toml"));
    let settings = settings.parse::<toml::Table>().unwrap()["store"].clone().try_into().unwrap();
    let store = Store::open(folder.path(), &settings).unwrap();
    fill(&store, requests, now);
    let status = |since| best(|| store.overview(since, now).unwrap());
    let dearest = Listing { sort: Sort::Cost, limit: Some(50), ..Listing::default() };
    [
        ("status of all time", status(Timestamp(0))),
        ("status of a week", status(now.minus(days(7)))),
        ("status of a day", status(now.minus(days(1)))),
        ("status of an hour", status(now.minus(Duration::from_hours(1)))),
        ("the dearest conversations", best(|| store.conversations(&dearest).unwrap())),
    ]
}

fn main() {
    let requests = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(100_000);
    let now = Timestamp::now();
    println!("{:<28}{requests:>10}{:>10} requests", "", 10 * requests);
    for ((name, few), (_, many)) in measure(requests, now).into_iter().zip(measure(10 * requests, now)) {
        println!("{name:<28}{few:>10.1?}{many:>10.1?}{:>6.1} times", many.div_duration_f64(few));
    }
}
