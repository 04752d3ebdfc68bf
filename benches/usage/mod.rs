//! Reads a file of recorded usage. `docs/figures.md` describes it.

// Each benchmark reads its own part of a record.
#![allow(dead_code)]

use std::io::{BufRead, BufReader};

use serde::Deserialize;
use serde_json::Value;
use trommel_core::billing::{Counts, Tokens};

#[derive(Deserialize)]
pub struct Conversation {
    pub harness: String,
    #[serde(rename = "repo", default)]
    pub repository: String,
    /// Its place in time among the repository's conversations.
    #[serde(default)]
    pub order: usize,
    #[serde(rename = "sub")]
    pub is_subagent: bool,
    /// What it waited for after its last request.
    #[serde(default)]
    pub last: String,
    #[serde(skip)]
    pub requests: Vec<Request>,
    #[serde(rename = "cols")]
    columns: Vec<String>,
    #[serde(rename = "requests")]
    rows: Vec<Vec<Value>>,
}

#[derive(Deserialize)]
pub struct Request {
    #[serde(rename = "t")]
    pub start: f64,
    #[serde(rename = "t_end")]
    pub end: f64,
    pub model: Option<String>,
    #[serde(rename = "prev")]
    pub waited_for: String,
    /// Not zero just after a compaction.
    #[serde(rename = "comp", default)]
    pub compaction: u8,
    inp: Tokens,
    w5: Tokens,
    w1: Tokens,
    rd: Tokens,
    out_est: f64,
}

impl Request {
    pub fn counts(&self) -> Counts {
        let output = Tokens(self.out_est as i64);
        Counts { cached: self.rd, written: self.w5 + self.w1, long_written: self.w1, new: self.inp, output }
    }

    pub fn seconds(&self) -> f64 {
        (self.end - self.start).max(0.0)
    }
}

/// The conversations in the file that the command line names, if it names one.
pub fn named_file() -> anyhow::Result<Option<Vec<Conversation>>> {
    let Some(path) = std::env::args().skip(1).find(|argument| !argument.starts_with("--")) else {
        println!("skipped: name a usage file");
        return Ok(None);
    };
    let mut all = Vec::new();
    for line in BufReader::new(flate2::read::MultiGzDecoder::new(std::fs::File::open(path)?)).lines() {
        let mut conversation: Conversation = serde_json::from_str(&line?)?;
        for row in std::mem::take(&mut conversation.rows) {
            let named: Value = conversation.columns.iter().cloned().zip(row).collect();
            conversation.requests.push(serde_json::from_value(named)?);
        }
        all.push(conversation);
    }
    Ok(Some(all))
}
