//! One request's dealings with its conversation.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use actix::Addr;
use actix::dev::Request;
use trommel_core::bill::Usage;
use trommel_core::conversation::{Circumstances, Clues, FirstReply, Identity, Kind, Miss, Role, Snapshot};
use trommel_core::history::Key;
use trommel_core::planning::Effect;
use trommel_core::repair::{Breakpoint, Change};
use trommel_core::time::Moment;
use trommel_io::store::Progress;

use super::Conversations;
use super::actor::{Begin, Compacting, Conversation, Finished, Past};
use super::keep_warm::{Ending, Outcome, PingPermit};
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

    /// Ends a request that the provider answered, and notes in `facts` how it fared with the cache.
    pub fn finish(
        self,
        all: &Conversations,
        effect: &mut Effect,
        usage: Option<Usage>,
        ending: Option<Ending>,
        said: &FirstReply,
        facts: &mut Facts,
    ) {
        // The harness's own ping may come as a side call. One that only checks a key or counts tokens reads no cache.
        let only_reads = usage.is_some_and(|usage| usage.output <= 1 && usage.cached > Some(0));
        if self.role == Role::Side && ending == Some(Ending::Limit) && only_reads {
            all.stop_pings(&self.identity.id, true);
        }
        let Some(Underway { actor, mut snapshot, began, words, tail, is_summary, past, .. }) = self.underway else {
            return;
        };
        let (previous, usage) = (past.snapshot.as_deref(), usage.unwrap_or_default());
        // A gateway may grant less than was asked, and a mere read leaves the lifetime as it was.
        let read =
            previous.filter(|_| usage.written == 0 && usage.cached > Some(0)).map(|snapshot| snapshot.long_cache);
        effect.long_cache = usage.is_kept_long().or(read).unwrap_or(effect.long_cache);
        snapshot.long_cache = effect.long_cache;
        let (usage, tail) = (effect.with_lifetime(usage), said.key(words).filter(|_| !is_summary).or(tail));
        snapshot.input_tokens = usage.input();
        let circumstances = Circumstances {
            cached_tokens: usage.cached,
            lifetime: previous.and_then(|previous| effect.model.lifetime(previous.long_cache)),
            follows_compaction: past.is_compacting,
            is_summary,
            has_batch: effect.batch.is_some(),
            keeps_order: effect.repair.keeps_order,
            // A gateway may add a breakpoint of its own.
            lacks_breakpoint: effect.repair.breakpoint == Breakpoint::Missing
                && usage.written == 0
                && usage.cached == Some(0),
        };
        facts.miss = previous.and_then(|previous| Miss::between(previous, &snapshot, circumstances));
        if let Some(previous) = previous.filter(|_| facts.miss.is_some() || circumstances.keeps_order) {
            effect.repair.change = Change::between(previous, &snapshot, circumstances);
        }
        let outcome = Outcome { previous, circumstances, effect, usage, ending, role: self.role, began };
        let plan = all.keep_warm.settle(&outcome, &mut snapshot, facts, self.permit);
        actor.do_send(Finished(Progress { identity: self.identity, snapshot: snapshot.into(), tail }, plan));
    }
}
