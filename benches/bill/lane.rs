//! One repository's conversations, played one after the other, with a clock, a stand-in and a proxy of their own.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use crate::Arguments;
use crate::arms::Arm;
use crate::clock::Clock;
use crate::provider::Provider;
use crate::proxy::Proxy;

/// The clock stops this many seconds before a cache would lapse, so that a ping can be sent.
const LAST_CALL: u64 = 15;
/// How long it stops, by the machine's clock. A ping that misses its turn is lost, and counted.
const PING_PATIENCE: Duration = Duration::from_millis(300);

pub struct Lane {
    pub clock: Arc<Clock>,
    pub provider: Provider,
    pub proxy: Option<Proxy>,
    pub pings: bool,
    _home: tempfile::TempDir,
}

impl Lane {
    pub fn start(arm: &Arm, arguments: &Arguments) -> anyhow::Result<Self> {
        let home = tempfile::tempdir()?;
        let clock = Arc::new(Clock::new(home.path())?);
        let provider = Provider::start(clock.clone())?;
        let start = |settings| Proxy::start(home.path(), &clock, provider.address, settings, arguments);
        let proxy = arm.settings.map(start).transpose()?;
        Ok(Self { clock, provider, proxy, pings: arm.pings(), _home: home })
    }

    pub fn address(&self) -> SocketAddr {
        self.proxy.as_ref().map_or(self.provider.address, |proxy| proxy.address)
    }

    /// Lets the seconds after a request pass. Without them, the conversation is over, and its cache lapses.
    pub fn pause(&self, seconds: Option<u64>, lifetime: u64) -> anyhow::Result<()> {
        let end = seconds.map(|seconds| self.clock.now() + seconds);
        let last_call = || Some(self.clock.now() + lifetime - LAST_CALL).filter(|at| end.is_none_or(|end| *at < end));
        while let Some((proxy, at)) = self.proxy.as_ref().zip(last_call()) {
            proxy.settle()?;
            let sent = self.provider.pings();
            self.clock.set(at)?;
            if !(self.pings && proxy.wake().map(|()| self.provider.awaits_ping(sent, PING_PATIENCE))?) {
                break;
            }
        }
        Ok(self.clock.set(end.unwrap_or(self.clock.now() + lifetime))?)
    }
}
