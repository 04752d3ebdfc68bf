//! Agents that work side by side and retry as a harness does, and an audit of everything that the upstream got from them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};

use super::markers::{self, Line};
use super::{Conversation, Format, Message, Proxy, Wire, eventually, outputs};

const AGENTS: usize = 3;
const TURNS: usize = 5;

/// A number below `bound` that depends on `seed` alone.
pub fn roll(seed: usize, bound: usize) -> usize {
    usize::from(blake3::hash(&(seed as u64).to_le_bytes()).as_bytes()[0]) % bound
}

pub struct Load {
    state: Arc<State>,
    agents: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct State {
    targets: RwLock<Vec<SocketAddr>>,
    is_over: AtomicBool,
    answers: AtomicUsize,
    /// The statuses other than 200.
    refusals: Mutex<BTreeSet<u16>>,
    /// By step. Each run of `TURNS` steps is one conversation.
    histories: Mutex<HashMap<usize, Conversation>>,
}

pub struct Audit {
    pub refusals: Vec<u16>,
    /// Long results that went out whole.
    pub whole: usize,
    /// The ids of hidden originals that recall no longer finds.
    pub lost: Vec<String>,
}

impl Load {
    /// Returns once the agents are at work.
    pub fn on(proxies: &[&Proxy]) -> Self {
        let state = Arc::<State>::default();
        let spawn = |agent| {
            let state = state.clone();
            thread::spawn(move || state.work(agent))
        };
        let load = Self { agents: (0..AGENTS).map(spawn).collect(), state };
        load.aim_at(proxies);
        load.advance(2 * AGENTS);
        load
    }

    /// Each agent takes these proxies in turn.
    pub fn aim_at(&self, proxies: &[&Proxy]) {
        *self.state.targets.write() = proxies.iter().map(|proxy| proxy.address).collect();
    }

    /// `kill -9`, a pause for `meanwhile`, and a new process.
    pub fn crash(&self, proxy: Proxy, meanwhile: impl FnOnce(&super::Setup)) -> Proxy {
        // Another test may get the dead process's port.
        self.aim_at(&[]);
        let setup = proxy.kill();
        meanwhile(&setup);
        let proxy = setup.start();
        self.aim_at(&[&proxy]);
        proxy
    }

    /// Waits until this many more requests have been served.
    #[track_caller]
    pub fn advance(&self, requests: usize) {
        let goal = self.state.answers.load(SeqCst) + requests;
        eventually("requests are served", || self.state.answers.load(SeqCst) >= goal);
    }

    /// Whether an agent has got this status since the last call.
    pub fn was_refused(&self, status: u16) -> bool {
        self.state.refusals.lock().remove(&status)
    }

    /// Checks that service has resumed, that each result had one form, and that each form is true to its original.
    pub fn audit(mut self, proxies: &[&Proxy]) -> Audit {
        self.advance(4 * AGENTS);
        self.state.is_over.store(true, SeqCst);
        self.agents.drain(..).for_each(|agent| agent.join().unwrap());

        let (histories, mut forms) = (self.state.histories.lock(), BTreeMap::new());
        for request in proxies.iter().flat_map(|proxy| proxy.upstream.take()) {
            let step: usize = request.header("x-step").unwrap().parse().unwrap();
            for (turn, sent) in histories[&step].results_in(&request).into_iter().enumerate() {
                let first = forms.entry(step - step % TURNS + turn).or_insert_with(|| sent.clone());
                assert!(
                    *first == sent,
                    "result {turn} of step {step} went from {} to {} bytes",
                    first.len(),
                    sent.len()
                );
            }
        }
        let refusals = self.state.refusals.lock().iter().copied().collect();
        let mut audit = Audit { refusals, whole: 0, lost: Vec::new() };
        for (step, sent) in forms {
            let turn = histories[&step].turns.last().unwrap();
            if sent == turn.output {
                audit.whole += usize::from(turn.tool == "bash");
                continue;
            }
            assert_eq!(turn.tool, "bash", "a fresh read was cut");
            markers::assert_extractive(&turn.output, &sent);
            let id = markers::id(&sent);
            let recalled = proxies[0].last_result(Conversation::new(Format::Chat).recall(&id, ""));
            if !recalled.ends_with(&turn.output) {
                assert!(markers::lines(&recalled).any(|line| line == Line::Miss), "{recalled}");
                audit.lost.push(id);
            }
        }
        for (seed, proxy) in proxies.iter().enumerate() {
            markers::id(&proxy.last_result(Conversation::new(Format::Chat).shell("./after", &outputs::bulk(seed))));
            assert!(!proxy.log().contains("panicked"), "{}", proxy.log());
        }
        audit
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.state.is_over.store(true, SeqCst);
        self.aim_at(&[]);
    }
}

impl State {
    fn work(&self, agent: usize) {
        let (mut chat, mut attempts) = (Conversation::new(Format::Chat), 0..);
        for step in (agent + 1) * TURNS * 100_000.. {
            if step % TURNS == 0 {
                chat = Conversation::new(Format::ALL[roll(step, 3)]);
            }
            match roll(step, 4) {
                0 => chat.read(&format!("src/dock_{step}.rs"), &outputs::source(step, 0..30)),
                _ => chat.shell(&format!("./ship {step}"), &outputs::bulk(step)),
            };
            self.histories.lock().insert(step, chat.clone());
            for attempt in attempts.by_ref() {
                if self.is_over.load(SeqCst) {
                    return;
                }
                thread::sleep(Duration::from_millis(10));
                match self.send(&chat, step, attempt) {
                    Some(answer) if answer.status() == 200 => {
                        assert_eq!(answer.text(), "{}");
                        self.answers.fetch_add(1, SeqCst);
                        break;
                    }
                    Some(refusal) => {
                        assert!(refusal.status() != 503 || refusal.header("retry-after").is_some());
                        self.refusals.lock().insert(refusal.status());
                    }
                    None => {}
                }
            }
        }
    }

    /// `None` if the connection broke, which `Wire::send` would not put up with.
    fn send(&self, chat: &Conversation, step: usize, attempt: usize) -> Option<Message> {
        let targets = self.targets.read();
        let mut stream = TcpStream::connect(targets[attempt.checked_rem(targets.len())?]).ok()?;
        drop(targets);
        stream.write_all(&chat.request().with("x-step", step).bytes()).ok()?;
        Wire::new(stream).read()
    }
}
