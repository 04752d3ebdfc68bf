//! Runs the agent on this terminal, and passes signals and its exit code through.

use std::io;
use std::process::ExitStatus;

use anyhow::Context;
use tokio::process::Command;

pub async fn run(command: std::process::Command) -> anyhow::Result<u8> {
    let program = command.get_program().to_owned();
    let status = wait(command.into()).await.with_context(|| format!("cannot start {}", program.display()))?;
    // As a shell reports a death by signal.
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        return Ok(128 + signal as u8);
    }
    Ok(status.code().and_then(|code| u8::try_from(code).ok()).unwrap_or(1))
}

#[cfg(unix)]
async fn wait(mut command: Command) -> io::Result<ExitStatus> {
    use std::task::Poll;

    use rustix::process::{Pid, Signal, kill_process};
    use tokio::signal::unix::{SignalKind, signal};

    // Caught before the agent starts, so that none can end the proxy under it.
    let mut caught = Vec::new();
    for kind in [Signal::INT, Signal::QUIT, Signal::TERM, Signal::HUP, Signal::USR1, Signal::USR2] {
        caught.push((kind, signal(SignalKind::from_raw(kind.as_raw()))?));
    }
    let mut child = command.spawn()?;
    loop {
        let next = std::future::poll_fn(|context| {
            let arrived =
                caught.iter_mut().find_map(|(kind, stream)| stream.poll_recv(context).is_ready().then_some(*kind));
            arrived.map_or(Poll::Pending, Poll::Ready)
        });
        let kind = tokio::select! {
            status = child.wait() => return status,
            kind = next => kind,
        };
        // The terminal has sent these to the agent too, and a second Ctrl-C means "quit" to most.
        let is_from_keyboard = [Signal::INT, Signal::QUIT].contains(&kind) && is_in_foreground();
        if !is_from_keyboard && let Some(pid) = child.id().and_then(|id| Pid::from_raw(id as i32)) {
            kill_process(pid, kind).ok();
        }
    }
}

#[cfg(unix)]
fn is_in_foreground() -> bool {
    std::fs::File::open("/dev/tty")
        .is_ok_and(|terminal| rustix::termios::tcgetpgrp(terminal) == Ok(rustix::process::getpgrp()))
}

#[cfg(not(unix))]
async fn wait(mut command: Command) -> io::Result<ExitStatus> {
    // The console sends Ctrl-C to the agent too; the proxy only has to outlive it.
    let _caught = tokio::signal::windows::ctrl_c()?;
    command.spawn()?.wait().await
}
