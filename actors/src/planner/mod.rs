//! Takes a request's history through the journal and the decisions, and returns the edits to send.

mod attempt;
mod batch;
mod commit;
mod intake;
mod lookup;
mod memory;
mod skills;
mod step;
mod timeline;

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use actix::{Actor, Addr, Context, Handler, Message, ResponseFuture};

use self::attempt::Planner;
pub use self::memory::Memory;
use crate::admission::Admission;
use crate::disclosure::Disclosure;
use crate::forgetting::Forgetting;
use crate::judge::{self, Judge, JudgeState};
use crate::ledger::{Ledger, Metrics, Report};
use crate::recall::Recall;
use crate::test_log::TestLog;
use trommel_core::decision::{Decision, Mode, Modes};
use trommel_core::history::{Edit, History};
use trommel_core::models::Models;
use trommel_core::output::{Intent, Tools};
use trommel_core::secret::Secret;
use trommel_core::time::Timestamp;
use trommel_core::{forgetting, shortening};
use trommel_io::store::Store;

/// The settings that govern new decisions. A request sees one version of them throughout.
#[derive(Clone)]
pub struct Policy {
    pub modes: Modes,
    /// Modes that hold for one conversation.
    pub overrides: HashMap<(String, Decision), Mode>,
    pub admission: Arc<shortening::Settings>,
    pub forgetting: forgetting::Settings,
    pub judge: Arc<judge::Settings>,
    /// The process's own secret values.
    pub secrets: Vec<Secret>,
    pub tools: Arc<Tools>,
    pub models: Arc<Models>,
}

impl Policy {
    fn exempts(&self, intent: &Intent) -> bool {
        self.admission.exempt_tools.iter().any(|name| intent.is_tool(name))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Generate,
    /// The client asked for no new decisions. What is new goes whole, and stays whole.
    Skip,
    /// Counting, compaction, or a history that the provider holds: it gets the edits already made, and leaves no trace.
    Inspect,
}

#[derive(Message)]
#[rtype(result = "Result<Plan, JournalUnreadable>")]
pub struct Request {
    pub history: Arc<History>,
    pub purpose: Purpose,
    pub policy: Arc<Policy>,
    pub conversation: String,
    /// The upstream's host.
    pub host: String,
    /// The harness's own id for the session, if it sends one.
    pub session: String,
    /// The credentials that the request carries. They are known only so that they can be redacted.
    pub keys: Vec<Secret>,
    /// Whether the request asks for the provider's long cache lifetime.
    pub long_cache: bool,
    pub now: Timestamp,
}

pub struct Plan {
    /// In the order of the request's bytes.
    pub edits: Vec<Edit>,
    pub report: Report,
}

/// The journal cannot say how the history was sent, and the model would reject or lose reasoning over a guess.
#[derive(Debug, thiserror::Error)]
#[error("trommel cannot read its journal ({0}), and this model needs its history exactly as it was sent; try again")]
pub struct JournalUnreadable(String);

/// What all of a process's conversation actors share.
#[derive(Clone)]
pub struct Shared {
    pub store: Store,
    pub memory: Arc<Memory>,
    pub metrics: Arc<Metrics>,
    pub ledger: Ledger,
    pub judge_state: Arc<JudgeState>,
}

/// The actors that one thread's conversations turn to. They run on that thread too, so a message costs no wake-up.
struct Crew {
    shared: Shared,
    recall: Addr<Recall>,
    test_log: Addr<TestLog>,
    admission: Addr<Admission>,
    forgetting: Addr<Forgetting>,
    disclosure: Addr<Disclosure>,
}

pub struct Conversation(Rc<Crew>);

impl Conversation {
    pub fn spawn(shared: Shared, judge: &Addr<Judge>) -> Addr<Self> {
        let recall = Recall(shared.store.clone()).start();
        Self(Rc::new(Crew {
            shared,
            recall,
            test_log: TestLog(judge.clone()).start(),
            admission: Admission(judge.clone()).start(),
            forgetting: Forgetting(judge.clone()).start(),
            disclosure: Disclosure(judge.clone()).start(),
        }))
        .start()
    }
}

impl Actor for Conversation {
    type Context = Context<Self>;
}

impl Handler<Request> for Conversation {
    type Result = ResponseFuture<Result<Plan, JournalUnreadable>>;

    fn handle(&mut self, request: Request, _: &mut Context<Self>) -> Self::Result {
        let crew = self.0.clone();
        Box::pin(async move { Planner::new(&crew, &request).plan().await })
    }
}
