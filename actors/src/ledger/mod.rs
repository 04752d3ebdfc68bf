//! Accounts for every request, off the request's path.

mod account;
mod inbox;
mod limits;
mod metrics;
mod prompt;
mod rows;
mod runs;
mod tokenizers;
mod tokens;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::Addr;
use bytes::Bytes;
use parking_lot::Mutex;

pub use self::account::Proxied;
use self::inbox::{Inbox, Item};
pub use self::limits::render_limits;
pub use self::metrics::Metrics;
pub use self::prompt::Measurement;
use self::prompt::{Counted, Prompt};
pub use self::runs::{RunTotals, Totals};
pub use self::tokens::count_tokens;
use self::writer::{Close, Flush, Retain, Writer};
use trommel_core::billing::Dollars;
use trommel_core::conversation::{PrefixPart, Role, Unreported};
use trommel_core::decision::Decision;
use trommel_core::history::{Edit, Hidden, History};
use trommel_core::planning::Rewrites;
use trommel_core::pricing::{RecallCount, RecallCounts};
use trommel_core::quota::Reading;
use trommel_core::reason::Reason;
use trommel_core::time::Timestamp;
use trommel_io::store::{self, SavingRow, Store};

/// What is known of a request apart from its plan and its usage. What is not known is empty.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// The upstream's host.
    pub host: String,
    pub role: Option<Role>,
    pub harness: String,
    pub project: String,
    pub user: String,
    pub experiment_group: String,
    /// Whether trommel sent it, to keep a cache warm.
    pub is_ping: bool,
    /// From its arrival to the end of its response.
    pub duration: Duration,
    /// How many of its new tool results are errors.
    pub tool_errors: usize,
    /// Whether it brings a new message from the person.
    pub from_person: bool,
    /// Why it saved nothing, where the proxy knows better than the effect and the status can tell.
    pub reason: Option<Reason>,
    pub prefix: Arc<[PrefixPart]>,
    /// Whether it is the first of its history.
    pub is_first: bool,
    /// The tools whose results it brings.
    pub called: Vec<String>,
    pub prompt: Measurement,
    pub unreported: Unreported,
    /// What the reply says of a subscription's quota.
    pub quota: Vec<Reading>,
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
    /// The judge's `id`.
    pub judge: String,
    pub model: String,
    pub latency: Duration,
    pub tokens: u64,
    pub cost: f64,
    pub outcome: &'static str,
}

/// The way to the ledger actor, which has a thread of its own.
#[derive(Clone)]
pub struct Ledger {
    actor: Addr<Writer>,
    inbox: Option<Arc<Mutex<Inbox>>>,
    metrics: Arc<Metrics>,
    recall_counts: Arc<Mutex<RecallCounts>>,
    counted: Arc<Counted>,
}

impl Ledger {
    pub fn spawn(store: Store, metrics: Arc<Metrics>) -> Self {
        let inbox = Arc::<Mutex<Inbox>>::default();
        let known = store::off_runtime(|| store.recall_counts(Timestamp(0))).and_then(Result::ok);
        let recall_counts = Arc::new(Mutex::new(known.unwrap_or_default()));
        let counted = Arc::<Counted>::default();
        let actor = Writer::spawn(store, metrics.clone(), inbox.clone(), counted.clone());
        Self { actor, inbox: Some(inbox), metrics, recall_counts, counted }
    }

    /// One that stores nothing.
    pub fn muted(&self) -> Self {
        Self { inbox: None, ..self.clone() }
    }

    pub fn record(&self, proxied: Proxied) {
        self.enter(Item::Request(proxied.into()));
    }

    /// Has the tokenizer count a request's prompt and its edits, before the request is recorded. A ledger that is behind
    /// goes by bytes instead.
    pub fn measure(&self, body: &Bytes, history: &History, edits: &[Edit], result: Measurement) {
        if let Some(inbox) = self.inbox.as_ref().filter(|inbox| inbox.lock().has_room_for_prompt()) {
            let prompt = Prompt::of(body, history, edits, &self.counted, result);
            inbox.lock().push(Item::Prompt(prompt.into()));
        }
    }

    /// Counts a request that was passed on without being understood.
    pub fn unread(&self, at: Timestamp, kind: &'static str) {
        self.enter(Item::Unread(at, kind));
    }

    pub(crate) fn rewrites(&self, rewrites: Rewrites) {
        for (hidden, count) in &rewrites.recall_counts {
            *self.recall_counts.lock().entry(rewrites.model.clone()).or_default().entry(*hidden).or_default() += *count;
        }
        if !(rewrites.applied.is_empty() && rewrites.observed.is_empty() && rewrites.recall_counts.is_empty()) {
            self.enter(Item::Rewrites(rewrites));
        }
    }

    /// How a model has taken each kind of cut.
    pub(crate) fn recall_counts(&self, model: &str) -> BTreeMap<Hidden, RecallCount> {
        self.recall_counts.lock().get(model).cloned().unwrap_or_default()
    }

    pub fn judgment(&self, judgment: Judgment) {
        self.enter(Item::Judgment(judgment));
    }

    /// Books the price of a ping that `observe` mode did not send.
    pub(crate) fn observed_ping(&self, at: Timestamp, conversation: String, priced_as: String, price: Dollars) {
        let decision = Decision::KeepWarm.id().to_owned();
        let row =
            SavingRow { at, conversation, model: priced_as, decision, would_save: -price, ..SavingRow::default() };
        self.enter(Item::Saving(row));
    }

    fn enter(&self, item: Item) {
        let had_room = self.inbox.as_ref().is_none_or(|inbox| inbox.lock().push(item));
        if !had_room {
            self.metrics.fault("ledger_full", &"the ledger is behind, and drops what it has no room for");
        }
    }

    /// From now on, deletes what is past the store's limits. It is for a proxy alone: a command that only looks may not
    /// have the proxy's settings.
    pub fn start_retention(&self) {
        self.actor.do_send(Retain);
    }

    /// Returns once everything recorded so far is in the store, or the store has refused it and it waits.
    pub async fn flush(&self) {
        self.actor.send(Flush { asked_at: Instant::now() }).await.ok();
    }

    /// The last flush, which waits a while for the store. Returns how many requests and judgments are lost.
    pub async fn close(&self) -> usize {
        self.actor.send(Close).await.unwrap_or(0)
    }
}
