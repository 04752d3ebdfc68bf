//! Accounts for every request, off the request's path.

mod metrics;
mod money;
mod rows;
mod tokens;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, Addr, Arbiter, AsyncContext, Context, Handler, Message};
use parking_lot::Mutex;

pub use self::metrics::Metrics;
pub use self::money::{Usage, dollars};
use self::rows::Rows;
pub use self::tokens::count_tokens;
use trommel_core::history::Hidden;
pub use trommel_core::planning::{Batch, Removed, Report, Rewrites};
use trommel_core::pricing::{RecallCount, RecallCounts};
use trommel_core::time::Timestamp;
use trommel_io::store::{self, Store};

/// The ledger empties its inbox this often. Waking it for each request would take a core just when the upstream call
/// needs one, and writing in batches keeps it out of the way of the journal's commits. A killed process loses this much.
const FLUSH_INTERVAL: Duration = Duration::from_millis(500);
const RETENTION_INTERVAL: Duration = Duration::from_secs(300);
/// The bound on what waits in the inbox. Past it, records are dropped and counted.
const BACKLOG_KIB: usize = 24 * 1024;
/// The part of it that rewrites, which are large and slow to count, leave to the records that money is reckoned from.
const RESERVE_KIB: usize = 8 * 1024;

/// One proxied request, from arrival to the end of its response.
pub struct Record {
    pub at: Timestamp,
    /// `None` for a request that was not understood.
    pub report: Option<Report>,
    pub status: u16,
    pub usage: Option<Usage>,
    pub facts: Facts,
}

/// What is known of a request apart from its plan and its usage. What is not known is empty.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// The upstream's host.
    pub host: String,
    /// `main`, `subagent` or `side`.
    pub role: &'static str,
    pub harness: String,
    pub project: String,
    pub user: String,
    pub experiment_group: String,
    /// Whether trommel sent it, to keep a cache warm.
    pub is_ping: bool,
    pub service_tier: String,
    /// From its arrival to the end of its response.
    pub duration: Duration,
    /// How many of its new tool results are errors.
    pub tool_errors: usize,
    /// Whether it brings a new message from the person.
    pub from_person: bool,
    /// Why it saved nothing, where the proxy knows better than the report and the status can tell.
    pub reason: Option<&'static str>,
    pub miss: Option<trommel_core::conversation::Miss>,
}

/// One inquiry to a judge, however many requests it took.
#[derive(Default)]
pub struct Judgment {
    pub at: Timestamp,
    pub conversation: String,
    /// The decision or tool that asked.
    pub asker: &'static str,
    /// The topic and its version.
    pub question: String,
    pub model: String,
    pub latency: Duration,
    pub tokens: u64,
    pub cost: f64,
    pub outcome: &'static str,
}

enum Item {
    Request(Box<Record>),
    Rewrites(Rewrites),
    Judgment(Judgment),
}

#[derive(Default)]
struct Inbox {
    items: Vec<Item>,
    kib: usize,
}

/// The way to the ledger actor, which has a thread of its own.
#[derive(Clone)]
pub struct Ledger {
    actor: Addr<Bookkeeper>,
    inbox: Arc<Mutex<Inbox>>,
    metrics: Arc<Metrics>,
    recall_counts: Arc<Mutex<RecallCounts>>,
}

impl Ledger {
    pub fn spawn(store: Store, metrics: Arc<Metrics>) -> Self {
        let inbox = Arc::<Mutex<Inbox>>::default();
        let known = store::off_runtime(|| store.recall_counts(Timestamp(0))).and_then(Result::ok);
        let recall_counts = Arc::new(Mutex::new(known.unwrap_or_default()));
        let keeper = Bookkeeper { store, metrics: metrics.clone(), inbox: inbox.clone() };
        let actor = Bookkeeper::start_in_arbiter(&Arbiter::new().handle(), |_| keeper);
        Self { actor, inbox, metrics, recall_counts }
    }

    pub fn record(&self, record: Record) {
        self.enter(Item::Request(record.into()), 1);
    }

    pub(crate) fn rewrites(&self, rewrites: Rewrites) {
        let texts = rewrites.applied.iter().chain(&rewrites.observed);
        let kib = rewrites.recall_counts.len() + texts.map(|rewrite| 1 + rewrite.original.len() / 512).sum::<usize>();
        for (hidden, count) in &rewrites.recall_counts {
            *self.recall_counts.lock().entry(rewrites.model.clone()).or_default().entry(*hidden).or_default() += *count;
        }
        if kib > 0 {
            self.enter(Item::Rewrites(rewrites), kib);
        }
    }

    /// How a model has taken each kind of cut.
    pub(crate) fn recall_counts(&self, model: &str) -> BTreeMap<Hidden, RecallCount> {
        self.recall_counts.lock().get(model).cloned().unwrap_or_default()
    }

    pub fn judgment(&self, judgment: Judgment) {
        self.enter(Item::Judgment(judgment), 1);
    }

    fn enter(&self, item: Item, kib: usize) {
        let room = if matches!(item, Item::Rewrites(_)) { BACKLOG_KIB - RESERVE_KIB } else { BACKLOG_KIB };
        let mut inbox = self.inbox.lock();
        if inbox.kib < room {
            inbox.kib += kib;
            inbox.items.push(item);
        } else {
            drop(inbox);
            self.metrics.fault("ledger_full", &"the ledger is behind, and drops what it has no room for");
        }
    }

    /// From now on, deletes what is past the store's limits. It is for a proxy alone: a command that only looks may not
    /// have the proxy's settings.
    pub fn start_retention(&self) {
        self.actor.do_send(Retain);
    }

    /// Returns once everything recorded so far is in the store.
    pub async fn flush(&self) {
        self.actor.send(Flush).await.ok();
    }
}

struct Bookkeeper {
    store: Store,
    metrics: Arc<Metrics>,
    inbox: Arc<Mutex<Inbox>>,
}

impl Bookkeeper {
    fn flush(&mut self) {
        let (items, mut rows) = (std::mem::take(&mut *self.inbox.lock()).items, Rows::default());
        for item in items {
            match item {
                Item::Request(record) => rows.enter(&record, &self.metrics),
                Item::Rewrites(rewrites) => rows.enter_rewrites(&rewrites, &self.metrics),
                Item::Judgment(judgment) => rows.enter_judgment(&judgment, &self.metrics),
            }
        }
        if !rows.is_empty() {
            self.off_runtime("ledger_write", |store| rows.write(store).and_then(|()| store.tidy()));
        }
    }

    fn expire(&mut self) {
        if let Some(usage) = self.off_runtime("retention", |store| store.expire(Timestamp::now())) {
            self.metrics.store(&usage);
        }
    }

    fn off_runtime<T: Send>(
        &self,
        task: &'static str,
        job: impl FnOnce(&Store) -> store::Result<T> + Send,
    ) -> Option<T> {
        let done = store::off_runtime(|| job(&self.store))?;
        done.inspect_err(|error| self.metrics.fault(task, error)).ok()
    }
}

impl Actor for Bookkeeper {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.run_interval(FLUSH_INTERVAL, |keeper, _| keeper.flush());
    }
}

#[derive(Message)]
#[rtype(result = "()")]
struct Retain;

impl Handler<Retain> for Bookkeeper {
    type Result = ();

    fn handle(&mut self, _: Retain, context: &mut Context<Self>) {
        self.expire();
        context.run_interval(RETENTION_INTERVAL, |keeper, _| keeper.expire());
    }
}

#[derive(Message)]
#[rtype(result = "()")]
struct Flush;

impl Handler<Flush> for Bookkeeper {
    type Result = ();

    fn handle(&mut self, _: Flush, _: &mut Context<Self>) {
        self.flush();
    }
}
