//! The release binary between blocking clients and an upstream, all on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, RwLock};
use std::time::{Duration, Instant};

pub struct Rig {
    process: Child,
    pub proxy: SocketAddr,
    /// A streamed answer sends one event, and ends only when this is not locked for writing.
    pub gate: Arc<RwLock<()>>,
    _data: tempfile::TempDir,
}

impl Rig {
    pub fn start() -> Self {
        let (listener, gate) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<RwLock<()>>::default());
        let (upstream, data, shared) = (listener.local_addr().unwrap(), tempfile::tempdir().unwrap(), gate.clone());
        std::thread::spawn(move || {
            for (stream, gate) in listener.incoming().flatten().zip(std::iter::repeat(shared)) {
                std::thread::spawn(move || serve(Connection::new(stream), &gate));
            }
        });
        let mut process = Command::new(env!("CARGO_BIN_EXE_trommel"))
            .args(["serve", "--listen", "127.0.0.1:0", "--upstream", &format!("http://{upstream}"), "--data-dir"])
            .arg(data.path())
            .envs([("TROMMEL_JUDGE__TYPE", "local"), ("TROMMEL_JUDGE__DOWNLOAD", "false")])
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut log = BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
        let greeting = log.next().unwrap();
        let address =
            greeting.split_once("listening on http://").and_then(|(_, rest)| rest.split(',').next()?.parse().ok());
        std::thread::spawn(move || log.for_each(|line| eprintln!("{line}")));
        Self { process, proxy: address.expect(&greeting), gate, _data: data }
    }

    pub fn connect(&self) -> Connection {
        Connection::new(TcpStream::connect(self.proxy).unwrap())
    }

    pub fn resident_mib(&self) -> usize {
        let listed = Command::new("ps").args(["-o", "rss=", "-p", &self.process.id().to_string()]).output().unwrap();
        String::from_utf8(listed.stdout).unwrap().trim().parse::<usize>().unwrap() / 1024
    }

    /// The most that it has ever had resident. Only Linux says.
    pub fn peak_mib(&self) -> Option<usize> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id())).ok()?;
        Some(status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<usize>().ok()? / 1024)
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

fn serve(mut connection: Connection, gate: &RwLock<()>) {
    while let Some(head) = connection.read_message() {
        if head.contains("x-stream") {
            connection.write("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n9\r\ndata: 1\n\n\r\n");
            drop(gate.read());
            connection.write("9\r\ndata: 2\n\n\r\n0\r\n\r\n");
        } else {
            connection.write("HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}");
        }
    }
}

pub struct Connection(BufReader<TcpStream>);

impl Connection {
    fn new(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        Self(BufReader::new(stream))
    }

    fn write(&mut self, text: &str) {
        self.0.get_mut().write_all(text.as_bytes()).unwrap();
    }

    /// `headers` are whole lines.
    pub fn send(&mut self, headers: &str, body: &[u8]) {
        self.write(&format!(
            "POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\n{headers}content-length: {}\r\n\r\n",
            body.len()
        ));
        self.0.get_mut().write_all(body).unwrap();
    }

    pub fn get(&mut self, path: &str) {
        self.write(&format!("GET {path} HTTP/1.1\r\nhost: localhost\r\n\r\n"));
        assert_eq!(self.read_status(), 200);
    }

    pub fn read_status(&mut self) -> u16 {
        self.read_message().unwrap().split(' ').nth(1).unwrap().parse().unwrap()
    }

    /// Reads up to the end of `line`. `None` if the connection ends first.
    pub fn read_through(&mut self, line: &str) -> Option<String> {
        let mut text = String::new();
        while !text.ends_with(line) {
            self.0.read_line(&mut text).ok().filter(|length| *length > 0)?;
        }
        Some(text)
    }

    /// Returns the head, and skips a body of known length.
    fn read_message(&mut self) -> Option<String> {
        let head = self.read_through("\r\n\r\n")?.to_lowercase();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap_or(0);
        std::io::copy(&mut self.0.by_ref().take(length), &mut std::io::sink()).ok()?;
        Some(head)
    }

    pub fn time(&mut self, body: &str) -> Duration {
        let start = Instant::now();
        self.send("", body.as_bytes());
        assert_eq!(self.read_status(), 200);
        start.elapsed()
    }
}
