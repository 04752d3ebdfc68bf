//! The system's keeper of services, and the commands that it takes.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, anyhow, ensure};
use etcetera::BaseStrategy;

use super::definition::{self, LOG, NAME};
use crate::invocation::spell;
use crate::server::running;

const UNIT: &str = "trommel.service";

#[derive(Clone, Copy)]
pub enum Manager {
    Launchd,
    Systemd,
}

impl Manager {
    const ALL: [Self; 2] = [Self::Launchd, Self::Systemd];

    pub fn find() -> anyhow::Result<Self> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let is_there = |own: &Self| std::env::split_paths(&path).any(|folder| folder.join(own.program()).is_file());
        let found = Self::ALL.into_iter().find(is_there).context("neither systemctl nor launchctl is on PATH");
        // Containers and WSL often have systemctl, and no systemd behind it.
        let running = found.and_then(|manager| match manager {
            Self::Launchd => Ok(manager),
            Self::Systemd => manager.tell(&["--user", "show", "--property=Version"]).map(|()| manager),
        });
        running.map_err(|cause| {
            anyhow!(
                "a service needs systemd (Linux) or launchd (macOS), and neither runs for this account ({cause:#}).\n\
                 Keep `trommel serve` running in another terminal instead, and `trommel attach` works all the same. \
                 `trommel run` needs neither."
            )
        })
    }

    pub fn installed() -> Option<Self> {
        Self::ALL.into_iter().find(|manager| manager.file().is_ok_and(|file| file.exists()))
    }

    pub fn file(self) -> anyhow::Result<PathBuf> {
        let folders = etcetera::base_strategy::Xdg::new().context("there is no home folder")?;
        Ok(match self {
            Self::Launchd => folders.home_dir().join(format!("Library/LaunchAgents/{NAME}.plist")),
            Self::Systemd => folders.config_dir().join("systemd/user").join(UNIT),
        })
    }

    /// Whether the installed definition names this data directory.
    pub fn serves(self, data_dir: &Path) -> bool {
        let Ok((file, path)) = self.file().and_then(|file| Ok((file, spell(data_dir)?))) else {
            return false;
        };
        let word = match self {
            Self::Launchd => definition::plist_string(&path),
            Self::Systemd => definition::unit_argument(&path),
        };
        std::fs::read_to_string(file).is_ok_and(|text| text.contains(&word))
    }

    /// Where the user finds the service's log.
    pub fn log(self, data_dir: &Path) -> String {
        match self {
            Self::Launchd => data_dir.join(LOG).display().to_string(),
            Self::Systemd => format!("`journalctl --user -u {NAME}`"),
        }
    }

    /// Starts what the file now says, in the place of whatever ran before.
    pub fn start(self, data_dir: &Path) -> anyhow::Result<()> {
        match self {
            Self::Launchd => {
                // It fails if nothing is loaded, and may return before the server has ended.
                if self.stop().is_ok() {
                    super::wait_for(|| running::find(data_dir).is_none().then_some(()));
                }
                self.tell(&["enable", &job()])?;
                self.tell(&["bootstrap", &domain(), &spell(&self.file()?)?])
            }
            Self::Systemd => {
                self.tell(&["--user", "daemon-reload"])?;
                self.tell(&["--user", "enable", UNIT])?;
                self.tell(&["--user", "restart", UNIT])
            }
        }
    }

    pub fn restart(self) -> anyhow::Result<()> {
        match self {
            // `KeepAlive` starts it again. `kill` would never end a server that waits for a stream.
            Self::Launchd => self.tell(&["stop", NAME]),
            Self::Systemd => self.tell(&["--user", "--no-block", "restart", UNIT]),
        }
    }

    pub fn stop(self) -> anyhow::Result<()> {
        match self {
            Self::Launchd => self.tell(&["bootout", &job()]),
            Self::Systemd => self.tell(&["--user", "disable", "--now", UNIT]),
        }
    }

    /// After the file has gone.
    pub fn forget(self) {
        if let Self::Systemd = self {
            self.tell(&["--user", "daemon-reload"]).ok();
        }
    }

    fn program(self) -> &'static str {
        match self {
            Self::Launchd => "launchctl",
            Self::Systemd => "systemctl",
        }
    }

    fn tell(self, arguments: &[&str]) -> anyhow::Result<()> {
        let line = format!("`{} {}`", self.program(), arguments.join(" "));
        let output = Command::new(self.program()).args(arguments).stdin(Stdio::null()).output();
        let output = output.with_context(|| format!("cannot run {line}"))?;
        ensure!(output.status.success(), "{line} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(())
    }
}

/// launchd's name for this user's login session.
fn domain() -> String {
    #[cfg(unix)]
    let user = rustix::process::getuid().as_raw();
    #[cfg(not(unix))]
    let user = 0;
    format!("gui/{user}")
}

fn job() -> String {
    format!("{}/{NAME}", domain())
}
