//! The time and memory that `trommel report` takes on large logs with a ledger, and the time that the admin
//! API takes for the same. `cargo bench --bench report [-- MEGABYTES]`.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use trommel_core::billing::{Dollars, ReplyId, Tokens};
use trommel_core::time::{Timestamp, days};
use trommel_io::store::{Booking, BookingId, RequestRow, Store};

const STEPS_IN_CONVERSATION: usize = 100;
const LEDGER_REQUESTS_PER_MEGABYTE: usize = 100;
const MODEL: &str = "claude-opus-4-7";
const TOKEN: &str = "benchmark-admin-token-0123456789abcdef";
/// Within the days for which the ledger keeps its rows.
static START: LazyLock<Timestamp> = LazyLock::new(|| Timestamp::now().minus(days(80)));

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

/// A request's time, its prompt's tokens and those that were read from the cache. One in twenty misses it.
fn request(number: usize) -> (Timestamp, i64, i64) {
    let step = (number % STEPS_IN_CONVERSATION) as i64;
    let prompt = 30_000 + 1000 * step;
    (Timestamp(START.0 + 5000 * number as i64), prompt, if step % 20 == 0 { 0 } else { prompt - 1000 })
}

/// Books the first requests of the logs, and others like them if the logs have fewer.
fn write_ledger(folder: &Path, requests: usize) {
    let settings = include_str!("../config/trommel.toml").parse::<toml::Table>().unwrap();
    let store = Store::open(folder, &settings["store"].clone().try_into().unwrap()).unwrap();
    let row = |number: usize| {
        let ((at, prompt, read), conversation) = (request(number), number / STEPS_IN_CONVERSATION);
        RequestRow {
            at,
            conversation: format!("{conversation:012x}"),
            session: format!("{conversation:036}"),
            kind: "agent".into(),
            harness: "claude-code".into(),
            model: MODEL.into(),
            status: 200,
            new_tokens: Some(Tokens(3)),
            written_tokens: Some(Tokens(prompt - read)),
            cached_tokens: Some(Tokens(read)),
            output_tokens: Some(Tokens(200)),
            reply_id: ReplyId::of(&format!("msg_{number:024}")).map(|id| id.0.get()),
            cost: Dollars(0.05),
            ..RequestRow::default()
        }
    };
    for first in (0..requests).step_by(1000) {
        let booking =
            Booking { requests: (first..requests.min(first + 1000)).map(row).collect(), ..Booking::default() };
        store.book(BookingId { writer: 0, number: first as i64 }, &booking, Timestamp::now()).unwrap();
    }
}

fn reply(number: usize) -> Value {
    let ((at, prompt, read), step) = (request(number), number % STEPS_IN_CONVERSATION);
    let at = jiff::Timestamp::from_millisecond(at.0).unwrap();
    json!({
        "type": "assistant", "sessionId": format!("{:036}", number / STEPS_IN_CONVERSATION), "cwd": "/work/shop",
        "parentUuid": (step > 0).then(|| format!("{number:036}")), "isSidechain": false,
        "requestId": format!("req_{number:024}"), "timestamp": at.to_string(),
        "message": {
            "id": format!("msg_{number:024}"), "role": "assistant", "model": MODEL,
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

fn trommel(home: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_trommel"));
    command.args(arguments).arg("--data-dir").arg(home).env_clear().env("HOME", home);
    command.envs([("TROMMEL_ACCESS__ADMIN_TOKEN", TOKEN), ("TROMMEL_JUDGE__DOWNLOAD", "false")]);
    command
}

/// The command's time and peak memory.
fn run_command(home: &Path, requests: usize) -> (Duration, Option<usize>) {
    let start = Instant::now();
    let child = trommel(home, &["report", "--json"]).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let (process, waiter, mut peak) = (child.id(), std::thread::spawn(|| child.wait_with_output().unwrap()), None);
    while !waiter.is_finished() {
        peak = peak.max(peak_mib(process));
        std::thread::sleep(Duration::from_millis(5));
    }
    let time = start.elapsed();
    let report: Value = serde_json::from_slice(&waiter.join().unwrap().stdout).unwrap();
    assert_eq!(report["requests"], requests);
    (time, peak)
}

/// The times of two calls. The logs are blanked in between, so the second could not get the same from reading them.
fn call_api(home: &Path, logs: &Path) -> [Duration; 2] {
    let mut command = trommel(home, &["serve", "--listen", "127.0.0.1:0", "--upstream", "http://127.0.0.1:9"]);
    let mut server = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(server.stderr.take().unwrap()).lines().map_while(Result::ok);
    let address = said.find_map(|line| Some(line.split_once("listening on http://")?.1.split(',').next()?.to_owned()));
    let call = || {
        let (start, mut response) = (Instant::now(), String::new());
        let mut stream = TcpStream::connect(address.as_ref()?).ok()?;
        write!(stream, "GET /admin/api/report HTTP/1.0\r\nhost: localhost\r\nauthorization: Bearer {TOKEN}\r\n\r\n")
            .ok()?;
        stream.read_to_string(&mut response).ok()?;
        let report: Value = serde_json::from_str(response.split_once("\r\n\r\n")?.1).ok()?;
        Some((
            start.elapsed(),
            [report["requests"].as_u64()?, report["conversations"].as_u64()?],
            report["source"].clone(),
        ))
    };
    let first = call();
    for entry in logs.read_dir().unwrap().flatten() {
        let (before, file) = (entry.metadata().unwrap(), File::create(entry.path()).unwrap());
        file.set_len(before.len()).and_then(|()| file.set_modified(before.modified()?)).unwrap();
    }
    let second = call();
    server.kill().and_then(|()| server.wait()).unwrap();
    let (first, second) = first.zip(second).expect("the API gives a report");
    assert_eq!((first.1, first.2), (second.1, second.2), "the logs were read again");
    [first.0, second.0]
}

fn measure(name: &str, megabytes: usize, files: usize, result_bytes: usize) {
    let (home, booked) = (tempfile::tempdir().unwrap(), megabytes * LEDGER_REQUESTS_PER_MEGABYTE);
    let (home, logs) = (home.path(), home.path().join(".claude/projects/shop"));
    std::fs::create_dir_all(&logs).unwrap();
    let requests = write_logs(&logs, megabytes * 1_000_000, files, result_bytes).max(booked);
    write_ledger(home, booked);
    let ((time, peak), [first, second]) = (run_command(home, requests), call_api(home, &logs));
    let peak = peak.map_or("?".to_owned(), |peak| peak.to_string());
    println!("{name:<28}{requests:>9}{booked:>9}{time:>9.2?}{peak:>6} MiB{first:>10.2?}{second:>10.2?}");
}

fn main() {
    let megabytes = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(1000);
    println!("{:<28}{:>9}{:>9}{:>9}{:>10}{:>10}{:>10}", "", "requests", "booked", "command", "memory", "API", "again");
    measure("files of 2 MB", megabytes, megabytes.div_ceil(2), 5000);
    measure("one file", megabytes, 1, 5000);
    measure("one file of short results", megabytes, 1, 100);
    measure("one line", megabytes, 1, megabytes * 1_000_000);
}
