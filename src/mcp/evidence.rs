//! What the model gets of a research call. Counters, scores and timings would cost it tokens at every later step.

use serde_json::{Value, json};
use trommel_actors::research::Findings;

pub fn of(findings: &Findings) -> Value {
    let sources = findings.sources.iter().map(|source| {
        let evidence = source.evidence.iter().map(|block| {
            let url = Some(&block.url).filter(|url| **url != source.url);
            filled(json!({"parent_heading": block.parent_heading, "url": url, "language": block.language, "text": block.text}))
        });
        filled(json!({"title": source.title, "url": source.url, "evidence": Vec::from_iter(evidence)}))
    });
    filled(json!({"sources": Vec::from_iter(sources), "explanation": findings.explanation, "error": findings.error}))
}

fn filled(mut object: Value) -> Value {
    object.as_object_mut().into_iter().for_each(|members| members.retain(|_, value| !value.is_null() && value != ""));
    object
}
