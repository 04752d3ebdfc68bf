//! What a research call returns. The envelope costs the model tokens too, so empty fields are left out.

use serde::{Deserialize, Serialize};

use super::Problem;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Whichever judge is configured.
    #[default]
    Jev,
    /// The search's order and keywords, for comparison.
    Baseline,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Jev => "jev",
            Self::Baseline => "baseline",
        }
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Findings {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub query: String,
    pub sources: Vec<Source>,
    /// If there are neither sources nor an error: why, and what to try.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub explanation: Option<String>,
    pub metadata: Metadata,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Problem>,
}

#[derive(Debug, Serialize)]
pub struct Source {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub title: String,
    pub url: String,
    pub domain: String,
    pub evidence: Vec<Evidence>,
}

#[derive(Debug, Serialize)]
pub struct Evidence {
    pub text: String,
    #[serde(rename = "type")]
    pub kind: Kind,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub language: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub parent_heading: String,
    pub block_id: String,
    /// The page, with the heading's anchor if it has one.
    pub url: String,
    pub score: f64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub also_seen_at: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Heading,
    #[default]
    Paragraph,
    Code,
    List,
    Quote,
    Table,
}

#[derive(Debug, Default, Serialize)]
pub struct Metadata {
    pub mode: Mode,
    pub search_results: usize,
    pub selected_results: usize,
    pub documents_fetched: usize,
    pub blocks_seen: usize,
    pub blocks_selected: usize,
    pub tokens_before: usize,
    pub tokens_after: usize,
    pub timings: Timings,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub judge: Option<JudgeUsage>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Debug, Default, Serialize)]
pub struct Timings {
    pub search_ms: u64,
    /// Parsing included.
    pub fetch_ms: u64,
    pub judge_ms: u64,
    pub total_ms: u64,
}

#[derive(Debug, Default, Serialize)]
pub struct JudgeUsage {
    /// Who gave the last answers: a model, `local`, or `keywords` for the local judge without its model.
    pub name: String,
    pub inquiries: usize,
    #[serde(skip_serializing_if = "is_zero")]
    pub tokens: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub dollars: f64,
}

/// Something that the call went on without.
#[derive(Debug, Serialize)]
pub struct Diagnostic {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub url: String,
    pub code: &'static str,
    pub message: String,
}

impl Metadata {
    pub(super) fn note(&mut self, url: &str, code: &'static str, message: impl Into<String>) {
        self.diagnostics.push(Diagnostic { url: url.to_owned(), code, message: message.into() });
    }
}

fn is_zero<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
