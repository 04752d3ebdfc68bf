//! The decisions that trommel takes, and the mode that each runs in.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

/// Makes the enum and its table from one list, so that they cannot disagree.
macro_rules! decisions {
    ($($name:ident = $id:literal $row:tt)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum Decision { $(#[serde(rename = $id)] $name),* }

        const TABLE: &[(Decision, &str, Row)] = &[$((Decision::$name, $id, Row $row)),*];
    };
}

struct Row {
    /// Its key under `[modes]`. Ids hold dots, which environment variables cannot.
    setting: &'static str,
    /// One that changes more than tool output, or spends money, only observes until its own setting says otherwise.
    follows_default: bool,
    /// It hides text, which it cannot do in a history that the provider keeps.
    needs_history: bool,
    title: &'static str,
    help: &'static str,
}

decisions! {
    Admission = "tool.admission" {
        setting: "admission", follows_default: true, needs_history: true,
        title: "Shorten tool output", help: "Takes noise and repeats out of a new result, and cuts a very long one.",
    }
    TestLog = "tool.admission.test-log" {
        setting: "test_log", follows_default: true, needs_history: true,
        title: "Shorten test logs", help: "Keeps the failures and the summary of a test run or a build.",
    }
    Forgetting = "context.forget" {
        setting: "forgetting", follows_default: true, needs_history: true,
        title: "Forget old results", help: "Replaces stale results by stubs, when that pays for the cache miss.",
    }
    Disclosure = "skills.disclosure" {
        setting: "disclosure", follows_default: true, needs_history: true,
        title: "Shorten skill catalogs", help: "Describes a skill in full only once the task calls for it.",
    }
    Tools = "tools.disclosure" {
        setting: "tools", follows_default: false, needs_history: true,
        title: "Shorten tool definitions", help: "Leaves rarely used tools their name and a short schema.",
    }
    KeepWarm = "cache.keep-warm" {
        setting: "keep_warm", follows_default: false, needs_history: false,
        title: "Keep the cache warm", help: "Spends a little on pings during a pause, to avoid a cache miss.",
    }
    CacheRepair = "cache.repair" {
        setting: "cache_repair", follows_default: false, needs_history: false,
        title: "Repair cache use", help: "Adds a missing cache breakpoint, and keeps tools in one order.",
    }
    // This stays last. It is accounted for like a decision, but is always on and has no mode.
    Recall = "recall" {
        setting: "recall", follows_default: false, needs_history: false,
        title: "Recall", help: "Gives hidden text back when the model asks for it. That step counts as a cost.",
    }
}

impl Decision {
    pub const WITH_MODES: [Self; Self::Recall as usize] = {
        let (mut all, mut index) = ([Self::Recall; _], 0);
        while index < all.len() {
            all[index] = TABLE[index].0;
            index += 1;
        }
        assert!(index + 1 == TABLE.len(), "recall is the table's last row");
        all
    };

    pub const fn id(self) -> &'static str {
        TABLE[self as usize].1
    }

    fn row(self) -> &'static Row {
        &TABLE[self as usize].2
    }

    pub fn setting(self) -> &'static str {
        self.row().setting
    }

    pub fn follows_default(self) -> bool {
        self.row().follows_default
    }

    pub fn needs_history(self) -> bool {
        self.row().needs_history
    }

    pub fn title(self) -> &'static str {
        self.row().title
    }

    pub fn help(self) -> &'static str {
        self.row().help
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

#[derive(Clone, Debug)]
pub struct Modes(pub BTreeMap<Decision, Mode>);

impl Modes {
    pub fn of(&self, decision: Decision) -> Mode {
        self.0.get(&decision).copied().unwrap_or(Mode::Active)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum OwnMode {
    Active,
    Observe,
    Off,
    Default,
}

impl<'de> Deserialize<'de> for Modes {
    fn deserialize<D: Deserializer<'de>>(settings: D) -> Result<Self, D::Error> {
        settings.deserialize_map(ModeSettings)
    }
}

/// Reads `[modes]` key by key. With serde's `flatten`, an error would not name the key at fault.
struct ModeSettings;

impl<'de> Visitor<'de> for ModeSettings {
    type Value = Modes;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a table of modes")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut settings: A) -> Result<Modes, A::Error> {
        let (mut default, mut own) = (Mode::Active, BTreeMap::<Decision, OwnMode>::new());
        while let Some(key) = settings.next_key::<String>()? {
            match key.as_str() {
                "default" => default = settings.next_value()?,
                key => _ = own.insert(key.parse().map_err(Error::custom)?, settings.next_value()?),
            }
        }
        let mode = |decision: Decision| match own.get(&decision) {
            Some(OwnMode::Active) => Mode::Active,
            Some(OwnMode::Off) => Mode::Off,
            Some(OwnMode::Default) | None if decision.follows_default() => default,
            _ => Mode::Observe,
        };
        Ok(Modes(Decision::WITH_MODES.map(|decision| (decision, mode(decision))).into()))
    }
}
