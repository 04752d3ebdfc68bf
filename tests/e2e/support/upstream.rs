//! A mock provider, which records every request.

use std::collections::VecDeque;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Weak, mpsc};
use std::thread;

use parking_lot::Mutex;

use super::{Message, PATIENCE, Wire};

/// Answers `200 {}` unless it is scripted otherwise.
pub struct Upstream {
    address: SocketAddr,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    script: Mutex<VecDeque<Step>>,
    received: Mutex<Vec<Message>>,
    connections: AtomicUsize,
}

enum Step {
    Reply(Message),
    HandOver(mpsc::Sender<Wire>),
}

impl Upstream {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let upstream = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let state = Arc::downgrade(&upstream.state);
        thread::spawn(move || {
            for (stream, state) in
                listener.incoming().flatten().map_while(|stream| Some((stream, Weak::upgrade(&state)?)))
            {
                thread::spawn(move || state.serve(Wire::new(stream)));
            }
        });
        upstream
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Queues the answer to one request.
    pub fn reply(&self, response: Message) {
        self.state.script.lock().push_back(Step::Reply(response));
    }

    /// Leaves one request to the test. The function waits for that request, and returns its connection.
    pub fn hand_over(&self) -> impl FnOnce() -> Wire + use<> {
        let (sender, receiver) = mpsc::channel();
        self.state.script.lock().push_back(Step::HandOver(sender));
        move || receiver.recv_timeout(PATIENCE).expect("no request reached the upstream")
    }

    /// The requests since the last call.
    pub fn take(&self) -> Vec<Message> {
        std::mem::take(&mut self.state.received.lock())
    }

    #[track_caller]
    pub fn take_one(&self) -> Message {
        let mut received = self.take();
        assert_eq!(received.len(), 1, "requests at the upstream");
        received.remove(0)
    }

    pub fn connections(&self) -> usize {
        self.state.connections.load(SeqCst)
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        // Wakes the accepting thread, which ends once the state is gone.
        self.state = Arc::default();
        TcpStream::connect(self.address).ok();
    }
}

impl State {
    fn serve(&self, mut wire: Wire) {
        self.connections.fetch_add(1, SeqCst);
        while let Some(request) = wire.read() {
            self.received.lock().push(request);
            let step = self.script.lock().pop_front();
            match step {
                None => wire.send(&Message::response(200).with_body("{}")),
                Some(Step::Reply(response)) => wire.send(&response),
                Some(Step::HandOver(test)) => return drop(test.send(wire)),
            }
        }
    }
}
