//! `trommel mode`.

use std::str::FromStr;

use anyhow::ensure;
use trommel_core::decision::{Decision, Mode};

use crate::service::Service;

pub const HELP: &str = "Decisions that are on by default:
  tool.admission           takes noise and repeats out of new tool output
  tool.admission.test-log  keeps only the failures and the summary of a test run or a build
  context.forget           drops old tool output when that pays, on models that allow it
  skills.disclosure        describes a skill in full only once the task calls for it

Decisions that only observe until you turn them on:
  tools.disclosure         shortens the definitions of tools that are rarely called
  cache.keep-warm          sends small paid requests, so that the provider's cache outlasts a pause
  cache.repair             mends requests that the provider could not cache

Examples:
  trommel mode cache.keep-warm active
  trommel mode default off
  trommel mode tool.admission off --conversation 3f9c01d2a7be";

/// A decision, or the default that decisions follow.
#[derive(Clone, Copy)]
pub enum Subject {
    Default,
    One(Decision),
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

pub fn set(service: &Service, subject: Subject, mode: NewMode, conversation: Option<String>) -> anyhow::Result<String> {
    let mode = match mode {
        NewMode::Active => Some(Mode::Active),
        NewMode::Observe => Some(Mode::Observe),
        NewMode::Off => Some(Mode::Off),
        NewMode::Reset => None,
    };
    let Subject::One(decision) = subject else {
        ensure!(conversation.is_none(), "a conversation has no default of its own; name a decision");
        return set_default(service, mode);
    };
    service.set_mode(decision, mode, conversation.as_deref())?;
    let scope = conversation.map(|id| format!(" in {id}")).unwrap_or_default();
    let loaded = service.settings();
    let mode = mode.unwrap_or(loaded.policy.modes.of(decision));
    let mut report = format!("{decision} is {mode}{scope}");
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
    const KEY: &str = "modes.default";
    service.settings().save(vec![(KEY.to_owned(), mode.map(|mode| mode.to_string()))])?;
    let loaded = service.reload()?;
    let settings = loaded.describe();
    let default = settings.as_array().into_iter().flatten().find(|setting| setting["key"] == KEY);
    let default: Mode = serde_json::from_value(default.map(|setting| setting["value"].clone()).unwrap_or_default())?;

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
        let own = loaded.policy.overrides.iter().filter(|(_, mode)| **mode == Mode::Active);
        let mut own = Vec::from_iter(own.map(|((id, decision), _)| format!("Still active in {id}: {decision}")));
        own.sort();
        lines.extend(own);
        lines.push(
            "What was already sent shortened stays so, since a change would make the provider's cache miss.".to_owned(),
        );
    }
    Ok(lines.join("\n"))
}
