//! Carries an inquiry to the chosen judge: redacts it, splits it to fit, checks the answers and books the judgment.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Instant;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::protocol::{self, Object};
use super::{Choice, Endpoint, Failure, Inquiry, JudgeState, Ratings, local, transport};
use crate::isolation::isolated;
use crate::ledger::Judgment;
use trommel_core::questions::Local;
use trommel_core::redact::redact;
use trommel_core::text::start_of;
use trommel_core::time::Timestamp;
use trommel_io::net::Client;

/// Judges publish no tokenizer. Diffs and CJK text have been seen near this, and prose takes fewer tokens.
const BYTES_PER_TOKEN: f64 = 2.5;
/// Enough of a task, a call or an item to judge by. A judge's accuracy falls as its state grows.
const TEXT_BYTES: usize = 2400;
/// A judge with a window below this takes one small state at a time, and can get through only so many items.
const SMALL_WINDOW: usize = 4096;
const SMALL_WINDOW_ITEMS: usize = 12;
const SIDE_BY_SIDE: usize = 4;

pub struct Kernel {
    pub judge_state: Arc<JudgeState>,
    pub client: Client,
}

impl Kernel {
    pub async fn judge(&self, inquiry: Inquiry) -> Result<Ratings, Failure> {
        let (started, topic) = (Instant::now(), inquiry.topic);
        let choice = inquiry.context.settings.choose();
        let judgment = RefCell::new(Judgment {
            at: Timestamp::now(),
            conversation: inquiry.context.conversation.clone(),
            asker: topic.asker,
            question: format!("{}/{}", topic.name, topic.version),
            judge: choice.id(),
            model: "local".to_owned(),
            outcome: "answered",
            ..Judgment::default()
        });
        let result = match choice {
            Choice::Local if matches!(topic.local, Local::Abstains) => {
                return Ok(Ratings::none(inquiry.topic, inquiry.items.len()));
            }
            Choice::Local => local::rate(inquiry, &self.judge_state.embedder).await,
            Choice::Remote(endpoint) => self.remotely(inquiry, &endpoint, &judgment).await,
        };
        let mut judgment = judgment.into_inner();
        match &result {
            Err(Failure::NotWorthAsking) => return result,
            Err(failure) => judgment.outcome = failure.outcome(),
            Ok(_) => {}
        }
        judgment.latency = started.elapsed();
        let (tokens, cost) = (judgment.tokens, judgment.cost);
        self.judge_state.ledger.judgment(judgment);
        result.map(|ratings| Ratings { tokens, cost, ..ratings })
    }

    async fn remotely(
        &self,
        inquiry: Inquiry,
        endpoint: &Endpoint,
        judgment: &RefCell<Judgment>,
    ) -> Result<Ratings, Failure> {
        judgment.borrow_mut().model = endpoint.model.clone().unwrap_or_else(|| "laya".to_owned());
        let asked_bytes: usize = inquiry
            .topic
            .questions
            .iter()
            .map(|question| protocol::question(question, 0, false).to_string().len())
            .sum();
        let bytes: usize = inquiry.items.iter().map(|item| item.len().min(TEXT_BYTES) + asked_bytes).sum();
        let fee = bytes as f64 / BYTES_PER_TOKEN * endpoint.price / 1e6;
        if fee > 0.0 && inquiry.stake.is_some_and(|stake| stake.0 < fee + inquiry.context.settings.wait_dollars) {
            return Err(Failure::NotWorthAsking);
        }
        if Instant::now() >= inquiry.context.deadline {
            return Err(Failure::Timeout);
        }
        if !self.judge_state.breaker.admits(Instant::now()) {
            return Err(Failure::Resting);
        }
        let window = endpoint.window;
        let size = inquiry.items.iter().map(String::len).sum();
        let (inquiry, order) = isolated(size, move || prepare(inquiry, window))
            .await
            .map_err(|error| Failure::Local(error.to_string()))?;
        let remote = RemoteInquiry { client: &self.client, endpoint, inquiry: &inquiry, judgment };

        let batches = batches(&inquiry, &order, window, asked_bytes);
        let side_by_side = if endpoint.model.is_some() { SIDE_BY_SIDE } else { 1 };
        let answers = stream::iter(batches).map(|batch| remote.ask(batch)).buffered(side_by_side).try_concat().await;
        match &answers {
            Ok(_) => self.judge_state.breaker.succeeded(),
            Err(_) => self.judge_state.breaker.failed(Instant::now()),
        }
        let mut ratings = Ratings::none(inquiry.topic, inquiry.items.len());
        order.into_iter().zip(answers?).for_each(|(item, answers)| ratings.items[item] = answers);
        Ok(ratings)
    }
}

/// The inquiry as it may leave the machine, and the items to ask about.
fn prepare(mut inquiry: Inquiry, window: usize) -> (Inquiry, Vec<usize>) {
    let mut order: Vec<usize> = (0..inquiry.items.len()).collect();
    if window < SMALL_WINDOW {
        order = local::by_shared_words(&inquiry);
        order.truncate(SMALL_WINDOW_ITEMS);
    }
    let room = (window as f64 * BYTES_PER_TOKEN) as usize;
    // Clipping comes second, or it could leave the start of a key that no longer looks like one.
    let clean = |text: &mut String, share: usize| {
        *text = start_of(&redact(text, &inquiry.context.secrets), TEXT_BYTES.min(room / share)).to_owned();
    };
    clean(&mut inquiry.goal, 5);
    clean(&mut inquiry.activity, 12);
    inquiry.items.iter_mut().for_each(|item| clean(item, 2));
    (inquiry, order)
}

/// The state and one question have to fit the window, and the state and all questions twice that.
fn batches<'a>(inquiry: &Inquiry, mut order: &'a [usize], window: usize, asked_bytes: usize) -> Vec<&'a [usize]> {
    let room = ((window as f64 * BYTES_PER_TOKEN) as usize)
        .saturating_sub(inquiry.goal.len() + inquiry.activity.len() + asked_bytes);
    let mut batches = Vec::new();
    while !order.is_empty() {
        let (mut state, mut questions) = (0, 0);
        let fits = |item: &&usize| {
            state += inquiry.items[**item].len() + 8;
            questions += asked_bytes;
            state <= room && state + questions <= 2 * room
        };
        let batch;
        (batch, order) = order.split_at(order.iter().take_while(fits).count().max(1));
        batches.push(batch);
    }
    batches
}

struct RemoteInquiry<'a> {
    client: &'a Client,
    endpoint: &'a Endpoint,
    inquiry: &'a Inquiry,
    judgment: &'a RefCell<Judgment>,
}

type Answers = Vec<Vec<Option<f32>>>;

impl RemoteInquiry<'_> {
    /// Token counts are estimates and servers have caps of their own, so a batch that proves too large is halved.
    async fn ask(&self, batch: &[usize]) -> Result<Answers, Failure> {
        match self.ask_once(batch).await {
            Err(Failure::Overflow | Failure::Refused { status: 413 | 422, .. }) if batch.len() > 1 => {
                let (first, second) = batch.split_at(batch.len() / 2);
                Ok([Box::pin(self.ask(first)).await?, Box::pin(self.ask(second)).await?].concat())
            }
            answers => answers,
        }
    }

    async fn ask_once(&self, batch: &[usize]) -> Result<Answers, Failure> {
        let Inquiry { topic, context, goal, activity, items, .. } = self.inquiry;
        let is_sidecar = self.endpoint.model.is_none();
        let id = |index: usize, number: usize| format!("i{index}q{number}");
        let mut questions = Object::new();
        for index in 0..batch.len() {
            for (number, question) in topic.questions.iter().enumerate() {
                questions.insert(id(index, number), protocol::question(question, index, is_sidecar));
            }
        }
        let items: Vec<_> = batch.iter().map(|item| &items[*item]).collect();
        let mut body = json!({"state": {"goal": goal, "activity": activity, "items": items}, "questions": questions});
        if let Some(model) = &self.endpoint.model {
            body["model"] = model.as_str().into();
        }
        let reply = transport::post(self.client, self.endpoint, body.to_string().into(), context.deadline).await?;
        // An invalid answer is billed too.
        charge(&mut self.judgment.borrow_mut(), &reply, self.endpoint.price);
        let reply = protocol::validate(&questions, &reply, is_sidecar)?;
        if protocol::was_truncated(&reply) {
            self.judgment.borrow_mut().outcome = "truncated";
            if batch.len() > 1 {
                return Err(Failure::Overflow);
            }
        }
        let answers = |index| {
            let questions = topic.questions.iter().enumerate();
            questions
                .map(|(number, question)| protocol::probability(question, &reply["answers"][id(index, number)]))
                .collect()
        };
        Ok((0..batch.len()).map(answers).collect())
    }
}

/// Adds a reply's tokens and cost to the judgment, and notes which model an alias stood for.
pub fn charge(judgment: &mut Judgment, reply: &[u8], price: f64) {
    let reply: Value = serde_json::from_slice(reply).unwrap_or_default();
    let usage = &reply["usage"];
    let tokens = usage["input_tokens"].as_u64().or(usage["inputTokens"].as_u64()).unwrap_or(0).min(u32::MAX.into());
    judgment.tokens += tokens;
    judgment.cost += usage["cost"].as_f64().filter(|cost| *cost >= 0.0).unwrap_or(tokens as f64 * price / 1e6);
    if let Some(model) = reply["model"].as_str().or(reply["providerMetadata"]["laya"]["model"].as_str()) {
        judgment.model = start_of(model, 100).to_owned();
    }
}
