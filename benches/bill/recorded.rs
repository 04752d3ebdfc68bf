//! Reads a workload from recordings.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::Context;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::provider::Tokens;
use crate::workload::{Call, Calls, Change, Conversation, Request};

fn lines<T: DeserializeOwned>(path: &Path) -> anyhow::Result<Vec<T>> {
    let read = || -> anyhow::Result<Vec<T>> {
        let lines = BufReader::new(flate2::read::MultiGzDecoder::new(File::open(path)?)).lines();
        lines.map(|line| Ok(serde_json::from_str(&line?)?)).collect()
    };
    read().with_context(|| format!("cannot read {} as gzipped lines of JSON", path.display()))
}

/// Those of Claude Code.
pub fn conversations(path: &Path) -> anyhow::Result<Vec<Conversation>> {
    #[derive(Deserialize)]
    struct Record {
        harness: String,
        repo: String,
        order: usize,
        month: String,
        sub: bool,
        last: String,
        cols: Vec<String>,
        requests: Vec<Vec<Value>>,
    }
    let conversation = |record: Record| {
        let request = |row: &Vec<Value>| {
            let cell = |name: &str| record.cols.iter().position(|own| own == name).and_then(|at| row.get(at));
            let number = |name| cell(name).and_then(Value::as_f64).with_context(|| format!("a request has no {name}"));
            let count = |name| number(name).map(|count| count as u64);
            let tokens = Tokens {
                new: count("inp")?,
                written: count("w5")?,
                long_written: count("w1")?,
                read: count("rd")?,
                output: count("out_est")?,
            };
            let tool = cell("tool").and_then(Value::as_str).filter(|_| cell("prev").is_some_and(|it| it == "tool"));
            let change = match cell("diag").and_then(Value::as_str) {
                Some("tools_changed") => Some(Change::Tools),
                Some("system_changed") => Some(Change::System),
                Some("messages_changed") => Some(Change::Messages),
                _ => None,
            };
            let (seconds, is_compacted) = (number("t")?, count("comp")? == 1);
            Ok(Request { seconds, tokens, tool: tool.map(str::to_owned), is_compacted, change })
        };
        let requests = record.requests.iter().map(request).collect::<anyhow::Result<_>>()?;
        Ok(Conversation {
            number: record.order,
            repository: record.repo,
            is_recent: record.month.as_str() >= "2026-05",
            is_subagent: record.sub,
            // A subagent ends with its report, though every recording of one says that it waited for a tool.
            ends_in_call: !record.sub && record.last == "tool",
            requests,
        })
    };
    let records = lines::<Record>(path)?.into_iter();
    records.filter(|record| record.harness == "claude" && !record.requests.is_empty()).map(conversation).collect()
}

pub fn calls(trajectories: &Path) -> anyhow::Result<Calls> {
    let mut calls = Calls::new();
    for run in lines::<Value>(trajectories)? {
        let messages = || run["messages"].as_array().into_iter().flatten();
        let results: BTreeMap<_, _> =
            messages().filter_map(|it| Some((it["tool_call_id"].as_str()?, it["content"].as_str()?))).collect();
        let read = |call: &Value| {
            let input = serde_json::from_str(call["function"]["arguments"].as_str()?).ok()?;
            let output = (*results.get(call["id"].as_str()?)?).to_owned();
            Some((call["function"]["name"].as_str()?.to_owned(), Call::new(input, output)))
        };
        for (name, call) in messages().filter_map(|it| it["tool_calls"].as_array()).flatten().filter_map(read) {
            calls.entry(name).or_default().push(call);
        }
    }
    anyhow::ensure!(!calls.is_empty(), "{} has no tool calls with results", trajectories.display());
    Ok(calls)
}

pub fn opening(capture: &Path) -> anyhow::Result<Value> {
    let mut bodies =
        lines::<Value>(capture)?.into_iter().filter_map(|it| serde_json::from_str::<Value>(it["body"].as_str()?).ok());
    let opening = bodies.find(|body| body["tools"].is_array() && body["system"].is_array());
    opening.context("the capture has no request with tools and system blocks")
}
