//! The decisions that trommel takes, and the mode that each runs in.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Decision {
    #[serde(rename = "tool.admission")]
    Admission,
    #[serde(rename = "tool.admission.test-log")]
    TestLog,
    #[serde(rename = "context.forget")]
    Forgetting,
    #[serde(rename = "skills.disclosure")]
    Disclosure,
    #[serde(rename = "tools.disclosure")]
    Tools,
    #[serde(rename = "cache.keep-warm")]
    KeepWarm,
    #[serde(rename = "cache.repair")]
    CacheRepair,
    /// Text given back to the model. It is accounted for like a decision, and has no mode: it is always on.
    #[serde(rename = "recall")]
    Recall,
}

impl Decision {
    pub const WITH_MODES: [Self; 7] = [
        Self::Admission,
        Self::TestLog,
        Self::Forgetting,
        Self::Disclosure,
        Self::Tools,
        Self::KeepWarm,
        Self::CacheRepair,
    ];

    pub const fn id(self) -> &'static str {
        match self {
            Self::Admission => "tool.admission",
            Self::TestLog => "tool.admission.test-log",
            Self::Forgetting => "context.forget",
            Self::Disclosure => "skills.disclosure",
            Self::Tools => "tools.disclosure",
            Self::KeepWarm => "cache.keep-warm",
            Self::CacheRepair => "cache.repair",
            Self::Recall => "recall",
        }
    }

    /// The decision's key under `[modes]`. Ids hold dots, which environment variables cannot.
    pub fn setting(self) -> &'static str {
        match self {
            Self::Admission => "admission",
            Self::TestLog => "test_log",
            Self::Forgetting => "forgetting",
            Self::Disclosure => "disclosure",
            Self::Tools => "tools",
            Self::KeepWarm => "keep_warm",
            Self::CacheRepair => "cache_repair",
            Self::Recall => "recall",
        }
    }
}

impl FromStr for Decision {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let typed = text.trim().to_lowercase();
        Self::WITH_MODES
            .into_iter()
            .find(|decision| typed == decision.id() || typed.replace('-', "_") == decision.setting())
            .ok_or_else(|| format!("no decision is called {text:?}; use {}", Self::WITH_MODES.map(Self::id).join(", ")))
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.id())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Active,
    /// Records what it would save, and changes nothing.
    Observe,
    Off,
}

impl fmt::Display for Mode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Active => "active",
            Self::Observe => "observe",
            Self::Off => "off",
        })
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "ModeSettings")]
pub struct Modes(pub BTreeMap<Decision, Mode>);

impl Modes {
    pub fn of(&self, decision: Decision) -> Mode {
        self.0.get(&decision).copied().unwrap_or(Mode::Active)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ModeSettings {
    default: Mode,
    admission: OwnMode,
    test_log: OwnMode,
    forgetting: OwnMode,
    disclosure: OwnMode,
    tools: OwnMode,
    keep_warm: OwnMode,
    cache_repair: OwnMode,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum OwnMode {
    Active,
    Observe,
    Off,
    Default,
}

impl From<ModeSettings> for Modes {
    fn from(settings: ModeSettings) -> Self {
        let by_default = [settings.admission, settings.test_log, settings.forgetting, settings.disclosure];
        // These change more than tool output, or spend money, so only their own setting makes them active.
        let by_choice = [settings.tools, settings.keep_warm, settings.cache_repair];
        let own =
            by_default.map(|own| (own, settings.default)).into_iter().chain(by_choice.map(|own| (own, Mode::Observe)));
        let modes = own.map(|(own, default)| match own {
            OwnMode::Active => Mode::Active,
            OwnMode::Observe => Mode::Observe,
            OwnMode::Off => Mode::Off,
            OwnMode::Default => default,
        });
        Self(Decision::WITH_MODES.into_iter().zip(modes).collect())
    }
}
