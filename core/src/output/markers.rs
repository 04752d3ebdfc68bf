//! The words with which a shortened text says how to get the rest. They inform, and give no orders.

use crate::history::{RecallId, Rewrite};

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
pub struct RecallMarkers {
    pub route: RecallRoute,
    pub secret: [u8; 32],
}

impl RecallMarkers {
    pub fn can_recall(&self) -> bool {
        self.route != RecallRoute::None
    }

    pub fn id(&self, original: &str) -> RecallId {
        RecallId::of(original, &self.secret)
    }

    /// The last line of a shortened result.
    pub fn footer(&self, id: &RecallId) -> Option<String> {
        self.can_recall().then(|| format!("[recall: {} A-B]", self.way_to(id)))
    }

    /// Makes a rewrite's footer say what markers are. The first one that the model sees has to.
    pub fn explain(&self, rewrite: &mut Rewrite) {
        let Some((id, footer)) = rewrite.form.recall.as_ref().and_then(|id| Some((id, self.footer(id)?))) else {
            return;
        };
        let way = match &self.route {
            RecallRoute::Tool(tool) => format!("the tool {tool}, given the id and lines of `trommel:recall {id} A-B`,"),
            _ => format!("the shell command `echo trommel:recall {id} A-B`"),
        };
        let explanation =
            format!("[trommel shortened this output, and its source is intact: {way} returns lines A to B.]");
        for text in rewrite.form.parts.iter_mut().flatten().chain([&mut rewrite.sent]) {
            *text = text.replace(&footer, &explanation);
        }
    }

    /// How to get all of a text, as the end of a sentence.
    pub fn way_to(&self, id: &RecallId) -> String {
        match &self.route {
            RecallRoute::Tool(tool) => format!("{tool}, trommel:recall {id}"),
            _ => format!("echo trommel:recall {id}"),
        }
    }
}
