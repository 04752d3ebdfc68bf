//! A stand-in for a remote judge. It speaks System One and the Laya sidecar's protocol, and refuses what they refuse.

use std::collections::VecDeque;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use super::{Message, Setup, Wire};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    SystemOne,
    Sidecar,
}

/// What happens to one request, in place of an honest answer.
pub enum Fault {
    Reply(Message),
    /// Changes the honest answer.
    Edit(fn(&mut Value)),
    /// Changes its text, for what a JSON value cannot hold.
    Garble(fn(&str) -> String),
    /// Stays silent until the client hangs up.
    Hang,
    /// Answers honestly, once the function has returned.
    After(Box<dyn FnOnce() + Send>),
}

/// What becomes of a state that is larger than the window.
#[derive(Clone, Copy, Debug)]
pub enum Overflow {
    TypeSafe,
    OpenRouter,
    TooLarge,
    /// Laya's way, and always the sidecar's: a 200 that admits to the cut. Every answer in it is no.
    Truncate,
}

type Rate = dyn Fn(&str, &str, &str) -> f64 + Send + Sync;

pub struct Judge {
    address: SocketAddr,
    state: Arc<State>,
}

struct State {
    rate: Box<Rate>,
    window: Mutex<(usize, Overflow)>,
    script: Mutex<VecDeque<Fault>>,
    received: Mutex<Vec<Message>>,
}

impl Judge {
    /// The input tokens that every reply reports.
    pub const TOKENS: u64 = 1000;
    pub const MODEL: &str = "jev-1.14.0";

    /// `rate` gets the goal, the item that a question points to (or else the whole state) and the question. It gives
    /// the probability of yes, of a choice's last option, or of a score's highest level.
    pub fn start(rate: impl Fn(&str, &str, &str) -> f64 + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(State {
            rate: Box::new(rate),
            window: Mutex::new((32_000, Overflow::TypeSafe)),
            script: Mutex::default(),
            received: Mutex::default(),
        });
        let (address, weak) = (listener.local_addr().unwrap(), Arc::downgrade(&state));
        thread::spawn(move || {
            for (stream, state) in listener.incoming().flatten().map_while(|stream| Some((stream, weak.upgrade()?))) {
                thread::spawn(move || state.serve(Wire::new(stream)));
            }
        });
        Self { address, state }
    }

    /// Says yes to the items that hold `text`, and no to the others.
    pub fn wanting(text: &'static str) -> Self {
        Self::start(move |_, item, _| if item.contains(text) { 0.97 } else { 0.02 })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// A setup that asks this judge. It has no key, so the judge is free.
    pub fn setup(&self, protocol: Protocol) -> Setup {
        let kind = if protocol == Protocol::Sidecar { "laya" } else { "system-one" };
        let setup = Setup::new().env("TYPESAFE_BASE_URL", self.url()).env("TROMMEL_JUDGE__LAYA_URL", self.url());
        setup.env("TROMMEL_JUDGE__TYPE", kind)
    }

    /// Queues what happens to one well-formed request.
    pub fn script(&self, fault: Fault) {
        self.state.script.lock().push_back(fault);
    }

    /// Sets the tokens for the state and the longest question. The sidecar never has more than 1,024.
    pub fn limit(&self, tokens: usize, overflow: Overflow) {
        *self.state.window.lock() = (tokens, overflow);
    }

    /// The requests since the last call. It checks that all were well-formed.
    #[track_caller]
    pub fn take(&self) -> Vec<Message> {
        let received = std::mem::take(&mut *self.state.received.lock());
        received.iter().for_each(|request| assert_eq!(check(request).err(), None, "{}", request.text()));
        received
    }
}

impl State {
    fn serve(&self, mut wire: Wire) {
        while let Some(request) = wire.read() {
            self.received.lock().push(request.clone());
            let response = match check(&request) {
                Err((status, why)) => json_response(status, &json!({"detail": why, "error": {"message": why}})),
                Ok((protocol, body)) => {
                    let (fault, honest) = (self.script.lock().pop_front(), self.respond(protocol, &body));
                    match fault {
                        None => honest,
                        Some(Fault::Reply(response)) => response,
                        Some(Fault::Edit(edit)) => {
                            let mut reply = honest.json();
                            edit(&mut reply);
                            honest.with_body(reply.to_string())
                        }
                        Some(Fault::Garble(garble)) => honest.clone().with_body(garble(honest.text())),
                        Some(Fault::After(wait)) => {
                            wait();
                            honest
                        }
                        Some(Fault::Hang) => {
                            wire.is_closed();
                            return;
                        }
                    }
                }
            };
            wire.send(&response);
        }
    }

    fn respond(&self, protocol: Protocol, body: &Value) -> Message {
        let (state, questions) = (&body["state"], body["questions"].as_object().unwrap());
        let (window, overflow) = match (protocol, *self.window.lock()) {
            (Protocol::Sidecar, (window, _)) => (window.min(1024), Overflow::Truncate),
            (Protocol::SystemOne, limit) => limit,
        };
        let tokens = |value: &Value| value.to_string().len().div_ceil(3);
        let is_cut = tokens(state) + questions.values().map(tokens).max().unwrap() > window
            || tokens(state) + tokens(&body["questions"]) > 64_000;
        match overflow {
            Overflow::TypeSafe if is_cut => {
                return json_response(400, &json!({"detail": {"error_type": "max_tokens_exceeded"}}));
            }
            Overflow::OpenRouter if is_cut => {
                return json_response(
                    400,
                    &json!({"error": {"code": 400, "message": "HTTP 400: max_tokens_exceeded"}}),
                );
            }
            Overflow::TooLarge if is_cut => return json_response(413, &json!({"detail": "too large"})),
            _ => {}
        }
        let answer = |(id, question): (&String, &Value)| {
            let (goal, asked) = (state["goal"].as_str().unwrap_or_default(), text(&question["instructions"]));
            let index = || asked.split_once("items[")?.1.split_once(']')?.0.parse::<usize>().ok();
            let item = text(index().map_or(state, |index| &state["items"][index]));
            (id.clone(), answer(protocol, question, if is_cut { 0.0 } else { (self.rate)(goal, &item, &asked) }))
        };
        let answers: Map<_, _> = questions.iter().map(answer).collect();
        let mut reply = match protocol {
            Protocol::SystemOne => json!({"model": Judge::MODEL, "answers": answers,
                "usage": {"input_tokens": Judge::TOKENS, "output_tokens": 0}}),
            Protocol::Sidecar => json!({"answers": answers, "warnings": [],
                "usage": {"inputTokens": Judge::TOKENS, "outputTokens": 0}}),
        };
        if is_cut && protocol == Protocol::Sidecar {
            let warning = |id| json!({"type": "state_truncated", "questionId": id, "message": "the state was cut"});
            reply["warnings"] = questions.keys().map(warning).collect();
        } else if is_cut {
            reply["usage"]["truncated"] = true.into();
        }
        json_response(200, &reply)
    }
}

fn json_response(status: u16, body: &Value) -> Message {
    Message::response(status).with("content-type", "application/json").with_body(body.to_string())
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// A request's protocol and body, or the status and the reason of its refusal.
fn check(request: &Message) -> Result<(Protocol, Value), (u16, &'static str)> {
    let require = |holds: bool, status, why| if holds { Ok(()) } else { Err((status, why)) };
    let (protocol, yes_no) = match request.start.as_str() {
        "POST /v1/systemone HTTP/1.1" => (Protocol::SystemOne, "noul"),
        "POST /evaluate HTTP/1.1" => (Protocol::Sidecar, "boolean"),
        _ => return Err((404, "no such route")),
    };
    require(request.body.len() <= 32 << 20, 413, "the body is over 32 MiB")?;
    require(request.header("content-type") == Some("application/json"), 415, "the type is not JSON")?;
    let body: Value = serde_json::from_slice(&request.body).map_err(|_| (422, "the body is not JSON"))?;
    let is_content = |value: &Value| value.is_string() || value.is_object() || value.is_array();
    require(body["model"].is_string() == (protocol == Protocol::SystemOne), 422, "only System One has a model")?;
    require(is_content(&body["state"]), 422, "no state")?;
    let questions = body["questions"].as_object().filter(|all| !all.is_empty()).ok_or((422, "no questions"))?;
    for question in questions.values() {
        let criteria = &question["criteria"];
        let is_valid = match question["type"].as_str() {
            Some("choice") => criteria.as_object().is_some_and(|options| (1..=255).contains(&options.len())),
            Some("score") => {
                criteria.as_array().is_some_and(|all| (1..=10).contains(&all.len()) && all.iter().all(is_content))
            }
            kind if kind == Some(yes_no) => {
                criteria.is_object() || criteria.is_null() && is_content(&question["instructions"])
            }
            _ => return Err((422, "a question of an unknown type")),
        };
        require(is_valid, 400, "a question's criteria break a rule")?;
    }
    Ok((protocol, body))
}

/// The last option gets `probability` and the first the rest, both rounded to two decimals.
fn answer(protocol: Protocol, question: &Value, probability: f64) -> Value {
    let round = |value: f64| (value * 100.0).round() / 100.0;
    let (kind, criteria) = (question["type"].as_str().unwrap(), &question["criteria"]);
    let options: Vec<String> = match kind {
        "noul" => return json!({"type": kind, "noul": round(probability)}),
        "boolean" => return json!({"type": kind, "probability": round(probability)}),
        "choice" => criteria.as_object().unwrap().keys().cloned().collect(),
        _ => (0..criteria.as_array().unwrap().len()).map(|level| level.to_string()).collect(),
    };
    let last = options.len() - 1;
    let share = |at| round(f64::from(at == last) * probability + f64::from(at == 0) * (1.0 - probability));
    let probabilities: Value = options.iter().enumerate().map(|(at, option)| (option, share(at))).collect();
    let mut answer = json!({"type": kind, "probabilities": probabilities});
    answer[kind] = match kind {
        "choice" => json!(options[if probability > 0.5 { last } else { 0 }]),
        _ => json!(round(probability * last as f64)),
    };
    if protocol == Protocol::SystemOne {
        answer["confidence"] = round((2.0 * probability - 1.0).abs()).into();
        if let Some(levels) = criteria.as_array() {
            answer["legend"] = options.iter().zip(levels.iter().cloned()).collect();
        }
    }
    answer
}
