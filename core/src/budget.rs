//! Limits on what may be spent in a day and in a month. `docs/limits.md` describes them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::billing::Dollars;
use crate::time::Timestamp;

/// A limit of 0 is none.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub daily_dollars: f64,
    pub monthly_dollars: f64,
    pub person_daily_dollars: f64,
    pub person_monthly_dollars: f64,
    pub action: Action,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    #[default]
    Warn,
    Stop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Period {
    Day,
    Month,
}

impl Period {
    pub fn adjective(self) -> &'static str {
        match self {
            Self::Day => "daily",
            Self::Month => "monthly",
        }
    }
}

/// What the ledger has billed in the present day or month.
#[derive(Clone, Debug)]
pub struct Spent {
    pub period: Period,
    pub ends_at: Timestamp,
    /// Requests that name nobody are under the empty name.
    pub by_person: BTreeMap<String, Dollars>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Budget {
    pub action: Action,
    pub limits: Vec<Limit>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Limit {
    /// `None` for the limit that everyone shares.
    pub user: Option<String>,
    pub period: Period,
    pub setting: &'static str,
    pub dollars: Dollars,
    /// A person does not learn what the others have spent.
    pub spent: Option<Dollars>,
    pub is_reached: bool,
    pub resets_at: Timestamp,
}

impl Settings {
    /// Each limit's period, whether it is for each person, its setting and its amount.
    fn all(&self) -> [(Period, bool, &'static str, f64); 4] {
        [
            (Period::Day, false, "budget.daily_dollars", self.daily_dollars),
            (Period::Month, false, "budget.monthly_dollars", self.monthly_dollars),
            (Period::Day, true, "budget.person_daily_dollars", self.person_daily_dollars),
            (Period::Month, true, "budget.person_monthly_dollars", self.person_monthly_dollars),
        ]
    }

    pub fn is_set(&self) -> bool {
        self.all().iter().any(|(.., dollars)| *dollars > 0.0)
    }

    /// The ledger has to remember a whole period.
    pub fn check(&self, ledger_days: u32) -> Result<(), String> {
        self.all().into_iter().try_for_each(|(period, _, setting, dollars)| {
            let days = if period == Period::Month { 31 } else { 1 };
            if !(dollars.is_finite() && dollars >= 0.0) {
                Err(format!("{setting} has to be an amount of dollars, or 0 for no limit"))
            } else if dollars > 0.0 && ledger_days < days {
                Err(format!("{setting} needs store.ledger_days to be at least {days}"))
            } else {
                Ok(())
            }
        })
    }

    /// The limits that hold for `person`, or without one all limits.
    pub fn budget(&self, spent: &[Spent], person: Option<&str>) -> Budget {
        let mut limits = Vec::new();
        for (period, is_personal, setting, dollars) in self.all().into_iter().filter(|(.., dollars)| *dollars > 0.0) {
            let Some(Spent { ends_at, by_person, .. }) = spent.iter().find(|it| it.period == period) else { continue };
            let limit = |user: Option<&str>, spent: Dollars| Limit {
                user: user.map(str::to_owned),
                period,
                setting,
                dollars: Dollars(dollars),
                spent: (user.is_some() || person.is_none()).then_some(spent),
                is_reached: spent.0 >= dollars,
                resets_at: *ends_at,
            };
            match person {
                _ if !is_personal => {
                    limits.push(limit(None, Dollars(by_person.values().fold(0.0, |sum, it| sum + it.0))))
                }
                Some(name) => limits.push(limit(person, by_person.get(name).copied().unwrap_or_default())),
                None => {
                    let named = by_person.iter().filter(|(name, _)| !name.is_empty());
                    limits.extend(named.map(|(name, spent)| limit(Some(name), *spent)));
                }
            }
        }
        Budget { action: self.action, limits }
    }
}

impl Budget {
    /// Of the limits that `person` has reached, the one that lasts longest.
    pub fn reached(&self, person: Option<&str>) -> Option<&Limit> {
        let own = self.limits.iter().filter(|limit| limit.user.is_none() || limit.user.as_deref() == person);
        own.filter(|limit| limit.is_reached).max_by_key(|limit| limit.resets_at)
    }
}
