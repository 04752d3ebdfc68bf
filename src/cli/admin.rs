//! `trommel admin`.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Context;

use crate::access::sign_in;
use crate::files::{self, path_in};
use crate::private;
use crate::server::peers::Peer;
use crate::server::running;
use crate::settings::Sources;

pub fn run(sources: &Sources, only_print: bool) -> anyhow::Result<()> {
    let data_dir = sources.data_dir()?;
    let address = running::accepting(&data_dir).or_else(|| Some(Peer::all(&data_dir).first()?.address)).context(
        "no server is running on this data folder; start one with `trommel service install` or `trommel serve`",
    )?;
    let browser = browser().filter(|_| !only_print).zip(page());
    let page = browser.as_ref().map(|(_, page)| page.as_path());
    let link = format!("http://{address}{}", sign_in::invite(&data_dir, page)?);
    let is_opening = browser.is_some_and(|(browser, page)| open(browser, &page, &link).is_ok());
    let lead = if is_opening { "Opening the admin page. If it does not appear, open" } else { "Open" };
    eprintln!("{lead} this link, which works once, within two minutes:");
    super::print(&link);
    Ok(())
}

pub fn print_token(sources: &Sources) -> anyhow::Result<()> {
    let loaded = sources.load()?;
    let none = "there is no token yet; `trommel serve` or the service makes one when it starts on this data folder";
    super::print(loaded.settings.access.admin_token.get().context(none)?);
    Ok(())
}

/// A browser in a sandbox, such as a snap, can read neither hidden folders nor the system's temporary one.
fn page() -> Option<PathBuf> {
    std::path::absolute(files::home().ok()?.join("trommel-sign-in.html")).ok()
}

/// Every account can see a program's arguments, so the browser gets a private file that leads on to the link.
fn open(browser: PathBuf, page: &Path, link: &str) -> anyhow::Result<()> {
    let text = format!(
        "<!doctype html>\n<meta http-equiv=\"refresh\" content=\"0;url={link}\">\n<title>trommel</title>\n\
         <p><a href=\"{link}\">Open trommel's admin page</a>. The link works once, and this file can then be deleted.\n"
    );
    private::write(page, &text)?;
    // A browser may run until it is closed, so nothing waits for it.
    let started =
        Command::new(browser).arg(page).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    started.inspect_err(|_| drop(std::fs::remove_file(page)))?;
    Ok(())
}

fn browser() -> Option<PathBuf> {
    path_in("BROWSER").or_else(|| match std::env::consts::OS {
        "macos" => Some("open".into()),
        "windows" => Some("explorer".into()),
        // Without a desktop, a text browser would use the link up.
        _ => path_in("DISPLAY").or_else(|| path_in("WAYLAND_DISPLAY")).map(|_| "xdg-open".into()),
    })
}
