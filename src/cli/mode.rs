//! `trommel mode`.

use std::str::FromStr;
use std::sync::Arc;

use anyhow::{bail, ensure};
use trommel_core::decision::{Decision, Mode};
use trommel_io::net::Client;

use crate::server::peers::{InForce, Peer};
use crate::server::running;
use crate::service::Service;
use crate::settings::{Loaded, Setter};

pub const HELP: Help = Help;

/// The end of the command's help, which lists the decisions.
pub struct Help;

impl From<Help> for clap::builder::StyledStr {
    fn from(_: Help) -> Self {
        let list = |by_default| {
            let listed = Decision::WITH_MODES.into_iter().filter(|decision| decision.follows_default() == by_default);
            String::from_iter(listed.map(|decision| format!("  {:25}{}\n", decision.id(), decision.help())))
        };
        let (on, observing) = (list(true), list(false));
        Self::from(format!(
            "Decisions that are on by default:
{on}
Decisions that only observe until you turn them on:
{observing}
Examples:
  trommel mode cache.keep-warm active
  trommel mode default off
  trommel mode tool.admission off --conversation 3f9c01d2a7be"
        ))
    }
}

/// A decision, or the default that decisions follow.
#[derive(Clone, Copy)]
pub enum Subject {
    Default,
    One(Decision),
}

impl Subject {
    fn id(self) -> &'static str {
        match self {
            Self::Default => "default",
            Self::One(decision) => decision.id(),
        }
    }
}

impl FromStr for Subject {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("default") {
            return Ok(Self::Default);
        }
        text.parse().map(Self::One).map_err(|problem| format!("{problem}, or default"))
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum NewMode {
    /// Apply it
    Active,
    /// Change nothing, and record what it would have saved
    Observe,
    /// Neither apply it nor record anything
    Off,
    /// Go back to the mode in trommel.toml
    Reset,
}

/// Returns a report for the user. It is an error if a running server does not follow.
pub async fn run(
    service: Arc<Service>,
    subject: Subject,
    mode: NewMode,
    conversation: Option<String>,
) -> anyhow::Result<String> {
    let mode = match mode {
        NewMode::Active => Some(Mode::Active),
        NewMode::Observe => Some(Mode::Observe),
        NewMode::Off => Some(Mode::Off),
        NewMode::Reset => None,
    };
    // A conversation's own mode outranks every variable.
    let everywhere = conversation.is_none().then_some(subject);
    let own = service.clone();
    let mut lines = vec![tokio::task::spawn_blocking(move || set(&own, subject, mode, conversation)).await??];

    let (loaded, mut problems) = (service.settings(), Vec::new());
    let (client, expected) = (Client::new(&service.network), loaded.modes());
    for server in Peer::all(&loaded.data_dir) {
        let name = format!("the server on {}", server.address);
        match server.ask(&client).await {
            Err(error) => problems.push(format!("{name} does not say whether it follows ({error}); restart it")),
            Ok(InForce { refusal: Some(why), .. }) => {
                problems.push(format!("{name} keeps its earlier settings: {why}"))
            }
            Ok(InForce { modes, .. }) => {
                for (id, (theirs, source)) in
                    modes.iter().filter(|(id, it)| expected.get(*id).is_some_and(|own| own.0 != it.0))
                {
                    match everywhere {
                        Some(subject) if subject.id() == id && mode.is_some() => problems.push(format!(
                            "{name} keeps {id} {theirs}, since it was started with {source}; restart it without that"
                        )),
                        Some(Subject::One(decision)) if decision.id() != id => {}
                        Some(_) => lines.push(format!("But for {name}, {id} is {theirs}, which comes from {source}.")),
                        None => {}
                    }
                }
            }
        }
    }
    if !problems.is_empty() {
        bail!("the mode is saved, but {}", problems.join("; and "));
    }
    if loaded.settings.store.url.get().is_some() {
        lines.push("Replicas that have another data folder keep their own modes.".to_owned());
    }
    lines.extend(running::find(&loaded.data_dir).and_then(|_| running::restart_advice(&loaded)));
    Ok(lines.join("\n"))
}

/// It blocks on the store.
fn set(
    service: &Service,
    subject: Subject,
    mode: Option<Mode>,
    conversation: Option<String>,
) -> anyhow::Result<String> {
    let Subject::One(decision) = subject else {
        ensure!(conversation.is_none(), "a conversation has no default of its own; name a decision");
        return set_default(service, mode);
    };
    service.set_mode(decision, mode, conversation.as_deref(), Setter::Admin)?;
    let scope = conversation.as_ref().map(|id| format!(" in {id}")).unwrap_or_default();
    let loaded = service.settings();
    let mode = mode.unwrap_or(loaded.policy.modes.of(decision));
    let mut report = format!("{decision} is {mode}{scope}");
    if conversation.is_none() && mode != Mode::Active {
        report.extend(still_active(&loaded, |own| own == decision).iter().map(|line| format!("\n{line}")));
    }
    if (decision, mode) == (Decision::Tools, Mode::Active) && loaded.settings.tools.shorten.is_empty() {
        report += &format!(
            "\nYou have named no tools, so it shortens only those that went unused for a whole week. To name some, add \
             a line such as tools.shorten = [\"Workflow\"] at the top of {}, and restart trommel. `trommel report` \
             shows which cost the most.",
            loaded.sources.settings_file(&loaded.data_dir).display()
        );
    }
    Ok(report)
}

fn set_default(service: &Service, mode: Option<Mode>) -> anyhow::Result<String> {
    service.settings().save(vec![("modes.default".to_owned(), mode.map(|mode| mode.to_string()))])?;
    let loaded = service.reload()?;
    let default = loaded.modes()["default"].0;

    let in_mode = |mode| Decision::WITH_MODES.into_iter().filter(|own| loaded.policy.modes.of(*own) == mode).collect();
    let list = |decisions: Vec<Decision>| Vec::from_iter(decisions.into_iter().map(Decision::id)).join(", ");
    let active = if default == Mode::Active { "Active" } else { "Still active, by a setting of its own" };
    let mut lines = vec![format!("default is {default}")];
    for (mode, title) in
        [(Mode::Off, "Off"), (Mode::Observe, "Observing, which changes nothing"), (Mode::Active, active)]
    {
        let names = list(in_mode(mode));
        lines.extend((!names.is_empty()).then(|| format!("{title}: {names}")));
    }
    if default != Mode::Active {
        lines.extend(still_active(&loaded, |_| true));
        lines.push(
            "What was already sent shortened stays so, since a change would make the provider's cache miss.".to_owned(),
        );
    }
    Ok(lines.join("\n"))
}

/// A line for each conversation that has one of these decisions turned on for itself.
fn still_active(loaded: &Loaded, is_meant: impl Fn(Decision) -> bool) -> Vec<String> {
    let own =
        loaded.policy.overrides.iter().filter(|((_, decision), mode)| is_meant(*decision) && **mode == Mode::Active);
    let mut lines = Vec::from_iter(own.map(|((id, decision), _)| format!("Still active in {id}: {decision}")));
    lines.sort();
    lines
}
