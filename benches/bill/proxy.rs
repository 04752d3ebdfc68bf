//! The real binary, on a data directory of its own.

use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::Context;
use serde_json::Value;

use crate::Arguments;
use crate::http::{Message, Wire};
use crate::provider::{LOOKBACK, MODELS, PRICES, Provider, lifetime};

pub struct Proxy {
    token: String,
    pub address: SocketAddr,
    process: Child,
    _home: tempfile::TempDir,
}

impl Proxy {
    /// `modes` are turned on.
    pub fn start(provider: &Provider, modes: &[&str], arguments: &Arguments) -> anyhow::Result<Self> {
        let home = tempfile::tempdir()?;
        let prices = PRICES.map(|(name, price)| format!("{name} = {price:?}\n")).concat();
        let model = |is_long: bool| {
            let (name, minutes) = (MODELS[usize::from(is_long)], provider.lifetime.as_secs_f64() / 60.0);
            let [short, long] = [false, true].map(|own| minutes * lifetime(own) / lifetime(is_long));
            format!(
                "[[model]]\nname = '{name}'\nmatches = '^{name}$'\nbinds_history = true\n{prices}\
                 lifetime_minutes = {short:?}\nlong_lifetime_minutes = {long:?}\nlookback_blocks = {LOOKBACK}\n"
            )
        };
        let models = [false, true].map(model).concat();
        std::fs::write(home.path().join("models.toml"), models)?;
        let token = format!("{:032x}", fastrand::u128(..));
        let mut process = Command::new(std::path::absolute(&arguments.binary)?)
            .args([
                "serve",
                "--listen",
                "127.0.0.1:0",
                "--upstream",
                &format!("http://{}", provider.address),
                "--data-dir",
            ])
            .arg(home.path())
            .current_dir(home.path())
            .env_clear()
            .env("HOME", home.path())
            .envs([
                ("TROMMEL_ACCESS__ADMIN_TOKEN", token.as_str()),
                ("TROMMEL_JUDGE__TYPE", "local"),
                ("TROMMEL_JUDGE__DOWNLOAD", "false"),
                ("TROMMEL_TOOLS__SHORTEN", &arguments.shorten),
                // Weeks of work pass in minutes here, and side by side.
                ("TROMMEL_KEEP_WARM__DAILY_DOLLARS", "10000"),
                ("TROMMEL_KEEP_WARM__MEMORY_MIB", "2048"),
            ])
            .envs(modes.iter().map(|mode| (format!("TROMMEL_MODES__{}", mode.to_uppercase()), "active")))
            .stderr(Stdio::piped())
            .spawn()?;
        let mut log = BufReader::new(process.stderr.take().context("no log")?).lines().map_while(Result::ok);
        let address = log.find_map(|line| {
            let address =
                line.split_once("listening on http://").and_then(|(_, rest)| rest.split(',').next()?.parse().ok());
            address.or_else(|| {
                eprintln!("{line}");
                None
            })
        });
        std::thread::spawn(move || log.for_each(|line| eprintln!("{line}")));
        Ok(Self { token, address: address.context("trommel did not start")?, process, _home: home })
    }

    /// What `trommel report --json` says, once the ledger has stopped growing.
    pub fn report(&self) -> anyhow::Result<Value> {
        let mut previous = Value::Null;
        loop {
            let mut wire = Wire::new(TcpStream::connect(self.address)?);
            wire.send(&Message::get("/admin/api/report").with("authorization", format!("Bearer {}", self.token)));
            let report = wire.read().context("the report did not come")?.json();
            if report["requests"] == previous["requests"] {
                return Ok(report);
            }
            previous = report;
            std::thread::sleep(Duration::from_secs(1));
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}
