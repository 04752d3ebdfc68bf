//! The ways in which the conversations are sent.

use crate::agent::Habits;

type Setting = (&'static str, &'static str);

const NO_SWEEPS: Setting = ("TROMMEL_FORGETTING__BINDING_MODELS", "false");
const TOOLS: Setting = ("TROMMEL_MODES__TOOLS", "active");
const PINGS: Setting = ("TROMMEL_MODES__KEEP_WARM", "active");
const REPAIR: Setting = ("TROMMEL_MODES__CACHE_REPAIR", "active");
const ALL: &[Setting] = &[TOOLS, PINGS, REPAIR];

pub struct Arm {
    pub name: &'static str,
    /// `None` without a proxy.
    pub settings: Option<&'static [Setting]>,
    pub habits: Habits,
    /// The arm that sends the same traffic direct.
    pub direct: &'static str,
    /// The arm whose report gives the estimate. For compaction that is a forecast, made without it.
    pub estimated_by: &'static str,
}

pub static ARMS: [Arm; 13] = [
    Arm::direct("direct"),
    Arm::proxied("no-sweeps", &[NO_SWEEPS]),
    Arm::proxied("default", &[]),
    Arm::proxied("tools", &[TOOLS]),
    Arm::proxied("pings", &[PINGS]),
    Arm::proxied("repair", &[REPAIR]),
    Arm::proxied("default", &[]).compacting("compact-200k", 200_000),
    Arm::proxied("default", &[]).compacting("compact-100k", 100_000),
    Arm::proxied("all", ALL),
    Arm::proxied("all", ALL).compacting("all-200k", 200_000),
    Arm::proxied("all", ALL).compacting("all-100k", 100_000),
    Arm::direct("unmarked").unmarked(),
    Arm::proxied("unmarked-repair", &[REPAIR]).unmarked(),
];

impl Arm {
    const fn direct(name: &'static str) -> Self {
        let habits = Habits { sets_markers: true, compact_at: None };
        Self { name, settings: None, habits, direct: "direct", estimated_by: name }
    }

    const fn proxied(name: &'static str, settings: &'static [Setting]) -> Self {
        Self { settings: Some(settings), ..Self::direct(name) }
    }

    const fn compacting(self, name: &'static str, tokens: u64) -> Self {
        Self { name, habits: Habits { compact_at: Some(tokens), ..self.habits }, ..self }
    }

    const fn unmarked(self) -> Self {
        Self { habits: Habits { sets_markers: false, ..self.habits }, direct: "unmarked", ..self }
    }

    pub fn pings(&self) -> bool {
        self.settings.is_some_and(|settings| settings.contains(&PINGS))
    }
}
