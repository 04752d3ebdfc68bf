//! The ways to break a bill down.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum By {
    Day,
    Week,
    Month,
    Project,
    Agent,
    #[default]
    Model,
    Conversation,
    User,
}

impl By {
    const ALL: [Self; 8] =
        [Self::Day, Self::Week, Self::Month, Self::Project, Self::Agent, Self::Model, Self::Conversation, Self::User];

    pub fn name(self) -> &'static str {
        ["day", "week", "month", "project", "agent", "model", "conversation", "user"][self as usize]
    }

    pub fn is_time(self) -> bool {
        matches!(self, Self::Day | Self::Week | Self::Month)
    }
}

/// One way, or two at once. It is written as `month` or `month,agent`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Grouping(pub By, pub Option<By>);

impl Grouping {
    pub fn has(self, by: By) -> bool {
        self.0 == by || self.1 == Some(by)
    }
}

impl FromStr for Grouping {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let named = |word: &str| {
            let name = word.trim().to_lowercase().replace("person", "user");
            let unknown = || format!("there is no breakdown by {word:?}; use {}", By::ALL.map(By::name).join(", "));
            By::ALL.into_iter().find(|by| by.name() == name).ok_or_else(unknown)
        };
        match text.split(',').map(named).collect::<Result<Vec<_>, _>>()?[..] {
            [first] => Ok(Self(first, None)),
            [first, second] => Ok(Self(first, Some(second).filter(|second| *second != first))),
            _ => Err("a bill is broken down in at most two ways at once".to_owned()),
        }
    }
}

impl TryFrom<String> for Grouping {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Grouping> for String {
    fn from(Grouping(first, second): Grouping) -> Self {
        Vec::from_iter([Some(first), second].into_iter().flatten().map(By::name)).join(",")
    }
}
