//! Just enough HTTP/1.1 for both ends, so that no library hides what is on the wire.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;

/// A request or a response.
#[derive(Clone, Debug)]
pub struct Message {
    pub start: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Message {
    pub fn request(method: &str, path: &str) -> Self {
        let start = format!("{method} {path} HTTP/1.1");
        Self { start, headers: Vec::new(), body: Vec::new() }.with("host", "localhost")
    }

    pub fn get(path: &str) -> Self {
        Self::request("GET", path)
    }

    pub fn post(path: &str, body: impl Into<Vec<u8>>) -> Self {
        Self::request("POST", path).with("content-type", "application/json").with_body(body)
    }

    pub fn response(status: u16) -> Self {
        Self { start: format!("HTTP/1.1 {status} Mock"), headers: Vec::new(), body: Vec::new() }
    }

    /// The head of an event stream, to be followed by [`Wire::write_chunk`].
    pub fn stream() -> Self {
        Self::response(200).with("content-type", "text/event-stream").with("transfer-encoding", "chunked")
    }

    /// Sets a header, whose name is in lower case.
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.retain(|(known, _)| known != name);
        self.headers.push((name.to_owned(), value.to_string()));
        self
    }

    pub fn with_body(mut self, body: impl Into<Vec<u8>>) -> Self {
        self.body = body.into();
        let length = self.body.len();
        self.with("content-length", length)
    }

    pub fn bytes(&self) -> Vec<u8> {
        let headers: String = self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        [format!("{}\r\n{headers}\r\n", self.start).as_bytes(), &self.body].concat()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    pub fn path(&self) -> &str {
        self.start.split(' ').nth(1).unwrap()
    }

    pub fn status(&self) -> u16 {
        self.path().parse().unwrap()
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

/// Either end of a connection. Dropping it hangs up.
pub struct Wire(BufReader<TcpStream>);

impl Wire {
    pub fn new(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(super::PATIENCE)).unwrap();
        Self(BufReader::new(stream))
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.0.get_mut().write_all(bytes).unwrap();
    }

    pub fn send(&mut self, message: &Message) {
        self.write(&message.bytes());
    }

    /// An empty chunk ends the body.
    pub fn write_chunk(&mut self, bytes: &[u8]) {
        self.write(&[format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat());
    }

    fn line(&mut self) -> Option<String> {
        let mut line = String::new();
        (self.0.read_line(&mut line).ok()? > 0).then(|| line.trim_end().to_owned())
    }

    /// `None`, here and below, if the connection ends first.
    pub fn read_head(&mut self) -> Option<Message> {
        let start = self.line()?;
        let header =
            |line: String| line.split_once(':').map(|(name, value)| (name.to_lowercase(), value.trim().into()));
        Some(Message { start, headers: std::iter::from_fn(|| header(self.line()?)).collect(), body: Vec::new() })
    }

    fn exactly(&mut self, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.0.read_exact(&mut bytes).ok().map(|()| bytes)
    }

    pub fn read_chunk(&mut self) -> Option<Vec<u8>> {
        let length = usize::from_str_radix(&self.line()?, 16).unwrap();
        let chunk = self.exactly(length)?;
        self.line().map(|_| chunk)
    }

    pub fn read(&mut self) -> Option<Message> {
        let mut message = self.read_head()?;
        if message.header("transfer-encoding").is_some() {
            while let chunk @ [_, ..] = self.read_chunk()?.as_slice() {
                message.body.extend(chunk);
            }
        } else if let Some(length) = message.header("content-length") {
            message.body = self.exactly(length.parse().unwrap())?;
        }
        Some(message)
    }

    /// Waits for the other end to hang up.
    pub fn is_closed(&mut self) -> bool {
        self.0.read(&mut [0]).map_or_else(|error| error.kind() == ErrorKind::ConnectionReset, |count| count == 0)
    }
}
