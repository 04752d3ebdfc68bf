//! `trommel doctor`: checks each link from agent to upstream, and says what to do about one that is broken.

mod agents;
mod findings;
mod reach;
mod server;

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};
use trommel_actors::judge::Choice;
use trommel_core::time::Timestamp;
use trommel_io::net::Client;
use url::Url;

pub use self::findings::Findings;
use self::findings::Level;
use crate::attach::Attachable;
use crate::server::running;
use crate::service::Service;
use crate::settings::{Loaded, Sources};

/// Traffic counts for a week: long enough to span a weekend, and short enough that a mended fault is soon forgotten.
const HOURS: u32 = 7 * 24;

pub fn run(sources: &Sources) -> anyhow::Result<Findings> {
    let mut findings = Findings::default();
    let data_dir = sources.data_dir()?;
    let loaded = findings.check("Settings", sources.load(), format!("they load, with data in {}", data_dir.display()));
    let store = loaded.as_ref().and_then(|loaded| findings.check("Store", loaded.open_store(), "it opens".to_owned()));

    let address = running::find(&data_dir);
    let served = server::check(&mut findings, &data_dir, address, loaded.as_ref());
    let mut attached = BTreeSet::new();
    let home = crate::files::home()?;
    for agent in crate::agents::ALL.iter().filter_map(|agent| Attachable::new(agent, &home)) {
        attached.extend(agents::check(&mut findings, &agent, address, loaded.as_ref())?);
    }

    let (Some(loaded), Some(store)) = (loaded, store) else { return Ok(findings) };
    let hosts = store.hosts_since(Timestamp::now().minus(Duration::from_hours(HOURS.into())))?;
    Service::run(loaded, store, async |service| {
        let status = match served {
            Some(status) => status,
            None => {
                let service = service.clone();
                json!(tokio::task::spawn_blocking(move || crate::status::status(&service, None, Some(HOURS))).await??)
            }
        };
        let (loaded, client) = (service.settings(), Client::new(&service.network));
        traffic(&mut findings, &status);
        reach::upstreams(&mut findings, &client, &attached, &used(&loaded, &hosts)).await;
        judge(&mut findings, &client, &loaded, &status).await;
        Ok(findings)
    })
}

/// The ledger knows an upstream by its host alone.
fn used(loaded: &Loaded, hosts: &[String]) -> BTreeSet<Url> {
    let known = loaded.settings.upstreams.values().chain([&loaded.settings.upstream]).map(|url| &url.0);
    known.filter(|url| hosts.iter().any(|host| url.host_str() == Some(host))).map(reach::origin).collect()
}

fn traffic(findings: &mut Findings, status: &Value) {
    let mut say = |level, text: String| findings.add(level, "Traffic", text);
    let requests = status["totals"]["requests"].as_u64().unwrap_or(0);
    let unread = status["not_understood"].as_array().map_or(&[][..], Vec::as_slice);
    if requests == 0 && unread.is_empty() {
        say(
            Level::Warning,
            "no model request in the last 7 days; attach an agent, restart it, and send it a message".into(),
        );
    } else if requests > 0 {
        say(Level::Ok, format!("{requests} request{} in the last 7 days", if requests == 1 { "" } else { "s" }));
    }
    let mut explanation = status["explanation"]["message"].as_str().filter(|_| requests > 0);
    for row in status["reasons"].as_array().into_iter().flatten() {
        let message = row["message"].as_str().unwrap_or_default();
        if row["failures"].as_u64().is_some_and(|failures| failures > 0) {
            say(Level::Warning, format!("{} failed. {message}", row["failures"]));
        } else if row["reason"] == "not_understood" {
            say(Level::Warning, format!("{} passed on without being understood. {message}", row["count"]));
        } else {
            continue;
        }
        explanation = explanation.filter(|explanation| *explanation != message);
    }
    for held in status["held_back"].as_array().into_iter().flatten() {
        say(Level::Warning, held["message"].as_str().unwrap_or_default().to_owned());
    }
    for row in unread {
        let (count, kind) = (&row["count"], row["kind"].as_str().unwrap_or_default());
        let advice = "these save nothing, so choose a provider that speaks Chat Completions, Messages or Responses";
        say(Level::Warning, format!("passed on without being understood: {count} × {kind}; {advice}"));
    }
    if let Some(explanation) = explanation {
        say(Level::Note, format!("nothing was saved. {explanation}"));
    }
}

async fn judge(findings: &mut Findings, client: &Client, loaded: &Loaded, status: &Value) {
    let name = status["judge"]["name"].as_str().unwrap_or_default();
    let health = status["judge"]["health"].as_str().unwrap_or_default();
    if let Choice::Remote(endpoint) = loaded.settings.judge.choose()
        && let Err(problem) = reach::probe(client, &reach::origin(&endpoint.url)).await
    {
        let advice = "check its address, or set judge.type = \"local\"";
        return findings.add(Level::Broken, "Judge", format!("{problem}, so the rules decide alone; {advice}"));
    }
    let (level, advice) = match health {
        _ if name.contains("words only") => (Level::Note, "; `trommel fetch-model` downloads it".to_owned()),
        "not_asked" | "not_worth_asking" | "answered" | "truncated" | "overflow" => (Level::Ok, String::new()),
        "unauthorized" => (Level::Warning, "; its key was refused when it was last asked, so check that".to_owned()),
        other => (Level::Warning, format!("; its last question ended as `{other}`, and the server's log says why")),
    };
    findings.add(level, "Judge", format!("{name}{advice}"));
}
