//! The speed of the steps that every request or every new result goes through. `cargo bench --bench steps`.

use std::hint::black_box;
use std::time::Instant;

use serde_json::json;
use trommel_actors::ledger::count_tokens;
use trommel_core::history::Fingerprints;
use trommel_core::history::Key;
use trommel_core::json::Outline;
use trommel_core::output::{Draft, Output, Tools};
use trommel_core::redact::redact;

/// Prints the best of twenty runs, which is the one that other work disturbed least.
fn measure<T>(name: &str, bytes: usize, step: impl Fn() -> T) {
    let time = |_| {
        let start = Instant::now();
        black_box(step());
        start.elapsed()
    };
    let best = (0..20).map(time).min().unwrap();
    println!("{name:<28}{:8.0} MB/s", bytes as f64 / best.as_secs_f64() / 1e6);
}

fn main() {
    let tools: Tools = toml::from_str(include_str!("../config/tools.toml")).unwrap();
    let file: String =
        (1..=80).map(|line| format!("{line}\t    let total_{line} = weigh(\"crate\", {line});\n")).collect();
    let body =
        json!({"messages": vec![json!({"role": "tool", "tool_call_id": "a", "content": file}); 100]}).to_string();
    let lines: Vec<_> = file.lines().collect();

    measure("scan a request", body.len(), || Outline::scan(body.as_bytes()).is_some());
    measure("name a result", file.len(), || Key::of([&file]));
    measure("fingerprint its lines", file.len(), || Fingerprints::of(&lines));
    measure("unwrap and draft it", file.len(), || Draft::new(Output::unwrap(vec![file.clone()], &tools), &tools));
    measure("redact it", file.len(), || redact(&file, &[]));
    measure("count its tokens", file.len(), || count_tokens(&file));
}
