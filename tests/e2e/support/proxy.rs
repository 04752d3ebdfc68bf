//! Runs the binary.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};

use tempfile::TempDir;

use super::{Conversation, Message, Upstream, Wire, eventually};

/// Everything that outlives a process: its directory, its environment and its upstream.
pub struct Setup {
    pub upstream: Upstream,
    pub upstream_url: String,
    pub listen: String,
    pub data_dir: PathBuf,
    /// A command that runs the binary in its own place.
    pub launcher: &'static [&'static str],
    home: TempDir,
    environment: BTreeMap<String, String>,
}

impl Setup {
    /// It cuts from a small size on, so that a test of what follows a cut needs no long output.
    pub fn new() -> Self {
        Self::as_shipped().env("TROMMEL_ADMISSION__KEEP_BYTES", 600).env("TROMMEL_ADMISSION__ALWAYS_CUT", true)
    }

    pub fn as_shipped() -> Self {
        let (upstream, home) = (Upstream::start(), TempDir::new().unwrap());
        // No name leads off this machine.
        let names = ["ANTHROPIC", "CHATGPT", "DEEPSEEK", "OPENAI", "OPENROUTER"];
        let environment = names.map(|name| (format!("TROMMEL_UPSTREAMS__{name}"), upstream.url())).into();
        let (listen, data_dir) = ("127.0.0.1:0".to_owned(), home.path().join("data"));
        Self { upstream_url: upstream.url(), upstream, listen, data_dir, launcher: &[], home, environment }
    }

    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.environment.insert(name.to_owned(), value.to_string());
        self
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    /// A subcommand on this data directory.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut words = self.launcher.iter().chain(&[env!("CARGO_BIN_EXE_trommel")]);
        let mut command = Command::new(words.next().unwrap());
        command
            .args(words)
            .env_clear()
            .env("HOME", self.home())
            .env("TROMMEL_JUDGE__DOWNLOAD", "false")
            .envs(&self.environment)
            .current_dir(self.home());
        command.args(arguments).arg("--data-dir").arg(&self.data_dir);
        command
    }

    /// What the latest server has written to stderr.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.home().join("stderr")).unwrap()).into_owned()
    }

    /// The store, as another program would open it.
    pub fn database(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.data_dir.join("trommel.db")).unwrap()
    }

    /// Those in the data directory, at any depth.
    pub fn files(&self) -> Vec<PathBuf> {
        fn within(path: PathBuf) -> Vec<PathBuf> {
            let Ok(entries) = fs::read_dir(&path) else { return vec![path] };
            entries.flat_map(|entry| within(entry.unwrap().path())).collect()
        }
        within(self.data_dir.clone())
    }

    /// The admin's token: the one in a variable, or else the one that a server has made.
    pub fn token(&self) -> String {
        let chosen = self.environment.get("TROMMEL_ACCESS__ADMIN_TOKEN").cloned();
        chosen.unwrap_or_else(|| fs::read_to_string(self.data_dir.join("admin-token")).unwrap())
    }

    fn launch(&self) -> Result<(Process, SocketAddr), ExitStatus> {
        let mut command = self.command(&["serve", "--listen", &self.listen, "--upstream", &self.upstream_url]);
        let mut process = Process(command.stderr(File::create(self.home().join("stderr")).unwrap()).spawn().unwrap());
        let mut outcome = None;
        eventually("trommel listens or exits", || {
            let address = || self.log().split_once("listening on http://")?.1.split_once(',')?.0.parse().ok();
            outcome = address().map(Ok).or_else(|| process.0.try_wait().unwrap().map(Err));
            outcome.is_some()
        });
        outcome.unwrap().map(|address| (process, address))
    }

    pub fn start(self) -> Proxy {
        let (process, address) = self.launch().unwrap_or_else(|status| panic!("{status}: {}", self.log()));
        Proxy { process, address, setup: self }
    }

    /// The complaint of a server that must not start.
    pub fn refusal(&self) -> String {
        assert_eq!(self.launch().err().expect("trommel started").code(), Some(1));
        self.log()
    }
}

/// A child that ends with the test.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

/// A running server.
pub struct Proxy {
    process: Process,
    pub address: SocketAddr,
    setup: Setup,
}

impl std::ops::Deref for Proxy {
    type Target = Setup;

    fn deref(&self) -> &Setup {
        &self.setup
    }
}

impl Proxy {
    pub fn start() -> Self {
        Setup::new().start()
    }

    /// `kill -9`.
    pub fn kill(self) -> Setup {
        self.setup
    }

    /// `kill -9`, and a new process on the same data.
    pub fn restart(self) -> Self {
        self.kill().start()
    }

    /// What the admin API answers at `path`.
    pub fn admin(&self, path: &str) -> serde_json::Value {
        let response = self.call(&Message::get(&format!("/admin/api/{path}")));
        assert_eq!(response.status(), 200, "{}", response.text());
        response.json()
    }

    /// The status, once the ledger has this many requests.
    #[track_caller]
    pub fn booked(&self, requests: u64) -> serde_json::Value {
        eventually("the requests are booked", || self.admin("status")["totals"]["requests"] == requests);
        self.admin("status")
    }

    /// The dollars of the report's remedy that has this command.
    pub fn remedy(&self, command: &str) -> Option<f64> {
        self.admin("report")["remedies"].as_array()?.iter().find(|it| it["command"] == command)?["dollars"].as_f64()
    }

    pub fn pid(&self) -> u32 {
        self.process.0.id()
    }

    pub fn terminate(&self) {
        let kill = format!("kill -TERM {}", self.pid());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually("trommel exits", || self.process.0.try_wait().unwrap().is_some());
        self.process.0.wait().unwrap()
    }

    #[cfg(target_os = "linux")]
    pub fn resident_kib(&self) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.0.id())).unwrap();
        status.split_once("VmRSS:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    }

    /// Sends a request on a new connection, and leaves the response unread. One to `/admin` or `/mcp` is the admin's,
    /// unless it says whose it is or that it was forwarded.
    pub fn open(&self, request: &Message) -> Wire {
        let needs_token = ["/admin", "/mcp"].iter().any(|start| request.path().starts_with(start));
        let says_whose = ["authorization", "x-trommel-token", "cookie", "x-forwarded-for"];
        if needs_token && says_whose.iter().all(|name| request.header(name).is_none()) {
            return self.open_as_is(&request.clone().with("authorization", format!("Bearer {}", self.token())));
        }
        self.open_as_is(request)
    }

    /// The response to a request from another account on this machine, which has no token.
    pub fn call_as_is(&self, request: &Message) -> Message {
        self.open_as_is(request).read().unwrap()
    }

    fn open_as_is(&self, request: &Message) -> Wire {
        let mut wire = Wire::new(TcpStream::connect(self.address).unwrap());
        wire.send(request);
        wire
    }

    /// The response to a request.
    #[track_caller]
    pub fn call(&self, request: &Message) -> Message {
        self.open(request).read().unwrap_or_else(|| panic!("no complete response: {}", self.log()))
    }

    /// A request, as the upstream received it.
    #[track_caller]
    pub fn forward(&self, request: &Message) -> Message {
        let response = self.call(request);
        assert_eq!(response.status(), 200, "{}", response.text());
        self.upstream.take_one()
    }

    /// A conversation's tool results, as the upstream received them. It checks that no other byte has changed.
    #[track_caller]
    pub fn results(&self, conversation: &Conversation) -> Vec<String> {
        conversation.results_in(&self.forward(&conversation.request()))
    }

    #[track_caller]
    pub fn last_result(&self, conversation: &Conversation) -> String {
        self.results(conversation).pop().unwrap()
    }

    /// The sum of a metric's series that hold all of `labels`.
    pub fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        let response = self.call(&Message::get("/metrics"));
        let is_wanted = |line: &&str| {
            line.split(['{', ' ']).next() == Some(name) && labels.iter().all(|label| line.contains(label))
        };
        response
            .text()
            .lines()
            .filter(is_wanted)
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }
}
