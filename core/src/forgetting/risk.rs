//! How likely the agent is to ask for a result again once it is forgotten.
//!
//! The figures were read off recorded runs: the share of results of each kind and size that a later action quoted.
//! How long a result had lain unused said nothing more, once the length of the run was known.

use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};

use super::{Item, State};
use crate::output::Kind;
use crate::pricing::RecallCount;
use crate::questions::OLD_RESULT;

/// The figures hold at this turn. Early in a run the agent is still gathering what it will use, and the risk is higher.
const TYPICAL_TURN: f64 = 30.0;

#[derive(Clone, Copy)]
pub struct Risk {
    pub probability: f64,
    pub reason: &'static str,
}

/// `None` for a result that must stay.
pub fn assess(items: &[Item], turn: usize, keep_turns: usize, seen: RecallCount) -> Vec<Option<Risk>> {
    // By name: the turn in which a file was last touched, and the one in which an edit of it last worked.
    let mut files: HashMap<&str, (usize, usize)> = HashMap::with_capacity(items.len());
    for item in items {
        for file in item.profile.intent.file_names() {
            let (touched, edited) = files.entry(file).or_default();
            *touched = item.turn;
            if item.profile.is_successful_edit {
                *edited = item.turn;
            }
        }
    }
    let youth = (TYPICAL_TURN / (turn + 1) as f64).powf(0.6);
    let mut later_calls = HashSet::with_capacity(items.len());
    let assess = |item: &Item| {
        let intent = &item.profile.intent;
        let stands_in = item.state != State::Forgotten && !item.profile.says_unchanged;
        let is_repeated = stands_in && !later_calls.insert(intent.signature);
        let needed = item.profile.needed.get().copied().flatten();
        let is_needed = needed.is_some_and(|needed| needed >= OLD_RESULT.questions[0].threshold);
        let is_recent = turn - item.turn < keep_turns.max(1);
        let is_in_use = intent.kind == Kind::Read && intent.file_names().any(|file| files[file].0 == turn);
        if item.state != State::Open || is_needed || is_recent || is_in_use {
            return None;
        }
        let is_edited = intent.file_names().any(|file| files[file].1 >= item.turn);
        let (typical, reason) = match intent.kind {
            _ if is_repeated => (0.01, "the call was made again"),
            Kind::Read if is_edited => (0.045, "the file was edited since"),
            Kind::Read => (0.125, "not used lately"),
            Kind::Edit => (0.01, "the edit is done"),
            _ => (0.055, "not used lately"),
        };
        // A longer text has more in it to want, though far from in proportion.
        let breadth = (item.size as f64 / 4000.0).powf(0.4);
        let prior = seen.chance(0.0).max(typical * breadth * youth);
        Some(match needed {
            Some(needed) => {
                Risk { probability: prior * (0.5 + f64::from(needed)), reason: "the judge finds it no longer needed" }
            }
            None => Risk { probability: prior.min(1.0), reason },
        })
    };
    let mut risks: Vec<_> = items.iter().rev().map(assess).collect();
    risks.reverse();
    risks
}
