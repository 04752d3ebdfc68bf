//! What one request gives away about its conversation.

use twox_hash::XxHash3_128;

use super::{FirstReply, Harnesses, Role};
use crate::history::{History, Key, Speaker, Text, ToolResult};

const HEADER_CHARS: usize = 100;
/// A call id with this many letters and digits in a row is random. Some providers count their ids up instead.
const RANDOM_ID_BYTES: usize = 16;

/// What a request is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// The history's next request.
    #[default]
    Next,
    /// A request of a history that the provider holds, so that the request shows only its end.
    HeldNext,
    /// It asks for a summary of the history.
    Compaction,
    /// A call beside the work, such as for a title.
    Side,
}

/// What the API format's own fields say about a request.
#[derive(Clone, Default)]
pub struct Shape {
    pub kind: Kind,
    /// Whether the history holds a summary that the provider wrote.
    pub has_summary: bool,
    /// The first text that the model wrote in its first turn.
    pub first_reply: Option<Text>,
}

#[derive(Clone, Debug, Default)]
pub struct Clues {
    pub kind: Kind,
    /// Whether a header or a field says that this is no ordinary request. Wording alone must not change what is sent.
    pub is_read_only: bool,
    pub user: Option<String>,
    /// The agent's own id for the session. Like the next two, it is empty if there is none.
    pub session: String,
    pub(super) agent: String,
    pub(super) parent: String,
    /// The role that the request claims.
    pub(super) role: Option<Role>,
    pub(super) harness: Option<String>,
    pub(super) project: Option<String>,
    /// The session and the person's first words, hashed as store format 1 did for its ids.
    pub opening: Key,
    /// The first words alone.
    pub words: Key,
    /// Stands for those words and the reply to them, in the request that follows that reply.
    pub answered: Option<Key>,
    /// What came of the model's first turn. `None` before it has had one.
    pub first_turn: Option<u128>,
    /// Whether the history opens with a summary of an earlier one.
    pub is_summary: bool,
    /// Whether the request brings a new message from the person.
    pub is_prompted: bool,
    /// Whether that is beyond doubt, and the model had ended its turn before it.
    pub starts_task: bool,
}

impl Clues {
    pub fn read<'a>(
        header: impl Fn(&str) -> Option<&'a str>,
        user: Option<String>,
        history: &History,
        shape: &Shape,
        harnesses: &Harnesses,
    ) -> Self {
        let value = |names: &[String]| -> String {
            names.iter().find_map(|name| header(name)).unwrap_or_default().chars().take(HEADER_CHARS).collect()
        };
        let session = value(&harnesses.session_headers);
        let other = |names| Some(value(names)).filter(|id| *id != session).unwrap_or_default();
        let (agent, parent) = (other(&harnesses.agent_headers), other(&harnesses.parent_headers));
        let harness = header("user-agent").and_then(|name| harnesses.find(name));

        let passages = &history.passages;
        let opening = &passages[..passages.partition_point(|passage| passage.turn == 0)];
        let new = &passages[passages.partition_point(|passage| !history.is_new(passage.turn))..];
        // A request says what it is for in its system text, or in its last message.
        let orders = || {
            let system = opening.iter().filter(|passage| passage.speaker == Speaker::System);
            system.chain(new.last()).map(|passage| &passage.text)
        };
        let is_bare = history.turns == 0 && history.tools.is_empty() && harness.is_some_and(|known| known.offers_tools);
        let declared = if harnesses.compaction.in_headers(&header) { Kind::Compaction } else { shape.kind };
        let kind = match declared {
            Kind::Next if harnesses.compaction.in_text(orders()) => Kind::Compaction,
            Kind::Next if is_bare || harnesses.side.in_headers(&header) || harnesses.side.in_text(orders()) => {
                Kind::Side
            }
            kind => kind,
        };
        let is_delegated = !agent.is_empty() || !parent.is_empty();
        let role = [(Role::Main, &harnesses.main), (Role::Subagent, &harnesses.subagent)]
            .into_iter()
            .find_map(|(role, signs)| (signs.in_headers(&header) || signs.in_text(orders())).then_some(role))
            .or(is_delegated.then_some(Role::Subagent));
        let first_messages = opening.iter().filter(|passage| passage.speaker == Speaker::Person);
        let is_summary = shape.has_summary
            || harnesses.summary.in_headers(&header)
            || harnesses.summary.in_text(first_messages.map(|passage| &passage.text));
        // Text that comes with a result, such as a loaded skill, is the agent's.
        let is_prompted = matches!(kind, Kind::Next | Kind::HeldNext)
            && !(is_summary && history.turns == 0)
            && !history.results.last().is_some_and(|result| history.is_new(result.turn))
            && new.iter().rev().any(|passage| passage.words().is_some());

        let first_turn = match history.results.first().filter(|result| result.turn == 1) {
            Some(result) => Some(fingerprint(result)),
            None if history.turns == 0 && kind != Kind::HeldNext => None,
            None => Some(shape.first_reply.as_ref().map_or(0, |reply| XxHash3_128::oneshot(reply.raw()))),
        };
        let words = history.asked().next().unwrap_or_default().1;
        let words_key = Key::of([&words]);
        Self {
            kind,
            words: words_key,
            answered: (history.turns == 1).then(|| first_reply(history, shape).key(words_key)).flatten(),
            is_read_only: declared != Kind::Next,
            user,
            agent,
            parent,
            role,
            harness: harness.map(|known| known.name.clone()),
            project: harnesses.project(opening),
            opening: Key::of([&session, &words]),
            session,
            first_turn,
            is_summary,
            is_prompted,
            starts_task: is_prompted && kind == Kind::Next && history.is_turn_ended && harnesses.is_the_persons(new),
        }
    }

    /// What every request of this history has in common until it is compacted. `None` for a first request without a
    /// session, which looks the same in every run of its prompt.
    pub fn thread(&self) -> Option<Key> {
        if self.session.is_empty() {
            return Some(self.key(&[&self.opening.0, self.project().as_bytes(), &self.first_turn?.to_le_bytes()]));
        }
        // A call for a title may repeat the prompt word for word, and come first.
        let is_lone_side_call = self.kind == Kind::Side && self.first_turn.is_none();
        Some(self.key(&[&self.opening.0, self.agent.as_bytes(), &[is_lone_side_call.into()]]))
    }

    /// The id that store format 1 gave this history.
    pub(super) fn format_1_id(&self) -> String {
        id_of(self.opening)
    }

    /// Stands for a history that ends with these messages, in this project.
    pub fn tail(&self, messages: [u32; 2]) -> Key {
        self.key(&[self.project().as_bytes(), &messages[0].to_le_bytes(), &messages[1].to_le_bytes()])
    }

    pub(super) fn project(&self) -> &str {
        self.project.as_deref().unwrap_or_default()
    }

    /// No two users have a key in common. How keys are derived is part of the stored format.
    pub(super) fn key(&self, fields: &[&[u8]]) -> Key {
        Key::of([self.user.as_deref().unwrap_or_default().as_bytes()].iter().chain(fields))
    }
}

pub(super) fn id_of(key: Key) -> String {
    String::from(key)[..12].to_owned()
}

fn first_reply(history: &History, shape: &Shape) -> FirstReply {
    let mut reply = FirstReply::default();
    let calls = history.results.iter().filter(|result| result.call.as_ref().is_some_and(|call| call.tool.is_some()));
    calls.filter_map(|result| result.call_id.decode()).for_each(|id| reply.call(id));
    reply.say(&shape.first_reply.as_ref().and_then(Text::decode).unwrap_or_default());
    reply
}

/// A random call id is enough, and it lasts when the agent prunes the result's text.
fn fingerprint(result: &ToolResult) -> u128 {
    let id = result.call_id.raw();
    let is_random = id.split(|byte| !byte.is_ascii_alphanumeric()).any(|run| run.len() >= RANDOM_ID_BYTES);
    let rest = result.call.iter().map(|call| &call.input).chain(&result.parts).filter(|_| !is_random);
    rest.fold(XxHash3_128::oneshot(id), |hash, text| hash.rotate_left(1) ^ XxHash3_128::oneshot(text.raw()))
}
