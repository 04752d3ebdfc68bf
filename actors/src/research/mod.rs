//! The research actor: searches, fetches, and selects evidence.

mod assemble;
mod explain;
mod findings;
mod parse;
mod pipeline;
mod rating;
mod select;
mod settings;
mod wall;
mod web;

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{self, Either};
use tokio::sync::mpsc::UnboundedSender;

pub use self::findings::{Diagnostic, Evidence, Findings, JudgeUsage, Kind, Metadata, Mode, Source, Timings};
use self::pipeline::Pipeline;
pub use self::settings::{Provider, Settings};
pub use self::web::Problem;
use self::web::Web;
use crate::judge::{self, Judge};
use crate::ledger::Metrics;
use crate::worker::{Capacity, Does, Worker};
use trommel_core::secret::Secret;
use trommel_io::net::Network;

/// Gives one `Findings` for each mode, all on the same search results.
pub struct Ask {
    pub query: String,
    pub max_sources: Option<usize>,
    pub max_evidence_tokens: Option<usize>,
    pub modes: Vec<Mode>,
    pub settings: Arc<Settings>,
    pub judge: Arc<judge::Settings>,
    pub secrets: Vec<Secret>,
    /// Gets one short message a stage. Closing its receiver cancels the work.
    pub progress: UnboundedSender<String>,
}

pub struct Research {
    judge: Judge,
    web: Web,
    metrics: Arc<Metrics>,
}

impl Research {
    pub fn start(judge: Judge, network: &Arc<Network>, metrics: Arc<Metrics>) -> Worker<Self> {
        // Each question holds several pages in memory.
        Worker::start(Self { judge, web: Web::new(network), metrics }, Capacity { at_once: 16, waiting: 128 })
    }
}

impl Does<Ask> for Research {
    type Answer = Vec<Findings>;

    async fn run(&self, ask: Ask) -> Vec<Findings> {
        let (started, pipeline) = (Instant::now(), Pipeline { web: &self.web, judge: &self.judge, ask: &ask });
        let all = match future::select(pin!(ask.progress.closed()), pin!(pipeline.run())).await {
            Either::Left(_) => ask.modes.iter().map(|mode| cancelled(*mode, started)).collect(),
            Either::Right((all, _)) => all,
        };
        all.iter().for_each(|findings| count(&self.metrics, findings));
        all
    }
}

fn cancelled(mode: Mode, started: Instant) -> Findings {
    let timings = Timings { total_ms: started.elapsed().as_millis() as u64, ..Timings::default() };
    let error = Some(Problem { code: "cancelled", message: "the call was cancelled".to_owned() });
    Findings { error, metadata: Metadata { mode, timings, ..Metadata::default() }, ..Findings::default() }
}

fn count(metrics: &Metrics, Findings { sources, metadata, error, .. }: &Findings) {
    let outcome = error.as_ref().map_or(if sources.is_empty() { "nothing" } else { "evidence" }, |error| error.code);
    let latency = Duration::from_millis(metadata.timings.total_ms);
    metrics.research(metadata.mode.name(), outcome, latency, [metadata.tokens_before, metadata.tokens_after]);
    metadata.diagnostics.iter().for_each(|diagnostic| metrics.research_diagnostic(diagnostic.code));
}
