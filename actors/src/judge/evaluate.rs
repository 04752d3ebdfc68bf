//! An agent's own questions, put to a System One judge as they are.

use std::sync::Arc;
use std::time::Instant;

use serde_json::{Value, json};

use super::protocol::{self, Object};
use super::{Endpoint, Failure, JudgeContext, Kernel, kernel, transport};
use crate::ledger::Judgment;
use crate::worker::Does;
use trommel_core::redact::redact;
use trommel_core::secret::Secret;
use trommel_core::time::Timestamp;

const MAX_OPTIONS: usize = 255;
const MAX_LEVELS: usize = 10;
const MAX_DEPTH: usize = 64;
const MAX_BODY_BYTES: usize = 32 << 20;

/// The answer is the judge's reply, byte for byte.
pub struct Evaluation {
    body: Value,
    endpoint: Endpoint,
    context: Arc<JudgeContext>,
}

impl Evaluation {
    /// Refuses what the judge would certainly refuse.
    pub fn new(
        state: Value,
        questions: Object,
        model: Option<String>,
        endpoint: Endpoint,
        context: Arc<JudgeContext>,
    ) -> Result<Self, String> {
        if !(state.is_string() || state.is_object() || state.is_array()) {
            return Err("`state` must be a string, an object or an array".to_owned());
        }
        if questions.is_empty() {
            return Err("`questions` needs at least one question".to_owned());
        }
        let mut ids: Vec<_> = questions.keys().collect();
        ids.sort_unstable();
        ids.into_iter()
            .try_for_each(|id| check(&questions[id]).map_err(|problem| format!("question {id:?}: {problem}")))?;

        let mut body = json!({"state": state, "questions": questions});
        if redact_within(&mut body, &context.secrets) > MAX_DEPTH {
            return Err(format!("the request is nested more than {MAX_DEPTH} deep"));
        }
        body["model"] = model.or(endpoint.model.clone()).into();
        if body.to_string().len() > MAX_BODY_BYTES {
            return Err("the request is larger than 32 MiB".to_owned());
        }
        Ok(Self { body, endpoint, context })
    }
}

fn check(question: &Value) -> Result<(), String> {
    let criteria = &question["criteria"];
    let (holds, problem) = match question["type"].as_str().ok_or("it needs a `type`: noul, choice or score")? {
        "noul" if criteria.is_null() => {
            (!question["instructions"].is_null(), "a noul needs `instructions` or `criteria`".to_owned())
        }
        "noul" => (
            criteria.as_object().is_some_and(|sides| sides.keys().all(|side| side == "true" || side == "false")),
            "a noul's `criteria` is an object with the keys `true` and `false`".to_owned(),
        ),
        "choice" => (
            criteria.as_object().is_some_and(|options| (1..=MAX_OPTIONS).contains(&options.len())),
            format!("a choice's `criteria` is an object of 1 to {MAX_OPTIONS} options and their descriptions"),
        ),
        "score" => (
            criteria
                .as_array()
                .is_some_and(|levels| (1..=MAX_LEVELS).contains(&levels.len()) && !levels.contains(&Value::Null)),
            format!("a score's `criteria` is an array that describes 1 to {MAX_LEVELS} levels"),
        ),
        // The judge may know types that this version does not.
        _ => return Ok(()),
    };
    if holds { Ok(()) } else { Err(problem) }
}

/// Redacts every text in `value`, and returns how deep it is nested.
fn redact_within(value: &mut Value, secrets: &[Secret]) -> usize {
    match value {
        Value::String(text) => {
            *text = redact(text, secrets);
            0
        }
        Value::Array(items) => 1 + items.iter_mut().map(|item| redact_within(item, secrets)).max().unwrap_or(0),
        Value::Object(members) => {
            let within = |(name, member): (&String, &mut Value)| {
                // A field's name can be all that marks its value as a secret.
                let is_named_secret =
                    |text: &str| !text.contains(' ') && !redact(&format!("{name}={text}"), &[]).ends_with(text);
                if member.as_str().is_some_and(is_named_secret) {
                    *member = trommel_core::redact::REDACTED.into();
                }
                redact_within(member, secrets)
            };
            1 + members.iter_mut().map(within).max().unwrap_or(0)
        }
        _ => 0,
    }
}

impl Does<Evaluation> for Kernel {
    type Answer = Result<String, Failure>;

    async fn run(&self, Evaluation { body, endpoint, context }: Evaluation) -> Self::Answer {
        let started = Instant::now();
        let mut judgment =
            Judgment { at: Timestamp::now(), asker: "evaluate", judge: endpoint.id(), ..Judgment::default() };
        let reply = transport::post(&self.client, &endpoint, body.to_string().into(), context.deadline).await;
        let checked = reply.and_then(|reply| {
            kernel::charge(&mut judgment, &reply, endpoint.price);
            protocol::validate(body["questions"].as_object().unwrap_or(&Object::new()), &reply, false)?;
            Ok(String::from_utf8_lossy(&reply).into_owned())
        });
        judgment.outcome = checked.as_ref().map_or_else(Failure::outcome, |_| "answered");
        judgment.latency = started.elapsed();
        self.judge_state.ledger.judgment(judgment);
        checked
    }
}
