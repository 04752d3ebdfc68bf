//! One request's dealings with its conversation.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use actix::Addr;
use actix::dev::Request;
use trommel_core::billing::Counts;
use trommel_core::conversation::{
    CacheOutcome, Circumstances, Clues, Ending, Identity, Kind, Miss, Reply, Role, Snapshot,
};
use trommel_core::history::Key;
use trommel_core::planning::Effect;
use trommel_core::repair::{Breakpoint, Change};
use trommel_core::time::Moment;
use trommel_io::store::Progress;

use super::Conversations;
use super::actor::{Begin, Compacting, Conversation, Finished, Past};
use super::keep_warm::{Answered, PingPermit, PingPlan};
use crate::ledger::Facts;

/// The longest that a response waits for an actor which is still reading the store.
const WAIT_LIMIT: Duration = Duration::from_millis(250);

pub struct Visit {
    pub identity: Arc<Identity>,
    /// A side call that resends a history belongs to that conversation, and still has this role of its own.
    pub role: Role,
    /// `None` for a request that leaves the conversation's last request as it is.
    underway: Option<Underway>,
    /// Set where pings may follow it.
    pub permit: Option<PingPermit>,
}

struct Underway {
    actor: Addr<Conversation>,
    snapshot: Snapshot,
    began: Moment,
    words: Key,
    tail: Option<Key>,
    is_summary: bool,
    asked: Option<Pin<Box<Request<Conversation, Begin>>>>,
    past: Past,
}

impl Visit {
    pub(super) fn begin(
        identity: Arc<Identity>,
        actor: Option<Addr<Conversation>>,
        clues: &Clues,
        snapshot: Snapshot,
    ) -> Self {
        let underway = match (actor, clues.kind) {
            (Some(actor), Kind::Next) => {
                let end = snapshot.digest.messages.last_chunk().filter(|_| clues.session.is_empty());
                let (tail, is_summary) = (end.map(|end| clues.tail(*end)), clues.is_summary);
                let asked = Some(Box::pin(actor.send(Begin { turns: snapshot.turns, is_summary })));
                Some(Underway {
                    actor,
                    snapshot,
                    began: Moment::now(),
                    words: clues.words,
                    tail,
                    is_summary,
                    asked,
                    past: Past::default(),
                })
            }
            (Some(actor), Kind::Compaction) => {
                actor.do_send(Compacting);
                None
            }
            _ => None,
        };
        Self {
            role: if clues.kind == Kind::Side { Role::Side } else { identity.role },
            identity,
            underway,
            permit: None,
        }
    }

    /// Collects the actor's reply. Called once the upstream has answered, this finds it waiting.
    pub async fn learn_past(&mut self) {
        if let Some(underway) = &mut self.underway
            && let Some(asked) = underway.asked.take()
            && let Ok(Ok(past)) = tokio::time::timeout(WAIT_LIMIT, asked).await
        {
            underway.past = past;
        }
    }

    /// Whether it is a request of its conversation, and no side call or compaction.
    pub fn is_next(&self) -> bool {
        self.underway.is_some()
    }

    /// Ends a request that the provider answered, and says how it fared with the cache.
    pub fn finish(self, all: &Conversations, effect: &Effect, reply: &Reply, facts: &Facts) -> CacheOutcome {
        let (usage, ending) = (reply.usage.clone().unwrap_or_default(), reply.ending);
        let Counts { written, cached, output, .. } = usage.counts;
        // The harness's own ping may come as a side call. One that only checks a key or counts tokens reads no cache.
        if self.role == Role::Side && ending == Some(Ending::Limit) && output.0 <= 1 && cached.0 > 0 {
            all.stop_pings(&self.identity.id, true);
        }
        let Some(Underway { actor, mut snapshot, began, words, tail, is_summary, past, .. }) = self.underway else {
            return CacheOutcome { is_long: effect.long_cache, ..CacheOutcome::default() };
        };
        let previous = past.snapshot.as_deref();
        // A gateway may grant less than was asked, and a mere read leaves the lifetime as it was.
        let read = previous.filter(|_| written.0 == 0 && cached.0 > 0).map(|snapshot| snapshot.long_cache);
        let is_long = usage.is_kept_long().or(read).unwrap_or(effect.long_cache);
        (snapshot.long_cache, snapshot.input_tokens) = (is_long, usage.counts.input());
        snapshot.sweepable = effect.sweepable;
        let circumstances = Circumstances {
            cached_tokens: usage.cached(),
            lifetime: previous.and_then(|previous| effect.model.lifetime(previous.long_cache)),
            follows_compaction: past.is_compacting,
            is_summary,
            has_batch: effect.batch.is_some(),
            keeps_order: effect.repair.keeps_order,
            // A gateway may add a breakpoint of its own.
            lacks_breakpoint: effect.repair.breakpoint == Breakpoint::Missing
                && usage.tells_reads
                && (written + cached).0 == 0,
        };
        let miss = previous.and_then(|previous| Miss::between(previous, &snapshot, circumstances));
        let compared = previous.filter(|_| miss.is_some() || circumstances.keeps_order);
        let change = compared.map(|previous| Change::between(previous, &snapshot, circumstances)).unwrap_or_default();
        let answered =
            Answered { previous, circumstances, effect, usage: &usage.as_asked(is_long), ending, role: self.role };
        let is_active = self.permit.as_ref().is_some_and(|permit| permit.pinger.is_some());
        let [kept, would_keep] = all.keep_warm.kept(&answered, &snapshot, is_active);
        let cache = CacheOutcome { is_long, miss, change, kept, would_keep };

        let left = answered.settle(&mut snapshot, &cache).zip(self.permit);
        let plan = left.map(|(cached, permit)| {
            PingPlan::new(cached, permit, began, &Effect { long_cache: is_long, ..effect.repeated() }, facts)
        });
        let tail = reply.said.key(words).filter(|_| !is_summary).or(tail);
        actor.do_send(Finished(Progress { identity: self.identity, snapshot: snapshot.into(), tail }, plan));
        cache
    }
}
