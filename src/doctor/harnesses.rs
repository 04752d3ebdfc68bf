//! Where a harness would send its requests, if it were started in this folder and from this shell.

use std::net::SocketAddr;
use std::sync::LazyLock;

use regex::Regex;
use trommel_core::keys::Destination;
use url::Url;

use super::findings::{Findings, Level};
use super::reach;
use crate::address::{is_at, is_listening, is_trommel, split_pin, split_via};
use crate::hosts::attach::survey::{Address, Survey};
use crate::hosts::attach::{self, Harness, Record};
use crate::hosts::{files, folders};
use crate::settings::Loaded;

struct Check<'a> {
    harness: Harness,
    server: Option<SocketAddr>,
    loaded: Option<&'a Loaded>,
    problems: Vec<(Level, String)>,
    /// The origins that it reaches through the server.
    upstreams: Vec<Url>,
}

/// Returns the origins that the harness reaches through the server.
pub fn check(
    findings: &mut Findings,
    harness: Harness,
    server: Option<SocketAddr>,
    loaded: Option<&Loaded>,
) -> anyhow::Result<Vec<Url>> {
    let (folder, name) = (harness.folder(&folders::home()?), harness.name());
    // Each harness makes its folder when it first runs.
    if !folder.is_dir() {
        return Ok(Vec::new());
    }
    let mut check = Check { harness, server, loaded, problems: Vec::new(), upstreams: Vec::new() };
    let record =
        Record::read(&folder).inspect_err(|error| check.say(Level::Broken, format!("{error:#}"))).ok().flatten();
    let survey = Survey::within(harness, &std::env::current_dir()?);
    match (&survey, &record) {
        (Err(error), Some(_)) => check.say(Level::Broken, format!("{error:#}")),
        (Err(error), None) => check.say(Level::Note, format!("not attached: {error:#}")),
        (Ok(survey), Some(record)) if harness == Harness::Pi => {
            check.extension(survey, &files::text(&folder.join(&record.file))?, record, &folder.join("models.json"))?;
        }
        (Ok(survey), _) => {
            survey.addresses().iter().for_each(|address| check.address(survey, address, record.as_ref()))
        }
    }
    if let Some(record) = &record {
        check.problems.extend(attach::advice_if_outdated(name).map(|advice| (Level::Warning, advice)));
        check.problems.extend(attach::forward_proxy(harness, record.server).map(|advice| (Level::Broken, advice)));
    }

    if check.problems.is_empty() {
        match (record, check.upstreams.is_empty()) {
            (Some(_), _) => check.say(Level::Ok, "attached".to_owned()),
            (None, false) => check.say(Level::Ok, "points at the server, by a setting of your own".to_owned()),
            (None, true) => check.say(Level::Note, format!("not attached; `trommel attach {name}` does that")),
        }
    }
    check.problems.into_iter().for_each(|(level, text)| findings.add(level, harness.title(), text));
    Ok(check.upstreams)
}

impl Check<'_> {
    fn say(&mut self, level: Level, text: String) {
        if !self.problems.iter().any(|(_, said)| *said == text) {
            self.problems.push((level, text));
        }
    }

    fn address(&mut self, survey: &Survey, Address { key, url }: &Address, record: Option<&Record>) {
        let (name, setting, source) = (self.harness.name(), key.join("."), survey.source(url));
        if is_trommel(url, self.server) {
            let is_ours = record.and_then(|record| record.value(key)) == Some(url.as_str());
            let own = (!is_ours).then(|| format!("{setting} in {source}"));
            let Some(upstream) = self.follow(url, own) else { return };
            if let Some(record) = record.filter(|_| is_ours) {
                self.shell(key, url, &upstream, record);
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

    /// Compares an attachment with what the harness would do without it, in this shell.
    fn shell(&mut self, key: &[String], url: &Url, upstream: &Url, record: &Record) {
        // An attached harness hands its address to the shells that it starts.
        let variable = key.last().filter(|_| key[0] == "env");
        let in_shell = variable.and_then(|name| Url::parse(&files::variable(name)?).ok());
        if in_shell.as_ref().is_some_and(|own| own.origin() == url.origin()) {
            return;
        }
        let survey = match Survey::unattached(self.harness, Some(record)) {
            Ok(survey) => survey,
            Err(error) => return self.say(Level::Broken, format!("it could not be attached now: {error:#}")),
        };
        let advice = format!("run `trommel attach {}` in this shell", self.harness.name());
        let Some(shell) = survey.shell_for(key) else {
            if let Some(name) = variable.filter(|_| in_shell.is_some_and(|own| own.origin() != upstream.origin())) {
                let problem = format!("this shell's {name} is ignored, and requests go to {upstream}");
                self.say(Level::Broken, format!("{problem}; unset it, or take the address out of the settings file"));
            }
            return;
        };
        let own = survey.addresses().into_iter().find(|own| own.key == key && own.url.origin() != upstream.origin());
        if let Some(own) = own {
            if !shell.is_set {
                let problem =
                    format!("requests go to {upstream}, and without trommel this shell's would go to {}", own.url);
                return self.say(Level::Warning, format!("{problem}; for that, detach and attach in this shell"));
            }
            let problem = format!("{} is ignored, and requests go to {upstream}", survey.source(&own.url));
            return self.say(Level::Broken, format!("{problem}; unset it, or {advice}"));
        }
        let Some(Loaded { keys, .. }) = self.loaded else { return };
        let pin = split_via(url.path()).and_then(|(via, _)| split_pin(via).1);
        let to = Destination { host: upstream.host_str().unwrap_or_default(), name: None, is_chosen: true, pin };
        if keys.check(&keys.find(&shell.headers), &to).is_err() {
            self.say(Level::Warning, format!("a key in this shell would not be sent to {upstream}; {advice}"));
        }
    }

    /// pi's extension has a route for many vendors, of which only the hosts in `models` are known to be in use.
    fn extension(
        &mut self,
        survey: &Survey,
        text: &str,
        record: &Record,
        models: &std::path::Path,
    ) -> anyhow::Result<()> {
        static ROUTE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#""(https?://[^"]+)":"(http://[^"]+)""#).expect("a valid pattern"));
        let mut models = files::json(models)?;
        let own = files::fields(&mut models, "baseUrl").into_iter().filter_map(|url| Url::parse(url).ok());
        let own: Vec<_> = own.map(|url| reach::origin(&url)).collect();
        let mut routed = Vec::new();
        for found in ROUTE.captures_iter(text) {
            let (Ok(origin), Ok(route)) = (Url::parse(&found[1]), Url::parse(&found[2])) else { continue };
            let upstream = self.follow(&route, None);
            self.upstreams.extend(upstream.filter(|_| own.contains(&origin) && !is_at(&origin, record.server)));
            routed.push(origin);
        }
        if routed.is_empty() {
            self.say(Level::Broken, format!("{} is gone, so requests go direct; run `trommel attach pi`", record.file));
        } else if let Some(origin) = survey.origins().find(|origin| !routed.contains(origin)) {
            self.say(
                Level::Warning,
                format!("{origin} is newer than the attachment, and goes direct; run `trommel attach pi`"),
            );
        }
        Ok(())
    }

    /// The upstream behind a trommel's address. `own` names the setting, if the user wrote it and not `attach`.
    fn follow(&mut self, url: &Url, own: Option<String>) -> Option<Url> {
        let (name, place) = (self.harness.name(), url.origin().ascii_serialization());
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
