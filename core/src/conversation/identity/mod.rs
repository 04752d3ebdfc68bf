//! Finds the conversation that a history belongs to, or starts one.

mod in_memory;
#[cfg(test)]
mod tests;

use serde::Deserialize;

pub use self::in_memory::InMemory;
use super::clues::id_of;
use super::{Clues, Kind};
use crate::history::Key;

/// How many messages from a compacted history's end the previous history's end is looked for.
const TAIL_REACH: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Main,
    Subagent,
    Side,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::Main, Self::Subagent, Self::Side];

    pub fn name(self) -> &'static str {
        ["main", "subagent", "side"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    /// Left untouched, for comparison.
    Control,
    Treated,
}

impl Group {
    pub const ALL: [Self; 2] = [Self::Control, Self::Treated];

    pub fn name(self) -> &'static str {
        ["control", "treated"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Experiment {
    pub control_percent: u32,
}

impl Experiment {
    pub fn check(self) -> Result<(), String> {
        let problem = || format!("experiment.control_percent is {}; use 0 to 100", self.control_percent);
        (self.control_percent <= 100).then_some(()).ok_or_else(problem)
    }

    /// The family's hash is the lot, so replicas that meet a family at the same moment agree.
    fn group_of(self, family: &str) -> Option<Group> {
        let is_control = u128::from_le_bytes(Key::of([family]).0) % 100 < u128::from(self.control_percent);
        (self.control_percent > 0).then_some(if is_control { Group::Control } else { Group::Treated })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub id: String,
    /// What a main conversation has in common with its subagents and side calls.
    pub family: String,
    pub role: Role,
    /// `None` if the family began while no experiment ran.
    pub group: Option<Group>,
    pub user: Option<String>,
    pub harness: Option<String>,
    pub project: Option<String>,
    pub first_words: Option<String>,
    /// The conversation whose first reply this one goes on from under another id. It is not stored.
    pub origin: Option<String>,
}

/// The known conversations, and the keys that lead to them.
pub trait Directory {
    type Error;

    /// The conversation that was last linked to `key`.
    fn find(&mut self, key: &str) -> Result<Option<Identity>, Self::Error>;
    /// Removes the newest link of `key` whose conversation has taken no request since, and returns that one's id. A link
    /// to `preferred` comes before newer ones.
    fn claim(&mut self, key: &str, preferred: Option<&str>) -> Result<Option<String>, Self::Error>;
    /// A `thread:` key keeps its first link. Any other key can have many.
    fn link(&mut self, key: &str, id: &str) -> Result<(), Self::Error>;
    /// The id of the conversation whose last request ended with `tail`.
    fn ending_with(&mut self, tail: Key) -> Result<Option<String>, Self::Error>;
    /// Returns what stands under the id afterwards: a known conversation stays, unless it was only a side call.
    fn add(&mut self, identity: Identity) -> Result<Identity, Self::Error>;
}

/// A request whose history this process has not met.
#[derive(Clone, Default)]
pub struct Newcomer {
    pub clues: Clues,
    pub first_words: Option<String>,
    /// The hashes of its messages.
    pub messages: Vec<u32>,
    /// The id of a conversation that nothing else tells apart is made from this.
    pub random: Key,
    pub experiment: Experiment,
}

impl Newcomer {
    pub fn resolve<D: Directory>(&self, directory: &mut D) -> Result<Identity, D::Error> {
        let origin = self.clues.answered.map(|key| directory.ending_with(key)).transpose()?.flatten();
        let identity = match self.thread_key() {
            Some(thread) => match directory.find(&thread)? {
                Some(known) => known,
                None => {
                    let entered = self.enter(directory, origin.as_deref())?;
                    directory.link(&thread, &entered.id)?;
                    // Another replica may have been quicker.
                    directory.find(&thread)?.unwrap_or(entered)
                }
            },
            None => {
                let entered = self.enter(directory, origin.as_deref())?;
                if entered.role != Role::Side {
                    directory.link(&self.open_key(), &entered.id)?;
                }
                entered
            }
        };
        if self.clues.kind == Kind::Compaction && identity.role != Role::Side {
            directory.link(&self.agent_key("compacting"), &identity.id)?;
        }
        Ok(Identity { origin, ..identity })
    }

    pub fn thread_key(&self) -> Option<String> {
        self.clues.thread().map(|thread| named("thread", thread))
    }

    /// A first request leaves this key for the second to claim.
    fn open_key(&self) -> String {
        named("open", self.clues.key(&[&self.clues.opening.0, self.clues.project().as_bytes()]))
    }

    /// Stands for one agent of a session or, without a session, for one harness in one project.
    fn agent_key(&self, purpose: &str) -> String {
        let Clues { session, agent, harness, .. } = &self.clues;
        let place = [harness.as_deref().unwrap_or_default(), self.clues.project()];
        let [one, other] = if session.is_empty() { place } else { ["", ""] };
        named(purpose, self.clues.key(&[session, agent, one, other].map(str::as_bytes)))
    }

    fn session_key(&self, session: &str) -> Key {
        self.clues.key(&[session.as_bytes()])
    }

    fn enter<D: Directory>(&self, directory: &mut D, origin: Option<&str>) -> Result<Identity, D::Error> {
        let clues = &self.clues;
        let has_session = !clues.session.is_empty();
        let first = directory.find(&self.agent_key("first"))?;
        let continued = self.continued(directory, first.as_ref(), origin)?;
        let may_be_older = continued.is_none() && clues.user.is_none() && clues.agent.is_empty();
        let older = match may_be_older && (has_session || clues.first_turn.is_some()) {
            true => directory.claim(&format!("open:{}", clues.format_1_id()), None)?,
            false => None,
        };
        let is_older = older.is_some();
        let id = continued.or(older).unwrap_or_else(|| self.new_id());

        let role = match (clues.kind, clues.role) {
            (Kind::Side, _) => Role::Side,
            (Kind::Compaction, _) if !has_session => Role::Side,
            (_, Some(role)) => role,
            _ if has_session && first.is_some() => Role::Subagent,
            _ => Role::Main,
        };
        let mut relative = first.clone().filter(|_| has_session || role != Role::Main);
        for session in [&clues.session, &clues.parent] {
            if relative.is_none() && !session.is_empty() {
                relative = directory.find(&named("session", self.session_key(session)))?;
            }
        }
        let (family, group) = relative.map(|relative| (relative.family, relative.group)).unwrap_or_else(|| {
            let root = if clues.agent.is_empty() && !clues.parent.is_empty() { &clues.parent } else { &clues.session };
            let family = if root.is_empty() { id.clone() } else { id_of(self.session_key(root)) };
            let group = self.experiment.group_of(&family).filter(|_| !is_older);
            (family, group)
        });
        let identity = directory.add(Identity {
            id,
            family,
            role,
            group,
            user: clues.user.clone(),
            harness: clues.harness.clone(),
            project: clues.project.clone(),
            first_words: self.first_words.clone(),
            origin: None,
        })?;

        if has_session {
            directory.link(&named("session", self.session_key(&clues.session)), &identity.id)?;
        }
        let leads = if has_session { first.is_none() || clues.role == Some(Role::Main) } else { role == Role::Main };
        if leads && role != Role::Side {
            directory.link(&self.agent_key("first"), &identity.id)?;
        }
        Ok(identity)
    }

    /// The id of the conversation that goes on in this history. `first` is the first one of the same agent.
    fn continued<D: Directory>(
        &self,
        directory: &mut D,
        first: Option<&Identity>,
        origin: Option<&str>,
    ) -> Result<Option<String>, D::Error> {
        let clues = &self.clues;
        if !clues.session.is_empty() {
            let compacted = match clues.kind {
                Kind::Next => directory.claim(&self.agent_key("compacting"), None)?,
                _ => None,
            };
            let goes_on = clues.is_summary || matches!(clues.kind, Kind::Compaction | Kind::HeldNext);
            return Ok(compacted.or(first.filter(|_| goes_on).map(|first| first.id.clone())));
        }
        if (clues.first_turn.is_some() || clues.is_summary)
            && let Some(opened) = directory.claim(&self.open_key(), origin)?
        {
            return Ok(Some(opened));
        }
        if !clues.is_summary {
            return Ok(None);
        }
        for pair in self.messages.windows(2).rev().take(TAIL_REACH) {
            if let Some(id) = directory.ending_with(clues.tail([pair[0], pair[1]]))? {
                return Ok(Some(id));
            }
        }
        directory.claim(&self.agent_key("compacting"), None)
    }

    fn new_id(&self) -> String {
        let clues = &self.clues;
        id_of(match (clues.session.as_str(), clues.agent.as_str(), &clues.user) {
            ("", ..) => clues.thread().unwrap_or(self.random),
            (_, "", None) => clues.opening,
            (_, agent, _) => clues.key(&[&clues.opening.0, agent.as_bytes()]),
        })
    }
}

fn named(purpose: &str, key: Key) -> String {
    format!("{purpose}:{}", String::from(key))
}
