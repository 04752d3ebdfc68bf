//! One live conversation. No handler waits for a plan or for the upstream, so its requests never queue.

use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{
    Actor, ActorFutureExt, ActorResponse, AsyncContext, Context, Handler, Message, SpawnHandle, Supervised, WrapFuture,
};
use trommel_core::conversation::Snapshot;
use trommel_io::store::Progress;

use super::Conversations;
use super::keep_warm::{Pause, PingPlan};

pub const IDLE_LIMIT: Duration = Duration::from_mins(10);

pub struct Conversation {
    id: String,
    pub(super) all: Arc<Conversations>,
    pub(super) past: Past,
    pub(super) pause: Option<Pause>,
    /// Whether its pings have ended for good. A request that was under way at the time does not know that.
    pub(super) is_stopped: bool,
    /// When the actor next looks whether a ping is due.
    pub(super) alarm: Option<(Instant, SpawnHandle)>,
    /// The model's turns in the latest request that began here. Unless a request follows on from it, the store may know more.
    turns: Option<usize>,
    stays_until: Instant,
}

/// What a request is compared with.
#[derive(Clone, Default)]
pub struct Past {
    /// The latest request that the provider answered.
    pub snapshot: Option<Arc<Snapshot>>,
    /// Whether a summary has been asked for since.
    pub is_compacting: bool,
}

impl Conversation {
    pub fn new(id: &str, all: Arc<Conversations>) -> Self {
        Self {
            id: id.to_owned(),
            all,
            past: Past::default(),
            pause: None,
            is_stopped: false,
            alarm: None,
            turns: None,
            stays_until: Instant::now() + IDLE_LIMIT,
        }
    }

    pub(super) fn stay_for(&mut self, span: Duration) {
        self.stays_until = self.stays_until.max(Instant::now() + span);
    }

    /// Once it is out of the registry, the actor ends with the last request that holds its address.
    fn leave_when_idle(&mut self, context: &mut Context<Self>) {
        match self.stays_until.checked_duration_since(Instant::now()) {
            Some(rest) => _ = context.run_later(rest, Self::leave_when_idle),
            None => drop(self.all.live.remove(&self.id)),
        }
    }

    /// Returns whether `snapshot` is the latest now.
    fn remember(&mut self, snapshot: &Arc<Snapshot>) -> bool {
        let is_latest = self.past.snapshot.as_ref().is_none_or(|known| known.at <= snapshot.at);
        if is_latest {
            self.past.snapshot = Some(snapshot.clone());
        }
        is_latest
    }
}

impl Actor for Conversation {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.leave_when_idle(context);
    }
}

impl Supervised for Conversation {
    fn restarting(&mut self, _: &mut Context<Self>) {
        (self.turns, self.pause, self.alarm) = (None, None, None);
    }
}

#[derive(Message)]
#[rtype(result = "Past")]
pub struct Begin {
    pub turns: usize,
    pub is_summary: bool,
}

impl Handler<Begin> for Conversation {
    type Result = ActorResponse<Self, Past>;

    fn handle(&mut self, Begin { turns, is_summary }: Begin, _: &mut Context<Self>) -> Self::Result {
        self.stay_for(IDLE_LIMIT);
        self.pause = None;
        let follows_on = match self.turns.replace(turns) {
            Some(seen) => turns == seen || turns == seen + 1,
            None => turns == 0 && !is_summary,
        };
        if follows_on {
            return ActorResponse::reply(self.past.clone());
        }
        let (store, id) = (self.all.store.clone(), self.id.clone());
        let stored = async move { store.ask(move |store| store.last_snapshot(&id)).await };
        ActorResponse::r#async(stored.into_actor(self).map(|stored, conversation, _| {
            match stored {
                Ok(Some(snapshot)) => _ = conversation.remember(&snapshot.into()),
                Ok(None) => {}
                Err(error) => conversation.all.metrics.fault("conversation_store", &error),
            }
            conversation.past.clone()
        }))
    }
}

/// The agent has asked for a summary of the history.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Compacting;

impl Handler<Compacting> for Conversation {
    type Result = ();

    fn handle(&mut self, _: Compacting, _: &mut Context<Self>) {
        self.stay_for(IDLE_LIMIT);
        self.pause = None;
        self.past.is_compacting = true;
    }
}

/// The provider has answered a request.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Finished(pub Progress, pub Option<PingPlan>);

impl Handler<Finished> for Conversation {
    type Result = ();

    fn handle(&mut self, Finished(mut progress, plan): Finished, context: &mut Context<Self>) {
        self.stay_for(IDLE_LIMIT);
        if self.is_stopped {
            Arc::make_mut(&mut progress.snapshot).balance.is_stopped = true;
        }
        if self.remember(&progress.snapshot) {
            self.past.is_compacting = false;
            self.begin_pause(&progress, plan, context);
            self.all.save_soon(progress);
        }
    }
}

#[cfg(test)]
mod tests {
    use actix::Supervisor;
    use trommel_io::store::Store;

    use super::*;
    use crate::ledger::Ledger;

    #[actix::test]
    async fn an_idle_actor_serves_the_requests_that_hold_it_and_then_ends() {
        let settings: toml::Table = include_str!("../../../config/trommel.toml").parse().unwrap();
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path(), &settings["store"].clone().try_into().unwrap()).unwrap();
        let all =
            Conversations::start(store.clone(), Arc::default(), Ledger::spawn(store, Arc::default()), Arc::default());
        let holders = Arc::strong_count(&all);
        let idle = Conversation { stays_until: Instant::now(), ..Conversation::new("idle", all.clone()) };
        let held = Supervisor::start(|_| idle);
        all.live.insert("idle".into(), held.clone());

        while !all.live.is_empty() {
            tokio::task::yield_now().await;
        }
        held.do_send(Compacting);
        assert!(held.send(Begin { turns: 0, is_summary: false }).await.unwrap().is_compacting);
        drop(held);
        let ended = async {
            while Arc::strong_count(&all) > holders {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(20), ended).await.expect("the actor ends");
    }
}
