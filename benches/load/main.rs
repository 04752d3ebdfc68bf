//! How the proxy's time and memory grow. `cargo bench --bench load [-- NAME]`; `main` lists the names.
//!
//! Settings come from the environment, so `TROMMEL_STORE__URL` measures it on PostgreSQL.

mod rig;

use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant, SystemTime};

use serde_json::json;

use self::rig::{Connection, Rig};

/// What a process opens besides its streams.
const SPARE_DESCRIPTORS: u64 = 64;

/// A conversation as a request's body, which grows by one call and its result at a time.
struct History(String);

impl History {
    fn new() -> Self {
        Self(
            r#"{"model":"deepseek-flash","tools":[{"name":"bash"}],"messages":[{"role":"user","content":"Mend it."}]}"#
                .into(),
        )
    }

    fn add(&mut self, command: &str, output: &str) -> &str {
        // No journal has seen this id, also one that outlives the run.
        let id = format!("{:?}{:?}", SystemTime::now(), std::thread::current().id());
        let call =
            json!({"id": id, "function": {"name": "bash", "arguments": json!({"command": command}).to_string()}});
        let (call, result) = (
            json!({"role": "assistant", "tool_calls": [call]}),
            json!({"role": "tool", "tool_call_id": id, "content": output}),
        );
        self.0.replace_range(self.0.len() - 2.., &format!(",{call},{result}]}}"));
        &self.0
    }

    /// An ordinary step: a read or a search, of about 2.5 KB.
    fn step(&mut self) -> &str {
        static STEPS: AtomicUsize = AtomicUsize::new(0);
        let step = STEPS.fetch_add(1, Ordering::Relaxed);
        match step % 2 {
            0 => self.add(
                &format!("cat src/part{step}.rs"),
                &text(2500, |line| format!("    let total_{line} = weigh(\"crate\", {step});\n")),
            ),
            _ => self.add(
                "rg -n weigh",
                &text(2500, |line| format!("src/part{}.rs:{line}:fn weigh_{step}(load: Load) {{\n", line / 8)),
            ),
        }
    }
}

fn text(bytes: usize, line: impl Fn(usize) -> String) -> String {
    let mut size = 0;
    let fits = |line: &String| {
        size += line.len();
        size <= bytes
    };
    (0..).map(line).take_while(fits).collect()
}

fn median(samples: impl Iterator<Item = Duration>) -> f64 {
    let mut samples: Vec<_> = samples.collect();
    samples.sort();
    samples[samples.len() / 2].as_secs_f64() * 1000.0
}

fn scaling() {
    let rig = Rig::start();
    let mut client = rig.connect();
    let report = |name: &str, [small, large]: [f64; 2]| {
        println!("{name:<34}{small:8.2} ms, tenfold {large:8.2} ms: {:4.1} times", large / small)
    };
    let history = |results| {
        let mut history = History::new();
        (0..results).for_each(|_| _ = history.step());
        median((0..21).map(|_| client.time(history.step())))
    };
    report("history of 200 results", [200, 2000].map(history));

    type Line = fn(usize) -> String;
    let kinds: [(&str, &str, Line); 7] = [
        ("program output", "./ship", |line| format!("crate {line} weighs {} kg\n", line * 7)),
        ("test log", "pytest -v", |line| format!("tests/test_dock.py::test_crate[{line}] PASSED\n")),
        ("search", "rg -n weigh", |line| format!("src/part{}.rs:{line}:fn weigh_{line}() {{\n", line / 8)),
        ("file read again", "cat a.rs", |line| format!("    let total_{line} = weigh({line});\n")),
        ("equal lines read again", "cat a.rs", |_| "}\n".to_owned()),
        ("spaces", "./ship", |_| " ".repeat(100)),
        ("one line", "./ship", |line| format!("word{line},")),
    ];
    for (name, command, line) in kinds {
        let mut time = |bytes| {
            let (mut history, output) = (History::new(), text(bytes, line));
            if command.starts_with("cat") {
                history.add(command, &output);
            }
            client.time(history.add("true", ""));
            let took = client.time(history.add(command, &output));
            // The ledger counts the tokens meanwhile, and would slow the next sample down.
            std::thread::sleep(Duration::from_millis(100));
            took
        };
        report(&format!("100 KB of {name}"), [100_000, 1_000_000].map(|bytes| median((0..5).map(|_| time(bytes)))));
    }
}

fn streams() {
    [1, 40, 160].into_iter().for_each(|steps| open_streams(1000, steps));
}

/// `STREAMS` sets another number.
fn crowd() {
    let wanted = std::env::var("STREAMS").map_or(10_000, |count| count.parse().expect("STREAMS is a number"));
    // A stream takes two descriptors, here and in the proxy.
    let needed = 2 * wanted + SPARE_DESCRIPTORS;
    let limit = rlimit::increase_nofile_limit(needed).unwrap();
    if limit < needed {
        println!("{wanted} streams need `ulimit -Hn` of {needed}, and it is {limit}, so fewer are opened");
    }
    open_streams(wanted.min((limit - SPARE_DESCRIPTORS) / 2), 1);
}

fn open_streams(count: u64, steps: usize) {
    let rig = Rig::start();
    let closed = rig.gate.write();
    let mut size = 0;
    let open = |_| {
        let (mut client, mut history) = (rig.connect(), History::new());
        (0..steps).for_each(|_| _ = history.step());
        size = history.0.len() / 1000;
        client.send("x-stream: 1\r\n", history.0.as_bytes());
        client.read_through("data: 1\n").unwrap();
        client
    };
    let mut clients: Vec<_> = (0..count).map(open).collect();
    let resident = rig.resident_mib();
    drop(closed);
    let ended = clients.iter_mut().filter_map(|client| client.read_through("data: 2\n")).count();
    println!("{count} open streams, each after a request of {size} KB: {resident} MiB, and {ended} ended whole");
    assert_eq!(ended, clients.len());
}

/// Requests that take far more memory to handle than to send.
fn memory() {
    // The escape makes a parser copy the text.
    let long = "a".repeat(62 << 20) + "\n";
    let message = json!({"model": "deepseek-flash", "messages": [{"role": "user", "content": long}]}).to_string();
    for (place, body) in [("message", message), ("result", History::new().add("./ship", &long).to_owned())] {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
        encoder.write_all(body.as_bytes()).unwrap();
        let packed = encoder.finish().unwrap();
        let name = format!("gzip bodies of {} KiB, each with one long {place}", packed.len().div_ceil(1024));
        peak_of(40, &name, "content-encoding: gzip\r\n", &packed);
    }

    // The largest result that is shortened has 8 MiB.
    for results in [4, 300] {
        let mut history = History::new();
        for result in 0..results {
            // A line end takes two bytes in JSON.
            history.add("./ship", &text((30 << 20) / results * 3 / 4, |line| format!("{:02}\n", (line + result) % 97)));
        }
        let name =
            format!("request of {} MiB, in {results} results of short lines", (history.0.len() >> 19).div_ceil(2));
        peak_of(1, &name, "", history.0.as_bytes());
    }
}

fn peak_of(count: usize, name: &str, headers: &str, body: &[u8]) {
    let rig = Rig::start();
    let mut clients: Vec<_> = (0..count).map(|_| rig.connect()).collect();
    clients.iter_mut().for_each(|client| client.send(headers, body));
    let statuses: Vec<_> = clients.iter_mut().map(Connection::read_status).collect();
    let [served, busy] = [200, 503].map(|wanted| statuses.iter().filter(|status| **status == wanted).count());
    assert!(served > 0 && served + busy == count, "{statuses:?}");
    // The ledger is still at work on them, and this waits for it.
    rig.connect().get("/metrics");
    let peak = rig.peak_mib().map_or("unknown on this system".to_owned(), |peak| format!("{peak} MiB"));
    println!("{count} {name}: peak memory {peak}; {served} served, {busy} told to retry");
}

fn conversations() {
    let rig = Rig::start();
    let mut client = rig.connect();
    for count in 1..=10_000 {
        let mut history = History::new();
        (0..4).for_each(|_| _ = client.time(history.step()));
        if count % 2000 == 0 {
            println!("after {count} conversations: {} MiB", rig.resident_mib());
        }
    }
}

fn capacity() {
    const CLIENTS: usize = 8;
    const CONVERSATIONS: usize = 8;
    const STEPS: usize = 100;
    let (rig, start) = (Rig::start(), Instant::now());
    let work = || {
        let mut client = rig.connect();
        for mut history in std::iter::repeat_with(History::new).take(CONVERSATIONS) {
            (0..STEPS).for_each(|_| _ = client.time(history.step()));
        }
    };
    std::thread::scope(|scope| (0..CLIENTS).for_each(|_| drop(scope.spawn(work))));
    let rate = (CLIENTS * CONVERSATIONS * STEPS) as f64 / start.elapsed().as_secs_f64();
    println!("{rate:.0} requests a second, of 140 KB on average, from {CLIENTS} clients that share the machine");
}

fn main() {
    rlimit::increase_nofile_limit(8192).unwrap();
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let benchmarks: [(&str, fn()); 6] = [
        ("scaling", scaling),
        ("streams", streams),
        ("crowd", crowd),
        ("memory", memory),
        ("conversations", conversations),
        ("capacity", capacity),
    ];
    for (_, benchmark) in
        benchmarks.iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|word| word == name))
    {
        benchmark();
    }
}
