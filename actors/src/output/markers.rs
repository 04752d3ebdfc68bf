//! The words with which a shortened text says how to get the rest. They inform, and give no orders.

use crate::history::RecallId;

/// How the model can ask for hidden lines.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RecallRoute {
    Shell,
    /// Through trommel's MCP tool, which the request offers under this name.
    Tool(String),
    None,
}

/// What a decision needs in order to point the model at an original.
#[derive(Clone)]
pub struct Signpost {
    pub route: RecallRoute,
    /// Whether an earlier marker of this conversation has explained what markers are.
    pub explained: bool,
    pub secret: [u8; 32],
}

impl Signpost {
    pub fn can_recall(&self) -> bool {
        self.route != RecallRoute::None
    }

    pub fn id(&self, original: &str) -> RecallId {
        RecallId::of(original, &self.secret)
    }

    /// The last line of a shortened result.
    pub fn footer(&self, id: &RecallId) -> Option<String> {
        const INTRODUCTION: &str = "trommel shortened this output, and its source is intact";
        Some(match (&self.route, self.explained) {
            (RecallRoute::None, _) => return None,
            (RecallRoute::Shell, false) => {
                format!("[{INTRODUCTION}: the shell command `echo trommel:recall {id} A-B` returns lines A to B.]")
            }
            (RecallRoute::Shell, true) => format!("[recall: echo trommel:recall {id} A-B]"),
            (RecallRoute::Tool(tool), false) => {
                format!(
                    "[{INTRODUCTION}: the tool {tool} returns any of its lines, given the id in trommel:recall {id}]"
                )
            }
            (RecallRoute::Tool(tool), true) => format!("[{tool}: trommel:recall {id}]"),
        })
    }

    /// How to get all of a text, as the end of a sentence.
    pub fn way_to(&self, id: &RecallId) -> String {
        match &self.route {
            RecallRoute::Tool(tool) => format!("{tool}, trommel:recall {id}"),
            _ => format!("echo trommel:recall {id}"),
        }
    }
}
