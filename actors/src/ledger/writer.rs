//! The actor that takes items from the inbox to the store, and keeps them until the store has them.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message, System};
use backon::{BlockingRetryable, ConstantBuilder};
use parking_lot::Mutex;
use trommel_core::time::Timestamp;
use trommel_io::store::{self, Booking, BookingId, Store};

use super::inbox::{Backlog, Inbox, Item};
use super::prompt::Counted;
use super::tokenizers::Tokenizers;
use super::{Metrics, rows};

/// The inbox is emptied this often. Waking for each request would take a core just when the upstream call needs one,
/// and writing in batches keeps out of the way of the journal's commits. A killed process loses this much.
const FLUSH_INTERVAL: Duration = Duration::from_millis(500);
const RETENTION_INTERVAL: Duration = Duration::from_secs(300);
/// How long a process that ends waits for a store that cannot be written.
const CLOSING_WAIT_LIMIT: Duration = Duration::from_secs(10);
/// Few enough for a transaction that a request's commit hardly waits behind.
const ROWS_AT_ONCE: usize = 200;

pub struct Writer {
    store: Store,
    metrics: Arc<Metrics>,
    inbox: Arc<Mutex<Inbox>>,
    counted: Arc<Counted>,
    tokenizers: Tokenizers,
    waiting: VecDeque<(Booking, Backlog)>,
    /// That of the first waiting booking.
    next: BookingId,
    failed_at: Option<Instant>,
}

impl Writer {
    /// It gets a thread and a system of its own. On a signal the server stops its whole system, and the last rows are
    /// written after that.
    pub fn spawn(store: Store, metrics: Arc<Metrics>, inbox: Arc<Mutex<Inbox>>, counted: Arc<Counted>) -> Addr<Self> {
        let next = BookingId { writer: RandomState::new().hash_one(Timestamp::now().0).cast_signed(), number: 0 };
        let tokenizers = Tokenizers::new(store::off_runtime(|| Tokenizers::stored(&store)).unwrap_or_default());
        let writer =
            Self { store, metrics, inbox, counted, tokenizers, waiting: VecDeque::new(), next, failed_at: None };
        let (sender, address) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            let system = System::new();
            system.block_on(async { sender.send(writer.start()).ok() });
            system.run()
        });
        address.recv().expect("the ledger's thread starts")
    }

    /// A booking that was tried once may have been stored, so new items always begin a new one.
    fn empty_inbox(&mut self) {
        let mut items = self.inbox.lock().take().into_iter().peekable();
        while items.peek().is_some() {
            let (mut booking, mut backlog) = (Booking::default(), Backlog::default());
            while let Some(item) = items.next_if(|_| booking.rows() < ROWS_AT_ONCE) {
                backlog.add(&item);
                match item {
                    Item::Prompt(prompt) => prompt.measure(&self.counted),
                    Item::Request(proxied) => {
                        let edits = self.tokenizers.count(&proxied, &mut booking);
                        rows::enter_request(&mut booking, &proxied, &edits, &self.metrics);
                    }
                    Item::Rewrites(rewrites) => rows::enter_rewrites(&mut booking, &rewrites, &self.metrics),
                    Item::Saving(row) => {
                        self.metrics.observed(&row.decision, row.would_save);
                        booking.savings.push(row);
                    }
                    Item::Unread(at, kind) => booking.unread.push((at, kind)),
                    Item::Judgment(judgment) => rows::enter_judgment(&mut booking, judgment, &self.metrics),
                }
            }
            // Room for a few more rows would be most of a small booking's memory, through a long outage.
            booking.requests.shrink_to_fit();
            if booking.rows() == 0 {
                self.inbox.lock().release(backlog);
            } else {
                self.waiting.push_back((booking, backlog));
            }
        }
    }

    fn write_waiting(&mut self) -> store::Result<()> {
        while let Some((booking, backlog)) = self.waiting.front() {
            self.store.book(self.next, booking, Timestamp::now())?;
            self.inbox.lock().release(*backlog);
            self.next.number += 1;
            self.waiting.pop_front();
        }
        self.store.tidy()
    }

    fn flush(&mut self) {
        self.empty_inbox();
        if !self.waiting.is_empty() && self.off_runtime("ledger_write", Self::write_waiting).is_none() {
            self.failed_at = Some(Instant::now());
        }
    }

    /// The pause follows each flush, so that a store that is slow to fail leaves time for the mailbox.
    fn flush_regularly(&mut self, context: &mut Context<Self>) {
        self.flush();
        context.run_later(FLUSH_INTERVAL, Self::flush_regularly);
    }

    fn expire(&mut self) {
        if let Some(size) = self.off_runtime("retention", |writer| writer.store.expire(Timestamp::now())) {
            self.metrics.store(&size);
        }
    }

    fn off_runtime<T: Send>(
        &mut self,
        task: &'static str,
        job: impl FnOnce(&mut Self) -> store::Result<T> + Send,
    ) -> Option<T> {
        store::off_runtime(|| job(self))?.inspect_err(|error| self.metrics.fault(task, error)).ok()
    }
}

impl Actor for Writer {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.flush_regularly(context);
    }
}

#[derive(Message)]
#[rtype(result = "()")]
pub struct Retain;

impl Handler<Retain> for Writer {
    type Result = ();

    fn handle(&mut self, _: Retain, context: &mut Context<Self>) {
        self.expire();
        context.run_interval(RETENTION_INTERVAL, |writer, _| writer.expire());
    }
}

#[derive(Message)]
#[rtype(result = "()")]
pub struct Flush {
    pub asked_at: Instant,
}

impl Handler<Flush> for Writer {
    type Result = ();

    /// All who waited through one failure share it, or each would wait for a failure of their own.
    fn handle(&mut self, Flush { asked_at }: Flush, _: &mut Context<Self>) {
        if self.failed_at > Some(asked_at) { self.empty_inbox() } else { self.flush() }
    }
}

/// The answer is the number of requests and judgments that could not be stored.
#[derive(Message)]
#[rtype(result = "usize")]
pub struct Close;

impl Handler<Close> for Writer {
    type Result = usize;

    fn handle(&mut self, _: Close, _: &mut Context<Self>) -> usize {
        let start = Instant::now();
        let flush = || {
            self.flush();
            if self.waiting.is_empty() { Ok(()) } else { Err(self.inbox.lock().backlog.money_records) }
        };
        let pauses = ConstantBuilder::new().with_delay(FLUSH_INTERVAL).without_max_times();
        flush.retry(pauses).when(|_| start.elapsed() < CLOSING_WAIT_LIMIT).call().err().unwrap_or(0)
    }
}
