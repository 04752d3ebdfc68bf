//! `trommel run`, with a shell script in the place of the harness. The test sends the requests for it.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use super::{Message, Setup, Upstream, Wire};

pub fn command(setup: &Setup, harness: &str, arguments: &[&str]) -> Command {
    command_with(setup, &[], harness, arguments)
}

pub fn command_with(setup: &Setup, options: &[&str], harness: &str, arguments: &[&str]) -> Command {
    // A link, because a script that another thread's child still holds open for writing cannot be run.
    let program = setup.home().join(harness);
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/e2e/support/harness.sh");
    std::os::unix::fs::symlink(script, &program).ok();
    let mut command = setup.command(&[&["run"], options].concat());
    command.env("PATH", "/usr/bin:/bin").env("TMPDIR", setup.home()).arg("--").arg(program).args(arguments);
    command
}

pub struct Session {
    pub process: Child,
    shown: Vec<String>,
}

impl Session {
    pub fn start(command: &mut Command) -> Self {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(process.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        Self { shown: lines.take_while(|line| line != "ready").collect(), process }
    }

    pub fn values(&self, name: &str) -> Vec<&str> {
        self.shown.iter().filter_map(|line| line.strip_prefix(name)?.strip_prefix('=')).collect()
    }

    /// The JSON in the file that the second argument names.
    pub fn settings(&self) -> Value {
        serde_json::from_slice(&fs::read(self.values("argument")[1]).unwrap()).unwrap()
    }

    pub fn end(mut self, code: u8) -> (Option<i32>, String) {
        writeln!(self.process.stdin.as_mut().unwrap(), "{code}").unwrap();
        let output = self.process.wait_with_output().unwrap();
        (output.status.code(), String::from_utf8(output.stderr).unwrap())
    }
}

pub fn post(base: &str, path: &str, body: &str, key: &str) {
    assert_eq!(status_of(base, path, body, ("x-api-key", key)), 200);
}

pub fn status_of(base: &str, path: &str, body: &str, (header, value): (&str, &str)) -> u16 {
    let url = url::Url::parse(&format!("{base}{path}")).unwrap();
    assert_eq!(url.host_str(), Some("127.0.0.1"));
    let mut wire = Wire::new(TcpStream::connect(("127.0.0.1", url.port().unwrap())).unwrap());
    wire.send(&Message::post(url.path(), body).with(header, value));
    wire.read().unwrap().status()
}

pub fn dsh(setup: &Setup, upstream: &Upstream) -> Session {
    Session::start(command(setup, "dsh", &[]).env("DEEPSEEK_BASE_URL", upstream.url()))
}
