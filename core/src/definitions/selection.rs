//! Which tools are shortened: those that the settings name, and those that the ledger has never seen called.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Deserialize;

use crate::conversation::server_of;

/// How many past weeks count.
pub const WEEKS: usize = 8;
const MANY_CONVERSATIONS: i64 = 20;
/// A tool is whole again after a week with more than one call in this many conversations.
const CONVERSATIONS_PER_CALL: i64 = 10;
/// About what shortening takes off a definition.
pub const REMOVED_SHARE: f64 = 0.5;
/// What writing a token to the cache costs, in reads, on the models where that is dearest.
const WRITE_IN_READS: f64 = 25.0;
/// A change ends each prefix that conversations share. There is about one for each project and model in use.
const SHARED_PREFIXES: f64 = 4.0;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub shorten: Vec<String>,
}

/// OpenAI refuses a request in which a tool of these namespaces differs from its own definition.
const RESERVED: [&str; 3] = ["collaboration", "web", "image_gen"];

/// Whether the provider defines a tool, or a whole namespace, itself.
pub fn is_reserved(tool: &str) -> bool {
    RESERVED.contains(&tool.split('.').next().unwrap_or_default())
}

#[derive(Clone, Default)]
pub struct Selection {
    pub settings: Arc<Settings>,
    /// As the ledger names them: tools, and whole namespaces.
    pub unused: Arc<BTreeSet<String>>,
}

impl Selection {
    pub fn is_empty(&self) -> bool {
        self.settings.shorten.is_empty() && self.unused.is_empty()
    }

    pub fn has(&self, tool: &str) -> bool {
        if is_reserved(tool) {
            return false;
        }
        let (namespace, own) = tool.split_once('.').unwrap_or((tool, tool));
        let is_named = |entry: &String| {
            let entry = entry.trim();
            match entry.strip_suffix('*') {
                Some(start) => tool.get(..start.len()).is_some_and(|own| own.eq_ignore_ascii_case(start)),
                None => {
                    let is_entry = |name: &str| name.eq_ignore_ascii_case(entry);
                    let is_server = |server: &str| is_entry(server) || is_entry(&format!("mcp__{server}"));
                    [tool, namespace, own].into_iter().any(is_entry) || server_of(namespace).is_some_and(is_server)
                }
            }
        };
        self.unused.contains(tool) || self.unused.contains(namespace) || self.settings.shorten.iter().any(is_named)
    }
}

/// What the ledger has for one week.
#[derive(Clone, Default)]
pub struct Week {
    pub tools: Vec<ToolUse>,
    /// The prefix of an average request.
    pub prefix_tokens: i64,
}

#[derive(Clone)]
pub struct ToolUse {
    pub name: String,
    /// Over all the requests that offered it.
    pub tokens: i64,
    pub conversations: i64,
    pub calls: i64,
}

/// The tools to shorten after these weeks, of which the oldest comes first.
pub fn unused(weeks: &[Week]) -> BTreeSet<String> {
    let (mut unused, mut called) = (BTreeSet::new(), BTreeSet::new());
    for week in weeks {
        let before = unused.len();
        for tool in week.tools.iter().filter(|tool| tool.calls > 0) {
            called.insert(&tool.name);
            if tool.calls.saturating_mul(CONVERSATIONS_PER_CALL) > tool.conversations {
                unused.remove(&tool.name);
            }
        }
        let is_new = |tool: &&ToolUse| {
            tool.conversations >= MANY_CONVERSATIONS
                && !is_reserved(&tool.name)
                && !called.contains(&tool.name)
                && !unused.contains(&tool.name)
        };
        let new: Vec<_> = week.tools.iter().filter(is_new).collect();
        let gain = new.iter().map(|tool| tool.tokens as f64).sum::<f64>() * REMOVED_SHARE;
        // Where a tool has just left the set, the shared prefixes are lost in any case.
        if unused.len() < before || gain > week.prefix_tokens as f64 * WRITE_IN_READS * SHARED_PREFIXES {
            unused.extend(new.into_iter().map(|tool| tool.name.clone()));
        }
    }
    unused
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_names_a_tool_a_server_or_a_start() {
        for (entry, tool, expected) in [
            (" workflow ", "Workflow", true),
            ("Work", "Workflow", false),
            ("maps", "mcp__maps__route", true),
            ("mcp__maps", "mcp__maps__route", true),
            ("maps", "mcp__maps.route", true),
            ("maps", "mcp__maps2__route", false),
            ("route", "travel.route", true),
            ("maps_*", "maps_route", true),
            ("", "Workflow", false),
        ] {
            let selection =
                Selection { settings: Settings { shorten: vec![entry.into()] }.into(), ..Default::default() };
            assert_eq!(selection.has(tool), expected, "{entry} and {tool}");
        }
    }

    #[test]
    fn the_set_changes_only_for_good_reason() {
        let week = |tokens, conversations, calls| Week {
            tools: vec![ToolUse { name: "maps".into(), tokens, conversations, calls }],
            prefix_tokens: 10_000,
        };
        let idle = || week(3_000_000, 40, 0);
        for (weeks, expected, why) in [
            (vec![idle()], true, "never called"),
            (vec![week(3_000_000, 19, 0)], false, "too few conversations"),
            (vec![week(1_000_000, 40, 0)], false, "it would not pay"),
            (vec![week(9, 1, 1), idle()], false, "called earlier"),
            (vec![idle(), Week::default()], true, "a holiday"),
            (vec![idle(), week(9, 40, 4)], true, "a rare call"),
            (vec![idle(), week(9, 40, 5), idle()], false, "in use"),
        ] {
            assert_eq!(unused(&weeks).contains("maps"), expected, "{why}");
        }
    }
}
