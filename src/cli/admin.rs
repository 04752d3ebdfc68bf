//! `trommel admin`.

use std::ffi::OsString;
use std::process::{Command, Stdio};

use anyhow::Context;

use crate::access::sign_in;
use crate::server::running;
use crate::settings::Sources;

pub fn run(sources: &Sources, only_print: bool) -> anyhow::Result<()> {
    let data_dir = sources.data_dir()?;
    let address = running::accepting(&data_dir).context(
        "no server is running on this data folder; start one with `trommel service install` or `trommel serve`",
    )?;
    let link = format!("http://{address}{}", sign_in::invite(&data_dir)?);
    // A browser may run until it is closed, so nothing waits for it, and the link is shown in any case.
    let open = |browser| {
        Command::new(browser).arg(&link).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
    };
    let is_opening = !only_print && browser().is_some_and(|browser| open(browser).is_ok());
    let lead = if is_opening { "Opening the admin page. If no browser appears, open" } else { "Open" };
    eprintln!("{lead} this link, which works once, within two minutes:");
    super::print(&link);
    Ok(())
}

fn browser() -> Option<OsString> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    variable("BROWSER").or_else(|| match std::env::consts::OS {
        "macos" => Some("open".into()),
        "windows" => Some("explorer".into()),
        // Without a desktop, a text browser would use the link up.
        _ => variable("DISPLAY").or_else(|| variable("WAYLAND_DISPLAY")).map(|_| "xdg-open".into()),
    })
}
