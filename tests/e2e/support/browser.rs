//! Real Chromium, through chromedriver's WebDriver protocol.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Message, Proxy, Wire, eventually};

const FLAGS: &str = "--headless --disable-gpu --disable-background-networking --disable-component-update \
    --disable-sync --no-first-run --disable-dev-shm-usage --window-size=1200,900";

/// WebDriver's code for the key.
pub const ENTER: char = '\u{e007}';

pub struct Browser {
    driver: Child,
    port: u16,
    session: String,
    home: TempDir,
}

impl Browser {
    /// `None` without chromedriver, unless `CI_FULL` is set.
    pub fn start() -> Option<Self> {
        let home = TempDir::new().unwrap();
        let log = home.path().join("log");
        let mut command = Command::new("chromedriver");
        command.arg("--port=0").env("HOME", home.path()).stdout(File::create(&log).unwrap()).stderr(Stdio::null());
        let driver = match command.spawn() {
            Err(error) if error.kind() == ErrorKind::NotFound && std::env::var_os("CI_FULL").is_none() => {
                // The test harness would swallow `eprintln!`.
                std::io::stderr().write_all(b"skipped a browser test: chromedriver is not on PATH\n").unwrap();
                return None;
            }
            spawned => spawned.expect("chromedriver starts"),
        };
        let mut browser = Self { driver, port: 0, session: String::new(), home };
        let port =
            || fs::read_to_string(&log).ok()?.split_once("successfully on port ")?.1.split_once('.')?.0.parse().ok();
        eventually("chromedriver listens", || {
            // It picks a port that is free for IPv6, and ends if another test has that one for IPv4.
            if browser.driver.try_wait().unwrap().is_some() {
                browser.driver = command.spawn().unwrap();
            }
            port().is_some()
        });
        browser.port = port().unwrap();

        let is_root = browser.home.path().metadata().unwrap().uid() == 0;
        let flags: Vec<_> = FLAGS.split(' ').chain(is_root.then_some("--no-sandbox")).collect();
        let wanted = json!({"goog:chromeOptions": {"args": flags}, "timeouts": {"implicit": 30_000}});
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session = format!("/{}", session["sessionId"].as_str().unwrap());
        Some(browser)
    }

    fn call(&self, request: Message) -> Option<Message> {
        let mut wire = Wire::new(TcpStream::connect(("127.0.0.1", self.port)).ok()?);
        wire.send(&request);
        wire.read()
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        let response = self.call(Message::post(&format!("/session{}{path}", self.session), body.to_string())).unwrap();
        assert_eq!(response.status(), 200, "{body}: {}", response.text());
        response.json()["value"].take()
    }

    /// Opens a page as the admin.
    pub fn visit(&self, proxy: &Proxy, page: &str) {
        self.visit_with(&proxy.token(), proxy, page);
    }

    pub fn open(&self, url: &str) {
        self.post("/url", json!({"url": url}));
    }

    /// Opens a page with `token` as the password.
    pub fn visit_with(&self, token: &str, proxy: &Proxy, page: &str) {
        self.post("/url", json!({"url": format!("http://anyone:{token}@{}/admin#{page}", proxy.address)}));
    }

    pub fn reload(&self) {
        self.post("/refresh", json!({}));
    }

    /// Gives the page the width of a phone, which is less than a window can have.
    pub fn as_phone(&self) {
        let metrics = json!({"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": false});
        self.post("/goog/cdp/execute", json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": metrics}));
    }

    /// Answers the page's question.
    pub fn confirm(&self, is_accepted: bool) {
        self.post(if is_accepted { "/alert/accept" } else { "/alert/dismiss" }, json!({}));
    }

    /// The text of the page's question.
    pub fn question(&self) -> String {
        let response = self.call(Message::get(&format!("/session{}/alert/text", self.session))).unwrap();
        response.json()["value"].as_str().unwrap().to_owned()
    }

    pub fn clipboard(&self) -> Value {
        self.post("/permissions", json!({"descriptor": {"name": "clipboard-read"}, "state": "granted"}));
        self.evaluate("navigator.clipboard.readText()")
    }

    /// The text of each element that `selector` finds.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let texts = format!("[...document.querySelectorAll({})].map(node => node.textContent)", json!(selector));
        serde_json::from_value(self.evaluate(&texts)).unwrap()
    }

    /// The value of a JavaScript expression.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// Waits for an element, and returns its path.
    #[track_caller]
    pub fn find(&self, selector: &str) -> String {
        let found = self.post("/element", json!({"using": "css selector", "value": selector}));
        format!("/element/{}", found.as_object().unwrap().values().next().unwrap().as_str().unwrap())
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.post(&format!("{}/click", self.find(selector)), json!({}));
    }

    #[track_caller]
    pub fn type_in(&self, selector: &str, text: &str) {
        self.post(&format!("{}/value", self.find(selector)), json!({"text": text}));
    }

    /// Waits until the page shows `text`.
    #[track_caller]
    pub fn sees(&self, text: &str) {
        let shown = || self.evaluate("document.body.innerText").as_str().unwrap().contains(text);
        eventually(&format!("the page shows {text:?}"), shown);
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Chromium would outlive its driver.
        self.call(Message::request("DELETE", &format!("/session{}", self.session)));
        self.driver.kill().ok();
        self.driver.wait().ok();
    }
}
