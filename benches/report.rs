//! The time and memory that `trommel report` takes on large logs. `cargo bench --bench report [-- MEGABYTES]`.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

const STEPS_IN_CONVERSATION: usize = 100;

/// Writes `bytes` of Claude Code's rows in `files` files, and returns how many requests they hold.
fn write_logs(folder: &Path, bytes: usize, files: usize, result_bytes: usize) -> usize {
    let line = "    let total = items.iter().map(|item| \"price\".len()).sum::<usize>();\n";
    let result = json!({"type": "user", "cwd": "/work/shop", "message": {"role": "user", "content": [
        {"type": "tool_result", "tool_use_id": "call", "content": line.repeat(result_bytes / line.len())},
    ]}});
    let (result, mut requests) = (result.to_string(), 0);
    for file in 0..files {
        let (mut log, mut written) = (BufWriter::new(File::create(folder.join(format!("{file}.jsonl"))).unwrap()), 0);
        while written < bytes / files {
            let reply = reply(requests).to_string();
            writeln!(log, "{reply}\n{reply}\n{result}").unwrap();
            (written, requests) = (written + 2 * reply.len() + result.len() + 3, requests + 1);
        }
        log.flush().unwrap();
    }
    requests
}

/// One in twenty misses the cache.
fn reply(number: usize) -> Value {
    let step = number % STEPS_IN_CONVERSATION;
    let (prompt, at) =
        (30_000 + 1000 * step, jiff::Timestamp::from_second(1_780_000_000 + 20 * number as i64).unwrap());
    let read = if step.is_multiple_of(20) { 0 } else { prompt - 1000 };
    json!({
        "type": "assistant", "sessionId": format!("{:036}", number / STEPS_IN_CONVERSATION), "cwd": "/work/shop",
        "parentUuid": (step > 0).then(|| format!("{number:036}")), "isSidechain": false, "timestamp": at.to_string(),
        "message": {
            "id": format!("msg_{number:024}"), "role": "assistant", "model": "claude-opus-4-7",
            "content": [{"type": "tool_use", "id": "call", "name": "Read", "input": {"file_path": "/work/shop/cart.rs"}}],
            "usage": {"input_tokens": 3, "cache_creation_input_tokens": prompt - read, "cache_read_input_tokens": read, "output_tokens": 200},
        },
    })
}

/// The most that a running process has held, where the system says.
fn peak_mib(process: u32) -> Option<usize> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    Some(status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<usize>().ok()? / 1024)
}

fn measure(name: &str, bytes: usize, files: usize, result_bytes: usize) {
    let (logs, data) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (requests, start) = (write_logs(logs.path(), bytes, files, result_bytes), Instant::now());
    let mut command = Command::new(env!("CARGO_BIN_EXE_trommel"));
    command.args(["report", "--json", "--data-dir"]).args([data.path(), logs.path()]);
    let child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let (process, waiter, mut peak) = (child.id(), std::thread::spawn(|| child.wait_with_output().unwrap()), None);
    while !waiter.is_finished() {
        peak = peak.max(peak_mib(process));
        std::thread::sleep(Duration::from_millis(5));
    }
    let (time, peak) = (start.elapsed(), peak.map_or("?".to_owned(), |peak| peak.to_string()));
    let report: Value = serde_json::from_slice(&waiter.join().unwrap().stdout).unwrap();
    assert_eq!(report["requests"], requests);
    println!("{name:<28}{requests:>8} requests{time:>9.2?}{peak:>6} MiB");
}

fn main() {
    let megabytes = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(1000);
    let bytes = megabytes * 1_000_000;
    measure("files of 2 MB", bytes, megabytes.div_ceil(2), 5000);
    measure("one file", bytes, 1, 5000);
    measure("one file of short results", bytes, 1, 100);
    measure("one line", bytes, 1, bytes);
}
