//! Finds runs of lines that the model can still see earlier in the request.

use std::sync::Arc;

use foldhash::HashMap;

use crate::history::{Fingerprint, Fingerprints, Key};
use crate::output::{Draft, Gap, Intent, Line, Treatment};

/// A shorter run saves little, and leaves a patchwork that is hard to read.
const MIN_RUN_BYTES: usize = 160;
/// How many earlier places are tried for a pair of lines. The bound keeps repetitive text linear.
const CANDIDATES: usize = 6;

/// An earlier result, as the model sees it.
#[derive(Clone)]
pub struct Visible {
    pub key: Key,
    pub intent: Arc<Intent>,
    pub lines: Fingerprints,
}

/// The call of `earlier[source]`. Where a file was read several times, it matters which version is meant.
fn name(earlier: &[Visible], source: usize) -> String {
    let label = &earlier[source].intent.label;
    let alike = |others: &[Visible]| others.iter().filter(|other| other.intent.label == *label).count();
    match (alike(&earlier[..source]), alike(&earlier[source + 1..])) {
        (0, 0) => label.clone(),
        (_, 0) => format!("the last {label}"),
        (0, _) => format!("the first {label}"),
        (_, 1) => format!("the last but one {label}"),
        (_, later) => format!("the last but {later} {label}"),
    }
}

/// Cuts the runs that `earlier` shows, but for the last `spared` lines.
pub fn refer_back(draft: &mut Draft, earlier: &[Visible], spared: usize) {
    let Fingerprints(new) = Fingerprints::of(&draft.texts());
    let new = &new[..new.len().saturating_sub(spared)];
    let pair = |lines: &[Fingerprint]| lines[0].hash.rotate_left(21) ^ lines[1].hash;

    let mut places: HashMap<u64, Vec<(usize, usize)>> = new.windows(2).map(|lines| (pair(lines), Vec::new())).collect();
    for (source, visible) in earlier.iter().enumerate().rev() {
        for (at, lines) in visible.lines.0.windows(2).enumerate() {
            if let Some(found) = places.get_mut(&pair(lines)).filter(|found| found.len() < CANDIDATES) {
                found.push((source, at));
            }
        }
    }

    let (mut at, mut free_from) = (0, 0);
    while at + 1 < new.len() {
        let runs = places[&pair(&new[at..])].iter().map(|&(source, there)| {
            let old = &earlier[source].lines.0;
            let same = |&(here, there): &(usize, usize)| {
                new[here].hash == old[there].hash && draft.lines[here].treatment == Treatment::Keep
            };
            let back = (free_from..at).rev().zip((0..there).rev()).take_while(same).count();
            let forth = (at..new.len()).zip(there..old.len()).take_while(same).count();
            (at - back..at + forth, source, there - back)
        });
        let long_enough = |run: &std::ops::Range<usize>| {
            // Without line numbers, the run's own first and last line are what tells the model where it stands.
            let anchor = usize::from(new[run.start].number.is_none());
            let inner = run.start + anchor..run.end.saturating_sub(anchor);
            let bytes: usize = draft.lines.get(inner.clone())?.iter().map(|line| line.text.len() + 1).sum();
            (bytes >= MIN_RUN_BYTES).then_some(inner)
        };
        let best = runs.filter(|(run, ..)| run.end > at).max_by_key(|(run, ..)| run.len());
        let Some((cut, run, source, there)) =
            best.and_then(|(run, source, there)| Some((long_enough(&run)?, run, source, there)))
        else {
            at += 1;
            continue;
        };
        let (first, last) = (new[cut.start].number, new[cut.end - 1].number);
        let numbers = first.zip(last).filter(|(first, last)| *last as usize + 1 == *first as usize + cut.len());
        let old_number = earlier[source].lines.0[there + cut.start - run.start].number;
        let shift = first.zip(old_number).map_or(0, |(new, old)| i64::from(new) - i64::from(old));
        let gap = Gap::Repeat { source: draft.sources.len(), numbers, shift };
        draft.sources.push((earlier[source].key, name(earlier, source)));
        draft.lines[cut].iter_mut().for_each(|line| line.omit(gap));
        (at, free_from) = (run.end, run.end);
    }
}

/// Folds a line that is printed many times in a row, after its first two copies.
pub fn fold_equal_lines(lines: &mut [Line]) {
    for run in lines.chunk_by_mut(|a, b| a.text == b.text && a.treatment == b.treatment).filter(|run| run.len() > 5) {
        run[2..].iter_mut().for_each(|line| line.omit(Gap::Duplicates));
    }
}
