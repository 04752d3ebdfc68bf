//! What each tool does. A problem comes back as a result that the model can read.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rmcp::model::{CallToolResult, ContentBlock};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tokio::sync::mpsc::UnboundedSender;
use trommel_actors::judge::{Evaluation, JudgeContext};
use trommel_actors::research::{Ask, Findings, Mode};
use trommel_core::history::RecallId;
use trommel_core::recall::{self, Lines};
use trommel_io::store::{Reader, Store};

use crate::service::Service;

/// Room for a judge's longest `Retry-After`, and an answer after it.
const EVALUATE_DEADLINE: Duration = Duration::from_secs(90);

/// `None` if there is no such tool.
pub async fn call(
    service: &Service,
    person: Option<&str>,
    tool: &str,
    arguments: Map<String, Value>,
    progress: UnboundedSender<String>,
) -> Option<CallToolResult> {
    let text = |text| CallToolResult::success(vec![ContentBlock::text(text)]);
    let result = match tool {
        "research" => research_tool(service, arguments, progress).await,
        "evaluate" => evaluate(service, arguments).await.map(text),
        "recall" => recall(service, person, arguments).await.map(text),
        _ => return None,
    };
    Some(result.unwrap_or_else(|problem| CallToolResult::error(vec![ContentBlock::text(problem)])))
}

fn parse<T: DeserializeOwned>(arguments: Map<String, Value>) -> Result<T, String> {
    serde_path_to_error::deserialize(Value::Object(arguments)).map_err(|error| format!("bad arguments: {error}"))
}

#[derive(Deserialize)]
pub struct Question {
    pub query: String,
    pub max_sources: Option<usize>,
    pub max_evidence_tokens: Option<usize>,
    pub mode: Option<Mode>,
}

/// The findings in the question's mode or, to `compare`, in both. The work stops when `progress` is closed.
pub async fn research(
    service: &Service,
    question: Question,
    compare: bool,
    progress: UnboundedSender<String>,
) -> Result<Vec<Findings>, String> {
    let loaded = service.settings();
    let ask = Ask {
        query: question.query,
        max_sources: question.max_sources,
        max_evidence_tokens: question.max_evidence_tokens,
        modes: if compare { vec![Mode::Jev, Mode::Baseline] } else { vec![question.mode.unwrap_or(Mode::Jev)] },
        settings: loaded.settings.research.clone(),
        judge: loaded.policy.judge.clone(),
        secrets: loaded.policy.secrets.clone(),
        progress,
    };
    let mut all = service.research.ask(ask).await.map_err(|cause| format!("the research was not done: {cause}"))?;
    for error in all.iter_mut().filter_map(|findings| findings.error.as_mut()) {
        error.message = loaded.with_sources(&error.message);
    }
    Ok(all)
}

async fn research_tool(
    service: &Service,
    arguments: Map<String, Value>,
    progress: UnboundedSender<String>,
) -> Result<CallToolResult, String> {
    let findings =
        research(service, parse(arguments)?, false, progress).await?.pop().ok_or("the research was cancelled")?;
    let result = if findings.error.is_some() { CallToolResult::structured_error } else { CallToolResult::structured };
    Ok(result(super::evidence::of(&findings)))
}

async fn evaluate(service: &Service, arguments: Map<String, Value>) -> Result<String, String> {
    #[derive(Deserialize)]
    struct Arguments {
        state: Value,
        questions: Map<String, Value>,
        model: Option<String>,
    }
    let Arguments { state, questions, model } = parse(arguments)?;
    let loaded = service.settings();
    let missing = "evaluate needs a System One judge: set TYPESAFE_API_KEY or OPENROUTER_API_KEY, or TYPESAFE_API_URL for a server of your own";
    let context = JudgeContext {
        settings: loaded.policy.judge.clone(),
        deadline: Instant::now() + EVALUATE_DEADLINE,
        conversation: String::new(),
        secrets: loaded.policy.secrets.clone(),
    };
    let evaluation =
        Evaluation::new(state, questions, model, loaded.evaluator.clone().ok_or(missing)?, Arc::new(context))?;
    service.judge.evaluate(evaluation).await.map_err(|failure| failure.to_string())
}

async fn recall(service: &Service, person: Option<&str>, arguments: Map<String, Value>) -> Result<String, String> {
    #[derive(Deserialize)]
    struct Arguments {
        id: String,
        lines: Option<Value>,
    }
    let Arguments { id, lines } = parse(arguments)?;
    let lines = match lines.map(|lines| lines.as_str().map_or_else(|| lines.to_string(), str::to_owned)) {
        Some(range) if !range.trim().is_empty() => range.parse()?,
        _ => Lines::ALL,
    };
    let id: RecallId = id.parse()?;
    let (wanted, person) = (id.clone(), person.map(str::to_owned));
    let read = move |store: &Store| store.original(wanted.as_str(), Reader::Person(person.as_deref()));
    let original = service.shared.store.ask(read).await;
    recall::read(&id, original.map_err(|error| error.to_string())?, lines)
}
