//! The rules' result, before and after a judge has looked at what they cut. It can only bring lines back.

use std::ops::Range;

use super::NewResult;
use crate::decision::Decision;
use crate::history::Rewrite;
use crate::output::{Draft, Gap, Line, Treatment};
use crate::questions::{self, Ratings, Topic};

/// A few lines: enough to judge, and little enough to keep.
const BLOCK_BYTES: usize = 240;
/// Blocks grow with the output so that there are no more than about this many.
const BLOCKS: usize = 120;
/// What a judge may add to a result. It bounds the cost of a judge that is wrong or swayed.
const ALLOWANCE_BYTES: usize = 3600;

pub struct Proposal {
    decision: Decision,
    draft: Draft,
    /// Lines that were cut for length, and not for what they are.
    doubtful: Vec<Range<usize>>,
}

impl Proposal {
    pub(crate) fn new(decision: Decision, draft: Draft) -> Self {
        Self { decision, doubtful: blocks(&draft.lines), draft }
    }

    pub fn topic(&self) -> &'static Topic {
        if self.decision == Decision::TestLog { &questions::LOG } else { &questions::OUTPUT }
    }

    /// What to ask a judge about. Nearly always nothing.
    pub fn doubtful_blocks(&self) -> Vec<String> {
        let text = |block: &Range<usize>| {
            self.draft.lines[block.clone()].iter().map(|line| line.text.as_str()).collect::<Vec<_>>().join("\n")
        };
        self.doubtful.iter().map(text).collect()
    }

    /// The rewrite, with the blocks that the judge wants, if it saves enough. Without ratings, the rules' result stands.
    pub fn finish(mut self, result: &NewResult, ratings: &Ratings) -> Option<Rewrite> {
        let (threshold, mut spent) = (self.topic().questions[0].threshold, 0);
        for (block, probability) in
            ratings.ranked().into_iter().take_while(|(_, rating)| *rating >= questions::MAY_MATTER)
        {
            let lines = &mut self.draft.lines[self.doubtful[block].clone()];
            let size: usize = lines.iter().map(Line::size).sum();
            let room = if probability >= threshold {
                ALLOWANCE_BYTES
            } else {
                result.settings.keep_bytes.min(ALLOWANCE_BYTES)
            };
            if spent + size <= room {
                spent += size;
                lines.iter_mut().for_each(|line| line.treatment = Treatment::Protected);
            }
        }
        self.draft.finish(self.decision, &result.intent.label, &result.markers)
    }
}

fn blocks(lines: &[Line]) -> Vec<Range<usize>> {
    let is_doubtful = |line: &Line| line.gap().is_some_and(Gap::is_for_length);
    let target = BLOCK_BYTES.max(lines.iter().filter(|line| is_doubtful(line)).map(Line::size).sum::<usize>() / BLOCKS);
    let (mut blocks, mut size): (Vec<Range<usize>>, _) = (Vec::new(), 0);
    for (at, line) in lines.iter().enumerate().filter(|(_, line)| is_doubtful(line)) {
        match blocks.last_mut() {
            Some(block) if block.end == at && size < target => block.end += 1,
            _ => {
                blocks.push(at..at + 1);
                size = 0;
            }
        }
        size += line.size();
    }
    blocks.truncate(4 * BLOCKS);
    blocks
}
