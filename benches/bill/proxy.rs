//! The real binary, on a data directory of its own.

use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, ensure};
use serde_json::Value;

use crate::Arguments;
use crate::clock::Clock;
use crate::http::{Message, Wire};

pub struct Proxy {
    token: String,
    pub address: SocketAddr,
    process: Child,
}

impl Proxy {
    pub fn start(
        home: &Path,
        clock: &Clock,
        upstream: SocketAddr,
        settings: &[(&str, &str)],
        arguments: &Arguments,
    ) -> anyhow::Result<Self> {
        let token = format!("{:032x}", fastrand::u128(..));
        let mut command = Command::new(std::path::absolute(&arguments.binary)?);
        command
            .args(["serve", "--listen", "127.0.0.1:0", "--upstream", &format!("http://{upstream}"), "--data-dir"])
            .arg(home)
            .current_dir(home)
            .env_clear()
            .env("HOME", home)
            .envs([
                ("TROMMEL_ACCESS__ADMIN_TOKEN", token.as_str()),
                ("TROMMEL_JUDGE__TYPE", "local"),
                ("TROMMEL_JUDGE__DOWNLOAD", "false"),
                ("TROMMEL_TOOLS__SHORTEN", &arguments.shorten),
                // The conversations follow each other more closely than they did in life.
                ("TROMMEL_KEEP_WARM__DAILY_DOLLARS", "10000"),
            ])
            .envs(settings.iter().copied())
            .stderr(Stdio::piped());
        clock.govern(&mut command)?;
        let mut process = command.spawn()?;
        let mut log = BufReader::new(process.stderr.take().context("no log")?).lines().map_while(Result::ok);
        let address = log.find_map(|line| {
            let address =
                line.split_once("listening on http://").and_then(|(_, rest)| rest.split(',').next()?.parse().ok());
            address.or_else(|| {
                eprintln!("{line}");
                None
            })
        });
        // The agent counts the refusals of its reasoning, since it knows which of them it caused.
        let log = log.filter(|line| !line.contains("history_mismatch"));
        std::thread::spawn(move || log.for_each(|line| eprintln!("{line}")));
        Ok(Self { token, address: address.context("trommel did not start")?, process })
    }

    /// Returns once the last reply has been booked.
    pub fn settle(&self) -> anyhow::Result<()> {
        self.ask(Message::get("/admin/api/status?hours=1")).map(drop)
    }

    /// Saving the settings makes the proxy look at its clock at once, where it would take up to half a second.
    pub fn wake(&self) -> anyhow::Result<()> {
        let request = Message::request("PATCH", "/admin/api/settings").with("content-type", "application/json");
        self.ask(request.with_body("{}")).map(drop)
    }

    /// What `trommel report --json` says.
    pub fn report(&self) -> anyhow::Result<Value> {
        self.settle()?;
        Ok(self.ask(Message::get("/admin/api/report?since=2020-01-01"))?.json())
    }

    /// How many pings were not sent, because the clock had moved on.
    pub fn late_pings(&self) -> anyhow::Result<u64> {
        let metrics = self.ask(Message::get("/metrics"))?;
        let count =
            metrics.text().lines().find_map(|it| it.strip_prefix(r#"trommel_pings_total{outcome="too_late"} "#));
        Ok(count.map_or(Ok(0), str::parse)?)
    }

    fn ask(&self, request: Message) -> anyhow::Result<Message> {
        let mut wire = Wire::new(TcpStream::connect(self.address)?);
        wire.send(&request.with("authorization", format!("Bearer {}", self.token)));
        let response = wire.read().context("the proxy did not answer")?;
        ensure!(response.status() == 200, "the proxy answered {}: {}", response.status(), response.text());
        Ok(response)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}
