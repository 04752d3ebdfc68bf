//! The two wire formats, System One and the Laya sidecar's, and the checks that their replies must pass.

use serde_json::{Map, Value, json};

use super::Failure;
use trommel_core::json::Outline;
use trommel_core::questions::{Form, Question};

pub type Object = Map<String, Value>;

/// A question about the item at `index`.
pub fn question(question: &Question, index: usize, is_sidecar: bool) -> Value {
    let instructions = question.text.replace("ITEM", &format!("items[{index}]"));
    match question.form {
        Form::YesNo => json!({"type": if is_sidecar { "boolean" } else { "noul" }, "instructions": instructions}),
        Form::Choice(options) => {
            json!({"type": "choice", "instructions": instructions, "criteria": options.iter().copied().collect::<Value>()})
        }
        Form::Score(levels) => json!({"type": "score", "instructions": instructions, "criteria": levels}),
    }
}

/// A valid answer as one probability.
pub fn probability(question: &Question, answer: &Value) -> Option<f32> {
    let value = match question.form {
        Form::YesNo => answer.get("noul").or(answer.get("probability"))?.as_f64()?,
        Form::Choice(options) => answer["probabilities"][options.last()?.0].as_f64().unwrap_or(0.0),
        Form::Score(levels) => answer["score"].as_f64()? / (levels.len() - 1) as f64,
    };
    Some(value as f32)
}

/// Checks a reply against the questions that were asked. Nothing in it is corrected, and errors do not quote it.
pub fn validate(questions: &Object, body: &[u8], is_sidecar: bool) -> Result<Value, Failure> {
    let invalid = |why: &str| Failure::Invalid(why.to_owned());
    let reply: Value = serde_json::from_slice(body).map_err(|_| invalid("it is not JSON"))?;
    let has_usage = ["input_tokens", "output_tokens"].iter().all(|count| !reply["usage"][count].is_null());
    if !is_sidecar && (reply["model"].is_null() || !has_usage) {
        return Err(invalid("it lacks the model or a token count"));
    }
    let answers = reply["answers"].as_object().ok_or_else(|| invalid("it has no answers"))?;
    let mut ids: Vec<_> = questions.keys().chain(answers.keys()).collect();
    ids.sort_unstable();
    for id in ids {
        let problem = match (questions.get(id), answers.get(id)) {
            (Some(question), Some(answer)) => check_answer(question, answer, is_sidecar).err(),
            (Some(_), None) => Some("is missing"),
            (None, _) => Some("was not asked for"),
        };
        if let Some(problem) = problem {
            return Err(Failure::Invalid(format!("answer {:?} {problem}", trommel_core::text::start_of(id, 100))));
        }
    }
    // A map keeps only the last of two members with one name.
    let written = Outline::scan(body).and_then(|outline| Some(outline.root().get("answers")?.members().count()));
    if written == Some(answers.len()) { Ok(reply) } else { Err(invalid("an answer is repeated")) }
}

fn check_answer(question: &Value, answer: &Value, is_sidecar: bool) -> Result<(), &'static str> {
    let within = |value: &Value, most: f64| value.as_f64().is_some_and(|value| (0.0..=most).contains(&value));
    let require = |holds: bool, problem| if holds { Ok(()) } else { Err(problem) };
    require(answer["type"] == question["type"], "is of another type than its question")?;
    let criteria = &question["criteria"];
    let options: Vec<String> = match question["type"].as_str() {
        Some("noul") => return require(within(&answer["noul"], 1.0), "has no probability from 0 to 1"),
        Some("boolean") if is_sidecar => {
            return require(within(&answer["probability"], 1.0), "has no probability from 0 to 1");
        }
        Some("choice") => {
            require(
                answer["choice"].as_str().is_some_and(|choice| criteria.get(choice).is_some()),
                "is none of the options",
            )?;
            criteria.as_object().into_iter().flat_map(Map::keys).cloned().collect()
        }
        Some("score") => {
            let levels = criteria.as_array().map_or(0, Vec::len);
            require(within(&answer["score"], levels as f64 - 1.0), "has no score within its levels")?;
            (0..levels).map(|level| level.to_string()).collect()
        }
        _ => return Ok(()),
    };
    require(is_sidecar || within(&answer["confidence"], 1.0), "has no confidence from 0 to 1")?;
    let probabilities = answer["probabilities"].as_object().ok_or("has no probabilities")?;
    require(probabilities.keys().all(|option| options.contains(option)), "has a probability for no option")?;
    require(probabilities.values().all(|value| within(value, 1.0)), "has a probability outside 0 to 1")?;
    // Probabilities come rounded to two decimals.
    let tolerance = (0.005 * options.len() as f64).max(0.02) + 1e-9;
    let sum: f64 = probabilities.values().filter_map(Value::as_f64).sum();
    require((sum - 1.0).abs() <= tolerance, "has probabilities that do not sum to 1")
}

/// Whether the judge answered from only a part of the state, as Laya does without failing.
pub fn was_truncated(reply: &Value) -> bool {
    let warnings = reply["warnings"].as_array();
    reply["usage"]["truncated"] == true
        || warnings.is_some_and(|warnings| warnings.iter().any(|warning| warning["type"] == "state_truncated"))
}
