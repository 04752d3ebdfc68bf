//! What fills the start of a prompt, which every request of a conversation pays for again.

use super::{Digest, Harnesses};
use crate::disclosure::catalog::{self, Catalog};
use crate::history::{History, Speaker};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PrefixPart {
    /// `tool`, `system`, `rules` or `skills`.
    pub kind: &'static str,
    /// A tool's name. The other kinds have none.
    pub name: String,
    pub bytes: usize,
}

/// The tools and the system text, and the rules and skills that an agent puts there or into its first message.
pub fn prefix_parts(history: &History, digest: &Digest, harnesses: &Harnesses) -> Vec<PrefixPart> {
    let (mut system, mut rules, mut skills) = (0, 0, 0);
    for passage in history.passages.iter().take_while(|passage| passage.turn == 0) {
        let text = Some(&passage.text).filter(|text| catalog::may_be_in(text.raw())).and_then(|text| text.decode());
        let own_skills = text.and_then(|text| Catalog::find(&text)).map_or(0, |catalog| catalog.text.len());
        let own_rules = harnesses.rules_bytes(&passage.text);
        (rules, skills) = (rules + own_rules, skills + own_skills);
        if passage.speaker == Speaker::System {
            system += passage.text.size().saturating_sub(own_rules + own_skills);
        }
    }
    let tools = digest.tools.iter().map(|tool| ("tool", tool.name.as_str(), tool.bytes as usize));
    let parts = tools.chain([("system", "", system), ("rules", "", rules), ("skills", "", skills)]);
    parts.filter(|part| part.2 > 0).map(|(kind, name, bytes)| PrefixPart { kind, name: name.into(), bytes }).collect()
}

/// The MCP server that a tool belongs to, where agents spell that out: `mcp__SERVER__TOOL`, or a whole `mcp__SERVER`.
pub fn server_of(tool: &str) -> Option<&str> {
    tool.strip_prefix("mcp__")?.split("__").next().filter(|server| !server.is_empty())
}
