//! `cache.keep-warm`: pings a paused conversation's cache, or in `observe` mode books what that would have done.

mod credit;
mod timer;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::LocalBoxFuture;
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use trommel_core::billing::Usage;
use trommel_core::decision::Mode;
use trommel_core::history::Key;
use trommel_core::keep_warm::{Cached, Gaps, PingBalance};
use trommel_core::time::Timestamp;

pub(super) use self::credit::Answered;
pub(super) use self::timer::{Pause, PingPlan};
use self::timer::{Reconsider, Stop};
use super::{Conversations, PREFIXES};
use crate::ledger::Ledger;
use crate::planner::Memory;

const GAPS_FRESH_FOR: Duration = Duration::from_hours(1);

/// The settings as they are when a ping is due.
pub trait PingSettings: Send + Sync {
    fn mode(&self, conversation: &str) -> Mode;
    fn daily_dollars(&self) -> f64;
    /// Whether a budget stops this person's requests. It blocks on the store.
    fn is_over_budget(&self, person: Option<&str>) -> trommel_io::store::Result<bool>;
}

/// A request as it went upstream, with its key.
pub trait Pinger: Send + Sync {
    /// Sends it once more, asking for no output. The answer is the status and the usage.
    fn ping(&self) -> LocalBoxFuture<'static, (u16, Option<Usage>)>;
}

/// Comes with a request whose cache may be kept warm.
pub struct PingPermit {
    pub settings: Arc<dyn PingSettings>,
    /// `None` in `observe` mode.
    pub pinger: Option<Arc<dyn Pinger>>,
    /// The hash of the personal token that the request came with.
    pub token: Option<Key>,
}

/// What the pings of all conversations share.
pub(super) struct KeepWarm {
    ledger: Ledger,
    pub(super) memory: Arc<Memory>,
    /// By user, and when the ledger was last asked for them.
    gaps: Mutex<(HashMap<String, Gaps>, Option<Instant>)>,
    /// When each head of a prompt, its tools and system text, was last sent. Conversations keep it cached for each other.
    heads: Cache<(u64, String), Timestamp>,
}

impl KeepWarm {
    pub fn new(ledger: Ledger, memory: Arc<Memory>) -> Self {
        Self { ledger, memory, gaps: Mutex::default(), heads: Cache::new(PREFIXES) }
    }
}

impl Conversations {
    /// Has each conversation drop the request that it holds, if the settings no longer allow its pings.
    pub fn reconsider_pings(&self) {
        self.live.iter().for_each(|actor| actor.do_send(Reconsider));
    }

    /// Has a conversation drop the request that it holds. Unless that is `for_good`, its next request may be pinged.
    pub fn stop_pings(&self, id: &str, for_good: bool) {
        if let Some(actor) = self.live.get(id) {
            actor.do_send(Stop { for_good });
        }
    }

    /// It goes by the gaps that are known, and has them read again in the background when they are old.
    fn pings_worth_sending(self: &Arc<Self>, cached: &Cached, balance: &PingBalance, user: &str) -> u32 {
        let (by_user, asked_at) = &mut *self.keep_warm.gaps.lock();
        if asked_at.is_none_or(|at| at.elapsed() > GAPS_FRESH_FOR) {
            *asked_at = Some(Instant::now());
            let all = self.clone();
            actix::spawn(async move {
                match all.store.ask(|store| store.gaps(Timestamp::now())).await {
                    Ok(by_user) => all.keep_warm.gaps.lock().0 = by_user,
                    Err(error) => all.metrics.fault("conversation_store", &error),
                }
            });
        }
        cached.pings(balance, by_user.get(user).unwrap_or(&Gaps::default()))
    }
}
