//! Lets a judge bring back blocks that the rules cut. It can never take a protected line away.

use std::ops::Range;

use actix::Addr;

use super::Case;
use crate::judge::questions::{Topic, WORTH_A_PLACE};
use crate::judge::{Inquiry, Judge};
use crate::output::{Fate, Gap, Line};

/// A few lines: enough to judge, and little enough to keep.
const BLOCK_BYTES: usize = 240;
/// Blocks grow with the output so that there are no more than about this many.
const BLOCKS: usize = 120;
/// What a judge may add to a result, as a multiple of `keep_bytes`. It bounds the cost of a judge that is wrong or swayed.
const ALLOWANCE: usize = 6;

/// Asks about the cut lines of the kinds that are `doubtful`. If the judge fails, the rules' result stands.
pub async fn review(lines: &mut [Line], doubtful: &[Gap], topic: &'static Topic, case: &Case, judge: &Addr<Judge>) {
    let blocks = blocks(lines, doubtful);
    let text = |block: &Range<usize>| {
        lines[block.clone()].iter().map(|line| line.text.as_str()).collect::<Vec<_>>().join("\n")
    };
    let items: Vec<String> = blocks.iter().map(text).collect();
    if items.is_empty() {
        return;
    }
    let stake = items.iter().map(String::len).sum::<usize>() as f64 * case.byte_value;
    let activity = case.intent.description().to_owned();
    let inquiry =
        Inquiry { topic, docket: case.docket.clone(), goal: case.task.clone(), activity, items, stake: Some(stake) };
    if let Ok(ratings) = Judge::ask(judge, inquiry).await {
        let rated =
            blocks.into_iter().zip(ratings.firsts()).filter_map(|(block, probability)| Some((block, probability?)));
        restore(lines, rated.collect(), topic.questions[0].threshold, case.keep_bytes);
    }
}

fn blocks(lines: &[Line], doubtful: &[Gap]) -> Vec<Range<usize>> {
    let is_doubtful = |line: &Line| line.gap().is_some_and(|gap| doubtful.contains(&gap));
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

fn restore(lines: &mut [Line], mut rated: Vec<(Range<usize>, f32)>, threshold: f32, keep_bytes: usize) {
    rated.retain(|(_, probability)| *probability >= WORTH_A_PLACE);
    rated.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    let mut fillers: Vec<usize> = (0..lines.len()).filter(|at| matches!(lines[*at].fate, Fate::Filler(_))).collect();
    let mut allowance = ALLOWANCE.saturating_mul(keep_bytes);
    for (block, probability) in rated {
        // Splitting a gap costs another marker.
        let size = lines[block.clone()].iter().map(Line::size).sum::<usize>() + Line::MARKER_BYTES;
        if probability >= threshold && size <= allowance {
            allowance -= size;
        } else {
            let mut freed = 0;
            let enough = |at: &usize| {
                freed += lines[*at].size() - lines[*at].heading;
                freed >= size
            };
            let Some(first) = fillers.iter().rposition(enough) else { continue };
            for at in fillers.split_off(first) {
                if let Fate::Filler(gap) = lines[at].fate {
                    lines[at].fate = Fate::Cut(gap);
                }
            }
        }
        // A match that does not name its file needs the heading that does.
        let is_bare_hit = lines[block.start].gap() == Some(Gap::Hits) && lines[block.start].text.starts_with(' ');
        let heading =
            lines[..block.start].iter().rposition(|line| line.text.ends_with(':') && !line.text.starts_with(' '));
        for at in block.chain(heading.filter(|_| is_bare_hit)) {
            lines[at].fate = Fate::Pinned;
        }
        fillers.retain(|at| lines[*at].fate != Fate::Pinned);
    }
}
