//! What `cache.repair` did about a request, or would have done.

use std::ops::Range;

use bytes::Bytes;

use crate::decision::{Decision, Mode};
use crate::history::Edit;

/// Where a request that has no cache breakpoint can take one.
#[derive(Clone, Debug)]
pub enum BreakpointPlace {
    /// A block, by the position of its closing brace.
    Block(usize),
    /// A `null` that stands for a block's breakpoint.
    Null(Range<usize>),
    /// A content that is a string, which is short for a list of one block.
    Text(Range<usize>),
}

impl BreakpointPlace {
    /// They touch no text, so they go together with any other edit.
    pub fn edits(&self) -> Vec<Edit> {
        let edit =
            |span, text: &'static str| Edit { span, replacement: Bytes::from(text), decision: Decision::CacheRepair };
        match self {
            Self::Block(end) => vec![edit(*end..*end, r#","cache_control":{"type":"ephemeral"}"#)],
            Self::Null(span) => vec![edit(span.clone(), r#"{"type":"ephemeral"}"#)],
            Self::Text(Range { start, end }) => vec![
                edit(*start..*start, r#"[{"type":"text","text":"#),
                edit(*end..*end, r#","cache_control":{"type":"ephemeral"}}]"#),
            ],
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Repair {
    pub is_observing: bool,
    pub breakpoint: Breakpoint,
    /// Whether the tools went in the conversation's first order.
    pub keeps_order: bool,
}

impl Repair {
    /// The kinds of repair that the request got, or would have got.
    pub fn made(self, change: Change) -> impl Iterator<Item = (&'static str, Mode)> {
        let mode = |is_made: bool| is_made.then_some(Mode::Active).or(self.is_observing.then_some(Mode::Observe));
        let breakpoint = mode(self.breakpoint == Breakpoint::Added).filter(|_| self.breakpoint != Breakpoint::InOrder);
        let order = mode(self.keeps_order).filter(|_| change == Change::ToolOrder);
        [("marker", breakpoint), ("tool_order", order)].into_iter().filter_map(|(kind, mode)| Some((kind, mode?)))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Breakpoint {
    /// The request has one, or needs none.
    #[default]
    InOrder,
    Missing,
    Added,
}

/// What stands between a request, as the client sent it, and the cache of the one before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Change {
    Nothing,
    ToolOrder,
    /// Something that no repair helps with, or nobody has looked.
    #[default]
    Other,
}
