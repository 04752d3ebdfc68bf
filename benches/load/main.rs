//! How the proxy's time and memory grow. `cargo bench --bench load [-- scaling|streams|conversations|capacity]`.
//!
//! Settings come from the environment, so `TROMMEL_STORE__URL` measures it on PostgreSQL.

mod rig;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant, SystemTime};

use serde_json::json;

use self::rig::Rig;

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
    [1, 40, 160].into_iter().for_each(streams_after);
}

fn streams_after(steps: usize) {
    let rig = Rig::start();
    let closed = rig.gate.write();
    let mut size = 0;
    let open = |_| {
        let (mut client, mut history) = (rig.connect(), History::new());
        (0..steps).for_each(|_| _ = history.step());
        size = history.0.len() / 1000;
        client.send(&history.0, true);
        client.read_through("data: 1\n").unwrap();
        client
    };
    let mut clients: Vec<_> = (0..1000).map(open).collect();
    let resident = rig.resident_mib();
    drop(closed);
    let ended = clients.iter_mut().filter_map(|client| client.read_through("data: 2\n")).count();
    println!("1,000 open streams, each after a request of {size} KB: {resident} MiB, and {ended} ended whole");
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
    let benchmarks: [(&str, fn()); 4] =
        [("scaling", scaling), ("streams", streams), ("conversations", conversations), ("capacity", capacity)];
    for (_, benchmark) in
        benchmarks.iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|word| word == name))
    {
        benchmark();
    }
}
