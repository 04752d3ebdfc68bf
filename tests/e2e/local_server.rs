//! The same conversations, direct and through trommel, against llama.cpp's server with its own tokenizer and cache.

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpStream;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Conversation, Format, Message, Process, Proxy, Setup, Wire, eventually, outputs};

struct Server {
    address: String,
    _process: Process,
    _home: TempDir,
}

impl Server {
    /// `None` unless `.ci/run` or you have named the server and a model from `scripts/make_test_model.py`.
    fn start() -> Option<Self> {
        let Some((program, model)) = std::env::var_os("LLAMA_SERVER").zip(std::env::var_os("LLAMA_TEST_MODEL")) else {
            assert!(std::env::var_os("CI_FULL").is_none(), "LLAMA_SERVER or LLAMA_TEST_MODEL is not set");
            // The test harness would swallow `eprintln!`.
            writeln!(std::io::stderr(), "skipped a test: LLAMA_SERVER or LLAMA_TEST_MODEL is not set").ok();
            return None;
        };
        let home = TempDir::new().unwrap();
        let (log, mut command) = (home.path().join("log"), Command::new(program));
        command.env_clear().env("HOME", home.path()).arg("--model").arg(model).stderr(File::create(&log).unwrap());
        let flags = "--host 127.0.0.1 --port 0 --ctx-size 32768 --parallel 1 --threads 1 --cache-ram 0 --temp 0";
        let (mut process, mut address) = (Process(command.args(flags.split(' ')).spawn().unwrap()), None);
        eventually("llama-server listens", || {
            let log = String::from_utf8_lossy(&fs::read(&log).unwrap()).into_owned();
            assert!(process.0.try_wait().unwrap().is_none(), "{log}");
            let rest = log.split_once("server is listening on http://").and_then(|(_, rest)| rest.split_once('\n'));
            address = rest.map(|(address, _)| address.trim().to_owned());
            address.is_some()
        });
        Some(Self { address: address?, _process: process, _home: home })
    }

    fn call(&self, request: &Message) -> Message {
        let mut wire = Wire::new(TcpStream::connect(&self.address).unwrap());
        wire.send(request);
        wire.read().unwrap()
    }

    /// Its one slot holds the last prompt, so another prompt empties the cache.
    fn forget(&self) {
        assert_eq!(self.call(&Message::post("/completion", r#"{"prompt": "x", "n_predict": 1}"#)).status(), 200);
    }
}

const PRICES: &str = "[[model]]\nname = 'house'\nmatches = '^house'\ninput = 1.0\ncached = 0.1\noutput = 5.0\n";

/// The new, cached and output tokens of a response.
fn counts(format: Format, response: &Message) -> [f64; 3] {
    assert_eq!(response.status(), 200, "{}", response.text());
    let places = match format {
        Format::Chat => ["prompt_tokens", "prompt_tokens_details/cached_tokens", "completion_tokens"],
        Format::Messages => ["input_tokens", "cache_read_input_tokens", "output_tokens"],
        Format::Responses => ["input_tokens", "input_tokens_details/cached_tokens", "output_tokens"],
    };
    let [input, cached, output] =
        places.map(|place| response.json().pointer(&format!("/usage/{place}")).and_then(Value::as_f64).unwrap());
    [if format == Format::Messages { input } else { input - cached }, cached, output]
}

fn sum(requests: &[[f64; 3]]) -> [f64; 3] {
    [0, 1, 2].map(|kind| requests.iter().map(|counts| counts[kind]).sum())
}

fn bill(requests: &[[f64; 3]]) -> f64 {
    sum(requests).iter().zip([1.0, 0.1, 5.0]).map(|(tokens, price)| tokens * price / 1e6).sum()
}

/// For each request after the first, whether it read all of the one before from the cache.
fn hits(requests: &[[f64; 3]]) -> Vec<bool> {
    requests.windows(2).map(|pair| pair[1][1] >= pair[0][0] + pair[0][1] - 1.0).collect()
}

type Output = fn(usize) -> String;

/// Runs a conversation whose commands print `output`, and returns the reported saving as a share of the true one.
fn compare(server: &Server, format: Format, output: Output) -> f64 {
    let mut chat = Conversation::new(format);
    chat.model = "house";
    let mut requests = vec![chat.request()];
    for (step, output) in [output(1), output(2), "Done.".to_owned(), "Still done.".to_owned()].iter().enumerate() {
        requests.push(chat.shell(&format!("./step {step}"), output).request());
    }
    server.forget();
    let direct = Vec::from_iter(requests.iter().map(|request| counts(format, &server.call(request))));

    server.forget();
    let mut setup = Setup::new();
    setup.upstream_url = format!("http://{}", server.address);
    fs::create_dir_all(&setup.data_dir).unwrap();
    fs::write(setup.data_dir.join("models.toml"), PRICES).unwrap();
    let send =
        |proxy: &Proxy, requests: &[Message]| Vec::from_iter(requests.iter().map(|it| counts(format, &proxy.call(it))));
    let proxy = setup.start();
    let mut proxied = send(&proxy, &requests[..3]);
    proxy.booked(3);
    // The new process has the forms only from the journal.
    let proxy = proxy.restart();
    proxied.extend(send(&proxy, &requests[3..]));

    let totals = proxy.booked(5)["totals"].take();
    let total = |name: &str| totals[name].as_f64().unwrap();
    assert_eq!(["new_tokens", "cached_tokens", "output_tokens"].map(total), sum(&proxied));
    assert!((total("cost") - bill(&proxied)).abs() < 1e-9);
    assert_eq!([hits(&proxied), hits(&direct)], [[true; 4]; 2]);
    total("saved") / (bill(&direct) - bill(&proxied))
}

fn check(outputs: &[(&str, Output)]) {
    let Some(server) = Server::start() else { return };
    let mut wrong = Vec::new();
    for ((name, output), format) in outputs.iter().flat_map(|output| Format::ALL.map(|format| (output, format))) {
        let share = compare(&server, format, *output);
        eprintln!("{name}, {format:?}: {:.0}% of the true saving is reported", 100.0 * share);
        wrong.extend((!(0.75..=1.25).contains(&share)).then_some((name, format, share)));
    }
    assert_eq!(wrong, []);
}

/// Lines of eight of these words, each after its number.
fn prose(seed: usize, words: &str, space: &str) -> String {
    let (words, mut random) = (Vec::from_iter(words.split(' ')), fastrand::Rng::with_seed(seed as u64));
    let line = |n| format!("{n}. {}\n", [(); 8].map(|()| words[random.usize(..words.len())]).join(space));
    (0..70).map(line).collect()
}

#[test]
fn the_bill_the_cache_and_the_saving_agree_with_a_real_server() {
    check(&[
        ("test log", |seed| outputs::test_log(seed, "", "===== 300 passed in 4.20s =====\n")),
        // Code is cut only where the model has seen it already.
        ("code", |_| outputs::source(1, 0..120)),
        ("JSON", |seed| {
            outputs::lines(0..90, |n| {
                format!(
                    r#"{{"id": {}, "dock": "pier-{n}", "weight": {}.{n}, "sealed": true}}"#,
                    seed * 70_001 + n * 13,
                    n * 37
                )
            })
        }),
        ("Russian", |seed| {
            prose(seed, "груз прибыл на причал вчера вечером и ожидает проверки таможни склад закрыт", " ")
        }),
    ]);
}

/// The calibration's constants were not chosen on these. Keep it so.
#[test]
fn they_agree_on_other_texts() {
    check(&[
        ("server log", |seed| {
            outputs::lines(0..70, |n| {
                let id = (n * 2_654_435_761 + seed) % (1 << 32);
                format!(
                    "2026-03-0{seed}T11:{:02}:{:02}Z INFO GET /api/orders/{id:x} 200 in {} ms",
                    n / 2,
                    n * 7 % 60,
                    n * 53 % 400
                )
            })
        }),
        ("Python", |_| include_str!("../../scripts/update_prices.py").lines().take(88).collect::<Vec<_>>().join("\n")),
        ("indented JSON", |seed| {
            include_str!("../../package-lock.json").lines().skip(seed * 140).take(140).collect::<Vec<_>>().join("\n")
        }),
        ("Chinese", |seed| {
            prose(seed, "货物 昨天晚上 已经到达 码头 正在等待 海关检查 仓库 暂时关闭 请联系 负责人 重新安排", "")
        }),
    ]);
}
