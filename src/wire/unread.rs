//! Names the kind of a request that was passed on without being understood. The names come from a fixed list, since a
//! path may hold a key.

/// Paths at which a model is called in a format that trommel does not read, by how they end.
const KINDS: [(&str, &[&str]); 7] = [
    ("Gemini (:generateContent)", &[":generatecontent", ":streamgeneratecontent"]),
    ("Bedrock Converse (/converse)", &["/converse", "/converse-stream"]),
    ("Bedrock, not Claude (/invoke)", &["/invoke", "/invoke-with-response-stream"]),
    ("Vertex, not Claude (:rawPredict)", &[":rawpredict", ":streamrawpredict"]),
    ("Ollama (/api/chat)", &["/api/chat", "/api/generate"]),
    ("Text completions (/completions)", &["/completions", "/complete"]),
    ("Batches (/batches)", &["/batches"]),
];

/// A path with one of these words carries no agent's history, so there was nothing to save.
const HARMLESS: [&str; 26] = [
    "analytics",
    "audio",
    "batchembedcontents",
    "cancel",
    "count",
    "counttokens",
    "embed",
    "embedcontent",
    "embeddings",
    "events",
    "feedback",
    "files",
    "images",
    "logging",
    "logs",
    "memories",
    "metrics",
    "moderations",
    "oauth",
    "realtime",
    "rerank",
    "search",
    "show",
    "tokenize",
    "traces",
    "uploads",
];

/// The kind of a POST to `path`, unless it is harmless.
pub fn kind(path: &str) -> Option<&'static str> {
    let path = path.trim_end_matches('/').to_ascii_lowercase();
    // An upstream's name is the user's choice, and says nothing about the request.
    let path = crate::address::split_via(&path).map_or(&*path, |(_, rest)| rest);
    let known = KINDS.into_iter().find(|(_, ends)| ends.iter().any(|end| path.ends_with(end)));
    let is_harmless = || path.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| HARMLESS.contains(&word));
    known.map(|(kind, _)| kind).or_else(|| (!is_harmless()).then_some("Unknown paths"))
}
