//! Why a request, or a whole period, saved nothing. The names are stored in the ledger.

use serde::Serialize;

macro_rules! reasons {
    ($($reason:ident $name:literal $message:literal)*) => {
        /// Of two that are equally common, the earlier explains a period.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
        pub enum Reason { $(#[serde(rename = $name)] $reason),* }

        const ALL: &[(Reason, &str, &str)] = &[$((Reason::$reason, $name, $message)),*];
    };
}

reasons! {
    NoTraffic "no_traffic" "No request has arrived for a model. Start your agent with `trommel run`, or check its base \
        URL: its settings file can override the shell's."
    EmptyPeriod "empty_period" "There were no requests in this period. Choose a longer one to see the earlier ones."
    Unauthorized "unauthorized" "The key was refused (401 or 403). Check the agent's key, and that its base URL leads to \
        the provider that the key is for."
    Unreachable "unreachable" "The upstream could not be reached (502). Check its address and the network; trommel's log \
        has the error."
    UnknownUpstream "unknown_upstream" "The name after /via/ is not one of the upstreams. Correct the agent's base URL, \
        or add the name under [upstreams] in trommel.toml."
    Refused "refused" "trommel itself refused the request. The error that the agent got names the cause."
    Failed "failed" "The upstream answered with an error, and a failed request saves nothing. The agent got that error \
        as it came."
    HeldBack "held_back" "The provider refused one of trommel's edits, so that kind is held back for a day."
    SkipHeader "skip_header" "The header x-trommel-skip turned every decision off. Take it out of the agent's settings."
    ConversationOff "conversation_off" "A decision is off in this conversation alone. Set it back to the default on the \
        conversation's page."
    Observe "observe" "A decision only observes: it records what it would save, and changes nothing. Set it to active to \
        get that saving."
    Off "off" "A decision that would apply is off. Set it to active, or to observe to see what it would save."
    ControlGroup "control_group" "The conversation is in the experiment's control group, which is left untouched. \
        experiment.control_percent sets that group's share."
    NoRecallRoute "no_recall_route" "The agent offers no shell with which the model could get cut text back, so none is \
        cut. Give it a shell, or trommel's MCP server."
    NetLoss "net_loss" "What trommel did has cost more than it has saved."
    NothingToCut "nothing_to_cut" "Tool output has arrived, but all of it was short, or text that the agent asked to read."
    NoToolOutput "no_tool_output" "There was no tool output yet, so there was nothing to shorten."
    ReadOnly "read_only" "A request gets no new cuts if it only counts tokens, asks for a summary, or continues a history \
        that the provider holds."
    NotUnderstood "not_understood" "Requests that are not Chat Completions, Messages or Responses pass unchanged."
}

impl Reason {
    pub fn all() -> impl DoubleEndedIterator<Item = Self> {
        ALL.iter().map(|(reason, ..)| *reason)
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|reason| reason.name() == name)
    }

    pub fn name(self) -> &'static str {
        ALL[self as usize].1
    }

    pub fn message(self) -> &'static str {
        ALL[self as usize].2
    }
}
