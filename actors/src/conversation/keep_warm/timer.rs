//! The pings of one pause, timed by the conversation's actor.

use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{ActorFutureExt, AsyncContext, Context, Handler, Message, WrapFuture};
use trommel_core::billing::Dollars;
use trommel_core::conversation::{CacheOutcome, Snapshot};
use trommel_core::decision::Mode;
use trommel_core::history::Key;
use trommel_core::keep_warm::{Cached, PingBalance};
use trommel_core::planning::Effect;
use trommel_core::time::{Moment, Timestamp};
use trommel_io::store::{self, Progress, Store};

use super::super::actor::{Conversation, IDLE_LIMIT};
use super::{PingPermit, PingSettings, Pinger};
use crate::ledger::{Facts, Proxied};

/// Pings that are under way count at their worst price, so one that meets the cap may fit a moment later.
const TRIES_AT_THE_CAP: u32 = 10;

/// What it takes to ping after a request.
pub struct PingPlan {
    cached: Cached,
    settings: Arc<dyn PingSettings>,
    priced_as: String,
    token: Option<Key>,
    /// The start of the latest use of the cache.
    used_at: Moment,
    /// `None` in `observe` mode.
    held: Option<Arc<HeldRequest>>,
}

/// A request to send again, and what the ledger is told each time.
struct HeldRequest {
    pinger: Arc<dyn Pinger>,
    effect: Effect,
    facts: Facts,
}

/// The time after a request, for as long as a ping is still to come. Dropping it drops the key and the body.
pub struct Pause {
    plan: PingPlan,
    progress: Progress,
    pings_left: u32,
    /// How long after the latest use of the cache the next ping is tried.
    due_after: Duration,
    is_pinging: bool,
}

impl PingPlan {
    pub(in super::super) fn new(
        cached: Cached,
        permit: PingPermit,
        began: Moment,
        effect: &Effect,
        facts: &Facts,
    ) -> Self {
        let hold = |pinger| {
            let Facts { host, role, harness, project, user, experiment_group, .. } = facts.clone();
            let facts =
                Facts { host, role, harness, project, user, experiment_group, is_ping: true, ..Facts::default() };
            Arc::new(HeldRequest { pinger, effect: effect.clone(), facts })
        };
        Self {
            cached,
            settings: permit.settings,
            priced_as: effect.model.name.clone(),
            token: permit.token,
            used_at: began,
            held: permit.pinger.map(hold),
        }
    }
}

impl Pause {
    fn time_to_ping(&self) -> Duration {
        self.due_after.saturating_sub(self.plan.used_at.elapsed())
    }

    /// Puts the ping off a little, unless the cache would be gone by then.
    fn put_off(&mut self) -> bool {
        let Cached { lifetime, .. } = self.plan.cached;
        let delay = (lifetime - self.plan.cached.interval()) / TRIES_AT_THE_CAP;
        (self.due_after, self.is_pinging) = (self.plan.used_at.elapsed() + delay, false);
        self.due_after + delay < lifetime
    }

    fn is_allowed(&self) -> bool {
        let mode = if self.plan.held.is_some() { Mode::Active } else { Mode::Observe };
        self.plan.settings.mode(&self.progress.identity.id) == mode
    }
}

/// Takes a ping's worst price out of the day's allowance, or says why there is to be no ping. `cap` is `None` for one
/// that is only observed. The store is asked, since any process may have changed what it holds.
fn reserve(
    store: &Store,
    settings: &dyn PingSettings,
    Progress { identity, snapshot, .. }: &Progress,
    token: Option<Key>,
    now: Timestamp,
    cached: Cached,
    cap: Option<f64>,
) -> store::Result<Option<&'static str>> {
    if store.last_snapshot(&identity.id)?.is_some_and(|latest| latest.at > snapshot.at) {
        return Ok(Some("served_elsewhere"));
    }
    if store.was_deleted_since(&identity.id, snapshot.at)? {
        return Ok(Some("deleted"));
    }
    if let Some(token) = token
        && !store.users()?.iter().any(|user| user.token_hash == token)
    {
        return Ok(Some("person_removed"));
    }
    if settings.is_over_budget(identity.user.as_deref())? {
        return Ok(Some("over_budget"));
    }
    let is_affordable =
        cap.map_or(Ok(true), |cap| store.reserve_ping(now, [cached.ping_price, cached.worst_price], cap))?;
    Ok((!is_affordable).then_some("over_cap"))
}

impl Conversation {
    pub(in super::super) fn begin_pause(
        &mut self,
        progress: &Progress,
        plan: Option<PingPlan>,
        context: &mut Context<Self>,
    ) {
        self.pause = plan.and_then(|plan| {
            let (snapshot, user) = (&progress.snapshot, progress.identity.user.as_deref().unwrap_or_default());
            let pings_left = self.all.pings_worth_sending(&plan.cached, &snapshot.balance, user);
            (pings_left > 0).then(|| Pause {
                due_after: plan.cached.interval(),
                plan,
                progress: progress.clone(),
                pings_left,
                is_pinging: false,
            })
        });
        self.set_alarm(context);
    }

    /// An earlier alarm is left to ring and set the next one, so that a busy conversation does not set one at each request.
    fn set_alarm(&mut self, context: &mut Context<Self>) {
        let Some(rest) = self.pause.as_ref().filter(|pause| !pause.is_pinging).map(Pause::time_to_ping) else { return };
        let due = Instant::now() + rest;
        self.stay_for(rest + IDLE_LIMIT);
        if self.alarm.is_none_or(|(at, _)| due < at) {
            let alarm = (due, context.run_later(rest, Self::ping_if_due));
            self.alarm.replace(alarm).into_iter().for_each(|(_, later)| _ = context.cancel_future(later));
        }
    }

    fn ping_if_due(&mut self, context: &mut Context<Self>) {
        self.alarm = None;
        self.pause.take_if(|pause| !pause.is_allowed());
        let now = Timestamp::now();
        let Some(pause) = self.pause.as_mut().filter(|pause| !pause.is_pinging && pause.time_to_ping().is_zero())
        else {
            return self.set_alarm(context);
        };
        pause.is_pinging = true;
        let (store, progress, PingPlan { cached, token, .. }) =
            (self.all.store.clone(), pause.progress.clone(), &pause.plan);
        let (cached, token, settings) = (*cached, *token, pause.plan.settings.clone());
        let cap = pause.plan.held.as_ref().map(|_| pause.plan.settings.daily_dollars());
        let asked_at = progress.snapshot.at;
        let reserved =
            async move { store.ask(move |store| reserve(store, &*settings, &progress, token, now, cached, cap)).await };
        context.spawn(reserved.into_actor(self).map(move |reserved, this, context| {
            let obstacle = reserved.unwrap_or_else(|error| {
                this.all.metrics.fault("conversation_store", &error);
                Some("store_failed")
            });
            let is_paid = obstacle.is_none() && cap.is_some();
            let is_late = |pause: &Pause| pause.plan.used_at.elapsed() >= cached.lifetime;
            let obstacle = obstacle.or(match this.pause_after(asked_at) {
                None => Some("overtaken"),
                Some(pause) => is_late(pause).then_some("too_late"),
            });
            let Some(obstacle) = obstacle else { return this.ping(now, context) };
            if obstacle == "over_cap" && this.pause_after(asked_at).is_some_and(Pause::put_off) {
                return this.set_alarm(context);
            }
            this.all.metrics.ping(obstacle);
            this.pause.take_if(|pause| pause.progress.snapshot.at == asked_at);
            if is_paid {
                this.refund(now, cached.worst_price);
            }
        }));
    }

    /// The pause, unless the conversation has gone on since the request at that time.
    fn pause_after(&mut self, asked_at: Timestamp) -> Option<&mut Pause> {
        self.pause.as_mut().filter(|pause| pause.progress.snapshot.at == asked_at)
    }

    fn ping(&mut self, paid_at: Timestamp, context: &mut Context<Self>) {
        let Some(pause) = &mut self.pause else { return };
        let (Cached { ping_price: price, worst_price, .. }, progress) = (pause.plan.cached, pause.progress.clone());
        (pause.plan.used_at, pause.due_after) = (Moment::now(), pause.plan.cached.interval());
        pause.pings_left -= 1;
        let at = pause.plan.used_at.wall;
        let Some(held) = pause.plan.held.clone() else {
            self.all.keep_warm.ledger.observed_ping(
                at,
                progress.identity.id.clone(),
                pause.plan.priced_as.clone(),
                price,
            );
            self.all.metrics.ping("observed");
            self.amend(&progress, |balance| {
                (balance.net, balance.would_have_pinged_at) = (balance.net - price, Some(at))
            });
            return self.await_next_ping(progress.snapshot.at, context);
        };
        // A request that comes before the ping's answer already gains by it.
        let earlier = self.past.snapshot.as_ref().and_then(|snapshot| snapshot.balance.pinged_at);
        self.amend(&progress, |balance| (balance.net, balance.pinged_at) = (balance.net - price, Some(at)));
        context.spawn(held.pinger.ping().into_actor(self).map(move |(status, usage), this, context| {
            let is_billed = (200..300).contains(&status);
            let outcome = match usage.as_ref().filter(|_| is_billed).map(|usage| usage.counts) {
                // A gateway may take a limit of zero for no limit.
                Some(counts) if counts.output.0 > 1 => "answered",
                Some(counts) if counts.cached.0 > 0 && counts.written <= counts.cached => "kept",
                Some(_) => "rewrote",
                None => "failed",
            };
            // Nobody waits for a ping, so it has no duration.
            let cache = CacheOutcome { is_long: held.effect.long_cache, ..CacheOutcome::default() };
            let (effect, facts) = (Some(Effect { at, ..held.effect.clone() }), held.facts.clone());
            this.all
                .keep_warm
                .memory
                .cache_uses
                .end(&held.effect, (outcome != "failed").then_some(held.effect.long_cache));
            let proxied = Proxied { at, effect, status, usage, cache, facts };
            // A ping that got no usable answer may have been billed all the same, and one that was turned away was not.
            let unknown = if is_billed || [502, 504].contains(&status) { worst_price } else { Dollars::ZERO };
            this.refund(
                paid_at,
                worst_price - proxied.usage.as_ref().map_or(unknown, |_| proxied.account().0.spend.total()),
            );
            if outcome != "failed" {
                this.all.keep_warm.memory.note_use(
                    &progress.identity.id,
                    &progress.snapshot.host,
                    &progress.snapshot.model,
                    at,
                );
            }
            if outcome != "kept" {
                let pinged_at = if outcome == "failed" { earlier } else { Some(at) };
                this.amend(&progress, |balance| (balance.is_stopped, balance.pinged_at) = (true, pinged_at));
                (this.pause, this.is_stopped) = (None, true);
            }
            this.all.metrics.ping(outcome);
            this.all.keep_warm.ledger.record(proxied);
            this.await_next_ping(progress.snapshot.at, context);
        }));
    }

    fn await_next_ping(&mut self, asked_at: Timestamp, context: &mut Context<Self>) {
        let Some(pause) = self.pause_after(asked_at) else { return };
        pause.is_pinging = false;
        self.pause.take_if(|pause| pause.pings_left == 0);
        self.set_alarm(context);
    }

    /// Changes the balance, here and in the store, if the request of `progress` is still the latest.
    fn amend(&mut self, progress: &Progress, change: impl FnOnce(&mut PingBalance)) {
        if let Some(snapshot) = self.past.snapshot.as_mut().filter(|snapshot| snapshot.at == progress.snapshot.at) {
            change(&mut Arc::<Snapshot>::make_mut(snapshot).balance);
            self.all.save_soon(Progress { snapshot: snapshot.clone(), ..progress.clone() });
        }
    }

    fn refund(&self, paid_at: Timestamp, dollars: Dollars) {
        let all = self.all.clone();
        actix::spawn(async move {
            if let Err(error) = all.store.ask(move |store| store.refund_ping(paid_at, dollars)).await {
                all.metrics.fault("conversation_store", &error);
            }
        });
    }
}

/// The settings have changed, or the clock has jumped.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Reconsider;

impl Handler<Reconsider> for Conversation {
    type Result = ();

    fn handle(&mut self, _: Reconsider, context: &mut Context<Self>) {
        self.pause.take_if(|pause| !pause.is_allowed());
        self.set_alarm(context);
    }
}

/// Ends the pings of this pause.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Stop {
    pub for_good: bool,
}

impl Handler<Stop> for Conversation {
    type Result = ();

    fn handle(&mut self, Stop { for_good }: Stop, _: &mut Context<Self>) {
        self.pause = None;
        self.is_stopped |= for_good;
    }
}
