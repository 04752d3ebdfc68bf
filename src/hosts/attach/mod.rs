//! `trommel attach` and `trommel detach`: what `trommel run` tells a harness for one run, written into its own settings.

mod harness;
mod layout;
mod record;
pub mod survey;

use std::collections::BTreeSet;
use std::fs::File;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use trommel_core::history::Key;
use url::Url;

pub use self::harness::Harness;
pub use self::record::Record;
use self::survey::{Address, Survey};
use super::edit::change::{self, Change};
use super::files::{self, variable};
use super::folders;
use crate::address::{is_at, is_trommel, split_pin, split_via};
use crate::private;
use crate::server::running;
use crate::settings::{Loaded, Sources};

/// Returns a report for the user.
pub fn attach(sources: &Sources, harness: Harness) -> anyhow::Result<String> {
    let loaded = sources.load()?;
    let server = running::accepting(&loaded.data_dir).with_context(|| {
        format!(
            "trommel is not running on the data in {}, so {} could not reach its model; first run \
             `trommel service install`, or `trommel serve` in another terminal",
            loaded.data_dir.display(),
            harness.title()
        )
    })?;
    let access = &loaded.settings.access;
    ensure!(
        !access.protect_proxy || (access.trust_loopback && server.ip().is_loopback()),
        "with access.protect_proxy on, the server would refuse {}, which has no token; turn that off, or use `trommel run`",
        harness.title()
    );
    point(harness, &loaded, server).with_context(|| format!("cannot attach {}", harness.title()))
}

fn point(harness: Harness, loaded: &Loaded, server: SocketAddr) -> anyhow::Result<String> {
    let (folder, _lock) = (harness.folder(&folders::home()?), lock()?);
    if let Some(problem) = forward_proxy(harness, server) {
        bail!(problem);
    }
    let earlier = Record::read(&folder)?;
    let survey = Survey::unattached(harness, earlier.as_ref())?;
    for address in survey.addresses() {
        check_upstream(&survey, &address, earlier.as_ref(), loaded, server)?;
    }
    let mut settings = survey.settings(|origin, shell| {
        if is_at(origin, server) || earlier.as_ref().is_some_and(|record| is_at(origin, record.server)) {
            return Ok(format!("http://{server}"));
        }
        let host = origin.host_str().unwrap_or_default();
        let pin =
            shell.map(|shell| format!("~{}", loaded.keys.pin(&loaded.keys.find(&shell.headers), host, shell.login)));
        Ok(format!("http://{server}/via/{}{}", loaded.register_upstream(origin)?, pin.unwrap_or_default()))
    })?;

    let name = earlier.as_ref().map_or(harness.file(&folder), |record| record.file.as_str());
    let file = folder.join(name);
    // OpenCode would add this when it starts, and the file would then pass for one that the user has edited.
    if harness == Harness::Opencode && !file.exists() {
        settings.insert(0, (vec!["$schema".to_owned()], "https://opencode.ai/config.json".into()));
    }
    let missing = file.ancestors().skip(1).take_while(|folder| !folder.exists()).count();
    let mut noted = None;
    let edit = Change::plan(&file, |text| {
        let (mut record, text) = Record::make(name, text, earlier.as_ref(), server, settings)?;
        record.folders = missing.max(earlier.as_ref().map_or(0, |record| record.folders));
        noted = Some(serde_json::to_string(&record)?);
        Ok(Some(text))
    })?;
    let is_new = edit.is_needed();
    // The record goes first, so that no crash leaves an edit that cannot be undone.
    let changes = [Change::plan(&Record::path(&folder), |_| Ok(noted))?, edit];
    change::apply(&changes)?;
    if let Err(error) = check_effect(harness, server, &file) {
        change::apply(&changes.into_iter().rev().map(Change::reversed).collect::<Vec<_>>())?;
        remove_folders(&file, missing);
        return Err(error);
    }

    let (title, file) = (harness.title(), file.display());
    if !is_new {
        return Ok(format!("{title}: already attached in {file}"));
    }
    let mut report = vec![format!("{title}: attached to http://{server} in {file}")];
    let own = survey.addresses().into_iter().filter(|address| !is_trommel(&address.url, Some(server)));
    report.extend(BTreeSet::from_iter(own.map(|address| format!("Its requests go on to {}", address.url))));
    let is_gateway_of_shell = |address: &Address| survey.shell_for(&address.key).is_some_and(|shell| shell.is_set);
    if survey.addresses().iter().any(is_gateway_of_shell) {
        report
            .push("That address is this shell's, so it gets only this shell's key. Attach again for a new one.".into());
    }
    report.extend(survey.notes.iter().map(|note| format!("Note: {note}.")));
    report.push(format!(
        "Restart the agent. It now needs trommel to be running, until you run `trommel detach {}`.",
        harness.name()
    ));
    Ok(report.join("\n"))
}

/// Has attaching and detaching take turns, since each reads two files and then writes them. The lock is on the home
/// folder where the system allows that, so that no file is left behind.
fn lock() -> anyhow::Result<File> {
    let home = folders::home()?;
    let lock = |file: File| file.lock().map(|()| file);
    File::open(&home).and_then(lock).or_else(|_| {
        let name = String::from(Key::of([home.as_os_str().as_encoded_bytes()]));
        let file = std::env::temp_dir().join(format!("trommel-{name}.lock"));
        private::lock_file(&file).and_then(lock).with_context(|| format!("cannot lock {}", file.display()))
    })
}

/// Whether `address`, which the harness would call if it were not attached, can become its upstream.
fn check_upstream(
    survey: &Survey,
    Address { key, url }: &Address,
    earlier: Option<&Record>,
    loaded: &Loaded,
    server: SocketAddr,
) -> anyhow::Result<()> {
    let setting = key.join(".");
    ensure!(
        !is_trommel(url, Some(server)),
        "{setting} already leads to a trommel, which hides the real upstream; take it out of {} first",
        survey.source(url)
    );
    let Some(shell) = survey.shell_for(key) else { return Ok(()) };
    if let Some(helper) = shell.helper.filter(|_| shell.is_set) {
        bail!(
            "the gateway comes from this shell and its keys from {helper}, so they could not be told from another \
             gateway's; put {setting} in the file that has {helper}"
        );
    }
    let attached = earlier.and_then(|record| upstream_of(&record.value(key)?.parse().ok()?, loaded));
    if let Some(attached) = attached.filter(|attached| !shell.is_set && attached.origin() != url.origin()) {
        bail!("it is attached to {attached}, which this shell does not name; name it here, or detach first");
    }
    Ok(())
}

/// Where an address with `/via/NAME` leads.
pub fn upstream_of<'a>(url: &Url, loaded: &'a Loaded) -> Option<&'a Url> {
    let (name, _) = split_pin(split_via(url.path())?.0);
    loaded.settings.upstreams.get(&name.to_lowercase()).map(|upstream| &upstream.0)
}

/// What to tell the user, if an earlier version attached the program of this name. pi's extension has not changed.
pub fn advice_if_outdated(name: &str) -> Option<String> {
    let harness = Harness::ALL.into_iter().find(|harness| harness.name() == name && *harness != Harness::Pi)?;
    let record = Record::read(&harness.folder(&folders::home().ok()?)).ok()??;
    let checksum = if harness == Harness::Claude { ", and it may send a checksum that edits do not match" } else { "" };
    record.is_outdated().then(|| {
        format!(
            "an earlier version attached {}, so another gateway's key may reach its upstream{checksum}; run \
             `trommel attach {name}` again, in the shell in which you start it",
            harness.title()
        )
    })
}

/// Reads the settings again as the harness would, since something else may outrank the file.
fn check_effect(harness: Harness, server: SocketAddr, file: &Path) -> anyhow::Result<()> {
    let survey = Survey::outside_projects(harness)?;
    match survey.addresses().into_iter().find(|address| !is_at(&address.url, server)) {
        None => Ok(()),
        Some(Address { key, url }) => bail!(
            "{} is set in {}, which outranks {}; move it there, or use `trommel run`",
            key.join("."),
            survey.source(&url),
            file.display()
        ),
    }
}

/// Returns a report for the user. A harness that cannot be detached does not hold up the others.
pub fn detach(named: Option<Harness>) -> (Vec<String>, anyhow::Result<()>) {
    let (mut report, mut failures) = (Vec::new(), Vec::new());
    for harness in Harness::ALL.into_iter().filter(|harness| named.is_none_or(|named| named == *harness)) {
        match restore(harness) {
            Ok(Some(file)) => report.push(format!("{}: detached in {}", harness.title(), file.display())),
            Ok(None) => report.push(format!("{}: not attached", harness.title())),
            Err(error) => {
                failures.push(format!("cannot detach {}: {error:#}", harness.title()));
                continue;
            }
        }
        // Settings that cannot be read say nothing of trommel.
        let Ok(survey) = Survey::outside_projects(harness) else { continue };
        for Address { key, url } in survey.addresses().into_iter().filter(|it| is_trommel(&it.url, None)) {
            let (key, source) = (key.join("."), survey.source(&url));
            report.push(format!(
                "Note: {key} in {source} still leads to a trommel. `attach` did not write it, so it stays."
            ));
        }
    }
    let outcome = if failures.is_empty() { Ok(()) } else { Err(anyhow::anyhow!(failures.join("\n"))) };
    (report, outcome)
}

/// The file, if the harness was attached.
fn restore(harness: Harness) -> anyhow::Result<Option<PathBuf>> {
    let (folder, _lock) = (harness.folder(&folders::home()?), lock()?);
    let Some(record) = Record::read(&folder)? else { return Ok(None) };
    let file = folder.join(&record.file);
    change::apply(&[
        Change::plan(&file, |text| record.undo(text))?,
        Change::plan(&Record::path(&folder), |_| Ok(None))?,
    ])?;
    remove_folders(&file, record.folders);
    Ok(Some(file))
}

/// A folder that has come to hold something else stays.
fn remove_folders(file: &Path, count: usize) {
    for folder in file.ancestors().skip(1).take(count) {
        std::fs::remove_dir(folder).ok();
    }
}

/// The problem, if a company's proxy would be asked for this machine's address, and so get the harness's key in clear.
/// `run` sets `NO_PROXY` itself. In a file, that would hide the user's own.
pub fn forward_proxy(harness: Harness, server: SocketAddr) -> Option<String> {
    let is_claude = harness == Harness::Claude;
    let own = folders::home().ok().filter(|_| is_claude).map(|home| folders::claude(&home).join("settings.json"));
    let own = own.and_then(|file| files::json(&file).ok()).unwrap_or_default();
    let get = |name: &str| {
        let names = [name.to_owned(), name.to_lowercase()];
        (names.iter().find_map(|name| files::string(&own["env"][name])))
            .or_else(|| names.iter().find_map(|name| variable(name)))
    };
    // Claude Code asks that proxy for plain HTTP too.
    let mut names = ["HTTP_PROXY", "ALL_PROXY"].into_iter().chain(is_claude.then_some("HTTPS_PROXY"));
    let name = names.find(|name| get(name).is_some())?;
    let (host, address) = (server.ip().to_string(), server.to_string());
    let is_exempt =
        get("NO_PROXY").is_some_and(|hosts| hosts.split([',', ' ']).any(|own| ["*", &host, &address].contains(&own)));
    (!is_exempt)
        .then(|| format!("{name} is set, so requests for trommel would go to that proxy; add {host} to NO_PROXY"))
}

/// The `chatgpt_base_url` of an attached Codex, which may have been set since it was attached.
pub fn chatgpt_host_of_codex() -> Option<Url> {
    let folder = folders::codex(&folders::home().ok()?);
    Record::path(&folder).exists().then_some(())?;
    files::string(&files::toml(&folder.join("config.toml")).ok()?["chatgpt_base_url"])?.trim().parse().ok()
}
