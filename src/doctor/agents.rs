//! Where an agent would send its requests, if it were started in this folder and from this shell.

use std::net::SocketAddr;
use std::sync::LazyLock;

use regex::Regex;
use trommel_core::keys::Destination;
use url::Url;

use super::findings::{Findings, Level};
use super::reach;
use crate::address::{is_at, is_listening, is_trommel, split_pin, split_via};
use crate::agents::redirect::{Redirect, Route, Script};
use crate::attach::{Attachable, Record, Server};
use crate::files;
use crate::settings::Loaded;

struct Check<'a> {
    agent: &'a Attachable,
    server: Option<SocketAddr>,
    loaded: Option<&'a Loaded>,
    problems: Vec<(Level, String)>,
    /// The origins that it reaches through the server.
    upstreams: Vec<Url>,
}

/// Returns the origins that the agent reaches through the server.
pub fn check(
    findings: &mut Findings,
    agent: &Attachable,
    server: Option<SocketAddr>,
    loaded: Option<&Loaded>,
) -> anyhow::Result<Vec<Url>> {
    let (folder, name) = (&agent.folder, agent.program);
    // Each agent makes its folder when it first runs.
    if !folder.is_dir() {
        return Ok(Vec::new());
    }
    let mut check = Check { agent, server, loaded, problems: Vec::new(), upstreams: Vec::new() };
    let record =
        Record::read(folder).inspect_err(|error| check.say(Level::Broken, format!("{error:#}"))).ok().flatten();
    let redirect = agent.within(&std::env::current_dir()?, None);
    match (&redirect, &record) {
        (Err(error), Some(_)) => check.say(Level::Broken, format!("{error:#}")),
        (Err(error), None) => check.say(Level::Note, format!("not attached: {error:#}")),
        (Ok(redirect), Some(record @ Record { server: Server::Team(url), .. })) => check.team(redirect, record, url)?,
        (Ok(Redirect { script: Some(script), .. }), Some(record)) => check.script(script, record)?,
        (Ok(redirect), _) => redirect.routes.iter().for_each(|route| check.route(redirect, route, record.as_ref())),
    }
    if let Some(record) = &record {
        check.problems.extend(agent.advice_if_outdated().map(|advice| (Level::Warning, advice)));
        check.problems.extend(agent.forward_proxy(&record.server).map(|advice| (Level::Broken, advice)));
        if let Some(loader) = &agent.how.loader
            && !agent.plan_loading(true).is_ok_and(|change| change.is_none_or(|change| !change.is_needed()))
        {
            let problem = format!("{} does not load {}, so requests go direct", loader.file, record.file);
            check.say(Level::Broken, format!("{problem}; run `trommel attach {name}`"));
        }
    }

    if check.problems.is_empty() {
        match (record, check.upstreams.is_empty()) {
            (Some(Record { server: team @ Server::Team(_), .. }), _) => {
                check.say(Level::Ok, format!("attached to {team}"))
            }
            (Some(_), _) => check.say(Level::Ok, "attached".to_owned()),
            (None, false) => check.say(Level::Ok, "points at the server, by a setting of your own".to_owned()),
            (None, true) => check.say(Level::Note, format!("not attached; `trommel attach {name}` does that")),
        }
    }
    check.problems.into_iter().for_each(|(level, text)| findings.add(level, agent.title, text));
    Ok(check.upstreams)
}

impl Check<'_> {
    fn say(&mut self, level: Level, text: String) {
        if !self.problems.iter().any(|(_, said)| *said == text) {
            self.problems.push((level, text));
        }
    }

    fn route(&mut self, redirect: &Redirect, route @ Route { key, url, .. }: &Route, record: Option<&Record>) {
        let (name, setting, source) = (self.agent.program, key.join("."), redirect.source(url));
        if is_trommel(url, self.server) {
            let is_ours = record.and_then(|record| record.value(key)) == Some(url.as_str());
            let own = (!is_ours).then(|| format!("{setting} in {source}"));
            let Some(upstream) = self.follow(url, own) else { return };
            if let Some(record) = record.filter(|_| is_ours) {
                self.shell(route, &upstream, record);
            }
            self.upstreams.push(upstream);
        } else if let Some(record) = record {
            if record.value(key).is_some() {
                let advice = format!("remove it there and run `trommel attach {name}`, or use `trommel run -- {name}`");
                self.say(
                    Level::Broken,
                    format!("attached, but {setting} comes from {source} and goes direct; {advice}"),
                );
            } else {
                let advice =
                    format!("run `trommel attach {name}` again, or `trommel run -- {name}` for a project's own");
                self.say(Level::Warning, format!("{setting} is newer than the attachment, and goes direct; {advice}"));
            }
        }
    }

    /// What lies behind a team's server is for its admin to check.
    fn team(&mut self, redirect: &Redirect, record: &Record, url: &Url) -> anyhow::Result<()> {
        let advice = format!("run `trommel attach {} --server {}`", self.agent.program, record.server);
        for Route { key, url, .. } in redirect.routes.iter().filter(|route| !record.server.serves(&route.url)) {
            let problem = format!("{} comes from {} and goes direct", key.join("."), redirect.source(url));
            self.say(Level::Broken, format!("{problem}; {advice}"));
        }
        if redirect.script.is_some() && files::text(&self.agent.folder.join(&record.file))?.is_empty() {
            self.say(Level::Broken, format!("{} is gone, so requests go direct; {advice}", record.file));
        }
        self.upstreams.push(reach::origin(url));
        Ok(())
    }

    /// Compares an attachment with what the agent would do without it, in this shell.
    fn shell(&mut self, Route { key, url, variable, .. }: &Route, upstream: &Url, record: &Record) {
        // An attached agent hands its address to the shells that it starts.
        let in_shell = variable.and_then(|name| Url::parse(&files::variable(name)?).ok());
        if in_shell.as_ref().is_some_and(|own| own.origin() == url.origin()) {
            return;
        }
        let redirect = match self.agent.outside_projects(Some(record)) {
            Ok(redirect) => redirect,
            Err(error) => return self.say(Level::Broken, format!("it could not be attached now: {error:#}")),
        };
        let advice = format!("run `trommel attach {}` in this shell", self.agent.program);
        let own = redirect.routes.iter().find(|own| own.key == *key);
        let Some(shell) = own.and_then(|own| own.shell.as_ref()) else {
            if let Some(name) = variable.filter(|_| in_shell.is_some_and(|own| own.origin() != upstream.origin())) {
                let problem = format!("this shell's {name} is ignored, and requests go to {upstream}");
                self.say(Level::Broken, format!("{problem}; unset it, or take the address out of the settings file"));
            }
            return;
        };
        if let Some(own) = own.filter(|own| own.url.origin() != upstream.origin()) {
            if !shell.is_set {
                let problem =
                    format!("requests go to {upstream}, and without trommel this shell's would go to {}", own.url);
                return self.say(Level::Warning, format!("{problem}; for that, detach and attach in this shell"));
            }
            let problem = format!("{} is ignored, and requests go to {upstream}", redirect.source(&own.url));
            return self.say(Level::Broken, format!("{problem}; unset it, or {advice}"));
        }
        let Some(Loaded { keys, .. }) = self.loaded else { return };
        let pin = split_via(url.path()).and_then(|(via, _)| split_pin(via).1);
        let to = Destination { host: upstream.host_str().unwrap_or_default(), name: None, is_chosen: true, pin };
        if keys.check(&keys.find(&shell.headers), &to).is_err() {
            self.say(Level::Warning, format!("a key in this shell would not be sent to {upstream}; {advice}"));
        }
    }

    fn script(&mut self, Script { used, built_in, .. }: &Script, record: &Record) -> anyhow::Result<()> {
        static ROUTE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#""(https?://[^"]+)":"(http://[^"]+)""#).expect("a valid pattern"));
        let text = files::text(&self.agent.folder.join(&record.file))?;
        let advice = format!("run `trommel attach {}`", self.agent.program);
        let mut routed = Vec::new();
        for found in ROUTE.captures_iter(&text) {
            let (Ok(origin), Ok(route)) = (Url::parse(&found[1]), Url::parse(&found[2])) else { continue };
            let upstream = self.follow(&route, None);
            self.upstreams.extend(upstream.filter(|_| used.contains(&origin) && !record.server.serves(&origin)));
            routed.push(origin);
        }
        if routed.is_empty() {
            self.say(Level::Broken, format!("{} is gone, so requests go direct; {advice}", record.file));
        } else if let Some(origin) = used.iter().chain(built_in).find(|origin| !routed.contains(origin)) {
            self.say(Level::Warning, format!("{origin} is newer than the attachment, and goes direct; {advice}"));
        }
        Ok(())
    }

    /// The upstream behind a trommel's address. `own` names the setting, if the user wrote it and not `attach`.
    fn follow(&mut self, url: &Url, own: Option<String>) -> Option<Url> {
        let (name, place) = (self.agent.program, url.origin().ascii_serialization());
        let correct = own.map(|setting| format!("correct {setting}"));
        if !self.server.is_some_and(|server| is_at(url, server)) {
            if is_listening(url) {
                let advice = "if that is another trommel, give doctor its --data-dir";
                self.say(
                    Level::Warning,
                    format!("points at {place}, which is not this data directory's server; {advice}"),
                );
            } else {
                let advice = match self.server {
                    Some(server) => format!(
                        "the server is at {server}, so {}",
                        correct.unwrap_or(format!("run `trommel attach {name}`"))
                    ),
                    None => format!(
                        "run `trommel service install`, or {}",
                        correct.unwrap_or(format!("`trommel detach {name}`"))
                    ),
                };
                self.say(Level::Broken, format!("points at {place}, where nothing listens; {advice}"));
            }
            return None;
        }
        let settings = &self.loaded?.settings;
        let Some((via, _)) = split_via(url.path()) else { return Some(reach::origin(&settings.upstream.0)) };
        let upstream = settings.upstreams.get(&split_pin(via).0.to_lowercase());
        if upstream.is_none() {
            let advice = correct.unwrap_or(format!("run `trommel detach {name}` and `trommel attach {name}`"));
            self.say(Level::Broken, format!("names an upstream that trommel does not know; {advice}"));
        }
        upstream.map(|upstream| reach::origin(&upstream.0))
    }
}
