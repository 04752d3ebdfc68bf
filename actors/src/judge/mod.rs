//! The judgment kernel. A decision states questions about some items; a judge answers with probabilities; the decision
//! applies its threshold.

mod breaker;
mod evaluate;
mod kernel;
mod local;
mod protocol;
mod settings;
mod transport;

use std::sync::Arc;
use std::time::Instant;

use self::breaker::Breaker;
pub use self::evaluate::Evaluation;
use self::kernel::Kernel;
pub use self::local::{Embedder, Embeddings, rate_by_words};
pub use self::settings::{Choice, Endpoint, Settings};
use crate::ledger::Ledger;
use crate::worker::{Capacity, Does, NoAnswer, Worker};
pub use trommel_core::questions::Ratings;
use trommel_core::questions::Topic;
use trommel_core::secret::Secret;
use trommel_io::net::Client;

/// What all the judgments for one request or one research call have in common.
pub struct JudgeContext {
    pub settings: Arc<Settings>,
    pub deadline: Instant,
    /// For the ledger.
    pub conversation: String,
    /// Values that must not leave the machine, besides those that look like credentials.
    pub secrets: Vec<Secret>,
}

/// Asks a topic's questions about each item.
pub struct Inquiry {
    pub topic: &'static Topic,
    pub context: Arc<JudgeContext>,
    /// What the items are judged against: the person's task, or a research question.
    pub goal: String,
    /// What the agent is doing just now, if that is known.
    pub activity: String,
    pub items: Vec<String>,
    /// For items that come from pages, those pages in the items' order, the likeliest first. Otherwise empty.
    pub pages: Vec<Page>,
    /// The dollars that hang on the answer, which a paid judge's fee has to stay under. `None` if it is wanted anyway.
    pub stake: Option<trommel_core::billing::Dollars>,
}

pub struct Page {
    pub title: String,
    /// How many of the items are its own.
    pub items: usize,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    #[error("the judge was not asked: the text at stake is worth less than the fee and the wait")]
    NotWorthAsking,
    #[error("the judge is left alone for a while, after repeated failures")]
    Resting,
    #[error("the judge did not answer within the deadline")]
    Timeout,
    #[error("the judge cannot be reached: {0}")]
    Unreachable(String),
    #[error("the judge answered {status}: {body}")]
    Refused { status: u16, body: String },
    #[error("the state is too large for the judge")]
    Overflow,
    #[error("the judge's answer is invalid: {0}")]
    Invalid(String),
    #[error("the local judge failed: {0}")]
    Local(String),
}

impl Failure {
    /// One of a few words, for metrics and the ledger. A refusal's body may quote the input, so it goes in neither.
    pub fn outcome(&self) -> &'static str {
        match self {
            Self::NotWorthAsking => "not_worth_asking",
            Self::Resting => "resting",
            Self::Timeout => "timeout",
            Self::Unreachable(_) => "unreachable",
            Self::Refused { status: 401..=403, .. } => "unauthorized",
            Self::Refused { status: 429 | 529, .. } => "rate_limited",
            Self::Refused { .. } => "refused",
            Self::Overflow => "overflow",
            Self::Invalid(_) => "invalid",
            Self::Local(_) => "local_error",
        }
    }
}

/// What all of a process's judge actors share.
pub struct JudgeState {
    pub embedder: Arc<Embedder>,
    breaker: Breaker,
    ledger: Ledger,
}

impl JudgeState {
    pub fn new(settings: &Settings, ledger: Ledger) -> Arc<Self> {
        Arc::new(Self { embedder: Arc::new(Embedder::new(settings)), breaker: Breaker::default(), ledger })
    }

    pub fn is_resting(&self) -> bool {
        self.breaker.is_open(Instant::now())
    }

    /// Gives the judge a fresh start, as after its settings have changed.
    pub fn wake(&self) {
        self.breaker.succeeded();
    }
}

/// The way to a judge actor.
#[derive(Clone)]
pub struct Judge(Worker<Kernel>);

impl Judge {
    pub fn start(judge_state: Arc<JudgeState>, client: Client) -> Self {
        Self(Worker::start(Kernel { judge_state, client }, Capacity { at_once: 128, waiting: 512 }))
    }

    pub async fn ask(&self, inquiry: Inquiry) -> Result<Ratings, Failure> {
        self.0.ask(inquiry).await?
    }

    pub async fn evaluate(&self, evaluation: Evaluation) -> Result<String, Failure> {
        self.0.ask(evaluation).await?
    }
}

impl From<NoAnswer> for Failure {
    fn from(cause: NoAnswer) -> Self {
        Self::Local(cause.to_string())
    }
}

impl Does<Inquiry> for Kernel {
    type Answer = Result<Ratings, Failure>;

    async fn run(&self, inquiry: Inquiry) -> Self::Answer {
        self.judge(inquiry).await
    }
}
