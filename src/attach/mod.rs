//! `trommel attach` and `trommel detach`: what `trommel run` tells an agent for one run, written into its own settings.

mod attachable;
mod record;
mod team;

use std::collections::BTreeSet;
use std::fs::File;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use trommel_core::history::Key;
use url::Url;

pub use self::attachable::Attachable;
pub use self::record::{Record, Server};
use self::team::Team;
use crate::address::{is_trommel, split_pin, split_via};
use crate::agents::redirect::{Redirect, Route, path};
use crate::agents::{self, Agent, Words};
use crate::edit::change::{self, Change};
use crate::files;
use crate::private;
use crate::server::running;
use crate::settings::{Loaded, Sources};

pub const PROGRAMS: Words = |agent| agent.attach.as_ref().map(|_| agent.program);

#[derive(clap::Args)]
#[group(id = "attach")]
pub struct Arguments {
    /// The agents whose settings to change
    #[arg(required = true, ignore_case = true, value_name = "AGENT", value_parser = agents::parser(PROGRAMS))]
    agents: Vec<&'static Agent>,
    /// Attach to your team's trommel, and not to this machine's. Your token is read from TROMMEL_TOKEN
    #[arg(long, value_name = "URL")]
    server: Option<String>,
    /// That server's name for your gateway, if the agent does not call a vendor directly
    #[arg(long, value_name = "NAME", requires = "server")]
    via: Option<String>,
}

/// Hands `report` what the user is told. An agent that cannot be attached does not hold up the others.
pub fn attach(sources: &Sources, arguments: Arguments, report: impl Fn(&str)) -> anyhow::Result<()> {
    let (home, loaded) = (files::home()?, sources.load()?);
    let agents = Vec::from_iter(arguments.agents.iter().filter_map(|agent| Attachable::new(agent, &home)));
    let team = arguments.server.map(|address| Team::reach(&address, arguments.via, &loaded)).transpose()?;
    let server = match &team {
        Some(team) => Server::Team(team.url.clone()),
        None => Server::Local(local_server(&loaded, &Vec::from_iter(agents.iter().map(|it| it.title)).join(" and "))?),
    };
    let mut failures = Vec::new();
    for agent in &agents {
        // Loaded again, since the agent before may have added upstreams.
        match point(agent, &sources.load()?, &server, team.as_ref()) {
            Ok(text) => report(&text),
            Err(error) => failures.push(format!("cannot attach {}: {error:#}", agent.title)),
        }
    }
    ensure!(failures.is_empty(), failures.join("\n"));
    Ok(())
}

fn local_server(loaded: &Loaded, title: &str) -> anyhow::Result<SocketAddr> {
    let server = running::accepting(&loaded.data_dir).with_context(|| {
        format!(
            "trommel is not running on the data in {}, so {} could not reach its model; first run \
             `trommel service install`, or `trommel serve` in another terminal",
            loaded.data_dir.display(),
            title
        )
    })?;
    let access = &loaded.settings.access;
    ensure!(
        !access.protect_proxy || (access.trust_loopback && server.ip().is_loopback()),
        "with access.protect_proxy on, the server would refuse {}, which has no token; turn that off, or use `trommel run`",
        title
    );
    Ok(server)
}

fn point(agent: &Attachable, loaded: &Loaded, server: &Server, team: Option<&Team>) -> anyhow::Result<String> {
    let (folder, _lock) = (&agent.folder, lock()?);
    if let Some(problem) = agent.forward_proxy(server) {
        bail!(problem);
    }
    let earlier = Record::read(folder)?;
    let mut redirect = agent.outside_projects(earlier.as_ref())?;
    for route in &redirect.routes {
        check_upstream(&redirect, route, earlier.as_ref(), loaded, server)?;
    }
    team.map_or(Ok(()), |team| team.adapt(&mut redirect))?;
    let mut settings = redirect.settings(|url, shell| {
        if server.serves(url) || earlier.as_ref().is_some_and(|record| record.server.serves(url)) {
            return Ok(format!("{server}{}", path(url)));
        }
        let host = url.host_str().unwrap_or_default();
        let pin =
            shell.map(|shell| format!("~{}", loaded.keys.pin(&loaded.keys.find(&shell.headers), host, shell.login)));
        let (name, path) = match team {
            Some(team) => team.route(url).map(|(name, path)| (name.to_owned(), path))?,
            None => (loaded.register_upstream(url)?, path(url)),
        };
        Ok(format!("{server}/via/{name}{}{path}", pin.unwrap_or_default()))
    })?;

    let usual = agent.how.files.iter().find(|name| folder.join(name).exists()).or(agent.how.files.last());
    let name = earlier.as_ref().map(|record| record.file.as_str()).or(usual.copied()).context("it has no settings")?;
    let file = folder.join(name);
    if !file.exists() {
        settings.splice(..0, agent.how.new_file.iter().map(|&(key, value)| (vec![key.to_owned()], value.into())));
    }
    let missing = file.ancestors().skip(1).take_while(|folder| !folder.exists()).count();
    let has_token = team.is_some_and(|team| team.token.is_some());
    if has_token {
        [&file, &Record::path(folder)].into_iter().try_for_each(|file| keep_private(file))?;
    }
    let mut noted = None;
    let edit = Change::plan(&file, |text| {
        let (mut record, text) = Record::make(name, text, earlier.as_ref(), server, settings)?;
        record.folders = missing.max(earlier.as_ref().map_or(0, |record| record.folders));
        noted = Some(serde_json::to_string(&record)?);
        Ok(Some(text))
    })?;
    let loading = agent.plan_loading(true)?;
    let is_new = edit.is_needed() || loading.as_ref().is_some_and(Change::is_needed);
    // The record goes first, so that no crash leaves an edit that cannot be undone.
    let changes = [Change::plan(&Record::path(folder), |_| Ok(noted))?, edit];
    let changes = Vec::from_iter(changes.into_iter().chain(loading));
    change::apply(&changes)?;
    if let Err(error) = check_effect(agent, server, &file) {
        change::apply(&changes.into_iter().rev().map(Change::reversed).collect::<Vec<_>>())?;
        remove_folders(&file, missing);
        return Err(error);
    }

    let (title, file) = (agent.title, file.display());
    if !is_new {
        return Ok(format!("{title}: already attached in {file}"));
    }
    let mut report = vec![format!("{title}: attached to {server} in {file}")];
    let own = redirect.routes.iter().filter(|route| !is_trommel(&route.url, server.local()));
    report.extend(BTreeSet::from_iter(own.map(|route| format!("Its requests go on to {}", route.url))));
    if redirect.routes.iter().any(|route| route.shell.as_ref().is_some_and(|shell| shell.is_set)) {
        report
            .push("That address is this shell's, so it gets only this shell's key. Attach again for a new one.".into());
    }
    if has_token {
        report.push("That file now holds your token, and only you can read it. Keep it out of version control.".into());
    }
    report.extend(redirect.notes.iter().map(|note| format!("Note: {note}.")));
    report.push(format!(
        "Restart the agent. It now needs trommel to be running, until you run `trommel detach {}`.",
        agent.program
    ));
    Ok(report.join("\n"))
}

/// Takes other accounts' rights to a file. One that `attach` creates gives them none.
fn keep_private(file: &Path) -> anyhow::Result<()> {
    #[cfg(unix)]
    if let Ok(metadata) = file.metadata() {
        use std::os::unix::fs::PermissionsExt;
        let own = std::fs::Permissions::from_mode(metadata.permissions().mode() & 0o700);
        std::fs::set_permissions(file, own)
            .with_context(|| format!("cannot keep others from reading {}", file.display()))?;
    }
    Ok(())
}

/// Has attaching and detaching take turns, since each reads two files and then writes them. The lock is on the home
/// folder where the system allows that, so that no file is left behind.
fn lock() -> anyhow::Result<File> {
    let home = files::home()?;
    let lock = |file: File| file.lock().map(|()| file);
    File::open(&home).and_then(lock).or_else(|_| {
        let name = String::from(Key::of([home.as_os_str().as_encoded_bytes()]));
        let file = std::env::temp_dir().join(format!("trommel-{name}.lock"));
        private::lock_file(&file).and_then(lock).with_context(|| format!("cannot lock {}", file.display()))
    })
}

/// Whether the address that the agent would call if it were not attached can become its upstream.
fn check_upstream(
    redirect: &Redirect,
    Route { key, url, shell, .. }: &Route,
    earlier: Option<&Record>,
    loaded: &Loaded,
    server: &Server,
) -> anyhow::Result<()> {
    let setting = key.join(".");
    ensure!(
        !is_trommel(url, server.local()) && !server.serves(url),
        "{setting} already leads to a trommel, which hides the real upstream; take it out of {} first",
        redirect.source(url)
    );
    let Some(shell) = shell else { return Ok(()) };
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
fn upstream_of<'a>(url: &Url, loaded: &'a Loaded) -> Option<&'a Url> {
    let (name, _) = split_pin(split_via(url.path())?.0);
    loaded.settings.upstreams.get(&name.to_lowercase()).map(|upstream| &upstream.0)
}

/// Reads the settings again as the agent would, since something else may outrank the file.
fn check_effect(agent: &Attachable, server: &Server, file: &Path) -> anyhow::Result<()> {
    let redirect = agent.outside_projects(None)?;
    match redirect.routes.iter().find(|route| !server.serves(&route.url)) {
        None => Ok(()),
        Some(Route { key, url, .. }) => bail!(
            "{} is set in {}, which outranks {}; move it there, or use `trommel run`",
            key.join("."),
            redirect.source(url),
            file.display()
        ),
    }
}

/// Returns a report for the user. An agent that cannot be detached does not hold up the others.
pub fn detach(named: Option<&Agent>, home: &Path) -> (Vec<String>, anyhow::Result<()>) {
    let (mut report, mut failures) = (Vec::new(), Vec::new());
    let chosen = agents::ALL.iter().filter(|agent| named.is_none_or(|named| named.name == agent.name));
    for agent in chosen.filter_map(|agent| Attachable::new(agent, home)) {
        match restore(&agent) {
            Ok(Some(file)) => report.push(format!("{}: detached in {}", agent.title, file.display())),
            Ok(None) => report.push(format!("{}: not attached", agent.title)),
            Err(error) => {
                failures.push(format!("cannot detach {}: {error:#}", agent.title));
                continue;
            }
        }
        // Settings that cannot be read say nothing of trommel.
        let Ok(redirect) = agent.outside_projects(None) else { continue };
        for Route { key, url, .. } in redirect.routes.iter().filter(|it| is_trommel(&it.url, None)) {
            let (key, source) = (key.join("."), redirect.source(url));
            report.push(format!(
                "Note: {key} in {source} still leads to a trommel. `attach` did not write it, so it stays."
            ));
        }
    }
    let outcome = if failures.is_empty() { Ok(()) } else { Err(anyhow::anyhow!(failures.join("\n"))) };
    (report, outcome)
}

/// The file, if the agent was attached.
fn restore(agent: &Attachable) -> anyhow::Result<Option<PathBuf>> {
    let (folder, _lock) = (&agent.folder, lock()?);
    let Some(record) = Record::read(folder)? else { return Ok(None) };
    let file = folder.join(&record.file);
    let changes = [Change::plan(&file, |text| record.undo(text))?, Change::plan(&Record::path(folder), |_| Ok(None))?];
    change::apply(&Vec::from_iter(agent.plan_loading(false)?.into_iter().chain(changes)))?;
    remove_folders(&file, record.folders);
    Ok(Some(file))
}

/// A folder that has come to hold something else stays.
fn remove_folders(file: &Path, count: usize) {
    for folder in file.ancestors().skip(1).take(count) {
        std::fs::remove_dir(folder).ok();
    }
}
