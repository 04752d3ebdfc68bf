//! One actor for each decision. Each runs the rules of `trommel_core`, and asks the judge what they cannot settle.

mod admission;
mod disclosure;
mod forgetting;
mod test_log;

use std::sync::Arc;

use trommel_core::disclosure::NewCatalog;
use trommel_core::disclosure::catalog::Skill;
use trommel_core::forgetting::sweep::Forgotten;
use trommel_core::forgetting::{CacheKey, CacheUse, OldResults};
use trommel_core::history::{History, Key, RecallId, Rewrite};
use trommel_core::planning::{Deciders, Log};
use trommel_core::recall::Unreadable;
use trommel_core::shortening::NewResult;
use trommel_io::store::{Reader, Store};

use self::admission::{Admission, Shorten};
use self::disclosure::{Announce, Disclosure, Hide};
use self::forgetting::{Forget, Forgetting, Sweep};
use self::test_log::{Fold, TestLog};
use crate::isolation::Panicked;
use crate::judge::{Judge, JudgeContext};
use crate::ledger::Metrics;
use crate::planner::Memory;
use crate::worker::{Capacity, NoAnswer, Worker};

/// Most of a running job's time is a wait for the judge.
const CAPACITY: Capacity = Capacity { at_once: 64, waiting: 2048 };

/// One thread's actors. They run on that thread, so a message costs no wake-up.
pub struct DecisionActors {
    admission: Worker<Admission>,
    test_log: Worker<TestLog>,
    forgetting: Worker<Forgetting>,
    disclosure: Worker<Disclosure>,
}

impl DecisionActors {
    pub fn start(judge: &Judge) -> Self {
        Self {
            admission: Worker::start(Admission(judge.clone()), CAPACITY),
            test_log: Worker::start(TestLog(judge.clone()), CAPACITY),
            forgetting: Worker::start(Forgetting(judge.clone()), CAPACITY),
            disclosure: Worker::start(Disclosure(judge.clone()), CAPACITY),
        }
    }
}

/// The actors, as one request asks them.
pub struct RequestDeciders<'a> {
    pub actors: &'a DecisionActors,
    pub history: &'a Arc<History>,
    pub context: Arc<JudgeContext>,
    pub user: Option<&'a str>,
    pub store: &'a Store,
    pub memory: &'a Memory,
    pub metrics: &'a Metrics,
}

impl RequestDeciders<'_> {
    /// An actor that is full or has panicked is counted, and costs only its answer.
    fn answer<T>(&self, answer: Result<Result<T, Panicked>, NoAnswer>) -> Option<T> {
        let count = |cause: &NoAnswer| {
            self.metrics.fault(if *cause == NoAnswer::Full { "actor_full" } else { "rule_panic" }, cause);
        };
        answer.and_then(|answer| Ok(answer?)).inspect_err(count).ok()
    }

    fn job(&self, result: Arc<NewResult>) -> Shorten {
        Shorten { result, history: self.history.clone(), context: self.context.clone() }
    }
}

impl Deciders for RequestDeciders<'_> {
    async fn fold_log(&self, result: Arc<NewResult>, only_detect: bool) -> Option<Log> {
        let fold = Fold { job: self.job(result), only_detect };
        self.answer(self.actors.test_log.ask(fold).await).unwrap_or(Some(Log(None)))
    }

    async fn shorten(&self, result: Arc<NewResult>) -> Option<Rewrite> {
        self.answer(self.actors.admission.ask(self.job(result)).await)?
    }

    async fn forget(&self, results: OldResults) -> Vec<(usize, Rewrite)> {
        self.answer(self.actors.forgetting.ask(Forget(results, self.context.clone())).await).unwrap_or_default()
    }

    async fn sweep(&self, results: OldResults, reasoning_bytes: usize) -> Option<Vec<Forgotten>> {
        self.answer(
            self.actors.forgetting.ask(Sweep { results, reasoning_bytes, context: self.context.clone() }).await,
        )?
    }

    async fn cache_uses(&self, key: CacheKey) -> Vec<(Key, CacheUse)> {
        let uses = self.memory.cache_uses.of(key.history, self.store).await;
        uses.inspect_err(|error| self.metrics.fault("store_read", error)).unwrap_or_default()
    }

    async fn hide_skills(&self, catalog: NewCatalog) -> Option<Rewrite> {
        self.answer(self.actors.disclosure.ask(Hide(catalog, self.context.clone())).await)?
    }

    async fn announce_skills(&self, hidden: Vec<Skill>, said: String) -> Option<Rewrite> {
        self.answer(self.actors.disclosure.ask(Announce { hidden, said, context: self.context.clone() }).await)?
    }

    async fn original(&self, id: RecallId, is_in_history: bool) -> Result<Option<String>, Unreadable> {
        let user = self.user.map(str::to_owned);
        let read = move |store: &Store| {
            store.original(id.as_str(), if is_in_history { Reader::Admin } else { Reader::Person(user.as_deref()) })
        };
        self.store.ask(read).await.map_err(|_| Unreadable)
    }
}
