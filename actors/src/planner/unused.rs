//! The tools that the ledger has never seen called. Only whole past weeks count, so all processes find the same ones.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::RwLock;
use trommel_core::billing::PrefixPart;
use trommel_core::definitions::{self, ToolUse, WEEKS, Week};
use trommel_core::time::Timestamp;
use trommel_io::store::{self, Period, Store};

const HOUR: i64 = 3_600_000;
const WEEK: i64 = 7 * 24 * HOUR;
/// The first Monday after the epoch.
const MONDAY: i64 = 4 * 24 * HOUR;
/// By then every replica has written the week's last rows.
const SETTLING: i64 = HOUR;
const RETRY: i64 = 60_000;

#[derive(Default)]
pub struct UnusedTools {
    names: RwLock<Arc<BTreeSet<String>>>,
    next_reading: AtomicI64,
}

impl UnusedTools {
    pub fn load(store: &Store) -> Arc<Self> {
        let unused = Arc::<Self>::default();
        store::off_runtime(|| unused.read(store, Timestamp::now()).ok());
        unused
    }

    /// It never waits: a new week's names are read in the background.
    pub(super) fn at(self: &Arc<Self>, now: Timestamp, store: &Store) -> Arc<BTreeSet<String>> {
        if self.next_reading.fetch_update(Relaxed, Relaxed, |due| (due <= now.0).then_some(now.0 + RETRY)).is_ok() {
            let (unused, store) = (self.clone(), store.clone());
            actix::spawn(async move { store.ask(move |store| unused.read(store, now)).await });
        }
        self.names.read().clone()
    }

    fn read(&self, store: &Store, now: Timestamp) -> store::Result<()> {
        let end = (now.0 - SETTLING - MONDAY).div_euclid(WEEK) * WEEK + MONDAY;
        let starts = (1..=WEEKS as i64).rev().map(|ago| end - ago * WEEK);
        let weeks = starts.map(|start| store.prefix_parts(Period::days(Timestamp(start), 7)).map(week));
        let names = definitions::unused(&weeks.collect::<store::Result<Vec<_>>>()?);
        *self.names.write() = names.into();
        self.next_reading.store(end + WEEK + SETTLING, Relaxed);
        Ok(())
    }
}

fn week(mut items: Vec<PrefixPart>) -> Week {
    items.retain(|item| item.kind != "server");
    let tokens = |item: &PrefixPart| item.tokens.0.saturating_mul(item.requests as i64);
    let requests = items.iter().map(|item| item.requests as i64).fold(1, i64::max);
    let tool = |item: &PrefixPart| ToolUse {
        name: item.name.clone(),
        tokens: tokens(item),
        conversations: item.conversations as i64,
        calls: item.calls.unwrap_or(0) as i64,
    };
    Week {
        tools: items.iter().filter(|item| item.kind == "tool").map(tool).collect(),
        prefix_tokens: items.iter().map(tokens).fold(0, i64::saturating_add) / requests,
    }
}
